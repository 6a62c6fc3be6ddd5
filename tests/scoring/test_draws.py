"""Fits that give draws, only p-values, or only infinite estimates."""

from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from stored_fits import score_estimates, store_fits

from recovery import Estimates, RecoveryError, Sample
from support import get_measure_row

RNG = np.random.default_rng(0)
A, B, C = RNG.normal([[1], [2], [4]], 0.3, (3, 199))


def get_ranks(record):
    return {name: value for name, key, value in record.scores if key == "draws_below_truth"}


def assert_row_summarises(row, draws, estimate=None):
    limits = np.quantile(draws, [0.025, 0.975], method="weibull")
    expected = [draws.mean() if estimate is None else estimate, draws.std(ddof=1), *limits]
    assert list(row[:4]) == pytest.approx(expected)


def test_draws_give_what_the_other_fields_omit():
    draws = pd.DataFrame({"a": A, "raw_b": B, "c": C})[:150]
    estimates = Estimates({"a": 9}, {"c": 7}, lower={"c": 0}, upper={"c": 8}, draws=draws)
    record = score_estimates(estimates, Sample(0, {"a": 1, "b": 2.2}), rename={"raw_b": "b"})
    assert_row_summarises(record.rows["a"], A[:150], estimate=9)
    assert_row_summarises(record.rows["b"], B[:150])
    assert record.rows["c"][1:4] == (7, 0, 8)
    assert get_ranks(record) == {"a": sum(A[:150] < 1), "b": sum(B[:150] < 2.2)}
    assert record.status == "ok"


def test_too_few_draws_for_the_level_give_infinite_limits():
    rows = [score_estimates(Estimates(draws={"a": A[:n]}), Sample(0)).rows["a"] for n in (38, 39)]
    assert [row[2:4] for row in rows] == [(-np.inf, np.inf), (A[:39].min(), A[:39].max())]


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        (np.ones((5, 2)), "must be a DataFrame"),
        ({"a": np.ones((4, 50))}, "chains concatenated"),
        ({"a": A, "b": B[:5]}, "same length"),
        ({"a": [1, np.nan, 2]}, "1 NaN among 3"),
    ],
)
def test_invalid_draws_are_refused(draws, message):
    with pytest.raises(RecoveryError, match=message):
        score_estimates(Estimates(draws=draws), Sample(0))


def test_a_derived_estimand_uses_the_joint_draws():
    sample, derived = Sample(0, {"a": 1, "b": 2}), {"product": "a * b"}
    for values, estimate in (({}, None), ({"a": 3, "b": 5}, 15)):
        estimates = Estimates(values, draws={"a": A, "b": 4 - 2 * A})
        record = score_estimates(estimates, sample, derived=derived)
        assert_row_summarises(record.rows["product"], A * (4 - 2 * A), estimate)
        assert get_ranks(record)["product"] == len(A)


@pytest.mark.parametrize("labels", list(permutations("xyz")))
def test_draws_follow_the_class_labels_and_the_reference_class(labels):
    classes, by_label = np.repeat([0, 1, 2], 4), dict(zip(labels, (A, B, C), strict=True))
    truth = {"m[class=0]": 1.1, "m[class=2]": 3.9, "d[class=1 vs 0]": 0.8, "d[class=2 vs 0]": 3.1}
    draws = {f"m[class={label}]": values for label, values in by_label.items()}
    draws |= {f"d[class={label} vs x]": by_label[label] - by_label["x"] for label in "yz"}
    estimates = Estimates(draws=draws, classes=np.array(labels)[classes])
    derived = {"gap": "`m[class=2]` - `m[class=0]`"}
    record = score_estimates(estimates, Sample(0, truth, classes), derived=derived)
    expected = dict(zip([*truth, "gap"], (A, C, B - A, C - A, C - A), strict=True))
    for name, values in expected.items():
        assert_row_summarises(record.rows[name], values)
        assert get_ranks(record)[name] == sum(values < record.truth[name])


class Variable:
    """The part of an xarray variable's interface that an ArviZ posterior is read through."""

    def __init__(self, values, **coordinates):
        self.values, self.dims, self._coordinates = values, list(coordinates), coordinates

    def __getitem__(self, dimension):
        return SimpleNamespace(values=self._coordinates[dimension])

    def transpose(self, *dimensions):
        return SimpleNamespace(values=self.values.transpose([*map(self.dims.index, dimensions)]))


def test_an_arviz_posterior_is_flattened_with_its_coordinates():
    values = np.stack([A[:198], B[:198]], axis=-1).reshape(2, 99, 2)
    beta = Variable(values, chain=range(2), draw=range(99), coefficient=["u", "v"])
    inference_data = SimpleNamespace(posterior=SimpleNamespace(data_vars={"beta": beta}))
    rows = score_estimates(Estimates(draws=inference_data), Sample(0)).rows
    assert list(rows) == ["beta[u]", "beta[v]"]
    assert_row_summarises(rows["beta[v]"], B[:198])


def test_ranks_are_uniform_with_ties_and_varying_draw_counts(tmp_path):
    def draw(rng):
        return Sample(None, {"k": float(rng.binomial(2, 0.3))})

    estimators = {
        "exact": lambda _, rng: Estimates(draws={"k": rng.binomial(2, 0.3, rng.integers(2, 9))}),
        "shifted": lambda _, rng: Estimates(draws={"k": rng.binomial(2, 0.5, rng.integers(2, 9))}),
    }
    results = store_fits(tmp_path, draw, estimators, 600)
    exact, shifted = results.test_rank_uniformity().itertuples()
    assert (exact.p_value > 0.01, shifted.p_value < 1e-6) == (True, True)
    distance = get_measure_row(results.summary(), "rank_distance", estimator="shifted")["value"]
    assert distance == shifted.distance
    estimates = results.estimates
    assert estimates["rank"].between(0, estimates["draw_count"]).all()
    assert results.scores.empty


@pytest.mark.parametrize(
    ("estimates", "status"),
    [
        (Estimates(p_values={"a": 0.2}), "ok"),
        (Estimates(p_values={"a": np.nan}), "error"),
        (Estimates({"a": np.nan}, p_values={"a": 1.0}), "error"),
        (Estimates({"a": np.inf}, status="boundary"), "boundary"),
        (Estimates({"a": np.inf}), "error"),
        (Estimates(draws={"a": [np.nan] * 3}, status="not_converged"), "not_converged"),
    ],
)
def test_the_status_of_a_fit_without_a_finite_estimate(estimates, status):
    assert score_estimates(estimates, Sample(0, {"a": 0})).status == status
