"""Lambdas, partials and instances as generators and estimators."""

import sys
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pytest

import recovery
from recovery.api.run import PreparedRun
from recovery.estimators import LatentClassModel, MixedModel
from recovery.execution.components import BuiltEstimator, ComponentLoader
from recovery.execution.object_configs import ObjectConverter
from recovery.execution.object_registry import activate_objects
from recovery.execution.plan import Plan
from recovery.execution.streams import preserve_global_states
from recovery.generators import LatentCovariates, MissingData, RandomEffects


def draw(rng, n=5):
    return recovery.Sample(rng.normal(size=n), truth={"mu": 0.0})


def scale_mean(data, factor=1.0, statistic=np.mean):
    return recovery.Estimates({"mu": statistic(data) * np.sum(factor)})


@dataclass
class Scaled:
    factor: float

    def fit(self, data):
        return scale_mean(data, self.factor)


class Doubled:
    """Its attribute has the name of its argument, and another value."""

    def __init__(self, factor):
        self.factor = 2 * factor

    def fit(self, data):
        return scale_mean(data, self.factor)


def create_plan(estimator, generator=draw):
    study = {"generator": generator, "estimators": {"a": estimator}}
    run = PreparedRun(study, (), workers=1, quiet=True, cluster=None)
    with activate_objects(run._objects):
        return Plan(run.study)


def get_job_key(estimator):
    [key] = create_plan(estimator).jobs
    return key


def convert_generator(generator):
    return ObjectConverter().convert_config({"generator": generator})["generator"]


def create_closure(factor):
    return lambda data: scale_mean(data, factor)


def create_local_instance(factor):
    class Local:
        def fit(self, data):
            return scale_mean(data, factor)

    return Local()


@pytest.mark.parametrize(
    "create_estimator",
    [
        create_closure,
        create_local_instance,
        Scaled,
        Doubled,
        lambda k: Doubled(k).fit,
        lambda k: partial(scale_mean, factor=k),
        lambda k: partial(scale_mean, factor=np.array([k])),
        lambda k: partial(scale_mean, statistic=lambda x: k * x.mean()),
        lambda k: partial(lambda factor, data: scale_mean(data, factor), k),
        lambda k: eval(f"lambda data: scale(data, {k})", {"scale": scale_mean}),
        lambda k: eval("lambda data: data * k", {"k": k, "__name__": "unloaded"}),
        lambda k: MixedModel("y ~ x + (1 | g)", starts=k),
    ],
)
def test_the_key_of_an_object_changes_with_its_code_and_state_only(create_estimator):
    first, repeated, edited = (get_job_key(create_estimator(k)) for k in (2, 2, 3))
    assert first == repeated != edited


def test_editing_a_lambda_generator_keeps_its_stream():
    groups = [
        next(iter(create_plan(scale_mean, generator).groups.values()))
        for generator in (lambda rng: draw(rng, 3), lambda rng: draw(rng, 4))
    ]
    assert groups[0].generator.key != groups[1].generator.key
    assert groups[0].generator.stream == groups[1].generator.stream


@pytest.mark.parametrize("generator_class", [LatentCovariates, RandomEffects])
def test_a_built_in_instance_is_its_config_also_after_use(generator_class):
    generator = generator_class()
    config = convert_generator(generator)
    generator.draw(np.random.default_rng(0))
    name = f"recovery.generators.{generator_class.__name__}"
    assert convert_generator(generator) == config == {"_target_": name}


def test_an_instance_that_was_modified_is_not_rebuilt_from_its_arguments():
    model = LatentClassModel({"a": "binary", "b": "binary"}, classes=2)
    assert convert_generator(model)["classes"] == 2
    key = get_job_key(model)
    model.robust = True
    assert convert_generator(model) == {"_target_": "<generator>.LatentClassModel"}
    assert get_job_key(model) != key


def test_planning_leaves_the_methods_of_a_script_class_attached_to_its_globals(monkeypatch):
    namespace = vars(sys.modules["__main__"])
    for name in ("FACTOR", "Model"):
        monkeypatch.setitem(namespace, name, 2)
    exec("class Model:\n def fit(self, data): return {'mu': FACTOR * data.mean()}", namespace)
    key = get_job_key(namespace["Model"])
    namespace["FACTOR"] = 3
    assert get_job_key(namespace["Model"]) != key


@pytest.mark.parametrize(
    "estimator",
    [
        lambda data: scale_mean(data, 4),
        Doubled(2),
        partial(scale_mean, factor=np.array([1, 3])),
        {"_target_": scale_mean, "statistic": lambda x: 4 * x.mean()},
    ],
)
def test_an_object_is_rebuilt_from_what_a_worker_receives(estimator):
    plan = create_plan(estimator)
    [job] = plan.jobs.values()
    with plan.user_code, preserve_global_states():
        built = BuiltEstimator(job.estimator, ComponentLoader(plan.setup))
        assert built.fit(np.array([1.0, 2.0]), 1).values == {"mu": 6}


def test_instances_inside_instances_become_nested_configs():
    config = convert_generator(MissingData(partial(draw, n=3), rate=0.3))
    assert config["generator"] == {"_target_": f"{__name__}.draw", "n": 3}
    config = convert_generator(MissingData(LatentCovariates(n=9), rate=0.3, columns="y"))
    assert config["generator"] == {"_target_": "recovery.generators.LatentCovariates", "n": 9}


@pytest.mark.parametrize(
    "model",
    [
        lambda data: scale_mean(data, 2),
        partial(scale_mean, factor=2),
        Scaled(2),
        {"_target_": lambda data, k: scale_mean(data, k), "k": 2},
    ],
)
def test_fit_takes_objects(model):
    assert recovery.fit(pd.Series([1.0, 2.0]), model).values == {"mu": 3}


def test_an_object_that_is_no_estimator_is_refused():
    with pytest.raises(recovery.StudyError, match=r"must be a function.*fit\(data\)"):
        recovery.fit([1.0], object())
    with pytest.raises(recovery.StudyError, match=r"<estimators.a>.object must be a function"):
        get_job_key(object())
