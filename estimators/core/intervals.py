"""Confidence intervals that respect each parameter's range.

They are Wald intervals on an unbounded scale: the value itself, the log of a positive value, the
logit of a probability, or Fisher's z of a correlation. Those scales fail at and near a bound, so
the profile likelihood is used where the untransformed Wald interval would include one. It is also
used for a parameter whose maximum is at infinity, and for a variance with a large relative standard
error and its covariances.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from recovery.estimators.core.critical_values import CriticalValues
from recovery.estimators.core.likelihood import Array, Parameter
from recovery.estimators.core.profile import (
    PROBABILITY_TOLERANCE,
    compute_profile_limit,
    compute_unbounded_interval,
)
from recovery.estimators.core.search import Solution

ROUND_OFF = 1e-9
# A variance is profiled when its Wald half-width exceeds this proportion of it. Its standard error
# is then far from proportional to it, and a 95% log-scale interval can have 90% coverage.
MAX_RELATIVE_HALF_WIDTH = 0.5


def find_boundary_indices(solution: Solution, values: Array) -> list[int]:
    """Return the indices of the parameters on a bound, where the delta method gives an SE of 0."""
    boundary_indices = []
    for index, parameter in enumerate(solution.likelihood.parameters):
        at_zero = any(values[i] == 0 for i in parameter.variances)
        if parameter.kind in ("positive", "probability"):
            at_zero = values[index] == 0
        has_upper_bound = parameter.kind in ("correlation", "probability")
        at_one = has_upper_bound and abs(values[index]) > 1 - ROUND_OFF
        if at_zero or at_one:
            boundary_indices.append(index)
    return boundary_indices


def find_unbounded_indices(solution: Solution, values: Array, jacobian: Array) -> list[int]:
    """Return the indices of the parameters that are not finite or vary along a flat direction."""
    parameters = solution.likelihood.parameters
    is_unbounded = ~np.isfinite(values) & [parameter.kind == "real" for parameter in parameters]
    if solution.optimum.flat:
        flat_component = np.linalg.norm(jacobian @ solution.optimum.flat_axes, axis=1)
        is_unbounded |= flat_component > 1e-3 * np.linalg.norm(jacobian, axis=1)
        is_probability = [parameter.kind == "probability" for parameter in parameters]
        is_unbounded |= (
            is_probability
            & (values * (1 - values) > 0)
            & (values * (1 - values) < PROBABILITY_TOLERANCE)
        )
    return np.flatnonzero(is_unbounded).tolist()


def get_limiting_estimate(parameter: Parameter, value: float, lower: float, upper: float) -> float:
    """Return the limit of a diverging estimate, or NaN if its interval is its entire range."""
    if (lower, upper) == parameter.range:
        return math.nan
    if parameter.kind == "probability":
        return round(value) if min(value, 1 - value) < PROBABILITY_TOLERANCE else value
    return sum(filter(math.isinf, (lower, upper))) if math.isinf(upper - lower) else value


@dataclass
class ConfidenceIntervals:
    """Intervals by parameter index. Each is computed on first access."""

    solution: Solution
    values: list[float]
    se: list[float]
    critical_values: CriticalValues
    boundary_indices: list[int]
    unbounded_indices: list[int]
    _cache: dict[int, tuple[float, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.parameters = self.solution.likelihood.parameters
        self.z = self.critical_values.normal_quantile

    def __getitem__(self, index: int) -> tuple[float, float]:
        if index not in self._cache:
            self._cache[index] = self.compute_interval(index)
        return self._cache[index]

    def get_intervals(self, indices: Iterable[int]) -> Array:
        return np.array([self[index] for index in indices], float)

    def adjust_standard_errors(self, se: Array) -> Array:
        """Return `se`, increased for any competing modes."""
        return se

    def adjust_p_values(self, p_values: Array) -> Array:
        """Return the Wald `p_values`, changed where they would contradict the limits."""
        return p_values

    def describe(self) -> list[str]:
        """Return the summary's lines about the method of the limits."""
        return []

    def get_cutoff(self, index: int, bound: float) -> float:
        """Return the root of the likelihood ratio at the parameter's limit towards `bound`."""
        return self.critical_values[index].likelihood_root[bound > 0]

    def compute_interval(self, index: int) -> tuple[float, float]:
        parameter = self.parameters[index]
        kind = parameter.kind
        if index in self.unbounded_indices:
            return compute_unbounded_interval(self.solution, index, self.z)
        if kind == "correlation" and any(self[i][0] == 0 for i in parameter.variances):
            return -1.0, 1.0  # The correlation is not identified if a variance can be 0.
        variance_indices = parameter.variances if kind == "covariance" else (index,)
        needs_profile = (
            index in self.boundary_indices
            or any(map(self._needs_profile_interval, variance_indices))
            or not self.is_quadratic(index)
        )
        wald_interval = None if needs_profile else self.compute_wald_interval(index)
        return wald_interval or self.compute_profile_interval(index)

    def compute_wald_interval(self, index: int) -> tuple[float, float] | None:
        """Return the interval on an unbounded scale, or None if a bound is too near for that."""
        parameter, value = self.parameters[index], self.values[index]
        kind, half_width = parameter.kind, self.z * self.se[index]
        below, above = (x * self.se[index] for x in self.critical_values[index].wald)
        if kind == "real" or (kind == "covariance" and not self._is_in_singular_pair(parameter)):
            return value - below, value + above
        if kind == "positive" and value > half_width:
            return value / math.exp(below / value), value * math.exp(above / value)
        if kind == "probability" and half_width < min(value, 1 - value):
            odds, scale = value / (1 - value), value * (1 - value)
            return odds / (math.exp(below / scale) + odds), odds / (math.exp(-above / scale) + odds)
        if kind == "correlation" and abs(value) + half_width < 1:
            centre, scale = math.atanh(value), 1 - value**2
            return math.tanh(centre - below / scale), math.tanh(centre + above / scale)
        return None

    def is_quadratic(self, index: int) -> bool:
        """Return whether the Hessian describes the parameter's likelihood away from its bounds."""
        return True

    def compute_profile_limit(self, index: int, bound: float, attempt: int = 0) -> float:
        return compute_profile_limit(
            self.solution, index, self.get_cutoff(index, bound), bound, attempt
        )

    def _needs_profile_interval(
        self, index: int, max_relative_half_width: float = MAX_RELATIVE_HALF_WIDTH
    ) -> bool:
        half_width = self.z * self.se[index]
        return (
            self.parameters[index].is_variance
            and half_width > max_relative_half_width * self.values[index]
        )

    def _is_in_singular_pair(self, covariance: Parameter) -> bool:
        return any(
            self.parameters[i].variances == covariance.variances for i in self.boundary_indices
        )

    def compute_profile_interval(self, index: int) -> tuple[float, float]:
        value, (low, high) = self.values[index], self.parameters[index].range
        at_low, at_high = value <= low * (1 - ROUND_OFF), value >= high * (1 - ROUND_OFF)
        # On a boundary, a covariance's limit can lie in the direction of either of its factors.
        has_two_branches = self.parameters[index].kind == "covariance" and self.solution.on_boundary
        attempts = range(3 if has_two_branches else 1)
        lower = (
            low
            if at_low
            else min(self.compute_profile_limit(index, low, attempt) for attempt in attempts)
        )
        upper = (
            high
            if at_high
            else max(self.compute_profile_limit(index, high, attempt) for attempt in attempts)
        )
        tolerance = 1e-5 * (upper - lower if math.isfinite(upper - lower) else abs(value))
        return (
            low if lower < low + tolerance else lower,
            high if upper > high - tolerance else upper,
        )
