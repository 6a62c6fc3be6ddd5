"""The Parquet files of a store: their schema, and conversion from records."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from recovery.contracts import STATUSES, USABLE_STATUSES, StudyError
from recovery.io.atomic import open_atomic
from recovery.storage.inputs import Inputs, merge_inputs
from recovery.storage.records import NUMBER_COLUMNS, Records

SCHEMA = pa.schema(
    {
        "job": pa.string(),
        "replication": pa.int32(),
        "run": pa.string(),
        "status": pa.string(),
        "message": pa.string(),
        "warnings": pa.string(),
        "seconds": pa.float64(),
        "figures": pa.map_(pa.string(), pa.float64()),
        "scores": pa.list_(
            pa.struct({"parameter": pa.string(), "measure": pa.string(), "value": pa.float64()})
        ),
        "parameter": pa.list_(pa.string()),
        **{name: pa.list_(pa.float64()) for name in NUMBER_COLUMNS},
        "inputs": pa.map_(pa.string(), pa.string()),
    }
)
#: Among the rows of one fit, the row with the lowest rank counts.
USABLE_RANK, FAILED_RANK, TERMINATED_RANK = range(3)
_RANKS = dict.fromkeys(STATUSES, FAILED_RANK) | dict.fromkeys(USABLE_STATUSES, USABLE_RANK)
_RANKS |= dict.fromkeys(("timeout", "crashed"), TERMINATED_RANK)


class DamagedFileError(StudyError):
    """A file of the store cannot be read."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} is damaged. Move it out of the store and run the study again, which "
            "recomputes its fits."
        )


def build_table(records: Records, run: str) -> pa.Table:
    """Return `records` in `SCHEMA`. The first row of each job has the job's inputs."""
    offsets = pa.array(np.cumsum([0, *records.parameter_counts]), pa.int32())
    numbers = np.array(records.numbers, float).reshape(-1, len(NUMBER_COLUMNS)).T
    flat = {"parameter": pa.array(records.parameter, pa.string())}
    flat |= dict(zip(NUMBER_COLUMNS, numbers, strict=True))
    inputs = {job: list(values.items()) for job, values in records.inputs.items()}
    columns = vars(records) | {
        "run": [run] * len(records.job),
        "inputs": [inputs.pop(job, None) for job in records.job],
    }
    columns |= {name: pa.ListArray.from_arrays(offsets, values) for name, values in flat.items()}
    return pa.table({name: columns[name] for name in SCHEMA.names}, schema=SCHEMA)


def write_fit_file(table: pa.Table, path: Path) -> None:
    """Write `table` to `path` atomically, with checksums."""
    with open_atomic(path) as file:
        pq.write_table(table, file, write_page_checksum=True)


def read_fit_file(path: Path, columns: Sequence[str] = SCHEMA.names) -> pa.Table:
    """Return `columns` of the file `path`. A file of format 1 has no inputs."""
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            table = file.read(list(columns), use_threads=False)
        if "inputs" in columns and "inputs" not in table.column_names:
            table = table.append_column("inputs", pa.nulls(len(table), SCHEMA.field("inputs").type))
        return table.select(columns).cast(pa.schema(map(SCHEMA.field, columns)))
    except FileNotFoundError:
        raise
    except pa.ArrowException, OSError, ValueError, KeyError:
        raise DamagedFileError(path) from None


def rank_statuses(statuses: pa.ChunkedArray) -> NDArray[np.int8]:
    """Return the rank of each of `statuses`."""
    indices = pc.index_in(statuses, pa.array(list(_RANKS))).to_numpy()
    return np.array(list(_RANKS.values()), np.int8)[indices]


def order_by_precedence(statuses: pa.ChunkedArray) -> NDArray[np.intp]:
    """Return the row indices by rank: usable rows oldest first, and others newest first."""
    ranks, rows = rank_statuses(statuses), np.arange(len(statuses))
    return np.lexsort([np.where(ranks == USABLE_RANK, rows, -rows), ranks]) if ranks.any() else rows


def collect_inputs(jobs: pa.ChunkedArray, inputs: pa.ChunkedArray) -> dict[str, Inputs]:
    """Return the inputs of each job, from the columns `jobs` and `inputs`."""
    merged: dict[str, Inputs] = {}
    for job, pairs in _iterate_valid_rows(jobs, inputs):
        merge_inputs(merged.setdefault(job, {}), dict(pairs))
    return merged


def _iterate_valid_rows(keys: pa.ChunkedArray, values: pa.ChunkedArray) -> Iterator[Any]:
    is_valid = values.is_valid()
    return zip(keys.filter(is_valid).to_pylist(), values.filter(is_valid).to_pylist(), strict=True)
