"""Precision weights in `MixedModel`, against dense likelihoods and lme4."""

from functools import cached_property

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from dense_features import DenseModel
from feature_cases import create_case
from recovery import DataError, ModelError
from recovery.estimators import MixedModel, compare
from recovery.estimators.mixed.combinations import Feature

FEATURE_SETS = [
    [],
    [Feature.REML, Feature.GROUPINGS, Feature.LOADINGS],
    [Feature.SMOOTH],
    [Feature.LINK, Feature.OFFSET],
    [Feature.THRESHOLDS],
    [Feature.PROCESS, Feature.NOISE_BY, Feature.REML],
    [Feature.MARKERS, Feature.FAMILY],
    [Feature.CLASSES],
    [Feature.EFFECTS],
    [Feature.NOISE],
]


class WeightedDenseModel(DenseModel):
    """Each error is divided by the square root of the column `precision`."""

    _weights = 1.0

    @cached_property
    def _noise_variances(self):
        return DenseModel._noise_variances.func(self) / self.rows["precision"].to_numpy()

    def _evaluate_rows(self, marker, level, rows, latent):
        self._weights = self.rows["precision"].to_numpy()[rows, None]
        return super()._evaluate_rows(marker, level, rows, latent)

    def _get_noise_distribution(self, level):
        mu, variance = super()._get_noise_distribution(level)
        return mu / self._weights**0.5, variance / self._weights


def draw_data(size=120):
    rng, ids = np.random.default_rng(0), np.arange(size) // 6
    data = pd.DataFrame({"id": ids, "x": rng.normal(size=size), "w": rng.uniform(1, 30, size)})
    return data.assign(
        y=data["x"] + rng.normal(size=size)[ids] + rng.normal(0, 4 / data["w"] ** 0.5)
    )


@pytest.mark.parametrize("features", FEATURE_SETS, ids=lambda x: "-".join(f.name for f in x))
def test_a_weighted_fit_maximises_the_dense_likelihood(features):
    case, rng = create_case(*features, subject_count=30), np.random.default_rng(0)
    data = case.generate_data(rng)
    # Under a link, an offset is in units of the error at a weight of 1, which must suit the data.
    data["precision"] = rng.uniform(1, 4, len(data)) * (1 if Feature.OFFSET in case else 200)
    fit = case.build_model(weights="precision").fit(data)
    dense = WeightedDenseModel(case, fit, data)
    expected = dense.compute_posterior()
    assert fit.status in ("ok", "boundary")
    assert fit.llf == pytest.approx(expected.loglik, abs=1e-4)
    assert_allclose(fit.random_effects, expected.means, atol=1e-4)
    assert_allclose(fit.resid, expected.errors, atol=1e-4)
    if Feature.SMOOTH in case:
        conditional = case.build_model(weights="precision", df_method="asymptotic").fit(data)
        smooth = conditional.smooth(x=dense.rows["v"])[["fit", "se"]]
        assert_allclose(smooth.T, dense.compute_smooth_posterior(), atol=1e-6)
    likelihood = fit.solution.likelihood.refine(4)
    theta = fit.solution.optimum.theta + rng.normal(0, 0.03, fit.n_params)
    step = rng.normal(0, 1e-5, fit.n_params)
    slope = (likelihood.evaluate(theta + step)[0] - likelihood.evaluate(theta - step)[0]) / 2
    assert likelihood.compute_scores(theta).sum(axis=0) @ step == pytest.approx(slope, rel=1e-3)


@pytest.mark.parametrize(
    ("reml", "expected"),
    [
        (False, [-203.7544, 0.06248, 0.96819, 1.7712, 15.14777]),
        (True, [-205.33108, 0.06258, 0.96674, 1.87471, 15.29568]),
    ],
)
def test_the_fit_matches_lme4_by_the_profiled_search(reml, expected):
    fit = MixedModel("y ~ x + (1 | id)", weights="w", reml=reml).fit(draw_data())
    assert_allclose([fit.llf, *fit.params], expected, atol=1e-4)
    assert fit.solution.previous_segments


@pytest.mark.parametrize("settings", [{}, {"link": "linear"}])
def test_simulated_errors_have_the_weighted_variance(settings):
    data = draw_data()
    fit = MixedModel("y ~ x", weights="w", subject="id", **settings).fit(data)
    drawn = fit.simulator(data).draw(np.random.default_rng(0), 1000).data
    linear = MixedModel("y ~ x", weights="w").fit(data)
    z = (drawn["y"] - linear.predict(drawn)) * (drawn["w"] / linear.params["var[residual]"]) ** 0.5
    assert_allclose(z.groupby(drawn["w"] > 10).std(), 1, atol=0.05)


def test_trajectories_use_the_weights_of_new_rows_or_1():
    data = draw_data().eval("y = y > 0").astype({"y": int})
    fit = MixedModel("y ~ x", link="thresholds", weights="w").fit(data)
    latent = fit.params["x"] - fit.params["y.cut[0|1]"]
    for new, weight in (({"x": [1]}, 1), ({"x": [1], "w": [9]}, 9)):
        mean = fit.trajectories(new, draws=0)["mean"].item()
        assert mean == pytest.approx(stats.norm.cdf(latent * weight**0.5))


def test_fits_are_nested_only_with_the_same_weights():
    data = draw_data()
    larger = MixedModel("y ~ x + (1 | id)", weights="w").fit(data)
    for weights, expected in (("w", "chi-square"), (None, "not nested")):
        smaller = MixedModel("y ~ 1 + (1 | id)", weights=weights).fit(data)
        assert compare(smaller, larger)["test"].iloc[1] == expected


def test_weights_are_validated():
    data, model = draw_data(), MixedModel("y ~ x", weights="w")
    assert model.fit(data.assign(w=data["w"].mask(data.index == 2))).n_dropped == 1
    with pytest.raises(DataError, match=r"w is 0 in row 3.*positive"):
        model.fit(data.assign(w=data["w"].mask(data.index == 2, 0)))
    with pytest.raises(ModelError, match=r"has none.*cbind"):
        MixedModel("y ~ x", weights="w", family="binomial")

    is_count = data.index % 2 == 1
    data = data.assign(kind=is_count, y=data["y"].mask(is_count, data["y"].abs().round()))
    model = MixedModel("y ~ x", weights="w", family={"by": "kind", "levels": {True: "poisson"}})
    assert model.fit(data.assign(w=data["w"].mask(is_count))).n_dropped == 0
    with pytest.raises(DataError, match=r"in row 2.*must be 1"):
        model.fit(data)
