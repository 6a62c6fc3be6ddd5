"""Transforms that estimate a `state` from the fitted data, and apply the same one to new data.

They take R's and formulaic's options. NaN values are left out of the state, and stay NaN.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
lazy from formulaic import transforms
lazy from scipy.interpolate import BSpline

from recovery.estimators.core.likelihood import Array

type State = dict[str, Any]


def scale_values(
    state: State, /, x: Array, center: Any = True, scale: Any = True, ddof: float = 1
) -> Array:
    if not state:
        is_missing = np.isnan(x := np.asarray(x, float))
        transforms.scale(x[~is_missing] if x.ndim == 1 else x, center, scale, ddof, _state=state)
    return np.asarray(transforms.scale(x, _state=state))


def center_values(state: State, /, x: Array) -> Array:
    return scale_values(state, x, scale=False)


def build_polynomials(state: State, /, x: Array, degree: int = 1, raw: bool = False) -> Array:
    if not (state or raw) and len(np.unique(x[~np.isnan(x)])) <= degree:
        raise ValueError(f"degree must be less than the number of distinct values, not {degree}")
    return np.asarray(transforms.poly(x, degree, raw, _state=state))


def build_b_splines(
    state: State,
    /,
    x: Array,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "extend",
    *,
    boundary_knots: Any = None,
) -> Array:
    """Beyond the boundary knots, the outermost polynomials continue by default, as in R."""
    if not state:
        bounds = (lower_bound, upper_bound) if boundary_knots is None else boundary_knots
        state["inner"], state["bounds"] = _compute_knots(x, df, knots, bounds, degree + intercept)
    basis = transforms.basis_spline(
        x, None, state["inner"], degree, intercept, *state["bounds"], extrapolation, _state={}
    )
    return np.column_stack(list(basis.values()))


def build_natural_splines(
    state: State,
    /,
    x: Array,
    df: int | None = None,
    knots: Any = None,
    intercept: bool = False,
    boundary_knots: Any = (None, None),
) -> Array:
    """Return R's basis: cubic B-splines that have no curvature at or beyond the boundary knots."""
    if not state:
        inner, bounds = _compute_knots(x, df, knots, boundary_knots, 1 + intercept)
        all_knots = np.pad([bounds[0], *inner, bounds[1]], 3, mode="edge")
        selection = np.eye(len(inner) + 4)[:, 0 if intercept else 1 :]
        curvatures = BSpline(all_knots, selection, 3)(bounds, nu=2)
        null_space = np.linalg.qr(curvatures.T, mode="complete").Q[:, 2:]
        state["spline"], state["bounds"] = BSpline(all_knots, selection @ null_space, 3), bounds
    clipped = np.clip(x, *state["bounds"])
    return state["spline"](clipped) + (x - clipped)[:, None] * state["spline"](clipped, nu=1)


def _compute_knots(
    x: Array, df: int | None, knots: Any, bounds: Any, min_df: int
) -> tuple[list[float], tuple[float, float]]:
    """Return the inner knots and the boundary knots. A bound of None is the extreme of `x`."""
    if np.shape(bounds) != (2,):
        raise ValueError("Boundary.knots must be two numbers, as in c(0, 10)")
    low = float(np.nanmin(x) if bounds[0] is None else bounds[0])
    high = float(np.nanmax(x) if bounds[1] is None else bounds[1])
    if not low < high:
        raise ValueError(f"the boundary knots {low:g} and {high:g} must increase")
    if df is None:
        inner = np.sort(np.asarray([] if knots is None else knots, float).ravel())
        if not ((low <= inner) & (inner <= high)).all():
            raise ValueError(
                f"knots must be from {low:g} to {high:g}, unless Boundary.knots is set"
            )
        return inner.tolist(), (low, high)
    if knots is not None:
        raise ValueError("give df or knots, not both")
    if df < min_df or df % 1:
        raise ValueError(f"df must be a whole number of at least {min_df}, not {df}")
    probabilities = np.linspace(0, 1, int(df) - min_df + 2)[1:-1]
    inner = np.quantile(x[(low <= x) & (x <= high)], probabilities)
    for bound in (low, high):  # As in R, a knot on a boundary moves an eighth of the way inwards.
        if (is_tied := inner == bound).any():
            if is_tied.all():
                raise ValueError(f"every inner knot is on the boundary {bound:g}; set knots")
            distances = inner[~is_tied] - bound
            inner[is_tied] += distances[np.abs(distances).argmin()] / 8
    return inner.tolist(), (low, high)


TRANSFORMS: dict[str, Callable[..., Array]] = {
    "center": center_values,
    "scale": scale_values,
    "poly": build_polynomials,
    "bs": build_b_splines,
    "ns": build_natural_splines,
}
#: The parameter for each option that R or formulaic spells otherwise.
OPTION_PARAMETERS = {"Boundary.knots": "boundary_knots", "include_intercept": "intercept"}
