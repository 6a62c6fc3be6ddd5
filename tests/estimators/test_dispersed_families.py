"""Negative binomial, zero-inflated and Beta rows, and logit thresholds, against dense grids."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from dense_laplace import integrate_by_laplace
from recovery import DataError
from recovery.estimators import MixedModel, compare
from recovery.estimators.families.rows import FAMILY_CODES
from recovery.estimators.integration.gauss_hermite import Quadrature
from recovery.generators import FromModel
from support import compute_jacobian

FORMULA = "y ~ x + (1 | id)"
TRUE_VALUES = {
    "negbin": {"log_size": 0.7},
    "zip": {"logit_zi": -1.0},
    "zinb": {"log_size": 1.0, "logit_zi": -1.0},
    "beta": {"log_precision": 2.0},
    "logit-thresholds": {"y.cut[0|1]": -1.0, "y.cut[1|2]": 0.5, "y.cut[2|3]": 2.0},
}
GRID = np.linspace(-8, 8, 321)


def build_model(kind, formula=FORMULA, **settings):
    return MixedModel(formula, **{"link" if "-" in kind else "family": kind}, **settings)


def compute_log_densities(kind, values, y, predictors):
    if kind == "beta":
        shapes = np.exp(values["log_precision"]) * special.expit([predictors, -predictors])
        return stats.beta.logpdf(y, *shapes)
    if kind == "logit-thresholds":
        cuts = np.array([-np.inf, *(values[key] for key in TRUE_VALUES[kind]), np.inf])
        lower, upper = (special.expit(cuts[y.astype(int) + k] - predictors) for k in (0, 1))
        return np.log(upper - lower)
    logs = stats.poisson.logpmf(y, means := np.exp(predictors))
    if "log_size" in values:
        size = np.exp(values["log_size"])
        logs = stats.nbinom.logpmf(y, size, size / (size + means))
    logit = values.get("logit_zi", -np.inf)
    return np.where(y == 0, np.logaddexp(logs, logit), logs) + special.log_expit(-logit)


def draw_outcomes(kind, predictors, rng):
    values = TRUE_VALUES.get(kind, {})
    if kind == "beta":
        return rng.beta(*np.exp(values["log_precision"]) * special.expit([predictors, -predictors]))
    if kind == "logit-thresholds":
        return np.searchsorted([*values.values()], rng.logistic(predictors))
    size = np.exp(values.get("log_size", 30))
    counts = rng.poisson(rng.gamma(size, np.exp(predictors) / size))
    return counts * (rng.logistic(size=counts.shape) > values.get("logit_zi", -np.inf))


def draw_data(kind, subject_count=40, intercept=1.0):
    rng, ids = np.random.default_rng(0), np.arange(6 * subject_count) // 6
    x, items = rng.normal(size=len(ids)), rng.integers(8, size=len(ids))
    latent = intercept + 0.5 * x + rng.normal(0, 0.7, subject_count)[ids]
    columns = {"id": ids, "x": x, "item": items, "latent": latent}
    return pd.DataFrame(columns | {"y": draw_outcomes(kind, latent, rng)})


def integrate_on_grid(logs, ids):
    """Return each subject's log-likelihood, given the rows' `logs` at `GRID`."""
    sums = pd.DataFrame(logs).groupby(np.asarray(ids)).sum().to_numpy()
    return special.logsumexp(sums + special.log_softmax(-(GRID**2) / 2), axis=1)


def compute_predictors(values, data):
    fixed = values.get("Intercept", 0) + values["x"] * data[["x"]].to_numpy()
    return fixed + values["var[Intercept|id]"] ** 0.5 * GRID


def assert_gradient_matches_differences(fit):
    likelihood = fit.solution.likelihood.refine(8)
    theta = fit.solution.optimum.theta + 0.05
    expected = compute_jacobian(lambda x: likelihood.evaluate(x)[0], theta, 1e-5)
    assert_allclose(likelihood.evaluate(theta)[1], expected, rtol=1e-5, atol=1e-4)
    assert_allclose(likelihood.compute_scores(theta).sum(axis=0), expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("kind", TRUE_VALUES)
def test_quadrature_matches_a_dense_grid(kind):
    fit = build_model(kind).fit(data := draw_data(kind))
    values, y = fit.params, data[["y"]].to_numpy()
    logs = compute_log_densities(kind, values, y, compute_predictors(values, data))
    assert fit.status == "ok"
    assert fit.llf == pytest.approx(integrate_on_grid(logs, data["id"]).sum(), abs=1e-4)
    assert_gradient_matches_differences(fit)

    predictors = (
        values.get("Intercept", 0) + values["x"] + values["var[Intercept|id]"] ** 0.5 * GRID
    )
    means = special.expit(predictors)
    if kind == "logit-thresholds":
        means = special.expit(predictors - values.filter(like="cut").to_numpy()[:, None]).sum(0)
    elif kind != "beta":
        factor = special.expit(-values.get("logit_zi", -np.inf))
        means = factor * np.exp(predictors)
        assert_allclose(fit.resid, data["y"] - factor * np.exp(fit.predict()), atol=1e-6)
    [mean] = fit.trajectories({"x": [1.0]}, draws=10)["mean"]
    assert mean == pytest.approx(means @ special.softmax(-(GRID**2) / 2), rel=1e-6)


@pytest.mark.parametrize("kind", TRUE_VALUES)
def test_the_laplace_approximation_matches_a_dense_one(kind):
    data = draw_data(kind, 20)
    fit = build_model(kind, f"{FORMULA} + (1 | item)").fit(data)
    values, y = fit.params, data[["y"]].to_numpy()
    columns = [
        pd.get_dummies(data[x]) * values[f"var[Intercept|{x}]"] ** 0.5 for x in ("id", "item")
    ]
    loglik, *_ = integrate_by_laplace(
        lambda points: compute_log_densities(kind, values, y, points),
        values.get("Intercept", 0) + values["x"] * data["x"].to_numpy(),
        np.hstack(columns),
    )
    assert fit.approximation == "laplace"
    assert fit.llf == pytest.approx(loglik, abs=1e-4)
    assert_gradient_matches_differences(fit)


@pytest.mark.parametrize("kind", TRUE_VALUES)
def test_from_model_draws_data_that_recover_its_parameters(kind):
    truth = {"x": 0.5, "var[Intercept|id]": 0.5} | TRUE_VALUES[kind]
    truth |= {} if "-" in kind else {"Intercept": 1.0}
    design = {"units": {"id": 300, "visit": 5}, "covariates": {"x": {"distribution": "norm"}}}
    sample = FromModel(model := build_model(kind), design, truth).draw(np.random.default_rng(0))
    fit = model.fit(sample.data)
    assert sample.truth == pytest.approx(truth)
    assert ((fit.params - pd.Series(truth)[fit.params.index]).abs() < 4 * fit.bse).all()


@pytest.mark.parametrize("row_count", [2, 8, 60])
@pytest.mark.parametrize("effect_count", [1, 2])
@pytest.mark.parametrize("kind", ["zip", "beta"])
def test_quadrature_includes_a_distant_second_mode(kind, effect_count, row_count):
    """At the prior's mode the rows are structural zeros or outliers, and at the other not."""
    predictor, y, data = (5.0, 0.0, [-0.02, 0.0]) if kind == "zip" else (9.0, 0.4, [0.4, 12.0])
    values = {"logit_zi": special.logit(0.02), "log_precision": np.log(12)}
    loadings = np.array([[1.0], [0.6, 0.8]][effect_count - 1])
    rows = np.tile([-predictor, *loadings, *data], (row_count, 1))
    quadrature = Quadrature(
        np.full(row_count, FAMILY_CODES[kind]), np.array([0, row_count]), rows, 1e-7
    )
    effects = np.linspace(-16, 8, 4801)
    logs = compute_log_densities(kind, values, np.array(y), predictor + effects)
    if kind == "beta":  # The kernel omits the terms that do not depend on the predictor.
        logs -= special.gammaln(12) + 2 * np.log(12) - np.log(0.4 * 0.6)
    expected = special.logsumexp(row_count * logs + stats.norm.logpdf(effects)) + np.log(0.005)
    assert quadrature(rows, 0)[0] == pytest.approx(expected, abs=1e-6)


def test_no_dispersion_and_no_inflation_are_boundaries_that_equal_the_poisson_fit():
    data = draw_data("poisson")
    data["y"] = (
        np.random.default_rng(0).binomial(40, np.exp(data["latent"]).clip(upper=30) / 40) // 2 + 2
    )
    poisson, zinb = (build_model(kind).fit(data) for kind in ("poisson", "zinb"))
    assert zinb.status == "boundary"
    assert zinb.llf == pytest.approx(poisson.llf, abs=1e-4)
    assert zinb.params[["log_size", "logit_zi"]].tolist() == [np.inf, -np.inf]
    assert zinb.bse["x"] == pytest.approx(poisson.bse["x"], rel=1e-3)
    limits = zinb.conf_int().loc[["log_size", "logit_zi"]].to_numpy()
    assert np.isfinite(limits).tolist() == [[True, False], [False, True]]


def test_compare_tests_a_dispersion_on_its_boundary():
    data = draw_data("negbin", 15, -0.5)
    poisson, negbin, inflated = (build_model(x).fit(data) for x in ("poisson", "negbin", "zip"))
    expected = stats.chi2.sf(2 * (negbin.llf - poisson.llf), 1) / 2
    assert compare(poisson, negbin)["p_value"].iloc[1] == pytest.approx(expected)
    assert (
        compare(inflated, build_model("negbin", "y ~ x + item + (1 | id)").fit(data))["p_value"]
        .isna()
        .all()
    )


@pytest.mark.parametrize("by", ["marker", "kind"])
def test_each_marker_or_level_has_its_own_dispersions(by):
    data, rng = draw_data("zinb"), np.random.default_rng(1)
    kinds = {"a": "zinb", "b": "beta", "c": "negbin"}
    data = data.drop(columns="y").assign(
        **{
            name: draw_outcomes(kind, data["latent"].to_numpy(), rng)
            for name, kind in kinds.items()
        }
    )
    family = {"by": by, "levels": kinds}
    if by == "marker":
        fit = MixedModel("a + b + c ~ x + (1 | id)", family=family).fit(data)
    else:
        long_data = data.melt(["id", "x"], [*kinds], "kind", "y")
        fit = MixedModel(FORMULA, family=family).fit(long_data)
    logs, predictors = 0, compute_predictors(fit.params, data)
    for name, kind in kinds.items():
        values = fit.params.filter(regex=rf"^{name}\.").rename(lambda key: key[2:])
        marker_predictors = values.get("intercept", 0) + values.get("slope", 1) * predictors
        logs += compute_log_densities(kind, values, data[[name]].to_numpy(), marker_predictors)
    assert fit.llf == pytest.approx(integrate_on_grid(logs, data["id"]).sum(), abs=1e-4)
    assert_gradient_matches_differences(fit)


def test_classes_share_the_dispersions():
    data = draw_data("zinb", intercept=np.repeat([0.5, 4.0], [150, 90]))
    fit = build_model("zinb", classes=2, starts=1).fit(data)
    by_class = []
    for label in (1, 2):
        values = {**fit.params, "Intercept": fit.params[f"Intercept[class={label}]"]}
        predictors = compute_predictors(values, data)
        logs = compute_log_densities("zinb", values, data[["y"]].to_numpy(), predictors)
        by_class.append(
            np.log(values[f"share[class={label}]"]) + integrate_on_grid(logs, data["id"])
        )
    assert fit.llf == pytest.approx(np.logaddexp(*by_class).sum(), abs=1e-4)
    assert_gradient_matches_differences(fit)


@pytest.mark.parametrize("kind", ["zinb", "logit-thresholds"])
def test_a_level_of_zeros_is_separated(kind):
    data = draw_data(kind).assign(z=lambda table: 1.0 * (table["item"] == 0))
    data["y"] *= data["z"] == 0
    fit = build_model(kind, "y ~ x + z + (1 | id)").fit(data)
    assert (fit.status, fit.params["z"]) == ("boundary", -np.inf)
    assert fit.llf == pytest.approx(build_model(kind).fit(data.query("z == 0")).llf, abs=1e-3)


@pytest.mark.parametrize("approximation", ["quadrature", "laplace"])
def test_large_zero_inflated_counts_separate_into_two_models(approximation):
    """Every zero is then structural."""
    data = draw_data("zip", 20, intercept=10)
    fit = build_model("zip", approximation=approximation).fit(data)
    assert fit.status == "ok"
    assert fit.params["logit_zi"] == pytest.approx(special.logit((data["y"] == 0).mean()), abs=1e-3)
    assert_allclose(fit.params[:3], build_model("poisson").fit(data.query("y > 0")).params, 1e-3)


def test_a_beta_outcome_must_be_inside_the_unit_interval():
    with pytest.raises(DataError, match=r"is 1 in row 2 .* strictly between 0 and 1"):
        build_model("beta", "y ~ 1").fit({"y": [0.5, 1.0, 0.2]})
