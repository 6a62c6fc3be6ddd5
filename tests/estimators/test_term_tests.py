"""Which terms have a joint test, and how they are named."""

import numpy as np
import pandas as pd
import pytest

from recovery import ModelError
from recovery.estimators import LatentClassModel, MixedModel


@pytest.fixture(scope="module")
def data():
    rng, group = np.random.default_rng(4), np.arange(96) // 8
    data = pd.DataFrame({"g": group, "x": np.tile(np.linspace(-2, 2, 12), 8)})
    data["a"] = np.array(list("pqr"))[group % 3]
    data["y"] = data["x"] ** 2 + rng.normal(size=12)[group] + rng.normal(size=96)
    return data


def test_a_smooth_is_not_tested_by_its_linear_part(data):
    fit = MixedModel("y ~ a + s(x) + (1 | g)").fit(data)
    assert fit.smooths.loc["s(x)", "p_value"] < 1e-10 < 0.05 < fit.pvalues["s(x).linear"]
    assert list(fit.test_terms().index) == ["Intercept", "a"]
    with pytest.raises(ModelError, match=r"fit\.smooths"):
        fit.test_contrast("s(x)")
    assert fit.test_contrast("s(x).linear").p_value == pytest.approx(fit.pvalues["s(x).linear"])


def test_a_link_is_not_a_term(data):
    assert list(MixedModel("y ~ a + (1 | g)", link="linear").fit(data).test_terms().index) == ["a"]


def test_a_term_can_differ_in_white_space_and_order(data):
    fit = MixedModel("y ~ a * poly(x, 2)").fit(data)
    assert fit.test_contrast("poly(x,2) : a") == fit.test_contrast("a:poly(x, 2)")


def test_one_contrast_equals_its_t_test_at_the_minimum_df():
    rng, group, df = np.random.default_rng(0), np.array([0, 0, 0, 1, 1, 1, 1]), []
    for _ in range(5):
        data = {"g": group, "x": rng.normal(size=7), "y": group + rng.normal(size=7)}
        fit = MixedModel("y ~ x + (1 | g)").fit(data)
        assert fit.test_contrast("Intercept").p_value == pytest.approx(fit.pvalues["Intercept"])
        df.append(fit.df["Intercept"])
    assert min(df) == 1


def test_a_membership_covariate_is_tested_without_the_intercept():
    rng = np.random.default_rng(0)
    is_member = rng.uniform(size=300) < 0.2
    data = {name: 4 * is_member + rng.normal(size=300) for name in "uv"}
    data["a"] = rng.choice(list("pqr"), 300)
    fit = LatentClassModel(dict.fromkeys("uv", "normal"), "a", classes=2).fit(data)
    tests, names = fit.test_terms(), [f"logit[class=2 vs 1]:a[T.{level}]" for level in "qr"]
    assert list(tests.index) == ["membership:Intercept", "membership:a"]
    values, covariance = fit.params[names], fit.cov_params().loc[names, names]
    expected = values @ np.linalg.solve(covariance, values) / 2
    assert tests.loc["membership:a", "statistic"] == pytest.approx(expected)
