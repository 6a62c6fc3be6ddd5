"""The cache of compiled kernels, in a copy of the package with two small kernels."""

import os
import shutil
import subprocess
import sys

import pytest

from support import ROOT

KERNEL = "from recovery.estimators.core.compiled import compiled\n{}\n@compiled\n{}\n"
SCRIPT = """
from recovery.estimators.caller import call
print(call(1), sum(call.stats.cache_hits.values()))
"""


@pytest.fixture
def package(tmp_path):
    directory = tmp_path / "recovery" / "estimators"
    (directory / "core").mkdir(parents=True)
    for name in ("compiled.py", "kernel_cache.py"):
        shutil.copy(ROOT / "estimators" / "core" / name, directory / "core")
    (tmp_path / "recovery" / "__init__.py").touch()
    (directory / "__init__.py").touch()
    imports = "from recovery.estimators.callee import add"
    (directory / "caller.py").write_text(KERNEL.format(imports, "def call(x): return add(x)"))
    write_callee(tmp_path, 1)
    return tmp_path


def write_callee(package, increment):
    source = KERNEL.format("", f"def add(x): return x + {increment}")
    (package / "recovery/estimators/callee.py").write_text(source)


def run_kernel(package, process_count=1):
    """Return each concurrent process's result, and its number of cache hits."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(package / "cache")}
    options = {"cwd": package, "env": environment, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-B", "-c", SCRIPT]
    processes = [subprocess.Popen(command, **options) for _ in range(process_count)]
    return [process.communicate()[0].split() for process in processes]


def test_the_cache_is_outside_the_package_and_follows_the_source(package):
    assert [value for value, _ in run_kernel(package, process_count=2)] == ["2", "2"]
    assert run_kernel(package) == [["2", "1"]]
    assert {path.suffix for path in (package / "recovery").rglob("*.*")} == {".py"}
    for path in (package / "cache").rglob("*.nbc"):
        path.write_bytes(path.read_bytes()[:100])
    assert run_kernel(package) == [["2", "0"]]
    write_callee(package, 5)
    assert run_kernel(package) == [["6", "0"]]


def test_kernels_compile_when_the_cache_cannot_be_written(package):
    (package / "cache").write_text("A file is in place of the directory.")
    assert run_kernel(package) == [["2", "0"]]
