"""Identification of statsmodels' classes without importing them, which takes seconds."""

from functools import cache


def is_instance(value: object, *class_names: str) -> bool:
    """Test whether `value` is an instance of a statsmodels class with one of `class_names`."""
    return not _get_class_names(value.__class__).isdisjoint(class_names)  # type: ignore[arg-type]


def is_from_statsmodels(value: object) -> bool:
    return bool(_get_class_names(value.__class__))  # type: ignore[arg-type]


@cache
def _get_class_names(value_class: type) -> frozenset[str]:
    return frozenset(
        base.__name__ for base in value_class.__mro__ if base.__module__.startswith("statsmodels.")
    )
