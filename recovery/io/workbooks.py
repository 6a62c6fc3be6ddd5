"""Select the data sheet of an Excel workbook, and return its cells as text."""

import csv
import io
import re
import zipfile
from collections.abc import Callable
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

lazy import openpyxl

from recovery.contracts import DataError
from recovery.contracts.labels import is_numeric_text
from recovery.contracts.validation import format_list
from recovery.io.typed_files import translate_reader_errors

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_DOCUMENTATION_TITLE = re.compile(
    r"notes?|read ?me|about|info|codebook|(data )?dictionary|legend|metadata", re.IGNORECASE
)
_SAMPLE_ROW_COUNT = 100


class _Sheet(NamedTuple):
    """`rows` has the cells of each row that is not empty, and `sample` the first rows' text."""

    title: str
    is_visible: bool
    rows: list[tuple[Any, ...]]
    sample: list[list[str]]


def read_data_sheet(path: Path) -> tuple[str, set[int]]:
    """Return the data as tab-delimited text, and the indices of the columns with float cells."""
    with translate_reader_errors(path), path.open("rb") as file:
        # openpyxl loads either the formulas or their stored values.
        formula_workbook = openpyxl.load_workbook(path)
        value_workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets = [_load_sheet(x, formula_workbook[x.title]) for x in value_workbook.worksheets]
        sheet = _select_data_sheet([sheet for sheet in sheets if sheet.sample], path)
        _validate_cells(sheet, formula_workbook[sheet.title], path)
    rows = [[cell.value for cell in row] for row in sheet.rows]
    float_indices = {index for row in rows for index, x in enumerate(row) if isinstance(x, float)}
    width, text = max(map(len, rows)), io.StringIO()
    csv.writer(text, delimiter="\t", quoting=csv.QUOTE_ALL).writerows(
        [*map(_format_value, row), *[""] * (width - len(row))] for row in rows
    )
    return text.getvalue(), float_indices


def _format_value(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value).strip()


def _load_sheet(worksheet: Any, formula_worksheet: Any) -> _Sheet:
    worksheet.reset_dimensions()  # Some programs store wrong dimensions.
    rows = []
    for row in worksheet.iter_rows():
        used_indices = [
            index
            for index, cell in enumerate(row)
            if cell.value is not None or _is_formula(cell, formula_worksheet)
        ]
        if used_indices:
            rows.append(row[: used_indices[-1] + 1])
    sample = [[_format_value(cell.value) for cell in row] for row in rows[:_SAMPLE_ROW_COUNT]]
    return _Sheet(worksheet.title, worksheet.sheet_state == "visible", rows, sample)


def _is_formula(cell: Any, formula_worksheet: Any) -> bool:
    # A cell that is absent from the file has no coordinates.
    return hasattr(cell, "row") and formula_worksheet.cell(cell.row, cell.column).data_type == "f"


def _select_data_sheet(sheets: list[_Sheet], path: Path) -> _Sheet:
    """Return the only sheet with data. Each criterion applies unless it excludes every sheet."""
    criteria: list[Callable[[_Sheet], bool]] = [
        lambda sheet: not _DOCUMENTATION_TITLE.fullmatch(sheet.title.strip()),
        lambda sheet: _has_numeric_column(sheet) or bool(_get_first_wide_row(sheet)),
        lambda sheet: sheet.is_visible,
        _has_numeric_column,
    ]
    selected = sheets
    for criterion in criteria:
        selected = list(filter(criterion, selected)) or selected
    if len(selected) == 1 and (header := _get_first_wide_row(selected[0])):
        # A visible sheet with the same header continues the data.
        selected += [
            sheet
            for sheet in sheets
            if sheet is not selected[0] and sheet.is_visible and header in sheet.sample
        ]
    if len(selected) != 1:
        titles = format_list(sheet.title for sheet in selected) or "none"
        raise DataError(
            f"{path} must have data on one sheet, and has it on {titles}. Hide or remove the "
            "other sheets."
        )
    return selected[0]


def _get_first_wide_row(sheet: _Sheet) -> list[str]:
    """Return the first row with more than one value, or an empty list."""
    return next((row for row in sheet.sample if sum(map(bool, row)) > 1), [])


def _has_numeric_column(sheet: _Sheet) -> bool:
    return any(
        2 * sum(map(is_numeric_text, column)) > max(sum(map(bool, column)), 2)
        for column in zip_longest(*sheet.sample, fillvalue="")
    )


def _validate_cells(sheet: _Sheet, formula_worksheet: Any, path: Path) -> None:
    """Raise `DataError` for a cell whose value the file does not hold."""
    for cell_range in formula_worksheet.merged_cells.ranges:
        if cell_range.max_row > cell_range.min_row:
            raise DataError(
                f"{path} merges the cells {cell_range.coord}. Give each row its own value."
            )
    formula_cells = []
    for cell in (cell for row in sheet.rows for cell in row):
        if cell.data_type == "e" and cell.value != "#N/A":
            raise DataError(
                f"The cell {cell.coordinate} of {path} has the error {cell.value}. Correct it, "
                "or clear it if the value is missing."
            )
        if _is_formula(cell, formula_worksheet):
            formula_cells.append(cell)
    # A formula whose result is empty text has the type "str".
    uncalculated = [x for x in formula_cells if x.value is None and x.data_type != "str"]
    if formula_cells and not any(x.value for x in formula_cells) and _needs_calculation(path):
        uncalculated = formula_cells
    if uncalculated:
        raise DataError(
            f"The cell {uncalculated[0].coordinate} of {path} has a formula with no stored value. "
            "Recalculate the workbook in a spreadsheet program, and save it."
        )


def _needs_calculation(path: Path) -> bool:
    """Return whether the writer requested a calculation. XlsxWriter then stores 0 as each value."""
    with zipfile.ZipFile(path) as archive:  # openpyxl reports True if the attribute is absent.
        return bool(re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")))
