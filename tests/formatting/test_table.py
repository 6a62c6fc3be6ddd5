"""The layout of plain-text tables."""

import numpy as np
import pandas as pd

from recovery.contracts.text_table import align_columns
from recovery.estimators import MixedModel
from recovery.formatting.table import TextTable, format_table_lines


def test_labels_are_left_aligned_and_numbers_right_aligned():
    table = TextTable(["name", "n", "p"], [["a", "100", "0.5"], ["longer", "5", ""]], label_count=1)
    assert format_table_lines(table) == [
        "name      n    p",
        "------  ---  ---",
        "a       100  0.5",
        "longer    5",
    ]


def test_a_fit_summary_tabulates_every_statistic_of_a_smooth():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(size=100), "g": np.arange(100) % 10})
    data["y"] = np.sin(5 * data["x"]) + rng.normal(size=10)[data["g"]] + rng.normal(size=100)
    fit = MixedModel("y ~ s(x) + (1 | g)").fit(data)
    headings, row = fit.summary().splitlines()[-2:]
    edf, df, chi2, p_value = fit.smooths.loc["s(x)"]
    assert headings.split() == ["Smooths", *fit.smooths.columns]
    assert row.split() == ["s(x)", f"{edf:.2f}", f"{df:.0f}", f"{chi2:.1f}", f"{p_value:.3g}"]
    assert len(headings) == len(row)


def test_a_wide_character_occupies_two_columns():
    assert align_columns([["年齢", "1"], ["age", "22"]], label_count=1) == ["年齢   1", "age   22"]
