"""Convert columns of strings to numbers, booleans or text."""

import re
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recovery.contracts import DataError
from recovery.contracts.labels import MERGED_SPELLINGS_ATTRIBUTE
from recovery.io.missing_markers import MISSING_NUMBER_PATTERN, MISSING_PATTERN, mask_markers
from recovery.io.number_notation import NUMBER_PATTERN, Notation, matches_all, normalise_numbers

_BOOLEAN_PATTERN = r"^(TRUE|FALSE|True|False|true|false)$"
_SUMMARY_LABEL = re.compile(r"(grand )?(total|sum|mean|average)s?:?", re.IGNORECASE)
# R keeps 15 significant digits when it makes a factor of numbers.
_RELATIVE_PERTURBATION = 1e-12


def convert_columns(
    columns: Mapping[str, Any], notation: Notation, path: Path, separate_spellings: bool
) -> pd.DataFrame:
    """Return a table of the Arrow strings in `columns`, without its empty rows."""
    columns = {name: mask_markers(column, MISSING_PATTERN) for name, column in columns.items()}
    is_empty_row = reduce(pc.and_, map(pc.is_null, columns.values()))
    if pc.any(is_empty_row).as_py():  # Its missing values would turn integers into floats.
        columns = {name: x.filter(pc.invert(is_empty_row)) for name, x in columns.items()}
    masked = {name: mask_markers(x, MISSING_NUMBER_PATTERN) for name, x in columns.items()}
    # A column of nothing but None is text.
    masked = {name: columns[name] if x.null_count == len(x) else x for name, x in masked.items()}
    numbers = normalise_numbers(masked, notation, path)

    converted, merged_spellings = {}, {}
    for name, column in columns.items():
        if name not in numbers:
            is_boolean = matches_all(masked[name], _BOOLEAN_PATTERN)
            converted[name] = _parse_booleans(masked[name]) if is_boolean else column.to_pandas()
        elif (values := _parse_numbers(numbers[name])) is None:
            converted[name] = masked[name].to_pandas()
        else:
            converted[name] = values.to_pandas()
            # Rounding writes -0.0, which is not another label than 0.0.
            spellings = pc.if_else(pc.equal(values, 0), pc.utf8_ltrim(column, "-"), masked[name])
            if _has_merged_spellings(values, spellings):
                merged_spellings[name], ranks = _rank_spellings(converted[name], spellings)
                if separate_spellings:
                    magnitudes = converted[name].abs().clip(lower=1e-100)
                    converted[name] += ranks * _RELATIVE_PERTURBATION * magnitudes
    table = pd.DataFrame(converted).dropna(how="all").reset_index(drop=True)
    _reject_summary_row(table, path)
    if merged_spellings:
        table.attrs[MERGED_SPELLINGS_ATTRIBUTE] = merged_spellings
    return table


def _parse_numbers(column: Any) -> Any:
    """Return `column` as numbers, or None for ids: long integers, or 007 beside 7."""
    if not matches_all(column, r"^-?\d+$"):
        return pc.add(column.cast(pa.float64()), 0.0)  # The sum turns -0.0 into 0.0.
    if not matches_all(column, r"^-?\d{1,15}$"):
        return None
    integers = column.cast(pa.int64())
    is_padded = pc.any(pc.match_substring_regex(column, r"^-?0\d")).as_py()
    return None if is_padded and _has_merged_spellings(integers, column) else integers


def _parse_booleans(column: Any) -> pd.Series:
    booleans = pc.equal(pc.utf8_lower(column), "true").to_pandas()
    return booleans.astype("boolean") if column.null_count else booleans


def _has_merged_spellings(numbers: Any, spellings: Any) -> bool:
    """Return whether two different `spellings` were parsed to one of the `numbers`."""
    # Sorting numbers is several times faster than hashing strings.
    values = np.sort(numbers.drop_null().to_numpy())
    repeat_count = np.count_nonzero(values[1:] == values[:-1])
    return bool(repeat_count) and len(values) - repeat_count < pc.count_distinct(spellings).as_py()


def _rank_spellings(values: pd.Series, spellings: Any) -> tuple[list[str], Any]:
    """Return two spellings of one value, and each row's index among the spellings of its value."""
    codes, unique_spellings = pd.factorize(spellings.to_pandas(), use_na_sentinel=False)
    unique_values = np.empty(len(unique_spellings))
    unique_values[codes] = values
    ranks = pd.Series(unique_values).groupby(unique_values, sort=False, dropna=False).cumcount()
    is_example = unique_values == unique_values[ranks.argmax()]
    return unique_spellings[is_example][:2].tolist(), ranks.to_numpy()[codes]


def _reject_summary_row(table: pd.DataFrame, path: Path) -> None:
    """Raise `DataError` if the last row is labelled as a total or a mean, and is not data."""
    if len(table) < 3:
        return
    body, last_row = table.iloc[:-1], table.iloc[-1].dropna()
    labels = [(name, value) for name, value in last_row.items() if isinstance(value, str)]
    if not labels or not _SUMMARY_LABEL.fullmatch(labels[0][1]):
        return
    name, label = labels[0]
    if (body[name] == label).any():
        return
    statistic = "mean" if label.lower().startswith(("mean", "average")) else "sum"
    is_under_numbers = name == table.columns[0] and matches_all(
        pa.array(body[name]), NUMBER_PATTERN
    )
    if is_under_numbers or any(
        np.isclose(last_row[key], column.agg(statistic), rtol=1e-3)
        for key, column in body.select_dtypes("number").items()
        if key in last_row and column.nunique() > 1
    ):
        raise DataError(f"{path} ends with a row of {label!r}. Remove that row.")
