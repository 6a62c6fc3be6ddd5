"""Censored and rounded outcomes. `test_feature_pairs` combines censoring with other features."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from dense_process import evaluate_link
from recovery import DataError, ModelError
from recovery.estimators import MixedModel, compare
from recovery.estimators.mixed.censoring import Censoring
from recovery.generators import FromModel
from support import compute_jacobian

FORMULA = "y ~ x + (1 | id)"
GRID = np.linspace(-8, 8, 321)


def draw_data(subject_count=50, noise_sd=2.0):
    rng, ids = np.random.default_rng(0), np.arange(5 * subject_count) // 5
    x = rng.normal(size=len(ids))
    y = rng.normal(4 + x + rng.normal(0, 2, subject_count)[ids], noise_sd)
    return pd.DataFrame({"id": ids, "x": x, "y": y})


def compute_dense_loglik(fit, data, lower=-np.inf, upper=np.inf, rounded=False):
    values, y = fit.params, data["y"].clip(lower, upper).to_numpy()
    means = values.get("Intercept", 0) + values["x"] * data[["x"]].to_numpy()
    errors = stats.norm(
        means + values["var[Intercept|id]"] ** 0.5 * GRID, values.get("var[residual]", 1) ** 0.5
    )
    (starts, slopes), (ends, _) = (
        evaluate_link(values, "y", y + shift * rounded, fit.knots.get("y")) for shift in (-0.5, 0.5)
    )
    densities = errors.pdf(starts[:, None]) * slopes[:, None]
    starts, ends = np.where(y == lower, -np.inf, starts), np.where(y == upper, np.inf, ends)
    probabilities = errors.cdf(ends[:, None]) - errors.cdf(starts[:, None])
    logs = np.log(np.where((starts == ends)[:, None], densities, probabilities) + 1e-300)
    sums = pd.DataFrame(logs).groupby(data["id"]).sum().to_numpy()
    return special.logsumexp(sums + special.log_softmax(-(GRID**2) / 2), axis=1).sum()


@pytest.mark.parametrize(
    ("link", "censoring"),
    [
        (None, {"lower": 2, "upper": 7}),
        (None, {"upper": 7, "rounded": True}),
        ("linear", {"lower": 2, "rounded": True}),
        ("beta", {"lower": 2, "upper": 7}),
        ("3-quant-splines", {"lower": 5}),
        ("3-quant-splines", {"lower": 0, "upper": 50, "rounded": True}),
    ],
)
def test_the_likelihood_and_the_means_match_a_dense_grid_and_the_simulator(link, censoring):
    data = draw_data().round({"y": 0 if "rounded" in censoring else 9})
    fit = MixedModel(FORMULA, link=link, censoring=censoring).fit(data)
    assert fit.status in ("ok", "boundary")
    assert fit.llf == pytest.approx(compute_dense_loglik(fit, data, **censoring), abs=1e-4)
    likelihood, theta = fit.solution.likelihood.refine(4), fit.solution.optimum.theta + 0.05
    expected = compute_jacobian(lambda x: likelihood.evaluate(x)[0], theta, 1e-5)
    assert_allclose(likelihood.evaluate(theta)[1], expected, rtol=1e-5, atol=1e-4)
    assert_allclose(likelihood.compute_scores(theta).sum(axis=0), expected, rtol=1e-5, atol=1e-4)

    sample = fit.simulator(data).draw(np.random.default_rng(0), 3000).data
    assert_allclose(sample["y"], Censoring(**censoring).record_outcomes(sample["y"].to_numpy()))
    means, by_subject = fit.trajectories(data, draws=2)["mean"], sample.groupby("id")["y"].mean()
    assert abs(means.mean() - by_subject.mean()) < 4 * stats.sem(by_subject)


@pytest.mark.parametrize("rounded", [False, True])
@pytest.mark.parametrize("sd", [0.2, 3.0, 25.0])
def test_normal_means_match_quantiles(sd, rounded):
    censoring, means = Censoring(lower=0, upper=30, rounded=rounded), np.array([-40, 0.3, 29, 90.0])
    quantiles = means[:, None] + sd * special.ndtri((np.arange(100_000) + 0.5) / 100_000)
    expected = censoring.record_outcomes(quantiles).mean(axis=1)
    assert_allclose(censoring.compute_normal_means(means, np.full(4, sd)), expected, atol=1e-3)


def test_a_limit_that_no_value_reaches_changes_nothing():
    data = draw_data(8)
    plain, censored = (MixedModel(FORMULA, censoring=x).fit(data) for x in (None, {"lower": -99}))
    assert_allclose(censored.conf_int(), plain.conf_int(), rtol=1e-3)
    assert censored.llf == pytest.approx(plain.llf)


@pytest.mark.parametrize("rounded", [False, True])
def test_slight_censoring_keeps_the_exact_limits_of_a_linear_model(rounded):
    """The error variance is estimated, so the limits have a t quantile on 8 degrees of freedom."""
    data = draw_data(2).assign(y=lambda table: (100 * table["y"]).round())
    censoring = {"rounded": True} if rounded else {"lower": data["y"].min()}
    plain, censored = (MixedModel("y ~ x", censoring=x).fit(data) for x in (None, censoring))
    ratios = [np.ptp(fit.conf_int().loc["x"]) / fit.bse["x"] for fit in (plain, censored)]
    assert ratios[1] == pytest.approx(ratios[0], rel=0.01)


def test_a_small_error_variance_is_a_regular_maximum():
    data = draw_data(30, 0.05)
    assert MixedModel(FORMULA, censoring={"lower": 2}).fit(data).status == "ok"


@pytest.mark.parametrize("link", [None, "3-equi-splines"])
def test_a_level_that_is_always_censored_is_separated(link):
    data = draw_data().assign(z=lambda table: 1.0 * (table["id"] < 5))
    data["y"] *= data["z"] == 0
    fit, reduced = (
        MixedModel(formula, link=link, censoring={"lower": 1}).fit(table)
        for formula, table in [(f"{FORMULA} + z", data), (FORMULA, data.query("z == 0"))]
    )
    assert (fit.status, fit.params["z"]) == ("boundary", -np.inf)
    assert fit.llf == pytest.approx(reduced.llf, abs=1e-3)
    assert np.isfinite(fit.conf_int().loc["z"]).tolist() == [False, True]


@pytest.mark.parametrize("censoring", [{"lower": 9, "upper": 12.5}, {"upper": 11, "rounded": True}])
def test_from_model_draws_censored_data_that_recover_its_parameters(censoring):
    truth = {"Intercept": 10, "x": 0.5, "var[Intercept|id]": 1, "var[residual]": 2}
    design = {"units": {"id": 300, "visit": 4}, "covariates": {"x": {"distribution": "norm"}}}
    model = MixedModel(FORMULA, censoring=censoring)
    data = FromModel(model, design, truth).draw(np.random.default_rng(0)).data
    fit = model.fit(data)
    assert data["y"].max() == censoring["upper"]
    assert ((fit.params - pd.Series(truth)).abs() < 4 * fit.bse).all()


def test_compare_needs_the_same_censored_rows():
    data = draw_data(20)
    smaller, larger = (
        MixedModel(formula, censoring={"lower": 2}).fit(data)
        for formula in ("y ~ (1 | id)", FORMULA)
    )
    assert compare(smaller, larger)["p_value"].iloc[1] < 0.01
    with pytest.raises(ModelError, match="a density where the other has a probability"):
        compare(MixedModel(FORMULA).fit(data), larger)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"censoring": {"lower": 3, "upper": 3}}, ModelError, "lower must be below"),
        ({"censoring": {"lower": 0.5, "rounded": True}}, ModelError, "must be whole numbers"),
        ({"censoring": {"floor": 0}}, ModelError, "floor"),
        ({"censoring": {"z": {"lower": 0}}}, ModelError, "z"),
        ({"censoring": {"lower": 0}, "df_method": "satterthwaite"}, ModelError, "censoring"),
        ({"censoring": {"rounded": True}}, DataError, "needs whole numbers, and y has"),
        ({"censoring": {"lower": 99}}, DataError, "Every value of y is censored"),
    ],
)
def test_invalid_censoring_is_refused(settings, error, message):
    with pytest.raises(error, match=message):
        MixedModel(FORMULA, **settings).fit(draw_data(10))
