"""Conversion of an estimator's return value to `Estimates`, and validation of its numbers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from warnings import WarningMessage

import numpy as np

from recovery.contracts import USABLE_STATUSES, Estimates, RecoveryError
from recovery.contracts.validation import suggest_option
from recovery.scoring.adapters.draws import read_draws
from recovery.scoring.adapters.statsmodels_results import read_result
from recovery.scoring.record import ParameterRow

_NAN = math.nan


def to_estimates(
    result: Any, level: float, caught_warnings: Sequence[WarningMessage] = ()
) -> Estimates:
    """Convert `result`, with confidence limits at `level`.

    `caught_warnings` are the fit's warnings, for results that do not store their convergence.
    """
    if isinstance(result, Estimates):
        return _read_estimates_draws(result)
    if hasattr(result, "to_estimates"):
        return _read_estimates_draws(result.to_estimates(level))
    if isinstance(result, Mapping) or type(result).__name__ == "Series":
        return Estimates(result)
    if hasattr(result, "params"):
        return read_result(result, level, caught_warnings)
    raise RecoveryError(
        f"The estimator returned {type(result).__name__}, which has no named parameters. Return "
        "recovery.Estimates, a fit, or a statsmodels result with params."
    )


def _read_estimates_draws(estimates: Estimates) -> Estimates:
    """Return `estimates` with its draws as `Draws`, and their means for the omitted estimates."""
    if estimates.draws is None:
        return estimates
    values = to_named_numbers(estimates.values, "Estimates")
    is_usable = estimates.status in USABLE_STATUSES
    draws = read_draws(estimates.draws, allow_missing=not is_usable)
    draws.has_point_estimates = not values.keys().isdisjoint(draws)
    with np.errstate(invalid="ignore"):
        means = {name: float(column.mean()) for name, column in draws.items() if name not in values}
    return replace(estimates, values=values | means, draws=draws)


def to_named_numbers(values: Any, field: str) -> dict[str, float]:
    """Convert a mapping or Series to floats by name, with None as NaN."""
    if values is None or (type(values) is dict and not values):
        return {}
    try:
        numbers = {str(k): _NAN if v is None else float(v) for k, v in values.items()}
    except AttributeError, TypeError, ValueError:
        raise RecoveryError(
            f"{field} must give one number for each name, as in {{'mu': 0.5}}, not {values!r:.80}."
        ) from None
    if len(numbers) < len(values):
        raise RecoveryError(f"{field} uses a name twice. Give each parameter its own.")
    return numbers


def to_parameter_rows(estimates: Estimates) -> dict[str, ParameterRow]:
    """Return each parameter's estimate, SE, limits, degrees of freedom and p-value."""
    values = to_named_numbers(estimates.values, "Estimates")
    df: Any = estimates.df
    if not (df is None or hasattr(df, "items")):
        df = dict.fromkeys(values, df)
    standard_errors = _read_column(values, estimates.se, "se")
    lower_limits = _read_column(values, estimates.lower, "lower")
    upper_limits = _read_column(values, estimates.upper, "upper")
    dfs = _read_column(values, df, "df")
    p_values = to_named_numbers(estimates.p_values, "p_values")
    if not p_values.keys() <= values.keys():  # A test needs no estimate.
        values |= {name: _NAN for name in p_values if name not in values}
    if lower_limits.keys() != upper_limits.keys():
        raise RecoveryError("lower and upper need the same names. Use inf for an open side.")

    rows: dict[str, ParameterRow] = {}
    for name, estimate in values.items():
        se, df = standard_errors.get(name, _NAN), dfs.get(name, _NAN)
        lower, upper = lower_limits.get(name, _NAN), upper_limits.get(name, _NAN)
        p_value = p_values.get(name, _NAN)
        if se < 0.0 or lower > upper or df <= 0.0 or p_value < 0.0 or p_value > 1.0:
            raise RecoveryError(
                f"{name} has a negative se, a lower limit above its upper, a df of 0 or less, or a "
                f"p-value outside 0 to 1: {se=:g}, {lower=:g}, {upper=:g}, {df=:g}, {p_value=:g}."
            )
        # This runs for every parameter of every fit, and skips NamedTuple's slower constructor.
        rows[name] = tuple.__new__(ParameterRow, (estimate, se, lower, upper, df, p_value))
    return rows


def _read_column(values: dict[str, float], raw_values: Any, field: str) -> dict[str, float]:
    if raw_values is None:
        return {}
    column = to_named_numbers(raw_values, field)
    if not column.keys() <= values.keys():
        name = min(column.keys() - values.keys())
        raise RecoveryError(
            f"{field} has {name!r}, which has no estimate. {suggest_option(name, values)}"
        )
    return column
