"""Typed settings: constructors that validate their arguments, and shared numeric annotations."""

import inspect
import sys
from functools import cache, wraps
from typing import Annotated, Any, get_type_hints

from msgspec import Meta

from recovery.contracts.validation import convert_setting

_MAX_FLOAT = sys.float_info.max
#: The attribute in which `convert_arguments` records the arguments of an instance, by name.
ARGUMENTS_ATTRIBUTE = "_arguments_"

type Count = Annotated[int, Meta(ge=1)]
type FiniteFloat = Annotated[
    float, Meta(ge=-_MAX_FLOAT, le=_MAX_FLOAT, extra={"expected": "a finite number"})
]
type PositiveFloat = Annotated[
    float, Meta(gt=0, le=_MAX_FLOAT, extra={"expected": "a finite number above 0"})
]
type NonNegativeFloat = Annotated[
    float, Meta(ge=0, le=_MAX_FLOAT, extra={"expected": "a finite number of at least 0"})
]
type ProbabilityBelowOne = Annotated[float, Meta(ge=0, lt=1)]
type SignificanceLevel = Annotated[float, Meta(gt=0, lt=1)]


def convert_arguments[T](cls: type[T]) -> type[T]:
    """Make the constructor of `cls` pass each argument through `convert_setting`.

    Each argument is converted to its parameter's annotation. Defaults are not converted. The
    signature is preserved, because random streams omit the settings that equal their defaults.
    """
    initialise = cls.__init__

    @cache
    def inspect_parameters() -> tuple[list[str], dict[str, Any]]:
        _, *parameters = inspect.signature(initialise).parameters.values()
        positional_names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        return positional_names, get_type_hints(initialise, include_extras=True)

    @wraps(initialise)
    def convert_and_initialise(self: T, /, *arguments: Any, **keywords: Any) -> None:
        positional_names, annotations = inspect_parameters()

        def convert(name: str, value: Any) -> Any:
            return convert_setting(value, annotations.get(name, Any), name)

        # Surplus and unknown arguments are passed on, so that Python raises its usual TypeError.
        initialise(
            self,
            *map(convert, positional_names, arguments, strict=False),
            *arguments[len(positional_names) :],
            **{name: convert(name, value) for name, value in keywords.items()},
        )
        named_arguments = dict(zip(positional_names, arguments, strict=False)) | keywords
        object.__setattr__(self, ARGUMENTS_ATTRIBUTE, named_arguments)

    cls.__init__ = convert_and_initialise  # type: ignore[assignment, method-assign]
    return cls
