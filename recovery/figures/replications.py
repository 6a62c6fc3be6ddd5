"""Figures of the individual replications."""

from typing import Any, Unpack

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from recovery.contracts import StudyError
from recovery.contracts.validation import format_list
from recovery.figures.canvas import Canvas, FigureOptions
from recovery.figures.facets import share_limits
from recovery.figures.panels import (
    MAX_VECTOR_MARKS,
    add_corner_note,
    compute_dodge_offset,
    draw_identity_line,
    shade_rows,
)
from recovery.figures.style import COLOURS, REFERENCE_STYLE
from recovery.figures.text import join_title
from recovery.results.selection import ResultsLike

_COVER_COLOUR = "#9ECAE1"
_MISS_COLOUR = "#A33C00"
_LIMIT_STYLE: dict[str, Any] = {"color": "black", "linewidth": 0.5, "linestyle": ":"}
_PANEL_KEYS = ["parameter", "cell", "estimator"]


def zipper(results: ResultsLike, **options: Unpack[FigureOptions]) -> Figure:
    """Plot every interval of `results` minus its truth, with the coverage's Monte Carlo limits.

    Intervals are ranked by the estimate's error relative to their half-width. A panel states
    how many fits it omits, because they failed or have no interval.
    """
    canvas = Canvas(results, options)
    coverage = canvas.select_measures("coverage")
    estimates = canvas.split_facets(canvas.select_estimates())
    coverage_by_panel = coverage.set_index(_PANEL_KEYS)
    panel_keys = [key for key in estimates if key in coverage_by_panel.index]
    fit_counts = canvas.results.fit_rows.groupby(["cell", "estimator"], observed=True).size()
    panels = canvas.create_facet_grid(panel_keys, min_width=1.65, aspect=1.0)
    intervals_by_panel = [
        estimates[key].dropna(subset=["lower", "upper", "truth"]) for key in panel_keys
    ]
    for axes, intervals in zip(panels, intervals_by_panel, strict=True):
        axes.set_xlim(_compute_interval_limits(intervals))
    share_limits(panels, [key.parameter for key in panel_keys], "x")
    for axes, key, intervals in zip(panels, panel_keys, intervals_by_panel, strict=True):
        _draw_ranked_intervals(axes, intervals)
        if (fit_count := fit_counts[key.cell, key.estimator]) > len(intervals):
            note = f"{fit_count - len(intervals)} of {fit_count} {canvas.format_name('omitted')}"
            add_corner_note(axes, note, is_bottom=True)
        for limit in coverage_by_panel.loc[key, ["lower", "upper"]]:
            axes.axhline(100 * limit, **_LIMIT_STYLE)
        level = canvas.results.manifest["cells"][intervals["cell"].iloc[0]]["level"]
        axes.axhline(100 * level, **REFERENCE_STYLE | {"zorder": 3})
        axes.axvline(0, color="black", linewidth=0.6)
        canvas.set_axis_labels(axes, *map(canvas.format_name, ("Interval less truth", "Centile")))
    handles = {
        "Covers": Patch(color=_COVER_COLOUR),
        "Misses": Patch(color=_MISS_COLOUR),
        "Level": Line2D([], [], **REFERENCE_STYLE),
        "Limits of coverage": Line2D([], [], **_LIMIT_STYLE),
    }
    canvas.add_legend({canvas.format_name(name): artist for name, artist in handles.items()})
    return canvas.figure


def _compute_interval_limits(intervals: pd.DataFrame) -> tuple[float, float]:
    """Return x limits for `intervals` minus their truths."""
    endpoints = np.append(intervals[["lower", "upper"]].sub(intervals["truth"], axis=0), 0)
    # Quantiles keep a few very wide or unbounded intervals from determining the scale.
    low, high = np.quantile(endpoints[np.isfinite(endpoints)], [0.002, 0.998])
    margin = 0.05 * ((high - low) or 1)
    return min(low, 0) - margin, max(high, 0) + margin


def _draw_ranked_intervals(axes: Axes, intervals: pd.DataFrame) -> None:
    """Draw `intervals` minus their truths on `axes`, at y from 0 to 100 with the misses on top."""
    lower, upper, error = (
        (intervals[name] - intervals["truth"]).to_numpy() for name in ("lower", "upper", "estimate")
    )
    is_miss = (lower > 0) | (upper < 0)
    with np.errstate(all="ignore"):
        relative_error = np.nan_to_num(error / (error - np.where(error > 0, lower, upper)))
    order = np.lexsort([np.abs(relative_error), is_miss])
    low, high = axes.get_xlim()
    axes.hlines(
        100 * (np.arange(len(order)) + 0.5) / len(order),
        lower[order].clip(low, high),
        upper[order].clip(low, high),
        np.where(is_miss[order], _MISS_COLOUR, _COVER_COLOUR).tolist(),
        linewidth=np.clip(100 / len(order), 0.3, 1.5),
        rasterized=len(order) > MAX_VECTOR_MARKS,
    )
    axes.set(xlim=(low, high), ylim=(0, 100), yticks=[0, 50, 100])


def distributions(results: ResultsLike, **options: Unpack[FigureOptions]) -> Figure:
    """Plot the distribution of the estimates in `results`, with the truth of each cell.

    Each shows the median, the central 50% and 95% ranges, and the estimates outside them. A
    parameter whose truth varies within a cell shows its errors instead.
    """
    canvas = Canvas(results, options)
    rows = canvas.select_estimates().dropna(subset="estimate")
    parameters, estimators = canvas.list_parameters(rows), canvas.list_estimators(rows)
    truth_counts = rows.groupby(["parameter", "cell"], observed=True)["truth"].nunique()
    has_varying_truth = truth_counts.groupby("parameter", observed=True).max() > 1
    panels = canvas.create_row_panels(
        [canvas.format_cell(cell) for cell in canvas.cells],
        [canvas.format_name(name) for name in parameters],
        min_row_height=0.09 * len(estimators) + 0.04,
    )
    by_parameter = rows.groupby("parameter", observed=True)
    for axes, parameter in zip(panels, parameters, strict=True):
        parameter_rows = by_parameter.get_group(parameter)
        if has_varying_truth[parameter]:
            errors = parameter_rows["estimate"] - parameter_rows["truth"]
            parameter_rows = parameter_rows.assign(estimate=errors, truth=0.0)[errors.notna()]
        label = "Estimate less truth" if has_varying_truth[parameter] else "Estimate"
        canvas.set_axis_labels(axes, canvas.format_name(label))
        for index, estimator in enumerate(estimators):
            series = parameter_rows[parameter_rows["estimator"] == estimator]
            if series.empty:
                continue
            offset = compute_dodge_offset(index, len(estimators))
            _draw_quantiles(
                axes,
                series["estimate"],
                series["cell"].map(canvas.cells.index) + offset,
                canvas.get_style(estimator, linestyle="none", markerfacecolor="white"),
            )
        truths = parameter_rows.groupby("cell")["truth"].mean()
        y = truths.index.map(canvas.cells.index).to_numpy()
        axes.vlines(truths, y - 0.5, y + 0.5, "black", linewidth=0.8)
        shade_rows(axes, range(1, len(canvas.cells), 2))
    handles = canvas.create_legend_handles(estimators, linestyle="-", markerfacecolor="white")
    truth_handle = Line2D([], [], color="black", marker="|", linestyle="none")
    canvas.add_legend(handles | {canvas.format_name("Truth"): truth_handle})
    return canvas.figure


def _draw_quantiles(axes: Axes, estimates: pd.Series, y: pd.Series, style: dict[str, Any]) -> None:
    """Draw on `axes` the quantiles and outliers of the `estimates` at each value of `y`."""
    quantiles = estimates.groupby(y).quantile([0.025, 0.25, 0.5, 0.75, 0.975]).unstack()
    is_outlier = ~estimates.between(y.map(quantiles[0.025]), y.map(quantiles[0.975]))
    axes.plot(
        estimates[is_outlier],
        y[is_outlier],
        ".",
        color=style["color"],
        markersize=1,
        alpha=0.5,
        rasterized=int(is_outlier.sum()) > MAX_VECTOR_MARKS,
    )
    for low, high, linewidth in ((0.025, 0.975, 0.7), (0.25, 0.75, 2.8)):
        axes.hlines(
            quantiles.index, quantiles[low], quantiles[high], style["color"], linewidth=linewidth
        )
    axes.plot(quantiles[0.5], quantiles.index, **style)


def method_against_method(
    results: ResultsLike, of: str = "estimate", **options: Unpack[FigureOptions]
) -> Figure:
    """Plot each estimator of `results` against the first, with a point for each replication.

    `of` is the quantity to plot: "estimate" or "se".
    """
    canvas = Canvas(results, options)
    if of not in ("estimate", "se"):
        raise StudyError(f"of must be estimate or se, not {of!r}.")
    if canvas.results.manifest["reference"] is None:
        raise StudyError(
            "method_against_method pairs estimates by replication, and these results have no "
            "replication column. Pass replication to summarise."
        )
    rows = canvas.select_estimates().dropna(subset=of)
    reference, *_ = canvas.list_estimators(rows) or [""]
    pair_keys = ["parameter", "cell", "replication"]
    pairs = rows[rows["estimator"] != reference].merge(
        rows.loc[rows["estimator"] == reference, [*pair_keys, of]],
        on=pair_keys,
        suffixes=("", "_reference"),
    )
    if pairs.empty:
        selected = format_list(canvas.scope.estimators or canvas.results.estimators)
        raise StudyError(
            f"No two selected estimators ({selected}) return the {of} of the same parameter. "
            "Select two that do."
        )
    groups = canvas.split_facets(pairs)
    title_suffix = " (SE)" if of == "se" else ""
    panels = canvas.create_grid(
        [
            join_title(canvas.format_name(parameter) + title_suffix, canvas.format_cell(cell))
            for parameter, cell, _ in groups
        ],
        coordinates=[
            (name, *canvas.get_coordinates(cell), method) for name, cell, method in groups
        ],
        aspect=0.95,
    )
    for axes, ((*_, estimator), points) in zip(panels, groups.items(), strict=True):
        axes.plot(
            points[f"{of}_reference"],
            points[of],
            ".",
            color=COLOURS[0],
            markersize=2,
            alpha=0.5,
            rasterized=len(points) > MAX_VECTOR_MARKS,
        )
        canvas.set_axis_labels(axes, canvas.format_name(reference), canvas.format_name(estimator))
    for axis in ("x", "y"):
        share_limits(panels, [key.parameter for key in groups], axis)
    for axes in panels:
        draw_identity_line(axes)
    return canvas.figure
