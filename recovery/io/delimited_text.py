"""Split delimited text into named columns of strings."""

import csv
import io
import unicodedata
from collections import Counter
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from recovery.contracts import DataError
from recovery.contracts.labels import is_numeric_text

_SAMPLE_CHARACTER_COUNT = 1_000_000
_SAMPLE_ROW_COUNT = 100


class DelimitedTable(NamedTuple):
    """`header` has every column's name, and `columns` the trimmed values of the named ones."""

    delimiter: str
    header: list[str]
    columns: dict[str, pa.ChunkedArray]


class _Row(NamedTuple):
    cells: list[str]
    end_offset: int


def split_columns(text: str, path: Path, delimiters: str = "\t;,|") -> DelimitedTable:
    """Split `text` at the one of `delimiters` that gives the most rows of equal length."""
    text = unicodedata.normalize("NFC", text)
    samples = {delimiter: _sample_rows(text, delimiter) for delimiter in delimiters}
    delimiter = max(samples, key=lambda candidate: _find_modal_width(samples[candidate])[1])
    header = _find_header(samples[delimiter], path)

    def handle_invalid_row(row: Any) -> str:
        return "error" if row.text.strip(f' "{delimiter}') else "skip"

    keys = [str(index) for index in range(len(header.cells))]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(text[header.end_offset :].encode()),
        pyarrow.csv.ReadOptions(column_names=keys, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=True, invalid_row_handler=handle_invalid_row
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
    )
    columns = {}
    for name, column in zip(header.cells, table.columns, strict=True):
        if name in columns:
            raise DataError(f"{path} has several columns named {name!r}. Rename all but one.")
        if name:  # A column without a name holds row names or nothing.
            columns[name] = pc.utf8_trim_whitespace(column)
    return DelimitedTable(delimiter, header.cells, columns)


def _sample_rows(text: str, delimiter: str) -> list[_Row]:
    stream = io.StringIO(text[:_SAMPLE_CHARACTER_COUNT])
    reader = csv.reader(iter(stream.readline, ""), delimiter=delimiter, skipinitialspace=True)
    rows = (_Row([cell.strip() for cell in cells], stream.tell()) for cells in reader)
    return list(islice((row for row in rows if any(row.cells)), _SAMPLE_ROW_COUNT))


def _find_modal_width(rows: list[_Row]) -> tuple[int, int]:
    """Return the most frequent cell count above 1, and the number of rows that have it."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(widths.items(), key=lambda item: item[::-1], default=(1, 0))


def _find_header(rows: list[_Row], path: Path) -> _Row:
    """Return the first row below any title that names the columns."""
    width, _ = _find_modal_width(rows)
    max_value_count = max(
        (sum(map(bool, row.cells)) for row in rows if len(row.cells) == width), default=0
    )
    min_name_count = max(max_value_count - 1, min(max_value_count, 2))
    for (cells, end_offset), next_row in pairwise(rows):
        name_count = sum(map(bool, cells))
        next_word_count = sum(bool(cell) and not is_numeric_text(cell) for cell in next_row.cells)
        if not cells[-1] and name_count < next_word_count == max_value_count:
            continue  # A title of several cells.
        if len(cells) in (width, width - 1) and name_count >= min_name_count:
            # R's write.table gives its row names no header.
            return _Row([""] * (width - len(cells)) + cells, end_offset)
    raise DataError(f"{path} needs a header that names every column, with rows of data below it.")
