"""Performance measures. Every module here is loaded, so a new measure needs only its own file."""

import pkgutil
from collections.abc import Collection
from importlib import import_module
from typing import Any

from recovery.contracts import StudyError
from recovery.contracts.validation import suggest_option
from recovery.measures.definition import DEFINITIONS, MEASURES, MeasureDefinition
from recovery.measures.replications import Array, ReplicationEstimates, compute_proportion

__all__ = [
    "DEFINITIONS",
    "MEASURES",
    "Array",
    "MeasureDefinition",
    "ReplicationEstimates",
    "compute_monte_carlo_limits",
    "compute_proportion",
    "validate_measure",
]

# In alphabetical order, which determines the order of the summary's rows.
for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")


def validate_measure(name: Any, defined_names: Collection[str] = DEFINITIONS) -> str:
    """Return `name`, or raise `StudyError` if it is not one of `defined_names`."""
    if not isinstance(name, str) or name not in defined_names:
        raise StudyError(f"There is no measure {name!r}. {suggest_option(name, defined_names)}")
    return name


def compute_monte_carlo_limits(rows: Any, measure: str | MeasureDefinition) -> tuple[Any, Any]:
    """Return 95% Monte Carlo limits from the `value`, `mcse` and `n_used` of `rows`.

    They are clipped to the range of `measure`. A proportion has Wilson's interval, whose width is
    positive at 0 and 1.
    """
    z, definition = 1.96, DEFINITIONS[measure] if isinstance(measure, str) else measure
    centre, half_width = rows["value"], z * rows["mcse"]
    if definition.is_proportion:
        weight = z**2 / rows["n_used"]
        half_width = (weight * centre * (1 - centre) + weight**2 / 4) ** 0.5 / (1 + weight)
        centre = (centre + weight / 2) / (1 + weight)
    return (centre - half_width).clip(*definition.range), (centre + half_width).clip(
        *definition.range
    )
