"""Factors, as integer codes with their levels."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from recovery.estimators.core.likelihood import Array


class Categories(NamedTuple):
    """A factor. `codes` index `levels`, and are -1 where the value is missing."""

    codes: Array
    levels: list[Any]

    @classmethod
    def from_values(cls, values: Any) -> Self:
        """Levels are sorted, unless `values` is a Categorical with its own order."""
        if isinstance(values, pd.Categorical):
            return cls(values.codes.astype(np.intp), values.categories.tolist())
        if isinstance(values, np.ndarray) and values.dtype.kind == "i" and len(values):
            low = int(values.min())
            if int(values.max()) - low < 4 * len(values):  # Counting is faster than sorting.
                offsets = values.astype(np.intp, copy=False) - low
                is_present = np.bincount(offsets) > 0
                codes = offsets if is_present.all() else (is_present.cumsum() - 1)[offsets]
                return cls(codes, (is_present.nonzero()[0] + low).tolist())
        if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
            numbers, codes = np.unique(values, return_inverse=True)
            return cls(codes, numbers.tolist())
        # Sorting the few levels here is faster than factorize(sort=True).
        codes, unique_values = pd.factorize(values)
        levels = unique_values.tolist()
        order = sorted(range(len(levels)), key=lambda i: (isinstance(levels[i], str), levels[i]))
        ranks = np.full(len(order) + 1, -1)
        ranks[order] = np.arange(len(order))
        return cls(ranks[codes], [levels[i] for i in order])

    def drop_unused_levels(self) -> Categories:
        used = np.bincount(self.codes, minlength=len(self.levels)) > 0
        if used.all():
            return self
        used_levels = [
            level for level, is_used in zip(self.levels, used.tolist(), strict=True) if is_used
        ]
        return Categories((used.cumsum() - 1)[self.codes], used_levels)

    def is_nested_in(self, outer: Categories) -> bool:
        parents = np.empty(len(self.levels), int)
        parents[self.codes] = outer.codes
        return np.array_equal(parents[self.codes], outer.codes)

    def find_indices_in(self, fitted: Categories) -> Array:
        """Return the index of each value's level among the `fitted` levels, or -1."""
        indices = {label: index for index, label in enumerate(fitted.labels)}
        return np.array([indices.get(label, -1) for label in self.labels])[self.codes]

    @property
    def labels(self) -> list[str]:
        return [format_level(level) for level in self.levels]


def format_level(level: Any) -> str:
    # A missing value turns a column of integers into floats, which must not rename its levels.
    return str(int(level)) if isinstance(level, float) and level.is_integer() else str(level)
