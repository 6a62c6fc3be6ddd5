"""Shaded matrices, and the mean confusion matrices."""

import math
from collections.abc import Sequence
from typing import Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure

from recovery.contracts import StudyError
from recovery.contracts.validation import format_list
from recovery.figures.canvas import Canvas, FigureOptions
from recovery.figures.text import FONT_SIZE, join_title, measure_height, measure_width, wrap_text
from recovery.measures import Array
from recovery.results.confusion import list_confusion_matrices
from recovery.results.selection import ResultsLike


def confusion(results: ResultsLike, **options: Unpack[FigureOptions]) -> Figure:
    """Plot the mean confusion matrices of `results`, shaded by proportion of the true class."""
    canvas = Canvas(results, options)
    scores = canvas.results.compute_score_measures(canvas.common, **canvas.summary_keywords)
    matrices = list_confusion_matrices(
        canvas.scope.filter_rows(scores, canvas.results, by_parameter=False)
    )
    if not matrices:
        selected = format_list(canvas.scope.estimators or canvas.results.estimators)
        raise StudyError(
            f"No selected estimator ({selected}) has a scored classification, so there is no "
            "confusion matrix."
        )
    class_count = max(len(matrix.predicted_labels) for matrix in matrices)
    tick_labels = {
        label: wrap_text(canvas.format_name(label), 1.0)
        for matrix in matrices
        for label in matrix.predicted_labels
    }
    label_width = max(map(measure_width, tick_labels.values()))
    titles = [
        join_title(canvas.format_name(matrix.estimator), canvas.format_cell(matrix.cell))
        for matrix in matrices
    ]
    panels = canvas.create_grid(
        titles,
        min_width=max(1.7, 0.28 * class_count + label_width + 0.35),
        aspect=0.9,
        coordinates=[(*canvas.get_coordinates(x.cell), x.estimator) for x in matrices],
    )
    canvas.panel_width += 0.3 - label_width
    for axes, matrix in zip(panels, matrices, strict=True):
        counts = matrix.counts
        draw_matrix(
            canvas,
            axes,
            counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300),
            [[f"{x:.1f}" if x < 99.95 else f"{x:.0f}" for x in row] for row in counts],
            [tick_labels[label] for label in matrix.true_labels],
            [tick_labels[label] for label in matrix.predicted_labels],
        )
        canvas.set_axis_labels(axes, *map(canvas.format_name, ("Assigned class", "True class")))
    return canvas.figure


def draw_matrix(
    canvas: Canvas,
    axes: Axes,
    values: Array,
    texts: Sequence[Sequence[str]],
    row_labels: Sequence[str],
    column_labels: Sequence[str],
    *,
    cmap: str = "Blues",
    minimum: float = 0.0,
) -> QuadMesh:
    """Shade `axes` by `values`, which are from `minimum` to 1, and write `texts` where they fit."""
    row_count, column_count = values.shape
    mesh = axes.pcolormesh(
        np.arange(column_count + 1) - 0.5,
        np.arange(row_count + 1) - 0.5,
        values,
        cmap=cmap,
        vmin=minimum,
        vmax=1,
    )
    font_size = min(FONT_SIZE, 21 * min(canvas.panel_width, 4) / column_count)
    for (row, column), value in np.ndenumerate(values) if font_size >= 5 else ():
        colour = "white" if abs(value) > 0.6 else "black"
        text = texts[row][column]
        axes.text(column, row, text, color=colour, ha="center", va="center", fontsize=font_size)
    label_height = max(map(measure_height, row_labels))
    tick_step = math.ceil(row_count * label_height / (0.9 * min(canvas.panel_width, 3.2)))
    axes.set_yticks(range(0, row_count, tick_step), row_labels[::tick_step])
    axes.invert_yaxis()
    fractions = (np.arange(column_count) + 0.5) / column_count
    canvas.set_x_ticks(axes, range(column_count), column_labels, fractions)
    axes.tick_params(length=0)
    axes.spines[:].set(visible=True, color="0.7")
    return mesh
