"""MixedModel against a dense multivariate normal, written in the reported parameters."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.stats import chi2

from recovery.estimators import MixedModel
from recovery.generators import LatentCovariates
from support import compute_hessian, compute_jacobian

LATENT = "y ~ type + x:response + (0 + loading | id)"
INTERACTION = {"loading": {"by": "type", "interactions": {"response": "x"}}}


def generate_growth_data(seed, groups=30, sd=(1.0, 0.6)):
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(groups), rng.integers(1, 9, groups))
    x = rng.normal(size=len(group))
    u = rng.normal(size=(groups, 2)) @ [[1, 0.4], [0, 1]] * sd
    y = 2 + u[group, 0] + (0.5 + u[group, 1]) * x + rng.normal(0, 0.7, len(group))
    return pd.DataFrame({"id": group, "x": x, "y": y})


class DenseNormalModel:
    """`build_matrices(values)` returns X, beta, Z, G and the residual variance."""

    def __init__(self, data, names, build_matrices):
        self.y, self.names, self.build_matrices = data["y"].to_numpy(), names, build_matrices
        self.groups = list(data.groupby("id").indices.values())

    def generate_group_arrays(self, values):
        x, beta, z, g, noise = self.build_matrices(values)
        residual = self.y - x @ beta
        for rows in self.groups:
            covariance = z[rows] @ g @ z[rows].T + noise * np.eye(len(rows))
            yield x[rows], residual[rows], covariance, g @ z[rows].T

    def compute_group_logliks(self, values):
        return np.array(
            [
                -0.5 * (np.linalg.slogdet(2 * np.pi * v)[1] + r @ np.linalg.solve(v, r))
                for _, r, v, _ in self.generate_group_arrays(values)
            ]
        )

    def compute_loglik(self, values):
        return self.compute_group_logliks(values).sum()

    def compute_restricted_loglik(self, values):
        information = sum(
            x.T @ np.linalg.solve(v, x) for x, _, v, _ in self.generate_group_arrays(values)
        )
        return self.compute_loglik(values) - 0.5 * np.linalg.slogdet(information / (2 * np.pi))[1]

    def predict_effects(self, values):
        return np.array(
            [gz @ np.linalg.solve(v, r) for _, r, v, gz in self.generate_group_arrays(values)]
        )


def create_slopes_case(data=None):
    data = generate_growth_data(1) if data is None else data
    x = np.column_stack([np.ones(len(data)), data["x"]])
    names = ["Intercept", "x", "var[Intercept|id]", "cov[Intercept,x|id]", "var[x|id]"]
    dense = DenseNormalModel(
        data,
        [*names, "var[residual]"],
        lambda p: (x, p[:2], x, np.array([[p[2], p[3]], [p[3], p[4]]]), p[5]),
    )
    return data, {"formula": "y ~ x + (1 + x | id)"}, dense


def create_uncorrelated_case():
    data = generate_growth_data(2)
    x = np.column_stack([np.ones(len(data)), data["x"]])
    names = ["Intercept", "x", "var[Intercept|id]", "var[x|id]", "var[residual]"]
    dense = DenseNormalModel(data, names, lambda p: (x, p[:2], x, np.diag(p[2:4]), p[4]))
    return data, {"formula": "y ~ x + (1 + x || id)"}, dense


def create_latent_case():
    generator = LatentCovariates(n=40, noise_sd=0.4, repeats=2, response_sd=0.6, missing=0.1)
    data = generator.draw(np.random.default_rng(3)).data.dropna().reset_index(drop=True)
    first, second, response = pd.get_dummies(data["type"]).to_numpy(float).T
    xr = data["x"].to_numpy() * response
    x = np.column_stack([np.ones(len(data)), second, response, xr])

    def build_matrices(p):
        loading = first + p[4] * second + p[5] * response + p[6] * xr
        return x, p[:4], np.column_stack([loading, response]), np.diag(p[7:9]), p[9]

    settings = {"formula": f"{LATENT} + (0 + response | id)", "loadings": INTERACTION}
    return data, settings, DenseNormalModel(data, list(generator.compute_truth()), build_matrices)


def create_two_factor_case():
    """Return correlated factors, a loading fixed at 2, and a regression of one factor on x."""
    rng = np.random.default_rng(4)
    group, item = np.repeat(np.arange(60), 5), np.tile(np.arange(5), 60)
    x = rng.normal(size=60)[group]
    u = (rng.normal(size=(60, 2)) @ [[1, 0.5], [0, 1]])[group]

    def build_loadings(p):
        return np.array([[1, 0], [p[0], 0], [p[1], 0], [0, p[2]], [0, 2]])[item]

    z = build_loadings([0.8, -1.2, 1.5])
    y = 1 + 0.7 * z[:, 0] * x + (z * u).sum(axis=1) + rng.normal(0, 0.5, len(x))
    data = pd.DataFrame({"id": group, "item": np.array(list("abcde"))[item], "x": x, "y": y})

    def build_matrices(p):
        z = build_loadings(p[2:5])
        fixed = np.column_stack([np.ones(len(x)), z[:, 0] * x])
        return fixed, p[:2], z, np.array([[p[5], p[6]], [p[6], p[7]]]), p[8]

    names = ["Intercept", "f:x", "f[b]", "f[c]", "g[d]", "var[f|id]", "cov[f,g|id]", "var[g|id]"]
    settings = {
        "formula": "y ~ f:x + (0 + f + g | id)",
        "loadings": {
            "f": {"by": "item", "levels": ["a", "b", "c"]},
            "g": {"by": "item", "levels": ["d", "e"], "fixed": {"e": 2}},
        },
    }
    return data, settings, DenseNormalModel(data, [*names, "var[residual]"], build_matrices)


@pytest.mark.parametrize(
    "case",
    [create_slopes_case, create_uncorrelated_case, create_latent_case, create_two_factor_case],
)
def test_the_fit_matches_the_dense_maximum_covariance_and_effects(case):
    data, settings, dense = case()
    fit = MixedModel(**settings).fit(data)
    values, se = fit.params[dense.names].to_numpy(), fit.bse[dense.names].to_numpy()
    assert (fit.status, fit.n_params, fit.nobs) == ("ok", len(values), len(data))
    assert fit.llf == pytest.approx(dense.compute_loglik(values), abs=1e-8)

    scores = compute_jacobian(dense.compute_group_logliks, values, 1e-3 * se)
    assert_allclose(scores.sum(axis=0) * se, 0, atol=1e-4)
    covariance = np.linalg.inv(-compute_hessian(dense.compute_loglik, values, 1e-3 * se))
    actual = fit.cov_params().loc[dense.names, dense.names]
    assert_allclose(actual / np.outer(se, se), covariance / np.outer(se, se), atol=1e-3)
    assert_allclose(fit.random_effects, dense.predict_effects(values), atol=1e-8)

    sandwich = covariance @ scores.T @ scores @ covariance * len(scores) / (len(scores) - 1)
    robust = MixedModel(**settings, robust=True).fit(data)
    assert_allclose(robust.bse[dense.names], np.sqrt(sandwich.diagonal()), rtol=1e-3)


@pytest.mark.parametrize("case", [create_slopes_case, create_latent_case])
def test_reml_maximises_the_dense_restricted_likelihood(case):
    data, settings, dense = case()
    fit = MixedModel(**settings, reml=True).fit(data)
    values, se = fit.params[dense.names].to_numpy(), fit.bse[dense.names].to_numpy()
    assert fit.llf == pytest.approx(dense.compute_restricted_loglik(values), abs=1e-8)
    assert_allclose(
        compute_jacobian(dense.compute_restricted_loglik, values, 1e-3 * se) * se, 0, atol=1e-4
    )


@pytest.mark.parametrize("reml", [False, True])
def test_statsmodels_finds_the_same_maximum(reml):
    data = generate_growth_data(5, groups=80)
    fit = MixedModel("y ~ x + (x | id)", reml=reml).fit(data)
    peer = smf.mixedlm("y ~ x", data, groups="id", re_formula="~x").fit(reml=reml)
    assert fit.llf == pytest.approx(peer.llf, abs=1e-5)
    assert_allclose(fit.params[:2], peer.fe_params, atol=1e-4)
    assert_allclose(fit.bse[:2], peer.bse_fe, rtol=0.01)
    assert_allclose(fit.fittedvalues, peer.fittedvalues, atol=1e-3)


def test_a_model_without_random_terms_matches_least_squares():
    data = generate_growth_data(6)
    fit, peer = MixedModel("y ~ x", reml=True).fit(data), smf.ols("y ~ x", data).fit()
    assert_allclose(fit.params, [*peer.params, peer.scale], rtol=1e-6)
    assert_allclose(fit.bse[:2], peer.bse, rtol=1e-4)


def test_variances_and_correlations_have_log_and_fisher_z_intervals():
    fit = MixedModel("y ~ x + (x | id)", df_method="asymptotic").fit(
        generate_growth_data(7, groups=300)
    )
    limits, z = fit.conf_int(0.1), np.array([-1.6448536269514722, 1.6448536269514722])
    variance, se = fit.params["var[x|id]"], fit.bse["var[x|id]"]
    assert_allclose(limits.loc["var[x|id]"], variance * np.exp(z * se / variance))
    r, se = fit.params["corr[Intercept,x|id]"], fit.bse["corr[Intercept,x|id]"]
    fisher = np.tanh(np.arctanh(r) + z * se / (1 - r**2))
    assert_allclose(limits.loc["corr[Intercept,x|id]"], fisher)
    assert_allclose(limits.loc["x"], fit.params["x"] + z * fit.bse["x"])


def test_a_zero_variance_is_a_boundary_fit_with_a_profile_limit():
    rng = np.random.default_rng(8)
    noise = rng.normal(size=(20, 4))
    y = noise - 0.5 * noise.mean(axis=1, keepdims=True)  # Group means are underdispersed.
    data = pd.DataFrame({"id": np.repeat(np.arange(20), 4), "y": y.ravel()})
    fit = MixedModel("y ~ 1 + (1 | id)", df_method="asymptotic").fit(data)
    lower, upper = fit.conf_int().loc["var[Intercept|id]"]
    assert (fit.status, fit.params["var[Intercept|id]"], lower) == ("boundary", 0, 0)

    ones = np.ones((80, 1))
    dense = DenseNormalModel(
        data, [], lambda p: (ones, p[:1], ones, np.array([[upper]]), np.exp(p[1]))
    )
    profile = -minimize(lambda p: -dense.compute_loglik(p), [0.0, 0.0]).fun
    assert 2 * (fit.llf - profile) == pytest.approx(chi2.ppf(0.95, 1), abs=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_without_slope_variance_the_maximum_is_found_on_or_off_the_boundary(seed):
    data = generate_growth_data(seed, groups=15, sd=(1.0, 0.0))
    fit = MixedModel("y ~ x + (x | id)").fit(data)
    _, _, dense = create_slopes_case(data)

    def compute_deviance(p):
        return -dense.compute_loglik(
            [*p[:2], p[2] ** 2, p[2] * p[3], p[3] ** 2 + p[4] ** 2, np.exp(p[5])]
        )

    best = minimize(compute_deviance, [2, 0.5, 1, 0, 0.5, 0])
    singular = abs(best.x[4]) < 1e-3
    assert fit.llf == pytest.approx(-best.fun, abs=1e-5)
    assert fit.status == ("boundary" if singular else "ok")
    assert (abs(fit.params["corr[Intercept,x|id]"]) == pytest.approx(1)) == singular
    assert np.isfinite(fit.conf_int()).all(axis=None)


def test_a_small_variance_with_a_factor_is_not_estimated_as_zero():
    generator = LatentCovariates(repeats=2, response_sd=0.1)
    model = MixedModel(f"{LATENT} + (0 + response | id)", INTERACTION)
    for seed in range(10):
        fit = model.fit(generator.draw(np.random.default_rng(seed)).data)
        assert fit.params["var[response|id]"] == pytest.approx(0.01, abs=0.006)


def test_predictions_use_known_groups_and_the_mean_for_others():
    data, settings, _ = create_slopes_case()
    fit = MixedModel(**settings).fit(data)
    new = pd.DataFrame({"id": [3, 999, 3], "x": [2.0, 2.0, np.nan]}, index=list("abc"))
    mean = fit.params["Intercept"] + 2 * fit.params["x"]
    conditional_mean = mean + fit.random_effects.loc[3] @ [1, 2]
    assert_allclose(fit.predict(new), [conditional_mean, mean, np.nan])
    assert_allclose(fit.predict(new[["x"]]), [mean, mean, np.nan])
    assert_allclose(fit.resid, data["y"] - fit.predict(data))
    assert_allclose(fit.marginal_resid, data["y"] - fit.predict(data, effects=False))
