"""Figures of parameter recovery: estimates against a truth that varies, and correlated errors."""

from typing import Unpack

import numpy as np
from matplotlib.figure import Figure

from recovery.contracts import StudyError
from recovery.contracts.validation import suggest_option
from recovery.figures.canvas import Canvas, FigureOptions
from recovery.figures.matrices import draw_matrix
from recovery.figures.panels import MAX_VECTOR_MARKS, add_corner_note, draw_identity_line
from recovery.figures.text import join_title, measure_width, replace_minus_sign, wrap_text
from recovery.results.selection import ResultsLike

#: The axes omit estimates that are more than this many ranges of the truth beyond that range.
MAX_RELATIVE_EXCESS = 2


def estimate_against_truth(results: ResultsLike, **options: Unpack[FigureOptions]) -> Figure:
    """Plot each estimate of `results` against its true value, for a truth that varies.

    A panel states the correlation, and the slope of the estimate on the truth.
    """
    canvas = Canvas(results, options)
    rows = canvas.select_estimates().dropna(subset=["estimate", "truth"])
    is_varying = rows.groupby("parameter", observed=True)["truth"].transform("nunique") > 1
    facets = canvas.split_facets(rows[is_varying] if is_varying.any() else rows)
    if not facets:
        raise StudyError("No selected parameter has both a truth and an estimate.")
    panels = canvas.create_facet_grid(facets, min_width=1.65, aspect=1.0)
    measures = canvas.results.compute_parameter_measures(
        None, canvas.common, **canvas.summary_keywords
    )
    values = measures.set_index(["parameter", "cell", "estimator", "measure"])["value"]
    limits = {
        name: _compute_limits(group["truth"].to_numpy(), group["estimate"].to_numpy())
        for name, group in rows.groupby("parameter", observed=True)
    }
    for axes, (key, points) in zip(panels, facets.items(), strict=True):
        low, high = limits[key.parameter]
        axes.plot(
            points["truth"],
            points["estimate"],
            ".",
            color=canvas.get_style(key.estimator)["color"],
            markersize=np.clip(60 / len(points) ** 0.5, 2.5, 6),
            markeredgewidth=0,
            alpha=0.6,
            rasterized=len(points) > MAX_VECTOR_MARKS // 10,
        )
        axes.set(xlim=(low, high), ylim=(low, high))
        draw_identity_line(axes)
        lines = [
            f"{canvas.format_name(label)} {replace_minus_sign(f'{value:z.2f}')}"
            for label, measure in (("r", "truth_correlation"), ("slope", "truth_slope"))
            if np.isfinite(value := values.get((*key, measure), np.nan))
        ]
        if outside_count := int((~points["estimate"].between(low, high)).sum()):
            lines.append(f"{outside_count} off scale")
        add_corner_note(axes, join_title(*lines))
        canvas.set_axis_labels(axes, *map(canvas.format_name, ("Truth", "Estimate")))
    return canvas.figure


def _compute_limits(truths: np.ndarray, estimates: np.ndarray) -> tuple[float, float]:
    """Return limits that span `truths` and `estimates`, other than extreme estimates."""
    deciles = np.quantile(estimates, [0.1, 0.9])
    low, high = min(truths.min(), deciles[0]), max(truths.max(), deciles[1])
    excess = MAX_RELATIVE_EXCESS * (high - low)
    values = np.append(
        estimates[(low - excess <= estimates) & (estimates <= high + excess)], truths
    )
    margin = 0.04 * (np.ptp(values) or 1.0)
    return values.min() - margin, values.max() + margin


def error_correlations(results: ResultsLike, **options: Unpack[FigureOptions]) -> Figure:
    """Plot the correlations between the parameters' errors, for each cell and estimator.

    Two parameters that trade off have a correlation near -1 or 1. The default is all parameters,
    whatever the study highlights.
    """
    canvas = Canvas(results, options)
    names = canvas.results.estimate_rows["parameter"].cat.categories.tolist()
    if patterns := canvas.scope.find_unmatched_patterns(names):
        raise StudyError(
            f"There is no parameter {patterns[0]!r}. {suggest_option(patterns[0], names)}"
        )
    rows = canvas.results.compute_error_correlations(
        canvas.common,
        cells=canvas.cells,
        estimators=canvas.scope.estimators or None,
        parameters=canvas.scope.select_parameters(names),
        **canvas.summary_keywords,
    )
    groups = dict(iter(rows.groupby(["cell", "estimator"], observed=True)))
    keys = [
        (cell, estimator)
        for cell in canvas.cells
        for estimator in canvas.list_estimators(rows)
        if len(groups.get((cell, estimator), ())) > 1
    ]
    if not keys:
        raise StudyError(
            "Error correlations need an estimator with two or more parameters that have a truth."
        )
    parameters = canvas.list_parameters(rows)
    labels = [wrap_text(canvas.format_name(name), 0.3 * canvas.width) for name in parameters]
    label_width = max(map(measure_width, labels))
    panels = canvas.create_grid(
        [join_title(canvas.format_name(name), canvas.format_cell(cell)) for cell, name in keys],
        coordinates=[(*canvas.get_coordinates(cell), name) for cell, name in keys],
        min_width=max(1.7, 0.36 * len(parameters) + label_width + 0.35),
        aspect=0.9,
    )
    canvas.panel_width += 0.3 - label_width
    for axes, key in zip(panels, keys, strict=True):
        matrix = groups[key].pivot(index="parameter", columns="other_parameter", values="value")
        values = matrix.reindex(index=parameters, columns=parameters).to_numpy(float)
        texts = [
            ["" if np.isnan(x) else replace_minus_sign(f"{x:z.2f}") for x in row] for row in values
        ]
        mesh = draw_matrix(canvas, axes, values, texts, labels, labels, cmap="PuOr", minimum=-1)
    canvas.add_colorbar(mesh, panels, canvas.format_name("Correlation of errors"))
    return canvas.figure
