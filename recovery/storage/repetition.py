"""Warnings about stored fits whose data or estimates are the same in every replication."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from recovery.contracts import USABLE_STATUSES
from recovery.contracts.validation import format_list
from recovery.storage.inputs import CONSTANT_DATA, CONSTANT_SEED
from recovery.storage.manifest import CellEntry
from recovery.storage.store import Store, StoredJob

MAX_REPLICATIONS = 1000


def list_repetition_warnings(
    store: Store, index: Mapping[str, StoredJob], cells: Iterable[CellEntry]
) -> list[str]:
    """Return warnings about the stored fits of `cells` whose data or estimates never vary."""
    warnings, seeded_jobs = [], {}
    for cell in cells:
        target = cell["generator"]["target"] if cell["generator"] else ""
        for name, entry in cell["estimators"].items():
            inputs = index[entry["job"]].inputs if entry["job"] in index else {}
            if CONSTANT_DATA in inputs:
                warnings.append(f"{target} ignores rng, so every replication has the same data.")
            elif CONSTANT_SEED in inputs:
                seeded_jobs[entry["job"]] = target, name
    for job_id, parameters in _find_constant_estimates(store, list(seeded_jobs)).items():
        target, name = seeded_jobs[job_id]
        warnings.append(
            f"{target} sets a constant seed, and the estimates of {format_list(parameters, 3)} by "
            f"{name} do not vary between replications, so their measures can describe a single "
            "sample. Remove the seed, and draw from rng."
        )
    return list(dict.fromkeys(warnings))


def _find_constant_estimates(store: Store, job_ids: list[str]) -> dict[str, list[str]]:
    """Return by job the parameters with one estimate in the first `MAX_REPLICATIONS` fits."""
    if not job_ids:
        return {}
    table = store.read_fits(job_ids, range(1, MAX_REPLICATIONS + 1))
    table = table.select(["job", "replication", "status", "parameter", "truth", "estimate"])
    fits = table.to_pandas()
    fits = fits[fits["status"].isin(USABLE_STATUSES)]
    rows = fits.drop_duplicates(["job", "replication"]).explode(["parameter", "truth", "estimate"])
    rows = rows.astype({"truth": float, "estimate": float}).dropna()
    summary = rows.groupby(["job", "parameter"]).agg(
        count=("estimate", "size"),
        low=("estimate", "min"),
        high=("estimate", "max"),
        truth=("truth", "first"),
    )
    is_constant = np.isclose(summary["low"], summary["high"], rtol=1e-12, atol=0)
    is_fixed = summary["low"] == summary["truth"]  # As a loading that identifies a model is.
    parameters = defaultdict(list)
    for job_id, parameter in summary.index[is_constant & ~is_fixed & (summary["count"] > 1)]:
        parameters[job_id].append(parameter)
    return parameters
