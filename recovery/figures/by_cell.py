"""Figures with a row or a step for every cell."""

from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.transforms import Affine2D, ScaledTranslation, Transform, blended_transform_factory

from recovery.contracts import STATUSES
from recovery.figures.canvas import Canvas, FigureOptions
from recovery.figures.panels import clip_axis_limits, draw_lollipop_panel
from recovery.figures.style import REFERENCE_STYLE
from recovery.figures.text import (
    FONT_SIZE,
    measure_height,
    measure_width,
    replace_minus_sign,
    wrap_text,
)
from recovery.results.selection import ResultsLike
from recovery.study.scope import NameSelection, to_list

#: The fill colour and hatch pattern of each status. Failures are darker.
_STATUS_FILLS = {
    "ok": ("#DDDDDD", ""),
    "boundary": ("#56B4E9", "///"),
    "no_se": ("#F0E442", "..."),
    "not_converged": ("#E69F00", "\\\\\\"),
    "error": ("#D55E00", "xxx"),
    "timeout": ("#CC79A7", "|||"),
    "crashed": ("#000000", ""),
}


class _RowLayout(NamedTuple):
    """The figure row of each data row, the figure rows' labels, and their shared caption."""

    indices: list[int]
    labels: list[str]
    caption: str


def lollipop(
    results: ResultsLike,
    measure: NameSelection = ("bias", "coverage"),
    **options: Unpack[FigureOptions],
) -> Figure:
    """Plot each `measure` of `results`, with a row for each parameter and cell.

    Stems start at the measure's ideal value, and ticks mark the 95% Monte Carlo limits.
    """
    canvas, measures = Canvas(results, options), to_list(measure)
    rows = canvas.select_measures(measures)
    layout = _assign_rows(canvas, rows)
    rows["row"] = layout.indices
    estimators = canvas.list_estimators(rows)
    panels = canvas.create_row_panels(
        layout.labels,
        [canvas.format_measure(name) for name in measures],
        min_row_height=0.075 * len(estimators) + 0.04,
        caption=layout.caption,
    )
    styles = {name: canvas.get_style(name, linestyle="none") for name in estimators}
    for axes, name in zip(panels, measures, strict=True):
        draw_lollipop_panel(
            axes,
            canvas.results.definitions[name].range,
            rows[rows["measure"] == name],
            styles=styles,
            ideal_values=canvas.list_reference_values(name),
            shaded_rows=range(1, len(layout.labels), 2),
            show_stems=True,
        )
    canvas.add_estimator_legend(estimators, measures, linestyle="none")
    return canvas.figure


def heat_map(
    results: ResultsLike,
    measure: str = "coverage",
    x: str | None = None,
    **options: Unpack[FigureOptions],
) -> Figure:
    """Plot `measure` of `results` as a heat map, with estimators or the swept key `x` across."""
    canvas = Canvas(results, options)
    rows = canvas.select_measures([measure])
    layout = _assign_rows(canvas, rows, excluded_key=x)
    rows["row"] = layout.indices
    estimators = canvas.list_estimators(rows)
    columns = canvas.list_values(x) if x else estimators
    column_values = (
        [canvas.cell_labels[cell][x] for cell in rows["cell"]] if x else rows["estimator"]
    )
    rows["column"] = [columns.index(value) for value in column_values]
    groups = {name: rows[rows["estimator"] == name] for name in estimators} if x else {"": rows}
    panels = canvas.create_row_panels(
        layout.labels,
        [canvas.format_name(name) for name in groups],
        min_row_height=0.17,
        caption=layout.caption,
    )

    finite_values = rows["value"][np.isfinite(rows["value"])]
    norm = Normalize(finite_values.min(), finite_values.max())
    if ideal_values := canvas.list_ideal_values(measure):
        norm = CenteredNorm(ideal_values[0], (finite_values - ideal_values[0]).abs().max() or 1)
    spec = ".3f" if canvas.results.definitions[measure].is_proportion else "z#.3g"
    annotations = [replace_minus_sign(format(value, spec).rstrip(".")) for value in rows["value"]]
    column_width = 0.9 * canvas.panel_width / len(columns)
    font_size = min(FONT_SIZE, FONT_SIZE * column_width / max(map(measure_width, annotations)))
    for axes, panel_rows in zip(panels, groups.values(), strict=True):
        grid = np.full((len(layout.labels), len(columns)), np.nan)
        grid[panel_rows["row"], panel_rows["column"]] = panel_rows["value"]
        axes.patch.set(hatch="////", edgecolor="0.8", linewidth=0)  # Visible where a value is NaN.
        edges = (np.arange(length + 1) - 0.5 for length in grid.shape[::-1])
        mesh = axes.pcolormesh(
            *edges,
            grid,
            norm=norm,
            cmap="PuOr" if ideal_values else "cividis",
            edgecolor="white",
            linewidth=0.3,
        )
        for row in panel_rows.itertuples() if font_size >= 5 else ():
            luminance = np.dot(mesh.to_rgba(row.value)[:3], [0.3, 0.6, 0.1])
            axes.text(
                row.column,
                row.row,
                annotations[row.Index],
                color="black" if luminance > 0.5 else "white",
                ha="center",
                va="center",
                fontsize=font_size,
            )
        canvas.set_x_ticks(
            axes,
            range(len(columns)),
            [canvas.format_name(value) for value in columns],
            fractions=(np.arange(len(columns)) + 0.5) / len(columns),
        )
        canvas.set_axis_labels(axes, canvas.format_key(x) if x else "")
    colorbar = canvas.add_colorbar(mesh, panels, canvas.format_measure(measure))
    colorbar.ax.set_xlim(
        *np.clip([norm.vmin, norm.vmax], *canvas.results.definitions[measure].range)
    )
    return canvas.figure


def nested_loop(
    results: ResultsLike,
    measure: str = "bias",
    order: NameSelection = None,
    **options: Unpack[FigureOptions],
) -> Figure:
    """Plot `measure` of `results` over all cells, above a step line for each swept key.

    `order` lists swept keys, starting with the one that changes most slowly.
    """
    canvas = Canvas(results, options)
    rows = canvas.select_measures([measure])
    levels = {key: canvas.list_values(key) for key in [*to_list(order), *canvas.varying_keys]}
    level_indices = {
        cell: [values.index(canvas.cell_labels[cell][key]) for key, values in levels.items()]
        for cell in canvas.cells
    }
    cells = sorted(level_indices, key=level_indices.__getitem__)
    parameters = canvas.list_parameters(rows)
    captions = [
        wrap_text(
            f"{canvas.format_key(key)}: {', '.join(map(canvas.format_name, values))}",
            canvas.width - 0.95,
        )
        for key, values in levels.items()
    ]
    # The distance in inches from the panel's bottom edge to each key's caption.
    offsets = np.cumsum([0, *(measure_height(caption) + 0.2 for caption in captions)])
    panels = canvas.create_grid(
        [canvas.format_name(name) for name in parameters],
        min_width=canvas.width,
        aspect=0.5,
        extra_height=offsets[-1] - 0.25,
    )
    edges, estimators = np.arange(len(cells) + 1), canvas.list_estimators(rows)
    for axes, parameter in zip(panels, parameters, strict=True):
        for estimator, series in rows[rows["parameter"] == parameter].groupby("estimator"):
            style = canvas.get_style(str(estimator))
            axes.stairs(
                series.set_index("cell")["value"].reindex(cells).to_numpy(),
                edges,
                baseline=None,
                **{key: style[key] for key in ("color", "linestyle", "linewidth")},
            )
        for ideal in canvas.list_reference_values(measure):
            axes.axhline(ideal, **REFERENCE_STYLE)
        clip_axis_limits(axes, "y", canvas.results.definitions[measure].range)
        axes.set(xlim=(0, len(cells)), xticks=[])
        canvas.set_axis_labels(axes, y=canvas.format_measure(measure))
        if not levels:
            continue
        strip = axes.inset_axes((0, 0, 1, 1), transform=_build_strip_transform(axes, offsets[-1]))
        strip.set(xlim=(0, len(cells)), ylim=(offsets[-1], 0))
        strip.set_axis_off()
        for index, (caption, values) in enumerate(zip(captions, levels.values(), strict=True)):
            steps = np.array([level_indices[cell][index] for cell in cells])
            y = offsets[index + 1] - 0.02 - 0.12 * (steps / max(len(values) - 1, 1))
            strip.stairs(y, edges, baseline=None, color="0.3", linewidth=0.8)
            strip.text(0, offsets[index] + 0.04, caption, fontsize=FONT_SIZE, va="top")
    canvas.add_estimator_legend(estimators, [measure], marker="none")
    return canvas.figure


def statuses(results: ResultsLike, **options: Unpack[FigureOptions]) -> Figure:
    """Plot the proportion of the fits in `results` with each status, by estimator and cell."""
    canvas = Canvas(results, options)
    rows = canvas.scope.filter_rows(
        canvas.results.status_counts, canvas.results, by_parameter=False
    )
    estimators = canvas.list_estimators(rows)
    panels = canvas.create_row_panels(
        [canvas.format_cell(cell) for cell in canvas.cells],
        [canvas.format_name(name) for name in estimators],
    )
    styles: dict[str, dict[str, Any]] = {
        status: {"facecolor": colour, "hatch": hatch, "edgecolor": "0.2", "linewidth": 0.3}
        for status, (colour, hatch) in _STATUS_FILLS.items()
    }
    observed = [status for status in STATUSES if rows[status].any()]
    for axes, estimator in zip(panels, estimators, strict=True):
        counts = rows[rows["estimator"] == estimator]
        proportions = counts[observed].div(counts[observed].sum(axis=1), axis=0)
        left_edges = proportions.cumsum(axis=1) - proportions
        y = counts["cell"].map(canvas.cells.index)
        for status in observed:
            is_nonzero = proportions[status] > 0
            axes.barh(
                y[is_nonzero],
                proportions[status][is_nonzero],
                height=0.75,
                left=left_edges[status][is_nonzero],
                **styles[status],
            )
        axes.set(xlim=(0, 1), xticks=[0, 0.5, 1])
        canvas.set_axis_labels(axes, canvas.format_name("Share of fits"))
    canvas.add_legend({canvas.format_name(status): Patch(**styles[status]) for status in observed})
    return canvas.figure


def _assign_rows(canvas: Canvas, rows: pd.DataFrame, excluded_key: str | None = None) -> _RowLayout:
    """Assign `rows` to figure rows, ordered by parameter and then by cell.

    Cells that differ only in `excluded_key` share a row. A single parameter over several cells is
    named once, in the caption.
    """
    parameters = canvas.list_parameters(rows)
    cell_labels = {cell: canvas.format_cell(cell, excluded_key) for cell in canvas.cells}
    ranks = {label: rank for rank, label in enumerate(dict.fromkeys(cell_labels.values()))}
    keys = [
        (parameters.index(parameter), ranks[cell_labels[cell]], cell_labels[cell])
        for parameter, cell in zip(rows["parameter"], rows["cell"], strict=True)
    ]
    row_indices = {key: index for index, key in enumerate(sorted(set(keys)))}
    indices = [row_indices[key] for key in keys]
    if len(parameters) == 1 and len(ranks) > 1:
        labels = [cell_label for _, _, cell_label in row_indices]
        return _RowLayout(indices, labels, caption=canvas.format_name(parameters[0]))
    labels = [
        ", ".join(filter(None, [canvas.format_name(parameters[parameter_index]), cell_label]))
        for parameter_index, _, cell_label in row_indices
    ]
    return _RowLayout(indices, labels, caption="")


def _build_strip_transform(axes: Axes, height: float) -> Transform:
    """Return the transform from the unit square to a strip of `height` inches below `axes`."""
    vertical = Affine2D().translate(0, -1).scale(1, height) + axes.figure.dpi_scale_trans
    to_origin = ScaledTranslation(0, 0, axes.transAxes)  # type: ignore[arg-type]
    return blended_transform_factory(axes.transAxes, vertical + to_origin)
