"""Figures of values that are uniform for a correct estimator: ranks of the truth, and p-values."""

from collections.abc import Iterable
from typing import Any, Unpack

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from recovery.contracts import StudyError
from recovery.figures.canvas import Canvas, FigureOptions
from recovery.figures.facets import share_limits
from recovery.figures.style import DOTTED_REFERENCE_STYLE, REFERENCE_STYLE
from recovery.figures.text import join_title
from recovery.measures.uniformity import compute_ecdf, compute_ecdf_band
from recovery.results.selection import ResultsLike
from recovery.study.scope import is_number

_BAND_STYLE: dict[str, Any] = {"color": "0.87", "linewidth": 0, "zorder": 0}
_BAND_LABEL = "95% simultaneous band"


def calibration(results: ResultsLike, **options: Unpack[FigureOptions]) -> Figure:
    """Plot the ECDF of the truth's rank among the draws in `results`, minus the uniform one.

    A calibrated posterior stays inside the band at all points with probability 0.95.
    """
    canvas = Canvas(results, options)
    facets = canvas.split_facets(canvas.select_ranks())
    panels = canvas.create_facet_grid(facets, min_width=1.65, aspect=0.8)
    for axes, (key, rows) in zip(panels, facets.items(), strict=True):
        x, lower, upper = compute_ecdf_band(len(rows))
        differences = compute_ecdf(rows["rank_fraction"].to_numpy()) - x
        padded_x = np.r_[0, x, 1]
        axes.fill_between(padded_x, np.pad(lower - x, 1), np.pad(upper - x, 1), **_BAND_STYLE)
        style = canvas.get_style(key.estimator, marker="none", linestyle="-")
        axes.plot(padded_x, np.pad(differences, 1), **style)
        axes.axhline(0, **REFERENCE_STYLE)
        axes.set(xlim=(0, 1), xticks=[0, 0.5, 1])
        canvas.set_axis_labels(
            axes, *map(canvas.format_name, ("Rank of the truth", "ECDF less uniform"))
        )
    share_limits(panels, [None] * len(panels), "y")
    canvas.add_legend({canvas.format_name(_BAND_LABEL): Patch(**_BAND_STYLE)})
    return canvas.figure


def p_values(results: ResultsLike, up_to: float = 1.0, **options: Unpack[FigureOptions]) -> Figure:
    """Plot the proportion of the p-values in `results` that are at most each alpha, to `up_to`.

    Under the null this is the type I error, which an exact test keeps inside the band. Elsewhere
    it is the power.
    """
    if not (is_number(up_to) and 0.01 <= up_to <= 1):
        raise StudyError(f"up_to must be from 0.01 to 1, not {up_to!r}.")
    canvas = Canvas(results, options)
    rows = canvas.select_p_values()
    rows = rows.assign(
        measure=np.select(
            [rows["is_null"], rows["truth"].notna()], ["type_i_error", "power"], "rejection"
        )
    )
    groups = dict(iter(rows.groupby(["parameter", "cell", "measure"], observed=True)))
    keys = [
        key
        for parameter in canvas.list_parameters(rows)
        for cell in canvas.cells
        for measure in ("type_i_error", "power", "rejection")
        if (key := (parameter, cell, measure)) in groups
    ]
    is_mixed = len({key[:2] for key in keys}) < len(keys)
    panels = canvas.create_grid(
        [join_title(canvas.format_name(name), canvas.format_cell(cell)) for name, cell, _ in keys],
        coordinates=[
            (name, *canvas.get_coordinates(cell), measure if is_mixed else None)
            for name, cell, measure in keys
        ],
        min_width=1.65,
        aspect=0.9,
    )
    estimators, alphas = canvas.list_estimators(rows), canvas.list_ideal_values("type_i_error")
    for axes, key in zip(panels, keys, strict=True):
        _draw_p_values(canvas, axes, groups[key], estimators, up_to)
        for alpha in alphas:
            axes.axvline(alpha, **DOTTED_REFERENCE_STYLE)
        canvas.set_axis_labels(axes, canvas.format_name("Alpha"), canvas.format_measure(key[2]))
    share_limits(panels, [measure for *_, measure in keys], "y")
    handles: dict[str, Artist] = canvas.create_legend_handles(estimators, marker="none")
    handles[canvas.format_alphas()] = Line2D([], [], **DOTTED_REFERENCE_STYLE)
    if rows["is_null"].any():
        handles[canvas.format_name(_BAND_LABEL)] = Patch(**_BAND_STYLE)
    canvas.add_legend(handles)
    return canvas.figure


def _draw_p_values(
    canvas: Canvas, axes: Axes, rows: pd.DataFrame, estimators: Iterable[str], up_to: float
) -> None:
    """Draw the ECDF of each estimator's p-values in `rows`, with the band if the null is true."""
    x, counts, maximum = np.linspace(0, up_to, 501), [], up_to
    for estimator in estimators:
        values = np.sort(rows.loc[rows["estimator"] == estimator, "p_value"].to_numpy())
        if len(values):
            rates = values.searchsorted(x.round(12), "right") / len(values)
            axes.plot(x, rates, **canvas.get_style(estimator, marker="none"))
            counts.append(len(values))
            maximum = max(maximum, rates[-1])
    if rows["is_null"].all():
        # The fewest p-values give the widest band, which no correct test leaves too often.
        band = compute_ecdf_band(min(counts))
        axes.fill_between(*(np.r_[0, values, 1] for values in band), **_BAND_STYLE)
    axes.plot([0, 1], [0, 1], **REFERENCE_STYLE)
    axes.set(xlim=(-0.02 * up_to, up_to), ylim=(-0.02 * maximum, 1.03 * maximum))
