"""Wide tables, several method columns, named truths and planned replications."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from estimate_tables import generate_estimates
from recovery import DataError, load, summarise
from recovery.cli import main
from support import get_measure_row

LONG = generate_estimates(20)
WIDE = LONG.pivot(index="replication", columns="method", values=["estimate", "se"])
WIDE = WIDE.set_axis(["A", "B", "se_A", "se_B"], axis=1).reset_index(drop=True)


def test_a_wide_table_equals_its_long_form():
    summary = summarise(WIDE, estimate=["A", "B"], se=["se_A", "se_B"], truth=0.5)
    pd.testing.assert_frame_equal(summary, summarise(LONG))


def test_named_truths_make_wide_columns_parameters(tmp_path):
    WIDE.to_csv(source := tmp_path / "wide.csv", index=False)
    options = ["--estimate", "A", "--estimate", "B", "--truth", "A=0.5", "--truth", "B=-1", "--out"]
    assert main(["summarise", str(source), *options, str(tmp_path / "out.csv")]) == 0
    rows = pd.read_csv(tmp_path / "out.csv").query("measure == 'bias'")
    assert rows["parameter"].tolist() == ["A", "B"]
    assert rows["value"].tolist() == pytest.approx([WIDE["A"].mean() - 0.5, WIDE["B"].mean() + 1])


def test_several_columns_name_a_method():
    table = pd.DataFrame({"model": list("AABB"), "reml": [True, False] * 2, "estimate": range(4)})
    rows = summarise(table, truth=0, method=["model", "reml"]).query("measure == 'bias'")
    expected = {"A, False": 1, "A, True": 0, "B, False": 3, "B, True": 2}
    assert dict(zip(rows["estimator"], rows["value"], strict=True)) == expected


@pytest.mark.parametrize("is_paired", [False, True])
def test_absent_fits_count_as_failures(is_paired):
    table = pd.concat([LONG[3:].assign(n=1), LONG[:20].assign(n=2)])
    table = pd.concat([table.assign(parameter=name) for name in "ab"])
    table = table if is_paired else table.drop(columns="replication")
    summary = summarise(table, by="n", replications=25)
    rates = summary.query("measure == 'failure_rate' and parameter == 'b'")
    assert rates["value"].tolist() == [8 / 25, 5 / 25, 5 / 25, 1]
    bias = get_measure_row(summary, "bias", n=1, estimator="A", parameter="a")["value"]
    assert bias == pytest.approx(np.mean(LONG["estimate"][3:20] - 0.5))


def test_a_stored_import_has_the_same_summary(tmp_path, monkeypatch):
    monkeypatch.setattr("recovery.reports.outputs.render_report", lambda *_: "")
    table = WIDE.assign(p=stats.norm.sf(WIDE["A"] / WIDE["se_A"]), status="boundary")
    table.loc[0, "A"], table.loc[1, "p"] = np.inf, np.nan
    long = pd.concat(
        [
            table.assign(method="estimator", estimate=table["A"], se=table["se_A"]),
            table.assign(method="test", p_value=table["p"]),
        ]
    )
    summary = summarise(long, truth=0, replications=25, report=tmp_path)
    pd.testing.assert_frame_equal(load(tmp_path).summary(), summary)
    assert get_measure_row(summary, "type_i_error", estimator="test")["n_used"] == 19
    assert get_measure_row(summary, "infinite_rate")["value"] == 1 / 20


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (WIDE, {"estimate": ["A", "B"], "se": "se_A"}, "se must list a column, or None, for each"),
        (WIDE, {"estimate": ["A", "A"]}, "each once"),
        (WIDE, {"estimate": ["A", "B"], "truth": {"A": 1}}, "no value for the parameter 'B'"),
        (WIDE, {"estimate": ["A"], "truth": {"A": 1, "C": 2}}, "truth names 'C'"),
        (WIDE, {}, "no column 'estimate'"),
        (LONG, {"replications": 19}, "a cell has 20"),
        (LONG, {"replications": 2.5}, "whole number"),
        (LONG, {"alpha": 0.01, "report": "out"}, "A report uses the defaults"),
    ],
)
def test_an_invalid_layout_is_refused(table, options, message):
    with pytest.raises(DataError, match=message):
        summarise(table, **options)
