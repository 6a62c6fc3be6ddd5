"""The magnitude of the errors, and the accuracy of the reported standard errors."""

import numpy as np

from recovery.measures.definition import (
    LOG_SCALE,
    PERCENT_CHANGE,
    PERCENT_SCALE,
    POSITIVE,
    compute_log_mean_influence,
    compute_log_variance_influence,
    compute_log_variance_mcse,
    measure,
)
from recovery.measures.replications import Measure, ReplicationEstimates


@measure(
    "Empirical SE",
    POSITIVE,
    influence=lambda deviation: compute_log_variance_influence(deviation) / 2,
    scale=LOG_SCALE,
    needs_truth=False,
)
def empirical_se(replications: ReplicationEstimates) -> Measure:
    z, (n, _, variance) = replications.standardise(replications.deviation)
    if replications.uses_normal_theory:
        return Measure(np.sqrt(variance), np.sqrt(variance / (2 * (n - 1))), n)
    log_mcse = compute_log_variance_mcse(replications, z**2) / 2
    return Measure(np.sqrt(variance), np.sqrt(variance) * log_mcse, n)


@measure(
    "MSE",
    POSITIVE,
    influence=lambda estimate, truth: compute_log_mean_influence((estimate - truth) ** 2),
    scale=LOG_SCALE,
)
def mse(replications: ReplicationEstimates) -> Measure:
    return replications.compute_mean(replications.error**2)


@measure(
    "RMSE",
    POSITIVE,
    influence=lambda estimate, truth: compute_log_mean_influence((estimate - truth) ** 2) / 2,
    scale=LOG_SCALE,
)
def rmse(replications: ReplicationEstimates) -> Measure:
    return _compute_square_root(mse(replications))


@measure(
    "Model SE",
    POSITIVE,
    influence=lambda se: compute_log_mean_influence(se**2) / 2,
    scale=LOG_SCALE,
    needs_truth=False,
)
def model_se(replications: ReplicationEstimates) -> Measure:
    """Return the square root of the mean squared standard error."""
    return _compute_square_root(replications.compute_mean(replications.se**2))


@measure(
    "Model SE error, %",
    PERCENT_CHANGE,
    ideal=0,
    influence=lambda se, deviation: (
        (compute_log_mean_influence(se**2) - compute_log_variance_influence(deviation)) / 2
    ),
    scale=PERCENT_SCALE,
    needs_truth=False,
)
def model_se_error(replications: ReplicationEstimates) -> Measure:
    """Return 100 (model SE / empirical SE - 1), both over the replications that have an SE."""
    nan_mask = np.where(np.isnan(replications.se + replications.deviation), np.nan, 0.0)
    squared_se = replications.se**2 + nan_mask
    model_value, model_mcse, n = _compute_square_root(replications.compute_mean(squared_se))
    z, moments = replications.standardise(replications.deviation + nan_mask)
    ratio = model_value / np.sqrt(moments.variance)
    if replications.uses_normal_theory:
        log_mcse = np.sqrt((model_mcse / model_value) ** 2 + 1 / (2 * (n - 1)))
    else:
        influence = squared_se / (model_value**2)[replications.group] - z**2
        log_mcse = compute_log_variance_mcse(replications, influence) / 2
    return Measure(100 * (ratio - 1), 100 * ratio * log_mcse, n)


def _compute_square_root(mean_square: Measure) -> Measure:
    """Return the square root of `mean_square`, with a delta-method MCSE."""
    root = np.sqrt(mean_square.value)
    return Measure(root, mean_square.mcse / np.where(root > 0, 2 * root, 1), mean_square.n_used)
