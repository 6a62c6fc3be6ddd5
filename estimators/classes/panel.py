"""The data as a sequence of steps for each subject, one for each timepoint."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from recovery.contracts import DataError
from recovery.contracts.validation import format_list, suggest_option
from recovery.estimators.classes.frequencies import validate_subject_frequencies
from recovery.estimators.core.likelihood import Array
from recovery.estimators.formula.categories import Categories
from recovery.estimators.formula.dataframes import find_column
from recovery.estimators.formula.expression import create_column_expression
from recovery.estimators.formula.parse import Terms
from recovery.estimators.formula.variables import Variables

MAX_TIMEPOINTS = 100


@dataclass(frozen=True)
class StepPanel:
    """Subject i has the steps from `bounds[i]` to `bounds[i + 1]`, from the first timepoint on.

    `rows` gives each step's index in the data, or -1 for a visit that was skipped, and `times`
    its timepoint. `first` has the covariates of each subject's first step, and `later` of the rest.
    `frequencies` has the frequency weight of each step's subject.
    """

    rows: Array
    times: Array
    bounds: Array
    timepoints: list[str]
    first: Variables
    later: Variables
    frequencies: Array

    @cached_property
    def is_weighted(self) -> bool:
        return bool((self.frequencies != 1).any())

    @cached_property
    def subject_count(self) -> int:
        """The number of subjects, each counted by its frequency."""
        return int(self.frequencies[self.bounds[:-1]].sum())


def build_cross_section(
    data: pd.DataFrame,
    membership: Terms,
    encoder_state: dict[Any, Any],
    frequencies: Array | None = None,
) -> StepPanel:
    """`frequencies` has a weight for each row of `data`, by default 1. Rows with 0 are dropped."""
    frequencies = np.ones(len(data)) if frequencies is None else frequencies
    variables = Variables(data, encoder_state)
    is_complete = ~variables.find_incomplete(membership.expressions)
    first = variables.select_rows(is_complete & (frequencies > 0))
    _require_subjects(first, membership)
    subject_count = len(first)
    later = first.select_rows(slice(0))
    times, bounds = np.zeros(subject_count, int), np.arange(subject_count + 1)
    return StepPanel(first.rows, times, bounds, [""], first, later, frequencies[first.rows])


def build_longitudinal_panel(
    data: pd.DataFrame,
    subject: str,
    time: str,
    timepoints: Sequence[str] | None,
    formulas: tuple[Terms, Terms],
    encoder_state: dict[Any, Any],
    frequencies: Array,
) -> StepPanel:
    """A subject's sequence ends before the first step with a missing covariate."""
    variables = Variables(data, {})
    has_subject_and_time = ~variables.find_missing([subject, time])
    indexed = variables.select_rows(has_subject_and_time & (frequencies > 0))
    if not len(indexed):
        raise DataError(f"No row has both a {subject} and a {time}. Look for an empty column.")
    subjects = indexed.encode_groups(create_column_expression(subject), remedy="rename the ids")
    if (frequencies != 1).any():
        validate_subject_frequencies(data, subject, frequencies, has_subject_and_time)
    time_levels = indexed.get_categories(create_column_expression(time))
    timepoints = list(timepoints or _sort_timepoints(time_levels, time, indexed.get_dtype(time)))
    if unknown := [label for label in time_levels.labels if label not in timepoints]:
        hint = suggest_option(unknown[0], timepoints)
        raise DataError(f"{time} has the value {unknown[0]!r}, which is not a timepoint. {hint}")
    time_codes = np.array([timepoints.index(label) for label in time_levels.labels])[
        time_levels.codes
    ]

    grid = np.full((len(subjects.levels), len(timepoints)), -1)
    grid[subjects.codes, time_codes] = indexed.rows
    if (duplicated := grid[subjects.codes, time_codes] != indexed.rows).any():
        k = duplicated.argmax()
        other_row = grid[subjects.codes[k], time_codes[k]]
        raise DataError(
            f"Rows {indexed.rows[k] + 1} and {other_row + 1} have the same "
            f"{subject} and {time}. Keep one row for each subject and timepoint."
        )

    covariates = {}
    for name in variables.list_columns(part for terms in formulas for part in terms.expressions):
        source = np.where((grid >= 0) & ~variables.find_missing([name])[grid], grid, -1)
        column = data[find_column(name, data)]
        if column.name == find_column(time, data):
            # New rows can skip a timepoint altogether, so its value is stored.
            column = encoder_state.setdefault(
                ("timepoints", name), column.take(source.max(axis=0)).where(source.max(axis=0) >= 0)
            )
            source[:] = np.arange(len(timepoints))
        elif encoder_state.setdefault(("constant", name), _is_constant(column, source)):
            source = np.where(source >= 0, source, source.max(axis=1, keepdims=True))
        if not isinstance(column.dtype, pd.CategoricalDtype):
            column = column.convert_dtypes() if column.dtype == bool else column
        covariates[find_column(name, data)] = column.array.take(source.ravel(), allow_fill=True)
    steps = Variables(pd.DataFrame(covariates, index=pd.RangeIndex(grid.size)), encoder_state)
    steps.origins = grid.ravel()
    steps.data.attrs = data.attrs

    first_missing, later_missing = (
        steps.find_incomplete(f.expressions).reshape(grid.shape) for f in formulas
    )
    later_missing[:, 0] = first_missing[:, 0]
    is_complete = ~np.logical_or.accumulate(later_missing, axis=1)
    kept = np.logical_or.accumulate((is_complete & (grid >= 0))[:, ::-1], axis=1)[:, ::-1]
    times = np.broadcast_to(np.arange(len(timepoints)), grid.shape)
    first = steps.select_rows((kept & (times == 0)).ravel(), scope="membership")
    _require_subjects(first, formulas[0])
    later = steps.select_rows((kept & (times > 0)).ravel(), scope="transitions")
    lengths = kept.sum(axis=1)
    bounds = np.append(0, lengths[lengths > 0].cumsum())
    step_frequencies = np.repeat(frequencies[grid.max(axis=1)], lengths)
    return StepPanel(grid[kept], times[kept], bounds, timepoints, first, later, step_frequencies)


def _is_constant(column: pd.Series, source: Array) -> bool:
    """Return whether no subject has two different values."""
    codes = pd.factorize(column)[0]
    return bool(((source < 0) | (codes[source] == codes[source.max(axis=1), None])).all())


def _sort_timepoints(time_levels: Categories, name: str, dtype: Any) -> list[str]:
    labels = time_levels.labels
    if not 2 <= len(labels) <= MAX_TIMEPOINTS:
        raise DataError(
            f"{name} has {len(labels)} different values, and a transition model needs from 2 to "
            f"{MAX_TIMEPOINTS}. Give the column that numbers the visits, or remove time."
        )
    if getattr(dtype, "ordered", False) or not any(isinstance(x, str) for x in time_levels.levels):
        return labels
    numbered = [match for label in labels if (match := re.fullmatch(r"([^\d-]*)(\d+)(\D*)", label))]
    if len(numbered) < len(labels) or len({match.group(1, 3) for match in numbered}) > 1:
        raise DataError(
            f"The order of {format_list(labels)} in {name} is not known. Set timepoints."
        )
    return [match[0] for match in sorted(numbered, key=lambda match: int(match[2]))]


def _require_subjects(first: Variables, membership: Terms) -> None:
    if not len(first):
        required = format_list(first.list_columns(membership.expressions)) or "the items"
        raise DataError(f"No subject has a value in all of {required}. Look for an empty column.")
