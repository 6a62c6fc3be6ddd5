"""Alignment of the rows that an estimator returns with the rows whose truth is known."""

from typing import Any

import numpy as np
import pandas as pd

from recovery.contracts import RecoveryError
from recovery.measures import Array

_INDEX_REMEDY = "Give an array in the data's order, or keep the data's index."


class UnitIndex:
    """Identifies the rows of `values`. If `data` has as many rows, its index and order apply."""

    def __init__(self, values: Any, data: Any) -> None:
        self.unit_count, self._table = len(values), None
        self._index = _get_index(values)
        if (index := _get_index(data)) is not None and len(index) == self.unit_count:
            # A copy, because an estimator may modify the data.
            self._index, self._table = index, pd.DataFrame(data).copy(deep=False)
        elif index is None and self._index is None:
            self._index = pd.RangeIndex(self.unit_count)
        self._is_labelled = self._table is not None or _get_index(values) is not None

    def find_units(self, index: pd.Index | None, row_count: int, description: str) -> Array | None:
        """Return the unit of each of `row_count` rows with `index`, or None for all, in order.

        `description` names the rows in error messages.
        """
        unit_index, table = self._index, self._table
        names = [] if index is None else list(index.names)
        if table is not None and names and names != table.index.names and set(names) <= set(table):
            unit_index = table.set_index(names).index
        if index is not None and unit_index is not None and not index.equals(unit_index):
            is_unique = unit_index.is_unique and index.is_unique
            indices = unit_index.get_indexer(index) if is_unique else None
            is_matched = indices is not None and (indices >= 0).all()
            # 0, 1, 2, ... may be labels, or pandas' default index.
            is_default_index = index.name is None and index.equals(pd.RangeIndex(row_count))
            if is_matched and not is_default_index:
                return indices
            if is_matched and row_count == self.unit_count:
                raise RecoveryError(
                    f"{description} is numbered 0, 1, 2, ... and the data have those labels in "
                    f"another order, so its row order is ambiguous. {_INDEX_REMEDY}"
                )
            if self._is_labelled and not is_default_index:
                raise RecoveryError(
                    f"The index of {description} has repeated labels, or labels that are not in "
                    f"the sample: {index.tolist()!r:.80}. {_INDEX_REMEDY}"
                )
        if row_count != self.unit_count:
            raise RecoveryError(
                f"{description} has {row_count} rows, but there are {self.unit_count} units. Give "
                "a row for each, with NaN where there is no value."
            )
        return None

    def align_rows(self, values: Any, description: str) -> Any:
        """Return `values` with one row for each unit, and NaN for the units that it omits."""
        if values is None:
            return None
        indices = self.find_units(_get_index(values), len(values), description)
        if indices is None:
            return values
        return values.set_axis(indices).reindex(np.arange(self.unit_count))


def _get_index(values: Any) -> pd.Index | None:
    return values.index if isinstance(values, pd.Series | pd.DataFrame) else None
