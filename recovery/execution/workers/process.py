"""One supervised worker process. A fit that hangs or ends it becomes a row of the results."""

import mmap
import multiprocessing
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor
from joblib.externals.loky.backend.context import LokyContext

from recovery.contracts import StudyError
from recovery.execution.tasks import Batch, Task, TerminatedFit, WorkerSetup
from recovery.execution.workers import child
from recovery.execution.workers.deadline import (
    ACTIVITY_LAYOUT,
    DRAWING,
    IDLE,
    Activity,
    read_activity,
)

_THREAD_LIMITS = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"),
    *("VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS", "NUMEXPR_NUM_THREADS"),
)
# A fixed hash seed gives sets of strings the same order in every worker.
_ENVIRONMENT = dict.fromkeys(_THREAD_LIMITS, "1") | {"PYTHONHASHSEED": "0"}
#: How often a worker may die between fits before the run stops.
MAX_IDLE_DEATHS = 2
POLL_SECONDS, SHUTDOWN_SECONDS = 0.05, 2.0
# Nothing is written to this pipe, so it closes only when this process ends.
_PARENT_PIPE, _PARENT_PIPE_WRITER = multiprocessing.Pipe(duplex=False)
_spawn_lock = threading.Lock()


@contextmanager
def _set_safe_path() -> Iterator[bool]:
    """Set PYTHONSAFEPATH for the block, and yield whether it was already set.

    It keeps the user's modules from shadowing the standard library while a worker starts. The
    resource trackers need it too, and loky starts them with this process's environment.
    """
    was_set = bool(os.environ.get("PYTHONSAFEPATH"))
    if not was_set:
        os.environ["PYTHONSAFEPATH"] = "1"
    try:
        yield was_set
    finally:
        if not was_set:
            del os.environ["PYTHONSAFEPATH"]


class _RecordingContext(LokyContext):  # type: ignore[misc]
    """A loky context that exposes the process which its executor starts."""

    def Process(self, **options: Any) -> Any:
        self.process = LokyContext.Process(**options)
        return self.process


class WorkerProcess:
    """A loky executor with one worker, which is started on demand and replaced when it dies.

    One thread calls `run`, and any thread may call `close`.
    """

    def __init__(self, setup: WorkerSetup, working_directory: Path | None = None) -> None:
        self._setup, self._working_directory = setup, working_directory
        self._executor: Any = None
        self._lock, self._is_closed, self._generation = threading.Lock(), False, 0
        self._timed_out_activity: Activity | None = None

    def run(self, task: Task, generation: int) -> Any:
        """Return the result of `task`, from a process that ran no task of another `generation`."""
        if generation != self._generation:
            self._generation = generation
            self._stop(graceful=True)
        idle_death_count = 0
        while True:
            try:
                if self._executor is None:
                    self._start()
                return self._call(child.run_task, task)
            except BrokenExecutor:
                self._stop(graceful=False)
            activity = self._timed_out_activity or read_activity(self._memory)
            if isinstance(task, Batch) and activity.estimator_index >= 0:
                task = self._record_termination(task, activity)
                continue
            idle_death_count += 1
            if activity.estimator_index == IDLE and idle_death_count <= MAX_IDLE_DEATHS:
                continue
            context = "while it was starting"
            if isinstance(task, Batch) and activity.estimator_index == DRAWING:
                context = f"in replication {activity.replication} of {task.generator.target}"
            raise StudyError(
                f"A worker process {self._describe_exit()} {context}. Finished fits are saved. "
                "Correct the cause, and run again."
            )

    def close(self, graceful: bool = False) -> None:
        """End the process for good. With `graceful`, an idle worker runs its exit handlers."""
        with self._lock:
            self._is_closed = True
        self._stop(graceful)

    def _record_termination(self, batch: Batch, activity: Activity) -> Batch:
        seconds = time.monotonic() - activity.start_time
        fit = TerminatedFit("crashed", f"Its process {self._describe_exit()}.", seconds)
        if self._timed_out_activity:
            timeout = batch.estimators[activity.estimator_index].timeout
            fit = TerminatedFit("timeout", f"It took over {timeout:g} s.", seconds)
        key = activity.replication, activity.estimator_index
        return replace(batch, terminated_fits=batch.terminated_fits | {key: fit})

    def _start(self) -> None:
        try:
            with tempfile.NamedTemporaryFile(prefix="recovery-", delete=False) as file:
                file.write(ACTIVITY_LAYOUT.pack(*Activity()))
                file.flush()
                self._memory = mmap.mmap(file.fileno(), ACTIVITY_LAYOUT.size)
            try:
                self._timed_out_activity = None
                self._spawn()
                self._call(child.load_study, self._setup, file.name, self._working_directory)
            finally:
                with suppress(OSError):
                    Path(file.name).unlink()
        except OSError as error:
            raise StudyError(
                f"Cannot start a worker process: {error}. Free some memory and temporary space, or "
                "use fewer workers."
            ) from None

    def _spawn(self) -> None:
        with self._lock, _spawn_lock, _set_safe_path() as had_safe_path:
            if self._is_closed:
                raise StudyError("The run has ended.")
            executor = ProcessPoolExecutor(
                max_workers=1,
                context=(context := _RecordingContext()),
                initializer=child.initialise_process,
                initargs=(_PARENT_PIPE, had_safe_path),
                env=_ENVIRONMENT,
            )
            # A Dask worker is daemonic, and so may not have children. Ours cannot be orphaned.
            parent = multiprocessing.current_process()
            is_daemon, parent.daemon = parent.daemon, False
            try:
                executor.submit(int)  # loky starts its process on the first submission.
            finally:
                parent.daemon = is_daemon
            self._executor, self._process = executor, context.process

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with self._lock:
            if self._executor is None:
                raise StudyError("The run has ended.")
            future = self._executor.submit(function, *arguments)
        previous_activity = None
        while not wait([future], POLL_SECONDS).done:
            activity = read_activity(self._memory)
            # It must be read twice, because the worker may have been writing it.
            if activity == previous_activity and time.monotonic() > activity.deadline:
                self._timed_out_activity = activity
                self._kill()
            elif not self._process.is_alive():  # loky misses it while a forked child lives.
                self._kill()
            previous_activity = activity
        if self._timed_out_activity:  # The result can arrive just before the signal.
            raise BrokenExecutor
        try:
            return future.result()
        except StudyError as error:  # loky attaches the worker's frames, which add nothing.
            raise error from None

    def _stop(self, graceful: bool) -> None:
        with self._lock:
            executor, self._executor = self._executor, None
        if executor is None:
            return
        if graceful:
            executor.shutdown(wait=False)
            self._process.join(SHUTDOWN_SECONDS)
        self._kill()
        executor.shutdown()

    def _kill(self) -> None:
        with suppress(OSError):
            if hasattr(os, "killpg"):
                os.killpg(self._process.pid, signal.SIGKILL)
        if self._process.is_alive():
            with suppress(OSError):
                os.kill(self._process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))

    def _describe_exit(self) -> str:
        """Return how the process ended, as the predicate of a sentence."""
        if (code := self._process.exitcode or 0) >= 0:
            return f"exited with code {code}"
        hint = ", as when memory runs out" if code == -signal.SIGKILL else ""
        return f"was ended by signal {-code} ({signal.strsignal(-code)}{hint})"
