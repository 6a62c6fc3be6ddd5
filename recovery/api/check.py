"""`check`: recompute a study and evaluate its checks."""

import os
from pathlib import Path
from typing import Any

from recovery.api.run import PreparedRun
from recovery.checks.assertions import PASSED, evaluate_assertions
from recovery.checks.baseline import build_baseline, read_baseline, write_baseline
from recovery.checks.comparison import compare_baselines
from recovery.checks.outcome import Outcome
from recovery.checks.ranges import RangeAssertionBuilder
from recovery.contracts import StudyError
from recovery.io.atomic import write_text
from recovery.io.csv_output import write_csv
from recovery.reports.overview import Overview
from recovery.study.overrides import OverridesLike
from recovery.study.source import ConfigLike

PathLike = str | os.PathLike[str]


def check(
    study: ConfigLike,
    overrides: OverridesLike = (),
    *,
    out: PathLike | None = None,
    junit: PathLike | None = None,
    baseline: PathLike | None = None,
    update_baseline: bool = False,
    workers: int | None = None,
    quiet: bool = False,
    cluster: Any = None,
) -> Outcome:
    """Run a study and test its `checks`. Every fit is recomputed, even if `out` stores it.

    Args:
        study: As for `run`, like `overrides`, `workers`, `quiet` and `cluster`.
        out: The directory for the store, summary.csv and checks.md. The default is
            results/<study>/check.
        junit: A file to write JUnit XML to.
        baseline: A recorded run to compare with, instead of the study's `baseline`.
        update_baseline: Record this run as the baseline instead, if its checks pass.
    """
    run = PreparedRun(study, overrides, workers=workers, quiet=quiet, cluster=cluster)
    settings, path = run.checks, None if baseline is None else Path(baseline)
    if path is None and settings.baseline is not None:
        path = run.study.directories[0] / settings.baseline
    if path is None and update_baseline:
        raise StudyError("update_baseline needs a baseline path. Add --baseline FILE.")
    if path is None and not settings.checks:
        raise StudyError(
            f"{run.study.name} has no checks. Add some, as in checks: [{{measure: coverage, "
            "between: [0.93, 0.97]}], or give a baseline."
        )
    for range_check in settings.checks:
        range_check.scope.validate_names(run.study)
    # An update reads the old file too, so that it never overwrites a file that is not a baseline.
    old_baseline = read_baseline(path) if path and (path.exists() or not update_baseline) else None

    output_directory = run.study.get_default_directory() / "check" if out is None else Path(out)
    results = run.compute(output_directory, for_check=True)
    assertions = RangeAssertionBuilder(results).build_assertions(settings.checks)
    overview = Overview(results, common=False)
    notes = [
        *overview.list_warnings(),
        *overview.summarise_messages(),
        *overview.describe_mismatches(),
    ]
    if old_baseline and not update_baseline:
        comparison = compare_baselines(build_baseline(results), old_baseline, settings.drift)
        assertions += comparison.assertions
        notes += comparison.notes
    table = evaluate_assertions(assertions, settings.false_alarms)
    if path and update_baseline:
        if (table["verdict"] == PASSED).all():
            write_baseline(results, path)
            notes.append(f"Recorded the baseline {path}.")
        else:
            notes.append("The baseline is not updated, because not every check passed.")

    outcome = Outcome(table, settings.false_alarms, notes, results)
    write_csv(results.summary(), output_directory / "summary.csv")
    write_text(output_directory / "checks.md", outcome.markdown())
    if junit is not None:
        write_text(Path(junit), outcome.junit())
    return outcome
