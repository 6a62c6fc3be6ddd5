"""Splitting pending replications into batches that each take a fraction of a second."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recovery.execution.plan import Job, JobGroup
from recovery.execution.tasks import Batch
from recovery.execution.workers.pool import WorkerPool
from recovery.storage.records import Records

BATCH_SECONDS = 0.25


class Shard(NamedTuple):
    """The replications `number`, `number + total`, `number + 2 * total`, and so on."""

    number: int = 1
    total: int = 1


@dataclass
class PendingReplications:
    """The `replications` of one generator that all of `jobs` lack."""

    jobs: list[Job]
    replications: NDArray[np.int32]
    batch_size: int = 1
    checks_independence: bool = False


def find_pending_replications(
    group: JobGroup, finished: Mapping[Job, NDArray[np.int32]], shard: Shard
) -> list[PendingReplications]:
    """Return the replications of `shard` that the jobs of `group` have not `finished`."""
    count = max(job.replication_count for job in group.jobs)
    replications = np.arange(shard.number, count + 1, shard.total, dtype=np.int32)
    parts = [PendingReplications([], replications)]
    for job in group.jobs:  # Each job splits every part into what it lacks and the rest.
        split_parts = []
        for part in parts:
            is_missing = part.replications <= job.replication_count
            is_missing &= ~np.isin(part.replications, finished[job])
            split_parts += [
                PendingReplications([*part.jobs, job], part.replications[is_missing]),
                PendingReplications(part.jobs, part.replications[~is_missing]),
            ]
        parts = [part for part in split_parts if len(part.replications)]
    parts = [part for part in parts if part.jobs]
    if parts:
        parts[0].checks_independence = count > 1
    return parts


class Scheduler:
    """Takes batches from `pending` in turn, so an interrupted study has results in every cell."""

    def __init__(self, pending: Iterable[PendingReplications]) -> None:
        self._queue = deque(pending)
        #: How many fits each job lacks at the start.
        self.fit_counts: dict[Job, int] = {}
        for part in self._queue:
            for job in part.jobs:
                self.fit_counts[job] = self.fit_counts.get(job, 0) + len(part.replications)
        #: While it is set, `run` ends as soon as the batches in progress have finished.
        self.is_paused = False

    def run(self, pool: WorkerPool) -> Iterator[Records]:
        """Yield fits as they finish, and empty records while none do, so the caller can save."""
        running: dict[Future[Any], tuple[PendingReplications, Batch]] = {}
        while True:
            while self._queue and not self.is_paused and len(running) < pool.get_queue_capacity():
                pending, batch = self._take_batch()
                running[pool.submit(batch)] = pending, batch
            if not running:
                return
            finished, _ = wait(running, timeout=0.5, return_when=FIRST_COMPLETED)
            for future in sorted(finished, key=lambda x: x.cancelled() or bool(x.exception())):
                records, seconds = pool.get_result(future) or (Records(), 0.0)
                self._finish_batch(*running.pop(future), records.attempt_count, seconds)
                yield records
            if not finished:
                yield Records()

    def _take_batch(self) -> tuple[PendingReplications, Batch]:
        pending = self._queue.popleft()
        replications, pending.replications = np.split(pending.replications, [pending.batch_size])
        if len(pending.replications):
            self._queue.append(pending)
        group = pending.jobs[0].group
        batch = Batch(
            generator=group.generator,
            estimators=[job.estimator for job in pending.jobs],
            replications=replications.tolist(),
            cell_label=group.cell_label,
            checks_independence=pending.checks_independence,
        )
        pending.checks_independence = False
        return pending, batch

    def _finish_batch(
        self, pending: PendingReplications, batch: Batch, fit_count: int, seconds: float
    ) -> None:
        """Adapt the batch size, and queue again the fits of `batch` after its first `fit_count`."""
        complete_count, next_job = divmod(fit_count, len(batch.estimators))
        ideal_size = int(BATCH_SECONDS * complete_count / max(seconds, 1e-6))
        pending.batch_size = max(1, min(ideal_size, 64 * complete_count))
        pending.checks_independence |= batch.checks_independence and not fit_count
        remaining = np.array(batch.replications[complete_count:], np.int32)
        if next_job:
            self._queue.appendleft(PendingReplications(pending.jobs[next_job:], remaining[:1]))
            remaining = remaining[1:]
        if len(remaining):
            if not len(pending.replications):
                self._queue.append(pending)
            pending.replications = np.concatenate([remaining, pending.replications])
