"""The interface of a pool of workers, and the pool of local processes."""

import os
import queue
from abc import ABC, abstractmethod
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

lazy from joblib import cpu_count

from recovery.execution.tasks import Task, WorkerSetup
lazy from recovery.execution.workers.process import WorkerProcess


class WorkerPool(ABC):
    """Runs tasks in supervised processes."""

    _generation = 0

    def restart_processes(self) -> None:
        """Run later tasks in processes that have run no earlier task."""
        self._generation += 1

    @abstractmethod
    def get_queue_capacity(self) -> int:
        """Return how many tasks should be submitted and unfinished at a time."""

    @abstractmethod
    def submit(self, task: Task) -> Future[Any]:
        """Start `task`."""

    def get_result(self, future: Future[Any]) -> Any:
        """Return the result of `future`, or None if its task was lost."""
        return future.result()

    @abstractmethod
    def close(self) -> None:
        """Cancel unfinished tasks, and end the processes."""


class LocalPool(WorkerPool):
    """Up to `worker_count` processes. A later run, whose code can differ, starts its own."""

    def __init__(self, setup: WorkerSetup, worker_count: int | None) -> None:
        self._setup, self._worker_count = setup, worker_count
        self._threads: ThreadPoolExecutor | None = None
        self._workers: list[WorkerProcess] = []
        self._idle_workers = queue.LifoQueue[Any]()

    def get_queue_capacity(self) -> int:
        self._start()
        return 2 * len(self._workers)

    def submit(self, task: Task) -> Future[Any]:
        return self._start().submit(self._run, task, self._generation)

    def close(self) -> None:
        if self._threads is None:
            return
        self._threads.shutdown(wait=False, cancel_futures=True)
        is_idle = self._idle_workers.qsize() == len(self._workers)
        with ThreadPoolExecutor(len(self._workers)) as threads:
            list(threads.map(lambda worker: worker.close(graceful=is_idle), self._workers))

    def _start(self) -> ThreadPoolExecutor:
        """Import joblib only when there is work, which keeps the rerun of a finished study fast."""
        if self._threads is None:
            count = self._worker_count or get_default_worker_count()
            self._workers = [WorkerProcess(self._setup) for _ in range(count)]
            for worker in self._workers:
                self._idle_workers.put(worker)
            self._threads = ThreadPoolExecutor(count)
        return self._threads

    def _run(self, task: Task, generation: int) -> Any:
        worker = self._idle_workers.get()
        try:
            return worker.run(task, generation)
        finally:
            self._idle_workers.put(worker)


def get_default_worker_count() -> int:
    """Return the number of CPUs that Slurm has allocated, or else the number available."""
    allocation = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return int(allocation) if allocation.isdecimal() and int(allocation) else cpu_count()
