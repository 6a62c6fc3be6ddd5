"""The figures of a mixed model's fit."""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from recovery.estimators.core.likelihood import Array

if TYPE_CHECKING:
    from recovery.estimators.formula.thin_plate import Spline
    from recovery.estimators.mixed.results.curve_feature import CurveFeature

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#cccccc"


def plot_densities(
    samples: Mapping[str, tuple[Array, float]], density: Callable[[str, Array], Array]
) -> Figure:
    """`samples` has each variable's predicted values and its fitted standard deviation."""
    figure, panels = create_panel_grid(list(samples), 3, (3.6, 2.8))
    for axes, (name, (values, sd)) in zip(panels, samples.items(), strict=True):
        if not (sd and len(values)):
            axes.text(0.5, 0.5, "variance 0", ha="center", transform=axes.transAxes)
            continue
        grid = np.linspace(min(values.min(), -3 * sd), max(values.max(), 3 * sd), 400)
        bins = min(2 * round(len(values) ** 0.5), 60)
        axes.hist(values, bins, density=True, color=GREY, label="predicted values")
        axes.plot(grid, density(name, grid), color=BLUE, label="fitted")
        normal = list(map(NormalDist(0, sd).pdf, grid.tolist()))
        axes.plot(grid, normal, "--", color=ORANGE, label="normal")
    panels[0].set_ylabel("density")
    handles = max((axes.get_legend_handles_labels() for axes in panels), key=lambda x: len(x[0]))
    figure.legend(*handles, loc="outside lower center", ncols=3, frameon=False, fontsize="small")
    return figure


def plot_path(steps: pd.DataFrame) -> Figure:
    """`steps` has the log-likelihood first, and then the parameters."""
    deficit = steps.iloc[-1, 0] - steps.iloc[:, 0]
    series = pd.concat(
        [deficit.where(deficit > 1e-9).rename("below the maximum"), steps.iloc[:, 1:]], axis=1
    )
    figure, panels = create_panel_grid(list(series), 4, (2.6, 1.7))
    for axes, (_, values) in zip(panels, series.items(), strict=True):
        axes.plot(values.where(np.isfinite(values)), ".-", color=BLUE)
        axes.set_xlim(-0.5, len(steps) - 0.5)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.ticklabel_format(axis="y", useOffset=False)
    if deficit.max() > 1e-9:
        panels[0].set_yscale("log")
    figure.supxlabel("step", fontsize="medium")
    return figure


def plot_smooths(
    splines: Sequence[Spline],
    tables: Sequence[pd.DataFrame],
    draws: Sequence[pd.DataFrame | None],
) -> Figure:
    figure, panels = create_panel_grid([spline.name for spline in splines], 3, (4.4, 3.2))
    for axes, spline, table, curves in zip(panels, splines, tables, draws, strict=True):
        for prefix, label, alpha in (
            ("simultaneous_", "simultaneous", 0.13),
            ("", "pointwise", 0.25),
        ):
            limits = table[f"{prefix}lower"], table[f"{prefix}upper"]
            axes.fill_between(
                table["x"], *limits, color=BLUE, alpha=alpha, linewidth=0, label=label
            )
        if curves is not None:
            axes.plot(curves.T, color=ORANGE, linewidth=0.5, alpha=0.7)[0].set_label("draws")
        axes.plot(table["x"], table["fit"], color=BLUE, label="fit")
        observed = np.unique(spline.thin_plate.x[spline.column.values != 0])
        observed = observed[:: 1 + len(observed) // 500]
        axes.vlines(observed, 0, 0.02, "0.3", linewidth=0.4, transform=axes.get_xaxis_transform())
        axes.set_xlabel(spline.covariate, parse_math=False)
    handles = panels[0].get_legend_handles_labels()
    figure.legend(
        *handles,
        loc="outside lower center",
        ncols=4,
        frameon=False,
        fontsize="small",
        handlelength=1.2,
        columnspacing=1,
    )
    return figure


def plot_histogram(feature: CurveFeature, label: str) -> Figure:
    figure, (axes,) = create_panel_grid([repr(feature)], 1, (4.4, 2.8))
    values = feature.draws[np.isfinite(feature.draws)]
    # Draws on a grid need bins of whole steps, or the bars would alternate.
    step = np.diff(np.unique(values)).min(initial=np.ptp(values) or 1)
    width = step * max(round(np.ptp(values) / 35 / step), 1)
    edges = np.arange(values.min() - step / 2, values.max() + width, width)
    axes.hist(values, edges.tolist(), color=GREY)
    axes.axvline(feature.estimate, color=BLUE)
    for limit in (feature.lower, feature.upper):
        axes.axvline(limit, color=BLUE, linestyle="--", linewidth=1)
    axes.set_xlabel(label, parse_math=False)
    axes.set_ylabel("draws")
    return figure


def create_panel_grid(
    titles: list[str], max_columns: int, size: tuple[float, float]
) -> tuple[Figure, list[Axes]]:
    column_count = min(len(titles), max_columns)
    row_count = math.ceil(len(titles) / column_count)
    figure = Figure((size[0] * column_count, size[1] * row_count + 0.3), layout="constrained")
    panels = [figure.add_subplot(row_count, column_count, k + 1) for k in range(len(titles))]
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(title, fontsize="medium", parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels
