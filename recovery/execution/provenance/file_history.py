"""Distinguishing the files that fits read from the files that they write."""

import sys
import time
from pathlib import Path

from recovery.execution.provenance.libraries import FileStatus, compute_file_digest, get_file_status
from recovery.storage.inputs import CREATED, WRITTEN

# A file's timestamps can lag the clock by one tick.
_CLOCK_TICK_NANOSECONDS = 20_000_000


class FileHistory:
    """What this process has observed of each file. All paths are absolute."""

    def __init__(self) -> None:
        self._newly_written_files: list[Path] = []
        self._written_files: set[Path] = set()
        self._unmodified_files: set[Path] = set()
        #: Whether each tested file existed at its last test or write. None if it was overwritten.
        self._tested_files: dict[Path, bool | None] = {}
        self._first_statuses: dict[Path, FileStatus | None] = {}
        self._batch_start_time = 0

    def start_batch(self) -> None:
        """Discard the history of deleted temporary files, and record the time."""
        self._batch_start_time = time.time_ns()
        for path in self._newly_written_files:
            if not get_file_status(path):
                self._written_files.discard(path)
                self._tested_files.pop(path, None)
        self._newly_written_files, self._first_statuses = [], {}

    def record_access(self, path: Path) -> None:
        """Record the status of `path`, if this is its first access in the batch."""
        if path not in self._first_statuses:
            self._first_statuses[path] = get_file_status(path)

    def record_existence_test(self, path: Path, exists: bool) -> None:
        """Record that a fit tested whether `path` `exists`."""
        if self._tested_files.get(path, True) is not None:
            self._tested_files[path] = exists

    def record_write(self, path: Path, is_append: bool = False) -> None:
        """Record that `path` is opened for writing, or is the target of a rename."""
        self._newly_written_files.append(path)
        self._written_files.add(path)
        is_creation = self._tested_files.get(path) is False and not is_append
        self._tested_files[path] = True if is_creation else None

    def read_value(self, path: Path) -> str | None:
        """Return the value of `path` at the end of a batch, or None for a temporary file."""
        status = get_file_status(path)
        if path not in self._unmodified_files:
            # Another process's output, such as a program's, is recognised by its time.
            age = status.change_time - self._batch_start_time if status else -sys.maxsize
            is_new = -_CLOCK_TICK_NANOSECONDS <= age <= time.time_ns() - self._batch_start_time
            if is_new or status != self._first_statuses.get(path, status):
                self._written_files.add(path)
        if path not in self._written_files:
            self._unmodified_files.add(path)
            return compute_file_digest(path)
        if status is None:
            return None
        is_created = self._tested_files.get(path) is not None
        return CREATED + compute_file_digest(path) if is_created else WRITTEN
