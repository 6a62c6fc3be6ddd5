"""Marginal means, the decomposition of variance, and correlations between errors."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from stored_fits import store_fits

from recovery import Estimates, Sample
from recovery.results.across_cells import compute_marginal_means, decompose_variance

LABELS = pd.DataFrame(product([10, 20, 40], ["u", "v"]), columns=["n", "shape"])
VALUES = np.random.default_rng(0).normal(size=(3, 2))
ROWS = pd.DataFrame({"cell": range(6), "value": VALUES.ravel(), "mcse": 0.1}).assign(
    estimator="A", parameter="b", measure="bias"
)


def test_marginal_means_allow_for_cells_that_share_random_numbers():
    table = compute_marginal_means(ROWS, LABELS, streams=LABELS["n"].to_numpy())
    assert table["level"].tolist() == [10, 20, 40, "u", "v"]
    assert_allclose(table["value"], [*VALUES.mean(axis=1), *VALUES.mean(axis=0)])
    assert_allclose(table["mcse"], [0.1] * 3 + [0.1 / np.sqrt(3)] * 2)


def test_a_full_grid_has_the_classical_sums_of_squares():
    centred = VALUES - VALUES.mean()
    rows, columns = centred.mean(axis=1, keepdims=True), centred.mean(axis=0)
    sums = [2 * np.sum(rows**2), 3 * np.sum(columns**2), np.sum((centred - rows - columns) ** 2)]
    table = decompose_variance(ROWS, LABELS)
    assert table[["term", "df"]].to_numpy().tolist() == [["n", 2], ["shape", 1], ["n x shape", 2]]
    assert_allclose(table["proportion"], np.array(sums) / sum(sums))
    assert_allclose(table["noise_proportion"], table["df"] * 0.01 / sum(sums))


def test_an_incomplete_grid_is_decomposed_completely():
    table = decompose_variance(ROWS[1:], LABELS)
    assert (table["df"].tolist(), table["proportion"].sum()) == ([2, 1, 1], pytest.approx(1))


def test_error_correlations_use_errors_and_pairwise_replications(tmp_path):
    def draw(rng):
        truth = rng.normal(0, 10)
        return Sample(truth, {"a": truth, "b": truth, "fixed": 1.0})

    def fit(truth, rng):
        first, second = rng.multivariate_normal([0, 0], [[1, -0.6], [-0.6, 1]])
        b = truth + second if rng.random() < 0.8 else np.nan
        return Estimates({"a": truth + first, "b": b, "fixed": 1.0, "no_truth": first})

    results = store_fits(tmp_path, draw, {"A": fit}, 500)
    table = results.correlate_errors().set_index(["parameter", "other_parameter"])
    assert list(table.index) == list(product("ab", repeat=2))
    estimates = results.estimates.eval("error = estimate - truth")
    errors = estimates.pivot(index="replication", columns="parameter", values="error")
    row = table.loc["a", "b"]
    assert row["value"] == pytest.approx(errors["a"].corr(errors["b"]))
    assert row["n_used"] == errors["b"].count()
    assert row["mcse"] == pytest.approx((1 - 0.6**2) / np.sqrt(row["n_used"]), rel=0.2)
