"""The conversion and validation of the settings of the models, and of `FromFit`."""

import numpy as np
import pytest
from omegaconf import OmegaConf

from recovery import ModelError
from recovery.assessing import FromFit
from recovery.estimators import LatentClassModel, MixedModel
from recovery.generators import RandomEffects

FORMULA = "y ~ x + (1 | id)"


def test_integral_floats_and_numpy_values_are_converted():
    model = MixedModel(
        FORMULA, classes={"n": 2.0}, link="splines", knots=np.array([1, 2]), starts=1e1
    )
    assert repr((model.starts, model.settings.classes.n)) == "(10, 2)"
    assert model.settings.links["y"].knots == (1, 2)
    items = OmegaConf.create({"a": {"family": "Poisson", "categories": 1e2}})
    class_model = LatentClassModel(items, classes=2.0, robust=np.True_)
    assert repr(class_model.items[0].categories) == "100"
    assert (class_model.items[0].family, class_model.structure.labels) == ("poisson", ["1", "2"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"formula": 1}, "formula must be a string, not 1"),
        ({"starts": 2.5}, "starts must be a whole number from 1 to 1000, not 2.5"),
        ({"reml": "yes"}, "reml must be true or false, not 'yes'"),
        ({"classes": 21}, "classes must be a whole number from 1 to 20"),
        ({"classes": {"mixture": "x"}}, "classes.n is missing"),
        ({"classes": {"n": 2, "mixtur": "x"}}, "Did you mean 'mixture'"),
        ({"family": "poison"}, "Did you mean 'poisson'"),
        ({"family": {"by": "g", "levels": {1: "binomal"}}}, "family.levels.1 .* 'binomial'"),
        ({"link": "splines", "knots": [2, 1]}, "knots must be numbers in ascending order"),
        ({"loadings": {"f": {}}}, "loadings.f.by is missing"),
        ({"loadings": {"f": {"by": "g", "fixed": {"a": np.nan}}}}, "f.fixed.a must be a finite"),
    ],
)
def test_invalid_mixed_model_settings_are_refused(settings, message):
    with pytest.raises(ModelError, match=message):
        MixedModel(**{"formula": FORMULA} | settings)


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ({}, "items must be a mapping with at least 1 key"),
        ({"a": {"categories": 3}}, "items.a.family is missing"),
        ({"a": {"family": "poisson", "categories": [0, 1]}}, "items.a.categories must be a whole"),
        ({"a": {"family": "normal", "q": [0, 0]}}, "items.a.q must have at least one 1"),
        ({"a": {"family": "normal", "shared": "no"}}, "items.a.shared must be true or false"),
    ],
)
def test_invalid_items_are_refused(items, message):
    with pytest.raises(ModelError, match=message):
        LatentClassModel(items, classes=2)


def test_from_fit_converts_the_subject_count(project):
    rng = np.random.default_rng(0)
    RandomEffects(groups=20, rows=4).draw(rng).data.to_csv("data.csv", index=False)
    sample = FromFit("data.csv", MixedModel(FORMULA), subjects=1e2).draw(rng)
    assert sample.data["id"].nunique() == 100
    with pytest.raises(ModelError, match=r"subjects must be a whole number from 2 to .*, not 1\."):
        FromFit("data.csv", MixedModel(FORMULA), subjects=1)
