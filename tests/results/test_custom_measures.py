"""The study's own measures, and the options that choose the usable fits."""

import numpy as np
import pytest
from stored_fits import store_fits

import recovery
from recovery import Estimates, Sample, StudyError
from recovery.checks.assertions import evaluate_assertions
from recovery.checks.ranges import RangeAssertionBuilder
from recovery.execution.provenance.user_code import UserCode
from recovery.execution.user_measures import UserMeasures
from recovery.study.checks import Check
from recovery.study.measures import parse_custom_measures
from support import get_measure_row

FUNCTIONS = """
def absolute(error): return abs(error)
def within(error, limit): return abs(error) < limit
def average(estimate, parameter): return estimate.mean() if parameter == "mu" else None
def shorten(error): return error[:2]
def misspell(eror): return eror
"""
MEASURES = {
    "mae": {"_target_": "mine.absolute"},
    "close": {"_target_": "mine.within", "limit": 1},
    "average": {"_target_": "mine.average"},
    "size": {"statistic": "magnitude"},
}


def fit(x, rng):
    """Have no SE below -1, a boundary above 1, and an infinite estimate above 1.5."""
    values = {"mu": np.inf if x > 1.5 else x}
    status, se = "boundary" if x > 1 else "ok", {"mu": np.nan if x < -1 else 1.0}
    return Estimates(values, se, status=status, figures={"magnitude": abs(x)})


def store_measures(project, measures):
    project.write("mine.py", FUNCTIONS)
    results = store_fits(
        project.directory / "out",
        lambda rng: Sample(rng.normal(), {"mu": 0.0}),
        {"A": fit},
        400,
        measures=measures,
    )
    assert "has not been computed" in results.list_measure_warnings()[0]
    UserMeasures(measures, UserCode([project.directory])).store_values(results)
    (project.directory / "mine.py").unlink()
    return recovery.load(project.directory / "out")


def test_stored_measures_follow_the_options_without_the_users_code(project):
    results = store_measures(project, MEASURES)
    assert results.list_measure_warnings() == []
    x = results.estimates["estimate"].to_numpy()
    for options, is_usable in (
        ({}, np.full(400, True)),
        ({"boundary": False}, x <= 1),
        ({"require_se": True, "boundary": False}, abs(x) <= 1),
    ):
        summary, values = results.summary(**options), x[is_usable & np.isfinite(x)]
        n, magnitudes = len(values), abs(values)
        expected = [magnitudes.mean(), magnitudes.std(ddof=1) / np.sqrt(n), n]
        assert list(get_measure_row(summary, "mae")[-3:]) == pytest.approx(expected)
        assert get_measure_row(summary, "close")["value"] == np.mean(magnitudes < 1)
        bias, average = (get_measure_row(summary, name) for name in ("bias", "average"))
        assert (average["value"], average["n_used"]) == pytest.approx((bias["value"], n))
        assert average["mcse"] == pytest.approx(bias["mcse"], rel=0.1)
        assert get_measure_row(summary, "failure_rate")["value"] == np.mean(~is_usable)
        size = get_measure_row(summary, "size", parameter="fit")["value"]
        assert size == pytest.approx(results.fits["magnitude"][is_usable].mean())
    assert results.summarise_statistics()["measure"].tolist() == ["magnitude", "seconds"]

    ranges = {"mae": [0.6, 0.8], "close": [0.9, 1], "average": [1, 2], "size": [0.7, 0.9]}
    ranges |= {"median_bias": [0, 0], "robust_se": [0, 0.5], "bias": [-1, 1]}
    checks = [Check(measure=name, between=x, missing=0.01) for name, x in ranges.items()]
    table = evaluate_assertions(RangeAssertionBuilder(results).build_assertions(checks), 0.001)
    failed_measures = set(table.query("verdict != 'pass'")["measure"])
    omissions = {
        f"infinite estimates omitted from {x}" for x in ("mae", "close", "average", "bias")
    }
    assert failed_measures == {"close", "average", "robust_se", *omissions}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"_target_": "mine.shorten"}, "(?s)failed for mu.*one for each of the"),
        ({"_target_": "mine.misspell"}, "unknown argument 'eror'"),
        ({"_target_": "mine.within", "limt": 1}, "Did you mean 'limit'"),
    ],
)
def test_an_invalid_function_is_refused(project, entry, message):
    with pytest.raises(StudyError, match=message):
        store_measures(project, {"mine": entry})


def test_an_invalid_entry_is_refused():
    with pytest.raises(StudyError, match="name of a built-in measure"):
        parse_custom_measures({"bias": {"statistic": "x"}})
    with pytest.raises(StudyError, match=r"measures\.mae must be"):
        parse_custom_measures({"mae": "mine.absolute"})


def test_adding_or_editing_a_measure_repeats_no_fit(project):
    seconds = project.compute().fits["seconds"].tolist()
    project.append("mine.py", "def loss(error):\n    return abs(error)\n")
    project.append("study.yaml", "measures: {loss: {_target_: mine.loss}}\n")
    project.compute()
    project.edit("mine.py", "abs(error)", "error**2")
    results = project.compute()
    assert results.fits["seconds"].tolist() == seconds
    loss, mse = (get_measure_row(results.summary(), x, estimator="mean") for x in ("loss", "mse"))
    assert list(loss[-3:]) == pytest.approx(list(mse[-3:]))
