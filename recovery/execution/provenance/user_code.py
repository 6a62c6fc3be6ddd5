"""Importing the user's modules, so that the code that is fingerprinted is the code that runs.

A run reads each of the user's files once. Workers import that text and not the file, so neither an
edit during the run nor a stale import or bytecode cache can run new code under an old key.
"""

import site
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, LazyImportType, ModuleType
from typing import Any, Self

from recovery.contracts.inputs import study_directories
from recovery.execution.random_state import RandomStates

# Computed before the finder is installed, because sysconfig imports a module to answer.
LIBRARY_DIRECTORIES = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
)


class UserCode(MetaPathFinder):
    """Inside `with`, the user's modules are imported anew, and `directories` take precedence."""

    random_states: RandomStates

    def __init__(self, directories: Sequence[Path]) -> None:
        self.directories = [str(directory) for directory in directories]
        self.sources: dict[str, bytes] = {}
        #: The directories from which the top-level modules among `sources` were imported.
        self.roots: set[str] = set()

    def __enter__(self) -> Self:
        self._outer_modules = _remove_user_modules()
        self._outer_path = list(sys.path)
        self.install()
        return self

    def __exit__(self, *_: object) -> None:
        self.random_states.uninstall()
        sys.meta_path.remove(self)
        sys.path[:] = self._outer_path
        study_directories.clear()
        _remove_user_modules()
        sys.modules.update(self._outer_modules)
        del self._outer_modules, self.random_states

    def install(self) -> None:
        """Handle the imports of this process from now on."""
        self.random_states = RandomStates()
        self.random_states.install()
        sys.meta_path.insert(0, self)
        sys.path.extend(self.directories)
        study_directories[:] = self.directories
        PathFinder.invalidate_caches()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if _is_reserved(name):
            return None
        spec = PathFinder.find_spec(name, self.directories) if path is None else None
        if spec is None or spec.loader is None:  # A plain directory must not shadow a library.
            finders = (finder for finder in sys.meta_path if not isinstance(finder, UserCode))
            spec = next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)
        if spec and spec.origin and is_user_file(spec.origin):
            spec.loader = _Loader(name, spec.origin, self.sources, self.random_states)
            depth = name.count(".") + (spec.submodule_search_locations is not None)
            self.roots.add(str(Path(spec.origin).parents[depth]))
        return spec


class _Loader(SourceFileLoader):
    def __init__(
        self, name: str, path: str, sources: dict[str, bytes], random_states: RandomStates
    ) -> None:
        super().__init__(name, path)
        self._sources, self._random_states = sources, random_states

    def exec_module(self, module: ModuleType) -> None:
        with self._random_states.isolate_import(module):
            super().exec_module(module)

    def get_code(self, fullname: str) -> CodeType:
        if self.path not in self._sources:
            self._sources[self.path] = self.get_data(self.path)
        return self.source_to_code(self._sources[self.path], self.path)


def is_user_file(path: str) -> bool:
    """Return whether `path` is Python source outside the standard library and site-packages."""
    is_installed = path.startswith(LIBRARY_DIRECTORIES) or "site-packages" in path
    return path.endswith(".py") and not is_installed


def is_user_module(name: str) -> bool:
    """Return whether the imported module `name` is the user's, and not a library's."""
    if name == "__main__":
        return True
    if name not in sys.modules or _is_reserved(name):
        return False
    attributes = getattr(sys.modules[name], "__dict__", {})
    if attributes.get("__file__"):
        return is_user_file(str(attributes["__file__"]))
    spec = attributes.get("__spec__")
    directories = getattr(getattr(spec, "submodule_search_locations", None), "_path", ())
    return any(is_user_file(f"{directory}/__init__.py") for directory in directories)


def resolve_lazy_imports(namespace: dict[str, Any]) -> None:
    """Perform the lazy imports in `namespace`, because a pending import cannot be fingerprinted.

    An import that fails stays pending, and fails where it is used.
    """
    for name, value in list(namespace.items()):
        if isinstance(value, LazyImportType):
            with suppress(Exception):
                resolved = namespace[name] = value.resolve()
                if isinstance(resolved, ModuleType):
                    import_lazy_submodules(resolved.__name__)


def import_lazy_submodules(package: str) -> None:
    """Import the pending submodules of `package`, which `lazy import a.b` does not add to `a`."""
    for name in sorted(sys.lazy_modules):
        if name.startswith(f"{package}."):
            with suppress(Exception):
                import_module(name)


def _remove_user_modules() -> dict[str, ModuleType]:
    names = [name for name in list(sys.modules) if name != "__main__" and is_user_module(name)]
    return {name: sys.modules.pop(name) for name in names}


def _is_reserved(name: str) -> bool:
    package = name.partition(".")[0]
    return package in ("recovery", "__mp_main__") or package in sys.stdlib_module_names
