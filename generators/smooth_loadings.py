"""Items that measure a latent variable, which follows a curve and varies by subject and timepoint.

The design is that of galamm's vignette "Posterior Sampling".
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from msgspec import Meta
lazy from scipy.interpolate import CubicSpline

from recovery.contracts import Sample, TrueCurve
from recovery.contracts.settings import Count, FiniteFloat, NonNegativeFloat, convert_arguments
from recovery.contracts.validation import convert_setting
from recovery.generators.constraints import convert_to_array, validate_data_size, validate_setting
from recovery.generators.item_outcomes import Family, draw_outcomes, list_families

type CurveName = Literal["sine", "wave", "bump", "decay", "line"]

CURVES: dict[CurveName, Callable[[Any], Any]] = {
    "sine": lambda x: np.sin(np.pi * x),
    "wave": lambda x: np.sin(2 * np.pi * x),
    "bump": lambda x: np.exp(-(((x - 0.3) / 0.12) ** 2) / 2),
    "decay": lambda x: np.exp(-4 * x),
    "line": lambda x: x,
}


@dataclass(frozen=True, kw_only=True)
class CurvePoints:
    """The setting `curve` as the points (`x`, `y`) that a spline interpolates."""

    x: Annotated[list[FiniteFloat], Meta(min_length=2)]
    y: list[FiniteFloat]


@convert_arguments
class SmoothLoadings:
    """Long data with the columns id, timepoint, x, item and y.

        y = loading[item] (height curve(x) + subject's effect + timepoint's effect) + noise

    There are `n` subjects with `timepoints` each, and x is uniform from 0 to 1. `curve` is a name,
    or points {x: ..., y: ...} for a cubic spline. The three random terms are normal, with the
    standard deviations `subject_sd`, `timepoint_sd` and `noise_sd`. An item whose `family` is
    binomial or poisson has no noise, and the rest of the sum is its logit or its log mean.
    """

    def __init__(
        self,
        *,
        n: Count = 200,
        timepoints: Count = 8,
        loadings: Sequence[FiniteFloat] = (1.0, 1.4, 0.3),
        curve: CurveName | Mapping[str, Sequence[float]] = "sine",
        height: FiniteFloat = 2.0,
        subject_sd: NonNegativeFloat = 1.0,
        timepoint_sd: NonNegativeFloat = 0.5,
        noise_sd: NonNegativeFloat = 0.1,
        family: Family | Sequence[Family] = "normal",
    ) -> None:
        validate_setting(
            "loadings", loadings, any(loadings[:1]), "a list whose first value is not 0"
        )
        validate_data_size("n", n, n * timepoints * len(loadings))
        self.n, self.timepoints, self.height = n, timepoints, height
        self.loadings = np.array(loadings)
        self.curve = (
            CURVES[curve]
            if isinstance(curve, str)
            else _build_spline(convert_setting(curve, CurvePoints, "curve"))
        )
        self.subject_sd, self.timepoint_sd, self.noise_sd = subject_sd, timepoint_sd, noise_sd
        self.families = list_families(family, len(loadings))
        self.items = [f"item{index + 1}" for index in range(len(loadings))]

    def evaluate_curve(self, x: Any) -> Any:
        """Return the true curve at `x`, in the units of the first item, as a fit reports it."""
        return self.loadings[0] * self.height * self.curve(x)

    def draw(self, rng: np.random.Generator) -> Sample:
        """Draw a data set from `rng`, with its true curve and subject effects."""
        shape, unit = (self.n, self.timepoints), self.loadings[0]
        x = np.sort(rng.random(shape))
        subject_effects = unit * rng.normal(0, self.subject_sd, self.n)
        timepoint_effects = unit * rng.normal(0, self.timepoint_sd, shape)
        curve_values, loadings = self.evaluate_curve(x), self.loadings / unit
        latent = curve_values + subject_effects[:, None] + timepoint_effects
        errors = rng.normal(0, self.noise_sd, (*shape, len(loadings)))
        y = draw_outcomes(latent[..., None] * loadings, errors, self.families, rng)
        subject, timepoint, item = np.indices(y.shape).reshape(3, -1)
        columns = {"id": subject + 1, "timepoint": timepoint + 1, "x": x[subject, timepoint]}
        columns |= {"item": pd.Categorical.from_codes(item, self.items), "y": y.ravel()}

        # A fitted smooth is centred over the rows, so the item intercepts include the curve's mean.
        item_loadings = list(zip(self.items, loadings, strict=True))
        truth = {f"item[{name}]": curve_values.mean() * value for name, value in item_loadings}
        truth |= {f"loading[{name}]": value for name, value in item_loadings[1:]}
        truth["var[loading|id]"] = (unit * self.subject_sd) ** 2
        truth["var[loading|id:timepoint]"] = (unit * self.timepoint_sd) ** 2
        if "normal" in self.families:
            truth["var[residual]"] = self.noise_sd**2
        ids = pd.RangeIndex(1, self.n + 1, name="id")
        return Sample(
            pd.DataFrame(columns),
            truth,
            latent=pd.DataFrame({"loading": subject_effects}, ids),
            curves={"s(x):loading": TrueCurve(self.evaluate_curve, np.linspace(0, 1, 41))},
        )


def _build_spline(points: CurvePoints) -> Callable[[Any], Any]:
    """Return the natural cubic spline through `points`."""
    y = convert_to_array("curve.y", points.y, (len(points.x),))
    validate_setting("curve.x", points.x, (np.diff(points.x) > 0).all(), "in ascending order")
    return CubicSpline(points.x, y, bc_type="natural")
