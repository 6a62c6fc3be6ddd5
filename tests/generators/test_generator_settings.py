"""The conversion and validation of every generator's settings."""

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import recovery
from recovery import ModelError
from recovery.generators import (
    Cohort,
    LatentClasses,
    LatentCovariates,
    RandomEffects,
    SmoothLoadings,
)

SIZE_SETTINGS = {
    Cohort: "n",
    LatentClasses: "n",
    LatentCovariates: "n",
    RandomEffects: "groups",
    SmoothLoadings: "n",
}
INVALID_SETTINGS = {
    Cohort: [
        ({"visits": 201}, "visits must be a whole number from 1 to 200, not 201"),
        ({"jitter": 2}, "jitter must be below half the interval of 2.5, not 2"),
        ({"beta": [1, np.nan, 0]}, "beta.1 must be a finite number, not nan"),
        ({"covariance": [[1, 2], [2, 1]]}, "covariance must be a symmetric, positive semidefinite"),
        ({"covariance": [[1, 0], [0]]}, "covariance must be 2 by 2 numbers"),
        ({"link": "linaer"}, "Did you mean 'linear'"),
        ({"link": {"cut": [0]}}, "Did you mean 'cuts'"),
        ({"link": {"y": [0, 1]}}, "with y and latent"),
        ({"link": {"y": [0], "latent": [0]}}, "at least two points"),
        ({"link": {"cuts": [1, 0]}}, "ascending"),
        ({"process": {"rate": 1}}, "process must be a mapping with var"),
        ({"classes": {"slopes": [0, 1]}}, "classes.shares is missing"),
        ({"classes": {"shares": [0.5, 0.6]}}, "sum to 1"),
        ({"classes": {"shares": [0.5, 0.5], "slopes": [1]}}, "classes.slopes must be 2 numbers"),
        ({"markers": {"a": {"noise": 1}}}, "markers.a.noise. Did you mean 'noise_sd'"),
        ({"markers": {"a": {"effect_sd": 1}}}, "0 for a single marker"),
        ({"floor": 5, "ceiling": 1}, "floor must be below the ceiling"),
    ],
    LatentClasses: [
        ({"parameters": {"Item_1": {"slop": 1}}}, "Did you mean 'slope'"),
        ({"parameters": {"Item_1": {"intercept_2": 5}}}, "descending"),
        ({"parameters": {"Item_7": {"sigma": 0}}}, "Item_7.sigma must be a finite number above 0"),
        ({"intercepts": [1, 2]}, "3 numbers"),
        ({"transitions": np.ones((4, 4))}, "sum to 1"),
        ({"classes": 3}, "either a q"),
        ({"ruled_out": [1]}, "in quotes"),
        ({"items": {"a": "poison"}, "classes": 1}, "Did you mean 'poisson'"),
        ({"items": {"a": {"family": "binary", "categories": 3}}, "classes": 1}, "a.categories"),
        ({"items": {"a": {"family": "binary", "q": [2]}}}, "items.a.q.0 must be"),
        ({"covariates": {"x": {"kind": "group"}}}, "Did you mean 'groups'"),
    ],
    LatentCovariates: [
        ({"noise_sd": -1}, "noise_sd must be a finite number of at least 0, not -1"),
        ({"effect": np.inf}, "effect must be a finite number, not inf"),
        ({"missing": 1}, "missing must be"),
        ({"x_range": [1, 0]}, "x_range must be"),
    ],
    RandomEffects: [
        ({"effects": "nog"}, "Did you mean 'nig'"),
        ({"rows": [5, 2]}, "rows must be a number, or a minimum and a maximum"),
        ({"mu": [1, 2, 3]}, "mu must be 2 numbers"),
    ],
    SmoothLoadings: [
        ({"curve": "sin"}, "Did you mean 'sine'"),
        ({"curve": {"x": [1, 0], "y": [0, 1]}}, "curve.x must be in ascending order"),
        ({"loadings": [0, 1]}, "first value is not 0"),
    ],
}


@pytest.mark.parametrize(("generator", "name"), SIZE_SETTINGS.items())
@pytest.mark.parametrize("count", [1e2, np.int64(100)])
def test_an_integral_number_is_a_count(generator, name, count):
    actual, expected = (generator(**{name: x}).draw(np.random.default_rng(0)) for x in (count, 100))
    assert_frame_equal(actual.data, expected.data)


@pytest.mark.parametrize(("generator", "name"), SIZE_SETTINGS.items())
@pytest.mark.parametrize("count", [0, 2.5, True, "100", 10**9])
def test_an_invalid_count_is_refused_with_its_value(generator, name, count):
    with pytest.raises(ModelError, match=f"^{name} must be .*, not {count!r}"):
        generator(**{name: count})


@pytest.mark.parametrize(
    ("generator", "settings", "message"),
    [(generator, *case) for generator, cases in INVALID_SETTINGS.items() for case in cases],
)
def test_invalid_settings_are_refused(generator, settings, message):
    with pytest.raises(ModelError, match=message):
        generator(**settings)


def test_an_unknown_or_positional_argument_is_a_type_error():
    with pytest.raises(TypeError, match="'subjects'"):
        Cohort(subjects=10)
    with pytest.raises(TypeError, match="positional"):
        Cohort(10)


def test_a_study_draws_the_same_data_for_1e2_and_100(project):
    def run_study(n):
        study = f"""
            generator: {{_target_: recovery.generators.LatentCovariates, n: {n}}}
            estimators:
              ols: {{_target_: recovery.estimators.comparators.first_measurement_ols}}
            replications: 2
        """
        path = project.write(f"n_{n}.yaml", study)
        return recovery.run(path, workers=1, shard="1/1").estimates["estimate"]

    estimates = run_study("1e2")
    assert estimates.count() > 0
    assert estimates.equals(run_study("100"))
