"""The key `target_mcse`, which sets the Monte Carlo standard errors that a run must reach."""

from collections.abc import Collection
from typing import Annotated, Any

from msgspec import Meta, Struct

from recovery.measures import DEFINITIONS
from recovery.study.scope import MeasureSettings
from recovery.study.settings import MeasureName, convert_section, describe_key

_Mcse = Annotated[float, Meta(gt=0), describe_key("The maximum Monte Carlo standard error.")]


class McseTarget(MeasureSettings, kw_only=True):
    """The maximum Monte Carlo standard error (MCSE) of a measure."""

    mcse: _Mcse


class PrecisionSettings(Struct, kw_only=True):
    """The key `target_mcse`, in either of its forms."""

    target_mcse: Annotated[
        dict[MeasureName, _Mcse] | list[McseTarget] | None,
        describe_key(
            "Each cell runs until its measures have these MCSEs, up to replications.",
            "a mapping from measures to MCSEs, such as {coverage: 0.005}, or a list of targets",
        ),
    ] = None


def parse_mcse_targets(
    raw_value: Any, measure_names: Collection[str] = DEFINITIONS
) -> list[McseTarget]:
    """Return the targets in `raw_value`, the `target_mcse` of a study or of a manifest."""
    targets = convert_section({"target_mcse": raw_value}, PrecisionSettings).target_mcse or []
    if isinstance(targets, dict):
        targets = [McseTarget(measure=measure, mcse=mcse) for measure, mcse in targets.items()]
    for target in targets:
        target.validate_measure("target_mcse", measure_names)
    return targets
