"""Observing the files, variables, programs and libraries that user code reads while it runs.

An input's name is its kind and its key, as in "the file data.csv".
"""

import os
import shlex
import shutil
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import wraps
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from types import FrameType
from typing import Any

from recovery.contracts.inputs import INPUT_EVENT, INPUT_FILE_EVENT, INPUT_VARIABLE_EVENT
from recovery.execution.provenance.attribution import FunctionInputs
from recovery.execution.provenance.file_history import FileHistory
from recovery.execution.provenance.libraries import (
    BUILTIN_PACKAGES,
    compute_digest,
    compute_file_digest,
    get_file_status,
    identify_library,
)
from recovery.execution.provenance.shell_scripts import (
    SHELLS,
    ShellReferences,
    parse_shell_code,
    parse_shell_script,
)
from recovery.execution.provenance.user_code import (
    LIBRARY_DIRECTORIES,
    UserCode,
    is_user_file,
    is_user_module,
)
from recovery.storage.inputs import MISSING, Inputs

FILE, STUDY_FILE, VARIABLE = "the file ", "the study's file ", "the environment variable "
PROGRAM, LIBRARY = "the program ", "the library "
#: Variables that differ between sessions, jobs and machines, and only locate resources.
IGNORED_VARIABLES = frozenset(
    ("HOME", "HOSTNAME", "PATH", "PWD", "SCRATCH", "TEMP", "TMP", "TMPDIR", "USER")
) | {"LD_LIBRARY_PATH", "LOGNAME", "OLDPWD", "SHELL", "SHLVL", "TERM"}
IGNORED_VARIABLE_PREFIXES = ("SLURM_", "PBS_", "LSB_", "SGE_", "CUDA_VISIBLE_")
_SYSTEM_DIRECTORIES = ("/dev/", "/proc/", "/sys/", "/etc/", "/usr/share/")
_CACHE_SUFFIXES = (".pyc", ".nbc", ".nbi")
_WRITE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# The modules through which a caller reaches `os.environ.__getitem__` or `os.path.exists`.
_WRAPPER_MODULES = ("os", "collections.abc", "_collections_abc", "posixpath", "ntpath", "pathlib")


def name_file(path: str, study_directories: Iterable[str]) -> str:
    """Return the input name of `path`. It stays valid if `study_directories` are moved."""
    path = os.path.normpath(path)
    for directory in study_directories:
        if path.startswith(directory + os.sep):
            return STUDY_FILE + path.removeprefix(directory + os.sep)
    return FILE + path


def is_readable_input(name: str) -> bool:
    """Return whether the value of the input `name` can be read without running a fit."""
    return name.startswith((FILE, STUDY_FILE, VARIABLE, PROGRAM, LIBRARY))


def locate_file(name: str, study_directories: Collection[str]) -> Path | None:
    """Return the path of the input `name`, or None if it is not a file."""
    if name.startswith(STUDY_FILE):
        paths = [Path(directory, name.removeprefix(STUDY_FILE)) for directory in study_directories]
        return next((path for path in paths if get_file_status(path)), paths[0])
    return _make_absolute(name.removeprefix(FILE)) if name.startswith(FILE) else None


class InputTracker:
    """Adds to `observed`, unless it is None, the name of each input that this process reads.

    Environment variables and tests for a file's existence count in the user's code, and in the
    package of `target`. Copying the environment counts as reading `named_variables`.
    """

    def __init__(self, user_code: UserCode) -> None:
        self.observed: set[str] | None = None
        self.target = ""
        self.named_variables: Collection[str] = ()
        self.function_inputs = FunctionInputs()
        #: Shared libraries that were loaded on import, and that any later call can use.
        self.shared_inputs: set[str] = set()
        self._directories, self._fingerprinted_files = user_code.directories, set(user_code.sources)
        self._working_directory, self._initial_modules = Path.cwd(), set(sys.modules)
        # A later value of a variable in this process is the user's code's own assignment.
        self._initial_environment = dict(os.environ)
        self._values: Inputs = {}
        self._files = FileHistory()
        self._iterated_variables: set[str] = set()
        packages = ["recovery", *(f"recovery.{name}" for name in (*BUILTIN_PACKAGES, "configs"))]
        roots = [
            x
            for spec in map(find_spec, packages)
            if spec
            for x in spec.submodule_search_locations or ()
        ]
        self._ignored_directories = (
            *_SYSTEM_DIRECTORIES,
            *(os.path.normpath(root) + os.sep for root in (*roots, *LIBRARY_DIRECTORIES)),
        )

    def install(self) -> None:
        """Observe this process for the rest of its life."""
        tracker = self
        handlers: dict[str, Callable[..., None]] = {
            "open": self._handle_open,
            "os.rename": lambda _, path, *__: self._record_written_file(path),
            "sqlite3.connect": self._record_existing_file,
            "subprocess.Popen": self._handle_process,
            "os.posix_spawn": self._handle_process,
            "os.system": lambda command: self._handle_process(None, [command]),
            INPUT_EVENT: self._record_value,
            INPUT_FILE_EVENT: self._record_file,
            INPUT_VARIABLE_EVENT: self._record_variable,
        }

        def handle_event(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                if tracker.observed is not None or event == "open":  # An import can open a log.
                    with suppress(OSError, ValueError, TypeError):  # The call itself reports it.
                        handlers[event](*arguments)
            elif event == "ctypes.dlopen" and isinstance(path := arguments[0], str):
                tracker._record_shared_library(path)

        class TrackedEnviron(type(os.environ)):  # type: ignore[misc]
            def __getitem__(self, key: str) -> str:
                if tracker.observed is not None:
                    tracker._handle_variable(key, sys._getframe(1))
                return super().__getitem__(key)

            def __iter__(self) -> Iterator[str]:
                # Copying the environment, as for a subprocess, reads each variable once.
                tracker._iterated_variables = set(super().__iter__())
                for name in tracker.named_variables if tracker.observed is not None else ():
                    tracker._record_variable(f"{name}*" if name.endswith("_") else name)
                return super().__iter__()

        def track_test(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
            @wraps(test)
            def tracked_test(path: Any) -> bool:
                exists = test(path)
                if tracker.observed is not None and tracker._is_user_frame(sys._getframe(1)):
                    with suppress(OSError, ValueError, TypeError):
                        tracker._handle_existence_test(os.fsdecode(path), exists)
                return exists

            return tracked_test

        for name in ("exists", "isfile"):  # They raise no audit event.
            setattr(os.path, name, track_test(getattr(os.path, name)))
        sys.addaudithook(handle_event)
        os.environ.__class__ = TrackedEnviron

    def start_batch(self, named_files: Iterable[str]) -> None:
        """Start a batch whose code or settings name the file inputs `named_files`."""
        self._iterated_variables = set()
        self._files.start_batch()
        self.function_inputs.start_batch()
        for name in named_files:
            self._record_access(name)

    def list_libraries(self) -> list[str]:
        """Return the input names of the libraries imported since the tracker was created."""
        packages = [x for x in sys.modules.keys() - self._initial_modules if "." not in x]
        return [
            LIBRARY + package
            for package in packages
            if package not in sys.stdlib_module_names
            and getattr(vars(sys.modules[package] or sys).get("__spec__"), "name", None) == package
            and not is_user_module(package)
        ]

    def read_value(self, name: str) -> str | None:
        """Return the current value of the input `name`, or None if only a fit can report it."""
        if path := locate_file(name, self._directories):
            return compute_file_digest(path)
        if name.startswith(VARIABLE):
            return self._hash_variable(name.removeprefix(VARIABLE))
        if name.startswith(PROGRAM):
            return compute_file_digest(shutil.which(name.removeprefix(PROGRAM)) or "")
        if name.startswith(LIBRARY) and name not in self._values:
            self._values[name] = identify_library(name.removeprefix(LIBRARY))
        return self._values.get(name)

    def read_observed_values(self, names: Iterable[str]) -> Inputs:
        """Return the values of the observed inputs `names` at the end of a batch."""
        values = {name: self._read_observed_value(name) for name in sorted(names)}
        return {name: value for name, value in values.items() if value is not None}

    def _hash_variable(self, name: str) -> str:
        """Return the digest of the variable `name`, or of all that match if it ends with *."""
        if name.endswith("*"):
            items = sorted(self._initial_environment.items())
            matches = [x for x in items if x[0].startswith(name[:-1]) and _is_input_variable(x[0])]
            return compute_digest(repr(matches))
        value = self._initial_environment.get(name)
        return MISSING if value is None else compute_digest(value)

    def _read_observed_value(self, name: str) -> str | None:
        path = locate_file(name, self._directories)
        return self._files.read_value(path) if path else self.read_value(name)

    def _handle_open(self, path: Any, mode: str | None, flags: int) -> None:
        if isinstance(path, int):
            return
        path = os.fsdecode(path)
        if flags & os.O_APPEND:
            self._record_log(path)
        elif flags & _WRITE_FLAGS:
            self._record_written_file(path)
        elif self.observed is None or not mode or self._is_ignored(path):
            return
        elif path.endswith(".py") or not _is_importing_library():
            if not get_file_status(path):  # A failed read is a test for existence.
                self._handle_existence_test(path, False)
            self._record_file(path)

    def _handle_existence_test(self, path: str, exists: bool) -> None:
        if (exists and not get_file_status(path)) or self._is_ignored(path):
            return
        self._files.record_existence_test(_make_absolute(path), exists)
        self._record_file(path)

    def _handle_process(self, program: Any, arguments: Any, directory: Any = None, *_: Any) -> None:
        arguments = [arguments] if isinstance(arguments, str | bytes | os.PathLike) else arguments
        words = [os.fsdecode(word) for word in arguments]
        programs = [os.fsdecode(program)] if program else []
        directory = Path(directory if isinstance(directory, str | os.PathLike) else "")
        if not program or words[1:2] == ["-c"]:  # A shell's command.
            self._record_shell_references(parse_shell_code(words[-1]), directory, directory, set())
            shell_words = shlex.shlex(words[-1], posix=True, punctuation_chars=True)
            shell_words.whitespace_split = True
            words = list(shell_words)
            programs = words[:1]
        for name in programs:
            if os.sep not in name:
                self._record_input(PROGRAM + name)
        for previous, word in pairwise(["", *words]):
            path = directory / word.rpartition("=")[2]
            if get_file_status(path) and not self._is_ignored(str(path)):
                self._record_script(path, Path(previous).name in SHELLS, directory, set())

    def _record_script(
        self, path: Path, is_shell_code: bool, directory: Path, visited: set[Path]
    ) -> None:
        """Record the file `path`, and what it names if it is a shell script run in `directory`."""
        visited.add(_make_absolute(str(path)))
        self._record_file(str(path))
        observed, self.observed = self.observed, None
        try:
            references = parse_shell_script(path, is_shell_code)
        finally:
            self.observed = observed
        self._record_shell_references(references, directory, path.parent, visited)

    def _record_shell_references(
        self, references: ShellReferences, directory: Path, parent: Path, visited: set[Path]
    ) -> None:
        for name in references.variables:
            self._record_variable(name)
        for name in references.logs:
            self._record_log(str(directory / name))
        for name in references.files:  # "$(dirname "$0")/x.sh" is parsed as "/x.sh".
            for path in (directory / name, parent / name.lstrip("/")):
                is_input = get_file_status(path) and not self._is_ignored(str(path))
                if is_input and _make_absolute(str(path)) not in visited:
                    self._record_script(path, path.suffix in ("", ".env"), directory, visited)

    def _handle_variable(self, name: str, frame: FrameType) -> None:
        if name in self._iterated_variables:
            self._iterated_variables.remove(name)
        elif self._is_user_frame(frame):
            self._record_variable(name)

    def _is_user_frame(self, frame: FrameType | None) -> bool:
        while frame and frame.f_globals.get("__name__") in _WRAPPER_MODULES:
            frame = frame.f_back
        if frame is None:
            return False
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        return package != "recovery" and (
            package in (self.target.partition(".")[0], "__main__")
            or is_user_file(frame.f_code.co_filename)
        )

    def _record_input(self, name: str) -> None:
        if self.observed is not None:
            self.observed.add(name)
            self.function_inputs.record_callers(self.target, name)

    def _record_variable(self, name: str) -> None:
        if _is_input_variable(name):
            self._record_input(VARIABLE + name)

    def _record_value(self, name: str, value: str) -> None:
        self._values[name] = value
        self._record_input(name)

    def _record_file(self, path: str) -> None:
        if Path.cwd() != self._working_directory:
            path = str(Path(path).absolute())
        name = name_file(path, self._directories)
        if self.observed is not None:
            self._record_input(name)
            self._record_access(name)

    def _record_existing_file(self, path: Any) -> None:
        if get_file_status(path := os.fsdecode(path)) and not self._is_ignored(path):
            self._record_file(path)

    def _record_shared_library(self, path: str) -> None:
        if get_file_status(path) and not self._is_ignored(path):
            self.shared_inputs.add(name_file(path, self._directories))

    def _record_written_file(self, path: Any) -> None:
        self._files.record_write(_make_absolute(os.fsdecode(path)))

    def _record_log(self, path: str) -> None:
        """Report that `path` is appended to, so that no worker or run treats it as an input."""
        if not self._is_ignored(path):
            self._files.record_write(_make_absolute(path), is_append=True)
            self._record_file(path)

    def _record_access(self, name: str) -> None:
        if path := locate_file(name, self._directories):
            self._files.record_access(path)

    def _is_ignored(self, path: str) -> bool:
        path = str(_make_absolute(path))
        return (
            path in self._fingerprinted_files
            or path.endswith(_CACHE_SUFFIXES)
            or path.startswith(self._ignored_directories)
        )


def _make_absolute(path: str) -> Path:
    return Path(os.path.normpath(Path(path).absolute()))


def _is_input_variable(name: str) -> bool:
    return name not in IGNORED_VARIABLES and not name.startswith(IGNORED_VARIABLE_PREFIXES)


def _is_importing_library() -> bool:
    """Return whether an import is running, and the innermost one is not of a user's module."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "_find_and_load":
        if frame.f_code.co_name == "<module>" and is_user_file(frame.f_code.co_filename):
            return False
        frame = frame.f_back
    return frame is not None
