"""Range checks and baselines, on estimators with injected errors."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest

import recovery
from recovery.cli import main

FAULTY_ESTIMATOR = """
def fit_faulty(data, rng, shift=0.0, se_factor=1.0, failure_rate=0.0):
    if rng.random() < failure_rate:
        raise ValueError("injected")
    se = data.std(ddof=1) / len(data) ** 0.5
    return recovery.Estimates(
        {"mu": data.mean() + shift / len(data) ** 0.5}, se={"mu": se_factor * se}, df=len(data) - 1
    )
"""
STUDY = """
generator: {_target_: mine.draw, n: 10}
estimators:
  mean: {_target_: mine.fit_faulty}
replications: 1000
checks:
  - {measure: bias, parameter: mu, between: [0, 0]}
  - {measure: coverage, between: [0.95, 0.95]}
  - {measure: model_se_error, between: [0, 0]}
"""


@pytest.fixture
def study(project):
    project.append("mine.py", FAULTY_ESTIMATOR)
    project.write("study.yaml", STUDY)
    return project


def run_check(*overrides, **options):
    return recovery.check("study.yaml", overrides, workers=1, quiet=True, **options)


def define_estimators(study, target, names):
    """Give the study a copy of `target` for each of `names`, so that one run tests every copy."""
    entries = "".join(f"  {name}: {{_target_: {target}}}\n" for name in names)
    study.edit("study.yaml", f"  mean: {{_target_: {target}}}\n", entries)


def get_failed_measures(outcome, estimator="mean"):
    failures = outcome.table.query("verdict == 'FAIL'")
    return set(failures.loc[failures["estimator"] == estimator, "measure"])


def test_correct_code_passes_and_injected_errors_fail(study):
    run_check().assert_passed()
    define_estimators(study, "mine.fit_faulty", ["shifted", "narrowed", "failing"])
    outcome = run_check(
        "estimators.shifted.shift=0.2",
        "estimators.narrowed.se_factor=0.8",
        "estimators.failing.failure_rate=0.1",
    )
    assert "bias" in get_failed_measures(outcome, "shifted")
    assert get_failed_measures(outcome, "narrowed") == {"coverage", "model_se_error"}
    assert get_failed_measures(outcome, "failing") == {"failure_rate"}
    with pytest.raises(AssertionError, match=r"failure_rate.*too high"):
        outcome.assert_passed()


@pytest.mark.parametrize(
    ("override", "verdict", "message"),
    [
        ("checks.0.parameter=mew", "NO DATA", "matches nothing"),
        ("checks.0.measure=kappa", "NO DATA", "matches nothing"),
        ("replications=10", "TOO WEAK", "10 usable"),
        ("+checks.0.catch=0.001", "TOO WEAK", "needs about"),
        ("estimators.mean.failure_rate=1.0", "FAIL", "too high"),
    ],
)
def test_an_unverifiable_check_does_not_pass(study, override, verdict, message):
    outcome = run_check(override)
    assert not outcome
    assert outcome.table.query("verdict == @verdict")["reason"].str.contains(message).any()


def test_stored_results_never_satisfy_a_check(study):
    study.write("shift.txt", "0")
    study.edit("mine.py", "+ shift /", "+ float(open('shift.txt').read()) /")
    study.compute(out="shared", quiet=True)
    assert run_check(out="shared")
    study.write("shift.txt", "0.5")
    assert "bias" in get_failed_measures(run_check(out="shared"))


def test_the_command_gives_exit_codes_junit_and_markdown(study):
    study.edit("study.yaml", "  mean:", "  <b>|&:")
    command = ["check", "study.yaml", "--workers", "1", "--junit", "out/junit.xml"]
    assert main(command) == 0
    assert main([*command, "checks.0.between=[1,2]"]) == 1
    suite = ElementTree.parse("out/junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("4", "1")
    assert suite.find("testcase[failure]").get("classname") == "study.<b>|&"
    summary = (study.directory / "results/study/check/checks.md").read_text()
    assert summary.startswith("## FAILED")
    assert r"\<b\>\|\&" in summary
    for invalid_override in ("checks.0.measure=bais", "checks.1.between=[93,97]", "checks=[]"):
        assert main([*command, invalid_override]) == 2


def test_a_baseline_detects_changes_that_ranges_miss(study):
    define_estimators(study, "mine.fit_faulty", ["mean", "other"])
    with pytest.raises(recovery.StudyError, match="--update-baseline"):
        run_check(baseline="base.parquet")
    run_check(baseline="base.parquet", update_baseline=True).assert_passed()
    original_bytes = (study.directory / "base.parquet").read_bytes()
    run_check("estimators.other.shift=1e-6", baseline="base.parquet").assert_passed()
    changed = run_check(
        "estimators.mean.shift=0.02", "estimators.other.se_factor=0.98", baseline="base.parquet"
    )
    assert get_failed_measures(changed, "mean") == {"change in bias / SD"}
    assert "relative change in model SE" in get_failed_measures(changed, "other")
    assert not run_check("estimators.mean.shift=1", baseline="base.parquet", update_baseline=True)
    assert (study.directory / "base.parquet").read_bytes() == original_bytes


def test_a_changed_stream_is_compared_unpaired(study):
    run_check(baseline="base.parquet", update_baseline=True)
    study.edit("mine.py", "rng.normal(0, sd, n)", "rng.normal(0, sd, 2 * n)[n:]")
    outcome = run_check(baseline="base.parquet")
    outcome.assert_passed()
    assert "unpaired" in outcome.text()
    shifted = run_check("estimators.mean.shift=0.4", baseline="base.parquet")
    assert "change in bias / SD" in get_failed_measures(shifted)


def test_a_baseline_reports_a_removed_parameter_and_overwrites_no_other_file(study):
    run_check(baseline="base.parquet", update_baseline=True)
    study.edit("mine.py", '"mu"', '"nu"')
    outcome = run_check("checks=[]", baseline="base.parquet")
    assert "Only the baseline has it" in outcome.text()
    assert not outcome
    with pytest.raises(recovery.StudyError, match="is not a baseline"):
        run_check(baseline="mine.py", update_baseline=True)


DEFECTIVE_ESTIMATOR = """
def fit_defective(data, rng, defect="none"):
    mu, se, p, uniform = data.mean(), 10**-0.5, None, rng.random()
    if defect == "outliers" and uniform < 0.004:
        mu = 1e6
    if defect == "some_missing" and uniform < 0.6 or defect == "all_missing":
        mu = float("nan")
    if defect == "infinite_limits" and uniform < 0.1:
        return recovery.Estimates({"mu": mu}, lower={"mu": -1e999}, upper={"mu": 1e999})
    if defect == "p_value":
        p = {"mu": 0.0}
    return recovery.Estimates({"mu": mu, "other": 1.0}, se={"mu": se}, p_values=p)
"""


@pytest.fixture
def defective_study(study):
    study.append("mine.py", DEFECTIVE_ESTIMATOR)
    study.edit("study.yaml", "mine.fit_faulty", "mine.fit_defective")
    study.edit("study.yaml", "  - {measure: model_se_error, between: [0, 0]}\n", "")
    return study


@pytest.mark.parametrize(
    ("defect", "message"),
    [
        ("outliers", "outliers dominate"),
        ("some_missing", "fits without bias"),
        ("none,all_missing", "NO DATA"),
    ],
)
def test_a_few_outliers_or_many_missing_estimates_do_not_pass(defective_study, defect, message):
    outcome = run_check(f"estimators.mean.defect={defect}")
    assert not outcome
    assert message in outcome.text(only_faults=True)


def test_a_baseline_detects_outliers_missing_values_infinite_limits_and_p_values(defective_study):
    expected_messages = {
        "outliers": "outliers dominate",
        "some_missing": "change in missing values",
        "infinite_limits": "change in missing values",
        "p_value": "change in rejection",
    }
    define_estimators(defective_study, "mine.fit_defective", expected_messages)
    run_check(baseline="base.parquet", update_baseline=True).assert_passed()
    overrides = [f"estimators.{defect}.defect={defect}" for defect in expected_messages]
    outcome = run_check(*overrides, "checks=[]", baseline="base.parquet")
    assert not outcome
    for defect, message in expected_messages.items():
        rows = outcome.table[outcome.table["estimator"] == defect]
        estimator_outcome = replace(outcome, table=rows, notes=[])
        assert not estimator_outcome
        assert message in estimator_outcome.text(only_faults=True)
