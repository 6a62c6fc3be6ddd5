"""Results as plain text."""

import shutil
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import pandas as pd
from rich.cells import cell_len

from recovery.contracts.validation import format_list
from recovery.formatting.table import TextTable, format_table_lines, join_lines
from recovery.reports.findings import Findings
from recovery.reports.overview import Overview
from recovery.reports.performance_tables import (
    MARK_NOTE,
    build_parameter_table,
    group_by_parameter,
    omit_pure_tests,
    pivot_measures,
)
from recovery.reports.topics import list_parameter_topics
from recovery.results.results import Results

MAX_TABLE_ROWS = 150


def format_study(results: Results, common: bool) -> str:
    """Return the tables, findings and warnings of `results`. `common` is as for `summary`."""
    overview = Overview(results, common)
    selected = overview.list_main_parameters()
    lines = _format_tables(overview.build_main_tables(MAX_TABLE_ROWS))
    if omitted := [name for name in overview.parameters if name not in selected]:
        lines += ["", f"Also in the summary and report: {format_list(omitted, 8)}."]
    notes = [
        *overview.describe_failures(),
        *overview.summarise_messages(),
        *overview.describe_mismatches(),
    ]
    findings = Findings(overview)
    sentences = [f"{name} {text}." for name, text, _ in findings.describe_estimators()]
    lines += ["", "Findings", *(f"- {text}" for text in (*findings.headlines, *sentences))]
    return join_lines([*lines, "", *notes, *overview.list_warnings()])


def format_summary(summary: pd.DataFrame, level: float) -> str:
    """Return the main measures of `summary`, from `summarise` at the confidence `level`."""
    keys = list(summary.columns[: summary.columns.get_loc("estimator")])
    cell = summary.groupby(keys, sort=False, dropna=False, observed=True).ngroup() if keys else 0
    measures = summary.drop(columns=keys).assign(cell=cell)
    cells = summary.loc[~measures["cell"].duplicated(), keys]
    wide = pivot_measures(measures, [level] * len(cells))
    parameters = group_by_parameter(wide)
    tables = [
        (name, build_parameter_table(rows[:MAX_TABLE_ROWS], cells), len(rows))
        for name, rows in omit_pure_tests(parameters).items()
    ]
    # The summary does not say where its tests come from, so each one that is informative is shown.
    for topic in list_parameter_topics(parameters, parameters, asks_for_tests=False, null=None):
        tables.append((f"{topic.title} (MCSE)", topic.build_table(cells), len(topic.rows)))
    lines = _format_tables(tables)
    if len(without_truth := wide.loc[(wide["mean_n"] > 0) & (wide["bias_n"] == 0), "parameter"]):
        names = format_list(dict.fromkeys(without_truth))
        lines.append(f"No truth, so no bias or coverage, for: {names}.")
    if len(unusable := wide[(wide["mean_n"] == 0) & (wide["rejection_n"] == 0)]):
        pairs = dict.fromkeys(unusable["parameter"] + " by " + unusable["estimator"])
        lines.append(f"No usable estimate in some cells for: {format_list(pairs)}.")
    return join_lines(lines)


def format_size_curve(curve: pd.DataFrame) -> str:
    """Return `curve`, from `find_size`, as a table with a row for each sample size."""
    rows = [
        [format(value, ".6g" if isinstance(value, float) else "") for value in row]
        for row in curve.itertuples(index=False)
    ]
    return join_lines(format_table_lines(TextTable(list(curve.columns), rows, label_count=0)))


def _format_tables(tables: Iterable[tuple[str, TextTable, int]]) -> list[str]:
    """Return the lines of `tables`, each of which has a title and its untruncated row count.

    Tables that have the same headings share `MAX_TABLE_ROWS` rows.
    """
    lines, used_counts, omitted_count, has_marks = [], Counter[tuple[str, ...]](), 0, False
    for title, table, row_count in tables:
        kind = tuple(table.headings)
        rows = table.rows[: MAX_TABLE_ROWS - used_counts[kind]]
        used_counts[kind] += len(rows)
        omitted_count += row_count - len(rows)
        has_marks |= "bias (MCSE)" in kind
        if rows:
            lines += ["", title, *format_table_lines(_fit_to_terminal(replace(table, rows=rows)))]
    if omitted_count:
        lines.append(f"... and {omitted_count} more rows, which are in the CSV summary.")
    return [*lines, "", MARK_NOTE] if has_marks else lines


def _fit_to_terminal(table: TextTable) -> TextTable:
    """Return `table`, without its two standard error columns if it is wider than the terminal."""
    width = max(map(cell_len, format_table_lines(table)))
    if width <= shutil.get_terminal_size().columns or not sys.stdout.isatty():
        return table
    indices = [
        index for index, name in enumerate(table.headings) if name not in ("emp. SE", "model SE")
    ]
    headings, *rows = ([row[index] for index in indices] for row in (table.headings, *table.rows))
    return TextTable(headings, rows, table.label_count)
