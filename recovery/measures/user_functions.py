"""Evaluation of a user's function as a measure, with a Monte Carlo standard error."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from recovery.contracts import StudyError
from recovery.measures.replications import Array, ReplicationEstimates
from recovery.measures.shape import compute_skewness, is_dominated_by_outliers

#: The arrays that a function can request by its parameter names.
INPUT_NAMES = ("estimate", "truth", "error", "se", "lower", "upper", "p_value", "rank_fraction")
RESAMPLE_COUNT = 500


class UserMeasureValue(NamedTuple):
    """A measure's `value` in one group. The fields after `n_used` are for checks."""

    value: float
    mcse: float
    n_used: int
    is_proportion: bool = False
    skewness: float = 0.0
    is_outlier_dominated: bool = False


def list_inputs(replications: ReplicationEstimates, p_value: Array) -> dict[str, Array]:
    """Return each of `INPUT_NAMES` for every row of `replications`."""
    inputs = {name: getattr(replications, name) for name in INPUT_NAMES if name != "p_value"}
    if replications.rank_fraction is None:
        inputs["rank_fraction"] = np.full(len(p_value), np.nan)
    return inputs | {"p_value": p_value}


def evaluate_user_measure(
    function: Callable[..., Any], inputs: Mapping[str, Array]
) -> UserMeasureValue | None:
    """Return the measure that `function` defines on one group's `inputs`, or None to omit it.

    If `function` returns a value for each replication, the measure is their mean. If it returns
    one number, the MCSE is the SD of that number over bootstrap resamples of the replications.
    """
    n = len(next(iter(inputs.values())))

    def call_function(rows: Array) -> Any:
        return function(**{name: values[rows] for name, values in inputs.items()})

    result = call_function(np.arange(n))
    if result is None:
        return None
    values = np.asarray(result)
    if values.dtype.kind not in "biuf" or values.shape not in ((), (n,)):
        raise StudyError(
            f"It must return one number, or one for each of the {n} replications, not "
            f"{result!r:.80}."
        )
    if values.ndim:
        return _average_values(values)
    rng = np.random.default_rng(0)
    resampled = np.array(
        [call_function(rng.integers(n, size=n)) for _ in range(RESAMPLE_COUNT)], float
    )
    return UserMeasureValue(float(values), float(resampled.std(ddof=1)) if n > 1 else math.nan, n)


def _average_values(values: Array) -> UserMeasureValue:
    """Return the mean of `values` without NaN. Booleans give a proportion."""
    if values.dtype.kind == "b":
        rate, n = float(values.mean()), len(values)
        return UserMeasureValue(rate, math.sqrt(rate * (1 - rate) / n), n, is_proportion=True)
    values = values[~np.isnan(values)].astype(float)
    if (n := len(values)) < 2:
        return UserMeasureValue(float(values[0]) if n else math.nan, math.nan, n)
    result = UserMeasureValue(float(values.mean()), float(values.std(ddof=1)) / math.sqrt(n), n)
    if not result.mcse > 0:
        return result
    return result._replace(
        skewness=compute_skewness(values), is_outlier_dominated=is_dominated_by_outliers(values)
    )
