"""Read a table from a text, Parquet, Excel, Stata, SPSS or R file."""

import csv
from pathlib import Path

import pandas as pd
import pyarrow as pa

from recovery.contracts import DataError
from recovery.contracts.labels import MISSING_MARKERS_ATTRIBUTE
from recovery.io.delimited_text import split_columns
from recovery.io.missing_markers import find_possible_markers
from recovery.io.number_notation import Notation
from recovery.io.text_columns import convert_columns
from recovery.io.typed_files import TYPED_SUFFIXES, read_typed_file
from recovery.io.workbooks import WORKBOOK_SUFFIXES, read_data_sheet

_UNSUPPORTED_SUFFIXES = (".xls", ".xlsb", ".ods", ".sas7bdat", ".rda", ".rdata", ".json", ".gz")


def read_table(path: Path, *, separate_spellings: bool = False) -> pd.DataFrame:
    """Return the table in `path`. A column is numeric only if every value in it is a number.

    Whether 1.1 equals 1.10, or NULL is missing, depends on how a column is used. The table's
    `attrs` record such values for the code that uses it. With `separate_spellings`, different
    spellings of one number become numbers that differ by round-off.
    """
    if not path.is_file():
        raise DataError(f"There is no file {str(path)!r}. Check the path.")
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise DataError(f"{path.suffix} files are not read. Save {path} as CSV or Parquet.")
    try:
        table = _read_by_suffix(path, separate_spellings)
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except (pa.ArrowException, csv.Error, OSError) as error:
        raise DataError(f"Cannot read {path}: {error}. Correct it, or save it again.") from None
    if markers := find_possible_markers(table):
        table.attrs[MISSING_MARKERS_ATTRIBUTE] = markers
    return table


def _read_by_suffix(path: Path, separate_spellings: bool) -> pd.DataFrame:
    if path.suffix.lower() in TYPED_SUFFIXES:
        return read_typed_file(path)
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        text, float_indices = read_data_sheet(path)
        text_table = split_columns(text, path, delimiters="\t")
        float_columns = [x for index, x in enumerate(text_table.header) if index in float_indices]
        notation = Notation(default_mark=None, float_columns=float_columns)
    else:
        text_table = split_columns(path.read_text(encoding="utf-8-sig"), path)
        notation = Notation(default_mark="," if text_table.delimiter == ";" else ".")
    return convert_columns(text_table.columns, notation, path, separate_spellings)
