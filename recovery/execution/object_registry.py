"""The targets that are Python objects with no importable name, such as lambdas and instances."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

type ObjectTargets = Mapping[str, Any]

_active_objects = ContextVar[ObjectTargets]("active_objects", default=frozendict())
#: The objects of the latest run in each output directory, so that this process can replay it.
_objects_by_directory: dict[Path, ObjectTargets] = {}


def is_object_name(name: str) -> bool:
    """Return whether the target `name` stands for an object, as <estimators.a>.lambda does."""
    return name.startswith("<")


def get_active_objects() -> ObjectTargets:
    return _active_objects.get()


@contextmanager
def activate_objects(objects: ObjectTargets) -> Iterator[None]:
    """Resolve the target names in `objects` inside the block."""
    token = _active_objects.set(objects)
    try:
        yield
    finally:
        _active_objects.reset(token)


def call_object(name: str, /, *arguments: Any, **keywords: Any) -> Any:
    """Call the active object `name`. Hydra can import this function, but not the object."""
    return get_active_objects()[name](*arguments, **keywords)


def record_run_objects(directory: Path, objects: ObjectTargets) -> None:
    _objects_by_directory[directory.resolve()] = objects


def get_run_objects(directory: Path) -> ObjectTargets:
    return _objects_by_directory.get(directory.resolve(), {})
