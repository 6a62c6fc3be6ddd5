"""The baseline file: Parquet, with a row for each fit and for each of its parameters or scores."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from recovery.checks.assertions import Subject
from recovery.contracts import USABLE_STATUSES, StudyError
from recovery.formatting.names import format_cell
from recovery.io.atomic import open_atomic
from recovery.results.results import Results
from recovery.storage.records import DATA_CHECKSUM

FORMAT = 1
CHECKSUM_COLUMN = "sketch"
_VALUE_COLUMNS = ["failed", "error", "se", "width", "missed", "rejected", "score", CHECKSUM_COLUMN]
_EXCLUDED_SCORES = ("confusion", "curve_x", "curve_truth", "curve_estimate", "curve_coverage")
_METADATA_KEY = b"recovery.baseline"


class Baseline(NamedTuple):
    """A run's values in `table`, and the `numpy_version` that generated its data.

    An unusable value is NaN. The row of a fit itself has an empty `parameter`.
    """

    table: pd.DataFrame
    numpy_version: str


def build_baseline(results: Results) -> Baseline:
    """Return the values of `results` that a comparison uses."""
    keys = [*Subject._fields, "replication"]
    fits = results.fit_rows
    fit_rows = fits.assign(parameter="")[keys].assign(failed=~fits["status"].isin(USABLE_STATUSES))
    fit_rows[CHECKSUM_COLUMN] = results.fit_statistics[DATA_CHECKSUM]

    replications, _ = results.build_replication_estimates()
    lower, upper, truth = replications.lower, replications.upper, replications.truth
    with np.errstate(invalid="ignore"):
        width = upper - lower
    misses_truth = (truth < lower) | (upper < truth)
    is_estimated = (replications.sum_by_group(replications.has_result) > 0)[replications.group]
    estimate_rows = results.estimate_rows[keys].assign(
        error=replications.deviation,
        se=replications.se,
        width=np.where(np.isfinite(width), width, np.nan),
        missed=np.where(replications.has_interval & ~np.isnan(truth), misses_truth, np.nan),
        rejected=replications.rejected,
    )[is_estimated]

    scores = results.score_rows
    is_excluded = scores["measure"].isin(_EXCLUDED_SCORES)
    scores = scores[scores["status"].isin(USABLE_STATUSES) & ~is_excluded]
    score_names = scores["measure"].astype(str) + " of " + scores["parameter"].astype(str)
    score_rows = scores[keys].assign(parameter=score_names, score=scores["value"])

    parts = [
        rows.astype({"estimator": str, "parameter": str})
        for rows in (fit_rows, estimate_rows, score_rows)
        if len(rows)
    ]
    table = pd.concat(parts, ignore_index=True).reindex(columns=[*keys, *_VALUE_COLUMNS])
    table = table.astype(dict.fromkeys(_VALUE_COLUMNS, float))
    cell_names = [format_cell(dict(sorted(labels.items()))) for labels in results.cell_labels]
    table = table.assign(cell=np.array(cell_names, object)[table["cell"]])
    return Baseline(table, results.manifest["versions"]["numpy"])


def write_baseline(results: Results, path: Path) -> None:
    """Record `results` as the baseline at `path`."""
    metadata = json.dumps({"format": FORMAT, "versions": results.manifest["versions"]})
    table = pa.Table.from_pandas(build_baseline(results).table, preserve_index=False)
    with open_atomic(path) as file:
        pq.write_table(
            table.replace_schema_metadata({_METADATA_KEY: metadata}),
            file,
            compression="zstd",
            write_page_checksum=True,
        )


def read_baseline(path: Path) -> Baseline:
    """Return the baseline at `path`, or raise `StudyError` if there is no readable one."""
    if not path.exists():
        raise StudyError(f"There is no baseline {path}. Record one with --update-baseline.")
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            table = file.read()
        metadata = json.loads(table.schema.metadata[_METADATA_KEY])
    except pa.ArrowException, OSError, KeyError, TypeError:
        raise StudyError(
            f"{path} is damaged or is not a baseline. Choose another path, or remove the file and "
            "record it with --update-baseline."
        ) from None
    if metadata["format"] > FORMAT:
        raise StudyError(
            f"{path} has baseline format {metadata['format']}, but this version reads formats up "
            f"to {FORMAT}. Upgrade recovery."
        )
    return Baseline(table.to_pandas(), metadata["versions"]["numpy"])
