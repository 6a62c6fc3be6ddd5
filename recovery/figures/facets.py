"""The arrangement of panels in the grid of the study's design."""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Literal

from matplotlib.axes import Axes

#: A panel's value of each dimension, starting with the dimension that changes most slowly.
type Coordinates = tuple[Hashable, ...]


def arrange_panels(
    coordinates: Sequence[Coordinates], max_column_count: int
) -> list[tuple[int, int]]:
    """Return the row and the column of each panel, from its `coordinates`.

    The last dimensions run across, as many as fit in `max_column_count`. The first and any others
    run down. A combination that has no panel leaves a gap. A last dimension that does not fit is
    wrapped, and each value of the others then starts a new row.
    """
    dimensions = [values for values in zip(*coordinates, strict=True) if len(set(values)) > 1]
    if not dimensions:
        return [divmod(index, max_column_count) for index in range(len(coordinates))]
    points = list(zip(*dimensions, strict=True))
    split = len(dimensions) - 1
    while split > 1 and len({point[split - 1 :] for point in points}) <= max_column_count:
        split -= 1
    rows = _rank_keys(point[:split] for point in points)
    levels = [_rank_keys(values) for values in dimensions[split:]]
    column_keys = [
        tuple(ranks[value] for ranks, value in zip(levels, point[split:], strict=True))
        for point in points
    ]
    columns = _rank_keys(sorted(column_keys))
    line_count = math.ceil(len(columns) / max_column_count)
    column_count = math.ceil(len(columns) / line_count)
    if len(rows) == 1:
        column_count = min(len(columns), max_column_count)
    slots = [
        (rows[point[:split]] * line_count + columns[key] // column_count, columns[key])
        for point, key in zip(points, column_keys, strict=True)
    ]
    occupied_rows = _rank_keys(sorted(row for row, _ in slots))
    return [(occupied_rows[row], column % column_count) for row, column in slots]


def share_limits(
    panels: Sequence[Axes], groups: Sequence[Hashable], axis: Literal["x", "y"]
) -> None:
    """Give the `panels` that have equal `groups` the union of their limits on `axis`."""
    limits: dict[Hashable, list[float]] = {}
    for axes, group in zip(panels, groups, strict=True):
        limits.setdefault(group, []).extend(getattr(axes, f"get_{axis}lim")())
    for axes, group in zip(panels, groups, strict=True):
        getattr(axes, f"set_{axis}lim")(min(limits[group]), max(limits[group]))


def _rank_keys(keys: Iterable[Hashable]) -> dict[Hashable, int]:
    return {key: index for index, key in enumerate(dict.fromkeys(keys))}
