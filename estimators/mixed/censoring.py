"""The setting `censoring`: the interval that each recorded value of an outcome stands for."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy import special

from recovery.contracts import DataError, ModelError
from recovery.contracts.settings import FiniteFloat
from recovery.contracts.validation import convert_setting, format_list, validate_keys
from recovery.estimators.core.likelihood import Array

#: A value within this relative distance is at a limit, because a transform of it has round-off.
_LIMIT_TOLERANCE = 1e-13
#: Above this SD, rounding changes the mean of a censored outcome by less than 0.001.
_MAX_ROUNDED_SD = 20.0


@dataclass(frozen=True, kw_only=True)
class Censoring:
    """A value at or beyond a limit is censored there. `rounded` values are whole numbers."""

    lower: FiniteFloat | None = None
    upper: FiniteFloat | None = None
    rounded: bool = False

    @property
    def limits(self) -> tuple[float, float]:
        """The limits, which are infinite if they are absent."""
        return (
            -math.inf if self.lower is None else self.lower,
            math.inf if self.upper is None else self.upper,
        )

    def record_outcomes(self, y: Array) -> Array:
        """Return the values that are recorded for the continuous outcomes `y`."""
        return (y.round() + 0.0 if self.rounded else y).clip(*self.limits)

    def compute_intervals(self, name: str, y: Array) -> tuple[Array, Array]:
        """Return `y` within the limits, and the ends of its intervals, which are equal if exact."""
        lower, upper = self.limits
        is_lower = y - lower <= _LIMIT_TOLERANCE * abs(self.lower or 0)
        is_upper = upper - y <= _LIMIT_TOLERANCE * abs(self.upper or 0)
        if (is_lower | is_upper).all():
            raise DataError(
                f"Every value of {name} is censored, so its error variance cannot be estimated. "
                "Correct the limits in censoring, or use link=thresholds."
            )
        y = np.where(is_lower, lower, np.where(is_upper, upper, y))
        if self.rounded and (fractions := y[y % 1 != 0]).size:
            raise DataError(
                f"censoring.rounded needs whole numbers, and {name} has the value "
                f"{fractions[0]:.15g}. Rescale the outcome, or leave rounded out."
            )
        ends = y[:, None] + np.array([-0.5, 0.5]) * self.rounded
        ends[is_lower, 0], ends[is_upper, 1] = -math.inf, math.inf
        return y, ends

    def compute_normal_means(self, means: Array, sds: Array) -> Array:
        """Return the mean recorded value of normal outcomes."""
        (lower, upper), sds = self.limits, np.maximum(sds, 1e-100)
        if self.rounded and (max_sd := np.nanmax(sds, initial=0)) < _MAX_ROUNDED_SD:
            half_count = math.ceil(7 * max_sd) + 1
            first = (means.round() - half_count).clip(lower, upper)
            cuts = first[..., None] + np.arange(0.5, 2 * half_count)
            probabilities = special.ndtr((means[..., None] - cuts) / sds[..., None])
            return first + (probabilities * (cuts < upper)).sum(axis=-1)
        result = means.copy()
        for limit, sign in ((self.lower, 1), (self.upper, -1)):
            if limit is not None:
                z = sign * (limit - means) / sds
                density = np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
                result += sign * sds * (z * special.ndtr(z) + density)
        return result

    def restrict_mean_rule(
        self, rule: tuple[float, Array, Array], y: Array
    ) -> tuple[float, Array, Array]:
        """Return a link's `build_mean_quadrature` for recorded values, of which `y` are fitted."""
        if self.rounded:
            cuts = np.arange(y.min() + 0.5, y.max())
            return y.min(), cuts, np.ones(len(cuts))
        (lower, upper), (constant, points, weights) = self.limits, rule
        return max(constant, lower), points, weights * (lower < points) * (points < upper)

    def __str__(self) -> str:
        limits = {"lower": self.lower, "upper": self.upper}
        parts = [f"{side} limit {x:g}" for side, x in limits.items() if x is not None]
        return format_list(parts + ["rounded"] * self.rounded)


def parse_censoring(
    config: Mapping[str, Any] | None, outcomes: list[str], discrete_outcomes: Collection[str]
) -> dict[str, Censoring]:
    """Return the censoring of each of `outcomes` that has any. `config` can be by marker."""
    if config is None:
        return {}
    by_outcome = {x: (config, "censoring") for x in outcomes if x not in discrete_outcomes}
    if any(isinstance(value, Mapping) for value in config.values()):
        validate_keys("censoring", config, outcomes)
        by_outcome = {x: (value, f"censoring.{x}") for x, value in config.items() if value}
    if not by_outcome or (by_outcome.keys() & set(discrete_outcomes)):
        raise ModelError(
            "censoring is for markers with a continuous link, and not for those with a family or "
            "thresholds. Leave it out for those."
        )
    parsed = {name: _parse_limits(*arguments) for name, arguments in by_outcome.items()}
    return {name: censoring for name, censoring in parsed.items() if censoring != Censoring()}


def _parse_limits(config: Mapping[str, Any], path: str) -> Censoring:
    censoring: Censoring = convert_setting(config, Censoring, path)
    lower, upper = censoring.limits
    if not lower < upper:
        raise ModelError(f"{path}.lower must be below {path}.upper, not {lower:g} and {upper:g}.")
    if censoring.rounded and ((censoring.lower or 0) % 1 or (censoring.upper or 0) % 1):
        raise ModelError(f"With {path}.rounded, its lower and upper must be whole numbers.")
    return censoring
