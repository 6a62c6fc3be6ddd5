"""The estimators, parameters and cells that a check, an MCSE target, a figure or a table covers."""

import json
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Protocol, Self

import numpy as np
from msgspec import Struct
lazy import pandas as pd

from recovery.contracts import StudyError
from recovery.contracts.validation import format_list, suggest_option
from recovery.measures import validate_measure
from recovery.study.settings import MeasureName, Name, convert_section, describe_key

NameSelection = str | Sequence[str] | None


class StudyLayout(Protocol):
    """The estimators and cells of a study, or of its results."""

    @property
    def estimators(self) -> list[str]: ...
    @property
    def cell_labels(self) -> list[dict[str, Any]]: ...


class ScopeSettings(Struct, kw_only=True):
    """The keys that define a `Scope`."""

    estimator: Annotated[
        Name | list[Name] | None,
        describe_key("An estimator or a list of them. The default is all.", "a name or a list"),
    ] = None
    parameter: Annotated[
        Name | list[Name] | None,
        describe_key(
            "A parameter or a list of them, in which * matches any text. The default is all.",
            "a name or a list",
        ),
    ] = None
    where: Annotated[
        dict[Any, Any] | None,
        describe_key(
            "The values of swept keys that select the cells. The default is all.",
            "a mapping from swept keys to their values, such as {generator.n: 50}",
        ),
    ] = None

    @property
    def scope(self) -> Scope:
        return Scope.from_settings(self)


class MeasureSettings(ScopeSettings, kw_only=True):
    """A measure within a scope."""

    measure: MeasureName

    def validate_measure(self, path: str, defined_names: Collection[str]) -> None:
        """Raise `StudyError` unless the entry at `path` names one of `defined_names`."""
        try:
            validate_measure(self.measure, defined_names)
        except StudyError as error:
            raise StudyError(f"In {path}: {error}") from None


@dataclass(frozen=True, kw_only=True)
class Scope:
    """A filter on results. An empty field matches all, and * in `parameters` matches any text."""

    estimators: list[str]
    parameters: list[str]
    where: dict[str, list[Any]]

    @classmethod
    def create(cls, estimator: Any = None, parameter: Any = None, where: Any = None) -> Self:
        """Return the scope of the raw values `estimator`, `parameter` and `where`."""
        return cls.from_entry({"estimator": estimator, "parameter": parameter, "where": where})

    @classmethod
    def from_entry(cls, entry: Mapping[str, Any]) -> Self:
        """Return the scope that `entry` defines, ignoring its other keys."""
        return cls.from_settings(convert_section(entry, ScopeSettings))

    @classmethod
    def from_settings(cls, settings: ScopeSettings) -> Self:
        """Return the scope of `settings`, with every value as a list."""
        return cls(
            estimators=[str(name) for name in to_list(settings.estimator)],
            parameters=[str(name) for name in to_list(settings.parameter)],
            where={
                str(key): [to_cell_label(item) for item in to_list(value) or [value]]
                for key, value in (settings.where or {}).items()
            },
        )

    def validate_names(self, study: StudyLayout) -> None:
        """Raise `StudyError` if an estimator, a swept key or a swept value is not in `study`."""
        estimators, labels = study.estimators, study.cell_labels
        if unknown := [name for name in self.estimators if name not in estimators]:
            raise StudyError(
                f"There is no estimator {unknown[0]!r}. {suggest_option(unknown[0], estimators)}"
            )
        for key, values in self.where.items():
            validate_swept_key(key, labels[0])
            swept_values = list(dict.fromkeys(cell[key] for cell in labels))
            if missing := [value for value in values if value not in swept_values]:
                raise StudyError(
                    f"{key} is never {missing[0]!r}. Choose from: {format_list(swept_values)}."
                )

    def select_cells(self, results: StudyLayout) -> list[int]:
        """Return the indices of the cells of `results` that match `where`."""
        return [
            index
            for index, cell in enumerate(results.cell_labels)
            if all(cell[key] in values for key, values in self.where.items())
        ]

    def filter_rows(
        self, table: pd.DataFrame, results: StudyLayout, by_parameter: bool = True
    ) -> pd.DataFrame:
        """Return the rows of `table` in this scope. `parameters` apply only if `by_parameter`."""
        mask = table["cell"].isin(self.select_cells(results)).to_numpy()
        if self.estimators:
            mask = mask & table["estimator"].isin(self.estimators).to_numpy()
        if self.parameters and by_parameter:
            parameters = self.select_parameters(table["parameter"].unique())
            mask = mask & table["parameter"].isin(parameters).to_numpy()
        return table[mask]

    def select_parameters(self, names: Collection[str]) -> list[str]:
        """Return the `names` that match, in the order of the patterns in `parameters`."""
        patterns = self.parameters or ["*"]
        matches = (name for pattern in patterns for name in _match_pattern(pattern, names))
        return list(dict.fromkeys(matches))

    def find_unmatched_patterns(self, names: Collection[str]) -> list[str]:
        """Return the patterns in `parameters` that match none of `names`."""
        return [pattern for pattern in self.parameters if not _match_pattern(pattern, names)]


def to_cell_label(value: Any) -> Any:
    """Return the swept `value` as a table holds it: a list or a mapping becomes JSON."""
    return json.dumps(value) if isinstance(value, list | dict) else value


def to_list(value: Any) -> list[Any]:
    """Return the sequence or scalar `value` as a list, which is empty for None."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple | np.ndarray | pd.Index) else [value]


def is_number(value: Any) -> bool:
    """Return whether `value` is an int or a float, and neither a boolean nor NaN."""
    return isinstance(value, int | float) and not isinstance(value, bool) and not math.isnan(value)


def validate_swept_key(key: Any, swept_keys: Collection[str]) -> None:
    """Raise `StudyError` unless `key` is one of `swept_keys`."""
    if not isinstance(key, str):
        raise StudyError(
            f"Name one swept key, not {key!r}. Choose from: {format_list(swept_keys)}."
        )
    if key not in swept_keys:
        full_key = next((name for name in swept_keys if name.endswith(f".{key}")), key)
        raise StudyError(f"{key} is not swept. {suggest_option(full_key, swept_keys)}")


def _match_pattern(pattern: str, names: Collection[str]) -> list[str]:
    candidates = (pattern, f"curve={pattern}", f"latent={pattern}")
    if exact_matches := [name for name in candidates if name in list(names)]:
        return exact_matches
    regex = re.compile(".*".join(map(re.escape, pattern.split("*"))), re.S)
    return [name for name in names if regex.fullmatch(name)]
