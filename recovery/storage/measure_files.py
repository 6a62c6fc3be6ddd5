"""The stored values of the user's measures, so that reading them runs none of the user's code."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from recovery.storage.fit_files import DamagedFileError, write_fit_file


def write_measure_file(table: pd.DataFrame, path: Path) -> None:
    """Write `table` to `path` atomically."""
    write_fit_file(pa.Table.from_pandas(table, preserve_index=False), path)


def read_measure_file(path: Path) -> pd.DataFrame | None:
    """Return the table in `path`, or None if there is no such file."""
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            return file.read(use_threads=False).to_pandas()
    except FileNotFoundError:
        return None
    except pa.ArrowException, OSError:
        raise DamagedFileError(path) from None
