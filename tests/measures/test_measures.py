"""Measures against their formulas, computed one group at a time."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from estimate_tables import generate_estimates
from recovery import summarise
from support import get_measure_row

Z = stats.norm.ppf(0.975)


def compute_mean(values):
    return values.mean(), values.std(ddof=1) / np.sqrt(len(values))


def compute_rate(is_success):
    return is_success.mean(), np.sqrt(is_success.mean() * (1 - is_success.mean()) / len(is_success))


@pytest.mark.parametrize("truth_varies", [False, True])
def test_every_measure_follows_its_formula(truth_varies):
    table = generate_estimates()
    if truth_varies:
        table[["estimate", "truth"]] += (1 + np.sin(table[["replication"]])).to_numpy()
    estimate, se, truth = (
        table.loc[table["method"] == "B", ["estimate", "se", "truth"]].to_numpy().T
    )
    reference_errors = table.query("method == 'A'").eval("estimate - truth").to_numpy()
    n, error = len(estimate), estimate - truth
    empirical_se = error.std(ddof=1)
    model_se = np.sqrt(np.mean(se**2))
    se_squared_variance = np.var(se**2, ddof=1)
    ratio = reference_errors.var(ddof=1) / empirical_se**2
    correlation = np.corrcoef(error, reference_errors)[0, 1]
    mse, mse_mcse = compute_mean(error**2)
    expected = {
        "mean": compute_mean(estimate),
        "bias": compute_mean(error),
        "relative_bias": compute_mean(error / truth),
        "standardised_bias": (
            error.mean() / empirical_se,
            np.sqrt(1 / n + (error.mean() / empirical_se) ** 2 / (2 * (n - 1))),
        ),
        "empirical_se": (empirical_se, empirical_se / np.sqrt(2 * (n - 1))),
        "mse": (mse, mse_mcse),
        "rmse": (np.sqrt(mse), mse_mcse / (2 * np.sqrt(mse))),
        "model_se": (model_se, np.sqrt(se_squared_variance / (4 * n * model_se**2))),
        "model_se_error": (
            100 * (model_se / empirical_se - 1),
            100
            * model_se
            / empirical_se
            * np.sqrt(se_squared_variance / (4 * n * model_se**4) + 1 / (2 * (n - 1))),
        ),
        "coverage": compute_rate(abs(error) <= Z * se),
        "bias_eliminated_coverage": compute_rate(abs(error - error.mean()) <= Z * se),
        "width": compute_mean(2 * Z * se),
        "rejection": compute_rate(abs(estimate) >= Z * se),
        "relative_precision": (
            100 * (ratio - 1),
            200 * ratio * np.sqrt((1 - correlation**2) / (n - 1)),
        ),
        "failure_rate": (0, 0),
    }
    summary = summarise(table, mcse="normal").query("estimator == 'B'").set_index("measure")
    summary = summary[summary.index.isin(expected)]
    assert list(summary.index) == list(expected)
    assert_allclose(summary[["value", "mcse"]], list(expected.values()), rtol=1e-12)
    assert (summary["n_used"] == n).all()


def test_explicit_limits_apply_to_both_coverage_measures():
    table = pd.DataFrame({"estimate": [1, 2, 6], "lower": [-1, 1, 5], "upper": [4, np.inf, 7]})
    summary = summarise(table, truth=0)
    assert get_measure_row(summary, "coverage")["value"] == pytest.approx(1 / 3)
    assert get_measure_row(summary, "bias_eliminated_coverage")["value"] == pytest.approx(2 / 3)
    assert np.isnan(get_measure_row(summary, "relative_bias")["value"])


def test_a_large_mean_causes_no_loss_of_precision():
    table = generate_estimates()
    shifted = table.assign(estimate=table["estimate"] + 1e8)
    empirical_ses = [
        get_measure_row(summarise(t), "empirical_se", estimator="A")["value"]
        for t in (table, shifted)
    ]
    assert empirical_ses[0] == pytest.approx(empirical_ses[1], rel=1e-7)
