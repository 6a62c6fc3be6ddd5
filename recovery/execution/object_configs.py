"""Converting the Python objects in a study or its overrides to configs.

A partial or an instance becomes a target with settings where that is exact, so it can be swept and
draws the same data as its YAML. Any other object gets a name such as <estimators.a>.lambda, and is
sent to the workers by value.
"""

import copy
import inspect
import os
import re
import sys
from annotationlib import Format
from collections.abc import Mapping
from functools import cached_property, partial, reduce
from typing import Any

from omegaconf import OmegaConf

from recovery.contracts.settings import ARGUMENTS_ATTRIBUTE
from recovery.execution.provenance.fingerprint import Fingerprint
from recovery.execution.provenance.user_code import UserCode
from recovery.execution.streams import preserve_global_states
from recovery.study.composition import COMPONENT_PATH
from recovery.study.limits import measure_config
from recovery.study.source import to_builtin

_SCALAR_TYPES = (type(None), bool, int, float, str)
_MEASURE_PATH = re.compile(r"measures\.[^.]+")
#: The setting in which a wrapper, such as MissingData, has another generator.
_WRAPPED_PATH = re.compile(r"generator(\.generator)+")


def is_config_value(value: Any) -> bool:
    """Return whether `value` is a scalar, a path or a container that a config can hold."""
    config_types = (*_SCALAR_TYPES, os.PathLike, Mapping, list, tuple, range)
    return (
        isinstance(value, config_types)
        or OmegaConf.is_config(value)
        or (hasattr(value, "tolist") and not callable(value))
    )


class ObjectConverter:
    """Replaces objects by configs. `objects` has those that are sent by value, by target name."""

    def __init__(self) -> None:
        self.objects: dict[str, Any] = {}
        self._names: dict[tuple[str, int], tuple[Any, str]] = {}

    def convert_config(self, config: Any, path: str = "") -> Any:
        """Return `config`, a study, a mapping of overrides or the value at `path`, converted."""
        if not is_config_value(config) or isinstance(config, Mapping):
            measure_config(config, "The config")  # It refuses a cycle.
            return self._convert(config, path)
        return config

    def _convert(self, value: Any, path: str) -> Any:
        if OmegaConf.is_config(value):
            return value
        if isinstance(value, Mapping):
            config = {
                key: self._convert(item, _join_path(path, key))
                for key, item in value.items()
                if key != "_target_"
            }
            if "_target_" not in value:
                return config
            return self._convert_target(value["_target_"], path) | config
        if isinstance(value, list | tuple):
            return [self._convert(item, path) for item in value]
        if is_config_value(value):
            return value
        if path.endswith("._target_"):
            return self._name_target(value, path)
        if COMPONENT_PATH.fullmatch(path) or _MEASURE_PATH.fullmatch(path):
            return self._convert_target(value, path)
        return self._convert_argument(value, path)

    def _convert_target(self, target: Any, path: str) -> dict[str, Any]:
        """Return the config of the generator or estimator `target`."""
        if is_config_value(target):
            return {"_target_": target}
        if inspect.ismethod(target) and target.__name__ in ("draw", "fit"):
            target = target if inspect.isclass(target.__self__) else target.__self__
        function, arguments = _split_call(target) or (target, {})
        settings = {
            key: self._convert_argument(value, f"{path}.{key}") for key, value in arguments.items()
        }
        name = _find_public_name(function) if function is type(target) else None
        return {"_target_": name or self._name_target(function, path), **settings}

    def _convert_argument(self, value: Any, path: str) -> Any:
        """Return a setting that builds a value equal to `value`, of the same type."""
        if _is_exact_setting(value):
            return value
        is_wrapped = _WRAPPED_PATH.fullmatch(path) and (callable(value) or hasattr(value, "draw"))
        if is_wrapped or (hasattr(value, ARGUMENTS_ATTRIBUTE) and _split_call(value)):
            return self._convert_target(value, path)
        return {"_target_": self._add_object(value, partial(copy.deepcopy, value), path)}

    def _name_target(self, target: Any, path: str) -> str:
        name = _find_importable_name(target)
        if name and name.startswith("__main__."):  # Workers cannot import it inside a setting.
            self.objects[name] = target
        return name or self._add_object(target, target, path)

    def _add_object(self, source: Any, target: Any, path: str) -> str:
        """Register `target` under a name that describes `source` and is unique among the objects.

        The name's last part is hashed into the random stream, so an edit changes no data set.
        """
        path = path.removesuffix("._target_")
        if (path, id(source)) not in self._names:
            name = base_name = f"<{path}>.{_get_short_name(source)}"
            count = 1
            while name in self.objects:
                count += 1
                name = f"{base_name}_{count}"
            self.objects[name] = target
            self._names[path, id(source)] = source, name  # The reference keeps its id unique.
        return self._names[path, id(source)][1]


def _join_path(path: str, key: Any) -> str:
    """Return the path of `key` under `path`. The keys of `sweep` and `cells` are whole paths."""
    return str(key).lstrip("+") if path in ("", "sweep", "cells") else f"{path}.{key}"


def _get_short_name(value: Any) -> str:
    while isinstance(value, partial):
        value = value.func
    name = getattr(value, "__name__", None)
    return (name if isinstance(name, str) else type(value).__name__).strip("<>").replace(".", "_")


def _find_public_name(cls: type) -> str | None:
    """Return the name of a built-in class in YAML. Inside a setting, it seeds the stream."""
    package = ".".join(cls.__module__.split(".")[:2])
    is_exported = getattr(sys.modules.get(package), cls.__name__, None) is cls
    return f"{package}.{cls.__name__}" if package.startswith("recovery.") and is_exported else None


def _find_importable_name(target: Any) -> str | None:
    """Return the dotted name that resolves to `target` itself, if there is one."""
    module_name, qualified_name = (getattr(target, x, None) for x in ("__module__", "__qualname__"))
    if not (isinstance(module_name, str) and isinstance(qualified_name, str)):
        return None
    resolved = reduce(
        lambda owner, name: getattr(owner, name, None),
        qualified_name.split("."),
        sys.modules.get(module_name),
    )
    return f"{module_name}.{qualified_name}" if resolved is target else None


def _is_exact_setting(value: Any) -> bool:
    """Return whether `value` is unchanged by the conversions and interpolation of a config."""
    if type(value) is str:
        return "${" not in value and value != "???"
    if type(value) is list:
        return all(map(_is_exact_setting, value))
    if type(value) is dict:
        has_text_keys = all(type(key) is str and key != "_target_" for key in value)
        return has_text_keys and all(map(_is_exact_setting, value.values()))
    return type(value) in _SCALAR_TYPES


def _split_call(target: Any) -> tuple[Any, dict[str, Any]] | None:
    """Return a function or class, and the settings with which it is equivalent to `target`."""
    if type(target) is partial:
        if inspect.isclass(target.func):
            signature = inspect.signature(target.func, annotation_format=Format.STRING)
            names = list(signature.parameters)[: len(target.args)]
            return target.func, dict(zip(names, target.args, strict=True)) | target.keywords
        return None if target.args else (target.func, dict(target.keywords))
    if inspect.isclass(target) or inspect.isroutine(target):
        return None
    if not (hasattr(target, "draw") or hasattr(target, "fit")):
        return None
    try:
        arguments = _infer_arguments(target)
        with preserve_global_states():
            rebuilt = type(target)(**copy.deepcopy(arguments))
        is_equivalent = _describe_state(rebuilt) == _describe_state(target)
    except Exception:  # The constructor is arbitrary code, and need not accept these arguments.
        return None
    return (type(target), arguments) if is_equivalent else None


def _infer_arguments(instance: Any) -> dict[str, Any]:
    """Return the recorded arguments of `instance`, or the attributes that its class takes."""
    if (recorded := vars(instance).get(ARGUMENTS_ATTRIBUTE)) is not None:
        return {key: _simplify_argument(value) for key, value in recorded.items()}
    signature = inspect.signature(type(instance), annotation_format=Format.STRING)
    return {name: getattr(instance, name) for name in signature.parameters}


def _simplify_argument(value: Any) -> Any:
    """Return an argument of a built-in class in the types of YAML, which all of them accept."""

    return to_builtin(value) if is_config_value(value) else value


def _describe_state(instance: Any) -> dict[str, str]:
    """Return a fingerprint of the attributes of `instance`, other than cached properties."""
    state = {
        key: value
        for key, value in vars(instance).items()
        if key != ARGUMENTS_ATTRIBUTE
        and not isinstance(getattr(type(instance), key, None), cached_property)
    }
    fingerprint = Fingerprint("state", state, UserCode(()))
    if fingerprint.is_opaque:
        raise ValueError("The state cannot be compared.")
    return fingerprint.parts
