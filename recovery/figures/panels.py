"""Drawing operations on one panel, shared by the paper figures and the report's."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from recovery.figures.style import REFERENCE_STYLE
from recovery.figures.text import FONT_SIZE

#: An artist with more marks is rasterised, which keeps a PDF small.
MAX_VECTOR_MARKS = 2000


def draw_lollipop_panel(
    axes: Axes,
    bounds: tuple[float, float],
    points: pd.DataFrame,
    *,
    styles: Mapping[str, dict[str, Any]],
    ideal_values: Sequence[float],
    shaded_rows: Iterable[int],
    show_stems: bool,
) -> None:
    """Draw a measure with the range `bounds` on `axes` in rows, with lines at `ideal_values`.

    `points` has the columns `estimator`, `row`, `value`, `lower` and `upper`. `styles` maps each
    estimator to its line properties, in their order within a row. With `show_stems`, a stem joins
    each value to the first ideal value or to 0, and ticks mark its limits. Otherwise a bar joins
    the limits.
    """
    estimators = points["estimator"].to_numpy()
    coordinates = points[["row", "value", "lower", "upper"]].to_numpy(float)
    for index, (estimator, style) in enumerate(styles.items()):
        rows, values, lower, upper = coordinates[estimators == estimator].T
        y, colour = rows + compute_dodge_offset(index, len(styles)), style["color"]
        if show_stems:
            origin = ideal_values[0] if ideal_values else 0
            axes.hlines(y, origin, values, colour, linewidth=0.5, alpha=0.6)
            axes.plot([*lower, *upper], [*y, *y], "|", color=colour, markersize=4)
        else:
            # One line broken by NaN renders faster than a collection of segments.
            bar_ends = np.column_stack([lower, upper, np.full(len(y), np.nan)])
            axes.plot(bar_ends.ravel(), y.repeat(3), color=colour, linewidth=1)
        axes.plot(values, y, **style)
    for ideal in ideal_values:
        axes.axvline(ideal, **REFERENCE_STYLE)
    clip_axis_limits(axes, "x", bounds)
    shade_rows(axes, shaded_rows)


def compute_dodge_offset(index: int, count: int, span: float = 0.8) -> float:
    """Return the offset of series `index`, when `count` series share a `span` centred on 0."""
    return span * ((index + 0.5) / count - 0.5)


def shade_rows(axes: Axes, rows: Iterable[int]) -> None:
    """Shade the background of `axes` in a band of height 1 around each of `rows`."""
    x_limits = axes.get_xlim()
    for row in rows:
        axes.axhspan(row - 0.5, row + 0.5, color="0.95", linewidth=0, zorder=0)
    axes.set_xlim(x_limits)


def clip_axis_limits(axes: Axes, axis: Literal["x", "y"], bounds: tuple[float, float]) -> None:
    """Restrict the limits of one `axis` of `axes` to `bounds`, plus a margin of 3%."""
    low, high = getattr(axes, f"get_{axis}lim")()
    margin = 0.03 * (min(high, bounds[1]) - max(low, bounds[0]))
    getattr(axes, f"set_{axis}lim")(max(low, bounds[0] - margin), min(high, bounds[1] + margin))


def add_corner_note(axes: Axes, text: str, is_bottom: bool = False) -> None:
    """Write `text` in the top or bottom left corner of `axes`."""
    axes.text(
        0.04,
        0.03 if is_bottom else 0.98,
        text,
        transform=axes.transAxes,
        va="bottom" if is_bottom else "top",
        fontsize=FONT_SIZE - 1,
        bbox={"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1},
        in_layout=False,
    )


def draw_identity_line(axes: Axes) -> None:
    """Give x and y the same limits on `axes`, and draw the line y = x."""
    limits = *axes.get_xlim(), *axes.get_ylim()
    low, high = min(limits), max(limits)
    axes.plot([low, high], [low, high], **REFERENCE_STYLE)
    axes.set(xlim=(low, high), ylim=(low, high))
