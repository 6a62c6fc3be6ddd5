"""Coverage and width of confidence intervals, and the rejection rate of tests."""

import numpy as np

from recovery.measures.definition import (
    LOG_SCALE,
    POSITIVE,
    PROPORTION,
    compute_log_mean_influence,
    measure,
)
from recovery.measures.replications import Measure, ReplicationEstimates


@measure("Coverage", PROPORTION, ideal="level", is_proportion=True)
def coverage(replications: ReplicationEstimates) -> Measure:
    return replications.compute_coverage(replications.truth)


@measure("Bias-eliminated coverage", PROPORTION, ideal="level", is_proportion=True)
def bias_eliminated_coverage(replications: ReplicationEstimates) -> Measure:
    """Return the coverage of truth + bias, both over the replications that have an interval."""
    deviation = np.where(replications.has_interval, replications.deviation, np.nan)
    bias = replications.compute_moments(deviation).mean
    return replications.compute_coverage(replications.centre + bias[replications.group])


@measure(
    "Interval width",
    POSITIVE,
    influence=lambda width: compute_log_mean_influence(width),
    scale=LOG_SCALE,
    needs_truth=False,
)
def width(replications: ReplicationEstimates) -> Measure:
    return replications.compute_mean(replications.upper - replications.lower)


@measure("Rejection rate", PROPORTION, is_proportion=True, needs_truth=False)
def rejection(replications: ReplicationEstimates) -> Measure:
    return replications.compute_rate(replications.rejected == 1, ~np.isnan(replications.rejected))
