"""Scoring estimated curves against the true curves."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from recovery.contracts import Curve, Estimates, RecoveryError, TrueCurve
from recovery.contracts.validation import format_list, suggest_option
from recovery.measures import Array
from recovery.scoring.scores import Score

MAX_CURVE_POINTS = 201
#: Captures the curve's name and the point's number from the subject of a pointwise score.
POINT_NAME_PATTERN = r"(?s)curve=(.*) at point (\d+)$"


class EstimatedCurves:
    """One fit's curves, under the names that `rename` gives them.

    They come from `estimates.curves`, or else from `result.curve`, with limits at `level`.
    """

    def __init__(
        self, result: Any, estimates: Estimates, *, rename: Mapping[str, str], level: float
    ) -> None:
        self._result, self._level = result, level
        self._tabulated_curves = estimates.curves or {}
        names: Any = self._tabulated_curves or getattr(result, "curve_names", ())
        self._original_names = {rename.get(name, name): name for name in names}

    @property
    def names(self) -> list[str]:
        return list(self._original_names)

    def evaluate_curve(self, name: str, x: Array) -> Curve:
        """Return the curve `name` at `x`. A tabulated curve is interpolated linearly."""
        if not self._tabulated_curves:
            return self._result.curve(self._original_names[name], x, self._level)
        curve = self._tabulated_curves[self._original_names[name]]
        if not isinstance(curve, Curve):
            raise RecoveryError(
                f"curves[{name!r}] must be a recovery.Curve, not {type(curve).__name__}."
            )
        grid = _validate_grid(curve.x, f"The x of the curve {name}")
        if x[0] < grid[0] - 1e-9 * np.ptp(x) or x[-1] > grid[-1] + 1e-9 * np.ptp(x):
            raise RecoveryError(
                f"The curve {name} must span x from {x[0]:g} to {x[-1]:g}, but spans {grid[0]:g} "
                f"to {grid[-1]:g}."
            )

        def interpolate_field(field: str, ndim: int = 1) -> Any:
            if (raw_values := getattr(curve, field)) is None:
                return None
            values = np.asarray(raw_values, float)
            if values.shape[ndim - 1 :] != grid.shape or np.isnan(values).any():
                raise RecoveryError(
                    f"The curve {name} needs a number for each of its {len(grid)} x values, but "
                    f"{field} has the shape {values.shape} and {np.isnan(values).sum()} NaN values."
                )
            return np.apply_along_axis(lambda row: np.interp(x, grid, row), -1, values)

        values, lower, upper = map(interpolate_field, ("values", "lower", "upper"))
        band = None if curve.simultaneous is None else tuple(interpolate_field("simultaneous", 2))
        limits = [pair for pair in ((lower, upper), band) if pair and pair[0] is not None]
        if not np.isfinite(values).all():
            invalid_x = x[np.isfinite(values).argmin()]
            raise RecoveryError(f"The curve {name} needs a finite value at x={invalid_x:g}.")
        if any(high is None or (low > high).any() for low, high in limits):
            raise RecoveryError(
                f"The curve {name} needs an upper limit at or above each lower limit."
            )
        draws = interpolate_field("draws", 2)
        return replace(
            curve, x=x, values=values, lower=lower, upper=upper, simultaneous=band, draws=draws
        )


def read_true_curves(raw_curves: Any, rename: Mapping[str, str]) -> dict[str, TrueCurve]:
    """Validate `raw_curves`, and return them under the names that `rename` gives them."""
    if not (
        isinstance(raw_curves, Mapping)
        and all(isinstance(curve, TrueCurve) for curve in raw_curves.values())
    ):
        raise RecoveryError(
            "curves must map each name to a recovery.TrueCurve(function, x), not "
            f"{raw_curves!r:.80}."
        )
    true_curves = {}
    for name, curve in raw_curves.items():
        x = _validate_grid(curve.x, f"The x of the true curve {name}")
        if len(x) > MAX_CURVE_POINTS:
            raise RecoveryError(
                f"The true curve {name} has {len(x)} points. Give at most {MAX_CURVE_POINTS}."
            )
        true_curves[rename.get(name, name)] = true_curve = replace(curve, x=x)
        evaluate_true_curve(true_curve, x)
    return true_curves


def evaluate_true_curve(true_curve: TrueCurve, x: Array, centred_on: Any = None) -> Array:
    """Return `true_curve` at `x`, minus its mean over the points `centred_on`, if there are any."""
    values = np.asarray(true_curve.function(x), float)
    if values.shape != x.shape or not np.isfinite(values).all():
        raise RecoveryError(
            f"A true curve's function must return a finite number for each of {x.size} x values, "
            f"not {values.tolist()!r:.80}."
        )
    if centred_on is None:
        return values
    return values - evaluate_true_curve(true_curve, np.asarray(centred_on, float)).mean()


def score_curves(curves: EstimatedCurves, true_curves: Mapping[str, TrueCurve]) -> list[Score]:
    """Score `curves` against `true_curves`, and warn of a name that only one of them has."""
    scores = []
    for name in curves.names:
        if true_curve := true_curves.get(name):
            scores += _score_curve(name, true_curve, curves.evaluate_curve(name, true_curve.x))
        elif true_curves:
            hint = suggest_option(name, true_curves)
            warnings.warn(f"No true curve {name}. {hint}", stacklevel=1)
    if missing_names := [name for name in true_curves if name not in curves.names]:
        warnings.warn(f"No estimate of the curve {format_list(missing_names)}.", stacklevel=1)
    return scores


def _score_curve(name: str, true_curve: TrueCurve, curve: Curve) -> list[Score]:
    """Score `curve` against `true_curve`, integrating over x by the trapezoid rule."""
    x = true_curve.x
    truth = evaluate_true_curve(true_curve, x, curve.centred_on)
    weights = np.convolve(np.diff(x), [0.5, 0.5]) / np.ptp(x)
    overall = {"integrated_squared_error": weights @ (curve.values - truth) ** 2 * np.ptp(x)}
    pointwise = {"curve_x": x, "curve_truth": truth, "curve_estimate": curve.values}
    if curve.lower is not None and curve.upper is not None:
        pointwise["curve_coverage"] = (curve.lower <= truth) & (truth <= curve.upper)
        overall["pointwise_coverage"] = weights @ pointwise["curve_coverage"]
        overall["band_width"] = weights @ (curve.upper - curve.lower)
    if curve.simultaneous is not None:
        lower, upper = curve.simultaneous
        overall["simultaneous_coverage"] = ((lower <= truth) & (truth <= upper)).all()
    scores = [(f"curve={name}", measure, float(value)) for measure, value in overall.items()]
    subjects = [f"curve={name} at point {index + 1}" for index in range(len(x))]
    for measure, values in pointwise.items():
        scores += zip(subjects, [measure] * len(x), values.astype(float).tolist(), strict=True)
    return scores


def _validate_grid(raw_x: Any, description: str) -> Array:
    x = np.asarray(raw_x, float)
    if not (x.ndim == 1 and len(x) > 1 and np.isfinite(x).all() and (np.diff(x) > 0).all()):
        raise RecoveryError(
            f"{description} must be two or more ascending numbers, not {x.tolist()!r:.80}."
        )
    return x
