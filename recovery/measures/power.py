"""The type I error rate and the power of tests."""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import ndtri

from recovery.measures.definition import DEFINITIONS, PROPORTION, MeasureDefinition, measure
from recovery.measures.replications import Array, Measure, ReplicationEstimates


@measure(
    "Type I error",
    PROPORTION,
    ideal="alpha",
    is_proportion=True,
    is_optional=True,
)
def type_i_error(replications: ReplicationEstimates) -> Measure:
    """Return the rejection rate over the replications whose truth is the null value."""
    return _compute_rejection_rate(replications, replications.is_null)


@measure("Power", PROPORTION, is_proportion=True, is_optional=True)
def power(replications: ReplicationEstimates) -> Measure:
    """Return the rejection rate over the replications whose truth is not the null value."""
    return _compute_rejection_rate(
        replications, ~(replications.is_null | np.isnan(replications.truth))
    )


def _compute_rejection_rate(replications: ReplicationEstimates, is_included: Array) -> Measure:
    rejected = replications.rejected
    return replications.compute_rate(rejected == 1, is_included & ~np.isnan(rejected))


# It needs a second cell, and its error is not binomial, because its critical value is estimated.
DEFINITIONS["size_adjusted_power"] = MeasureDefinition(
    "Size-adjusted power", PROPORTION, may_be_missing=True, is_optional=True
)


class PValues(NamedTuple):
    """The p-`values` of one test, and the number of the `replication` that gave each."""

    values: Array
    replication: Array


def compute_size_adjusted_power(
    alternative: PValues, null: PValues, alpha: float
) -> tuple[float, float]:
    """Return the power of `alternative` at the critical value that gives `null` the size `alpha`.

    Each p-value is referred to the null ones as in a Monte Carlo test, with ties broken at random
    in expectation, so that the size is exactly `alpha`. The second result is the MCSE. It includes
    the error of the critical value, and the covariance of replications with the same number, which
    can share their random numbers. Both are NaN if `null` is too short for `alpha`.
    """
    null_count, count, ordered = len(null.values), len(alternative.values), np.sort(null.values)
    tail = min(alpha, 1 - alpha)
    if tail * (null_count + 1) < 1 or count < 2:
        return np.nan, np.nan

    def compute_rejection_probabilities(values: Array, size: float, added_count: int = 1) -> Array:
        below, up_to = (np.searchsorted(ordered, values, side) for side in ("left", "right"))
        rank_limit = size * (null_count + added_count)
        return np.clip((rank_limit - below) / (up_to - below + added_count), 0, 1)

    rejections = compute_rejection_probabilities(alternative.values, alpha)
    null_rejections = compute_rejection_probabilities(null.values, alpha, added_count=0)
    # The slope of power in size is differenced in the probit of size, where it is more linear.
    bandwidth = min(1.96 * np.sqrt(alpha * (1 - alpha) / null_count), 0.75 * tail)
    sizes = alpha - bandwidth, alpha + bandwidth
    low, high = (compute_rejection_probabilities(alternative.values, x).mean() for x in sizes)
    density = np.exp(-(ndtri(alpha) ** 2) / 2) / np.sqrt(2 * np.pi)
    slope = (high - low) / (ndtri(sizes[1]) - ndtri(sizes[0])) / density
    influences = [
        (rejections - rejections.mean()) / count,
        -slope * (null_rejections - alpha) / null_count,
    ]
    replication = np.concatenate([alternative.replication, null.replication])
    mcse = np.linalg.norm(np.bincount(replication, np.concatenate(influences)))
    return float(rejections.mean()), float(mcse)
