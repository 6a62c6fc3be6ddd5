"""Deciding which stored fits a run can reuse."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from recovery.contracts.validation import format_list
from recovery.execution.plan import Job, Plan
from recovery.execution.provenance.changes import (
    JobEntry,
    list_code_changes,
    list_job_entries,
    list_setting_changes,
)
from recovery.execution.provenance.input_tracker import is_readable_input
from recovery.execution.provenance.libraries import compute_digest
from recovery.execution.tasks import InputQuery
from recovery.execution.verification import LARGE_SAMPLE, Mismatch, verify_fits
from recovery.execution.workers.pool import WorkerPool
from recovery.storage.inputs import (
    FIRST_DATA_SET,
    MIXED,
    Inputs,
    find_changed_inputs,
    list_written_files,
)
from recovery.storage.manifest import Manifest, get_job_key, list_jobs
from recovery.storage.store import Store


class Resumption:
    """Assigns to the jobs of `plan` the rows of `store` that a new run would reproduce.

    `manifest` describes the plan. `messages` say what is recomputed or kept, and why.
    """

    def __init__(self, plan: Plan, manifest: Manifest, store: Store, pool: WorkerPool) -> None:
        self._plan, self._store, self._pool = plan, store, pool
        self._index, self._previous = store.read_index(), store.read_latest_manifest()
        self._entries = {get_job_key(x.estimator["job"]): x for x in list_job_entries(manifest)}
        self._input_values: Inputs = {}
        self._reasons = defaultdict[Job, list[str]](list)
        self._rejections: dict[str, str] = {}
        #: The ids under which each key has rows, latest first.
        self._stored_ids = defaultdict[str, list[str]](list)
        for job_id in sorted(self._index, key=lambda job_id: -self._index[job_id].last_row):
            self._stored_ids[get_job_key(job_id)].append(job_id)
        #: A log is no input of the jobs that name it, although only some of them write to it.
        self._written_files = {
            name
            for key in plan.jobs
            for job_id in self._stored_ids[key][:1]
            for name in list_written_files(self._index[job_id].inputs, include_created=False)
        }
        self._coverage_messages: list[str] = []

    def assign_stored_fits(self, retry: bool, keep_stored: bool) -> None:
        """Select each job's id by its inputs, and verify a sample of its fits.

        With `retry`, failed fits are not verified. With `keep_stored`, fits from other code,
        libraries or inputs count if a larger sample of them is reproduced.
        """
        jobs = list(self._plan.jobs.values())
        self._read_inputs(job_id for job in jobs for job_id in self._stored_ids[job.key])
        for job in jobs:
            self._select_id(job)
        if self._previous and not self._previous["outside"]:
            self._explain_new_keys(self._previous)
            self._restore_kept_fits(self._previous)
        job_ids = {job: ids for job in jobs if (ids := self._list_ids_to_verify(job))}
        result = verify_fits(
            job_ids, self._index, self._store, self._pool, include_failures=not retry
        )
        self._coverage_messages += result.coverage_messages
        for job, mismatch in _find_affected_jobs(jobs, result.mismatches).items():
            if job.kept or job.id in self._index:
                self._assign_new_id(job)
                self._reasons[job].append(_describe_mismatch(mismatch))
        if keep_stored:
            self._keep_earlier_fits()

    def list_messages(self) -> list[str]:
        """Return a sentence for each estimator whose stored fits are recomputed or kept."""
        reasons, kept_counts = defaultdict[str, list[str]](list), dict[str, int]()
        for job in self._plan.jobs.values():
            if job.kept:
                kept_counts[job.name] = job.kept["verified"]
            elif job.id not in self._index:
                reasons[job.name] += self._reasons[job]
        return [
            *self._coverage_messages,
            *(
                f"Not keeping the stored fits of {k}: {text}."
                for k, text in self._rejections.items()
            ),
            *(
                f"Keeping the stored fits of {k}: {n} were reproduced."
                for k, n in kept_counts.items()
            ),
            *(
                f"Recomputing {name}: {format_list(dict.fromkeys(texts), 6)}. The earlier rows "
                "stay in the store."
                for name, texts in reasons.items()
                if texts
            ),
        ]

    def _read_inputs(self, job_ids: Iterable[str]) -> None:
        """Ask a worker, because a cluster's files and variables are not this machine's."""
        names = {name for job_id in job_ids for name in self._index[job_id].inputs}
        names = set(filter(is_readable_input, names)) - self._input_values.keys()
        specs = [
            x for job in self._plan.jobs.values() for x in (job.group.generator, job.estimator)
        ]
        targets = list(dict.fromkeys(spec.target for spec in specs))
        while names and not names <= self._input_values.keys():
            future = self._pool.submit(InputQuery(sorted(names), targets))
            self._input_values |= self._pool.get_result(future) or {}

    def _list_changed_inputs(self, job_id: str) -> list[str]:
        inputs = self._index[job_id].inputs
        current = {name: self._input_values.get(name, value) for name, value in inputs.items()}
        return [x for x in find_changed_inputs(inputs, current) if x not in self._written_files]

    def _select_id(self, job: Job) -> None:
        stored_ids = self._stored_ids[job.key]
        for job_id in stored_ids:
            if not self._list_changed_inputs(job_id):
                job.assign_id(job_id)
                return
        if stored_ids:
            self._assign_new_id(job)
            self._reasons[job] += [f"{x} changed" for x in self._list_changed_inputs(stored_ids[0])]

    def _assign_new_id(self, job: Job) -> None:
        # It is deterministic, so that shards that start together choose the same id.
        suffix = compute_digest(repr(sorted(self._stored_ids[job.key])))[:8]
        job.assign_id(f"{job.key}-{suffix}")

    def _explain_new_keys(self, previous: Manifest) -> None:
        entries = list_job_entries(previous)
        by_cell = {(repr(entry.cell["labels"]), entry.name): entry for entry in entries}
        by_name = {entry.name: entry for entry in reversed(entries)}
        for job in self._plan.jobs.values():
            after = self._entries[job.key]
            same_cell = by_cell.get((repr(after.cell["labels"]), after.name))
            if not self._stored_ids[job.key] and (before := same_cell or by_name.get(after.name)):
                changes = list_setting_changes(before, after) if same_cell else []
                changes += list_code_changes(before, after)
                self._reasons[job] += [f"{change} changed" for change in changes]

    def _restore_kept_fits(self, previous: Manifest) -> None:
        """Fits that the previous run kept stay kept, unless their inputs have changed again."""
        entries = [
            entry.estimator
            for entry in list_job_entries(previous)
            if "kept" in entry.estimator
            and set(entry.estimator["other_jobs"]) <= self._index.keys()
        ]
        self._read_inputs(job_id for entry in entries for job_id in entry["other_jobs"])
        for entry in entries:
            job = self._plan.jobs.get(get_job_key(entry["job"]))
            if job is None:
                continue
            if entry["kept"]["inputs"] != self._hash_inputs(entry["other_jobs"]):
                self._reasons[job].append("an input of the kept fits changed")
            elif entry["job"] == job.id or not {entry["job"], job.id} & self._index.keys():
                job.assign_id(entry["job"])
                job.kept_ids, job.kept = entry["other_jobs"], entry["kept"]

    def _hash_inputs(self, job_ids: Iterable[str]) -> str:
        names = sorted({name for job_id in job_ids for name in self._index[job_id].inputs})
        return compute_digest(repr([(name, self._input_values.get(name)) for name in names]))

    def _list_ids_to_verify(self, job: Job) -> list[str]:
        job_ids = [job_id for job_id in (job.id, *job.kept_ids) if job_id in self._index]
        if job.is_builtin and job_ids == [job.id]:
            # The key covers all of its code, so only fits from another processor need a check.
            stored = self._index[job.id]
            is_finished = len(set(stored.replications.tolist())) >= job.replication_count
            if is_finished and stored.inputs.keys() <= {FIRST_DATA_SET}:
                return []
        return job_ids

    def _keep_earlier_fits(self) -> None:
        candidates = self._find_earlier_entries()
        job_ids = {job: self._list_stored_ids(entry, job) for job, entry in candidates.items()}
        self._read_inputs(job_id for ids in job_ids.values() for job_id in ids)
        result = verify_fits(job_ids, self._index, self._store, self._pool, LARGE_SAMPLE)
        self._coverage_messages += result.coverage_messages
        rejected = _find_affected_jobs(candidates, result.mismatches)
        for job, entry in candidates.items():
            if job in rejected:
                self._rejections[job.name] = rejected[job].description
            elif not result.verified_counts[job.name]:
                self._rejections[job.name] = "none of them could be repeated"
            else:
                changes = list_code_changes(entry, self._entries[job.key])
                changes += self._list_changed_inputs(job_ids[job][0])
                changes += entry.estimator["kept"]["changes"] if "kept" in entry.estimator else []
                job.kept_ids = job_ids[job]
                job.kept = {
                    "changes": list(dict.fromkeys(changes)) or ["the environment"],
                    "verified": result.verified_counts[job.name],
                    "inputs": self._hash_inputs(job_ids[job]),
                }

    def _find_earlier_entries(self) -> dict[Job, JobEntry]:
        """Return for each job the entry of the same design with the most other stored rows."""
        jobs = {
            self._entries[job.key].describe_design(): job
            for job in self._plan.jobs.values()
            if not job.kept and self._count_rows([job.id]) < job.replication_count
        }
        best: dict[Job, tuple[int, JobEntry]] = {}
        for run in self._store.list_runs():
            for entry in list_job_entries(self._store.read_manifest(run)):
                if job := jobs.get(entry.describe_design()):
                    row_count = self._count_rows(self._list_stored_ids(entry, job))
                    if row_count >= best.get(job, (1,))[0]:
                        best[job] = row_count, entry
        return {job: entry for job, (_, entry) in best.items()}

    def _list_stored_ids(self, entry: JobEntry, job: Job) -> list[str]:
        return [
            job_id
            for job_id in list_jobs(entry.estimator)
            if job_id in self._index
            and job_id != job.id
            and MIXED not in self._index[job_id].inputs.values()
        ]

    def _count_rows(self, job_ids: Iterable[str]) -> int:
        return sum(len(self._index[x].replications) for x in job_ids if x in self._index)


def _find_affected_jobs(jobs: Iterable[Job], mismatches: list[Mismatch]) -> Mapping[Job, Mismatch]:
    """A mismatch affects its estimator in every cell, and every estimator if the data differ."""
    by_name = {x.job.name: x for x in reversed(mismatches)}
    by_generator = {x.job.group.generator.target: x for x in mismatches if x.is_data}
    return {
        job: mismatch
        for job in jobs
        if (mismatch := by_generator.get(job.group.generator.target) or by_name.get(job.name))
    }


def _describe_mismatch(mismatch: Mismatch) -> str:
    if mismatch.description.endswith(" changed"):
        return mismatch.description
    return f"something that it depends on changed ({mismatch.description})"
