"""Decide which marks in a file's numbers are decimal marks, and which group thousands."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from recovery.contracts import DataError

NUMBER_PATTERN = r"(?i)^[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|infinity)$"
_MARK_NAMES = {",": "comma", ".": "point"}
# Spaces and apostrophes group thousands, and are never decimal marks.
_SPACE_OR_APOSTROPHE = r"\p{Zs}'\x{2019}"


class Notation(NamedTuple):
    """What a file's format says about its numbers.

    `default_mark` is the conventional decimal mark, if there is one. `float_columns` are stored as
    numbers, so their point is a decimal mark.
    """

    default_mark: str | None
    float_columns: Collection[str] = ()


def normalise_numbers(
    columns: Mapping[str, Any], notation: Notation, path: Path
) -> dict[str, pa.ChunkedArray]:
    """Return the `columns` that hold only numbers, with decimal points and no thousands marks."""
    ungrouped, grouped, thousands_marks = {}, {}, set()
    for name, column in columns.items():
        column = pc.replace_substring(column, "\N{MINUS SIGN}", "-")
        if matches_all(column, NUMBER_PATTERN):
            ungrouped[name] = column
        elif (mark := _find_thousands_mark(column)) is not None:
            digits = pc.replace_substring_regex(column, f"[{_SPACE_OR_APOSTROPHE}{mark}]", "")
            grouped[name] = digits
            thousands_marks.add(mark)
    _require_unambiguous_marks(ungrouped, notation, thousands_marks, path)
    return {
        name: pc.utf8_ltrim(pc.replace_substring(column, ",", "."), "+")
        for name, column in (ungrouped | grouped).items()
    }


def matches_all(values: Any, pattern: str) -> bool:
    """Return whether each of the Arrow strings `values` is null or matches `pattern`."""
    return all(
        pc.all(pc.match_substring_regex(part, pattern), min_count=0).as_py()
        for part in (values[:100], values[100:])  # Most mismatches occur in the first rows.
    )


def _find_thousands_mark(column: Any) -> str | None:
    """Return the comma, the point or "" (spaces only) if that groups the thousands in `column`."""
    for mark, decimal_mark in (("", "."), ("", ","), (",", "."), (".", ",")):
        integer = rf"(\d+|[1-9]\d{{0,2}}([{mark or _SPACE_OR_APOSTROPHE}]\d{{3}})+)"
        if matches_all(column, rf"^[-+]?{integer}([{decimal_mark}]\d+)?$"):
            return mark
    return None


def _require_unambiguous_marks(
    columns: Mapping[str, Any], notation: Notation, thousands_marks: set[str], path: Path
) -> None:
    """Raise `DataError` unless the marks in `columns` are all the same decimal mark."""
    marked_values = {
        mark: {
            name: column.filter(has_mark)
            for name, column in columns.items()
            if pc.any(has_mark := pc.match_substring(column, mark)).as_py()
        }
        for mark in _MARK_NAMES
    }
    for mark, values_by_column in marked_values.items():
        names = [x for x in values_by_column if mark == "," or x not in notation.float_columns]
        grouped_pattern = rf"^[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$"
        candidates = [x for x in names if matches_all(values_by_column[x], grouped_pattern)]
        is_decimal_mark = len(candidates) < len(names) or (
            mark == notation.default_mark and mark not in thousands_marks
        )
        for name in candidates:
            if not is_decimal_mark or _suggests_thousands(columns[name], mark):
                raise DataError(
                    f"In {path}, {values_by_column[name][0].as_py()!r} in the column {name!r} is "
                    f"ambiguous: its {_MARK_NAMES[mark]} could mark decimals or thousands. Remove "
                    "the thousands separators, or write the decimals with a fourth digit."
                )
    if all(marked_values.values()):
        comma, point = (
            f"{values[0].as_py()!r} in the column {name!r}"
            for name, values in (next(iter(marked_values[mark].items())) for mark in ",.")
        )
        raise DataError(
            f"In {path}, the decimal mark is ambiguous: it has {comma} and {point}. Save the file "
            "with one decimal mark and no thousands separators."
        )


def _suggests_thousands(column: Any, mark: str) -> bool:
    """Return whether `column`, with three digits after each `mark`, is like 950 beside 1.200.

    A format that pads 1.2 to 1.200 also pads 950. Without a padded value, an integer that is ten
    times every decimal is the evidence.
    """
    integers = column.filter(pc.match_substring_regex(column, r"^[-+]?[1-9]\d\d$"))
    if not len(integers):
        return False
    marked = column.filter(pc.match_substring(column, mark))
    max_integer, max_decimal = (
        pc.max(pc.abs(pc.replace_substring(values, ",", ".").cast(pa.float64()))).as_py()
        for values in (integers, marked)
    )
    return pc.any(pc.ends_with(marked, "0")).as_py() or max_integer > 10 * max_decimal
