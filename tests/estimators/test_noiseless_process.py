"""An autoregressive process without independent errors."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from recovery.estimators import MixedModel, compare


def draw_series(correlation, seed=0):
    rng, (g, t) = np.random.default_rng(seed), np.divmod(np.arange(160), 8)
    covariance = np.equal.outer(g, g) * (0.5 + correlation ** np.abs(np.subtract.outer(t, t)))
    y = 0.2 * t + np.linalg.cholesky(covariance) @ rng.normal(size=len(g))
    return pd.DataFrame({"g": g, "t": t, "y": y})


def create_model(**settings):
    return MixedModel("y ~ t + (1 | g)", **{"process": "ar(t)", "noise": "none"} | settings)


def test_likelihood_matches_a_dense_normal_density():
    data = draw_series(0.6).sample(frac=0.9, random_state=0)
    fit = create_model().fit(data)
    intercept, slope, between, variance, rate = fit.params
    g, t = data["g"].to_numpy(), data["t"].to_numpy()
    within = variance * np.exp(-rate * np.abs(np.subtract.outer(t, t)))
    density = stats.multivariate_normal(
        intercept + slope * t, np.equal.outer(g, g) * (between + within)
    )
    assert (fit.n_params, fit.llf) == (5, pytest.approx(density.logpdf(data["y"]), abs=1e-5))
    np.testing.assert_allclose(fit.fittedvalues + fit.resid, data["y"])
    assert fit.resid.std() > 0.5 and np.isfinite(fit.conf_int().iloc[:2]).all(axis=None)


def test_reml_matches_nlme():
    """`lme(y ~ t, random = ~ 1 | g, correlation = corAR1(form = ~ t | g))`."""
    fit = create_model(reml=True).fit(draw_series(0.6))
    actual = fit.llf, np.exp(-fit.params["rate[process]"]), fit.params["var[process]"]
    assert actual == pytest.approx((-201.1432, 0.6962, 1.2046), abs=1e-3)


def test_negative_correlation_ends_at_independent_errors():
    data = draw_series(-0.4)
    fit, independent = create_model().fit(data), MixedModel("y ~ t + (1 | g)").fit(data)
    assert fit.status == "boundary" and fit.llf == pytest.approx(independent.llf, abs=1e-3)
    np.testing.assert_allclose(fit.conf_int()[:2], independent.conf_int()[:2], rtol=1e-2)


def test_comparisons_and_simulation():
    data = draw_series(0.6)
    fit = create_model().fit(data)
    others = (create_model(noise="normal", process=x).fit(data) for x in (None, "ar(t)"))
    assert list(compare(fit, *others)["test"][1:]) == ["chi-square mixture"] * 2
    sample = fit.simulator(data).draw(np.random.default_rng(1), 400)
    refit = create_model().fit(sample.data)
    assert ((refit.params - pd.Series(sample.truth)).abs() < 4 * refit.bse).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"process": None}, "needs process=ar"), ({"link": "linear"}, "scale"), ({}, "repeat a time")],
)
def test_undefined_models_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        create_model(**settings).fit(draw_series(0.6).assign(t=lambda rows: rows["t"] // 2))
