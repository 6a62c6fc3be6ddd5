"""Tables of the main measures, rounded to the precision of their Monte Carlo errors."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from recovery.formatting.names import PERFORMANCE_HEADINGS, format_cell_labels, shorten_keys
from recovery.formatting.numbers import format_significant, format_with_mcse
from recovery.formatting.table import TextTable
from recovery.measures import MEASURES, Array

#: A bias or coverage is marked when it is more than this many MCSEs from its ideal value.
MARK_THRESHOLD = 3
MARK_NOTE = (
    f"* more than {MARK_THRESHOLD} Monte Carlo standard errors (MCSE) from zero bias or the "
    "nominal level."
)
_KEYS = ["cell", "estimator", "parameter"]
_TABLE_COLUMNS = [
    *("cell", "estimator", "level", "bias", "bias_mcse", "empirical_se", "model_se", "rmse"),
    *("coverage", "coverage_mcse", "coverage_n", "mean_n"),
    *("failure_rate", "failure_rate_n", "infinite_rate", "infinite_rate_n"),
]


def pivot_measures(measures: pd.DataFrame, levels: Sequence[float]) -> pd.DataFrame:
    """Return `measures` with one row per cell, estimator and parameter.

    The columns are `bias`, `bias_mcse`, `bias_n` and so on, for every measure of estimates and any
    other in `measures`, and the cell's entry in `levels`. An absent measure has a count of 0.
    """
    row = measures.groupby(_KEYS, sort=False, observed=True).ngroup().to_numpy()
    wide = measures[_KEYS].iloc[np.unique(row, return_index=True)[1]].reset_index(drop=True)
    names = pd.Index(
        dict.fromkeys([*MEASURES, "size_adjusted_power", *measures["measure"].unique()])
    )
    column, columns = names.get_indexer(measures["measure"]), dict[str, Array]()
    for source, suffix, fill in (
        ("value", "", np.nan),
        ("mcse", "_mcse", np.nan),
        ("n_used", "_n", 0),
    ):
        grid = np.full((len(names), len(wide)), fill)
        grid[column, row] = measures[source].to_numpy()
        columns |= {name + suffix: values for name, values in zip(names, grid, strict=True)}
    columns["level"] = np.asarray(levels)[wide["cell"].to_numpy(int)]
    return pd.concat([wide, pd.DataFrame(columns)], axis=1)


def group_by_parameter(wide: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Split `wide`, from `pivot_measures`, by parameter.

    An estimator is omitted from a parameter that it never estimates or tests, unless it has no
    estimates or tests at all.
    """
    if wide.empty:
        return {}
    counts = wide[["mean_n", "coverage_n", "rejection_n", "infinite_rate_n"]].sum(axis=1)
    rows = wide[(counts > 0) | (wide["failure_rate"] > 0)]
    has_parameter = counts.groupby([wide["estimator"], wide["parameter"]]).transform("sum") > 0
    has_any = counts.groupby(wide["estimator"]).transform("sum") > 0
    groups = rows[(has_parameter | ~has_any)[rows.index]].groupby("parameter", sort=False)
    return {str(name): group for name, group in groups}


def omit_pure_tests(parameters: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Return `parameters` without the estimators that give only a p-value for them."""
    estimated = {}
    for name, rows in parameters.items():
        counts = rows.groupby("estimator")[["mean_n", "coverage_n", "rejection_n"]].transform("sum")
        is_test = (counts["mean_n"] + counts["coverage_n"] == 0) & (counts["rejection_n"] > 0)
        if not is_test.all():
            estimated[name] = rows[~is_test]
    return estimated


def build_parameter_table(rows: pd.DataFrame, cells: pd.DataFrame) -> TextTable:
    """Tabulate one parameter's `rows` of `pivot_measures`, labelled by their values in `cells`."""
    labels, previous_cell = format_cell_labels(cells), None
    table_rows, has_infinite = [], (rows["infinite_rate"] > 0).any()
    for row in rows[_TABLE_COLUMNS].itertuples():
        # The MCSE at the nominal level is used, because the observed one is 0 at full coverage.
        null_mcse = math.sqrt(row.level * (1 - row.level) / max(row.coverage_n, 1))
        is_miscovered = abs(row.coverage - row.level) > MARK_THRESHOLD * null_mcse
        is_biased = abs(row.bias) > MARK_THRESHOLD * row.bias_mcse
        used_count = str(row.mean_n)
        if row.coverage_n not in (0, row.mean_n):
            used_count += f" ({row.coverage_n})"
        table_rows.append(
            [
                *(labels[row.cell] if row.cell != previous_cell else [""] * len(cells.columns)),
                row.estimator,
                _append_mark(_format_measure(row.bias, row.bias_mcse), is_biased),
                format_significant(row.empirical_se),
                format_significant(row.model_se),
                format_significant(row.rmse),
                _append_mark(_format_rate(row.coverage, row.coverage_mcse), is_miscovered),
                used_count,
                _format_count(row.failure_rate, row.failure_rate_n),
                *([_format_count(row.infinite_rate, row.infinite_rate_n)] if has_infinite else []),
            ]
        )
        previous_cell = row.cell
    headings = [*shorten_keys(cells), *PERFORMANCE_HEADINGS, *["infinite"] * int(has_infinite)]
    return TextTable(headings, table_rows, label_count=len(cells.columns) + 1)


def build_measure_table(
    rows: pd.DataFrame,
    cells: pd.DataFrame,
    headings: dict[str, str],
    *,
    keys: Sequence[str] = ("estimator",),
    as_rates: bool = True,
) -> TextTable:
    """Tabulate the measures in `headings` that have a value in `rows`, each with its MCSE.

    A row is labelled by its values in `cells` and its columns `keys`, and ends with the maximum
    number of fits used. With `as_rates`, values have a fixed number of decimals.
    """
    measures = [name for name in headings if rows[name].notna().any()]
    labels, previous_cell = format_cell_labels(cells), None
    format_value = _format_rate if as_rates else _format_measure
    table_rows = []
    columns = [f"{name}{suffix}" for name in measures for suffix in ("", "_mcse", "_n")]
    for row in rows[["cell", *keys, *columns]].to_dict("records"):
        cell = row["cell"]
        table_rows.append(
            [
                *(labels[cell] if cell != previous_cell else [""] * len(cells.columns)),
                *(row[key] for key in keys),
                *(format_value(row[name], row[f"{name}_mcse"]) for name in measures),
                f"{max((row[f'{name}_n'] for name in measures), default=0):.0f}",
            ]
        )
        previous_cell = cell
    columns = [*shorten_keys(cells), *keys, *(headings[name] for name in measures), "used"]
    return TextTable(columns, table_rows, label_count=len(cells.columns) + len(keys))


def _format_count(rate: float, total: int) -> str:
    return str(round(rate * total)) if total else "0"


def _append_mark(text: str, is_marked: bool) -> str:
    """Return `text` followed by an asterisk if `is_marked`, or else by padding of equal width."""
    return f"{text} *" if is_marked else f"{text}  "


def _format_measure(value: float, mcse: float) -> str:
    """Return `value` rounded to the precision of `mcse`, or "." for NaN."""
    return "." if math.isnan(value) else format_with_mcse(value, mcse)


def _format_rate(value: float, mcse: float) -> str:
    """Return `value` and `mcse` to three decimals, or to five if `mcse` would round to 0."""
    if math.isnan(value):
        return "."
    spec = ".5f" if 1e-12 < mcse < 0.0005 else ".3f"
    mcse_text = "." if math.isnan(mcse) else format(mcse, spec)
    return f"{value:{spec}} ({mcse_text})"
