"""What every model shares: one optimiser, one route to errors and intervals, one `Fit`.

A model turns data into a `Likelihood`. `search` finds its maximum, with `optimiser` doing each
climb, and `Fit` reports it, with limits from `intervals`.
"""
