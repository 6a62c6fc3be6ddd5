"""Discrete fits with large counts, dispersions near 0, separated smooths and failed evaluations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from recovery.estimators import MixedModel
from recovery.estimators.core.optimiser import start_optimisation, verify_maximum


@pytest.mark.parametrize("log_mean", [13, 16, 19])
def test_large_negative_binomial_counts_have_the_fit_of_their_gamma_limit(log_mean):
    rng, rows = np.random.default_rng(0), np.arange(120)
    data = {"subject": rows // 10, "item": rows % 10, "x": rng.normal(size=120)}
    effects = rng.normal(0, 0.6, 12)[data["subject"]] + rng.normal(0, 0.5, 10)[data["item"]]
    relative = rng.gamma(2, np.exp(0.5 * data["x"] + effects) / 2)
    model = MixedModel("y ~ x + (1 | subject) + (1 | item)", family="negbin")
    expected, fit = (model.fit(data | {"y": np.round(relative * np.exp(x))}) for x in (9, log_mean))
    assert fit.status == "ok"
    assert_allclose(fit.params.iloc[1:], expected.params.iloc[1:], atol=5e-3)
    assert_allclose(fit.bse, expected.bse, rtol=5e-3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("family", "name"), [("negbin", "log_size"), ("zip", "logit_zi")])
def test_an_imprecise_dispersion_has_profile_limits(family, name, seed):
    rng = np.random.default_rng(seed)
    y = rng.negative_binomial(15, 15 / 17, 200) * (rng.random(200) > 0.04)
    fit = MixedModel("y ~ 1", family=family, df_method="asymptotic").fit({"y": y})

    def compute_deviance(mean, value):
        if family == "negbin":
            masses = stats.nbinom.pmf(y, np.exp(value), 1 / (1 + mean / np.exp(value)))
        else:
            masses = special.expit(value) * (y == 0)
            masses += special.expit(-value) * stats.poisson.pmf(y, mean)
        return 2 * (fit.llf - np.log(masses).sum())

    poisson_deviance = 2 * (fit.llf - stats.poisson.logpmf(y, y.mean()).sum())
    limits, cutoff = fit.conf_int().loc[name].to_numpy(), stats.chi2.ppf(0.95, 1)
    assert np.isinf(limits).sum() == (poisson_deviance < cutoff)
    for limit in limits[np.isfinite(limits)]:
        profile = optimize.minimize_scalar(compute_deviance, bounds=(1, 4), args=(limit,))
        assert profile.fun == pytest.approx(cutoff, abs=0.01)


def test_the_boundary_message_names_a_dispersion_of_zero():
    fit = MixedModel("y ~ 1", family="zinb").fit({"y": [2, 3, 4] * 10})
    assert fit.message == "On the boundary: log_size, logit_zi."


def test_a_separated_smooth_has_no_wald_test():
    x = np.linspace(0, 1, 60)
    data = {"x": x, "y": (x > 0.5).astype(int), "id": np.arange(60) % 6}
    fit = MixedModel("y ~ s(x, k=4) + (1 | id)", family="binomial").fit(data)
    assert fit.params["s(x).linear"] == np.inf
    assert fit.smooths[["chi2", "p_value"]].isna().all(axis=None)


def test_a_hessian_from_failed_evaluations_does_not_verify_a_maximum():
    def evaluate(theta):
        return (-np.inf, np.zeros(2)) if theta[0] > 0 else (-theta @ theta / 2, -theta)

    state = start_optimisation(evaluate, np.zeros(2), np.eye(2))
    assert not verify_maximum(evaluate, state).converged
