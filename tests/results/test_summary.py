"""The rows that a summary includes, and how it pairs them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from estimate_tables import generate_estimates
from recovery import summarise
from support import get_measure_row


def test_methods_are_paired_by_replication_in_any_row_order():
    table = generate_estimates().drop([3, 4, 250])
    shuffled = summarise(table.sample(frac=1, random_state=0))
    pd.testing.assert_frame_equal(shuffled, summarise(table), rtol=1e-12)
    assert get_measure_row(shuffled, "relative_precision", estimator="B")["n_used"] == 197


def test_each_measure_counts_only_its_usable_rows():
    table = generate_estimates().assign(status="ok")
    table.loc[0:4, "se"] = np.nan
    table.loc[5:6, "estimate"] = np.nan, np.inf
    table.loc[7, "status"], table.loc[8, "status"] = "not_converged", "boundary"

    def list_denominators(estimator, **options):
        summary = summarise(table, **options)
        names = ("bias", "coverage", "failure_rate")
        return [get_measure_row(summary, name, estimator=estimator)["n_used"] for name in names]

    assert list_denominators("A") == list_denominators("B", common=True) == [197, 192, 200]
    assert list_denominators("B") == [200, 200, 200]
    assert get_measure_row(summarise(table), "failure_rate", estimator="A")["value"] == 3 / 200


def test_degrees_of_freedom_apply_to_coverage_and_rejection():
    t = np.random.default_rng(0).standard_t(3, 5000)
    summary = summarise(pd.DataFrame({"estimate": t, "se": 1.0, "nu": 3}), truth=0, df="nu")
    rejection_rate = np.mean(abs(t) > stats.t.ppf(0.975, 3))
    assert get_measure_row(summary, "rejection")["value"] == rejection_rate
    assert get_measure_row(summary, "coverage")["value"] == pytest.approx(1 - rejection_rate)


def test_cells_are_summarised_separately():
    parts = {n: generate_estimates(n, seed=n) for n in (30, 50)}
    combined = summarise(pd.concat(part.assign(n=n) for n, part in parts.items()), by="n")
    for n, part in parts.items():
        assert_allclose(combined.loc[combined["n"] == n, "value"], summarise(part)["value"])


def test_an_infinite_estimate_counts_for_coverage_and_not_for_bias(project):
    project.append(
        "mine.py",
        """
        def first(data):
            value = float("inf") if data[0] > 0 else 1.0
            limits = {"lower": {"mu": -1 if data[0] > 0 else 0.5}, "upper": {"mu": value}}
            return recovery.Estimates({"mu": value, "b": 1}, **limits, status="boundary")
        """,
    )
    results = project.run()
    infinite_count = np.isinf(results.estimates["estimate"]).sum()
    where = {"estimator": "first", "parameter": "mu"}
    for summary in (results.summary(), results.summary(common=True)):
        assert get_measure_row(summary, "bias", **where)[["value", "n_used"]].tolist() == [
            1,
            20 - infinite_count,
        ]
        assert get_measure_row(summary, "coverage", **where)[["value", "n_used"]].tolist() == [
            infinite_count / 20,
            20,
        ]
    assert (
        f"infinite estimate in {infinite_count} fits"
        in (results.folder / "report.html").read_text()
    )
