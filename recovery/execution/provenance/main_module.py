"""Targets from a script or notebook, or with no name, which are sent to workers by value."""

import copy
import io
import random
import sys
from collections.abc import Collection
from types import ModuleType
from typing import Any, TypeAliasType

import cloudpickle
import numpy as np

from recovery.contracts import StudyError
from recovery.execution.object_registry import get_active_objects
from recovery.execution.provenance.user_code import is_user_module, resolve_lazy_imports
from recovery.execution.targets import resolve_target

_RNG_TYPES = (np.random.Generator, np.random.RandomState, random.Random)


def pickle_main_targets(names: Collection[str]) -> bytes:
    """Return a pickled mapping of the active objects, and the `names` that `__main__` defines."""
    names = {*(name for name in names if name.startswith("__main__.")), *get_active_objects()}
    targets = {name: resolve_target(name) for name in sorted(names)}
    if targets:
        resolve_lazy_imports(vars(sys.modules["__main__"]))
    try:
        _Pickler(buffer := io.BytesIO()).dump(targets)
    except Exception as error:
        raise StudyError(
            f"{', '.join(targets)} cannot be sent to the workers ({error}). Move the code "
            "into a module beside the study."
        ) from error
    return buffer.getvalue()


def _get_module_rng(module: ModuleType, name: str, default: Any) -> Any:
    """Return the RNG `name` of `module`, or `default` if only the script assigned it."""
    rng = getattr(module, name, None)
    return rng if type(rng) is type(default) else default


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """Pickle sentinels and type aliases by value, because a worker's `__main__` lacks them.

        An RNG that the script imports is pickled by reference, so it keeps its module's stream.
        """
        if isinstance(value, _RNG_TYPES):
            for module_name, module in list(sys.modules.items()):  # Importers come later.
                if module is not sys.modules["__main__"] and is_user_module(module_name):
                    for name in (name for name, x in vars(module).items() if x is value):
                        return _get_module_rng, (module, name, copy.deepcopy(value))
        if isinstance(value, sentinel) and value.__module__ == "__main__":
            return sentinel, (value.__name__,)
        if isinstance(value, TypeAliasType) and value.__module__ == "__main__":
            return TypeAliasType, (value.__name__, value.__value__)
        reduction = super().reducer_override(value)
        if isinstance(value, type) and _is_tracked_class(reduction):
            # With its tracking id, loading the class in this process would overwrite the methods
            # of the original with copies, whose globals no later edit would reach.
            create_class, (*arguments, _, extra), *state = reduction
            return create_class, (*arguments, None, extra), *state
        return reduction


def _is_tracked_class(reduction: Any) -> bool:
    """Return whether `reduction` is cloudpickle's for a class or an enum that it sends by value."""
    return reduction is not NotImplemented and reduction[0].__name__.startswith("_make_skeleton_")
