"""Measures against a swept setting, or against each other."""

from typing import Unpack

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from recovery.figures.canvas import Canvas, FigureOptions
from recovery.figures.panels import clip_axis_limits, compute_dodge_offset, draw_identity_line
from recovery.figures.style import DOTTED_REFERENCE_STYLE, REFERENCE_STYLE
from recovery.figures.text import join_title
from recovery.measures import Array
from recovery.results.selection import ResultsLike
from recovery.study.scope import NameSelection, to_list


def curve(
    results: ResultsLike,
    measure: NameSelection = "bias",
    x: str | None = None,
    **options: Unpack[FigureOptions],
) -> Figure:
    """Plot each `measure` of `results` against the swept key `x`, with Monte Carlo bands.

    `x` is by default the first swept key.
    """
    return _plot_curves(Canvas(results, options), to_list(measure), x)


def power(
    results: ResultsLike,
    x: str | None = None,
    goal: float | None = 0.8,
    **options: Unpack[FigureOptions],
) -> Figure:
    """Plot the rejection rate of `results` against the swept key `x`, on a scale from 0 to 1.

    A dotted line marks the power `goal`, and a dashed one alpha.
    """
    canvas = Canvas(results, options)
    figure = _plot_curves(canvas, ["rejection"], x)
    for axes in figure.axes:
        axes.set_ylim(-0.02, 1.02)
        axes.set_yticks([0, 0.25, 0.5, 0.75, 1])
        for rate in to_list(goal):
            axes.axhline(rate, **DOTTED_REFERENCE_STYLE)
    return figure


def standard_errors(results: ResultsLike, **options: Unpack[FigureOptions]) -> Figure:
    """Plot the model SE against the empirical SE in each cell of `results`, with error bars."""
    canvas = Canvas(results, options)
    model, empirical = (canvas.select_measures(name) for name in ("model_se", "empirical_se"))
    rows = model.merge(empirical, on=["cell", "estimator", "parameter"], suffixes=("", "_x"))
    parameters, estimators = canvas.list_parameters(rows), canvas.list_estimators(rows)
    panels = canvas.create_grid([canvas.format_name(name) for name in parameters], aspect=0.95)
    for axes, parameter in zip(panels, parameters, strict=True):
        for estimator, series in rows[rows["parameter"] == parameter].groupby("estimator"):
            axes.errorbar(
                series["value_x"],
                series["value"],
                yerr=_compute_error_bars(series),
                xerr=_compute_error_bars(series, "_x"),
                **canvas.get_style(str(estimator), linestyle="none", elinewidth=0.7),
            )
        draw_identity_line(axes)
        canvas.set_axis_labels(axes, *map(canvas.format_measure, ("empirical_se", "model_se")))
    canvas.add_estimator_legend(estimators, linestyle="none")
    return canvas.figure


def _plot_curves(canvas: Canvas, measures: list[str], x: str | None) -> Figure:
    """Plot `measures` against `x`, with a panel for each parameter and stratum.

    A stratum is a combination of values of the other swept keys.
    """
    rows = canvas.select_measures(measures)
    x = x or next(iter(canvas.varying_keys or canvas.results.cells.columns), None)
    x_values = canvas.list_values(x) if x else [""]
    is_numeric = all(type(value) in (int, float) for value in x_values)
    is_continuous = is_numeric and len(x_values) > 1
    ticks = np.array(x_values if is_numeric else range(len(x_values)), float)
    x_label = canvas.format_key(x) if x else ""
    if is_numeric and _needs_log_scale(ticks):
        ticks, x_label = np.log(ticks), f"{x_label} (log scale)"
    cell_x = {
        cell: ticks[x_values.index(canvas.cell_labels[cell][x]) if x else 0]
        for cell in canvas.cells
    }
    cell_strata = {cell: canvas.format_cell(cell, excluded_key=x) for cell in canvas.cells}
    rows["x"], rows["stratum"] = rows["cell"].map(cell_x), rows["cell"].map(cell_strata)
    groups = dict(iter(rows.groupby(["measure", "parameter", "stratum"])))
    strata = rows.sort_values("cell")["stratum"].unique()
    coordinates = {cell_strata[cell]: canvas.get_coordinates(cell, x) for cell in canvas.cells}
    panel_keys = [
        key
        for parameter in canvas.list_parameters(rows)
        for measure in measures
        for stratum in strata
        if (key := (measure, parameter, stratum)) in groups
    ]
    panels = canvas.create_grid(
        [join_title(canvas.format_name(name), stratum) for _, name, stratum in panel_keys],
        coordinates=[
            (name, measure, *coordinates[stratum]) for measure, name, stratum in panel_keys
        ],
    )
    estimators = canvas.list_estimators(rows)
    margin = 0.06 * (np.ptp(ticks) or 1.0) if is_continuous else 0.5
    tick_fractions = (ticks - ticks[0] + margin) / (np.ptp(ticks) + 2 * margin)
    tick_labels = [canvas.format_name(value) for value in x_values]

    for axes, (measure, parameter, stratum) in zip(panels, panel_keys, strict=True):
        point_count = len({cell_x[cell] for cell in canvas.cells if cell_strata[cell] == stratum})
        for estimator, unsorted in groups[measure, parameter, stratum].groupby("estimator"):
            series, style = unsorted.sort_values("x"), canvas.get_style(str(estimator))
            # A line would interpolate over a cell with no value, so such a series gets error bars.
            if is_numeric and 1 < len(series) == point_count:
                axes.fill_between(
                    series["x"],
                    series["lower"],
                    series["upper"],
                    color=style["color"],
                    alpha=0.18,
                    linewidth=0,
                )
                axes.plot(series["x"], series["value"], markevery=max(1, len(series) // 8), **style)
            else:
                offset = compute_dodge_offset(
                    estimators.index(str(estimator)),
                    len(estimators),
                    span=0 if is_continuous else 0.4,
                )
                axes.errorbar(
                    series["x"] + offset,
                    series["value"],
                    yerr=_compute_error_bars(series),
                    **canvas.get_style(str(estimator), linestyle="none"),
                )
        for ideal in canvas.list_reference_values(measure):
            axes.axhline(ideal, **REFERENCE_STYLE)
        # Panels of one measure and parameter share their y limits.
        shares_limits = (rows["measure"] == measure) & (rows["parameter"] == parameter)
        y_values = rows.loc[shares_limits, ["lower", "value", "upper"]].to_numpy()
        axes.update_datalim([(ticks[0], y) for y in y_values[np.isfinite(y_values)]])
        axes.autoscale_view()
        clip_axis_limits(axes, "y", canvas.results.definitions[measure].range)
        axes.set_xlim(ticks[0] - margin, ticks[-1] + margin)
        canvas.set_x_ticks(axes, ticks.tolist(), tick_labels, tick_fractions)
        canvas.set_axis_labels(axes, x_label, canvas.format_measure(measure))
    canvas.add_estimator_legend(estimators, measures)
    return canvas.figure


def _needs_log_scale(values: Array) -> bool:
    """Return whether ascending `values` are positive, unevenly spaced and span a factor of 8."""
    return bool(
        len(values) > 2
        and values[0] > 0
        and values[-1] >= 8 * values[0]
        and np.ptp(np.diff(values)) > 0.5 * np.diff(values).mean()
    )


def _compute_error_bars(rows: pd.DataFrame, suffix: str = "") -> Array:
    """Return the distances from each value in `rows` to its limits, with shape (2, len(rows)).

    The columns are `value`, `lower` and `upper`, each followed by `suffix`.
    """
    value, lower, upper = (rows[name + suffix].to_numpy() for name in ("value", "lower", "upper"))
    with np.errstate(invalid="ignore"):
        return np.maximum([value - lower, upper - value], 0)
