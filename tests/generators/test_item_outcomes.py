"""Binary and Poisson items of the generators with loadings."""

import numpy as np
import pytest

from recovery.estimators import MixedModel
from recovery.generators import LatentCovariates, SmoothLoadings


def assert_recovers_truth(fit, truth):
    names = list(truth)
    assert np.abs((fit.params[names] - list(truth.values())) / fit.bse[names]).max() < 4


def test_latent_covariates_with_three_families_are_recovered():
    generator = LatentCovariates(n=1500, noise_sd=0.5, family=["normal", "poisson", "binomial"])
    sample = generator.draw(np.random.default_rng(0))
    fit = MixedModel(
        "y ~ type + x:response + (0 + loading | id)",
        {"loading": {"by": "type", "interactions": {"response": "x"}}},
        family={"by": "type", "levels": {"measurement2": "poisson", "response": "binomial"}},
    ).fit(sample.data)
    assert_recovers_truth(fit, sample.truth)


def test_poisson_items_of_a_loaded_smooth_are_recovered():
    sample = SmoothLoadings(n=80, timepoints=4, family="poisson").draw(np.random.default_rng(0))
    formula = "y ~ 0 + item + sl(x, factor='loading') + (0 + loading | id/timepoint)"
    fit = MixedModel(formula, {"loading": {"by": "item"}}, family="poisson").fit(sample.data)
    assert "var[residual]" not in sample.truth
    assert_recovers_truth(fit, sample.truth)


@pytest.mark.parametrize("generator", [LatentCovariates, SmoothLoadings])
def test_a_list_of_families_needs_one_for_each_item(generator):
    with pytest.raises(ValueError, match="a list of 3"):
        generator(family=["poisson", "normal"])
