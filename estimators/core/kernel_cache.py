"""The on-disk cache of compiled kernels.

numba's default cache is stored inside the package, where pip neither removes nor replaces it, and
is invalidated only by the calling function's file. This cache is stored in the user's cache
directory, under the digest of the source of all estimators.
"""

import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from platformdirs import user_cache_path

_CHECKSUM_SIZE = hashlib.sha256().digest_size


@cache
def get_cache_directory() -> Path:
    """Return the directory for this source, Python, numba and NumPy."""
    digest = hashlib.sha256(repr((sys.version, numba.__version__, np.__version__)).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    root = os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("recovery")
    return Path(root, f"kernels-{digest.hexdigest()[:16]}")


class KernelCache(NullCache):  # type: ignore[misc]
    """numba's cache protocol for `function`, with one checksummed file per signature and CPU.

    There is no shared index, so concurrent writers cannot corrupt each other's entries. An entry
    that cannot be read or written is compiled instead.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self._function: Any = function

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        target_context.refresh()
        try:
            content = self._get_path(signature, target_context.codegen()).read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
        if checksum != hashlib.sha256(payload).digest():
            return None
        return CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # Its addresses are valid only in this process.
            return
        path, payload = self._get_path(signature, result.codegen), dumps(result._reduce())
        temporary_path = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.write_bytes(hashlib.sha256(payload).digest() + payload)
            temporary_path.replace(path)
        except OSError:
            with suppress(OSError):
                temporary_path.unlink()

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        function = self._function
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        key = function.__module__, function.__qualname__, signature, closure, codegen.magic_tuple()
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:24]
        return get_cache_directory() / f"{function.__name__}-{digest}.nbc"
