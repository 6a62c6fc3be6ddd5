"""Validation and conversion of settings, and the error messages for invalid ones."""

import reprlib
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import Any

from recovery.contracts import ModelError, RecoveryError
lazy from recovery.contracts.converters import (
    ConversionError,
    compile_converter,
    convert_value,
    to_builtin,
)

_VALUE_FORMAT = reprlib.Repr(maxlevel=3, maxlist=10, maxdict=10, maxstring=80, maxother=80)


def convert_setting(
    value: Any, annotation: Any, path: str, error_type: type[RecoveryError] = ModelError
) -> Any:
    """Return `value` converted to `annotation`, or raise `error_type` for the setting at `path`.

    `annotation` is a `msgspec.Struct`, a dataclass, a scalar type, a `Literal`, a union, a list, a
    tuple or a dict, with optional `Annotated[..., msgspec.Meta(...)]` constraints. Any other class
    is checked with `isinstance`. `Meta(extra={"expected": "..."})` replaces the generated
    description of the valid values. `path` is dotted, and empty at the top level.

    A float with no fractional part is a valid `int`, but a boolean or a string is not a number.
    NumPy values, tuples and OmegaConf containers stand for the corresponding built-in types.
    """
    try:
        return convert_value(compile_converter(annotation), value)
    except ConversionError as error:
        raise error_type(_format_conversion_error(error, path)) from None


def _format_conversion_error(error: ConversionError, path: str) -> str:
    path = ".".join(map(str, (path, *error.keys) if path else error.keys)) or "The value"
    if error.kind == "unknown_key":
        return f"Unknown key {path}. {suggest_option(error.keys[-1], error.options)}"
    if error.kind == "missing_key":
        return f"{path} is missing. It must be {error.expected}."
    value = to_builtin(error.value)
    subject = f"Each key of {path}" if error.kind == "key" else path
    message = f"{subject} must be {error.expected}, not {_VALUE_FORMAT.repr(value)}."
    if isinstance(value, str) and (nearest := _find_nearest_option(value, error.options)):
        return f"{message} Did you mean {nearest!r}?"
    return message


def _find_nearest_option(word: object, options: Iterable[object]) -> str | None:
    names = {str(option).casefold(): str(option) for option in options}
    matches = get_close_matches(str(word).casefold(), names, n=1)
    return names[matches[0]] if matches else None


def suggest_option(word: object, options: Iterable[object]) -> str:
    """Return a sentence that suggests the nearest of `options` to `word`, or lists them all."""
    names = [str(option) for option in options]
    if (nearest := _find_nearest_option(word, names)) is not None:
        return f"Did you mean {nearest!r}?"
    if not names:
        return "There are none to choose from."
    return f"Choose from: {format_list(names)}."


def validate_keys(
    path: str,
    value: Any,
    allowed_keys: Collection[str],
    error_type: type[RecoveryError] = ModelError,
) -> None:
    """Raise `error_type` unless `value`, at `path`, is a mapping with only `allowed_keys`."""
    if not isinstance(value, Mapping):
        raise error_type(
            f"{path} must be a mapping with keys from: {format_list(allowed_keys)}. "
            f"It is {_VALUE_FORMAT.repr(value)}."
        )
    for key in value:
        if key not in allowed_keys:
            raise error_type(f"Unknown key {path}.{key}. {suggest_option(key, allowed_keys)}")


def format_list(items: Iterable[object], max_items: int = 15) -> str:
    """Return the first `max_items` of `items` joined by commas, with a count of the others."""
    names = [str(item) for item in items]
    suffix = f" and {len(names) - max_items} more" if len(names) > max_items else ""
    return ", ".join(names[:max_items]) + suffix
