"""The precision of an estimator relative to the reference estimator."""

import numpy as np

from recovery.measures.definition import (
    PERCENT_CHANGE,
    PERCENT_SCALE,
    compute_log_variance_influence,
    compute_log_variance_mcse,
    measure,
)
from recovery.measures.replications import Measure, ReplicationEstimates


@measure(
    "Precision gain, %",
    PERCENT_CHANGE,
    ideal=0,
    influence=lambda reference_deviation, deviation: (
        compute_log_variance_influence(reference_deviation)
        - compute_log_variance_influence(deviation)
    ),
    scale=PERCENT_SCALE,
    may_be_missing=True,
)
def relative_precision(replications: ReplicationEstimates) -> Measure:
    """Return 100 (reference variance / variance - 1), over the replications usable for both."""
    index = replications.reference_index
    reference_deviation = np.where(index >= 0, replications.deviation[index], np.nan)
    deviation = np.where(np.isnan(reference_deviation), np.nan, replications.deviation)
    reference_deviation = np.where(np.isnan(deviation), np.nan, reference_deviation)
    z, (n, _, variance) = replications.standardise(deviation)
    reference_z, (_, _, reference_variance) = replications.standardise(reference_deviation)
    # 1 - r^2 = (1 - r) (1 + r), where 1 - r is exactly 0 for the reference itself.
    distance = replications.sum_by_group(np.nan_to_num((z - reference_z) ** 2)) / (2 * n)
    ratio = reference_variance / variance
    unexplained_fraction = np.maximum(distance * (2 - distance), 0)
    if replications.uses_normal_theory:
        log_mcse = 2 * np.sqrt(unexplained_fraction / (n - 1))
    else:
        influence = reference_z**2 - z**2
        log_mcse = compute_log_variance_mcse(replications, influence, 2 * unexplained_fraction)
    return Measure(100 * (ratio - 1), 100 * ratio * log_mcse, n)
