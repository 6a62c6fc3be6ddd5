"""The findings: what the study is about, and what is wrong with each estimator."""

from typing import NamedTuple

import pandas as pd

from recovery.contracts.validation import format_list
from recovery.formatting.names import format_cell, shorten_keys
from recovery.formatting.numbers import format_with_mcse
from recovery.formatting.table import TextTable
from recovery.reports.faults import ALL_CELLS, FAULTS, compute_fault_tests
from recovery.reports.headlines import list_headlines
from recovery.reports.information import MAX_NAMES, Remark, compare_errors, list_information_remarks
from recovery.reports.overview import Overview

MAX_ROWS_PER_FAULT = 30
#: With fewer replications, the absence of a fault says little.
MIN_REPLICATIONS = 100


class EstimatorFinding(NamedTuple):
    """The findings for `estimator`. `text` is the predicate of a sentence about it."""

    estimator: str
    text: str
    is_problem: bool


class Findings:
    """The findings of `overview`. `headlines` are sentences about its main measures."""

    def __init__(self, overview: Overview) -> None:
        self._overview, self._results = overview, overview.results
        self.headlines = list_headlines(overview)
        self._tests = compute_fault_tests(overview)
        self._significant = self._tests[self._tests["is_significant"]].sort_values(
            "effect_size", ascending=False
        )

    def describe_estimators(self) -> list[EstimatorFinding]:
        """Return the findings for each estimator, in the study's order."""
        names = self._results.estimators
        remarks = [*list_information_remarks(self._overview), *self._list_faults()]
        faulty = {remark.estimator for remark in remarks if remark.is_problem}
        remarks += compare_errors(self._overview, [name for name in names if name not in faulty])
        remarks += self._list_failures()
        return [
            self._describe_estimator(name, [x for x in remarks if x.estimator == name])
            for name in names
        ]

    def build_table(self) -> TextTable:
        """Return the significant faults by descending effect size, each in its worst cell."""
        keys, table_rows = ["fault", "estimator", "parameter"], []
        cell_tests = self._tests[self._tests["cell"] != ALL_CELLS]
        by_cell = cell_tests.groupby([*keys, "cell"])["is_significant"].any()
        counts = by_cell.groupby(keys).agg(["sum", "size"])
        worst_rows = self._significant.drop_duplicates(keys)
        for key, fault in FAULTS.items():
            rows = worst_rows[worst_rows["fault"] == key].head(MAX_ROWS_PER_FAULT)
            for row in rows.itertuples() if fault.is_problem else ():
                significant_count, test_count = counts.loc[key, row.estimator, row.parameter]
                table_rows.append(
                    [
                        fault.label,
                        row.estimator,
                        row.parameter,
                        "all together" if row.cell == ALL_CELLS else self._format_cell(row.cell),
                        f"{significant_count} of {test_count}" if significant_count else "pooled",
                        format_with_mcse(row.value, row.mcse) + fault.unit,
                    ]
                )
        headings = ["finding", "estimator", "parameter", "worst cell", "cells", "worst (MCSE)"]
        return TextTable(headings, table_rows, label_count=4)

    def _describe_estimator(self, name: str, remarks: list[Remark]) -> EstimatorFinding:
        remarks = sorted(remarks, key=lambda remark: not remark.is_problem)
        predicates = "; ".join(remark.predicate for remark in remarks)
        if remarks and remarks[0].is_problem:
            return EstimatorFinding(name, predicates, is_problem=True)
        tested = set(self._tests.loc[self._tests["estimator"] == name, "fault"])
        nouns = list(dict.fromkeys(x.noun for key, x in FAULTS.items() if key in tested and x.noun))
        text = "never failed"
        if nouns:
            alternatives = " or ".join(filter(None, [", ".join(nouns[:-1]), nouns[-1]]))
            count = max(cell["replications"] for cell in self._results.manifest["cells"])
            caveat = f" in only {count} replications" if count < MIN_REPLICATIONS else ""
            text = f"shows no {alternatives}{caveat}, and {text}"
        return EstimatorFinding(name, f"{predicates}. It {text}" if remarks else text, False)

    def _list_faults(self) -> list[Remark]:
        remarks = [
            Remark(
                str(name), f"{fault.predicate} for {self._list_parameters(rows)}", fault.is_problem
            )
            for key, fault in FAULTS.items()
            for name, rows in self._significant.query(f"fault == {key!r}").groupby("estimator")
        ]
        measures = self._overview.measures
        return remarks + [
            Remark(str(name), f"has infinite estimates of {self._list_parameters(rows)}", True)
            for name, rows in measures[measures["infinite_rate"] > 0].groupby("estimator")
        ]

    def _list_failures(self) -> list[Remark]:
        remarks = []
        for name, rates in self._results.failure_rates.query("value > 0").groupby("estimator"):
            worst = rates.loc[rates["value"].idxmax()]
            text = f"failed in {100 * worst['value']:.3g}% of fits"
            if cell_label := self._format_cell(worst["cell"]):
                text += f" at {cell_label}"
            if len(rates) > 1:
                text += f", and at most as often in {len(rates) - 1} more cells"
            remarks.append(Remark(str(name), text, is_problem=True))
        return remarks

    def _format_cell(self, cell: int) -> str:
        values = self._results.manifest["cells"][cell]["labels"].values()
        return format_cell(dict(zip(shorten_keys(self._results.cells), values, strict=True)))

    def _list_parameters(self, rows: pd.DataFrame) -> str:
        """Return the parameters of `rows`, with the highlighted ones first."""
        highlighted = self._overview.highlighted
        names = sorted(rows["parameter"].unique(), key=lambda name: name not in highlighted)
        return format_list(names, MAX_NAMES)
