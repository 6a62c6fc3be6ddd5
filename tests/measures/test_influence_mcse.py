"""Measures against SciPy, and their MCSEs against the jackknife and against repeated studies."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from recovery import summarise
from support import get_measure_row

#: Each is a function of the estimate, the truth, the SE and the reference's estimate.
SMOOTH_MEASURES = {
    "empirical_se": lambda x, t, s, r: np.std(x - t, ddof=1),
    "standardised_bias": lambda x, t, s, r: np.mean(x - t) / np.std(x - t, ddof=1),
    "model_se_error": lambda x, t, s, r: 100 * (np.sqrt(np.mean(s**2) / np.var(x - t, ddof=1)) - 1),
    "relative_precision": lambda x, t, s, r: 100 * (np.var(r - t) / np.var(x - t) - 1),
    "truth_correlation": lambda x, t, s, r: np.corrcoef(x, t)[0, 1],
    "truth_slope": lambda x, t, s, r: np.cov(x, t)[0, 1] / np.var(t, ddof=1),
    "posterior_contraction": lambda x, t, s, r: 1 - np.mean(s**2) / np.var(t, ddof=1),
}


@pytest.fixture(scope="module")
def skewed_study():
    rng, n = np.random.default_rng(0), 1000
    truth, error = rng.normal(size=n), rng.exponential(size=n)
    estimate = 0.7 * truth + error * (1 + abs(truth) / 3)
    se, reference = 0.3 + error / 4, estimate + rng.laplace(size=n)
    table = pd.DataFrame({"reference": reference, "x": estimate, "se": se, "truth": truth})
    summary = summarise(table, estimate=["reference", "x"], se=[None, "se"])
    return np.array([estimate, truth, se, reference]), summary


@pytest.mark.parametrize("name", SMOOTH_MEASURES)
def test_the_mcse_agrees_with_the_jackknife_for_skewed_errors(name, skewed_study):
    columns, summary = skewed_study
    n, function = columns.shape[1], SMOOTH_MEASURES[name]
    leave_one_out = [function(*np.delete(columns, index, axis=1)) for index in range(n)]
    row = get_measure_row(summary, name, estimator="x")
    assert row["value"] == pytest.approx(function(*columns), rel=1e-10)
    assert row["mcse"] == pytest.approx(np.std(leave_one_out) * np.sqrt(n - 1), rel=0.04)


def test_robust_measures_and_their_mcses_hold_for_cauchy_errors():
    errors = np.random.default_rng(0).standard_cauchy((400, 301))
    table = pd.DataFrame({"study": np.repeat(range(400), 301), "estimate": 2 + errors.ravel()})
    summary = summarise(table, truth=2, by="study")
    expected = {
        "median_bias": np.median(errors, axis=1),
        "robust_se": stats.iqr(errors, axis=1, scale="normal"),
    }
    for name, values in expected.items():
        rows = summary[summary["measure"] == name]
        np.testing.assert_allclose(rows["value"], values, atol=1e-12)
        assert rows["mcse"].mean() == pytest.approx(values.std(), rel=0.12)


def test_two_replications_have_a_positive_mcse_of_the_empirical_se():
    row = get_measure_row(summarise(pd.DataFrame({"estimate": [1.0, 2.0]})), "empirical_se")
    assert row["mcse"] > 0.3


def test_a_fixed_truth_has_no_correlation_and_a_constant_estimate_has_0():
    table = pd.DataFrame({"estimate": [1.0, 2.0, 4.0], "truth": [0.3, 0.1 + 0.2, 0.3], "se": 1.0})
    assert not summarise(table)["measure"].str.contains("truth_|contraction").any()
    summary = summarise(table.assign(estimate=0.1, truth=[1, 2, 4]))
    for name in ("truth_correlation", "truth_slope"):
        assert get_measure_row(summary, name)["value"] == pytest.approx(0, abs=1e-12)


def test_infinite_estimates_are_counted_and_enter_the_median():
    table = pd.DataFrame({"estimate": [1, 2, 3, np.inf, np.inf, np.nan]})
    summary = summarise(table.assign(status=["ok"] * 3 + ["boundary"] * 2 + ["error"]), truth=0)
    expected = {"bias": [2, 3], "median_bias": [3, 5], "infinite_rate": [0.4, 5]}
    for name, numbers in (expected | {"failure_rate": [1 / 6, 6]}).items():
        assert get_measure_row(summary, name)[["value", "n_used"]].tolist() == numbers
    assert "infinite_rate" not in summarise(table[:3], truth=0)["measure"].tolist()
