"""Parsing of Hydra's override grammar into built-in values."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Glob, QuotedString, RangeSweep
from hydra.errors import HydraException

from recovery.contracts import StudyError
from recovery.contracts.expressions import abbreviate_text, measure_bracket_depth
from recovery.study.limits import (
    MAX_CELLS,
    MAX_DEPTH,
    create_depth_error,
    format_count,
    measure_config,
)
from recovery.study.paths import split_assignment
from recovery.study.source import to_builtin

_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_PREFIXED_KEY = re.compile(r"(?s)(\s*(?:~|\+{0,2}))(.*)")
#: A dotted key with a character that Hydra's grammar lacks, as parameter names have.
_EXTENDED_KEY = re.compile(r"[\w-]+\.[\w./$-]*(?:[^\w\s.@/$-]| +\S).*", re.ASCII)

OverridesLike = str | Iterable[str] | Mapping[str, Any]
#: Returns the names of the configs in a group.
OptionLister = Callable[[str], list[str]]


@dataclass(frozen=True, kw_only=True)
class Override:
    """`key` takes each of `values`. `is_addition` is Hydra's '+', and `is_deletion` its '~'."""

    key: str
    values: list[Any]
    is_sweep: bool = False
    is_addition: bool = False
    is_deletion: bool = False


def parse_overrides(raw_overrides: OverridesLike, list_options: OptionLister) -> list[Override]:
    """Parse `raw_overrides`, strings or a mapping of single values. `glob` uses `list_options`."""
    if isinstance(raw_overrides, Mapping):
        return [
            Override(
                key=key.lstrip("+"), values=[to_builtin(value)], is_addition=key.startswith("+")
            )
            for key, value in raw_overrides.items()
        ]
    overrides = [
        parse_override(text, list_options)
        for text in ([raw_overrides] if isinstance(raw_overrides, str) else raw_overrides)
    ]
    key_counts = Counter(override.key for override in overrides if not override.is_deletion)
    if repeated := [key for key, count in key_counts.items() if count > 1]:
        raise StudyError(
            f"{repeated[0]} is overridden twice. To sweep it, write {repeated[0]}=a,b."
        )
    return overrides


def parse_override(text: str, list_options: OptionLister) -> Override:
    """Parse the override `text`. `glob` uses `list_options`."""
    label = f"The override {abbreviate_text(text)!r}"
    measure_config(text, label)
    if measure_bracket_depth(_QUOTED.sub("", text)) > MAX_DEPTH:
        raise create_depth_error(label)
    prefixed_key, assignment = split_assignment(text)
    prefix, extended_key = cast(re.Match[str], _PREFIXED_KEY.match(prefixed_key)).groups()
    is_extended = _EXTENDED_KEY.fullmatch(extended_key)
    try:
        parsed = OverridesParser.create().parse_override(
            f"{prefix}key{assignment}" if is_extended else text
        )
    except RecursionError:
        raise create_depth_error(label) from None
    except (HydraException, ValueError) as error:
        raise StudyError(
            f"Cannot read the override {text!r} ({str(error).splitlines()[0].strip()}). Write "
            "key=value or key=a,b, and put a formula in two layers of quotes: \"key='y ~ x'\"."
        ) from None
    key = parsed.key_or_group + (f"@{parsed.package}" if parsed.package else "")
    key = extended_key.strip() if is_extended else key
    value = parsed.value()
    if isinstance(value, RangeSweep):
        measure_config([value.start, value.stop, value.step], label)
        values = _expand_range(value, text)
    elif isinstance(value, Glob):
        values = value.filter(list_options(key))
    elif isinstance(value, ChoiceSweep):
        values = [_unquote_strings(item) for item in value.list]
    elif parsed.is_sweep_override():
        raise StudyError(f"{text} has no list of values. Use a,b,c or range(start, stop, step).")
    else:
        values = [_unquote_strings(value)]
    if not isinstance(value, RangeSweep):
        measure_config(values, label)
    if not values:
        raise StudyError(f"{text} gives no values. Note that a range stops before its end.")
    return Override(
        key=key,
        values=values,
        is_sweep=parsed.is_sweep_override(),
        is_addition=parsed.is_add() or parsed.is_force_add(),
        is_deletion=parsed.is_delete(),
    )


def _expand_range(sweep: RangeSweep, text: str) -> list[Any]:
    """Expand `sweep` in decimal, so that range(0.1, 0.4, 0.1) is exactly 0.1, 0.2 and 0.3."""
    arguments: tuple[Any, ...] = (sweep.start, sweep.stop, sweep.step)
    if sweep.step == 0 or not all(map(math.isfinite, arguments)):
        raise StudyError(f"{text} never ends. Give finite limits and a step other than 0.")
    start, stop, step = (Decimal(repr(number)) for number in arguments)
    count = math.ceil((stop - start) / step)
    if count > MAX_CELLS:
        raise StudyError(
            f"{text} has {format_count(count)} values, and the limit is {MAX_CELLS:,}. Use fewer."
        )
    if all(isinstance(number, int) for number in arguments):
        return list(range(*arguments))
    return [float(start + index * step) for index in range(count)]


def _unquote_strings(value: Any) -> Any:
    if isinstance(value, QuotedString):
        return value.text
    if isinstance(value, list):
        return [_unquote_strings(item) for item in value]
    if isinstance(value, dict):
        return {_unquote_strings(key): _unquote_strings(item) for key, item in value.items()}
    return value
