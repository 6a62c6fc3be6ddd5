"""A loaded study with its cells and components, and the validation of a config's keys."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from recovery.contracts import StudyError
from recovery.contracts.expressions import abbreviate_text
from recovery.contracts.validation import convert_setting, suggest_option
from recovery.measures import MeasureDefinition
from recovery.scoring.derived import DerivedEstimand, parse_derived
from recovery.study.checks import CheckSettings
from recovery.study.directory import build_default_directory
from recovery.study.measures import CustomMeasureSettings, list_definitions
from recovery.study.precision import McseTarget, PrecisionSettings
from recovery.study.settings import (
    CellSettings,
    ComponentSettings,
    ExportSettings,
    GridSettings,
    ReportSettings,
    convert_section,
)
from recovery.study.source import Config

#: The classes that declare the top-level keys, other than `generator` and `estimators`.
SECTIONS = (
    CellSettings,
    GridSettings,
    ReportSettings,
    CheckSettings,
    PrecisionSettings,
    CustomMeasureSettings,
    ExportSettings,
)
STUDY_KEYS = (
    "generator",
    "estimators",
    *(key for section in SECTIONS for key in section.__struct_fields__),
)
EXPORT_KEYS = ExportSettings.__struct_fields__
RESERVED_KEYS = ComponentSettings.__struct_encode_fields__


@dataclass(frozen=True, kw_only=True)
class Component:
    """A generator or an estimator, at `path` in the config.

    `rename` maps its parameter names to the study's, and `files` are data files that it reads.
    """

    path: str
    target: str
    settings: Config
    rename: dict[str, str]
    files: list[str]

    @classmethod
    def from_config(cls, node: Any, path: str) -> Self:
        """Return the component that the resolved `node` at `path` defines."""
        if not isinstance(node, dict) or not isinstance(node.get("_target_"), str):
            raise _create_target_error(node, path)
        reserved_values, settings = {}, {}
        for key, value in node.items():
            name = str(key)
            if len(name) < 2 or not name[0] == name[-1] == "_":
                settings[name] = value
            else:
                reserved_values[name] = value if name == "_target_" else value or None
        reserved = convert_setting(reserved_values, ComponentSettings, path, StudyError)
        new_names = reserved.rename or {}
        if new_names and len(set(map(str, new_names.values()))) < len(new_names):
            raise StudyError(
                f"{path}._rename_ must map old names to distinct new ones, not {new_names}."
            )
        return cls(
            path=path,
            target=reserved.target,
            settings=settings,
            rename={str(old): str(new) for old, new in new_names.items()},
            files=[str(file) for file in reserved.files or ()],
        )


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One point of the sweep. `labels` holds the value of each swept key."""

    labels: Config
    generator: Component
    estimators: dict[str, Component]
    replications: int
    seed: int
    level: float
    derived: tuple[DerivedEstimand, ...] = ()
    timeout: float = math.inf
    #: With common random numbers, the part of the generator's config that selects its stream.
    stream_config: Config | None = None

    @classmethod
    def from_config(cls, config: Config, labels: Config) -> Self:
        """Return the cell with `labels` that the resolved `config` defines."""
        estimators = config.get("estimators")
        if not isinstance(estimators, dict) or not estimators or "_target_" in estimators:
            raise StudyError(
                "estimators must name at least one estimator, such as "
                f"{{mean: {{_target_: mine.mean}}}}, not {abbreviate_text(repr(estimators))}."
            )
        if booleans := [name for name in estimators if isinstance(name, bool)]:
            raise StudyError(
                f"An estimator has the name {booleans[0]}, because YAML reads no, yes, on and off "
                "as booleans. Quote that estimator name."
            )
        settings = convert_section(config, CellSettings)
        return cls(
            labels=labels,
            generator=Component.from_config(config.get("generator"), "generator"),
            estimators={
                str(name): Component.from_config(node, f"estimators.{name}")
                for name, node in estimators.items()
            },
            replications=settings.replications,
            seed=settings.seed,
            level=settings.level,
            derived=parse_derived(settings.derived) if settings.derived else (),
            timeout=settings.timeout or math.inf,
        )


@dataclass(frozen=True, kw_only=True)
class Study:
    """The validated `cells` of a study, and the settings that apply to all of them.

    `directories` hold the user's modules. `undeclared_keys` are set by an override or a sweep
    although no file has them. The manifest records `config`, which is composed but unresolved, and
    `raw_target_mcse`, from which `mcse_targets` are parsed.
    """

    name: str
    cells: list[Cell]
    reference: str
    directories: tuple[Path, ...]
    description: str = ""
    swept: list[str] = field(default_factory=list)
    highlight: list[str] = field(default_factory=list)
    select: dict[str, list[str]] = field(default_factory=dict)
    check_settings: CheckSettings = field(default_factory=CheckSettings)
    mcse_targets: list[McseTarget] = field(default_factory=list)
    measures: dict[str, Config] = field(default_factory=dict)
    exports: ExportSettings = field(default_factory=ExportSettings)
    config: Config = field(default_factory=dict)
    raw_target_mcse: Any = None
    undeclared_keys: frozenset[str] = frozenset()

    @classmethod
    def from_cell(cls, cell: Cell, *, name: str, directories: tuple[Path, ...]) -> Self:
        """Return the study `name` of only `cell`, whose code is imported from `directories`."""
        reference = next(iter(cell.estimators))
        return cls(name=name, cells=[cell], reference=reference, directories=directories)

    @property
    def estimators(self) -> list[str]:
        return list(dict.fromkeys(name for cell in self.cells for name in cell.estimators))

    @property
    def cell_labels(self) -> list[Config]:
        return [cell.labels for cell in self.cells]

    @property
    def definitions(self) -> dict[str, MeasureDefinition]:
        """The built-in measures, and those in `measures`."""
        return list_definitions(self.measures)

    def get_default_directory(self) -> Path:
        """Return results/<name>. Raise `StudyError` if that is no valid path inside results/."""
        return build_default_directory(self.name)


def find_interpolated_keys(config: Config) -> set[str]:
    """Return the top-level keys that the interpolations in `config` read."""
    return set(re.findall(r"\$\{(?:oc\.select:)?\s*\.*([\w-]+)", repr(config)))


def validate_study_keys(config: Config, extra_keys: Collection[str] = ()) -> None:
    """Raise `StudyError` if `config` has an unknown top-level key.

    A key is also allowed if an interpolation reads it, or if it is in `extra_keys`.
    """
    user_keys = [key for key in config if key not in STUDY_KEYS]
    if not user_keys:
        return
    allowed_keys = find_interpolated_keys(config).union(extra_keys)
    for key in user_keys:
        if key in allowed_keys:
            continue
        estimators = config.get("estimators")
        nodes = {"generator": config.get("generator")}
        if isinstance(estimators, dict):
            nodes |= {f"estimators.{name}": node for name, node in estimators.items()}
        parents = [path for path, node in nodes.items() if isinstance(node, dict) and key in node]
        options = [*STUDY_KEYS, "defaults", *(name for name in config if name in allowed_keys)]
        hint = f"Did you mean '{parents[0]}.{key}'?" if parents else suggest_option(key, options)
        raise StudyError(f"Unknown key {key!r} in the study. {hint}")


def _create_target_error(node: Any, path: str) -> StudyError:
    message = (
        f"{path} needs a _target_ that names a function or class, such as {{_target_: mine.draw}}."
    )
    if isinstance(node, dict) and "_target_" not in node:
        similar_keys = [key for key in node if "target" in str(key)]
        if similar_keys:
            return StudyError(f"{message} It has {similar_keys[0]!r} instead.")
    if node is None:
        return StudyError(message)
    return StudyError(f"{message} It is {abbreviate_text(repr(node))}.")
