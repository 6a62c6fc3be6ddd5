"""Reading `Estimates.draws` from a table, a mapping or an ArviZ posterior."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from recovery.contracts import RecoveryError
from recovery.measures import Array

_SAMPLE_DIMENSIONS = ("chain", "draw", "sample")


class Draws(dict[str, Array]):
    """Equally many joint draws of each parameter.

    `has_point_estimates` means that the estimator gave estimates too, as a bootstrap does.
    """

    has_point_estimates = False


def read_draws(raw_draws: Any, allow_missing: bool = False) -> Draws:
    """Validate `raw_draws`. With `allow_missing`, invalid numbers of draws give no draws."""
    if hasattr(raw_draws, "posterior") and not hasattr(raw_draws, "columns"):
        raw_draws = raw_draws.posterior
    try:
        if hasattr(raw_draws, "dims") and not hasattr(raw_draws, "items"):  # One xarray variable.
            raw_draws = raw_draws.to_dataset()
        is_xarray = hasattr(raw_draws, "data_vars")
        items = _iterate_xarray_columns(raw_draws) if is_xarray else raw_draws.items()
        columns = [(str(name), np.asarray(column, float)) for name, column in items]
    except AttributeError, TypeError, ValueError:
        raise RecoveryError(
            "draws must be a DataFrame or a mapping with a column of numbers for each parameter, "
            f"or an ArviZ posterior, not {raw_draws!r:.80}."
        ) from None
    draws = Draws(columns)
    if len(draws) < len(columns):
        raise RecoveryError("draws uses a name twice. Give each parameter its own.")
    for name, column in columns:
        if column.ndim != 1 or column.shape != columns[0][1].shape:
            raise RecoveryError(
                f"draws of {name!r} has the shape {column.shape}. Give every parameter one "
                "dimension of the same length, with the chains concatenated."
            )
        if len(column) < 2 or np.isnan(column).any():
            if allow_missing:
                return Draws()
            raise RecoveryError(
                f"draws of {name!r} has {np.isnan(column).sum()} NaN among {len(column)} values. "
                "Give at least two draws, and remove the failed ones."
            )
    return draws


def _iterate_xarray_columns(dataset: Any) -> Iterator[tuple[str, Any]]:
    """Yield each element of the variables of `dataset`, under the name that ArviZ gives it."""
    for name, variable in dataset.data_vars.items():
        sample_dimensions = [x for x in _SAMPLE_DIMENSIONS if x in variable.dims]
        if not sample_dimensions:
            raise ValueError(name)
        dimensions = [x for x in variable.dims if x not in sample_dimensions]
        indices = product(*(variable[dimension].values for dimension in dimensions))
        suffixes = [_format_index(dict(zip(dimensions, x, strict=True))) for x in indices]
        values = variable.transpose(*dimensions, *sample_dimensions).values
        for suffix, column in zip(suffixes, values.reshape(len(suffixes), -1), strict=True):
            yield f"{name}{suffix}", column


def _format_index(coordinates: dict[str, Any]) -> str:
    """Return `coordinates` as [a, b]. The dimension `class` becomes a tag, as in [a][class=2]."""
    tag = f"[class={coordinates.pop('class')}]" if "class" in coordinates else ""
    return f"[{', '.join(map(str, coordinates.values()))}]{tag}" if coordinates else tag
