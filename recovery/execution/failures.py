"""Monitoring the errors and warnings of a run."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from recovery.contracts import FAILED_STATUSES, AllFitsFailedError
from recovery.execution.plan import Job
from recovery.storage.records import Records

MAX_MESSAGE_KINDS = 10
# A run aborts when an estimator with at least MIN_PLANNED_FITS raises or crashes in its first
# MIN_FAILED_FITS.
MIN_FAILED_FITS, MIN_PLANNED_FITS = 30, 100
_NOT_STORED = "not stored"
_ABORTING_STATUSES = ("error", "crashed", _NOT_STORED)


class FailureMonitor:
    """Watches the jobs in `fit_counts`. The estimators in `exempt_names` never abort the run."""

    def __init__(self, fit_counts: Mapping[Job, int], exempt_names: Collection[str]) -> None:
        self._names = {job.id: job.name for job in fit_counts}
        self._reported_kinds = defaultdict[str, set[str]](set)
        self._failure_counts, planned_counts = Counter[str](), Counter[str]()
        self._unattempted_jobs = defaultdict[str, set[str]](set)
        for job, count in fit_counts.items():
            planned_counts[job.name] += count
            self._unattempted_jobs[job.name].add(job.id)
        self._never_succeeded = {
            name for name, count in planned_counts.items() if count >= MIN_PLANNED_FITS
        }.difference(exempt_names)
        self._causes: dict[str, str] = {}
        self._environment_failure_counts = Counter[str]()
        self._environment_messages: dict[str, str] = {}

    def collect_new_messages(self, records: Records) -> list[str]:
        """Count `records`, and return their new kinds of message. Numbers make no new kind."""
        for job, text in records.tracebacks.items():
            self._causes.setdefault(self._names[job], text)
        fits = [
            (job, number, _NOT_STORED, text, "")
            for job, number, text in records.environment_failures
        ]
        for job, _, message in records.environment_failures:
            self._environment_failure_counts[self._names[job]] += 1
            self._environment_messages.setdefault(self._names[job], message)
        if self._never_succeeded or any(records.warnings) or {*records.status} & {*FAILED_STATUSES}:
            columns = records.job, records.replication, records.status, records.message
            fits += zip(*columns, records.warnings, strict=True)
        lines = []
        for job, replication, status, message, warnings in fits:
            name = self._names[job]
            if name in self._never_succeeded:
                self._count_fit(name, job, status, message)
            texts = [f"{status}: {message}"] if status in (*FAILED_STATUSES, _NOT_STORED) else []
            for text in texts + warnings.splitlines()[:1]:
                kind, kinds = re.sub(r"[-+]?\d[\d.e+-]*", "0", text), self._reported_kinds[name]
                if kind not in kinds and len(kinds) < MAX_MESSAGE_KINDS:
                    kinds.add(kind)
                    lines.append(f"{name}, replication {replication}: {text[:300]}")
        return lines

    def abort_if_all_failed(self) -> None:
        """Raise `AllFitsFailedError` if an estimator has failed in all its fits, in every cell."""
        for name in sorted(self._never_succeeded):
            if self._failure_counts[name] >= MIN_FAILED_FITS and not self._unattempted_jobs[name]:
                raise AllFitsFailedError(
                    f"Every fit of {name} has failed so far, in every cell, so the run is stopped. "
                    f"Correct it, or add --keep-going.\n{self._causes[name]}"
                )

    def describe_environment_failures(self) -> list[str]:
        """Return a sentence for each estimator that has fits which the environment prevented."""
        return [
            f"{count} fits of {name} are not stored, because they lacked a package, a file, memory "
            f"or disk space: {self._environment_messages[name]}"
            for name, count in self._environment_failure_counts.items()
        ]

    def _count_fit(self, name: str, job: str, status: str, message: str) -> None:
        if status not in _ABORTING_STATUSES:
            self._never_succeeded.remove(name)
            return
        self._failure_counts[name] += 1
        self._unattempted_jobs[name].discard(job)
        self._causes.setdefault(name, message)
