"""Importing external estimates into a store, from which reports and figures can be made."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recovery.contracts import STATUSES, USABLE_STATUSES, StudyError
from recovery.results.options import SummaryOptions
from recovery.results.results import Results
from recovery.results.summary import mark_result_rows
from recovery.storage.manifest import FORMAT
from recovery.storage.records import NUMBER_COLUMNS, Records
from recovery.storage.store import Store

#: Their order is part of the stored job ids.
_HASHED_COLUMNS = [
    *("cell", "estimator", "parameter", "replication", "status", "truth", "estimate", "level"),
    *("se", "lower", "upper", "df", "p_value"),
]


def store_external_estimates(
    table: pd.DataFrame, labels: pd.DataFrame, directory: Path, metadata: dict[str, Any]
) -> Results:
    """Store the estimates in `table` under `directory`, and return them as `Results`.

    `table` has the columns that `build_replication_estimates` needs, `labels` has a row for each
    cell, and `metadata` has additional keys for the manifest.
    """
    store = Store(directory)
    if (latest_manifest := store.read_latest_manifest()) and not latest_manifest["outside"]:
        raise StudyError(f"{directory} holds the results of a study. Choose another directory.")
    if metadata["reference"] is None:
        replications = (
            table.groupby(["cell", "estimator", "parameter"], observed=True).cumcount() + 1
        )
    else:
        replications = table.groupby("cell")["replication"].rank(method="dense").astype(int)
    table = table.assign(replication=replications).sort_values(
        ["cell", "estimator", "replication"], kind="stable"
    )
    # Keyed by content, so a changed file never mixes with an earlier one.
    row_hashes = pd.util.hash_pandas_object(table[_HASHED_COLUMNS], index=False).to_numpy()
    digest = hashlib.sha256(row_hashes).hexdigest()[:32]
    records = _build_records(table, digest)
    cell_estimators = table[["cell", "estimator"]].drop_duplicates()
    replication_counts = table.groupby("cell")["replication"].max()
    label_values = json.loads(
        labels.to_json(orient="values", date_format="iso", double_precision=15, default_handler=str)
    )
    swept_keys = [str(name) for name in labels.columns]
    cells = [
        {
            "labels": dict(zip(swept_keys, label_values[cell] if swept_keys else (), strict=True)),
            "replications": int(replication_counts[cell]),
            "seed": None,
            "level": float(table["level"].iloc[0]),
            "generator": None,
            "estimators": {
                name: {"job": _format_job_id(digest, cell, name)} for name in rows["estimator"]
            },
        }
        for cell, rows in cell_estimators.groupby("cell")
    ]
    defaults: Any = {
        "format": FORMAT,
        "description": "",
        "overrides": [],
        "highlight": [],
        "select": {},
        "code": {},
    }
    defaults |= dict.fromkeys(("target_mcse", "names", "figures", "tables"))
    run = store.add_run(
        defaults | metadata | {"swept": swept_keys, "cells": cells, "outside": True}
    )
    if records.job[0] not in store.read_index():
        with store.open_writer(run) as writer:
            writer.add(records)
    return Results(store, store.read_manifest(run))


def _format_job_id(digest: str, cell: Any, estimator: str) -> str:
    return f"{digest}-{cell}-{estimator}"


def _build_records(table: pd.DataFrame, digest: str) -> Records:
    """Group the rows of `table` into fits, whose job ids start with `digest`.

    A stored fit has one status, so the unusable numbers of a row with a worse status become NaN.
    """
    fit_index = (
        table.groupby(["cell", "estimator", "replication"], observed=True).ngroup().to_numpy()
    )
    status, estimate = table["status"], table["estimate"]
    has_result = mark_result_rows(table, SummaryOptions())
    has_usable_status = status.isin(USABLE_STATUSES)
    # A usable row decides its fit's status: boundary before ok, and ok before no_se.
    ranks = np.where(
        has_usable_status & has_result,
        status.map({"boundary": 0, "ok": 1, "no_se": 2}).astype(float),
        3,
    )
    deciding_rows = np.lexsort([ranks, fit_index])[np.flatnonzero(np.diff(fit_index, prepend=-1))]
    statuses = np.where(
        (has_usable_status & ~has_result).to_numpy()[deciding_rows],
        "error",
        np.array(STATUSES)[status.cat.codes.to_numpy()[deciding_rows]],
    )
    in_usable_fit = (ranks[deciding_rows] < 3)[fit_index]
    numbers = table[list(NUMBER_COLUMNS)].copy()
    numbers.loc[in_usable_fit & ~has_usable_status, ["estimate", "p_value"]] = np.nan
    has_invalid_se = (
        ~has_usable_status | (status == "no_se") | (~np.isfinite(estimate) & (status != "boundary"))
    )
    numbers.loc[in_usable_fit & has_invalid_se, ["se", "lower", "upper"]] = np.nan
    fits, fit_count = table.iloc[deciding_rows], len(deciding_rows)
    return Records(
        job=[
            _format_job_id(digest, *cell_estimator)
            for cell_estimator in zip(fits["cell"], fits["estimator"], strict=True)
        ],
        replication=fits["replication"].tolist(),
        status=statuses.tolist(),
        message=[
            "" if fit_status in USABLE_STATUSES else "The fit has no usable estimate."
            for fit_status in statuses
        ],
        warnings=[""] * fit_count,
        seconds=[np.nan] * fit_count,
        figures=[[]] * fit_count,
        scores=[[]] * fit_count,
        parameter_counts=np.bincount(fit_index).tolist(),
        parameter=table["parameter"].astype(str).tolist(),
        numbers=numbers.to_numpy().ravel().tolist(),
    )
