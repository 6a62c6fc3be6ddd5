"""The figures of report.html. There can be dozens, so their layout is computed directly."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from recovery.figures.panels import compute_dodge_offset, draw_lollipop_panel
from recovery.figures.style import get_series_style
from recovery.formatting.names import format_cell, format_cell_labels, shorten_keys
from recovery.measures import DEFINITIONS, MeasureDefinition, compute_monte_carlo_limits
from recovery.reports.factors import LevelGroup, group_cells_by_level

MAX_LABELLED_CELLS = 40
FIGURE_WIDTH = 10  # Inches.
_CEILING_STYLE: dict[str, Any] = {
    "color": "black",
    "marker": "|",
    "markersize": 10,
    "linestyle": "none",
}


@dataclass(frozen=True)
class MeasurePanel:
    """A panel of `measure`, with lines at `ideal_values` and a mark at the measure `ceiling`."""

    measure: str
    ideal_values: Sequence[float] = ()
    ceiling: str | None = None


def plot_measures(
    panels: Sequence[MeasurePanel],
    rows: pd.DataFrame,
    cells: pd.DataFrame,
    estimators: Sequence[str],
    definitions: Mapping[str, MeasureDefinition] = DEFINITIONS,
) -> Figure:
    """Plot the measures of `panels` with 95% Monte Carlo intervals, a row for each of `cells`.

    `rows` has the columns `cell` and `estimator`, and each measure with its `_mcse` and `_n`. An
    estimator's index in `estimators` determines its style. Above `MAX_LABELLED_CELLS`, a row is a
    level of a factor instead, and has the mean, the quartiles and the range over its cells.
    """
    groups = group_cells_by_level(cells) if len(cells) > MAX_LABELLED_CELLS else []
    styles = {
        name: get_series_style(index, markersize=4.5, linestyle="none")
        for index, name in enumerate(estimators)
        if (rows["estimator"] == name).any()
    }
    labels = [_wrap_label(group.label) for group in groups] or _format_row_labels(cells)
    shaded_rows = [row for row, group in enumerate(groups, 1) if group.factor_index % 2 == 0]
    line_count = max((label.count("\n") + 1 for label in labels), default=1)
    row_height = max(0.12 + 0.09 * len(styles), 0.17 * line_count)
    plot_height = len(labels) * row_height
    entry_count = len(styles) + (1 if any(panel.ceiling for panel in panels) else 0)
    legend_columns = max(1, min(entry_count, 100 // (max(map(len, styles)) + 8)))
    legend_height = 0.25 * math.ceil(entry_count / legend_columns)
    label_length = max((len(line) for label in labels for line in label.split("\n")), default=6)

    # The margins are explicit because constrained layout would double the rendering time.
    height = max(plot_height, 0.7) + legend_height + 0.7
    figure = Figure(figsize=(FIGURE_WIDTH, height))
    all_axes = figure.subplots(1, len(panels), squeeze=False)[0]
    figure.subplots_adjust(
        left=(0.3 + 0.075 * label_length) / FIGURE_WIDTH,
        bottom=0.55 / height,
        right=0.98,
        top=1 - (legend_height + 0.15) / height,
        wspace=0.1,
    )
    legend_entries = list(styles.items())
    for axes, panel in zip(all_axes, panels, strict=True):
        definition = definitions[panel.measure]
        if panel.ceiling and rows[panel.ceiling].notna().any():
            _draw_ceilings(axes, rows, panel.ceiling, groups)
            legend_entries.append(("ceiling", _CEILING_STYLE))
        if groups:
            points = _summarise_groups(rows, panel.measure, groups)
            _draw_quartiles(axes, points, styles)
        else:
            points = _extract_points(rows, panel.measure, definition)
        draw_lollipop_panel(
            axes,
            definition.range,
            points,
            styles=styles,
            ideal_values=panel.ideal_values,
            shaded_rows=shaded_rows if groups else range(1, len(labels) + 1, 2),
            show_stems=False,
        )
        if rows[panel.measure].isna().all():
            axes.text(
                0.25, 0.5, "not available", transform=axes.transAxes, ha="center", va="center"
            )
        axes.set_ylim(len(labels) + 0.5, 0.5)
        axes.set_xlabel(definition.label, fontsize=10, parse_math=False)
        axes.locator_params(axis="x", nbins=6 if len(panels) < 3 else 4)
        axes.tick_params(labelsize=9)
        axes.tick_params(axis="y", length=0)
        axes.spines[["top", "right", "left"]].set_visible(False)
        if axes is not all_axes[0]:
            axes.set_yticks([])
    all_axes[0].set_yticks(range(1, len(labels) + 1), labels, parse_math=False)
    handles = [Line2D([], [], **style) for _, style in legend_entries]
    legend = figure.legend(
        handles, [""] * len(handles), loc="upper center", ncols=legend_columns, frameon=False
    )
    for text, (name, _) in zip(legend.get_texts(), legend_entries, strict=True):
        text.set(text=name, parse_math=False, fontsize=9)
    return figure


def _extract_points(
    rows: pd.DataFrame, measure: str, definition: MeasureDefinition
) -> pd.DataFrame:
    """Return the points of `measure` in `rows`, in figure rows that are numbered from 1."""
    columns = {
        "value": rows[measure],
        "mcse": rows[f"{measure}_mcse"],
        "n_used": rows[f"{measure}_n"],
    }
    lower, upper = compute_monte_carlo_limits(columns, definition)
    return pd.DataFrame(
        {
            "estimator": rows["estimator"],
            "row": rows["cell"] + 1,
            "value": rows[measure],
            "lower": lower,
            "upper": upper,
        }
    )


def _summarise_groups(rows: pd.DataFrame, measure: str, groups: list[LevelGroup]) -> pd.DataFrame:
    """Return points with the mean, the range and the quartiles of `measure` in each of `groups`."""
    members = pd.DataFrame(
        [(row, cell) for row, group in enumerate(groups, 1) for cell in group.cells],
        columns=["row", "cell"],
    )
    finite = rows.loc[np.isfinite(rows[measure].astype(float)), ["cell", "estimator", measure]]
    values = members.merge(finite.astype({measure: float})).groupby(["estimator", "row"])[measure]
    points = values.agg(value="mean", lower="min", upper="max")
    return points.assign(q1=values.quantile(0.25), q3=values.quantile(0.75)).reset_index()


def _draw_quartiles(axes: Axes, points: pd.DataFrame, styles: Mapping[str, Any]) -> None:
    for index, (estimator, style) in enumerate(styles.items()):
        series = points[points["estimator"] == estimator]
        y = series["row"] + compute_dodge_offset(index, len(styles))
        axes.hlines(y, series["q1"], series["q3"], style["color"], linewidth=3.5, alpha=0.5)


def _draw_ceilings(axes: Axes, rows: pd.DataFrame, measure: str, groups: list[LevelGroup]) -> None:
    """Mark `measure` in each cell of `rows`, or its mean in each of `groups`, on `axes`.

    A cell's value is that of the estimator with the most fits.
    """
    ceilings = rows.sort_values(f"{measure}_n").dropna(subset=measure)
    ceilings = ceilings.drop_duplicates("cell", keep="last")
    x, y = ceilings[measure], ceilings["cell"] + 1
    if groups:
        points = _summarise_groups(ceilings.assign(estimator=""), measure, groups)
        x, y = points["value"], points["row"]
    axes.vlines(x, y - 0.45, y + 0.45, "black", linewidth=1)


def _format_row_labels(cells: pd.DataFrame) -> list[str]:
    keys = shorten_keys(cells)
    return [
        _wrap_label(format_cell(dict(zip(keys, values, strict=True))))
        for values in format_cell_labels(cells)
    ]


def _wrap_label(label: str) -> str:
    return textwrap.fill(label, 42, max_lines=4)
