"""CSV files that are safe to open in a spreadsheet."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from recovery.io.atomic import open_atomic

_FORMULA_PATTERN = re.compile(r"[\t\r]|\s*[=@]|\s*[-+](?![\d.]+$)")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write `table` to `path`, with an apostrophe before text that would run as a formula."""
    escaped_table = table.rename(columns=_escape_formula)
    for name, column in escaped_table.items():
        if not pd.api.types.is_numeric_dtype(column):
            replacements = {
                value: _escape_formula(value)
                for value in column.unique()
                if _escape_formula(value) is not value
            }
            escaped_table[name] = (
                column.astype(object).replace(replacements) if replacements else column
            )
    with open_atomic(path) as file:
        escaped_table.to_csv(file, index=False, lineterminator="\n", encoding="utf-8")


def _escape_formula(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA_PATTERN.match(value) else value
