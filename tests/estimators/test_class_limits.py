"""Maxima at infinity. The classes are certain, so the limits are those of ordinary models."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq, minimize, minimize_scalar
from scipy.special import expit, log_expit
from scipy.stats import chi2, poisson

from recovery.estimators import LatentClassModel
from recovery.estimators.families.ordinal import OrdinalItem

PROFILE_DROP = chi2.ppf(0.95, 1) / 2
Z, K = np.arange(200) % 2, np.arange(200) // 2
DATA = pd.DataFrame(np.random.default_rng(0).normal(8 * Z, size=(2, 200)).T, columns=["a", "b"])


def fit_boundary_table(values, with_q=False, membership=None, **item):
    q = {"q": [1]} if with_q else {}
    items = {name: {"family": "normal"} | q for name in "ab"} | ({"c": item | q} if item else {})
    model = LatentClassModel(items, membership, classes=None if with_q else 2)
    fit = model.fit(DATA.assign(c=values)).aligned(Z)
    assert fit.status == "boundary"
    assert "c" in fit.message.partition(":")[2]
    return pd.concat([fit.params, fit.bse, fit.conf_int()], axis=1)


def test_an_ordinal_item_that_is_constant_in_one_class():
    table = fit_boundary_table(np.where(Z, 3, K % 4), family="ordinal")
    estimate, _, lower, upper = table.loc["c.probability_3[class=1]"]
    assert_allclose([estimate, lower, upper], [1, math.exp(-PROFILE_DROP / 100), 1], rtol=1e-4)
    binomial_se = math.sqrt(0.25 * 0.75 / 100)
    assert table.loc["c.probability_0[class=0]"].iloc[1] == pytest.approx(binomial_se, abs=1e-4)


def test_an_ordinal_item_whose_classes_share_no_category():
    table = fit_boundary_table(2 * Z + K % 2, family="ordinal")
    # The SEs are those of a proportion of 0.5 among 100 subjects, and of its logit.
    for name in ("c.probability_0[class=0]", "c.probability_3[class=1]"):
        assert_allclose(table.loc[name][:2], [0.5, math.sqrt(0.25 / 100)], rtol=1e-3)
    table = fit_boundary_table(2 * Z + K % 2, with_q=True, family="ordinal")
    assert table.loc["c.intercept_1"].iloc[1] == pytest.approx(1 / math.sqrt(100 * 0.25), rel=1e-3)

    def compute_log_likelihood(intercepts, slope):
        exceedance = expit(np.sort(intercepts)[::-1] + np.array([[0], [slope]]))
        probabilities = -np.diff(exceedance, prepend=1, append=0)
        return 50 * np.log(probabilities[[0, 0, 1, 1], [0, 1, 2, 3]]).sum()

    def compute_profile(slope):
        start = [0, -slope / 2, -slope]
        return -minimize(lambda intercepts: -compute_log_likelihood(intercepts, slope), start).fun

    # At an infinite slope, each of the 200 responses has probability 0.5.
    lower = brentq(lambda slope: compute_profile(slope) - 200 * math.log(0.5) + PROFILE_DROP, 5, 20)
    assert_allclose(table.loc["c.slope"], [np.inf, np.nan, lower, np.inf], rtol=1e-3)


def test_ordinal_probabilities_are_accurate_under_a_large_shift():
    for tiny in (1e-3, 1e-8, 1e-12):
        parameters = np.array([1, 1, tiny, tiny, np.log(tiny**-3)])
        mass, odds = [Fraction(x) ** 2 for x in parameters[:4]], Fraction(np.exp(parameters[4]))
        exceedance = [
            odds * sum(mass[c:]) / (sum(mass[:c]) + odds * sum(mass[c:])) for c in range(5)
        ]
        probabilities = OrdinalItem().compute_probabilities(parameters)
        assert_allclose(probabilities, -np.diff(exceedance).astype(float), 1e-12)


def test_a_truncated_count_that_is_at_its_maximum_in_one_class():
    def compute_loglik_at_maximum(rate):
        return 100 * (poisson.logpmf(4, rate) - poisson.logcdf(4, rate))

    table = fit_boundary_table(np.where(Z, 4, K % 4), family="poisson", categories=5)
    lower = brentq(lambda rate: compute_loglik_at_maximum(rate) + PROFILE_DROP, 10, 500)
    assert_allclose(table.loc["c.rate[class=1]"], [np.inf, np.nan, lower, np.inf], rtol=1e-3)
    table = fit_boundary_table(np.where(Z, 4, K % 4), with_q=True, family="poisson", categories=5)

    def compute_profile(slope):
        def compute_log_likelihood(rate):
            first_class = 25 * (poisson.logpmf(range(4), rate) - poisson.logcdf(4, rate)).sum()
            return first_class + (
                compute_loglik_at_maximum(rate * math.exp(slope)) if math.isfinite(slope) else 0
            )

        return -minimize_scalar(lambda rate: -compute_log_likelihood(rate), bounds=(1, 3)).fun

    lower = brentq(
        lambda slope: compute_profile(slope) - compute_profile(math.inf) + PROFILE_DROP, 3, 5.2
    )
    assert_allclose(table.loc["c.slope"], [np.inf, np.nan, lower, np.inf], rtol=1e-3)


def test_complete_separation_by_a_continuous_covariate():
    x = Z + K / 110

    def compute_profile(slope):
        def compute_loss(threshold):
            return -log_expit((2 * Z - 1) * slope * (x - threshold)).sum()

        return minimize_scalar(compute_loss, bounds=(0, 2)).fun

    table = fit_boundary_table(x, membership="c")
    lower = brentq(lambda slope: compute_profile(slope) - PROFILE_DROP, 5, 500)
    expected = [np.inf, np.nan, lower, np.inf]
    assert_allclose(table.loc["logit[class=1 vs 0]:c"], expected, rtol=1e-3)
    _, se, lower, upper = table.loc["share[class=1]"]
    assert se > 0
    assert lower < 0.5 < upper


def test_transitions_from_an_initially_empty_class_are_undefined():
    later = (Z == 1) & (K % 2 == 1)
    noise = np.random.default_rng(0).normal(8 * later, size=(3, 200))
    data = pd.DataFrame({"id": K, "time": Z} | dict(zip("abc", noise, strict=True)))
    model = LatentClassModel({name: {"family": "normal", "q": [1]} for name in "abc"}, time="time")
    fit = model.fit(data)
    assert np.isnan(fit.params["transition[from=1][to=0]"])
    assert fit.conf_int().loc["transition[from=1][to=0]"].tolist() == [0, 1]
    assert fit.bse["transition[from=0][to=1]"] == pytest.approx(math.sqrt(0.25 / 100), rel=1e-3)
