"""The summary and the report that a run writes to its output directory."""

import json
from pathlib import Path

import pandas as pd

from recovery.execution.provenance.libraries import compute_digest, compute_harness_digest
from recovery.io.atomic import write_text
from recovery.io.csv_output import write_csv
from recovery.results.results import Results
lazy from recovery.reports.page import render_report


def get_output_suffix(results: Results, common: bool) -> str:
    """Return the suffix of the names of the files that are written for `results`."""
    suffix = "-common" if common else ""
    return f"{suffix}-partial" if results.would_replace_complete_outputs else suffix


def get_output_paths(results: Results, common: bool) -> tuple[Path, Path]:
    """Return the paths of the CSV summary and the HTML report of `results`."""
    suffix = get_output_suffix(results, common)
    return results.folder / f"summary{suffix}.csv", results.folder / f"report{suffix}.html"


def write_outputs(results: Results, common: bool = False, force: bool = False) -> None:
    """Write the summary and the report of `results`, from the common replications if `common`.

    Unless `force`, an existing report is kept if its fits, settings and harness code are unchanged.
    """
    summary_path, report_path = get_output_paths(results, common)
    write_csv(results.summary(common=common), summary_path)
    fits_hash = pd.util.hash_pandas_object(results.fit_rows[["status", "seconds"]]).sum()
    inputs = [
        results.manifest,
        int(fits_hash),
        compute_digest(summary_path.read_bytes()),
        compute_harness_digest(),
    ]
    digest_comment = f"<!-- Made from {compute_digest(json.dumps(inputs))} -->\n"
    if force or not (
        report_path.is_file() and report_path.read_bytes().endswith(digest_comment.encode())
    ):
        write_text(report_path, f"{render_report(results, common)}\n{digest_comment}")
