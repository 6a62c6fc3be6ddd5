"""Packaged Hydra configs: the groups `study`, `generator` and `estimator`."""
