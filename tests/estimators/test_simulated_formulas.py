"""Formulas whose columns depend on the data, in simulators."""

import numpy as np
import pandas as pd
import pytest

from recovery import ModelError
from recovery.assessing import FromFit
from recovery.estimators import LatentClassModel, MixedModel

COVARIATES = pd.DataFrame({"g": np.arange(40) // 4, "x": np.linspace(-1, 1, 40)})


def draw_data(model, covariates, parameters):
    return model.simulator(covariates, parameters).draw(np.random.default_rng(1)).data


def test_dot_stands_for_the_covariates_of_a_design():
    parameters = {"Intercept": 0, "x": 1, "var[Intercept|g]": 1, "var[residual]": 1}
    actual, expected = (
        draw_data(MixedModel(f"y ~ {terms} + (1 | g)"), COVARIATES, parameters)
        for terms in (". - g", "x")
    )
    pd.testing.assert_frame_equal(actual, expected)


def test_dot_stands_for_the_covariates_of_membership():
    parameters = {f"{x}.probability[class={k}]": k / 3 for x in "abc" for k in (1, 2)}
    parameters |= {"logit[class=2 vs 1]": -1, "logit[class=2 vs 1]:x": 1}
    items = dict.fromkeys("abc", "binary")
    actual, expected = (
        draw_data(LatentClassModel(items, terms, classes=2), COVARIATES[["x"]], parameters)
        for terms in (".", "x")
    )
    pd.testing.assert_frame_equal(actual, expected)


def test_another_sample_size_never_rescales_a_polynomial():
    rng = np.random.default_rng(1)
    data = COVARIATES.assign(y=5 * COVARIATES["x"] ** 2 + rng.normal(0, 0.01, 40))
    orthonormal = MixedModel("y ~ poly(x, 2)").fit(data).simulator(data)
    assert len(orthonormal.draw(rng, 40).data) == 40
    with pytest.raises(ModelError, match="raw = TRUE"):
        orthonormal.draw(rng, 160)
    raw = MixedModel("y ~ poly(x, 2, raw = TRUE)").fit(data).simulator(data).draw(rng, 160).data
    assert np.polyfit(raw["x"], raw["y"], 2)[0] == pytest.approx(5, abs=0.02)


def test_from_fit_names_the_type_of_its_data():
    with pytest.raises(ModelError, match="path of a data file, not a DataFrame"):
        FromFit(COVARIATES, MixedModel("x ~ 1"))
