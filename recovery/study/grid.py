"""The points of a study: its `cells`, crossed with its `sweep`, minus those in `exclude`."""

import math
from collections.abc import Callable
from functools import cache
from itertools import product
from typing import Any

from recovery.contracts import StudyError
from recovery.contracts.validation import suggest_option
from recovery.study.checks import CheckSettings
from recovery.study.limits import MAX_CELLS, format_count
from recovery.study.overrides import OptionLister, Override, parse_override
from recovery.study.precision import PrecisionSettings
from recovery.study.settings import ExportSettings, GridSettings

Point = dict[str, Any]
GRID_KEYS = GridSettings.__struct_fields__
_STUDY_LEVEL_KEYS = (
    *("name", "description", "reference", "highlight"),
    *GRID_KEYS,
    *CheckSettings.__struct_fields__,
    *PrecisionSettings.__struct_fields__,
    *ExportSettings.__struct_fields__,
)


class Grid:
    """The grid of `settings` after `overrides`. `list_options` lists the configs of a group.

    `keys` are the swept keys, `points` their values, and `added_keys` the keys marked with '+'.
    Cells that differ only in the `common_keys` share their random numbers.
    """

    def __init__(
        self, settings: GridSettings, overrides: list[Override], list_options: OptionLister
    ) -> None:
        self.added_keys = {override.key for override in overrides if override.is_addition}
        axes = {
            key: _parse_axis(key, values, list_options)
            for key, values in self._flatten_keys(settings.sweep, is_sweep=True).items()
            if values is not None
        }
        cells = [self._flatten_keys(cell) for cell in settings.cells] or [{}]
        cell_keys = dict.fromkeys(key for cell in cells for key in cell)
        if conflicts := [key for key in cell_keys if key in axes]:
            raise StudyError(f"{conflicts[0]} is in both sweep and cells. Keep it in one of them.")
        self._rules = [self._flatten_keys(rule) for rule in settings.exclude]
        self._overridden_keys = {override.key for override in overrides}

        for override in overrides:
            key = override.key
            if override.is_deletion:
                for swept_key in (*axes, *cell_keys):
                    if f"{swept_key}.".startswith(f"{key}."):
                        self._overridden_keys.add(swept_key)
                        axes.pop(swept_key, None)
                        cell_keys.pop(swept_key, None)
            elif override.is_sweep or key in axes or key in cell_keys:
                axes[key] = override.values
        cells = [
            {key: value for key, value in cell.items() if key in cell_keys and key not in axes}
            for cell in cells
        ]

        self.keys = list(dict.fromkeys([*cell_keys, *axes]))
        for key in self.keys:
            if key.partition(".")[0] in _STUDY_LEVEL_KEYS:
                raise StudyError(f"{key} applies to the whole study, so give it one value.")
        self.common_keys = [key.lstrip("+") for key in settings.common_random_numbers]
        self._validate_common_keys()
        cell_count = len(cells) * math.prod(map(len, axes.values()))
        if cell_count > MAX_CELLS:
            raise StudyError(
                f"The study has {format_count(cell_count)} cells, and the limit is {MAX_CELLS:,}. "
                "Split it."
            )
        values = [_remove_duplicates(values) for values in axes.values()]
        self.points: list[Point] = [
            cell | dict(zip(axes, combination, strict=True))
            for cell in _remove_duplicates(cells)
            for combination in product(*values)
        ]

    def apply_exclusions(self, get_value: Callable[[Point, str], Any]) -> list[Point]:
        """Return the points that no rule excludes. `get_value` returns a key's value at a point."""

        @cache
        def group_points(key: str) -> list[tuple[Any, set[int]]]:
            """Return each distinct value of `key`, with the indices of the points that have it."""
            groups: dict[Any, tuple[Any, set[int]]] = {}
            for index, point in enumerate(self.points):
                item = get_value(point, key)
                groups.setdefault(_get_identity(item), (item, set()))[1].add(index)
            return list(groups.values())

        def find_matches(key: str, expected: Any) -> set[int]:
            matches = [indices for item, indices in group_points(key) if _is_match(item, expected)]
            return matches[0] if len(matches) == 1 else set().union(*matches)

        excluded: set[int] = set()
        for rule in self._rules:
            if unknown := [
                key for key in rule if key not in self.keys and key not in self._overridden_keys
            ]:
                raise StudyError(
                    f"exclude names {unknown[0]}, which is not swept. "
                    f"{suggest_option(unknown[0], self.keys)}"
                )
            matches = sorted((find_matches(*condition) for condition in rule.items()), key=len)
            indices = set.intersection(*matches) if matches else set(range(len(self.points)))
            if not indices and not self._overridden_keys & {*rule, "sweep", "cells"}:
                raise StudyError(f"The exclusion {rule} matches no cell. Correct or remove it.")
            excluded |= indices
        if len(excluded) == len(self.points):
            raise StudyError("Every cell is excluded. Remove a rule, or add the override ~exclude.")
        return [point for index, point in enumerate(self.points) if index not in excluded]

    def _validate_common_keys(self) -> None:
        """Each must be swept or contain a swept key, unless an override has removed that sweep."""
        if self._overridden_keys & {"sweep", "cells"}:
            return
        candidates = [*self.keys, *self._overridden_keys]
        for key in self.common_keys:
            if not any(f"{candidate}.".startswith(f"{key}.") for candidate in candidates):
                raise StudyError(
                    f"common_random_numbers names {key}, which is not swept. "
                    f"{suggest_option(key, self.keys)}"
                )
            if key == "seed":
                raise StudyError("common_random_numbers cannot name seed. Give seed one value.")

    def _flatten_keys(
        self, mapping: dict[Any, Any], prefix: str = "", *, is_sweep: bool = False
    ) -> Point:
        """Return `mapping` with dotted keys, so that `generator: {n: 5}` is `generator.n: 5`."""
        flattened: Point = {}
        for raw_key, value in mapping.items():
            key = prefix + str(raw_key).lstrip("+")
            if str(raw_key).startswith("+"):
                self.added_keys.add(key)
            is_above_settings = key.count(".") < (2 if key.startswith("estimators") else 1)
            is_nested = is_sweep or (is_above_settings and key.startswith(("gen", "est")))
            if isinstance(value, dict) and is_nested and "_target_" not in value:
                flattened |= self._flatten_keys(value, f"{key}.", is_sweep=is_sweep)
            else:
                flattened[key] = value
        return flattened


def _parse_axis(key: str, values: Any, list_options: OptionLister) -> list[Any]:
    """Return the `values` that `sweep` gives `key`, as a list. A string is in Hydra's grammar."""
    if isinstance(values, str):
        return parse_override(f"{key}={values}", list_options).values
    if values == []:
        raise StudyError(f"The sweep gives {key} no values. List some, or remove it.")
    return values if isinstance(values, list) else [values]


def _is_match(value: Any, expected: Any) -> bool:
    return value == expected or (isinstance(expected, list) and value in expected)


def _get_identity(value: Any) -> Any:
    """Return a hashable key for `value`, in which True differs from 1."""
    if isinstance(value, dict):
        return frozenset((key, _get_identity(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_get_identity, value))
    return value, value is True, value is False


def _remove_duplicates(values: list[Any]) -> list[Any]:
    unique: dict[Any, Any] = {}
    for value in values:
        unique.setdefault(_get_identity(value), value)
    return list(unique.values())
