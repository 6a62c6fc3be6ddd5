"""Fits that every shard computes, so that `merge` can detect an input that is not tracked."""

from collections.abc import Iterable, Mapping
from typing import Any

from recovery.execution.plan import Job
from recovery.execution.verification import (
    SampleSize,
    compute_sample,
    describe_difference,
    select_sample,
)
from recovery.execution.workers.pool import WorkerPool
from recovery.storage.fit_files import TERMINATED_RANK, rank_statuses
from recovery.storage.manifest import Manifest, get_job_key
from recovery.storage.records import Records
from recovery.storage.store import Store, StoredJob

SHARED_SAMPLE = SampleSize(extra_fits=4, seconds=0.5)


def get_shared_id(job_id: str) -> str:
    """Return the id of the shared fits of `job_id`. No manifest names it, so they never count."""
    return f"{job_id}-shared-fits"


def compute_shared_fits(
    jobs: Iterable[Job], index: Mapping[str, StoredJob], pool: WorkerPool
) -> Records:
    """Return fits of the first replications of `jobs`, under their shared ids."""
    sample, _ = select_sample(
        {job: [job.id] for job in jobs},
        index,
        SHARED_SAMPLE,
        lambda job, count: list(range(1, min(count, job.replication_count) + 1)),
        rotate=False,
    )
    records = compute_sample(sample, pool)
    records.job, records.inputs = list(map(get_shared_id, records.job)), {}
    return records


class SharedFitComparison:
    """Compares the shared fits of each shard with the first ones that it was given."""

    def __init__(self) -> None:
        self._first_fits: dict[tuple[str, int], dict[str, Any]] = {}

    def find_difference(self, store: Store, manifest: Manifest) -> str | None:
        """Return a description of a shared fit of the run `manifest` that differs, or None."""
        jobs = {
            get_shared_id(entry["job"]): (name, get_job_key(entry["job"]))
            for cell in manifest["cells"]
            for name, entry in cell["estimators"].items()
        }
        table = store.read_fits(jobs)
        for fit in table.filter(rank_statuses(table["status"]) < TERMINATED_RANK).to_pylist():
            (name, key), replication = jobs[fit["job"]], fit["replication"]
            first_fit = self._first_fits.setdefault((key, replication), fit)
            if difference := describe_difference(first_fit, fit):
                return f"in replication {replication} of {name}, {difference}"
        return None
