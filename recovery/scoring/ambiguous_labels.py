"""Test whether an estimator's result depends on a file's ambiguous labels.

The built-in models know which columns they use as labels, and check those. Any other estimator is
fitted to both interpretations of the file.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from recovery.contracts import DataError, RecoveryError
from recovery.contracts.labels import (
    MERGED_SPELLINGS_ATTRIBUTE,
    MISSING_MARKERS_ATTRIBUTE,
    describe_merged_spellings,
    find_duplicate_spelling,
    normalise_label,
)
from recovery.io.data_files import read_table
from recovery.scoring.adapters.conversion import to_estimates, to_parameter_rows

# These exceed an optimiser's response to round-off in the data.
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 1e-5, 1e-10


class _Alternative(NamedTuple):
    """Another interpretation of the column `name`, and the message if the result depends on it."""

    name: str
    values: pd.Series
    message: str


def require_unambiguous_result(
    result: Any, fit_table: Callable[[pd.DataFrame], Any], table: pd.DataFrame, path: Path
) -> None:
    """Raise `DataError` unless `fit_table` returns `result` for each interpretation of `table`."""
    if not (alternatives := _find_alternatives(table, path)):
        return
    expected = _extract_numbers(result)

    def refit(replacements: list[_Alternative]) -> dict[Any, float]:
        modified_table = table.copy()
        for name, values, _ in replacements:
            modified_table[name] = values
        try:
            return _extract_numbers(fit_table(modified_table))
        except RecoveryError:
            return {}

    actual = refit(alternatives)
    if actual.keys() == expected.keys() == _find_equal_keys(actual, expected):
        return
    # An estimator with its own random numbers is compared on the values that it reproduces.
    reproducible_keys = _find_equal_keys(refit([]), expected) or set(expected)

    def is_unchanged(numbers: dict[Any, float]) -> bool:
        equal_keys = _find_equal_keys(numbers, expected)
        return numbers.keys() == expected.keys() and reproducible_keys <= equal_keys

    if not is_unchanged(actual):
        causes = (
            alternative
            for alternative in alternatives[:-1]
            if not is_unchanged(refit([alternative]))
        )
        raise DataError(f"In {path}, {next(causes, alternatives[-1]).message}")


def _find_alternatives(table: pd.DataFrame, path: Path) -> list[_Alternative]:
    alternatives = []
    if merged_names := table.attrs.get(MERGED_SPELLINGS_ATTRIBUTE):
        separated = read_table(path, separate_spellings=True)
        alternatives += [
            _Alternative(name, separated[name], str(describe_merged_spellings(table, name)))
            for name in merged_names
        ]
    for name, column in table.items():
        if column.dtype != "category" and pd.api.types.infer_dtype(column) != "string":
            continue
        labels = [label for label in column.unique().tolist() if isinstance(label, str)]
        markers = table.attrs.get(MISSING_MARKERS_ATTRIBUTE, {}).get(name, [])
        if markers := [marker for marker in markers if marker != "None"]:
            message = (
                f"the column {name!r} has {markers[0]!r}, which may mark a missing value. Leave "
                "missing values empty, or rename it if it is a label."
            )
            alternatives.append(_Alternative(name, column.mask(column.isin(markers)), message))
        elif pair := find_duplicate_spelling(labels):
            first_labels: dict[str, str] = {}
            mapping = {x: first_labels.setdefault(normalise_label(x), x) for x in labels}
            message = (
                f"the column {name!r} has {pair[0]!r} and {pair[1]!r}, which differ only in case "
                "or spacing. Spell them alike, or give them clearly different names."
            )
            alternatives.append(_Alternative(name, column.map(mapping), message))
        elif column.dtype != "category" and (word := _find_word_among_numbers(labels)):
            # Other labels change nothing for an id, but rename the effects of a factor.
            codes = pd.Series(pd.factorize(column, sort=True)[0]).where(column.notna())
            message = (
                f"the column {name!r} has {word!r} among numbers. Correct it, or leave it empty "
                "if it is missing."
            )
            alternatives.append(_Alternative(name, codes, message))
    return alternatives


def _find_word_among_numbers(labels: list[str]) -> str | None:
    """Return the first of `labels` that is not a number, if at most a tenth of them are not."""
    is_word = pd.isna(pd.to_numeric(labels, errors="coerce"))
    return labels[is_word.argmax()] if 0 < 10 * is_word.sum() <= len(labels) else None


def _extract_numbers(result: Any) -> dict[Any, float]:
    """Return the finite estimates, SEs and statistics of `result`, or else its `repr` as a key."""
    try:
        estimates = to_estimates(result, 0.95)
        numbers: dict[Any, float] = dict(estimates.figures)
        for name, row in to_parameter_rows(estimates).items():
            numbers |= {(name, "estimate"): row.estimate, (name, "se"): row.se}
    except TypeError, ValueError:
        numbers = {}
    return {key: x for key, x in numbers.items() if math.isfinite(x)} or {repr(result): 0.0}


def _find_equal_keys(actual: dict[Any, float], expected: dict[Any, float]) -> set[Any]:
    return {
        key
        for key in actual.keys() & expected.keys()
        if math.isclose(
            actual[key], expected[key], rel_tol=_RELATIVE_TOLERANCE, abs_tol=_ABSOLUTE_TOLERANCE
        )
    }
