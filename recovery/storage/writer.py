"""Saving fits during a run, and compacting the run's files."""

import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Self

import pyarrow as pa

from recovery.contracts import StudyError
from recovery.storage.fit_files import build_table, read_fit_file, write_fit_file
from recovery.storage.records import Records

SAVE_INTERVAL_SECONDS = 2.0
# Without this limit, memory would grow with the speed and number of the workers.
MAX_UNSAVED_ESTIMATES = 100_000
#: Files smaller than `FULL_FILE_BYTES` are compacted when there are `MAX_SMALL_FILES` of them.
MAX_SMALL_FILES, FULL_FILE_BYTES = 30, 4 << 20


class Writer:
    """Saves the fits of `run` to `directory` every few seconds, and on leaving `with`."""

    def __init__(self, directory: Path, run: str) -> None:
        self._directory, self._run = directory, run
        self._unsaved: list[Records] = []
        self._last_save_time = time.monotonic()
        self._small_files: dict[Path, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._save()
        self._compact()

    def add(self, records: Records) -> None:
        """Buffer `records`, and save the buffer if it is full or due."""
        if records.job:
            self._unsaved.append(records)
        is_full = sum(len(batch.parameter) for batch in self._unsaved) >= MAX_UNSAVED_ESTIMATES
        if is_full or time.monotonic() - self._last_save_time >= SAVE_INTERVAL_SECONDS:
            self._save()
            sizes = self._small_files.values()
            if len(sizes) >= MAX_SMALL_FILES or sum(sizes) >= 2 * FULL_FILE_BYTES:
                self._compact()

    def _save(self) -> None:
        if not self._unsaved:
            return
        records = Records()
        for batch in self._unsaved:
            records.extend(batch)
        self._write(build_table(records, self._run))
        self._unsaved, self._last_save_time = [], time.monotonic()

    def _write(self, table: pa.Table) -> None:
        path = self._directory / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.parquet"
        write_fit_file(table, path)
        if (size := path.stat().st_size) < FULL_FILE_BYTES:
            self._small_files[path] = size

    def _compact(self) -> None:
        """Replace this writer's small files with one.

        They are deleted only after it is on disk. A crash in between leaves duplicate rows, which
        count once.
        """
        if len(self._small_files) < 2:
            return
        paths, self._small_files = list(self._small_files), {}
        with suppress(StudyError, OSError):  # On a full disk the small files remain valid.
            self._write(pa.concat_tables(map(read_fit_file, paths)))
            for path in paths:
                path.unlink()
