"""The registry of measures, which the summary, checks, figures and tables read."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from recovery.measures.replications import Array, Measure, ReplicationEstimates

UNBOUNDED, POSITIVE, PROPORTION = (-math.inf, math.inf), (0.0, math.inf), (0.0, 1.0)
PERCENT_CHANGE, CORRELATION = (-100.0, math.inf), (-1.0, 1.0)
MeasureFunction = Callable[[ReplicationEstimates], Measure]


class Scale(NamedTuple):
    """The `transform` that makes a measure approximately normal, and its `inverse`."""

    transform: Callable[[float], float]
    inverse: Callable[[float], float]


IDENTITY_SCALE = Scale(float, float)
LOG_SCALE = Scale(np.log, np.exp)
PERCENT_SCALE = Scale(lambda value: np.log1p(value / 100), lambda log: 100 * np.expm1(log))
FISHER_SCALE = Scale(np.arctanh, np.tanh)


class MeasureDefinition(NamedTuple):
    """A measure's display `label`, its valid `range`, and the properties that checks need.

    Attributes:
        ideal: A correct estimator's value: a number, "level" for the confidence level, "alpha" for
            the significance level, or None.
        is_proportion: Whether it is a proportion of replications.
        influence: Returns each replication's influence on the measure, on its `scale`. A check
            uses it to correct for skewness, and uses the MCSE without it. Its parameter names
            select its inputs: estimate, truth, deviation, se, width or reference_deviation.
        may_be_missing: Whether a usable fit can legitimately contribute no value.
        is_optional: Whether the summary omits its row where no replication gives it.
    """

    label: str
    range: tuple[float, float] = UNBOUNDED
    ideal: float | str | None = None
    is_proportion: bool = False
    influence: Callable[..., Array] | None = None
    scale: Scale = IDENTITY_SCALE
    needs_truth: bool = True
    may_be_missing: bool = False
    is_optional: bool = False


#: Every measure, and the functions of those that are computed from estimates.
DEFINITIONS: dict[str, MeasureDefinition] = {}
MEASURES: dict[str, MeasureFunction] = {}


def measure(*args: Any, **kwargs: Any) -> Callable[[MeasureFunction], MeasureFunction]:
    """Register a function under its name, with `MeasureDefinition(*args, **kwargs)`."""

    def register_measure(function: MeasureFunction) -> MeasureFunction:
        DEFINITIONS[function.__name__] = MeasureDefinition(*args, **kwargs)
        MEASURES[function.__name__] = function
        return function

    return register_measure


def compute_log_mean_influence(values: Array) -> Array:
    """Return the influence of each of `values` on the log of their mean."""
    return values / values.mean()


def compute_log_variance_influence(values: Array) -> Array:
    """Return the influence of each of `values` on the log of their variance."""
    return compute_log_mean_influence((values - values.mean()) ** 2)


def compute_log_variance_mcse(
    replications: ReplicationEstimates, influence: Array, weight: Array | float = 1.0
) -> Array:
    """Return each group's MCSE of a log variance, or of a log ratio, from its `influence`.

    The variance of a sample variance has the second-order term 2 / (n (n - 1)), which is added
    `weight` times. Without it the MCSE of two replications would be 0.
    """
    _, mcse, n = replications.compute_mean(influence)
    return np.sqrt(mcse**2 + 2 * weight / (n * (n - 1)))
