"""Measures that outliers and infinite estimates do not distort, and the rate of the latter."""

import numpy as np

from recovery.measures.definition import LOG_SCALE, POSITIVE, PROPORTION, measure
from recovery.measures.replications import Array, Measure, ReplicationEstimates, SortedGroups

NORMAL_IQR = 1.3489795003921634
_Z = 1.96


@measure("Median bias", ideal=0)
def median_bias(replications: ReplicationEstimates) -> Measure:
    """Return the median error."""
    deviations = replications.sorted_deviations
    has_truth = replications.sum_by_group(~np.isnan(replications.truth)) > 0
    errors = deviations._replace(counts=deviations.counts * has_truth)
    mcse = _estimate_sparsity(errors, 0.5) / (2 * np.sqrt(errors.counts))
    return Measure(errors.compute_quantile(0.5), mcse, errors.counts)


@measure("Robust SE", POSITIVE, scale=LOG_SCALE, needs_truth=False)
def robust_se(replications: ReplicationEstimates) -> Measure:
    """Return the interquartile range of the errors, scaled to equal the SD of normal ones."""
    errors = replications.sorted_deviations
    n = errors.counts
    iqr = errors.compute_quantile(0.75) - errors.compute_quantile(0.25)
    lower, upper = _estimate_sparsity(errors, 0.25), _estimate_sparsity(errors, 0.75)
    variance = (3 * lower**2 + 3 * upper**2 - 2 * lower * upper) / (16 * n)
    return Measure(np.where(n > 1, iqr / NORMAL_IQR, np.nan), np.sqrt(variance) / NORMAL_IQR, n)


@measure("Infinite estimates", PROPORTION, is_proportion=True, needs_truth=False, is_optional=True)
def infinite_rate(replications: ReplicationEstimates) -> Measure:
    """Return the proportion of the estimates that are infinite, which the moments exclude."""
    estimate = replications.extended_estimate
    return replications.compute_rate(np.isinf(estimate), ~np.isnan(estimate))


def count_quartile_spacings(n: int) -> float:
    """Return how many spacings of `n` values estimate a quartile's sparsity.

    This is about the degrees of freedom of the MCSE of `robust_se`.
    """
    return float(2 * _Z * np.sqrt(0.25 * 0.75 * n))


def _estimate_sparsity(groups: SortedGroups, probability: float) -> Array:
    """Return each group's derivative of the quantile function at `probability`.

    The central difference spans the distribution-free 95% confidence interval of the quantile.
    """
    bandwidth = _Z * np.sqrt(probability * (1 - probability) / groups.counts)
    low, high = np.maximum(probability - bandwidth, 0), np.minimum(probability + bandwidth, 1)
    difference = groups.compute_quantile(high) - groups.compute_quantile(low)
    return np.where(groups.counts > 1, difference / (high - low), np.nan)
