"""Measures for a truth that is drawn in each replication."""

import math

import numpy as np

from recovery.measures.definition import CORRELATION, FISHER_SCALE, Scale, measure
from recovery.measures.replications import Array, Measure, ReplicationEstimates

_CONTRACTION_SCALE = Scale(lambda value: -np.log1p(-value), lambda log: -np.expm1(-log))


@measure("Correlation with the truth", CORRELATION, ideal=1, scale=FISHER_SCALE, is_optional=True)
def truth_correlation(replications: ReplicationEstimates) -> Measure:
    """Return Pearson's correlation of estimate and truth, which is 0 for a constant estimate."""
    if not replications.truth_varies.any():
        return replications.create_empty_measure()
    estimate, truth = _pair_with_truth(replications, replications.estimate)
    (y, _), (x, (n, _, truth_variance)) = map(replications.standardise, (estimate, truth))
    correlation = replications.compute_moments(x * y).mean.clip(-1, 1)
    influence = compute_correlation_influence(x, y, correlation[replications.group])
    mcse = replications.compute_mean(influence).mcse * _compute_df_correction(n)
    return Measure(np.where(truth_variance > 0, correlation, np.nan), mcse, n)


@measure("Slope on the truth", ideal=1, is_optional=True)
def truth_slope(replications: ReplicationEstimates) -> Measure:
    """Return the least-squares slope of the estimate on the truth, with its HC3 standard error."""
    if not replications.truth_varies.any():
        return replications.create_empty_measure()
    estimate, truth = _pair_with_truth(replications, replications.estimate)
    y, (n, _, variance) = replications.standardise(estimate)
    x, (_, _, truth_variance) = replications.standardise(truth)
    correlation, sd_ratio = (
        replications.compute_moments(x * y).mean,
        np.sqrt(variance / truth_variance),
    )
    leverage = (1 + x**2) / n[replications.group]
    influence = x * (y - correlation[replications.group] * x) / (1 - leverage)
    mcse = np.sqrt(replications.compute_moments(influence**2).mean / n)
    return Measure(sd_ratio * correlation, np.where(n > 2, sd_ratio * mcse, np.nan), n)


@measure("Posterior contraction", (-math.inf, 1.0), scale=_CONTRACTION_SCALE, is_optional=True)
def posterior_contraction(replications: ReplicationEstimates) -> Measure:
    """Return 1 - mean posterior variance / prior variance, where the truths estimate the prior."""
    if not replications.truth_varies.any():
        return replications.create_empty_measure()
    squared_se, truth = _pair_with_truth(replications, replications.se**2)
    x, (n, _, prior_variance) = replications.standardise(truth)
    ratio = replications.compute_moments(squared_se).mean / prior_variance
    group = replications.group
    influence = squared_se / prior_variance[group] - ratio[group] * x**2
    return Measure(1 - ratio, replications.compute_mean(influence).mcse, n)


def compute_correlation_influence(x: Array, y: Array, correlation: Array | float) -> Array:
    """Return the influence of each pair of z-scores `x` and `y` on their `correlation`."""
    return x * y - correlation * (x**2 + y**2) / 2


def _compute_df_correction(n: Array) -> Array:
    """Return the factor that changes the divisor of an MCSE from `n` - 1 to `n` - 2."""
    return np.where(n > 2, np.sqrt((n - 1) / (n - 2)), np.nan)


def _pair_with_truth(replications: ReplicationEstimates, values: Array) -> tuple[Array, Array]:
    """Return `values` and the truth, both NaN where either is NaN or the truth is fixed."""
    is_paired = replications.truth_varies[replications.group]
    is_paired &= ~np.isnan(values + replications.truth)
    return np.where(is_paired, values, np.nan), np.where(is_paired, replications.truth, np.nan)
