"""The legibility of figures: no text overlaps or is cut off, and names are escaped."""

from itertools import product

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

from recovery import figures

#: These need classes, curves, draws or several parameters.
SPECIAL_KINDS = ("confusion", "fitted_curves", "calibration", "error_correlations")
KINDS = [kind for kind in figures.KINDS if kind not in SPECIAL_KINDS]


def list_rendered_texts(figure):
    """Return each text that `figure` renders, with its bounding box."""
    rendered, renderer = {}, FigureCanvasAgg(figure).get_renderer()
    figure.draw_without_rendering()  # Like savefig, run the layout once before drawing.
    figure.set_layout_engine("none")
    draw = Text.draw

    def record_text(text, renderer):
        if text.get_visible() and text.get_text():
            rendered[id(text)] = text.get_text(), text.get_window_extent(renderer)
        draw(text, renderer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", record_text)
        figure.draw(renderer)
    return list(rendered.values())


def assert_legible(figure):
    texts, boxes = zip(*list_rendered_texts(figure), strict=True)
    x0, y0, x1, y1 = np.array([box.extents for box in boxes]).T + np.array([[1], [1], [-1], [-1]])
    overlaps = (x0[:, None] < x1) & (x0 < x1[:, None]) & (y0[:, None] < y1) & (y0 < y1[:, None])
    assert not [(texts[j], texts[k]) for j, k in np.argwhere(np.tril(overlaps, -1))]
    is_clipped = (x0 < 0) | (y0 < 0) | (x1 > figure.bbox.width) | (y1 > figure.bbox.height)
    assert not np.array(texts)[is_clipped].tolist()


@pytest.fixture(scope="module")
def large_results(store_estimates):
    names = [f"logit[class={k} vs 00]:Group[T.2]" for k in range(60)]
    cells = list(product(range(100, 2600, 100), ["normal", "heavy tails"]))
    return {
        "60 parameters": store_estimates(parameters=names, replications=8),
        "50 cells": store_estimates(cells=cells, replications=8),
    }


@pytest.mark.parametrize("design", ["60 parameters", "50 cells"])
@pytest.mark.parametrize(
    ("kind", "width"),
    [
        *product(["lollipop", "heat_map"], ["one", "two"]),
        *product(["curve", "statuses", "distributions"], ["two"]),
    ],
)
def test_no_labels_overlap(large_results, design, kind, width):
    assert_legible(getattr(figures, kind)(large_results[design], width=width))


@pytest.mark.parametrize("cells", [[(10, "u")], [(10, "u"), (20, "u"), (20, "$v")]], ids=len)
def test_every_kind_draws_a_single_cell_and_a_partial_grid_with_escaped_names(
    store_estimates, cells
):
    results = store_estimates(parameters=["$y$"], cells=cells, methods=["_a_b%", "$x"])
    for kind in KINDS:
        figure = getattr(figures, kind)(results, width="one")
        assert figure.get_figwidth() == 3.35
        assert_legible(figure)
        lines = {line for text, _ in list_rendered_texts(figure) for line in text.split("\n")}
        assert {"_a_b%", r"\$x"} <= lines
