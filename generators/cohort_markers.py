"""The markers of `Cohort`, each of which maps a latent value to a recorded outcome."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta
lazy from scipy.interpolate import PchipInterpolator

from recovery.contracts.settings import FiniteFloat, NonNegativeFloat, PositiveFloat
from recovery.generators.constraints import Array, convert_to_array, validate_setting

type LinkName = Literal["linear", "curvilinear", "thresholds"]
type LinkPoints = dict[
    Literal["cuts", "y", "latent"], Annotated[list[FiniteFloat], Meta(min_length=1)]
]

#: The continuous links follow fits to the CES-D with a linear link and with quantile splines.
LINKS: dict[LinkName, LinkPoints] = {
    "linear": {"y": [0, 52], "latent": [-1.259, 8.112]},
    "curvilinear": {
        "y": [0, 2, 6, 12, 20, 30, 40, 52],
        "latent": [-2.038, -0.584, 0.362, 1.327, 2.291, 3.311, 4.316, 5.793],
    },
    "thresholds": {"cuts": [-0.5, 1.0, 2.5]},
}
_GRID_POINTS_PER_INTERVAL = 200
#: The distance on the latent scale over which a continuous link is extrapolated.
_EXTRAPOLATION_DISTANCE = 1000


@dataclass(frozen=True, kw_only=True)
class MarkerSettings:
    """One marker of the setting `markers`. A field without a default takes that of the `Cohort`."""

    noise_sd: PositiveFloat = 1.0
    effect_sd: NonNegativeFloat = 0.0
    link: LinkName | LinkPoints
    link_at: list[FiniteFloat]
    rounded: bool
    floor: FiniteFloat | None
    ceiling: FiniteFloat | None


class Marker:
    """The outcome column `name`, with the link in `settings`.

    The link has thresholds, or is a monotone cubic interpolant with linear extrapolation.
    """

    def __init__(self, name: str, settings: MarkerSettings) -> None:
        reserved_names = ("id", "age", "age65", "male")
        validate_setting(
            "The name of a marker", name, name not in reserved_names, f"none of {reserved_names}"
        )
        self.name, self.settings = name, settings
        self.noise_sd, self.effect_sd = settings.noise_sd, settings.effect_sd
        floor, ceiling = settings.floor, settings.ceiling
        self.is_clipped = floor is not None or ceiling is not None
        is_ordered = floor is None or ceiling is None or floor < ceiling
        validate_setting("floor", floor, is_ordered, f"below the ceiling of {ceiling}")

        points = _convert_link(
            LINKS[settings.link] if isinstance(settings.link, str) else settings.link
        )
        self.thresholds = points.get("cuts")
        if self.thresholds is None:
            self._y_grid, self._latent_grid = _tabulate_link(points["y"], points["latent"])

    @property
    def is_invertible(self) -> bool:
        """Whether the recorded outcome determines the latent value."""
        return self.thresholds is None and not self.settings.rounded and not self.is_clipped

    def transform_to_outcome(self, latent: Array) -> Array:
        """Return the outcomes that are recorded for the values `latent`."""
        if self.thresholds is not None:
            return np.searchsorted(self.thresholds, latent)
        y = np.interp(latent, self._latent_grid, self._y_grid)
        if self.settings.rounded:
            y = y.round() + 0.0  # The addition turns -0.0 into 0.0.
        return np.clip(y, self.settings.floor, self.settings.ceiling) if self.is_clipped else y

    def transform_to_latent(self, y: Any) -> Any:
        """Return the latent values of the outcomes `y`.

        A level maps to the midpoint of its thresholds, or to half a unit beyond an outer threshold.
        """
        if self.thresholds is None:
            return np.interp(y, self._y_grid, self._latent_grid)
        padded = np.concatenate(
            [self.thresholds[:1] - 1, self.thresholds, self.thresholds[-1:] + 1]
        )
        return (padded[y] + padded[y + 1]) / 2

    def compute_link_truth(self, origin: float, unit: float) -> dict[str, float]:
        """Return the link's true values on the latent scale with `origin` and `unit`."""
        if self.thresholds is None:
            values = {f"link[{y:.15g}]": self.transform_to_latent(y) for y in self.settings.link_at}
        else:
            values = {f"cut[{k}|{k + 1}]": value for k, value in enumerate(self.thresholds)}
        return {f"{self.name}.{key}": (value - origin) / unit for key, value in values.items()}

    def compute_variance_truth(self, unit: float) -> dict[str, float]:
        """Return the marker's residual and subject variances on the latent scale with `unit`."""
        return {
            f"var[residual:{self.name}]": (self.noise_sd / unit) ** 2,
            f"var[{self.name}|id]": (self.effect_sd / unit) ** 2,
        }


def _convert_link(link: LinkPoints) -> dict[str, Array]:
    """Return the lists in `link` as ascending arrays of equal length."""
    has_valid_keys = set(link) in ({"cuts"}, {"y", "latent"})
    validate_setting("link", link, has_valid_keys, "a mapping with cuts, or with y and latent")
    shape = (len(next(iter(link.values()))),)
    points: dict[str, Array] = {
        key: convert_to_array(f"link.{key}", values, shape) for key, values in link.items()
    }
    validate_setting("link", link, "cuts" in link or shape[0] >= 2, "at least two points")
    is_ascending = all((np.diff(values) > 0).all() for values in points.values())
    validate_setting("link", link, is_ascending, "in ascending order")
    return points


def _tabulate_link(y: Array, latent: Array) -> tuple[Array, Array]:
    """Return grids of outcomes and latent values along the link through `y` and `latent`.

    Linear interpolation in the grids gives two functions that are exact inverses.
    """
    intervals = np.linspace(y[:-1], y[1:], _GRID_POINTS_PER_INTERVAL, endpoint=False)
    y_grid = np.append(intervals.T.ravel(), y[-1])
    latent_grid = PchipInterpolator(y, latent)(y_grid)
    distance, slopes = _EXTRAPOLATION_DISTANCE, np.diff(latent) / np.diff(y)
    return (
        np.concatenate([y[:1] - distance / slopes[0], y_grid, y[-1:] + distance / slopes[-1]]),
        np.concatenate([latent_grid[:1] - distance, latent_grid, latent_grid[-1:] + distance]),
    )
