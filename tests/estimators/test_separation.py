"""Separated discrete outcomes, against dense likelihoods and linear programmes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

from recovery.estimators import MixedModel
from recovery.estimators.core.cones import find_cone

BINOMIAL, POISSON, THRESHOLDS = (
    {"family": "binomial"},
    {"family": "poisson"},
    {"link": "thresholds"},
)
NODES, WEIGHTS = special.roots_hermitenorm(60)
CUTOFF = stats.chi2.ppf(0.95, 1) / 2


@pytest.fixture(scope="module")
def data():
    rng, (subject, visit) = np.random.default_rng(1), np.divmod(np.arange(180), 6)
    x, z, effect = *rng.normal(size=(2, 180)), rng.normal(size=30)[subject]
    latent = 0.5 * x + effect + rng.logistic(size=180)
    columns = {"id": subject, "x": x, "z": z, "a": np.array(list("abc"))[visit % 3]}
    return pd.DataFrame(columns).assign(
        arm=subject % 2,
        binary=(latent > 0) * 1,
        ordinal=np.digitize(latent, [-1, 1]),
        count=rng.poisson(np.exp(0.3 * x + 0.5 * effect)),
    )


def fit_model(formula, data, **settings):
    return MixedModel(formula, df_method="asymptotic", **settings).fit(data)


@pytest.mark.parametrize("seed", range(12))
def test_strict_constraints_match_a_linear_programme(seed):
    rng = np.random.default_rng(seed)
    constraints = rng.integers(-1, 2, (6 + seed, 5)) * 1.0
    constraints[:, 0] = np.abs(constraints[:, 0]) * (seed % 3 > 0) + constraints[:, 1] * (seed % 2)
    count = len(constraints)
    margins = optimize.linprog(
        np.append(np.zeros(5), -np.ones(count)),
        np.hstack([-constraints, np.eye(count)]),
        np.zeros(count),
        bounds=[(None, None)] * 5 + [(0, 1)] * count,
    ).x[5:]
    cone = find_cone(constraints)
    assert_array_equal(cone.is_strict if cone else False, margins > 0.5)
    if cone:
        assert_allclose((constraints @ cone.direction).clip(max=1), margins, atol=1e-8)


def test_one_row_decides_separation_in_a_large_sample():
    x = np.sort(np.random.default_rng(0).normal(size=5000))
    design, signs = np.column_stack([np.ones(5000), x]), np.repeat([-1, 1], 2500)
    assert find_cone(design * signs[:, None]).is_strict.all()
    signs[2501] = -1
    assert find_cone(design * signs[:, None]) is None


@pytest.mark.parametrize("random_term", ["", "+ (1 | id)"])
@pytest.mark.parametrize(
    ("outcome", "settings"), [("binary", BINOMIAL), ("count", POISSON), ("ordinal", THRESHOLDS)]
)
def test_other_parameters_match_the_fit_without_the_level(data, outcome, settings, random_term):
    data, formula = data.assign(y=data[outcome] * (data["a"] != "c")), f"y ~ x + a {random_term}"
    fit = fit_model(formula, data, **settings)
    expected = fit_model(formula, data[data["a"] != "c"], **settings)
    assert (fit.status, fit.message) == ("boundary", "Separation: no finite estimate of a[T.c].")
    assert fit.params["a[T.c]"] == fit.conf_int().loc["a[T.c]", 0] == -np.inf
    assert fit.llf == pytest.approx(expected.llf, abs=1e-3)
    assert_allclose(fit.params.drop("a[T.c]"), expected.params, atol=2e-3)
    assert_allclose(fit.bse.drop("a[T.c]"), expected.bse, rtol=5e-3)
    assert_allclose(fit.conf_int().drop("a[T.c]"), expected.conf_int(), rtol=5e-3, atol=5e-3)


def test_finite_limits_match_a_dense_profile(data):
    y = data["binary"] * (data["a"] != "a")
    fit = fit_model("y ~ a + (1 | id)", data.assign(y=y), **BINOMIAL)
    assert fit.params.iloc[:3].tolist() == [-np.inf, np.inf, np.inf]
    design = np.column_stack([np.ones(180), data["a"] == "b", data["a"] == "c"])
    signs = (2 * y.to_numpy() - 1)[:, None]

    def compute_loss(free, index, value):
        *fixed, sd = np.insert(free, index, value)
        terms = special.log_expit(signs * ((design @ fixed)[:, None] + sd * NODES))
        by_subject = terms.reshape(30, 6, -1).sum(axis=1)
        return fit.llf - special.logsumexp(by_subject, 1, WEIGHTS / WEIGHTS.sum()).sum()

    for index, side in enumerate([1, 0, 0]):
        limit, start = fit.conf_int().iloc[index, side], np.delete([-4.0, 4, 4, 1], index)
        loss = optimize.minimize(compute_loss, start, (index, limit)).fun
        assert loss == pytest.approx(CUTOFF, abs=5e-3)


def test_complete_separation_has_a_limit_that_matches_a_dense_profile(data):
    y = (data["x"] + data["z"] > 0.4) * 1
    fit = fit_model("y ~ x + z", data.assign(y=y), **BINOMIAL)
    assert fit.params.tolist() == [-np.inf, np.inf, np.inf]
    slope = fit.conf_int().loc["x", 0]
    x, z, signs = data["x"].to_numpy(), data["z"].to_numpy(), 2 * y.to_numpy() - 1
    result = optimize.minimize(
        lambda b: -special.log_expit(signs * (b[0] + slope * x + b[1] * z)).sum(), [0.0, slope]
    )
    assert result.fun == pytest.approx(CUTOFF, abs=5e-3)


def test_a_coefficient_of_either_sign_has_no_estimate(data):
    fit = fit_model("y ~ x + z + (1 | id)", data.assign(y=(data["x"] > 0.4) * 1), **BINOMIAL)
    assert fit.status == "boundary"
    assert_array_equal(fit.params, [-np.inf, np.inf, np.nan, np.nan])
    assert_array_equal(fit.conf_int().iloc[2:], [[-np.inf, np.inf], [0, np.inf]])


def test_a_threshold_can_diverge_with_a_covariate(data):
    y = data["binary"] + data["arm"]
    fit = fit_model("y ~ x + arm + (1 | id)", data.assign(y=y), **THRESHOLDS)
    expected = fit_model("binary ~ x + arm + (1 | id)", data, **THRESHOLDS)
    assert fit.message == "Separation: no finite estimate of arm, y.cut[1|2]."
    assert_allclose(fit.params.iloc[[0, 2, 3]], expected.params.drop("arm"), atol=2e-3)
    assert_allclose(fit.bse.iloc[[0, 2, 3]], expected.bse.drop("arm"), rtol=5e-3)


@pytest.mark.parametrize("settings", [BINOMIAL, THRESHOLDS])
def test_an_outcome_that_equals_a_covariate_is_separated(data, settings):
    fit = fit_model("y ~ arm + (1 | id)", data.assign(y=data["arm"]), **settings)
    assert (fit.status, fit.params["arm"]) == ("boundary", np.inf)


def test_a_saturated_count_model_is_not_an_exact_fit():
    fit = fit_model("y ~ a", {"a": ["p", "q"], "y": [10, 40]}, **POISSON)
    assert_allclose(fit.params, np.log([10, 4]), rtol=1e-4)
    assert_allclose(fit.bse, np.sqrt([1 / 10, 1 / 10 + 1 / 40]), rtol=1e-3)


def test_a_separated_item_has_no_loading(data):
    data = data.assign(y=data["binary"] * (data["a"] != "c"))
    fit = fit_model("y ~ 0 + a + (0 + f | id)", data, loadings={"f": {"by": "a"}}, **BINOMIAL)
    assert fit.message.endswith("of a[c]. The other rows do not identify f[c].")
    assert np.isfinite(fit.bse).tolist() == [True, True, False, True, False, True]
