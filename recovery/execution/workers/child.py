"""The functions that a worker process runs for its supervisor."""

import math
import mmap
import os
import signal
import subprocess
import sys
import threading
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from joblib.externals.loky import process_executor

from recovery.contracts import RecoveryError, StudyError
from recovery.execution.targets import format_traceback
from recovery.execution.tasks import Task, WorkerSetup
from recovery.execution.workers.batch_runner import BatchRunner
from recovery.execution.workers.deadline import DeadlineTracker

# A shell that kills this process group when the parent's end of a pipe closes. A thread could not
# do that during a fit that holds the interpreter lock.
_WATCHDOG_SCRIPT = "read -r _; kill -9 0"
_runner: BatchRunner


def initialise_process(parent_pipe: Connection, has_safe_path: bool) -> None:
    """Isolate this process, and end it when `parent_pipe` closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The main process saves, and then ends workers.
    if os.name == "posix":
        os.setsid()  # So that one signal also ends the processes that a fit starts.
        subprocess.Popen(["/bin/sh", "-c", _WATCHDOG_SCRIPT], stdin=parent_pipe.fileno())
    else:
        threading.Thread(target=_exit_with_parent, args=[parent_pipe], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    if not has_safe_path:  # It was set only for this interpreter's start.
        del os.environ["PYTHONSAFEPATH"]
    # loky would replace a worker whose memory grows, or else collect garbage every second.
    process_executor._MEMORY_LEAK_CHECK_DELAY = math.inf


def load_study(setup: WorkerSetup, activity_path: str, working_directory: Path | None) -> None:
    """Prepare to run `setup`, publishing to the shared memory in `activity_path`."""
    global _runner
    if working_directory:
        os.chdir(working_directory)
    with Path(activity_path).open("r+b") as file:
        deadlines = DeadlineTracker(mmap.mmap(file.fileno(), 0))
    try:
        _runner = BatchRunner(setup, deadlines)
    except Exception as error:
        raise StudyError(f"A worker cannot load the study.\n{format_traceback(error)}") from None


def run_task(task: Task) -> Any:
    """Return the result of `task`. Every error becomes a `StudyError`, which can be pickled."""
    try:
        return _runner.run_task(task)
    except RecoveryError as error:
        raise StudyError(str(error)) from None
    except Exception as error:
        raise StudyError(f"A worker failed.\n{format_traceback(error)}") from None


def _exit_with_parent(parent_pipe: Connection) -> None:
    try:
        parent_pipe.recv_bytes()
    finally:
        os._exit(1)
