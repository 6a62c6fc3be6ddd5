"""The level and power of the tests that checks use."""

import numpy as np
import pytest
from scipy import stats

from recovery.checks.statistics import MeanStatistic, RateChangeStatistic, RateStatistic
from recovery.measures import DEFINITIONS
from recovery.measures.bias import EFFECT_SIZE_SCALE


def test_a_rate_has_the_exact_interval_and_the_stated_power():
    result = RateStatistic(930, 1000).test_range(0.94, 0.96, 0.001)
    exact = stats.binomtest(930, 1000).proportion_ci(0.999)
    assert (result.lower, result.upper) == pytest.approx(exact)
    results = [RateStatistic(k, 1000).test_range(0.94, 0.96, 0.001) for k in range(800, 1001)]
    is_rejected = np.array([x.upper < 0.94 or x.lower > 0.96 for x in results])

    def compute_rejection_probability(rate):
        return 1 - stats.binom.pmf(np.arange(800, 1001), 1000, rate) @ ~is_rejected

    assert max(map(compute_rejection_probability, (0.94, 0.95, 0.96))) <= 0.001
    assert compute_rejection_probability(result.detectable_below) == pytest.approx(0.9, abs=1e-6)
    assert compute_rejection_probability(result.detectable_above) == pytest.approx(0.9, abs=1e-6)


@pytest.mark.parametrize("is_skewed", [False, True])
def test_a_mean_has_the_stated_level_and_power(is_skewed):
    rng = np.random.default_rng(1)
    samples = rng.exponential(size=(4000, 200)) - 1 if is_skewed else rng.normal(size=(4000, 200))
    results = [
        MeanStatistic.from_influences(sample.mean(), sample).test_range(0, 0, 0.01)
        for sample in samples
    ]
    lower, upper, above = np.array([(x.lower, x.upper, x.detectable_above) for x in results]).T
    assert np.mean((lower > 0) | (upper < 0)) < 0.01 + 3 * (0.01 / 4000) ** 0.5
    assert np.mean(lower + above.mean() > 0) > 0.9 - 3 * (0.09 / 4000) ** 0.5


def test_a_standardised_bias_has_the_stated_power():
    influence, scale = DEFINITIONS["standardised_bias"].influence, EFFECT_SIZE_SCALE

    def evaluate_sample(x):
        return MeanStatistic.from_influences(
            x.mean() / x.std(ddof=1), influence(x, 0), scale
        ).test_range(0, 0, 0.0002)

    samples = np.random.default_rng(1).normal(size=(4000, 600))
    detectable_effect = np.mean(
        [evaluate_sample(sample).detectable_above for sample in samples[:200]]
    )
    power = np.mean([evaluate_sample(sample + detectable_effect).lower > 0 for sample in samples])
    assert power == pytest.approx(0.9, abs=3 * (0.09 / 4000) ** 0.5)


@pytest.mark.parametrize("new_count", range(8, 18))
def test_a_paired_change_in_a_rate_is_mcnemars_test(new_count):
    result = RateChangeStatistic(new_count=new_count, old_count=2, n=500, n_old=500).test_range(
        0, 0, 0.01
    )
    assert (result.lower > 0) == (stats.binomtest(new_count, new_count + 2).pvalue < 0.01)


TRANSFORMED_MEASURES = {
    "bias": lambda x, truth: (x - truth).mean(),
    "relative_bias": lambda x, truth: (x / truth).mean(),
    "standardised_bias": lambda x, truth: EFFECT_SIZE_SCALE.transform(
        (x - truth).mean() / (x - truth).std()
    ),
    "empirical_se": lambda deviation: np.log(deviation.std()),
    "mse": lambda x, truth: np.log(np.mean((x - truth) ** 2)),
    "rmse": lambda x, truth: np.log(np.mean((x - truth) ** 2)) / 2,
    "model_se": lambda se: np.log(np.mean(se**2)) / 2,
    "width": lambda width: np.log(width.mean()),
    "model_se_error": lambda se, deviation: np.log(np.mean(se**2) / deviation.var()) / 2,
    "relative_precision": lambda reference, deviation: np.log(reference.var() / deviation.var()),
}


@pytest.mark.parametrize("name", TRANSFORMED_MEASURES)
def test_the_influence_se_equals_the_jackknife_se(name):
    influence = DEFINITIONS[name].influence
    values = (
        np.random.default_rng(1)
        .gamma(5, size=(influence.__code__.co_argcount, 2000))
        .cumsum(axis=0)
    )
    leave_one_out = [TRANSFORMED_MEASURES[name](*np.delete(values, k, axis=1)) for k in range(2000)]
    jackknife = np.std(leave_one_out) * 1999**0.5
    assert MeanStatistic.from_influences(0, influence(*values)).se == pytest.approx(
        jackknife, rel=0.01
    )
