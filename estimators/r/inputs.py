"""What an R process has depended on, as reported by inputs.R."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from recovery.contracts.inputs import record_input, record_input_file, record_input_variable


class SessionInputs:
    """The inputs accumulate, because R can keep what it read for later fits."""

    def __init__(self, script_directory: Path) -> None:
        self._working_directory = Path.cwd()
        self._values = {"R adapter": _compute_script_digest(script_directory)}
        self._file_signatures: dict[str, tuple[int, ...] | None] = {}
        self._variables: dict[str, str | None] = {}

    def add(
        self, values: Mapping[str, str], paths: Iterable[str], variables: Iterable[str]
    ) -> None:
        self._values |= values
        self._file_signatures |= {path: _get_signature(path) for path in paths}
        self._variables |= {name: os.environ.get(name) for name in variables}

    def record(self) -> None:
        for name, value in self._values.items():
            record_input(name, value)
        for path in self._file_signatures:
            record_input_file(path)
        for name in self._variables:
            record_input_variable(name)

    def has_changed(self) -> bool:
        """Test whether a new R process would see other inputs than this one did."""
        return (
            Path.cwd() != self._working_directory
            or any(os.environ.get(name) != value for name, value in self._variables.items())
            or any(_get_signature(path) != old for path, old in self._file_signatures.items())
        )


def _get_signature(path: str) -> tuple[int, ...] | None:
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@cache
def _compute_script_digest(directory: Path) -> str:
    source = b"".join(path.read_bytes() for path in sorted(directory.glob("*.R")))
    return hashlib.sha256(source).hexdigest()[:12]
