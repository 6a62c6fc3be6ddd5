"""The store: JSON manifests and Parquet files under `<directory>/store`.

A manifest in `runs/` describes each run and names its jobs. A file in `fits/` has one row for each
finished fit. Files are written atomically, and no row is ever changed or removed.
"""

import json
import uuid
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recovery.contracts import StudyError
from recovery.io.atomic import open_atomic
from recovery.storage.fit_files import (
    SCHEMA,
    DamagedFileError,
    collect_inputs,
    rank_statuses,
    read_fit_file,
    write_fit_file,
)
from recovery.storage.inputs import Inputs
from recovery.storage.manifest import FORMAT, EstimatorEntry, Manifest, list_jobs, parse_manifest
from recovery.storage.writer import Writer


class StoredJob(NamedTuple):
    """A job's stored rows: their `replications`, the `ranks` of their statuses, and their inputs.

    `last_row` orders the jobs by when they were last computed.
    """

    replications: NDArray[np.int32]
    ranks: NDArray[np.int8]
    median_seconds: float
    inputs: Inputs
    last_row: int


class Store:
    """The store in the output directory `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        root = directory.absolute() / "store"  # The working directory can change before a read.
        self._runs, self._fits = root / "runs", root / "fits"
        self.measure_directory = root / "measures"

    def list_runs(self) -> list[str]:
        """Return the names of the runs, oldest first."""
        return sorted(path.stem for path in self._runs.glob("[0-9]*.json"))

    def read_manifest(self, run: int | str) -> Manifest:
        """Return the manifest of `run`, which is a name or an index."""
        path = self._runs / f"{run if isinstance(run, str) else self.list_runs()[run]}.json"
        try:
            content = json.loads(path.read_text(encoding="utf-8"))
            if content["format"] <= FORMAT:
                return parse_manifest(content)
        except ValueError, KeyError, TypeError:
            raise DamagedFileError(path) from None
        raise StudyError(
            f"{self.directory} was written in format {content['format']}, and this version of "
            f"recovery reads up to {FORMAT}. Upgrade recovery, or use another directory."
        )

    def read_latest_manifest(self) -> Manifest | None:
        """Return the manifest of the latest run, or None for an empty store."""
        return self.read_manifest(-1) if self.list_runs() else None

    def add_run(self, manifest: Manifest) -> str:
        """Record the run `manifest` and return its name. Repeating the latest run adds nothing."""
        latest = self.read_latest_manifest()
        if latest and _serialise_plan(latest) == _serialise_plan(manifest):
            return latest["run"]
        number = int(latest["run"].partition("-")[0]) + 1 if latest else 1
        name = f"{number:06}-{uuid.uuid4().hex[:8]}"
        started = datetime.now(UTC).isoformat(timespec="seconds")
        text = json.dumps(manifest | {"format": FORMAT, "run": name, "started": started}, indent=1)
        with open_atomic(self._runs / f"{name}.json") as file:
            file.write(text.encode())
        return name

    def read_index(self) -> dict[str, StoredJob]:
        """Return what is stored for each job."""
        table = self._read(["job", "replication", "status", "seconds", "inputs"])
        inputs = collect_inputs(table["job"], table["inputs"])
        table = table.select(["job", "replication", "seconds"]).append_column(
            "rank", pa.array(rank_statuses(table["status"]))
        )
        groups = (
            table.append_column("row", pa.arange(0, len(table)))
            .group_by("job", use_threads=False)
            .aggregate(
                [
                    ("replication", "list"),
                    ("rank", "list"),
                    ("seconds", "approximate_median"),
                    ("row", "max"),
                ]
            )
        )
        return {
            job.as_py(): StoredJob(
                replications=replications.values.to_numpy(),
                ranks=ranks.values.to_numpy(),
                median_seconds=seconds.as_py() or 0.0,
                inputs=inputs.get(job.as_py(), {}),
                last_row=row.as_py(),
            )
            for job, replications, ranks, seconds, row in zip(*groups.columns, strict=True)
        }

    def has_complete_run(self) -> bool:
        """Return whether every planned fit of some run is stored."""
        index = self.read_index()

        def is_complete(entry: EstimatorEntry, count: int) -> bool:
            stored = [index[job].replications for job in list_jobs(entry) if job in index]
            return bool(stored) and bool(np.isin(np.arange(1, count + 1), np.hstack(stored)).all())

        return any(
            all(
                is_complete(entry, cell["replications"])
                for cell in self.read_manifest(run)["cells"]
                for entry in cell["estimators"].values()
            )
            for run in reversed(self.list_runs())
        )

    def read_fits(
        self, jobs: Collection[str], replications: Collection[int] | None = None
    ) -> pa.Table:
        """Return the rows of `jobs`, oldest first, for `replications` or else for all."""
        job_array = pa.array(list(jobs), pa.string())

        def filter_rows(table: pa.Table) -> pa.Table:
            is_selected = pc.is_in(table["job"], job_array)
            if replications is not None:
                numbers = pa.array(list(replications), pa.int32())
                is_selected = pc.and_(is_selected, pc.is_in(table["replication"], numbers))
            return table.filter(is_selected)

        return self._read(SCHEMA.names, filter_rows)

    def copy_fits_from(self, other: Store, job_ids: Mapping[str, str]) -> None:
        """Copy the rows of `other` whose jobs are keys of `job_ids`, under its values.

        File names are unique across stores, so repeating a copy adds nothing.
        """
        old_ids, new_ids = (pa.array(list(x), pa.string()) for x in (job_ids, job_ids.values()))
        suffix = f"{zlib.crc32(repr(sorted(job_ids.items())).encode()):08x}"

        def copy_file(path: Path) -> None:
            if not (copy_path := self._fits / f"{path.stem}-{suffix}.parquet").exists():
                table = read_fit_file(path)
                table = table.set_column(0, "job", new_ids.take(pc.index_in(table["job"], old_ids)))
                if len(table := table.filter(table["job"].is_valid())):
                    write_fit_file(table, copy_path)

        other._map_files(copy_file)

    def open_writer(self, run: str) -> Writer:
        """Return a writer for the fits of `run`."""
        return Writer(self._fits, run)

    def _read(
        self,
        columns: Sequence[str],
        filter_rows: Callable[[pa.Table], pa.Table] = lambda table: table,
    ) -> pa.Table:
        tables = self._map_files(lambda path: filter_rows(read_fit_file(path, columns)))
        return pa.concat_tables([SCHEMA.empty_table().select(columns), *tables])

    def _map_files[Result](self, function: Callable[[Path], Result]) -> list[Result]:
        """Apply `function` to each file of fits, oldest first.

        A concurrent run can compact files after they are listed, so the listing is repeated until
        it shows no new file in place of a deleted one.
        """
        results: dict[Path, Result] = {}
        paths = self._list_files()
        while True:
            for path in paths - results.keys():
                with suppress(FileNotFoundError):
                    results[path] = function(path)
            previous_paths, paths = paths, self._list_files()
            if previous_paths <= paths:
                if unreadable_paths := previous_paths - results.keys():
                    raise DamagedFileError(min(unreadable_paths))
                return [results[path] for path in sorted(previous_paths)]

    def _list_files(self) -> set[Path]:
        return set(self._fits.glob("[0-9]*.parquet"))


class StoreSnapshot(Store):
    """The fits that `directory` has now, for results that are read after later runs."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._initial_runs, self._initial_files = set(self.list_runs()), super()._list_files()

    def _list_files(self) -> set[Path]:
        files = super()._list_files()
        if self._initial_files <= files:
            return self._initial_files
        if not (files and self._initial_runs <= set(self.list_runs())):
            raise StudyError(
                f"{self._fits.parent} was moved or deleted before its results were read. Open "
                "the directory that has them with recovery.load."
            )
        return files  # A concurrent run has compacted its files.


def _serialise_plan(manifest: Manifest) -> str:
    return json.dumps({k: v for k, v in sorted(manifest.items()) if k not in ("run", "started")})
