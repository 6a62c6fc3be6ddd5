"""Simulation-based calibration: the ECDF of ranks, its simultaneous band and its exact test.

The band is the envelope of pointwise binomial intervals, at the pointwise level that gives it the
requested simultaneous level. Its level is computed exactly, by a recursion over the grid.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
lazy from scipy import special

from recovery.measures.definition import PROPORTION, measure
from recovery.measures.replications import Array, Measure, ReplicationEstimates

_BIN_COUNT = 100
#: The points at which an ECDF is evaluated.
GRID = np.arange(1, _BIN_COUNT) / _BIN_COUNT
#: Below this, round-off dominates the recursion, and Bonferroni's bound replaces it.
_MIN_EXACT_PROBABILITY = 1e-9


class EcdfBand(NamedTuple):
    """The `lower` and `upper` limits of an ECDF at the points `x`, both included."""

    x: Array
    lower: Array
    upper: Array


@measure("Rank ECDF distance", PROPORTION, is_optional=True)
def rank_distance(replications: ReplicationEstimates) -> Measure:
    """Return the largest distance on `GRID` between the ranks' ECDF and the uniform CDF."""
    if replications.rank_fraction is None:
        return replications.create_empty_measure()
    groups = [x[~np.isnan(x)] for x in replications.split_by_group(replications.rank_fraction)]
    n = np.array([len(ranks) for ranks in groups])
    ecdf = np.array([compute_ecdf(ranks) for ranks in groups]).reshape(-1, len(GRID))
    indices = np.abs(ecdf - GRID).argmax(axis=1)
    proportion = ecdf[np.arange(len(n)), indices]
    mcse = np.sqrt(proportion * (1 - proportion) / n)
    return Measure(np.abs(proportion - GRID[indices]), mcse, n)


def count_cumulative(values: Array) -> Array:
    """Return the number of `values` that are at most each point of `GRID`."""
    return np.searchsorted(np.sort(values), GRID, "right")


def compute_ecdf(values: Array) -> Array:
    """Return the empirical distribution function of `values` on `GRID`."""
    return count_cumulative(values) / len(values)


def compute_ecdf_band(n: int, level: float = 0.95) -> EcdfBand:
    """Return a band that contains the ECDF of `n` uniform values with probability `level`.

    The counts are discrete, so the probability is slightly above `level`.
    """
    lower, upper = _find_count_limits(n, find_pointwise_tail(n, 1 - level))
    return EcdfBand(GRID, lower / n, upper / n)


def compute_uniformity_p_value(values: Array) -> float:
    """Return the smallest 1 - level at which the ECDF of `values` leaves the simultaneous band."""
    n, counts = len(values), count_cumulative(values)
    tails = np.minimum(special.bdtr(counts, n, GRID), special.bdtr(n - counts, n, GRID[::-1]))
    return _compute_exit_probability(n, float(tails.min()) * (1 + 1e-9))


@lru_cache(maxsize=1000)
def find_pointwise_tail(n: int, alpha: float) -> float:
    """Return the one-sided pointwise level whose band `n` uniform values leave with `alpha`."""
    low, high = alpha / (2 * len(GRID)), alpha
    for _ in range(12):
        middle = math.sqrt(low * high)
        is_valid = _compute_exit_probability(n, middle) <= alpha
        low, high = (middle, high) if is_valid else (low, middle)
    return low


def _find_count_limits(n: int, tail: float) -> tuple[Array, Array]:
    """Return the range of counts at each point of `GRID` whose binomial tails exceed `tail`."""
    lower, high = np.zeros(len(GRID), np.int64), np.full(len(GRID), n)
    while (lower < high).any():
        middle = (lower + high) // 2
        is_inside = (special.bdtr(middle, n, GRID) > tail) | (lower == high)
        lower, high = np.where(is_inside, lower, middle + 1), np.where(is_inside, middle, high)
    return lower, n - lower[::-1]


def _compute_exit_probability(n: int, tail: float) -> float:
    """Return the probability that the counts of `n` uniform values leave the limits for `tail`.

    The counts are those of a Poisson process, conditional on its total `n`.
    """
    if (bound := 2 * len(GRID) * tail) < _MIN_EXACT_PROBABILITY:
        return bound
    lower, upper = (np.append(limits, n) for limits in _find_count_limits(n, tail))
    if (lower > upper).any():
        return 1.0
    increments = np.arange(max(upper[0], (upper[1:] - lower[:-1]).max()) + 1)
    increment_probabilities = _compute_poisson_probability(increments, n / _BIN_COUNT)
    probabilities, offset = np.ones(1), 0
    for low, high in zip(lower, upper, strict=True):
        probabilities = np.convolve(probabilities, increment_probabilities)
        probabilities, offset = probabilities[low - offset : high - offset + 1], low
    return float(np.clip(1 - probabilities[0] / _compute_poisson_probability(n, n), tail, bound))


def _compute_poisson_probability(count: Array | int, mean: float) -> Array:
    return np.exp(count * math.log(mean) - mean - special.gammaln(count + 1))
