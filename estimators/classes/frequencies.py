"""Frequency weights: a subject with the weight w is equivalent to w identical subjects."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from recovery.contracts import DataError
from recovery.estimators.core.likelihood import Array
from recovery.estimators.formula.dataframes import find_column
from recovery.estimators.formula.expression import create_column_expression
from recovery.estimators.formula.subjects import reset_transform_state
from recovery.estimators.formula.variables import Variables

if TYPE_CHECKING:
    from recovery.estimators.classes.panel import StepPanel

#: Above this total, round-off in the log-likelihood exceeds the tolerances of the search.
MAX_TOTAL_FREQUENCY = 100_000_000
MAX_REPLICATED_ROWS = 10_000_000
#: The number of replicated rows that is enough to approximate the weighted distribution.
_REDUCED_TOTAL = 20_000


def read_frequencies(table: pd.DataFrame, name: str) -> Array:
    """Return each row's weight from the column `name`, with 0 where it is missing."""
    variables, frequencies = Variables(table, {}), np.zeros(len(table))
    present = variables.select_rows(~variables.find_missing([name]))
    if len(present):
        frequencies[present.rows] = present.get_numbers(create_column_expression(name))
    counts = frequencies.round()
    if (is_invalid := (counts < 0) | ~np.isclose(frequencies, counts, rtol=1e-12, atol=0)).any():
        index = is_invalid.argmax()
        raise DataError(
            f"{name} is {frequencies[index]:g} in row {index + 1}, but weights are frequencies "
            "and must be non-negative integers. Sampling weights are not supported."
        )
    if not 1 < counts.sum() <= MAX_TOTAL_FREQUENCY:
        raise DataError(
            f"The weights in {name} sum to {counts.sum():g}, and must sum to between 2 and "
            f"{MAX_TOTAL_FREQUENCY:,}. Give the number of subjects that each row represents."
        )
    return counts


def validate_subject_frequencies(
    table: pd.DataFrame, subject: str, frequencies: Array, is_included: Array
) -> None:
    """Raise a `DataError` unless all included rows of a `subject` have the same frequency."""
    ids = table[find_column(subject, table)].to_numpy()[is_included]
    weights = pd.Series(frequencies[is_included])
    if (differs := (weights != weights.groupby(ids).transform("first")).to_numpy()).any():
        raise DataError(
            f"weights varies within {subject} {ids[differs.argmax()]}. A weight counts subjects, "
            "so give every row of a subject the same value."
        )


def reduce_frequencies(frequencies: Array) -> Array:
    """Return positive integers in about the proportions of `frequencies`, with a limited total."""
    return np.ceil(frequencies * min(1.0, _REDUCED_TOTAL / frequencies.sum())).astype(np.intp)


def has_transform_state(encoder_state: dict[Any, Any]) -> bool:
    """Return whether a transform such as scale() has estimated its state from the data."""

    def count_entries(state: dict[Any, Any]) -> int:
        return sum(count_entries(x) + 1 if isinstance(x, dict) else 1 for x in state.values())

    return count_entries(reset_transform_state(encoder_state)) < count_entries(encoder_state)


def replicate_subjects(
    table: pd.DataFrame, panel: StepPanel, counts: Array, subject: str | None
) -> tuple[pd.DataFrame, Array]:
    """Return the rows of `panel` with each step repeated `counts` times, and their subject codes.

    If any is repeated, the column `subject` is renumbered.
    """
    if counts.sum() > max(MAX_REPLICATED_ROWS, len(counts)):
        raise DataError(
            f"The weights represent {counts.sum():,.0f} rows. Simulation and transforms such as "
            f"scale() replicate them, up to {MAX_REPLICATED_ROWS:,}. Use smaller weights, or "
            "transform the column before the fit."
        )
    subject_counts = counts[panel.bounds[:-1]].astype(np.intp)
    subjects = np.repeat(np.arange(len(subject_counts)), subject_counts)
    lengths = np.diff(panel.bounds)[subjects]
    codes = np.repeat(np.arange(len(subjects)), lengths)
    offsets = panel.bounds[subjects] - (lengths.cumsum() - lengths)
    rows = panel.rows[np.arange(len(codes)) + offsets[codes]]
    replicated, codes = table.take(rows[rows >= 0]).reset_index(drop=True), codes[rows >= 0]
    if subject and panel.is_weighted:
        replicated[find_column(subject, table)] = codes + 1
    return replicated, codes
