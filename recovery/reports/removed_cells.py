"""Adapting a figure or table entry to a run whose overrides removed cells or estimators."""

from collections.abc import Mapping
from typing import Any

from recovery.contracts.validation import format_list
from recovery.results.results import Results
from recovery.study.composition import get_value
from recovery.study.grid import GRID_KEYS
from recovery.study.scope import Scope, to_list


class RemovedByOverrideError(Exception):
    """An entry shows only what an override removed. The message says what that is."""


def adapt_arguments(arguments: Mapping[str, Any], results: Results) -> dict[str, Any]:
    """Return an entry's `arguments` without what the overrides of `results` removed.

    A name that no override can have removed is kept, so that it is reported as an error.
    """
    overridden_keys = [
        str(override).partition("=")[0].lstrip("+~") for override in results.manifest["overrides"]
    ]

    def is_overridden(key: Any) -> bool:
        return any(x in GRID_KEYS or f"{key}.".startswith(f"{x}.") for x in overridden_keys)

    adapted, scope = dict(arguments), Scope.from_entry(arguments)
    swept_keys, where = results.manifest["swept"], dict(scope.where)
    for key, values in scope.where.items():
        if not is_overridden(key):
            continue
        present = _list_present_values(key, results)
        where[key] = [value for value in values if value in present]
        if not where[key]:
            raise RemovedByOverrideError(f"the cells with {key} = {format_list(values)}")
        if key not in swept_keys:
            del where[key]
    adapted["where"] = where

    def is_unswept(key: Any) -> bool:
        return key not in swept_keys and is_overridden(key)

    for name in ("x", "across"):
        if (axis_key := adapted.get(name)) not in (None, "estimator") and is_unswept(axis_key):
            raise RemovedByOverrideError(f"the sweep of {axis_key}")
    if "order" in adapted:
        adapted["order"] = [key for key in to_list(adapted["order"]) if not is_unswept(key)]
    removed = [
        name
        for name in scope.estimators
        if name not in results.estimators
        and {"estimators", f"estimators.{name}"} & {*overridden_keys}
    ]
    if removed:
        adapted["estimator"] = [name for name in scope.estimators if name not in removed]
        if not adapted["estimator"]:
            raise RemovedByOverrideError(f"the estimator {format_list(removed)}")
    return adapted


def _list_present_values(key: str, results: Results) -> list[Any]:
    if key in results.manifest["swept"]:
        return [labels[key] for labels in results.cell_labels]
    return [get_value(results.manifest["config"], key)]
