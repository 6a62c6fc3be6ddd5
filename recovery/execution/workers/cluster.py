"""A pool on a Dask cluster. Each Dask thread supervises one worker process, as a local run does."""

import time
import uuid
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from recovery.contracts import RecoveryError, StudyError
from recovery.execution.plan import Plan
from recovery.execution.progress import log
from recovery.execution.provenance.libraries import describe_environment
from recovery.execution.tasks import Task
from recovery.execution.workers.pool import WorkerPool
from recovery.execution.workers.remote import StudyBundle, close_workspace, run_remotely

# Dask abandons a task after it has lost three workers. This many such tasks stop the run.
MAX_LOST_TASKS = 20
# An adaptive cluster requests one thread for every 5 s of queued work, and a batch takes 0.25 s.
QUEUED_BATCHES_PER_THREAD, MAX_SURPLUS_BATCHES = 60, 2000
_SCHEDULER_LOST = "The Dask scheduler is unreachable. Finished fits are saved; run again to resume."


class ClusterPool(WorkerPool):
    """Runs the tasks of `plan` on `cluster`: a scheduler's address, a cluster or a client."""

    def __init__(self, plan: Plan, cluster: Any) -> None:
        try:
            import distributed
        except ImportError:
            raise StudyError("A cluster needs Dask. Install 'recovery[cluster]'.") from None
        self._owns_client = not isinstance(cluster, distributed.Client)
        try:
            self._client = cluster
            if self._owns_client:
                self._client = distributed.Client(cluster, timeout=10, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise StudyError(f"Cannot reach a Dask scheduler at {cluster}: {error}") from None
        self._run_id, self._lost_task_count = uuid.uuid4().hex, 0
        self._executor = self._client.get_executor(pure=False)
        # As a task's result, the bundle is recomputed if the workers that hold it die.
        bundle = _create_bundle(plan, self._run_id)
        self._bundle = self._client.submit(_get_bundle, bundle, pure=False)
        self._thread_count, self._last_count_time = 1, -1.0

    def get_queue_capacity(self) -> int:
        if time.monotonic() - self._last_count_time > 2:
            try:
                thread_count = sum(self._client.nthreads().values())
            except OSError:
                raise StudyError(_SCHEDULER_LOST) from None
            if not thread_count and self._last_count_time < 0:
                log("Waiting for workers to join the cluster.")
            self._thread_count, self._last_count_time = max(thread_count, 1), time.monotonic()
        surplus = min(QUEUED_BATCHES_PER_THREAD * self._thread_count, MAX_SURPLUS_BATCHES)
        return 2 * self._thread_count + surplus

    def submit(self, task: Task) -> Future[Any]:
        return self._executor.submit(run_remotely, self._bundle, task, self._generation)

    def get_result(self, future: Future[Any]) -> Any:
        from distributed import KilledWorker

        try:
            return future.result()
        except RecoveryError:
            raise
        except KilledWorker:
            self._lost_task_count += 1
            if self._lost_task_count <= MAX_LOST_TASKS:
                return None
            raise StudyError(
                f"Dask's workers died during {self._lost_task_count} batches. Check that they have "
                "this version of recovery, and read their logs. Finished fits are saved."
            ) from None
        except CancelledError:
            raise StudyError(_SCHEDULER_LOST) from None
        except Exception as error:
            raise StudyError(
                f"The cluster cannot run a batch: {error!r}. Install this version of recovery on "
                "its scheduler and its workers."
            ) from None

    def close(self) -> None:
        with suppress(Exception):  # The scheduler may be unreachable, and the fits are saved.
            self._executor.shutdown(wait=False)
            if self._client.status == "running":
                self._client.run(close_workspace, self._run_id, on_error="ignore")
        if self._owns_client:
            self._client.close()


def _create_bundle(plan: Plan, run_id: str) -> StudyBundle:
    code = plan.user_code
    return StudyBundle(
        run_id=run_id,
        files=code.sources | {str(path): path.read_bytes() for path in plan.files},
        directories=code.directories + sorted(code.roots),
        working_directory=str(Path.cwd()),
        main_targets=plan.setup.main_targets,
        libraries=plan.libraries,
        environment=describe_environment(plan.libraries),
    )


def _get_bundle(bundle: StudyBundle) -> StudyBundle:
    return bundle
