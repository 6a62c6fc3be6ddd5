"""The strings that stand for a missing value."""

from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_NOT_AVAILABLE = r"(?i:n/a|n\.a\.?|#n/?a|<na>|#null!|\\n)|NaN|nan|NAN|NaT"
#: Markers that have no other meaning, so they are missing in every column of a text file.
MISSING_PATTERN = rf"^(|NA|\.|{_NOT_AVAILABLE})$"
#: Markers that can also be labels, so they are missing only in numeric and boolean columns.
MISSING_NUMBER_PATTERN = r"^(na|NULL|null|None)$"
_SPREADSHEET_ERROR = r"#[A-Z/0]+[!?]|#NV|#{3,}"
_POSSIBLE_MARKER_PATTERN = (
    rf"^\s*(|\.+|\?+|\p{{Pd}}+|na|None|(?i:[(<\[]?(null|missing|blank)[)>\]]?)"
    rf"|(?i:not available)|{_NOT_AVAILABLE}|{_SPREADSHEET_ERROR})\s*$"
)


def mask_markers(values: Any, pattern: str) -> Any:
    """Return the Arrow strings `values`, with null in those that match `pattern`."""
    is_marker = pc.match_substring_regex(values, pattern)
    return pc.if_else(is_marker, None, values) if pc.any(is_marker).as_py() else values


def find_possible_markers(table: pd.DataFrame) -> dict[str, list[str]]:
    """Return, by column, the remaining labels that may stand for a missing value."""
    markers_by_column = {}
    for name, column in table.items():
        values = column.cat.categories if column.dtype == "category" else column
        if pd.api.types.infer_dtype(values) != "string":
            continue
        labels = pa.array(values, pa.large_string(), from_pandas=True)
        is_marker = pc.match_substring_regex(labels, _POSSIBLE_MARKER_PATTERN)
        markers = labels.filter(is_marker).unique().to_pylist()
        if "-" in markers and "+" in labels.unique().to_pylist():  # A negative test result.
            markers.remove("-")
        if markers:
            markers_by_column[name] = markers
    return markers_by_column
