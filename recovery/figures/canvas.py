"""The layout of a fixed-width figure: its grid of panels, their labels and its legend."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from recovery.contracts import StudyError
from recovery.figures.facets import Coordinates, arrange_panels
from recovery.figures.style import REFERENCE_STYLE, get_series_style
from recovery.figures.text import (
    FONT_SIZE,
    LINE_HEIGHT,
    escape_mathtext,
    join_title,
    measure_height,
    measure_longest_word,
    measure_width,
    wrap_text,
)
from recovery.figures.ticks import NonOverlappingLocator, format_tick
from recovery.results.selection import ResultSelection, ResultsLike, SelectionOptions
from recovery.study.scope import is_number

NAMED_WIDTHS = {"one": 3.35, "two": 7.0}
MAX_PANELS = 200
MAX_ROWS = 600
TEST_MEASURES = ("rejection", "type_i_error", "power", "size_adjusted_power")
_SELECTION_HINT = "Select fewer with parameter, estimator or where."


class FigureOptions(SelectionOptions, total=False):
    """The keyword arguments that every figure accepts."""

    width: str | float


class FacetKey(NamedTuple):
    """What one panel shows."""

    parameter: str
    cell: int
    estimator: str


def parse_width(width: Any) -> float:
    """Return `width` in inches. It is a key of `NAMED_WIDTHS`, a number, or None for "two"."""
    if width is None or (isinstance(width, str) and width in NAMED_WIDTHS):
        return NAMED_WIDTHS[width or "two"]
    if not (is_number(width) and 2.5 <= width <= 30):
        raise StudyError(f"width must be one, two, or from 2.5 to 30 inches, not {width!r}.")
    return float(width)


class Canvas(ResultSelection):
    """A selection of results, and the `figure` that shows it.

    A caller creates one set of panels and draws on them. Lengths are in inches. The `format_`
    methods return text that is escaped for matplotlib, and the other methods expect such text.
    """

    def __init__(self, source: ResultsLike, options: Mapping[str, Any]) -> None:
        super().__init__(source, options, extra_keys=["width"])
        self.width = self.panel_width = parse_width(options.get("width"))
        self.figure = Figure((self.width, 1), layout="constrained")

    def format_name(self, name: Any) -> str:
        return escape_mathtext(self.get_display_name(name))

    def format_key(self, key: str) -> str:
        return escape_mathtext(self.get_key_name(key))

    def format_measure(self, measure: str) -> str:
        return escape_mathtext(self.get_measure_name(measure))

    def format_cell(self, cell: int, excluded_key: str | None = None) -> str:
        """Return the swept keys and values of `cell`, except `excluded_key`."""
        return ", ".join(
            f"{self.format_key(key)}\u00a0=\u00a0{self.format_name(self.cell_labels[cell][key])}"
            for key in self.varying_keys
            if key != excluded_key
        )

    def get_style(self, estimator: str, **overrides: Any) -> dict[str, Any]:
        """Return the line properties of `estimator`, updated by `overrides`."""
        return get_series_style(self.results.estimators.index(estimator), **overrides)

    def get_coordinates(self, cell: int, excluded_key: str | None = None) -> Coordinates:
        """Return the values of the varying keys in `cell`, except `excluded_key`."""
        labels = self.cell_labels[cell]
        return tuple(repr(labels[key]) for key in self.varying_keys if key != excluded_key)

    def list_reference_values(self, measure: str) -> list[float]:
        """Return the values to mark on an axis of `measure`: alpha for a test, else the ideal."""
        return self.list_ideal_values("type_i_error" if measure in TEST_MEASURES else measure)

    def format_alphas(self) -> str:
        alphas = ", ".join(f"{alpha:g}" for alpha in self.list_ideal_values("type_i_error"))
        return f"{self.format_name('Alpha')} = {alphas}"

    def split_facets(self, rows: pd.DataFrame) -> dict[FacetKey, pd.DataFrame]:
        """Return the `rows` of each parameter, cell and estimator, in the order of the panels."""
        groups = dict(iter(rows.groupby(list(FacetKey._fields), observed=True)))
        keys = product(self.list_parameters(rows), self.cells, self.list_estimators(rows))
        return {FacetKey(*key): groups[key] for key in keys if key in groups}

    def create_facet_grid(self, keys: Collection[FacetKey], **layout: Any) -> list[Axes]:
        """Return a titled panel for each of `keys`. `layout` is passed to `create_grid`."""
        return self.create_grid(
            [
                join_title(self.format_name(name), self.format_cell(cell), self.format_name(method))
                for name, cell, method in keys
            ],
            coordinates=[
                (name, *self.get_coordinates(cell), method) for name, cell, method in keys
            ],
            **layout,
        )

    def create_grid(
        self,
        titles: Sequence[str],
        *,
        coordinates: Sequence[Coordinates] | None = None,
        min_width: float = 1.7,
        aspect: float = 0.7,
        extra_height: float = 0.0,
    ) -> list[Axes]:
        """Return a panel for each of `titles`, in at most as many columns of `min_width` as fit.

        A panel's height is `aspect` times its width, plus `extra_height`. `coordinates` arrange the
        panels as in `arrange_panels`.
        """
        if len(titles) > MAX_PANELS:
            raise StudyError(
                f"The figure needs {len(titles)} panels, and the limit is {MAX_PANELS}. "
                f"{_SELECTION_HINT}"
            )
        min_width = max(min_width, max(map(measure_longest_word, titles)) + 0.66)
        slots = arrange_panels(
            coordinates or [()] * len(titles), max(1, int(self.width / min_width))
        )
        self.panel_width = self.width / (1 + max(column for _, column in slots)) - 0.65
        titles = [wrap_text(title, self.panel_width) for title in titles]
        plot_height = min(self.panel_width, 3.2) * aspect + extra_height
        return self._add_panels(
            titles, slots, plot_height + max(map(measure_height, titles)) + 0.55
        )

    def create_row_panels(
        self,
        row_labels: Sequence[str],
        titles: Sequence[str],
        *,
        min_row_height: float = LINE_HEIGHT,
        caption: str = "",
    ) -> list[Axes]:
        """Return a panel for each of `titles`, with `row_labels` at y = 0, 1, 2, ... from the top.

        Rows are at least `min_row_height` high, and `caption` is drawn below the panels.
        """
        if len(row_labels) > MAX_ROWS:
            raise StudyError(
                f"The figure needs {len(row_labels)} rows, and the limit is {MAX_ROWS}. "
                f"{_SELECTION_HINT}"
            )
        row_labels = [wrap_text(label, 0.38 * self.width) for label in row_labels]
        remaining_width = self.width - max(map(measure_width, row_labels)) - 0.15
        min_width = max(0.9, max(map(measure_longest_word, titles)) + 0.21)
        column_count = max(1, min(len(titles), int(remaining_width / min_width)))
        self.panel_width = remaining_width / column_count - 0.2
        titles = [wrap_text(title, self.panel_width) for title in titles]
        row_height = max(min_row_height, *map(measure_height, row_labels)) + 0.03
        plot_height = max(len(row_labels) * row_height, 0.5)
        slots = [divmod(index, column_count) for index in range(len(titles))]
        panel_height = plot_height + max(map(measure_height, titles)) + 0.7
        panels = self._add_panels(titles, slots, panel_height)
        if caption:
            caption = wrap_text(caption, self.width - 0.2)
            self.figure.supxlabel(caption, fontsize=FONT_SIZE)
            self.add_height(measure_height(caption))
        for index, axes in enumerate(panels):
            tick_labels = [] if index % column_count else row_labels
            axes.set_yticks(range(len(tick_labels)), tick_labels)
            axes.set_ylim(len(row_labels) - 0.5, -0.5)
            axes.tick_params(axis="y", length=0)
            axes.spines["left"].set_visible(False)
        return panels

    def add_height(self, inches: float) -> None:
        self.figure.set_figheight(self.figure.get_figheight() + inches)

    def set_axis_labels(self, axes: Axes, x: str = "", y: str = "") -> None:
        """Label the axes of the panel `axes` with `x` and `y`, wrapped to fit."""
        axes.set_xlabel(wrap_text(x, self.panel_width), fontsize=FONT_SIZE)
        y_label_length = max(0.7 * min(self.panel_width, 3.2), 1.0)
        axes.set_ylabel(wrap_text(y, y_label_length, 1.3 * y_label_length), fontsize=FONT_SIZE)

    def add_legend(self, handles: Mapping[str, Artist]) -> None:
        """Add a legend above the panels. `handles` maps each label to its artist."""
        labels = [wrap_text(label, self.width - 0.7) for label in handles]
        entry_width = max(map(measure_width, labels)) + 0.55
        column_count = max(1, min(len(labels), int(self.width / entry_width)))
        row_count = math.ceil(len(labels) / column_count)
        self.add_height(row_count * (max(map(measure_height, labels)) + 0.05) + 0.1)
        legend = self.figure.legend(
            list(handles.values()),
            [""] * len(labels),
            loc="outside upper center",
            ncols=column_count,
            frameon=False,
            fontsize=FONT_SIZE,
            columnspacing=1.2,
        )
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)  # `legend` would omit a label that starts with an underscore.

    def add_estimator_legend(
        self, estimators: Iterable[str], measures: Collection[str] = (), **overrides: Any
    ) -> None:
        """Add a legend of `estimators` in their styles with `overrides`, and of any alpha.

        Alpha is listed if one of the plotted `measures` is a rejection rate.
        """
        handles = self.create_legend_handles(estimators, **overrides)
        if any(measure in TEST_MEASURES for measure in measures):
            handles[self.format_alphas()] = Line2D([], [], **REFERENCE_STYLE)
        self.add_legend(handles)

    def add_colorbar(self, mesh: Any, panels: Sequence[Axes], label: str) -> Colorbar:
        """Add the colour scale of `mesh` above `panels`."""
        self.add_height(0.65)
        height = self.figure.get_figheight()
        colorbar = self.figure.colorbar(
            mesh, ax=panels, location="top", fraction=0.15 / height, pad=0.15 / height, aspect=30
        )
        colorbar.set_label(label, fontsize=FONT_SIZE)
        colorbar.locator = MaxNLocator(2 if self.width < 5 else 4, steps=[1, 2, 5, 10])
        colorbar.ax.tick_params(labelsize=FONT_SIZE)
        return colorbar

    def create_legend_handles(
        self, estimators: Iterable[str], **overrides: Any
    ) -> dict[str, Artist]:
        """Return a legend handle for each of `estimators`, with its style and `overrides`."""
        return {
            self.format_name(name): Line2D([], [], **self.get_style(name, **overrides))
            for name in estimators
        }

    def set_x_ticks(
        self, axes: Axes, ticks: Sequence[float], labels: Sequence[str], fractions: ArrayLike
    ) -> None:
        """Set the x `ticks` and `labels` of `axes`, rotating and then omitting labels that overlap.

        `fractions` are the ticks' coordinates as fractions of the panel's width.
        """
        centres = np.asarray(fractions) * self.panel_width * 0.85
        widths, gap = np.array([measure_width(label) for label in labels]), 0.04
        has_overlap = (np.diff(centres) < (widths[1:] + widths[:-1]) / 2 + gap).any()
        is_rotated = has_overlap and widths.max() > 2.5 * LINE_HEIGHT
        if is_rotated:
            labels = [wrap_text(label, 1.2) for label in labels]
            widths, gap = np.array([measure_height(label) for label in labels]), 0.0
        visible_indices = [0]
        for index in range(1, len(labels)):
            previous = visible_indices[-1]
            if centres[index] - centres[previous] >= (widths[index] + widths[previous]) / 2 + gap:
                visible_indices.append(index)
        axes.set_xticks(
            [ticks[index] for index in visible_indices],
            [labels[index] for index in visible_indices],
            rotation=90 if is_rotated else 0,
        )
        if is_rotated and axes.get_subplotspec().is_first_col():  # type: ignore[union-attr]
            self.add_height(max(map(measure_width, labels)))

    def _add_panels(
        self, titles: Sequence[str], slots: Sequence[tuple[int, int]], panel_height: float
    ) -> list[Axes]:
        """Add a panel of `panel_height` for each of `titles`, at its row and column in `slots`."""
        row_count, column_count = (1 + max(indices) for indices in zip(*slots, strict=True))
        self.figure.set_figheight(row_count * panel_height)
        grid, panels = self.figure.add_gridspec(row_count, column_count), []
        for title, slot in zip(titles, slots, strict=True):
            axes = self.figure.add_subplot(grid[slot])
            axes.set_title(title, fontsize=FONT_SIZE, pad=3)
            axes.tick_params(which="both", labelsize=FONT_SIZE, width=0.6, length=2.5)
            axes.spines[["top", "right"]].set_visible(False)
            axes.spines[:].set_linewidth(0.6)
            axes.xaxis.set_major_locator(NonOverlappingLocator())
            axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
            # The default formatter's offset text would overlap the title or the axis label.
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_formatter(format_tick)
            panels.append(axes)
        return panels
