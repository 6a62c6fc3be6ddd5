"""Response families: one module for each, listed in `registry`.

A module defines a `RowFamily` for mixed models, an `ItemFamily` for class models, or both. It does
not import numba, which validating a model's settings does not need. `linked` and `densities`
compile the kernels of the registered families.
"""

# Added to a square, so that its log and its derivative stay finite at zero.
TINY = 1e-100
