"""Display names for estimators, parameters, measures, swept keys and their values."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd
lazy from matplotlib.mathtext import MathTextParser

from recovery.contracts import StudyError
from recovery.formatting.markup import MathText

PERFORMANCE_HEADINGS = (
    "estimator",
    "bias (MCSE)",
    "emp. SE",
    "model SE",
    "RMSE",
    "coverage (MCSE)",
    "used",
    "failed",
)


def parse_display_names(config: Any) -> dict[str, str]:
    """Return the display names in `config`, whose values are text or `{math: TEXT}`."""
    if not isinstance(config, Mapping | None):
        raise StudyError(
            "names must map each name to its display name, as in {ols: Least squares}, "
            f"not {config!r}."
        )
    return {str(name): _parse_name(str(name), value) for name, value in (config or {}).items()}


def _parse_name(name: str, raw_value: Any) -> str:
    """Return the display name that `raw_value` defines for `name`, validating any maths."""
    if not isinstance(raw_value, Mapping | list) and raw_value is not None:
        return str(raw_value)
    text = raw_value.get("math") if isinstance(raw_value, Mapping) and len(raw_value) == 1 else None
    if not isinstance(text, str) or text.count("$") % 2:
        raise StudyError(
            f"names.{name} must be text, or maths such as {{math: '$\\beta_1$'}}, "
            f"not {raw_value!r}."
        )
    math_text = MathText(text if "$" in text else f"${text}$")
    math_text.plain = name
    try:
        MathTextParser("path").parse(math_text)
    except ValueError as error:
        cause = str(error).strip().splitlines()[-1]
        raise StudyError(f"The maths {text!r} in names.{name} cannot be parsed: {cause}") from None
    return math_text


def format_cell_labels(cells: pd.DataFrame) -> list[list[str]]:
    """Return the swept values of each row of `cells` as strings."""
    columns = [[str(value) for value in cells[key].tolist()] for key in cells.columns]
    return [[column[row] for column in columns] for row in range(len(cells))]


def shorten_keys(cells: pd.DataFrame) -> list[str]:
    """Return the last component of each swept key of `cells`, or the full key if ambiguous."""
    keys = [str(key) for key in cells.columns]
    names = [_shorten_key(key) for key in keys]
    return [
        key if name in PERFORMANCE_HEADINGS or names.count(name) > 1 or name.isdigit() else name
        for name, key in zip(names, keys, strict=True)
    ]


def _shorten_key(key: str) -> str:
    """A parameter's name can contain dots, and a unit's count is known by the unit's name."""
    if match := re.search(r"\.parameters\.(.+)|\.units\.(.+)\.count$", key):
        return match[1] or match[2]
    return key.rpartition(".")[2]


def format_cell(labels: Mapping[str, Any]) -> str:
    """Return a cell's `labels` as comma-separated key=value pairs."""
    return ", ".join(f"{key}={value}" for key, value in labels.items())
