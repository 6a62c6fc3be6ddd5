"""Keys that contain parameter names, and keys that share their random numbers."""

import numpy as np
import pytest

import recovery
from recovery.assessing import FromFit
from recovery.estimators import MixedModel
from recovery.execution.plan import Plan
from recovery.execution.targets import Target
from recovery.generators import RandomEffects
from recovery.study.loading import load_study

NAMES = [
    *("x", "x.y", "var[Intercept|site:id]", "y.cut[0|1]", "g[T.b]", "I(x^2)", "y.link[1.5]"),
    *("logit[from=1][to=2 vs 1]:x", "cov[a,b|id]", "größe", "my column", "I(a == 1)[T.True]"),
]


def create_study(**keys):
    generator = {"_target_": "recovery.generators.RandomEffects", "groups": 5}
    estimator = {"_target_": "recovery.estimators.MixedModel", "formula": "y ~ x"}
    return {"generator": generator, "estimators": {"ols": estimator}} | keys


def list_streams(study, overrides=()):
    cells = Plan(load_study(study, overrides)).describe_cells()
    return [tuple(cell["generator"]["stream"]) for cell in cells]


@pytest.mark.parametrize("name", NAMES)
def test_any_parameter_can_be_swept_set_and_deleted(name):
    study, key = create_study(), f"generator.parameters.{name}"
    study["generator"]["parameters"] = values = dict.fromkeys(NAMES, 0)

    def load_parameters(study, *overrides):
        return [
            cell.generator.settings["parameters"] for cell in load_study(study, overrides).cells
        ]

    expected = [values | {name: 1}, values | {name: 2}]
    assert load_parameters(study, f"{key}=1,2") == expected
    assert load_parameters(study | {"sweep": {key: "range(1,3)"}}) == expected
    assert load_parameters(study | {"cells": [{key: 1}, {key: 2}]}, f"{key}=2") == expected[1:]
    assert load_parameters(study, f"~{key}") == [{k: 0 for k in NAMES if k != name}]


def test_a_misspelt_parameter_gets_the_whole_key_as_a_suggestion():
    study = create_study()
    study["generator"]["parameters"] = dict.fromkeys(NAMES, 0)
    with pytest.raises(recovery.StudyError, match=r"mean 'generator\.parameters\.y\.cut\[0\|1\]'"):
        load_study(study, ["generator.parameters.y.cutt[0|1]=1"])


def test_a_misspelt_setting_of_a_generators_model_gets_a_suggestion():
    with pytest.raises(recovery.StudyError, match=r"Did you mean 'generator\.model\.family'"):
        list_streams("cluster_trial_power", ["~sweep", "generator.model.famly=poisson"])


def test_common_keys_share_a_stream_that_no_other_cell_affects():
    sweep = {"generator.groups": [5, 6], "size": [2, 3]}
    study = create_study(sweep=sweep, size=2)
    study["generator"]["rows"] = "${size}"
    assert len(set(list_streams(study))) == 4
    study["common_random_numbers"] = ["size"]
    first, second, third, fourth = list_streams(study)
    assert first == second != third == fourth
    assert list_streams(study, ["size=9"]) == [first, third]
    assert list_streams(study, ["~sweep"]) == [first]
    assert len(set(list_streams(study, ["common_random_numbers=[size,generator]"]))) == 1
    with pytest.raises(recovery.StudyError, match="Did you mean 'size'"):
        load_study(study | {"common_random_numbers": ["sise"]})


def test_pairing_does_not_reuse_the_fits_of_another_stream():
    study = create_study(sweep={"generator.groups": [5, 6]})
    paired = Plan(load_study(study | {"common_random_numbers": ["generator.groups"]}))
    assert len(paired.jobs) == 2
    assert not paired.jobs.keys() & Plan(load_study(study)).jobs.keys()


def test_paired_cells_of_a_wrapped_function_differ_only_in_their_missing_values(project):
    generator = {"_target_": "recovery.generators.MissingData", "rate": 0}
    generator["generator"] = {"_target_": "mine.draw", "n": 40}
    study = {"generator": generator, "estimators": {"first": {"_target_": "mine.first"}}}
    study |= {"sweep": {"generator.rate": [0, 0.1]}, "common_random_numbers": ["generator.rate"]}
    recovery.run(study, ["replications=3", "generator.generator.sd=2"], out="out", quiet=True)
    complete, partial = (
        recovery.replay("out", [f"generator.rate={rate}"], replication=2).data for rate in (0, 0.1)
    )
    assert 0 < np.isnan(partial).sum() < 15
    np.testing.assert_array_equal(np.where(np.isnan(partial), complete, partial), complete)


def test_assess_takes_a_transformed_outcome_and_new_parameter_values(project, monkeypatch):
    monkeypatch.setattr("recovery.api.assess.run", lambda *arguments, **_: load_study(*arguments))
    data = RandomEffects(groups=20, rows=4).draw(np.random.default_rng(0)).data
    data.assign(y=np.exp(data["y"])).to_csv("mine.csv", index=False)
    model, overrides = MixedModel("log(y) ~ x"), ["generator.parameters.var[residual]=0"]
    study = recovery.assess("mine.csv", model, overrides, parameters={"x": [0, 5]})
    for cell, slope in zip(study.cells, [0, 5], strict=True):
        draw = Target("FromFit", FromFit, "draw").build(cell.generator.settings, "generator")
        sample = draw(np.random.default_rng(0))
        intercept = np.polyfit(data["x"], data["y"], 1)[1]
        expected = {"Intercept": intercept, "x": slope, "var[residual]": 0}
        assert sample.truth == pytest.approx(expected)
        np.testing.assert_allclose(sample.data["y"], np.exp(intercept + slope * data["x"]), 1e-6)
