"""Estimation of the sample size at which a measure crosses a target value."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pandas as pd

from recovery.contracts import StudyError
from recovery.measures import DEFINITIONS, Array

# Keeps math.exp from overflowing.
_MAX_LOG_SIZE = 700


class Crossing(NamedTuple):
    """The sample `size` at the crossing, with 95% limits for its Monte Carlo error."""

    size: float
    lower: float
    upper: float


def estimate_crossing(sizes: Array, rows: pd.DataFrame, measure: str, target: float) -> Crossing:
    """Return where `measure` crosses `target`, by weighted linear regression and Fieller's limits.

    `rows` has the `value`, `mcse` and `n_used` at each of `sizes`. A proportion's probit is nearly
    linear in the square root of the size, and a precision's log in the log of the size.
    """
    value, mcse, n = rows[["value", "mcse", "n_used"]].to_numpy(float).T
    is_proportion = DEFINITIONS[measure].is_proportion
    if is_proportion:
        normal, proportion = NormalDist(), (value * n + 0.5) / (n + 1)
        x, y = np.sqrt(sizes), np.array([normal.inv_cdf(p) for p in proportion])
        se = np.sqrt(proportion * (1 - proportion) / n) / np.array([normal.pdf(z) for z in y])
        y -= normal.inv_cdf(target)
    else:
        x, y, se = np.log(sizes), np.log(value / target), np.maximum(mcse / value, 1e-9)
    weights = se**-2.0
    x_mean, y_mean = np.average(x, weights=weights), np.average(y, weights=weights)
    x_sum_of_squares = weights @ (x - x_mean) ** 2
    slope = weights @ ((x - x_mean) * y) / x_sum_of_squares
    # A dispersion above 1 indicates lack of fit, and widens the limits.
    dispersion = weights @ (y - y_mean - slope * (x - x_mean)) ** 2 / max(len(x) - 2, 1)
    critical_value = 1.96**2 * max(dispersion, 1)

    def to_size(x_offset: Array | float) -> float:
        x_value = float(x_mean + x_offset)
        return max(x_value, 0) ** 2 if is_proportion else math.exp(min(x_value, _MAX_LOG_SIZE))

    quadratic_term = slope**2 - critical_value / x_sum_of_squares
    if not quadratic_term > 0:
        raise StudyError(
            f"Near {target:g}, {measure} shows no trend beyond Monte Carlo error. "
            "Use more replications, or another value of reach."
        )
    constant_term = y_mean**2 - critical_value / weights.sum()
    lower, upper = np.sort(np.roots([quadratic_term, 2 * y_mean * slope, constant_term]).real)
    return Crossing(to_size(-y_mean / slope), to_size(lower), to_size(upper))
