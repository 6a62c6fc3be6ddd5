"""Wald limits and p-values, which are computed when estimates are read."""

from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy.special import ndtr, stdtr, stdtrit

from recovery.measures import Array

#: In standard errors. It accepts limits that were computed with 1.96.
_LIMIT_TOLERANCE = 1e-3


def fill_wald_limits(table: dict[str, Any], levels: Array) -> None:
    """Write Wald limits at `levels` into the rows of `table` that have an SE and no limits."""
    lower, upper, se, df, cell = (table[name] for name in ("lower", "upper", "se", "df", "cell"))
    needs_limits = (
        np.isnan(lower) & np.isnan(upper) & np.isfinite(se) & (table["status"] != "no_se")
    )
    half_width = np.array([NormalDist().inv_cdf((1 + level) / 2) for level in levels])[cell]
    if (uses_t := needs_limits & np.isfinite(df)).any():
        # Once for each level and df, because a quantile takes a microsecond or two.
        codes, pairs = pd.factorize(df[uses_t] + 0.5j * (1 + levels[cell[uses_t]]))
        half_width[uses_t] = stdtrit(pairs.real, pairs.imag)[codes]
    half_width *= se
    np.subtract(table["estimate"], half_width, out=lower, where=needs_limits)
    np.add(table["estimate"], half_width, out=upper, where=needs_limits)


def compute_wald_p_values(table: pd.DataFrame, levels: Array, null: float) -> Array:
    """Return the p-value for `null` in each row of `table` that has Wald limits at `levels`.

    Other limits, such as a profile's or a bootstrap's, define a test at one level only, so their
    rows get NaN.
    """
    columns = {name: table[name].values for name in ("cell", "status", "estimate", "se", "df")}
    columns |= {name: np.full(len(table), np.nan) for name in ("lower", "upper")}
    se, df = columns["se"], columns["df"]
    with np.errstate(all="ignore"):
        fill_wald_limits(columns, levels)
        distance = sum(
            np.abs(table[name].to_numpy() - columns[name]) for name in ("lower", "upper")
        )
        statistic = -np.abs(columns["estimate"] - null) / se
    statistic[np.isnan(statistic)] = 0.0
    tail, uses_t = ndtr(statistic), np.isfinite(df)
    tail[uses_t] = stdtr(df[uses_t], statistic[uses_t])
    return np.where(distance <= _LIMIT_TOLERANCE * se, 2 * tail, np.nan)
