"""Locating a study's files, and declaring the inputs that a fit reads outside Python."""

import os
import sys
from pathlib import Path

from recovery.contracts import StudyError

#: The names of the audit events that the `record_input` functions raise.
INPUT_EVENT, INPUT_FILE_EVENT = "recovery.input", "recovery.input_file"
INPUT_VARIABLE_EVENT = "recovery.input_variable"
#: The directories of the running study, which are set while its code is loaded.
study_directories: list[str] = []


def find_study_file(name: str) -> Path:
    """Return the file `name` in the running study's directories, or else in the current one."""
    for directory in study_directories or ["."]:
        if Path(directory, name).is_file():
            return Path(directory, name)
    raise StudyError(f"There is no file {name!r} beside the study. Check the path.")


def record_input(name: str, value: str) -> None:
    """Record that the running fit depends on `name`, such as a version, which has `value`."""
    sys.audit(INPUT_EVENT, name, value)


def record_input_file(path: str | os.PathLike[str]) -> None:
    """Record that the running fit depends on the file `path`, which another process read."""
    sys.audit(INPUT_FILE_EVENT, os.fspath(path))


def record_input_variable(name: str) -> None:
    """Record that another process read the environment variable `name` for the running fit."""
    sys.audit(INPUT_VARIABLE_EVENT, name)
