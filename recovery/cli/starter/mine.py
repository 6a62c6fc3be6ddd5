"""A generator and an estimator. After an edit, running again recomputes only what changed."""

import math

import numpy as np
from numpy.typing import NDArray

import recovery


def draw(rng: np.random.Generator, n: int, slope: float, unevenness: float) -> recovery.Sample:
    """Draw one data set of `n` rows. Take all randomness from `rng`."""
    x = rng.normal(size=n)
    y = slope * x + np.abs(x) ** unevenness * rng.normal(size=n)
    return recovery.Sample({"x": x, "y": y}, truth={"slope": slope})


def least_squares(data: dict[str, NDArray[np.float64]], robust: bool = False) -> recovery.Estimates:
    """Estimate the slope in `data`, with an HC3 standard error if `robust`.

    Estimates are matched to the truth by name.
    """
    x, y = data["x"] - data["x"].mean(), data["y"] - data["y"].mean()
    n, sum_of_squares = len(x), x @ x
    slope = float(x @ y / sum_of_squares)
    residuals = y - slope * x
    if robust:
        leverage = 1 / n + x**2 / sum_of_squares
        variance = np.sum((x * residuals / (1 - leverage)) ** 2) / sum_of_squares**2
    else:
        variance = residuals @ residuals / (n - 2) / sum_of_squares
    return recovery.Estimates({"slope": slope}, se={"slope": math.sqrt(variance)}, df=n - 2)
