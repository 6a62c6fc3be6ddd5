"""The converters behind `convert_setting`, compiled once for each annotation.

msgspec validates the scalars and their `Meta` constraints. Containers and unions are traversed
here, because msgspec omits dictionary keys from its error paths, ignores the unknown keys of a
dataclass, and rejects a union of two list types or of two mapping types.
"""

import dataclasses
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    TypeAliasType,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec
from msgspec import Meta

_SCALAR_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "a string",
    type(None): "null",
}
_BUILTIN_TYPES = frozenset({*_SCALAR_NAMES, list, dict})
_BOUND_PHRASES = {"ge": "of at least", "gt": "above", "le": "of at most", "lt": "below"}
_CONSTRAINTS = (*_BOUND_PHRASES, "multiple_of", "pattern", "min_length", "max_length")


@dataclasses.dataclass(kw_only=True)
class ConversionError(Exception):
    """The `value` at the path `keys` is not what `expected` describes.

    `options` are the valid keys for the `kind` "unknown_key", and otherwise the `Literal` values.
    """

    kind: Literal["value", "key", "unknown_key", "missing_key"] = "value"
    value: Any = None
    expected: str = ""
    options: Sequence[Any] = ()
    keys: tuple[Any, ...] = ()


class Converter(NamedTuple):
    """A conversion function, a description of its valid input, and its `Literal` values."""

    convert: Callable[[Any], Any]
    expected: str
    options: tuple[Any, ...] = ()


class _Field(NamedTuple):
    name: str
    converter: Converter
    is_required: bool


@cache
def compile_converter(annotation: Any) -> Converter:
    """Return the converter for `annotation`."""
    constraints: dict[str, Any] = {}
    expected = None
    while isinstance(annotation, TypeAliasType) or get_origin(annotation) is Annotated:
        if isinstance(annotation, TypeAliasType):
            annotation = annotation.__value__
            continue
        annotation, *metadata = get_args(annotation)
        for meta in reversed([item for item in metadata if isinstance(item, Meta)]):
            constraints = {
                name: value for name in _CONSTRAINTS if (value := getattr(meta, name)) is not None
            } | constraints
            expected = expected or (meta.extra or {}).get("expected")
    converter = _compile_type(type(None) if annotation is None else annotation, constraints)
    return converter._replace(expected=expected) if expected else converter


def convert_value(converter: Converter, value: Any, *keys: Any) -> Any:
    """Apply `converter` to `value`, and prepend `keys` to the path of any error."""
    try:
        return converter.convert(value)
    except ConversionError as error:
        if error.kind == "value" and not error.keys:
            error.value, error.expected = value, converter.expected
            error.options = converter.options
        error.keys = (*keys, *error.keys)
        raise


def to_builtin(value: Any) -> Any:
    """Return `value` as a built-in type if it is a NumPy, pandas or OmegaConf object."""
    if type(value) in _BUILTIN_TYPES:
        return value
    if hasattr(type(value), "tolist"):
        return value.tolist()
    return _unwrap_config(value)


def _unwrap_config(value: Any) -> Any:
    if type(value).__module__.startswith("omegaconf."):
        return sys.modules["omegaconf"].OmegaConf.to_container(value, resolve=True)
    return value


def _compile_type(annotation: Any, constraints: dict[str, Any]) -> Converter:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin in (Any, object):
        return Converter(_unwrap_config, "any value")
    if origin in _SCALAR_NAMES:
        return _compile_scalar(origin, constraints)
    if origin is Literal:
        return _compile_literal(arguments)
    if origin is Union:
        return _compile_union(arguments)
    if origin in (list, tuple, Sequence):
        return _compile_sequence(origin, arguments, constraints)
    if origin in (dict, Mapping):
        return _compile_mapping(arguments, constraints)
    if issubclass(origin, msgspec.Struct) or dataclasses.is_dataclass(origin):
        return _compile_class(origin)

    def convert(value: Any) -> Any:
        if not isinstance(value, origin):
            raise ConversionError
        return value

    return Converter(convert, f"an instance of {origin.__name__}")


def _compile_scalar(scalar_type: type, constraints: dict[str, Any]) -> Converter:
    annotation = Annotated[scalar_type, Meta(**constraints)] if constraints else scalar_type
    # msgspec caches the inspection of a Struct, but not that of a bare annotation.
    wrapper = msgspec.defstruct("Scalar", [("value", annotation)], array_like=True)  # type: ignore[list-item]

    def convert(value: Any) -> Any:
        if type(value) is scalar_type and not constraints:
            return value
        value = to_builtin(value)
        if scalar_type is int and isinstance(value, float) and value.is_integer():
            value = int(value)
        try:
            return msgspec.convert((value,), wrapper).value  # type: ignore[attr-defined]
        except msgspec.ValidationError, OverflowError:
            raise ConversionError from None

    description = _SCALAR_NAMES[scalar_type] + _describe_bounds(constraints)
    if "pattern" in constraints:
        description += f" that matches {constraints['pattern']!r}"
    return Converter(convert, description + _describe_length(constraints, "character"))


def _compile_literal(options: tuple[Any, ...]) -> Converter:
    converters = {type(option): compile_converter(type(option)) for option in options}
    typed_options = {(type(option), option) for option in options}

    def convert(value: Any) -> Any:
        for option_type, converter in converters.items():
            try:
                if (option_type, result := converter.convert(value)) in typed_options:
                    return result
            except ConversionError:
                continue
        raise ConversionError

    return Converter(convert, _join_alternatives([repr(option) for option in options]), options)


def _compile_union(members: tuple[Any, ...]) -> Converter:
    converters = [compile_converter(member) for member in members]
    exact_types = frozenset(_SCALAR_NAMES).intersection(members)

    def convert(value: Any) -> Any:
        if type(value) in exact_types:
            return value
        nested_errors = []
        for converter in converters:
            try:
                return converter.convert(value)
            except ConversionError as error:
                if error.keys or error.kind != "value":
                    nested_errors.append(error)
        # The member that matched to the greatest depth is the most likely to be intended.
        raise max(nested_errors, key=lambda error: len(error.keys), default=ConversionError())

    # null stands for an omitted setting, so it is not offered as an alternative.
    descriptions = [converter.expected for converter in converters if converter.expected != "null"]
    options = tuple(option for converter in converters for option in converter.options)
    return Converter(convert, _join_alternatives(descriptions), options)


def _compile_sequence(
    origin: type, arguments: tuple[Any, ...], constraints: dict[str, Any]
) -> Converter:
    is_fixed = origin is tuple and bool(arguments) and arguments[-1] is not Ellipsis
    item_types = arguments if is_fixed else arguments[:1] or (Any,)
    converters = [compile_converter(item_type) for item_type in item_types]
    if is_fixed:
        constraints = {"min_length": len(arguments), "max_length": len(arguments)}

    def convert(value: Any) -> Any:
        value = to_builtin(value)
        if not isinstance(value, list | tuple | range):
            raise ConversionError
        _validate_length(value, constraints)
        items = [
            convert_value(converters[index if is_fixed else 0], item, index)
            for index, item in enumerate(value)
        ]
        return tuple(items) if origin is tuple else items

    return Converter(convert, "a list" + _describe_length(constraints, "item"))


def _compile_mapping(arguments: tuple[Any, ...], constraints: dict[str, Any]) -> Converter:
    key_converter, item_converter = map(compile_converter, arguments or (Any, Any))

    def convert_key(key: Any) -> Any:
        try:
            return key_converter.convert(key)
        except ConversionError:
            _, expected, options = key_converter
            if options:
                raise ConversionError(kind="unknown_key", keys=(key,), options=options) from None
            raise ConversionError(kind="key", value=key, expected=expected) from None

    def convert(value: Any) -> Any:
        if not isinstance(value := to_builtin(value), Mapping):
            raise ConversionError
        _validate_length(value, constraints)
        return {
            convert_key(key): convert_value(item_converter, item, key)
            for key, item in value.items()
        }

    return Converter(convert, "a mapping" + _describe_length(constraints, "key"))


def _compile_class(cls: type) -> Converter:
    def convert(value: Any) -> Any:
        if isinstance(value, cls):
            return value
        if not isinstance(value := to_builtin(value), Mapping):
            raise ConversionError
        fields = _compile_fields(cls)
        arguments = {}
        for key, item in value.items():
            if (field := fields.get(key)) is None:
                raise ConversionError(kind="unknown_key", keys=(key,), options=list(fields))
            arguments[field.name] = convert_value(field.converter, item, key)
        for key, field in fields.items():
            if field.is_required and key not in value:
                expected = field.converter.expected
                raise ConversionError(kind="missing_key", keys=(key,), expected=expected)
        return cls(**arguments)

    if issubclass(cls, msgspec.Struct):
        keys = list(cls.__struct_encode_fields__)
    else:
        keys = [field.name for field in dataclasses.fields(cls) if field.init]
    return Converter(convert, f"a mapping with keys from ({', '.join(keys)})")


@cache
def _compile_fields(cls: type) -> dict[str, _Field]:
    """Return the fields of `cls` by key. It runs on first use, so `cls` may be recursive."""
    if issubclass(cls, msgspec.Struct):
        return {
            field.encode_name: _Field(field.name, compile_converter(field.type), field.required)
            for field in msgspec.structs.fields(cls)
        }
    annotations = get_type_hints(cls, include_extras=True)
    return {
        field.name: _Field(
            field.name,
            compile_converter(annotations[field.name]),
            is_required=field.default is field.default_factory is dataclasses.MISSING,
        )
        for field in dataclasses.fields(cls)
        if field.init
    }


def _validate_length(value: Any, constraints: dict[str, Any]) -> None:
    length = len(value)
    if not constraints.get("min_length", 0) <= length <= constraints.get("max_length", length):
        raise ConversionError


def _describe_bounds(constraints: dict[str, Any]) -> str:
    if "ge" in constraints and "le" in constraints:
        return f" from {constraints['ge']} to {constraints['le']}"
    bounds = [
        f" {phrase} {constraints[name]}"
        for name, phrase in _BOUND_PHRASES.items()
        if name in constraints
    ]
    return " and".join(bounds)


def _describe_length(constraints: dict[str, Any], unit: str) -> str:
    lower, upper = constraints.get("min_length"), constraints.get("max_length")
    if upper is None:
        return f" with at least {lower} {unit}{'' if lower == 1 else 's'}" if lower else ""
    count = upper if lower == upper else f"{lower or 0} to {upper}"
    return f" with {count} {unit}{'' if count == 1 else 's'}"


def _join_alternatives(descriptions: list[str]) -> str:
    *others, last = dict.fromkeys(descriptions)
    return f"{', '.join(others)} or {last}" if others else last
