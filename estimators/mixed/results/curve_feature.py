"""The posterior of one feature of a curve."""

from dataclasses import dataclass
from typing import Self

import numpy as np
lazy from matplotlib.figure import Figure

from recovery.contracts import ModelError
from recovery.estimators.core.draws import compute_percentile_interval
from recovery.estimators.core.likelihood import Array
lazy from recovery.estimators.mixed.results.plots import plot_histogram


@dataclass(frozen=True, repr=False)
class CurveFeature:
    """A value at the estimate, with the SD and the percentile limits of its `draws`."""

    estimate: float
    se: float
    lower: float
    upper: float
    draws: Array

    @classmethod
    def from_draws(cls, estimate: float, draws: Array, alpha: float) -> Self:
        if draws.ndim != 1 or np.isnan(draws).any():
            raise ModelError("The function must give one number, and never NaN, for each curve.")
        lower, upper = compute_percentile_interval(draws, alpha).tolist()
        return cls(estimate, float(draws.std()), lower, upper, draws)

    def plot(self, label: str = "") -> Figure:
        """Plot a histogram of the draws, with the estimate and its limits."""
        return plot_histogram(self, label)

    def __repr__(self) -> str:
        return f"{self.estimate:.4g} ({self.lower:.4g} to {self.upper:.4g})"
