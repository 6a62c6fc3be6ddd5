"""The keys of a study that `recovery check` reads."""

import math
import sys
from collections.abc import Collection, Mapping
from typing import Annotated, Any

from msgspec import Meta, Struct

from recovery.contracts import StudyError
from recovery.measures import DEFINITIONS, MeasureDefinition
from recovery.study.scope import MeasureSettings
from recovery.study.settings import convert_section, describe_key

#: The maximum failure rate, unless a check of `failure_rate` sets another.
DEFAULT_MAX_FAILURE_RATE = 0.01


class Check(MeasureSettings, kw_only=True):
    """The range in which the true value of a measure must lie."""

    between: Annotated[
        list[float | None],
        Meta(min_length=2, max_length=2),
        describe_key(
            "The lower and upper limits. null leaves a side open.",
            "two limits, with null for an open side",
        ),
    ]
    catch: Annotated[
        Annotated[float, Meta(gt=0, le=sys.float_info.max)] | None,
        describe_key(
            "The distance beyond the range that the check must have the power to detect.",
            "a number above 0",
        ),
    ] = None
    missing: Annotated[
        float,
        Meta(ge=0, le=1),
        describe_key(
            "The maximum proportion of usable fits without the checked value.",
            "a proportion from 0 to 1",
        ),
    ] = 0.05

    @property
    def _definition(self) -> MeasureDefinition:
        """The measure's definition. A custom measure has no known range before it is computed."""
        return DEFINITIONS.get(self.measure) or MeasureDefinition(self.measure)

    @property
    def low(self) -> float:
        """The lower limit, clipped to the range of the measure."""
        limit, minimum = self.between[0], self._definition.range[0]
        return float(minimum) if limit is None else max(limit, minimum)

    @property
    def high(self) -> float:
        """The upper limit, clipped to the range of the measure."""
        limit, maximum = self.between[1], self._definition.range[1]
        return float(maximum) if limit is None else min(limit, maximum)

    def validate_limits(self, path: str) -> None:
        """Raise `StudyError` unless the check at `path` can both pass and fail."""
        definition = self._definition
        minimum, maximum = definition.range
        lower, upper = self.between
        subject = f"{path}.between"
        limits = f"[{', '.join('null' if x is None else f'{x:g}' for x in self.between)}]"
        if any(limit is not None and math.isnan(limit) for limit in self.between):
            raise StudyError(f"{subject} must be two limits, with null for an open side: {limits}.")
        if lower is not None and upper is not None and lower > upper:
            raise StudyError(f"{subject} must have the lower limit first, not {limits}.")
        if self.low > self.high or (definition.is_proportion and upper is not None and upper > 1):
            raise StudyError(
                f"{subject} must lie in the range of {self.measure}, {minimum:g} to {maximum:g}, "
                f"not {limits}."
            )
        if self.low <= minimum and self.high >= maximum:
            raise StudyError(f"{subject} allows every value of {self.measure}. Narrow {limits}.")


class CheckSettings(Struct, kw_only=True):
    """The range checks, the baseline and their tolerances."""

    checks: Annotated[
        list[Check],
        describe_key(
            "The ranges that `recovery check` tests.",
            "a list, such as [{measure: bias, between: [-1, 1]}]",
        ),
    ] = []
    false_alarms: Annotated[
        float,
        Meta(gt=0, lt=1),
        describe_key(
            "The family-wise type I error rate of the checks.",
            "a number between 0 and 1, such as 0.001",
        ),
    ] = 0.001
    baseline: Annotated[
        str | None,
        describe_key("The file of a recorded run to compare with.", "the path of a file"),
    ] = None
    drift: Annotated[
        float,
        Meta(gt=0, lt=1),
        describe_key(
            "The tolerance for a change from the baseline.",
            "a number between 0 and 1, such as 0.01",
        ),
    ] = 0.01


def parse_check_settings(
    config: Mapping[str, Any], measure_names: Collection[str] = DEFINITIONS
) -> CheckSettings:
    """Return the check settings in the resolved `config`. A null value selects the default."""
    values = {key: value for key, value in config.items() if value is not None}
    settings = convert_section(values | {"checks": config.get("checks") or []}, CheckSettings)
    for index, check in enumerate(settings.checks):
        check.validate_measure(f"checks.{index}", measure_names)
        check.validate_limits(f"checks.{index}")
    return settings
