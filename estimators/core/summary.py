"""The text of a fit's summary."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from recovery.contracts.text_table import align_columns
from recovery.estimators.core.likelihood import Array, Parameter


class Summary(str):
    """A string whose repr is its text, so that an interactive prompt prints it unquoted."""

    @classmethod
    def from_lines(cls, *lines: str) -> Self:
        return cls("\n".join(lines))

    def __repr__(self) -> str:
        return str(self)


class ParameterColumns(NamedTuple):
    """Each array has an entry for each parameter."""

    estimates: Array
    se: Array
    adjusted_se: Array
    df: Array
    lower: Array
    upper: Array
    statistics: Array
    p_values: Array


def format_p_value(p_value: float) -> str:
    return "<1e-16" if p_value <= 1e-16 else f"{p_value:.3g}"


def format_parameter_table(
    parameters: Sequence[Parameter], columns: ParameterColumns, alpha: float
) -> list[str]:
    """Return the lines of a table of `parameters`, grouped by section.

    The limits are at level 1 - `alpha`. All sections share their column widths.
    """
    has_df = bool(np.isfinite(columns.df).any())
    is_adjusted = not np.allclose(columns.se, columns.adjusted_se, 1e-6, 0, equal_nan=True)
    headings = ["estimate", "SE", f"{50 * alpha:g}%", f"{100 - 50 * alpha:g}%"]
    headings += ["adj. SE"] * is_adjusted + (["df", "t"] if has_df else ["z"]) + ["p"]
    sections: dict[str, list[list[str]]] = {}
    for parameter, *values in zip(parameters, *columns, strict=True):
        estimate, se, adjusted_se, df, lower, upper, statistic, p_value = values
        spec = _select_format_spec(se if se > 0 else abs(estimate))
        row = ["." if math.isnan(x) else format(x, spec) for x in (estimate, se, lower, upper)]
        test = [format(adjusted_se, spec)] * is_adjusted + [f"{df:.{int(df < 1000)}f}"] * has_df
        test += [f"{statistic:.2f}", format_p_value(p_value)]
        row += [""] * len(test) if math.isnan(statistic) else test
        rows = sections.setdefault(parameter.section, [[parameter.section, *headings]])
        rows.append([f"  {parameter.name}", *row])

    all_rows = [row for rows in sections.values() for row in rows]
    aligned_lines = iter(align_columns(all_rows, label_count=1))
    lines = []
    for rows in sections.values():
        lines += ["", *islice(aligned_lines, len(rows))]
    return lines


def _select_format_spec(precision: float) -> str:
    """Return a format with at least four decimals and two significant digits of `precision`."""
    if not 0 < precision < math.inf:
        return ".4f"
    if not 1e-7 < precision < 1e8:
        return ".5e"
    return f".{max(4, 1 - math.floor(math.log10(precision)))}f"
