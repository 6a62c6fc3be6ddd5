"""Assertions that a run's values have not changed from those of a baseline."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from recovery.checks.assertions import Assertion, Subject
from recovery.checks.baseline import CHECKSUM_COLUMN, Baseline
from recovery.checks.statistics import (
    MeanStatistic,
    RateChangeStatistic,
    Statistic,
)
from recovery.contracts.validation import format_list
from recovery.measures import Array
from recovery.measures.shape import is_dominated_by_outliers

#: Each column that is compared, and the measure name of its assertion.
_MEASURE_NAMES = {
    "failed": "change in failure rate",
    "error": "change in bias / SD",
    "squared_error": "relative change in MSE",
    "se": "relative change in model SE",
    "width": "relative change in width",
    "missed": "change in non-coverage",
    "rejected": "change in rejection",
    "score": "change in score / SD",
}
_RATE_COLUMNS = ("failed", "missed", "rejected")
_Groups = dict[Subject, pd.DataFrame]


class BaselineComparison(NamedTuple):
    """The `assertions` of a comparison, and `notes` on its coverage and pairing."""

    assertions: list[Assertion]
    notes: list[str]


def compare_baselines(new: Baseline, old: Baseline, tolerance: float) -> BaselineComparison:
    """Assert that no rate differs between `new` and `old`, nor any mean by more than `tolerance`.

    An estimator's replications in a cell are paired if both runs have the same data there.
    """
    new_groups, old_groups = _group_by_subject(new.table), _group_by_subject(old.table)
    is_paired = {
        subject: _has_same_data(rows, old_groups[subject])
        for subject, rows in new_groups.items()
        if subject in old_groups and not subject.parameter
    }
    fit_subjects = set(map(_get_fit_subject, new_groups))
    assertions: list[Assertion] = []
    omitted_names = []
    for subject in new_groups | old_groups:
        fit_subject = _get_fit_subject(subject)
        if fit_subject not in fit_subjects:
            cell, estimator, _ = subject
            omitted_names.append(f"{estimator} ({cell})" if cell else estimator)
        elif subject in new_groups and subject in old_groups:
            paired = is_paired[fit_subject]
            assertions += _compare_columns(
                subject, new_groups[subject], old_groups[subject], paired, tolerance
            )
            if subject.parameter:
                assertions += _compare_missing_values(subject, new_groups, old_groups, paired)
        elif fit_subject in is_paired or not subject.parameter:
            cause = (
                "It is not in the baseline" if subject in new_groups else "Only the baseline has it"
            )
            reason = f"{cause}. Update the baseline if that is intended."
            assertions.append(
                Assertion(subject=subject, measure="baseline", low=0, high=0, no_data_reason=reason)
            )

    notes = []
    if omitted_names:
        names = format_list(dict.fromkeys(omitted_names), 5)
        notes.append(f"In the baseline but not in this run: {names}.")
    if cells := [
        subject.cell or "the study" for subject, paired in is_paired.items() if not paired
    ]:
        cause = "the seed or the generator changed"
        if new.numpy_version != old.numpy_version:
            cause = f"NumPy {old.numpy_version} is now {new.numpy_version}"
        notes.append(
            f"The data differ from the baseline's in {format_list(dict.fromkeys(cells), 3)}, "
            f"perhaps because {cause}. The runs are compared unpaired, which detects only larger "
            "changes."
        )
    return BaselineComparison(assertions, notes)


def _get_fit_subject(subject: Subject) -> Subject:
    """Return the subject of the fit-level rows for the cell and estimator of `subject`."""
    return subject._replace(parameter="")


def _group_by_subject(table: pd.DataFrame) -> _Groups:
    table = table.assign(squared_error=table["error"] ** 2).set_index("replication")
    return {Subject(*key): rows for key, rows in table.groupby(list(Subject._fields), sort=False)}


def _has_same_data(new_rows: pd.DataFrame, old_rows: pd.DataFrame) -> bool:
    new, old = new_rows[CHECKSUM_COLUMN].align(old_rows[CHECKSUM_COLUMN], join="inner")
    return bool(np.allclose(new, old, rtol=1e-9, atol=1e-9 * old.abs().mean(), equal_nan=True))


def _compare_columns(
    subject: Subject,
    new_rows: pd.DataFrame,
    old_rows: pd.DataFrame,
    is_paired: bool,
    tolerance: float,
) -> Iterator[Assertion]:
    """Yield an assertion about `subject` for each column that has values in `old_rows`."""
    for column, measure in _MEASURE_NAMES.items():
        new, old = new_rows[column].dropna(), old_rows[column].dropna()
        if old.empty:
            continue
        if is_paired:
            new, old = new.align(old, join="inner")
        statistic: Statistic | None = None
        if column in _RATE_COLUMNS:
            max_change = 0.0
            if len(new):
                statistic = _compute_rate_change(new.to_numpy(), old.to_numpy(), is_paired)
        else:
            max_change = 2 * tolerance if column == "squared_error" else tolerance
            if len(new):
                statistic = _compute_mean_change(column, new.to_numpy(), old.to_numpy(), is_paired)
        yield Assertion(
            subject=subject,
            measure=measure,
            low=-max_change,
            high=max_change,
            statistic=statistic,
            no_data_reason="The baseline has this value, but this run does not.",
        )


def _compare_missing_values(
    subject: Subject, new_groups: _Groups, old_groups: _Groups, is_paired: bool
) -> Iterator[Assertion]:
    """Yield the assertion that no more usable fits than before miss a value of `subject`."""
    columns = [column for column in _MEASURE_NAMES if old_groups[subject][column].notna().any()]

    def mark_incomplete_fits(groups: _Groups) -> pd.Series:
        usable_replications = groups[_get_fit_subject(subject)].query("failed == 0").index
        return groups[subject][columns].reindex(usable_replications).isna().any(axis=1)

    new, old = mark_incomplete_fits(new_groups), mark_incomplete_fits(old_groups)
    if is_paired:
        new, old = new.align(old, join="inner")
    if new.any() and len(old):
        yield Assertion(
            subject=subject,
            measure="change in missing values",
            low=-1.0,
            high=0.0,
            statistic=_compute_rate_change(new.to_numpy(float), old.to_numpy(float), is_paired),
        )


def _compute_rate_change(new: Array, old: Array, is_paired: bool) -> RateChangeStatistic:
    """Return the change in the rate of events between the indicators `old` and `new`."""
    shared_count = int(new @ old) if is_paired else 0
    return RateChangeStatistic(
        new_count=int(new.sum()) - shared_count,
        old_count=int(old.sum()) - shared_count,
        n=len(new),
        n_old=len(old),
    )


def _compute_mean_change(column: str, new: Array, old: Array, is_paired: bool) -> MeanStatistic:
    """Return the change in the mean of `column`, relative to the SD or the magnitude of `old`."""
    # A constant is scaled by its magnitude, so that round-off does not count as a change.
    magnitude = float(np.abs(old).mean())
    is_standardised = column in ("error", "score")
    unit = (max(old.std(), 1e-6 * magnitude) if is_standardised else magnitude) or 1e-12
    change, n = (new.mean() - old.mean()) / unit, min(len(new), len(old))
    if is_paired:
        return MeanStatistic.from_influences(change, (new - old) / unit)
    variance = sum(values.var(ddof=1) / len(values) for values in (new, old)) if n > 1 else math.nan
    return MeanStatistic(
        value=change,
        n=n,
        se=math.sqrt(variance) / unit,
        is_outlier_dominated=is_dominated_by_outliers(new) and not is_dominated_by_outliers(old),
    )
