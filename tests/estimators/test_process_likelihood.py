"""Extended mixed models against dense likelihoods, numerical derivatives and statsmodels."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats

import dense_process as dense
from recovery.estimators import MixedModel
from recovery.generators import Cohort, LatentCovariates
from support import compute_hessian, compute_jacobian

SLOPES, INTERCEPTS = "y ~ t + x + (t | id)", "y ~ t + x + (1 | id)"
TWO_CLASSES = {"n": 2, "mixture": "t", "membership": "x"}
CLASSES = {"shares": [0.6, 0.4], "intercepts": [0, 5], "slopes": [0.6, -0.3], "scales": [0.6, 1]}
MARKERS = {"a": {"effect_sd": 0.6}, "b": {"effect_sd": 0.6}, "c": {"link": "linear"}}
CONTINUOUS = {
    "linear link": (SLOPES, {"link": "linear", "noise_by": "x"}, {}),
    "beta": (SLOPES, {"link": "beta"}, {"rounded": True, "floor": 0}),
    "splines, bm": (INTERCEPTS, {"link": "4-quant-splines", "process": "bm(t)"}, {}),
    "ar": (INTERCEPTS, {"process": "ar(t)", "noise_by": "x"}, {"process": {"var": 2, "rate": 1}}),
    "classes": (
        SLOPES,
        {"link": "splines", "classes": TWO_CLASSES | {"scaled": True}},
        {"classes": CLASSES},
    ),
    "classes alone": ("y ~ t + x", {"classes": TWO_CLASSES, "subject": "id"}, {"classes": CLASSES}),
    "markers": (
        "a + b + c ~ t + x + (t | id)",
        {"link": ["3-quant-splines", "linear", "beta"], "marker_effects": True, "process": "bm(t)"}
        | {"classes": 2},
        {"markers": MARKERS, "classes": CLASSES, "process": {"var": 0.5}},
    ),
}


def draw_cohort(seed=0, n=80, **settings):
    data = Cohort(n=n, **settings).draw(np.random.default_rng(seed)).data
    return data.rename(columns={"age65": "t", "male": "x"}).sample(frac=1, random_state=0)


def assert_scores_match_differences(fit, atol):
    likelihood, rng = fit.solution.likelihood.refine(4), np.random.default_rng(0)
    theta = fit.solution.optimum.theta + rng.normal(0, 0.03, fit.n_params)
    numeric = compute_jacobian(lambda x: np.array([likelihood.evaluate(x)[0]]), theta, 1e-5)[0]
    assert_allclose(likelihood.evaluate(theta)[1], numeric, atol=atol, rtol=1e-5)
    assert_allclose(likelihood.compute_scores(theta).sum(axis=0), numeric, atol=atol, rtol=1e-5)


@pytest.mark.parametrize("case", CONTINUOUS)
def test_continuous_outcomes_match_the_dense_likelihood(case):
    formula, settings, design = CONTINUOUS[case]
    data = draw_cohort(**design)
    fit = MixedModel(formula, starts=2, **settings).fit(data)
    names = list(design.get("markers", ["y"]))
    long = data.melt(["id", "t", "x"], names, "marker", "value").rename(columns={"value": "y"})
    by = settings.get("noise_by", "marker" if len(names) > 1 else None)
    classes = getattr(fit, "classes", [1])
    assert fit.status in ("ok", "boundary")
    assert fit.llf == pytest.approx(
        dense.compute_gaussian_loglik(fit.params, long, fit.knots, classes, by), abs=1e-5
    )
    assert_scores_match_differences(fit, 1e-5)


def test_standard_errors_match_the_dense_hessian():
    data = draw_cohort(n=50, process={"var": 1}).assign(marker="y")
    fit = MixedModel(INTERCEPTS, link="2-equi-splines", process="bm(t)").fit(data)
    params = fit.params[fit.params != 0]

    def compute_loglik(values):
        return np.array(
            [
                dense.compute_gaussian_loglik(
                    fit.params.add(values - params, fill_value=0), data, fit.knots
                )
            ]
        )

    information = -compute_hessian(
        lambda x: compute_loglik(x)[0], params.to_numpy(), 0.01 * fit.bse[params.index].to_numpy()
    )
    assert_allclose(fit.bse[params.index], np.linalg.inv(information).diagonal() ** 0.5, rtol=0.005)


def test_thresholds_match_the_likelihood_and_effects_of_a_fine_grid():
    data = draw_cohort(link="thresholds", covariance=[[3, -0.3], [-0.3, 0.5]])
    fit = MixedModel(SLOPES, link="thresholds").fit(data)
    [(means, covariance, _)] = dense.generate_class_moments(fit.params, data, [1])
    cholesky_factor, y = np.linalg.cholesky(covariance), data["y"].to_numpy()
    cuts, z = (
        np.array([-np.inf, *fit.params.filter(like="cut"), np.inf]),
        np.c_[y * 0 + 1, data["t"]],
    )

    def compute_row_logs(nodes):
        latent = means[:, None] + z @ cholesky_factor @ nodes.T
        probabilities = special.ndtr(cuts[y + 1, None] - latent) - special.ndtr(
            cuts[y, None] - latent
        )
        return np.log(probabilities + 1e-300)

    logliks, effects = dense.integrate_on_grid(compute_row_logs, data["id"].to_numpy() - 1, 2)
    assert fit.llf == pytest.approx(logliks.sum(), abs=2e-4)
    assert_allclose(fit.random_effects, effects @ cholesky_factor.T, atol=1e-3)
    assert_scores_match_differences(fit, 2e-3)


def test_mixed_families_with_loadings_match_the_likelihood_of_a_fine_grid():
    rng = np.random.default_rng(0)
    data = LatentCovariates(n=150, measurement_loadings=[1, 1, 1]).draw(rng).data
    item, groups = data["type"].cat.codes.to_numpy(), data["id"].to_numpy() - 1
    latent = rng.normal(size=150)[groups]
    outcomes = [
        rng.binomial(5, special.expit(latent)),
        1e4 + 1e3 * rng.normal(latent),
        rng.poisson(np.exp(1 - 0.5 * latent)),
        rng.normal(0.5 * latent, 0.4),
    ]
    data = data.assign(y=np.choose(item, outcomes), item=item, n=5)
    family = {"by": "item", "levels": {0: "binomial", 2: "poisson"}}
    settings = {"family": family, "trials": "n", "noise_by": "item"}
    fit = MixedModel("y ~ 0 + C(item) + (0 + f | id)", {"f": {"by": "item"}}, **settings).fit(data)
    params, y = fit.params, data["y"].to_numpy()[:, None]

    def compute_row_logs(nodes):
        loadings = np.append(1, params[["f[1]", "f[2]", "f[3]"]]) * params["var[f|id]"] ** 0.5
        eta = params.to_numpy()[item, None] + loadings[item, None] * nodes.T
        logs = stats.binom.logpmf(y, 5, special.expit(eta))
        logs[item == 2] = stats.poisson.logpmf(y[item == 2], np.exp(eta[item == 2]))
        for k in (1, 3):
            sd = params[f"var[residual:{k}]"] ** 0.5
            logs[item == k] = stats.norm.logpdf(y[item == k], eta[item == k], sd)
        return logs

    assert fit.status == "ok"
    assert fit.llf == pytest.approx(
        dense.integrate_on_grid(compute_row_logs, groups, 1, 201)[0].sum(), abs=2e-4
    )
    assert abs(params["f[1]"] - 1e3) < 4 * fit.bse["f[1]"]
    assert_scores_match_differences(fit, 2e-3)


@pytest.mark.parametrize(("family", "peer"), [("poisson", smf.poisson), ("binomial", smf.logit)])
def test_without_effects_a_family_is_a_glm(family, peer):
    data = draw_cohort(rounded=True, floor=0)
    data["y"] = data["y"] if family == "poisson" else (data["y"] > 6).astype(int)
    fit, peer_fit = (
        MixedModel("y ~ t + x", family=family).fit(data),
        peer("y ~ t + x", data).fit(disp=0),
    )
    assert fit.llf == pytest.approx(peer_fit.llf)
    assert_allclose([fit.params, fit.bse], [peer_fit.params, peer_fit.bse], rtol=1e-4)
    assert_allclose(fit.trajectories(data, draws=0)["mean"], peer_fit.predict(data), rtol=1e-5)
    assert_allclose(fit.resid, peer_fit.resid_response, atol=1e-4)


def test_the_discrete_likelihood_is_that_of_rounding():
    data = draw_cohort(rounded=True, floor=0, ceiling=30)
    fit = MixedModel(INTERCEPTS, link="linear").fit(data)
    [(means, covariance, _)], y = (
        dense.generate_class_moments(fit.params, data, [1]),
        data["y"].to_numpy(),
    )
    bounds = np.where(y == y.min(), -np.inf, y - 0.5), np.where(y == y.max(), np.inf, y + 0.5)
    low, high = (dense.evaluate_link(fit.params, "y", bound)[0][:, None] for bound in bounds)

    def compute_row_logs(nodes):
        latent = means[:, None] + covariance[0, 0] ** 0.5 * nodes.T
        return np.log(special.ndtr(high - latent) - special.ndtr(low - latent) + 1e-300)

    exact = dense.integrate_on_grid(compute_row_logs, data["id"].to_numpy() - 1, 1, 201)[0].sum()
    measures = fit.discrete()
    assert measures.llf == pytest.approx(exact, abs=1e-3)
    assert measures.uacv == pytest.approx(measures.aic / 2 / 80, abs=0.05)


def test_a_large_effect_variance_is_integrated_accurately():
    rng, groups = np.random.default_rng(0), np.arange(750) // 5
    x = rng.normal(size=750)
    y = (rng.logistic(2 * x + 20 * rng.normal(size=150)[groups]) > 0).astype(int)
    fit = MixedModel("y ~ x + (1 | id)", family="binomial").fit({"y": y, "x": x, "id": groups})
    intercept, slope, variance = fit.params

    def compute_row_logs(nodes):
        eta = (intercept + slope * x)[:, None] + variance**0.5 * nodes.T
        return special.log_expit((2 * y[:, None] - 1) * eta)

    assert fit.status == "ok"
    assert fit.llf == pytest.approx(
        dense.integrate_on_grid(compute_row_logs, groups, 1, 3001)[0].sum(), abs=1e-3
    )
