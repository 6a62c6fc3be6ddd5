"""The part of a run on a Dask worker: a copy of the user's files, and processes that use it."""

import socket
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from recovery.contracts import StudyError
from recovery.contracts.validation import format_list
from recovery.execution.provenance.libraries import describe_environment
from recovery.execution.provenance.user_code import UserCode
from recovery.execution.tasks import Task, WorkerSetup
from recovery.execution.workers.process import WorkerProcess

# A run that sends no task for this long may have been killed, so its processes are ended.
IDLE_TIMEOUT_SECONDS = 300.0


@dataclass(frozen=True, kw_only=True)
class StudyBundle:
    """All that a run needs from the user's machine. `files` has contents by their paths there."""

    run_id: str
    files: dict[str, bytes]
    directories: list[str]
    working_directory: str
    main_targets: bytes
    libraries: set[str]
    environment: dict[str, str]


class _RemoteWorkspace:
    """A temporary copy of `bundle`, in which paths keep their positions relative to each other."""

    def __init__(self, bundle: StudyBundle) -> None:
        actual = describe_environment(bundle.libraries)
        if mismatches := [
            f"{name} {actual.get(name)}, not {expected}"
            for name, expected in bundle.environment.items()
            if actual.get(name) != expected
        ]:
            raise StudyError(
                f"A worker on {socket.gethostname()} has {format_list(mismatches)}. Install the "
                "same versions on every machine."
            )
        self._root = tempfile.TemporaryDirectory(prefix="recovery-")
        for path, content in bundle.files.items():
            self._map_path(path).parent.mkdir(parents=True, exist_ok=True)
            self._map_path(path).write_bytes(content)
        for directory in (bundle.working_directory, *bundle.directories):
            self._map_path(directory).mkdir(parents=True, exist_ok=True)
        self._working_directory = self._map_path(bundle.working_directory)
        user_code = UserCode(list(map(self._map_path, bundle.directories)))
        user_code.sources = {
            str(self._map_path(path)): content
            for path, content in bundle.files.items()
            if path.endswith(".py")
        }
        self._setup = WorkerSetup(user_code, bundle.main_targets)
        self.workers: list[WorkerProcess] = []
        self.idle_workers: list[WorkerProcess] = []
        self.idle_timer: threading.Timer | None = None

    @property
    def is_idle(self) -> bool:
        return len(self.idle_workers) == len(self.workers)

    def acquire_worker(self) -> WorkerProcess:
        if self.idle_timer:
            self.idle_timer.cancel()
        if not self.idle_workers:
            self.workers.append(WorkerProcess(self._setup, self._working_directory))
            return self.workers[-1]
        return self.idle_workers.pop()

    def close(self) -> None:
        if self.idle_timer:
            self.idle_timer.cancel()
        for worker in self.workers:
            worker.close()
        self._root.cleanup()

    def _map_path(self, path: str) -> Path:
        # A Windows path accepts both kinds of separator.
        return Path(self._root.name, *PureWindowsPath(path).parts[1:])


_workspaces: dict[str, _RemoteWorkspace] = {}
_lock = threading.Lock()


def run_remotely(bundle: StudyBundle, task: Task, generation: int) -> Any:
    """Return the result of `task`, from a process of `generation` in the workspace of `bundle`."""
    with _lock:
        if bundle.run_id not in _workspaces:
            _workspaces[bundle.run_id] = _RemoteWorkspace(bundle)
        workspace = _workspaces[bundle.run_id]
        worker = workspace.acquire_worker()
    try:
        return worker.run(task, generation)
    finally:
        with _lock:
            workspace.idle_workers.append(worker)
            if workspace.is_idle:
                timer = threading.Timer(
                    IDLE_TIMEOUT_SECONDS, close_workspace, [bundle.run_id, True]
                )
                workspace.idle_timer, timer.daemon = timer, True
                timer.start()


def close_workspace(run_id: str, only_if_idle: bool = False) -> None:
    """End the processes of the run `run_id` on this Dask worker, and delete its files."""
    with _lock:
        workspace = _workspaces.get(run_id)
        if workspace and (workspace.is_idle or not only_if_idle):
            _workspaces.pop(run_id).close()
