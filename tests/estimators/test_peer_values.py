"""Fits of one simulated data set against values that other packages gave for it.

The R values are from R 4.5.3, with `d <- read.csv(path, stringsAsFactors = TRUE)` on
`simulate_data().to_csv(path)`. Each case states its package, version and call.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from recovery.estimators import MixedModel

#: The absolute tolerances are the documented accuracy of the quadrature, and a thousandth of an SE.
LOGLIK_TOLERANCE, ESTIMATE_TOLERANCE_IN_SE = 1e-4, 1e-3
SE_RELATIVE_TOLERANCE = 1e-3


def simulate_data():
    """Return 40 subjects in 10 sites, with 8 rows each, and one outcome for each kind of model."""
    rng = np.random.default_rng(1)
    subject, visit = np.divmod(np.arange(320), 8)
    site, rater, arm = subject // 4, rng.integers(12, size=320), visit % 2
    x, z = rng.normal(size=(2, 320))
    t, w = visit + 0.8 * rng.random(320), rng.random(320)
    intercepts, slopes = rng.normal(size=(2, 40))[:, subject]
    site_effects, rater_effects = rng.normal(size=10)[site], rng.normal(size=12)[rater]
    errors, process = rng.normal(size=(2, 320))
    for row in np.flatnonzero(visit):
        correlation = np.exp(-0.5 * (t[row] - t[row - 1]))
        process[row] = correlation * process[row - 1] + np.sqrt(1 - correlation**2) * process[row]
    mean = 0.3 + 0.5 * x + intercepts
    outcomes = {
        "y_slopes": mean + (0.4 * intercepts + 0.7 * slopes) * z + errors,
        "y_crossed": mean + 0.8 * rater_effects + errors,
        "y_nested": mean + site_effects + (1 + arm) * errors,
        "y_serial": mean + process + 0.6 * errors,
        "y_smooth": mean + np.sin(2 * np.pi * w) + 0.5 * errors,
        "y_binary": (rng.random(320) < special.expit(mean)).astype(int),
        "y_count": stats.poisson.ppf(rng.random(320), np.exp(mean + 0.5 * slopes * z)).astype(int),
    }
    groups = {"id": subject, "site": site, "rater": rater, "arm": np.array(["a", "b"])[arm]}
    return pd.DataFrame({**groups, "x": x, "z": z, "t": t, "w": w, **outcomes})


class PeerFit(NamedTuple):
    """A peer's results under our names, for `MixedModel(formula, **settings)`.

    With `holds_variances_fixed`, its standard errors treat all other parameters as known.
    """

    formula: str
    settings: dict[str, Any]
    loglik: float
    estimates: dict[str, float]
    standard_errors: dict[str, float]
    holds_variances_fixed: bool = False


SLOPES, CROSSED = "y_slopes ~ x + z + (1 + z | id)", "y_crossed ~ x + (1 | id) + (1 | rater)"
BINARY, SMOOTH = "y_binary ~ x + (1 | id)", "y_smooth ~ x + s(w) + (1 | id)"
ID_VARIANCE, RESIDUAL_VARIANCE = "var[Intercept|id]", "var[residual]"

# glmmTMB gives the SE of a log SD. The SE of a variance is that times twice the variance.
PEER_FITS = {
    # lme4 2.0.6: lmer(SLOPES, d, REML = FALSE, control = lmerControl(optimizer = "bobyqa"))
    # Standard errors from glmmTMB 1.1.14: summary(glmmTMB(SLOPES, d)$sdr, "fixed")
    "lme4 slopes ML": PeerFit(
        SLOPES,
        {},
        -518.128353,
        {
            "Intercept": 0.1464041,
            "x": 0.5194236,
            "z": -0.2891775,
            ID_VARIANCE: 1.1094771,
            "var[z|id]": 0.4268394,
            "cov[Intercept,z|id]": 0.2282866,
            RESIDUAL_VARIANCE: 0.9348398,
        },
        {
            "Intercept": 0.1766898,
            "x": 0.0641176,
            "z": 0.1184982,
            ID_VARIANCE: 0.2816132,
            "var[z|id]": 0.1316693,
            RESIDUAL_VARIANCE: 0.0855392,
        },
    ),
    # lme4 2.0.6: lmer(SLOPES, d, control = lmerControl(optimizer = "bobyqa"))
    "lme4 slopes REML": PeerFit(
        SLOPES,
        {"reml": True},
        -522.017475,
        {
            "Intercept": 0.1459709,
            "x": 0.5189724,
            "z": -0.2897527,
            ID_VARIANCE: 1.1417313,
            "var[z|id]": 0.4422997,
            "cov[Intercept,z|id]": 0.2359957,
            RESIDUAL_VARIANCE: 0.9383621,
        },
        {"Intercept": 0.1789175, "x": 0.0641467, "z": 0.1200940},
        holds_variances_fixed=True,
    ),
    # lme4 2.0.6: lmer(CROSSED, d, control = lmerControl(optimizer = "bobyqa"))
    "lme4 crossed REML": PeerFit(
        CROSSED,
        {"reml": True},
        -519.007041,
        {
            "Intercept": 0.6254450,
            "x": 0.5369450,
            ID_VARIANCE: 1.3570509,
            "var[Intercept|rater]": 0.2395744,
            RESIDUAL_VARIANCE: 1.0263551,
        },
        {"Intercept": 0.2392324, "x": 0.0643217},
        holds_variances_fixed=True,
    ),
    # glmmTMB 1.1.14: summary(glmmTMB(CROSSED, d)$sdr, "fixed")
    "glmmTMB crossed ML": PeerFit(
        CROSSED,
        {},
        -516.663245,
        {
            "Intercept": 0.6257056,
            "x": 0.5367478,
            ID_VARIANCE: 1.3324393,
            "var[Intercept|rater]": 0.2295144,
            RESIDUAL_VARIANCE: 1.0228338,
        },
        {
            "Intercept": 0.2361692,
            "x": 0.0642598,
            ID_VARIANCE: 0.3282431,
            "var[Intercept|rater]": 0.1123956,
            RESIDUAL_VARIANCE: 0.0882158,
        },
    ),
    # lme4 2.0.6: glmer(BINARY, d, binomial, nAGQ = 25)
    "lme4 binomial": PeerFit(
        BINARY,
        {"family": "binomial"},
        -209.020443,
        {"Intercept": 0.1449566, "x": 0.4581711, ID_VARIANCE: 0.7421587},
        {"Intercept": 0.1838662, "x": 0.1400153},
    ),
    # nlme 3.1.170: lme(y_nested ~ x, d, ~ 1 | site / id, weights = varIdent(form = ~ 1 | arm))
    "nlme varIdent nested REML": PeerFit(
        "y_nested ~ x + (1 | site/id)",
        {"noise_by": "arm", "reml": True},
        -612.819736,
        {
            "Intercept": 1.1327488,
            "x": 0.5317569,
            "var[Intercept|site]": 1.3068066,
            "var[Intercept|site:id]": 1.2744861,
            "var[residual:a]": 1.0626673,
            "var[residual:b]": 3.7834820,
        },
        {"Intercept": 0.4095477, "x": 0.0810894},
        holds_variances_fixed=True,
    ),
    # nlme 3.1.170: lme(y_serial ~ x, d, ~ 1 | id, corExp(form = ~ t | id, nugget = TRUE))
    # The rate is 1 / range, and the nugget is the errors' proportion of sigma^2.
    "nlme corExp REML": PeerFit(
        "y_serial ~ x + (1 | id)",
        {"process": "ar(t)", "reml": True},
        -486.139812,
        {
            "Intercept": 0.2854821,
            "x": 0.4820435,
            ID_VARIANCE: 0.6444878,
            "var[process]": 1.1884299,
            "rate[process]": 0.3969154,
            RESIDUAL_VARIANCE: 0.3147643,
        },
        {"Intercept": 0.1728572, "x": 0.0538203},
        holds_variances_fixed=True,
    ),
    # mgcv 1.9.4: gamm(y_smooth ~ x + s(w), random = list(id = ~ 1), data = d, method = "REML")$lme
    "mgcv smooth REML": PeerFit(
        SMOOTH,
        {"reml": True},
        -317.135429,
        {
            "Intercept": 0.1349741,
            "x": 0.5128750,
            ID_VARIANCE: 1.2317976,
            RESIDUAL_VARIANCE: 0.2466380,
        },
        {"Intercept": 0.1776693, "x": 0.0314342},
        holds_variances_fixed=True,
    ),
    # glmm 0.6.2: glmm.fit(data, "y_count ~ x + z + (1 + z | id)", "poisson", nagq=25)
    "glmm Poisson slopes": PeerFit(
        "y_count ~ x + z + (1 + z | id)",
        {"family": "poisson"},
        -521.842921,
        {
            "Intercept": 0.0710257,
            "x": 0.5453612,
            "z": -0.1331079,
            ID_VARIANCE: 1.2640393,
            "var[z|id]": 0.1247075,
            "cov[Intercept,z|id]": 0.0284540,
        },
        {"Intercept": 0.1946337, "x": 0.0451961, "z": 0.0856256},
    ),
}


@pytest.fixture(scope="module")
def data():
    return simulate_data()


def compute_conditional_errors(fit, names):
    """Return the standard errors of `names` if the other parameters of `fit` were known."""
    free_names = [name for name in fit.params.index if not name.startswith("corr[")]
    information = np.linalg.inv(fit.cov_params().loc[free_names, free_names])
    indices = [free_names.index(name) for name in names]
    return np.sqrt(np.linalg.inv(information[np.ix_(indices, indices)]).diagonal())


@pytest.mark.parametrize("case", PEER_FITS)
def test_maximum_matches_peer(case, data):
    peer = PEER_FITS[case]
    fit = MixedModel(peer.formula, **peer.settings).fit(data)
    assert fit.status == "ok"
    assert fit.llf == pytest.approx(peer.loglik, abs=LOGLIK_TOLERANCE)
    for name, expected in peer.estimates.items():
        tolerance = ESTIMATE_TOLERANCE_IN_SE * fit.bse[name]
        assert fit.params[name] == pytest.approx(expected, abs=tolerance), name


@pytest.mark.parametrize("case", PEER_FITS)
def test_standard_errors_match_peer(case, data):
    peer = PEER_FITS[case]
    fit, names = MixedModel(peer.formula, **peer.settings).fit(data), [*peer.standard_errors]
    actual = (
        compute_conditional_errors(fit, names) if peer.holds_variances_fixed else fit.bse[names]
    )
    np.testing.assert_allclose(actual, [*peer.standard_errors.values()], rtol=SE_RELATIVE_TOLERANCE)


def test_smooth_matches_mgcv(data):
    # mgcv 1.9.4: g <- gamm(y_smooth ~ x + s(w), random = list(id = ~ 1), data = d, method = "ML"),
    # then logLik(g$lme), summary(g$gam)$edf and predict(g$gam, type = "terms", se.fit = TRUE).
    expected_values = [0.6102872, 0.9622953, 0.0215138, -0.9403022, -0.5656092]
    gamm_errors = np.array([0.0717667, 0.0743022, 0.0628961, 0.0708202, 0.0720275])
    # Under ML, gamm multiplies its covariance by n / (n - p), for p parametric coefficients.
    expected_errors = gamm_errors * np.sqrt((len(data) - 2) / len(data))
    fit = MixedModel(SMOOTH, df_method="asymptotic").fit(data)
    curve = fit.smooth(x=[0.1, 0.25, 0.5, 0.75, 0.9])
    assert fit.llf == pytest.approx(-313.828047, abs=LOGLIK_TOLERANCE)
    assert fit.smooths.loc["s(w)", "edf"] == pytest.approx(6.451899, abs=1e-3)
    tolerance = ESTIMATE_TOLERANCE_IN_SE * min(expected_errors)
    np.testing.assert_allclose(curve["fit"], expected_values, rtol=0, atol=tolerance)
    np.testing.assert_allclose(curve["se"], expected_errors, rtol=SE_RELATIVE_TOLERANCE)
