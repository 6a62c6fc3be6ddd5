"""`LatentCovariates` against the moments of its definition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from recovery.generators import LatentCovariates


def test_moments_follow_the_definition():
    generator = LatentCovariates(
        n=200_000, quadratic=0.3, repeats=2, response_sd=0.4, latent_sd=2, x_range=[1.999, 2.001]
    )
    y = generator.draw(np.random.default_rng(0)).data["y"].to_numpy().reshape(-1, 4)
    loadings, response_sds = np.array([1, 1.3, 1.3, 1.3]), np.array([0, 0, 0.4, 0.4])
    expected = (
        4 * np.outer(loadings, loadings) + np.outer(response_sds, response_sds) + 0.01 * np.eye(4)
    )
    assert_allclose(y.mean(axis=0), [0, 0, 1, 1], atol=0.03)
    assert_allclose(np.cov(y.T), expected, rtol=0.015)
    assert np.var(y[:, 2] - y[:, 3]) == pytest.approx(0.02, rel=0.015)
    assert np.var(y[:, 2] - y[:, 1]) == pytest.approx(0.18, rel=0.015)


def test_truths_are_on_the_scale_of_the_first_loading():
    truth = LatentCovariates(measurement_loadings=[2, 1, 3], latent_sd=1.5).compute_truth()
    assert truth["loading[measurement3]"] == 1.5
    assert truth["loading[response]:x"] == 0.1
    assert truth["var[loading|id]"] == 9


def test_outcomes_are_missing_with_the_specified_probability():
    data = LatentCovariates(n=10_000, missing=0.2).draw(np.random.default_rng(0)).data
    assert data["y"].isna().mean() == pytest.approx(0.2, abs=0.01)
