"""The matrices that code a factor's levels as columns, with formulaic's names for those columns."""

from functools import lru_cache
from typing import Any, Literal, NamedTuple, Self

import numpy as np
lazy from formulaic.transforms.contrasts import ContrastsRegistry

from recovery.contracts import DataError
from recovery.estimators.core.likelihood import Array

type ContrastKind = Literal["treatment", "SAS", "sum", "helmert", "diff", "poly", "matrix"]

#: The spellings of R, formulaic and patsy.
CONTRAST_KINDS: dict[str, Any] = {
    "contr.sdif": "diff",
    **{
        spelling: kind
        for kind in ("treatment", "SAS", "sum", "helmert", "diff", "poly")
        for spelling in (f"contr.{kind}", kind, kind.capitalize())
    },
}
_PREFIXES = {"treatment": "T.", "SAS": "T.", "sum": "S.", "helmert": "H.", "diff": "D."}


class Contrast(NamedTuple):
    """A coding of levels. A `reference` that is None or absent is the first level.

    The kind matrix has its own `rows` by level, and its own `column_names`.
    """

    kind: ContrastKind = "treatment"
    reference: str | None = None
    rows: dict[str, list[float]] | None = None
    column_names: list[str] | None = None

    @classmethod
    def from_stored(cls, stored: Any, column: str) -> Self:
        """Return the contrast that a data file `stored` for `column`: a name, or a matrix."""
        if not isinstance(stored, str):
            return cls("matrix", None, stored["rows"], stored["column_names"])
        if stored not in CONTRAST_KINDS:
            raise DataError(
                f"{column} has the contrasts {stored!r}, which formulas do not know. Store them as "
                f"a matrix, or write C({column}) for treatment contrasts."
            )
        return cls(CONTRAST_KINDS[stored])

    def find_reference(self, labels: list[str]) -> str | None:
        """Return the one of `labels` that the others are compared with, if there is one."""
        if self.kind == "treatment":
            return self.reference if self.reference in labels else labels[0]
        return labels[-1] if self.kind == "SAS" else None

    def build_matrix(self, labels: list[str]) -> tuple[list[str], Array]:
        """Return the name of each column, and the matrix with shape (columns, `labels`)."""
        if self.rows and self.column_names:
            return self.column_names, np.array([self.rows[label] for label in labels], float).T
        if (reference := self.find_reference(labels)) is not None:
            indices = [index for index, label in enumerate(labels) if label != reference]
            return [f"T.{labels[index]}" for index in indices], np.eye(len(labels))[indices]
        columns, matrix = _build_named_matrix(self.kind, len(labels))
        if self.kind != "poly":
            columns = [_PREFIXES[self.kind] + labels[index] for index in columns]
        return columns, matrix


TREATMENT = Contrast()


@lru_cache(maxsize=64)
def _build_named_matrix(kind: str, level_count: int) -> tuple[list[Any], Array]:
    table = getattr(ContrastsRegistry, kind)().get_coding_matrix(list(range(level_count)))
    return table.columns.tolist(), table.to_numpy(float).T
