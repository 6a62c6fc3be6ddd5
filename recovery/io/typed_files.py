"""Read the formats whose columns have types: Parquet, Stata, SPSS and R."""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy import pyreadstat
lazy import rdata

from recovery.contracts import DataError
from recovery.contracts.coding import CONTRASTS_ATTRIBUTE
from recovery.io.missing_markers import MISSING_PATTERN

TYPED_SUFFIXES = (".parquet", ".pq", ".dta", ".sav", ".rds")
# The codes with which surveys record a refusal or another non-response.
_MISSING_CODE = re.compile(r"-?(9+[78]?|88+|77+)")
_MAX_EXACT_INTEGER = 2**53


def read_typed_file(path: Path) -> pd.DataFrame:
    """Return the table in `path`, whose suffix is one of `TYPED_SUFFIXES`."""
    suffix = path.suffix.lower()
    with translate_reader_errors(path):
        if suffix in (".parquet", ".pq"):
            return _read_parquet(path)
        if suffix == ".rds":
            return _read_rds(path)
        table, metadata = (pyreadstat.read_dta if suffix == ".dta" else pyreadstat.read_sav)(path)
    for name, column in table.items():
        labels = metadata.variable_value_labels.get(name, {})
        table[name] = _apply_value_labels(column, labels, f"{name} in {path}")
    return table


@contextmanager
def translate_reader_errors(path: Path) -> Iterator[None]:
    """Raise `DataError` for any exception, since each library has its own for a damaged file."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except DataError:
        raise
    except Exception as error:
        raise DataError(f"Cannot read {path}: {error}. Save it again, or as CSV.") from None


def _read_parquet(path: Path) -> pd.DataFrame:
    table = pd.read_parquet(path, to_pandas_kwargs={"integer_object_nulls": True})
    table = table.reset_index(drop=not any(table.index.names))
    for name, column in table.items():
        if column.dtype == object and pd.api.types.infer_dtype(column) == "integer":
            table[name] = _convert_integers(pd.array(column.tolist()))
    return table


def _convert_integers(integers: Any) -> Any:
    """Return nullable `integers` in a NumPy dtype, unless that would merge long ids."""
    if not integers.isna().any():
        # rdata would cast a bare NumPy array to 32 bits.
        return pd.arrays.NumpyExtensionArray(integers.to_numpy())
    if (abs(integers) > _MAX_EXACT_INTEGER).any():
        return integers
    return integers.to_numpy(float, na_value=np.nan)


def _read_rds(path: Path) -> pd.DataFrame:
    default_constructors = rdata.conversion.DEFAULT_CLASS_MAP
    contrasts: dict[str, Any] = {}

    def build_factor(codes: Any, attributes: dict[str, Any]) -> Any:
        factor = default_constructors["ordered" if "ordered" in attributes["class"] else "factor"](
            codes, attributes
        )
        if "contrasts" not in attributes:
            return factor
        return _FactorWithContrasts(factor, attributes["contrasts"])

    def build_data_frame(columns: dict[str, Any], attributes: dict[str, Any]) -> pd.DataFrame:
        if len(columns) < len(attributes["names"]):
            raise DataError(f"{path} has several columns of one name. Rename all but one.")
        vectors = {}
        for name, values in columns.items():
            if isinstance(values, _LabelledVector):
                values = _apply_value_labels(values.column, values.labels, f"{name} in {path}")
            elif isinstance(values, _FactorWithContrasts):
                contrasts[str(name)], values = values.convert_contrasts(), values.factor
            elif np.shape(values)[1:] == (1,):  # scale() returns a matrix of one column.
                values = np.ravel(values)
            elif np.ndim(values) > 1:
                raise DataError(f"{name} in {path} is a matrix. Make it separate columns.")
            # A Series would be aligned with the row names.
            vectors[name] = values.array if isinstance(values, pd.Series) else values
        return default_constructors["data.frame"](vectors, attributes)

    constructors: Any = {
        **default_constructors,
        "data.frame": build_data_frame,
        "factor": build_factor,
        "ordered": build_factor,
        "haven_labelled": _LabelledVector,
        "integer64": _decode_integer64,
    }
    table = rdata.read_rds(path, constructor_dict=constructors, default_encoding="utf-8")
    if not isinstance(table, pd.DataFrame):
        raise DataError(f"{path} holds no data frame. Save one with saveRDS.")
    if contrasts:
        table.attrs[CONTRASTS_ATTRIBUTE] = contrasts
    return table.rename(columns=str).reset_index(drop=True)


def _decode_integer64(values: Any, attributes: Mapping[str, Any]) -> Any:
    """bit64 stores each integer in the bits of a double, and NA as the smallest integer."""
    integers = np.asarray(values, np.float64).view(np.int64)
    return _convert_integers(pd.arrays.IntegerArray(integers, integers == np.iinfo(np.int64).min))


@dataclass(frozen=True)
class _FactorWithContrasts:
    factor: Any
    contrasts: Any

    def convert_contrasts(self) -> Any:
        """Return the value for `CONTRASTS_ATTRIBUTE`. Unnamed columns are numbered, as in R."""
        matrix = np.asarray(self.contrasts)
        if matrix.ndim < 2:
            return str(matrix.item())
        coordinates = getattr(self.contrasts, "coords", {})
        names = [""] * matrix.shape[1]
        if coordinates and (dimension := self.contrasts.dims[1]) in coordinates:
            names = coordinates[dimension].values.tolist()
        return {
            "rows": dict(zip(self.factor.categories, matrix.tolist(), strict=True)),
            "column_names": [name or str(number) for number, name in enumerate(names, 1)],
        }


class _LabelledVector:
    """A vector of the R package haven, with its declared missing values masked."""

    def __init__(self, values: Any, attributes: Mapping[str, Any]) -> None:
        column = pd.Series(values)
        is_missing = column.isin(np.asarray(attributes.get("na_values", [])))
        if "na_range" in attributes:
            is_missing |= column.between(*np.asarray(attributes["na_range"]))
        self.column = column.mask(is_missing)
        self.labels: dict[Any, str] = {}
        # rdata returns a named numeric vector as an xarray, with the names as its coordinate.
        labels: Any = attributes.get("labels")
        if hasattr(labels, "to_series"):
            self.labels = {code: str(name) for name, code in labels.to_series().items()}


def _apply_value_labels(column: pd.Series, labels: dict[Any, str], description: str) -> Any:
    """Return numbers that all have `labels` as an ordered factor, and mask markers in text."""
    column = column.infer_objects()  # Stata's integers are objects if one is missing.
    if pd.api.types.infer_dtype(column) == "string":
        column = column.astype("str").str.strip()
        return column.mask(column.str.match(MISSING_PATTERN))
    if not labels or not pd.api.types.is_numeric_dtype(column):
        return column
    values = sorted(column.dropna().unique())
    labelled_values = [value for value in values if value in labels]
    _reject_missing_codes(values, {value: labels[value] for value in labelled_values}, description)
    if 0 < len(values) == len({labels[value] for value in labelled_values}):
        return pd.Categorical(column.map(labels), [labels[x] for x in values], ordered=True)
    return column


def _reject_missing_codes(values: list[Any], labels: dict[Any, str], description: str) -> None:
    """Raise `DataError` if one of the sorted `values` is labelled as an undeclared non-response."""
    codes = {value for value in labels if _MISSING_CODE.fullmatch(f"{value:g}")}
    scale = [value for value in values if value not in codes]
    outliers = [x for x in sorted(codes) if scale and not scale[0] - 2 <= x <= scale[-1] + 2]
    if len(labels) < len(values) and list(labels) == [value for value in values if value < 0]:
        outliers += labels  # Exactly the negative values are labelled, as in -1 for "refused".
    if outliers:
        raise DataError(
            f"{description} has {outliers[0]:g}, labelled {labels[outliers[0]]!r}, apart from its "
            "other values. Declare it missing, or remove the label."
        )
