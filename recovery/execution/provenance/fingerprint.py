"""A fingerprint of all the code that a target can reach, part by part.

The user's functions are followed through the globals that they name, so editing one estimator does
not affect the others in its file, and comments and layout are ignored. A library is one part. An
uncertain part is included, because a needless recomputation is safer than a stale result.
"""

import dis
import importlib
import io
import re
import sys
import threading
from collections.abc import ItemsView, Iterable, KeysView, ValuesView
from functools import partial
from importlib.util import find_spec
from pathlib import PurePath
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

from recovery.execution.provenance.attribution import COMPUTED_IMPORT
from recovery.execution.provenance.libraries import (
    BUILTIN_PACKAGES,
    ESTIMATOR_LIBRARIES,
    VERSIONED_LIBRARIES,
    compute_digest,
    identify_library,
)
from recovery.execution.provenance.user_code import (
    UserCode,
    import_lazy_submodules,
    is_user_file,
    is_user_module,
    resolve_lazy_imports,
)

_METADATA_NAME = re.compile(
    r"_abc_impl|__(doc|dict|weakref|module|firstlineno|slotnames|annotat\w+|builtins|spec|loader"
    r"|file|cached|path|warningregistry|dataclass_\w+)__"
)
_WORD = re.compile(r"(\w+)(\s*\(|\.(?=\w))?")
_SCALAR_TYPES = (bool, int, float, complex, bytes)
# Names through which code can reach any global of its module, or any module.
_REFLECTION = {"globals", "eval", "exec", "modules", "import_module", "__import__", "__globals__"}
_ANNOTATION_READERS = {
    "get_type_hints",
    "get_annotations",
    "__annotations__",
    "signature",
    "fields",
}
# No result depends on the state of a lock or of an open file.
_STATELESS_TYPES = (threading.Lock, type(threading.RLock()), io.IOBase)


class Fingerprint:
    """The fingerprint of `target`, whose dotted name is `name`.

    `parts` has a digest or version for each reachable function, class, constant and library.
    `libraries` are the third-party packages among them that are identified by their files, and
    `strings` are the string constants. `functions` are the qualified names of the user's functions,
    and `COMPUTED_IMPORT` if they can import any module. `is_opaque` says that the state of some
    value cannot be read.
    """

    def __init__(self, name: str, target: Any, user_code: UserCode) -> None:
        self.parts: dict[str, str] = {}
        self.libraries: set[str] = set()
        self.strings: set[str] = set()
        self.functions: set[str] = set()
        self._directories = user_code.directories
        self.is_opaque = self._uses_reflection = False
        self._descriptions: dict[int, tuple[Any, str]] = {}
        self._namespaces: dict[str, dict[str, Any]] = {}
        self._add_part(name, target)
        while new_parts := [
            (k, v) for k, v in self.find_globals(self.strings).items() if k not in self.parts
        ]:
            for part in new_parts:
                self._add_part(*part)
        if self.is_opaque:  # Only the source that constructed the value identifies it.
            self.parts["your files"] = compute_digest(repr(sorted(user_code.sources.values())))
        self.parts = dict(sorted(self.parts.items()))

    @property
    def can_import_libraries(self) -> bool:
        """Whether the target can reach libraries that `parts` does not name."""
        libraries = self.libraries | (self.parts.keys() & set(VERSIONED_LIBRARIES))
        return self._uses_reflection or bool(libraries - {"numpy"})

    def find_globals(self, texts: Iterable[str]) -> dict[str, Any]:
        """Return the constants that `texts` name and the functions that they call."""
        values = {}
        for word, suffix in sorted(set(_WORD.findall("\n".join(texts)))):
            for module, namespace in self._namespaces.items():
                if word in namespace and not _METADATA_NAME.fullmatch(word):
                    value = namespace[word]
                    if suffix or not (callable(value) or isinstance(value, ModuleType)):
                        values[f"{module}.{word}"] = value
        return values

    def _add_part(self, name: str, value: Any) -> None:
        if name not in self.parts:
            self.parts[name] = ""
            self.parts[name] = compute_digest(self._describe(value))

    def _describe(self, value: Any) -> str:
        if isinstance(value, str | PurePath):
            text = str(value)
            for directory in self._directories:  # So that a study can be moved with its results.
                text = text.replace(directory, ".")
            self.strings.add(text)
            return repr(text)
        if value is None or type(value) in _SCALAR_TYPES:
            return repr(value)
        if id(value) not in self._descriptions:
            self._descriptions[id(value)] = value, "cycle"
            self._descriptions[id(value)] = value, compute_digest(self._describe_object(value))
        return self._descriptions[id(value)][1]

    def _describe_object(self, value: Any) -> str:
        if isinstance(value, set | frozenset):
            return f"set{sorted(map(self._describe, value))}"
        if type(value) in (list, tuple):
            return f"{type(value).__name__}{list(map(self._describe, value))}"
        if type(value) in (dict, frozendict, MappingProxyType):
            return f"dict{self._describe(list(value.items()))}"
        if isinstance(value, KeysView | ValuesView | ItemsView):
            return f"view{self._describe(list(value))}"
        if isinstance(value, sentinel):
            return f"sentinel {value.__name__}"
        if type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            return f"{value.dtype}{value.shape}{compute_digest(value.tobytes())}"
        if isinstance(value, ModuleType):
            return self._add_module(value.__name__)
        if isinstance(value, FunctionType):
            return self._describe_function(value)
        if isinstance(value, type):
            if _is_library_module(value.__module__):
                return f"{self._add_library(value.__module__)}.{value.__qualname__}"
            return self._describe([value.__bases__, _get_attributes(value)])
        if isinstance(value, property):
            return self._describe([value.fget, value.fset])
        state = getattr(value, "__dict__", {})
        is_wrapper = hasattr(type(value), "__wrapped__") or "__wrapped__" in state
        if is_wrapper and not (
            isinstance(value, partial) or not _is_library_module(type(value).__module__)
        ):
            # A library's wrapper also holds caches, so only its public scalar attributes count.
            scalars = {k: v for k, v in state.items() if k[0] != "_" and type(v) in _SCALAR_TYPES}
            return self._describe([type(value), value.__wrapped__, scalars])
        try:
            reduction = value.__reduce_ex__(2)
        except Exception:
            self.is_opaque |= not isinstance(value, _STATELESS_TYPES)
            return self._describe(type(value))
        if isinstance(reduction, str):
            module = getattr(value, "__module__", None) or "builtins"
            return f"{self._add_library(module)}.{reduction}"
        return self._describe([*reduction[:3], *(list(items or ()) for items in reduction[3:5])])

    def _add_module(self, name: str) -> str:
        if not is_user_module(name):
            return self._add_library(name)
        import_lazy_submodules(name)
        resolve_lazy_imports(vars(sys.modules[name]))
        for attribute, value in _get_attributes(sys.modules[name]).items():
            self._add_part(f"{name}.{attribute}", value)
        return name

    def _describe_function(self, function: FunctionType) -> str:
        closure = []
        for cell in function.__closure__ or ():
            try:
                closure.append(cell.cell_contents)
            except ValueError:
                closure.append(None)
        # cloudpickle gives a script's function a copy of its globals, under the same name.
        module = _get_module_name(function.__globals__)
        if _is_library_module(module):
            wrapped = [closure, function.__wrapped__] if hasattr(function, "__wrapped__") else []
            captured = closure if "<locals>" in function.__qualname__ else wrapped
            name = function.__qualname__
            if function.__name__ == "<lambda>":
                name += f"@{module}:{function.__code__.co_firstlineno}"
            return f"{self._add_library(module)}.{name}{self._describe(captured)}"
        state = [function.__defaults__, function.__kwdefaults__, closure, vars(function)]
        return self._describe_code(function.__code__, function.__globals__) + self._describe(state)

    def _describe_code(self, code: CodeType, namespace: dict[str, Any]) -> str:
        instructions = [
            x for x in dis.get_instructions(code) if x.opname not in ("NOP", "EXTENDED_ARG")
        ]
        names = [x.argval for x in instructions if x.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
        resolve_lazy_imports(namespace)
        module = _get_module_name(namespace)
        self._namespaces[module] = namespace
        self.functions.add(f"{module}.{code.co_qualname}")
        self.is_opaque |= not _ANNOTATION_READERS.isdisjoint(code.co_names)
        if _REFLECTION.intersection(code.co_names):
            self._uses_reflection = True
            self.functions.add(COMPUTED_IMPORT)
            names = [name for name in namespace if not _METADATA_NAME.fullmatch(name)]
        description = [
            code.co_varnames[: code.co_argcount + code.co_kwonlyargcount],
            code.co_exceptiontable,
        ]
        for index, instruction in enumerate(instructions):
            argument, opname = instruction.argval, instruction.opname
            if isinstance(argument, CodeType):
                argument = self._describe_code(argument, namespace)
            elif opname == "IMPORT_NAME":
                level, members = (earlier.argval for earlier in instructions[index - 2 : index])
                self._add_local_import(argument, namespace, members or (), level)
            # The names of locals and attributes are not strings that could name a global.
            is_name = isinstance(argument, str | tuple) and opname != "LOAD_CONST"
            description.append((opname, repr(argument) if is_name else self._describe(argument)))
        for name in names:
            if name in namespace:
                self._add_part(f"{module}.{name}", namespace[name])
        for package in BUILTIN_PACKAGES:  # They are attributes of `recovery`, imported lazily.
            if package in code.co_names:
                self._add_library(f"recovery.{package}")
        return compute_digest(repr(description))

    def _add_local_import(self, name: str, namespace: Any, members: Any, level: int) -> None:
        package = name.partition(".")[0]
        spec = None if level or package == "__main__" else find_spec(package)
        paths = [spec.origin] if spec and spec.origin else []
        if spec and not paths:
            paths = [f"{root}/__init__.py" for root in spec.submodule_search_locations or ()]
        if level or (package != "recovery" and any(map(is_user_file, paths))):
            self._add_module(importlib.__import__(name, namespace, None, members, level).__name__)
        elif spec:
            self._add_library(name)
            for member in members if package == "recovery" else ():
                self._add_library(f"{name}.{member}")

    def _add_library(self, module: str) -> str:
        package, *submodules = module.split(".")
        if package != "recovery":
            names = [] if package in sys.stdlib_module_names else [package]
            self.libraries.update(name for name in names if name not in VERSIONED_LIBRARIES)
        elif submodules and submodules[0] in BUILTIN_PACKAGES:
            dependencies = ESTIMATOR_LIBRARIES if submodules[0] == "estimators" else ()
            names = [f"recovery.{submodules[0]}", *dependencies]
        else:
            names = []
        self.parts |= {name: identify_library(name) for name in names if name not in self.parts}
        return package


def _get_module_name(namespace: dict[str, Any]) -> str:
    return namespace.get("__name__") or "<dynamic>"


def _is_library_module(name: str) -> bool:
    """Code that is sent by value or generated at run time can name a module that is not loaded."""
    is_standard = name.partition(".")[0] in sys.stdlib_module_names and name != "__main__"
    return is_standard or (name in sys.modules and not is_user_module(name))


def _get_attributes(owner: Any) -> dict[str, Any]:
    return {k: v for k, v in sorted(vars(owner).items()) if not _METADATA_NAME.fullmatch(k)}
