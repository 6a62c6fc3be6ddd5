"""The mean of the estimates, and their bias."""

import numpy as np

from recovery.measures.definition import (
    Scale,
    compute_log_variance_influence,
    measure,
)
from recovery.measures.replications import Array, Measure, ReplicationEstimates

#: The variance-stabilising transformation of a standardised mean.
EFFECT_SIZE_SCALE = Scale(
    lambda d: 2**0.5 * np.arcsinh(d / 2**0.5), lambda z: 2**0.5 * np.sinh(z / 2**0.5)
)


@measure("Mean", influence=lambda estimate: estimate, needs_truth=False)
def mean(replications: ReplicationEstimates) -> Measure:
    return replications.compute_mean(replications.estimate)


@measure("Bias", ideal=0, influence=lambda estimate, truth: estimate - truth)
def bias(replications: ReplicationEstimates) -> Measure:
    return replications.compute_mean(replications.error)


@measure("Relative bias", ideal=0, influence=lambda estimate, truth: estimate / truth)
def relative_bias(replications: ReplicationEstimates) -> Measure:
    """Return the mean of error / truth, which is undefined if any truth is 0."""
    is_undefined = (replications.sum_by_group(replications.truth == 0) > 0)[replications.group]
    return replications.compute_mean(
        np.where(is_undefined, np.nan, replications.error / replications.truth)
    )


def _compute_standardised_influence(estimate: Array, truth: Array) -> Array:
    """Return `estimate` - `truth`, rescaled to the SD of the influences on the standardised bias.

    The interval's skewness correction needs the skewness of the errors, not of the influences.
    """
    errors = (estimate - truth) / (estimate - truth).std()
    influences = errors - errors.mean() * compute_log_variance_influence(errors) / 2
    return errors * influences.std() / np.sqrt(1 + errors.mean() ** 2 / 2)


@measure(
    "Standardised bias", ideal=0, influence=_compute_standardised_influence, scale=EFFECT_SIZE_SCALE
)
def standardised_bias(replications: ReplicationEstimates) -> Measure:
    """Return the bias divided by the empirical standard error."""
    z, (n, mean, variance) = replications.standardise(replications.error)
    value = mean / np.sqrt(variance)
    if replications.uses_normal_theory:
        return Measure(value, np.sqrt(1 / n + value**2 / (2 * (n - 1))), n)
    influence = z - value[replications.group] * z**2 / 2
    return Measure(value, replications.compute_mean(influence).mcse, n)
