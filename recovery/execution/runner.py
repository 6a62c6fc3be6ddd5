"""Computing the fits that a store lacks, and checking that they are reproducible."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recovery.contracts import StudyError
from recovery.contracts.validation import format_list
from recovery.execution.failures import FailureMonitor
from recovery.execution.highlight import validate_highlight
from recovery.execution.plan import Job, Plan
from recovery.execution.progress import ProgressReporter, log
from recovery.execution.provenance.libraries import list_versions
from recovery.execution.resumption import Resumption
from recovery.execution.scheduler import Scheduler, Shard, find_pending_replications
from recovery.execution.shared_fits import compute_shared_fits
from recovery.execution.user_measures import UserMeasures
from recovery.execution.verification import Mismatch, has_stateful_generator, verify_fits
from recovery.execution.workers.pool import LocalPool, WorkerPool
from recovery.results.precision import FIRST_ROUND_REPLICATIONS, compute_next_counts
from recovery.results.results import Results
from recovery.storage.fit_files import USABLE_RANK
from recovery.storage.inputs import (
    FIRST_DATA_SET,
    WRITTEN,
    Inputs,
    find_changed_inputs,
    list_written_files,
    merge_inputs,
)
from recovery.storage.manifest import FORMAT, Manifest
from recovery.storage.records import Records
from recovery.storage.repetition import list_repetition_warnings
from recovery.storage.store import Store, StoredJob, StoreSnapshot
from recovery.study.precision import McseTarget
from recovery.study.schema import Study
lazy from recovery.execution.workers.cluster import ClusterPool

# A long run is also verified after this time, so that it does not fail only at its end.
EARLY_VERIFICATION_SECONDS = 30.0
_GENERATOR_REMEDY = (
    "Draw only from its argument rng, and keep no state between calls. Draw a fixed population or "
    "design on import, in __init__, or from a default_rng(seed) that is local to the function "
    "that caches it: a module's RNG is reseeded for each replication. On a cluster or in "
    "shards, the machines' linear algebra can differ: give multivariate_normal method='cholesky'."
)
_ESTIMATOR_REMEDY = (
    "Give it an argument rng and seed all of its randomness from that, keep no state between "
    "fits, and return running times as figures. If a file or library changed during the run, "
    "run again."
)


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """How to run a study. `source` and `overrides` are recorded in the manifest."""

    source: str | None
    overrides: list[str] | dict[str, Any]
    worker_count: int | None = None
    cluster: Any = None
    quiet: bool = False
    shard: Shard = Shard()  # noqa: RUF009
    retry: bool = False
    keep_stored: bool = False
    abort_if_all_failed: bool = False
    for_check: bool = False
    validates_highlight: bool = False


class IncompleteRunError(StudyError):
    """The environment prevented some fits. `results` has the others."""

    def __init__(self, message: str, results: Results) -> None:
        super().__init__(message)
        self.results = results


def run_study(
    study: Study, targets: list[McseTarget], directory: Path, options: RunOptions
) -> Results:
    """Compute the fits of `study` that `directory` lacks, in rounds if it has MCSE `targets`."""
    plan = Plan(study, options.for_check)
    pool: WorkerPool = LocalPool(plan.setup, options.worker_count)
    if options.cluster:
        pool = ClusterPool(plan, options.cluster)
    with closing(pool):
        if options.validates_highlight:
            validate_highlight(plan, pool)
        return _Runner(plan, Store(directory), pool, options).run(targets)


class _Runner:
    def __init__(self, plan: Plan, store: Store, pool: WorkerPool, options: RunOptions) -> None:
        self._plan, self._store, self._pool, self._options = plan, store, pool, options
        self._log: Callable[[str], None] = (lambda _: None) if options.quiet else log
        self._inputs: dict[str, Inputs] = {}
        self._written_files: set[str] = set()
        #: Jobs with new fits that other code than this package's can have made irreproducible.
        self._unverified_jobs: dict[str, Job] = {}
        self._attempted_counts: dict[Job, int] = {}
        self._early_verification_time = time.monotonic() + EARLY_VERIFICATION_SECONDS
        self._warnings: dict[str, None] = {}
        self._user_measures = UserMeasures(plan.study.measures, plan.user_code)

    def run(self, targets: list[McseTarget]) -> Results:
        plan, store, options = self._plan, self._store, self._options
        messages = []
        if not options.for_check and store.list_runs():
            resumption = Resumption(plan, self._create_manifest(), store, self._pool)
            resumption.assign_stored_fits(options.retry, options.keep_stored)
            messages = resumption.list_messages()
        caps = [cell.replications for cell in plan.study.cells]
        counts = [min(cap, FIRST_ROUND_REPLICATIONS) for cap in caps] if targets else caps
        while True:
            plan.set_replications(counts)
            failures, messages = self._run_round(messages), []
            if failures or not targets:
                break
            results = Results(store, self._create_manifest())
            self._user_measures.store_values(results)
            previous_counts, counts = counts, compute_next_counts(results, targets, caps)
            if counts == previous_counts:
                break
        self._verify_new_fits()
        warnings = list_repetition_warnings(store, store.read_index(), plan.describe_cells())
        self._warnings |= dict.fromkeys(warnings)
        run = store.add_run(self._create_manifest())
        results = Results(StoreSnapshot(store.directory), store.read_manifest(run))
        if options.shard.total == 1:
            self._user_measures.store_values(results)
        if failures:
            remedy = "The other fits are saved. Correct the cause, and run again to compute these."
            raise IncompleteRunError("\n".join([*failures, remedy]), results)
        return results

    def _run_round(self, messages: list[str]) -> list[str]:
        """Compute the planned fits, and describe those that the environment prevented."""
        plan, shard, index = self._plan, self._options.shard, self._store.read_index()
        jobs = plan.jobs.values()
        finished = {job: self._list_finished_replications(job, index) for job in jobs}
        scheduler = Scheduler(
            pending
            for group in plan.groups.values()
            for pending in find_pending_replications(group, finished, shard)
        )
        self._attempted_counts = {job: job.replication_count for job in jobs}
        pending_count, cell_count = sum(scheduler.fit_counts.values()), len(plan.study.cells)
        total = sum(len(range(shard.number, x.replication_count + 1, shard.total)) for x in jobs)
        self._log(
            f"{plan.study.name}: {cell_count} {'cell' if cell_count == 1 else 'cells'}, {total} "
            f"fits ({total - pending_count} stored, {pending_count} to compute)."
        )
        for message in messages:
            self._log(message)
        if not pending_count:
            return []
        for job in jobs:
            if job.id in index:
                self._written_files.update(list_written_files(index[job.id].inputs, False))
        for job in scheduler.fit_counts:
            self._inputs[job.id] = dict(index[job.id].inputs) if job.id in index else {}
        # A resumed or retried run can have only difficult fits left.
        exempt_names = {
            job.name
            for job in jobs
            if any((x.ranks == USABLE_RANK).any() for x in _list_stored(job, index))
        }
        monitor = FailureMonitor(scheduler.fit_counts, exempt_names)
        with ProgressReporter(pending_count, self._options.quiet) as progress:
            self._compute(scheduler, monitor, progress)
            if scheduler.is_paused:
                self._early_verification_time, scheduler.is_paused = np.inf, False
                self._verify_new_fits()
                self._compute(scheduler, monitor, progress)
        return monitor.describe_environment_failures()

    def _list_finished_replications(
        self, job: Job, index: dict[str, StoredJob]
    ) -> NDArray[np.int32]:
        retry = self._options.retry
        parts = [
            stored.replications[stored.ranks == USABLE_RANK] if retry else stored.replications
            for stored in _list_stored(job, index)
        ]
        # What an earlier round has retried is not retried again.
        attempted_count = self._attempted_counts.get(job, 0) if retry else 0
        return np.concatenate([np.arange(1, attempted_count + 1, dtype=np.int32), *parts])

    def _compute(
        self, scheduler: Scheduler, monitor: FailureMonitor, progress: ProgressReporter
    ) -> None:
        jobs = {job.id: job for job in scheduler.fit_counts}
        run = self._store.add_run(self._create_manifest())
        unaccepted = deque[Records]()
        error: StudyError | None = None
        with self._store.open_writer(run) as writer:
            for finished in scheduler.run(self._pool):
                unaccepted.append(finished)
                for inputs in finished.inputs.values():
                    self._written_files.update(list_written_files(inputs))
                while unaccepted and not (error := self._accept_inputs(unaccepted[0], jobs)):
                    writer.add(records := unaccepted.popleft())
                    progress.update(records, monitor.collect_new_messages(records))
                    if self._options.abort_if_all_failed:
                        monitor.abort_if_all_failed()
                is_due = time.monotonic() > self._early_verification_time
                # A batch in progress can still report that it wrote the file which has changed.
                scheduler.is_paused = bool(error) or (is_due and bool(self._unverified_jobs))
        if error:
            raise error

    def _accept_inputs(self, records: Records, jobs: dict[str, Job]) -> StudyError | None:
        """Return an error if `records` had other inputs than earlier fits of their `jobs`."""
        for job_id, inputs in records.inputs.items():
            job, changes = jobs[job_id], find_changed_inputs(self._inputs[job_id], inputs)
            inputs |= dict.fromkeys(self._written_files.intersection(changes), WRITTEN)
            changes = [name for name in changes if name not in self._written_files]
            if changes == [FIRST_DATA_SET]:
                raise self._reject_results(
                    f"The generator {job.group.generator.target} is not reproducible: two "
                    f"processes drew different data from one seed. {_GENERATOR_REMEDY}"
                )
            if changes:
                return StudyError(
                    f"An input of {job.name} changed during the run, or differs between machines: "
                    f"{format_list(changes, 5)}. The fits from before are saved, and none from "
                    "after. Give it one value, and run again."
                )
            merge_inputs(self._inputs[job_id], inputs)
            if not job.is_builtin or inputs.keys() - {FIRST_DATA_SET}:
                self._unverified_jobs[job_id] = job
        return None

    def _verify_new_fits(self) -> None:
        if not self._unverified_jobs:
            return
        store, pool, index = self._store, self._pool, self._store.read_index()
        job_ids = {job: [key] for key, job in self._unverified_jobs.items() if key in index}
        self._unverified_jobs = {}
        pool.restart_processes()
        result = verify_fits(job_ids, index, store, pool)
        if result.mismatches:
            raise self._reject_mismatch(max(result.mismatches, key=lambda x: x.is_data))
        for message in result.coverage_messages:
            self._log(message)
        if self._options.shard.total > 1:
            with store.open_writer(store.add_run(self._create_manifest())) as writer:
                writer.add(compute_shared_fits(job_ids, index, pool))

    def _reject_mismatch(self, mismatch: Mismatch) -> StudyError:
        generator = mismatch.job.group.generator
        subject, remedy = f"The estimator {mismatch.job.name}", _ESTIMATOR_REMEDY
        if mismatch.is_data or has_stateful_generator(mismatch, self._pool):
            subject, remedy = f"The generator {generator.target}", _GENERATOR_REMEDY
        elif not generator.is_builtin:
            remedy += " The same applies to the generator."
        return self._reject_results(
            f"{subject} is not reproducible: in a new process, {mismatch.description}. {remedy}"
        )

    def _reject_results(self, message: str) -> StudyError:
        """Record `message` in the store, so that a later report shows it, and return its error."""
        self._warnings[message] = None
        self._store.add_run(self._create_manifest())
        return StudyError(message)

    def _create_manifest(self) -> Manifest:
        study = self._plan.study
        return {
            "format": FORMAT,
            "name": study.name,
            "description": study.description,
            "source": self._options.source,
            "overrides": self._options.overrides,
            "config": study.config,
            "folders": [str(directory) for directory in study.directories],
            "swept": study.swept,
            "reference": study.reference,
            "highlight": study.highlight,
            "select": study.select,
            "cells": self._plan.describe_cells(),
            "code": self._plan.code,
            "null": 0.0,
            "outside": False,
            "target_mcse": study.raw_target_mcse,
            "measures": study.measures,
            "names": study.exports.names,
            "figures": study.exports.figures,
            "tables": study.exports.tables,
            "versions": list_versions(),
            "warnings": list(self._warnings),
        }


def _list_stored(job: Job, index: dict[str, StoredJob]) -> list[StoredJob]:
    return [index[job_id] for job_id in (job.id, *job.kept_ids) if job_id in index]
