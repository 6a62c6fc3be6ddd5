"""Digests and versions of files, of libraries and of this package."""

import hashlib
import platform
import re
import stat
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple
lazy from importlib.metadata import requires, version

from recovery.storage.inputs import MISSING

#: The packages under `recovery` that a study reaches through a `_target_`.
BUILTIN_PACKAGES = ("estimators", "generators")
#: The libraries on which the built-in estimators' numbers depend.
ESTIMATOR_LIBRARIES = ("numpy", "scipy", "pandas", "statsmodels", "numba", "llvmlite", "formulaic")
#: Libraries whose version identifies their code. Others can be rebuilt under the same version.
VERSIONED_LIBRARIES = (*ESTIMATOR_LIBRARIES, "pyarrow")


class FileStatus(NamedTuple):
    """The attributes of a file that change when it is written. `change_time` is in nanoseconds."""

    size: int
    inode: int
    change_time: int


def compute_digest(content: str | bytes) -> str:
    """Return 32 hexadecimal digits of the SHA-256 of `content`."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()[:32]


def get_file_status(path: str | Path) -> FileStatus | None:
    """Return the status of `path`, or None unless it is a regular file."""
    try:
        status = Path(path).stat()
    except OSError, ValueError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return FileStatus(status.st_size, status.st_ino, max(status.st_mtime_ns, status.st_ctime_ns))


def compute_file_digest(path: str | Path) -> str:
    """Return the digest of the content of `path`, or `MISSING` if it cannot be read."""
    status = get_file_status(path)
    return _hash_file(str(path), status) if status else MISSING


@cache
def get_library_version(name: str) -> str:
    """Return the installed version of the distribution `name`."""
    return version(name)


def identify_library(package: str) -> str:
    """Return the version of a versioned library, and otherwise the digest of `package`'s files."""
    if package in VERSIONED_LIBRARIES:
        return get_library_version(package)
    try:
        spec = find_spec(package)
    except ValueError:
        spec = None
    if spec is None:
        return MISSING
    roots = [Path(root) for root in spec.submodule_search_locations or ()]
    paths = [path for root in roots for path in _list_files(root)]
    if not roots and spec.has_location:
        paths = [Path(str(spec.origin))]
    return _hash_files(paths)


def compute_harness_digest() -> str:
    """Return the digest of this package's files, without its generators, estimators and configs."""
    return _hash_files(_list_files(Path(__file__).parents[2], (*BUILTIN_PACKAGES, "configs")))


def list_versions() -> dict[str, str]:
    """Return the versions of Python, this package and its dependencies."""
    requirements = [line for line in requires("recovery") or () if "extra ==" not in line]
    names = ["recovery", *(re.split(r"[^\w-]", line)[0] for line in requirements)]
    return {
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        **{name: get_library_version(name) for name in names},
    }


def describe_environment(libraries: Iterable[str]) -> dict[str, str]:
    """Return what two machines must share to compute equal results with `libraries`."""
    digests = [identify_library(f"recovery.{name}") for name in BUILTIN_PACKAGES]
    source_digest = compute_digest(repr([compute_harness_digest(), *digests]))
    return {
        "Python": ".".join(platform.python_version_tuple()[:2]),
        **{name: get_library_version(name) for name in VERSIONED_LIBRARIES},
        "recovery": f"source {source_digest[:8]}",
        **{name: f"source {identify_library(name)[:8]}" for name in libraries},
    }


def _list_files(root: Path, excluded_directories: tuple[str, ...] = ()) -> Iterator[Path]:
    for directory, subdirectories, names in root.walk():
        excluded = ("__pycache__", *(excluded_directories if directory == root else ()))
        subdirectories[:] = sorted(x for x in subdirectories if x not in excluded and x[0] != ".")
        yield from (directory / x for x in sorted(names) if x not in excluded and x[0] != ".")


def _hash_files(paths: Iterable[Path]) -> str:
    return compute_digest(repr([(path.name, compute_file_digest(path)) for path in paths]))


@lru_cache(maxsize=100_000)
def _hash_file(path: str, _: FileStatus) -> str:
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError:
        return MISSING
