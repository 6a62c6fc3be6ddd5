"""Mean fitted curves against the true ones."""

from typing import Any, Unpack

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from recovery.contracts import StudyError
from recovery.contracts.validation import format_list
from recovery.figures.canvas import Canvas, FigureOptions
from recovery.figures.facets import Coordinates, share_limits
from recovery.figures.panels import clip_axis_limits
from recovery.figures.style import REFERENCE_STYLE
from recovery.figures.text import join_title
from recovery.measures import compute_monte_carlo_limits
from recovery.results.selection import ResultsLike
from recovery.scoring.curves import POINT_NAME_PATTERN

_TRUTH_STYLE: dict[str, Any] = {"color": "black", "linewidth": 2.5, "alpha": 0.3, "zorder": 1}


def fitted_curves(
    results: ResultsLike, coverage: bool = True, **options: Unpack[FigureOptions]
) -> Figure:
    """Plot the mean estimate and the mean truth of each curve in each cell of `results`.

    With `coverage`, a second panel has the pointwise coverage. The option `parameter` selects
    curves by name.
    """
    canvas = Canvas(results, options)
    rows = _select_curve_points(canvas)
    if rows.empty:
        selected = format_list(canvas.scope.estimators or canvas.results.estimators)
        raise StudyError(
            f"No selected estimator ({selected}) returns a selected curve that has a truth. "
            "Change estimator, parameter or where."
        )
    measures = ["curve_estimate"]
    if coverage and (rows["measure"] == "curve_coverage").any():
        measures.append("curve_coverage")
    titles, panel_data, coordinates = [], [], list[Coordinates]()
    for (name, cell), curve_rows in rows.groupby(["parameter", "cell"]):
        for measure in measures:
            titles.append(join_title(canvas.format_name(name), canvas.format_cell(cell)))
            panel_data.append((curve_rows, measure))
            coordinates.append((name, *canvas.get_coordinates(cell), measure))
    estimators = canvas.list_estimators(rows)
    panels = canvas.create_grid(titles, coordinates=coordinates)
    for axes, (curve_rows, measure) in zip(panels, panel_data, strict=True):
        measure_rows = curve_rows[curve_rows["measure"] == measure]
        for estimator in estimators:
            series = measure_rows[measure_rows["estimator"] == estimator]
            style = canvas.get_style(estimator, marker="none")
            axes.plot(series["x"], series["value"], **style)
            limits = compute_monte_carlo_limits(
                series.astype({"value": float, "mcse": float}), measure
            )
            axes.fill_between(series["x"], *limits, color=style["color"], alpha=0.18, linewidth=0)
        if measure == "curve_coverage":
            for level in canvas.list_ideal_values(measure):
                axes.axhline(level, **REFERENCE_STYLE)
            clip_axis_limits(axes, "y", (0, 1))
        else:
            # The truth is centred as each estimator centres its curve, so there can be several.
            truths = curve_rows[curve_rows["measure"] == "curve_truth"].groupby("estimator")
            distinct = {tuple(truth["value"].astype(float).round(2)): truth for _, truth in truths}
            for truth in distinct.values():
                axes.plot(truth["x"], truth["value"], **_TRUTH_STYLE)
        canvas.set_axis_labels(axes, canvas.format_name("x"), canvas.format_measure(measure))
    share_limits(panels, [(key[0], key[-1]) for key in coordinates], "y")
    handles = canvas.create_legend_handles(estimators, marker="none")
    canvas.add_legend(handles | {canvas.format_name("Truth"): Line2D([], [], **_TRUTH_STYLE)})
    return canvas.figure


def _select_curve_points(canvas: Canvas) -> pd.DataFrame:
    """Return the pointwise measures that `canvas` selects, with the curve's name and `x`."""
    scores = canvas.results.compute_score_measures(canvas.common, **canvas.summary_keywords)
    rows = scores[scores["measure"].astype(str).str.startswith("curve_")]
    if rows.empty:
        return rows
    keys = ["cell", "estimator", "parameter"]
    x_values = rows.loc[rows["measure"] == "curve_x", [*keys, "value"]]
    rows = rows.assign(name=rows["parameter"].str.extract(POINT_NAME_PATTERN)[0])
    rows = rows.merge(x_values.rename(columns={"value": "x"}), on=keys)
    rows = rows.assign(parameter=rows["name"]).astype({"x": float}).sort_values("x")
    return canvas.scope.filter_rows(rows, canvas.results)
