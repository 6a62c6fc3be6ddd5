"""Conversion of an R generator's data, which sample.R writes as JSON, to Python values.

R's types that Python lacks are recorded in a table's `attrs`, so that an estimator in R receives
what the generator returned.
"""

import json
from typing import Any

import numpy as np
import pandas as pd

from recovery.contracts import ModelError

#: Keys of `attrs`: R's type of a DataFrame or Series, and the columns that are ordered factors.
R_TYPE_ATTRIBUTE, ORDERED_ATTRIBUTE = "r_type", "r_ordered"


def decode_value(text: str) -> Any:
    return _decode_node(json.loads(text, strict=False))


def _decode_node(node: dict[str, Any] | None) -> Any:
    if node is None:
        return None
    names, shape = node["names"], node["shape"]
    if node["type"] == "table":
        return _decode_table(node)
    if node["type"] == "list":
        items = [_decode_node(item) for item in node["values"]]
        has_keys = names and all(names) and len(set(names)) == len(names)
        return dict(zip(names, items, strict=True)) if has_keys else items
    values = _decode_vector(node)
    if shape and len(shape) > 1:
        values = np.asarray(values).reshape(shape, order="F")
        if len(shape) > 2 or not names:
            return values
        labelled = pd.DataFrame(values, node["rows"], names)
        labelled.attrs[R_TYPE_ATTRIBUTE] = "matrix"
        return labelled
    if not (names := names or node["rows"]):
        return values
    labelled = pd.Series(values, names)
    labelled.attrs[R_TYPE_ATTRIBUTE] = "vector"
    return labelled


def _decode_table(node: dict[str, Any]) -> pd.DataFrame:
    columns = {}
    for name, column in zip(node["names"] or (), node["values"], strict=True):
        if column["type"] in ("table", "list") or np.prod((column["shape"] or [])[1:]) > 1:
            raise ModelError(f"The column {name} is a matrix or a list. Split it into vectors.")
        if name in columns:
            raise ModelError(f"The data frame has two columns named {name}. Rename one.")
        columns[name] = _decode_vector(column)
    table = pd.DataFrame(columns, node["rows"])
    if node["rows"] is None:
        table.index += 1
    if ordered := [name for name, values in columns.items() if getattr(values, "ordered", False)]:
        table.attrs[ORDERED_ATTRIBUTE] = ordered
    return table


def _decode_vector(node: dict[str, Any]) -> Any:
    if node["type"] == "character":
        return np.array(node["values"], object)
    values = np.array(node["values"], float)
    is_missing = np.isnan(values)
    if node["type"] == "factor":
        codes = np.where(is_missing, 0, values).astype(int) - 1
        return pd.Categorical.from_codes(codes, node["levels"], node["ordered"])
    if node["type"] == "double" or is_missing.any():
        return values
    return values.astype(bool if node["type"] == "logical" else int)
