"""The mean squared error of a smooth's coefficients over the posterior of its variance.

The prior is uniform in each smooth's SD and in the log of a common scale of all variances. Given
the other smooths' variances, the posterior is exact on a grid.
"""

from typing import NamedTuple

import numpy as np

from recovery.estimators.core.likelihood import Array
from recovery.estimators.core.optimiser import decompose_symmetric

_GRID_SIZE = 120


class PenalisedEquations(NamedTuple):
    """`products` is [C, r]'W^-1 [C, r], for the `fixed_count` fixed and then the penalised columns.

    `sds` has each penalised coefficient's estimated prior SD, and 1 for a fixed one.
    """

    products: Array
    sds: Array
    fixed_count: int
    row_count: int


def compute_averaged_axes(equations: PenalisedEquations, axes: Array, terms: list[Array]) -> Array:
    """Return a factor of the averaged covariance, given the factor `axes` at the estimates.

    Each of `terms` has the indices of one smooth's penalised coefficients.
    """
    products, df = equations.products, equations.row_count - equations.fixed_count
    scale = (products[-1, -1] - np.square(products[-1, :-1] @ axes).sum()) / max(df - 2, 1)
    covariance = scale * axes @ axes.T
    for indices in terms:
        covariance += _compute_increment(equations, indices, scale)
    sds = np.sqrt(np.abs(covariance.diagonal())) + 1e-150
    values, vectors = decompose_symmetric(covariance / np.outer(sds, sds))
    return sds[:, None] * vectors * np.sqrt(values.clip(0))


def _compute_increment(equations: PenalisedEquations, indices: Array, scale: float) -> Array:
    """Return the change of the covariance from averaging over the variance of `indices`."""
    products, sds, fixed_count, row_count = equations
    others, kept = np.setdiff1d(np.arange(len(sds)), indices), np.append(indices, len(sds))
    cross = sds[others, None] * products[np.ix_(others, kept)]
    precision = products[np.ix_(others, others)] * np.outer(sds[others], sds[others])
    inverse = np.linalg.inv(precision + np.diag(others >= fixed_count))
    regression = inverse @ cross
    reduced = products[np.ix_(kept, kept)] - cross.T @ regression
    eigenvalues, vectors = decompose_symmetric(reduced[:-1, :-1])
    eigenvalues = eigenvalues.clip(1e-12 * products.diagonal()[indices].max())
    scores, df = reduced[-1, :-1] @ vectors, row_count - fixed_count

    estimate = sds[indices[0]] ** 2
    highest = max(1e3 / np.median(eigenvalues), 1e3 * estimate)
    variances = np.geomspace(1e-4 / eigenvalues[-1], highest, _GRID_SIZE)[:, None]
    conditional, fitted = (x / (1 + x * eigenvalues) for x in (variances, estimate))
    squares = (reduced[-1, -1] - conditional @ scores**2).clip(1e-12)
    deviances = df * np.log(squares) + np.log1p(variances * eigenvalues).sum(axis=1)
    weights = np.exp((deviances.min() - deviances) / 2) * np.sqrt(variances[:, 0])
    weights /= weights.sum()
    shifts = (conditional - fitted) * scores
    weighted_scales = weights * squares / max(df - 2, 1)
    increment = np.diag(weighted_scales @ conditional - scale * fitted)
    increment += shifts.T * weights @ shifts

    basis = np.empty((len(sds), len(indices)))
    basis[indices], basis[others] = vectors, -sds[others, None] * regression[:, :-1] @ vectors
    increment = basis @ increment @ basis.T
    inverse *= np.outer(sds[others], sds[others])
    increment[np.ix_(others, others)] += (weighted_scales.sum() - scale) * inverse
    return increment
