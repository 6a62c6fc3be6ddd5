"""A numerical checksum of a data set.

A hash would change with the last bit of any value, which differs between processors. This checksum
changes in proportion to the values.
"""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

MAX_DEPTH = 6


def compute_checksum(data: Any, include_text: bool = True, depth: int = 0) -> float:
    """Return the checksum of `data`. Baselines store it, so its definition must not change."""
    if isinstance(data, str | bytes):
        return zlib.crc32(repr(data).encode()) / 2**32 if include_text else 0.0
    if depth > MAX_DEPTH:
        return 0.0
    if isinstance(data, Mapping) or hasattr(data, "columns"):
        parts = [data[key] for key in getattr(data, "columns", data)]
    elif isinstance(data, list | tuple):
        parts = list(data)
    elif hasattr(data, "__array__") or isinstance(data, int | float):
        values = np.asarray(data).ravel()
        if values.dtype.kind in "biuf":
            return _sum_weighted(np.nan_to_num(values.astype(float), nan=0.5, posinf=1, neginf=-1))
        parts = [str(value) for value in values[:1000]] if include_text else []
    else:
        parts = list(getattr(data, "__dict__", {}).values())
    return _sum_weighted(np.array([compute_checksum(x, include_text, depth + 1) for x in parts]))


def _sum_weighted(values: Any) -> float:
    return float(values @ np.cos(np.arange(len(values))))
