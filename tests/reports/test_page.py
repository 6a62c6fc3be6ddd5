"""The HTML report and its figures."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from recovery.reports.page_figures import MeasurePanel, plot_measures


def test_the_report_opens_with_the_findings_and_follows_ademp(store_estimates):
    page = (store_estimates(replications=200).folder / "report.html").read_text()
    sections = ["is biased", ">Aims", ">Data", ">Estimands", ">Methods", ">Performance"]
    indices = [page.rindex(text) for text in sections]
    assert indices == sorted(indices)
    assert page.index("<img") < page.index('id="aims"')
    assert page.count("is biased") == page.count("shows no bias or under-coverage") == 1
    assert "recovery.summarise" in page or "recovery summarise" in page


def test_a_report_figure_plots_each_value_and_interval_in_the_row_of_its_cell():
    rows = pd.DataFrame(
        {
            "cell": [0, 0, 1],
            "estimator": ["A", "B", "A"],
            "bias": [0.1, -0.2, 0.3],
            "bias_mcse": [0.01, 0.02, 0.03],
            "bias_n": 50,
        }
    )
    cells = pd.DataFrame({"generator.n": [10, 20]})
    (axes,) = plot_measures([MeasurePanel("bias", [0])], rows, cells, ["A", "B"]).axes
    a_bars, a_points, b_bars, b_points, ideal = axes.lines
    assert_allclose(a_points.get_xydata(), [[0.1, 0.8], [0.3, 1.8]])
    assert_allclose(b_points.get_xydata(), [[-0.2, 1.2]])
    assert_allclose(a_bars.get_xdata(), [0.0804, 0.1196, np.nan, 0.2412, 0.3588, np.nan])
    assert_allclose(b_bars.get_xydata()[:2], [[-0.2392, 1.2], [-0.1608, 1.2]])
    assert list(ideal.get_xdata()) == [0, 0]
    ticks = [(label.get_position()[1], label.get_text()) for label in axes.get_yticklabels()]
    assert ticks == [(1, "n=10"), (2, "n=20")]
