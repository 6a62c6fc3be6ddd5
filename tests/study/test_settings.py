"""The typed settings of a study."""

import math

import pytest

from recovery import StudyError
from recovery.execution.targets import Target
from recovery.study.loading import load_study
from recovery.study.scope import Scope
from support import get_estimates


def test_settings_are_converted_and_the_raw_target_is_kept(project):
    project.append(
        "study.yaml",
        """
        name: 2027
        seed: 1e3
        timeout: 60
        drift: null
        select: [mean, first]
        target_mcse: [{measure: bias, mcse: 1, estimator: mean, where: {seed: 1000}}]
        checks: [{measure: coverage, between: [0.9, null], parameter: 1}]
        """,
    )
    study = load_study("study.yaml")
    [cell], [check], [target] = study.cells, study.check_settings.checks, study.mcse_targets
    assert repr((study.name, cell.seed, cell.timeout)) == "('2027', 1000, 60.0)"
    assert study.select == {"model": ["mean", "first"]}
    assert study.check_settings.drift == 0.01
    assert (check.low, check.high, check.scope.parameters) == (0.9, 1.0, ["1"])
    assert target.scope == Scope(estimators=["mean"], parameters=[], where={"seed": [1000]})
    assert repr(study.raw_target_mcse[0]["mcse"]) == "1"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("replications=2.5", "replications must be a whole number from 1 to 100000000, not 2.5."),
        ("seed=true", "seed must be a whole number from 0 to 2^128 - 1, not True."),
        (f"seed={2**128}", f"seed must be a whole number from 0 to 2^128 - 1, not {2**128}."),
        ("timeout=0", "timeout must be the seconds for one fit, such as 60, not 0."),
        ("highlight=mu", "highlight must be a list of parameter names, not 'mu'."),
        ("cells=[3]", "cells.0 must be a mapping such as {generator.n: 50}, not 3."),
        ("generator._file_=[a]", "Unknown key generator._file_. Did you mean '_files_'?"),
        ("generator._rename_={a:c,b:c}", "distinct new ones, not {'a': 'c', 'b': 'c'}."),
        ("select=[mean,mean]", "each once, from simplest to largest, not ['mean', 'mean']."),
        ("select=[mean,frist]", "Did you mean 'first'?"),
        ("false_alarms=0", "false_alarms must be a number between 0 and 1, such as 0.001, not 0."),
        ("checks=[{measure:bias}]", "checks.0.between is missing. It must be two limits"),
        ("checks=[{measure:bias,betwen:[0,1]}]", "checks.0.betwen. Did you mean 'between'?"),
        ("checks=[{measure:bais,between:[0,1]}]", "no measure 'bais'. Did you mean 'bias'?"),
        ("checks=[{measure:bias,between:[1,0]}]", "lower limit first, not [1, 0]."),
        ("checks=[{measure:bias,between:[nan,0]}]", "must be two limits"),
        ("checks=[{measure:coverage,between:[0.9,97]}]", "coverage, 0 to 1, not [0.9, 97]."),
        ("checks=[{measure:coverage,between:[0,null]}]", "allows every value of coverage."),
        ("checks=[{measure:bias,between:[0,1],catch:inf}]", "a number above 0, not inf."),
        ("target_mcse={bias:0}", "target_mcse.bias must be a number above 0, not 0."),
        ("target_mcse={bais:1}", "Did you mean 'bias'?"),
        ("target_mcse=[{measure:bias,mcse:1,where:1}]", "target_mcse.0.where must be a mapping"),
    ],
)
def test_invalid_settings_are_reported_with_their_value(project, override, message):
    with pytest.raises(StudyError) as error:
        load_study("study.yaml", [override])
    assert message in str(error.value)


def test_whole_floats_are_passed_as_integers_only_to_parameters_annotated_int():
    def draw(rng, typed: int, optional: int | None, union: int | complex, real: float = 1, mu=0):
        return typed, optional, union, real, mu

    target = Target("mine.draw", draw, "draw")
    for value, expected in [
        (1e2, (100, 100, 100.0, 100.0, 100.0)),
        *((other, (other,) * 5) for other in (2.5, True, math.inf, 1e300)),
    ]:
        function = target.build(dict.fromkeys(target.defaults, value), "generator")
        assert repr(function(None)) == repr(expected)


def test_whole_float_draws_the_same_data_as_the_integer(project):
    project.append(
        "mine.py",
        """
        import dataclasses

        @dataclasses.dataclass
        class Normal:
            n: int

            def draw(self, rng):
                return draw(rng, self.n)
        """,
    )
    project.edit("study.yaml", "mine.draw", "mine.Normal")
    expected = get_estimates(project.compute("generator.n=100", out="integer"))
    assert get_estimates(project.compute("generator.n=1e2", out="float")) == expected
