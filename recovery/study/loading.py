"""Loading a study: compose its config, expand its grid, and validate every cell."""

import math
import re
from collections.abc import Collection
from dataclasses import replace
from functools import cache
from typing import Any

from recovery.contracts import StudyError
from recovery.contracts.validation import suggest_option
from recovery.study.checks import parse_check_settings
from recovery.study.composition import (
    COMPONENT_PATH,
    Composer,
    delete_value,
    get_value,
    resolve_interpolations,
    set_value,
)
from recovery.study.grid import GRID_KEYS, Grid, Point
from recovery.study.limits import measure_config, validate_fit_count, validate_total_cell_size
from recovery.study.measures import list_definitions, parse_custom_measures
from recovery.study.overrides import Override, OverridesLike, parse_overrides
from recovery.study.pairing import mask_common_keys
from recovery.study.precision import parse_mcse_targets
from recovery.study.schema import (
    STUDY_KEYS,
    Cell,
    Study,
    find_interpolated_keys,
    validate_study_keys,
)
from recovery.study.scope import to_cell_label
from recovery.study.settings import (
    DEFAULT_REPLICATIONS,
    ExportSettings,
    GridSettings,
    ReportSettings,
    convert_section,
    omit_empty_values,
)
from recovery.study.source import Config, ConfigLike, locate_config


def load_study(study: ConfigLike, overrides: OverridesLike = ()) -> Study:
    """Return `study`, which is a name, a path or a mapping, validated with `overrides` applied."""
    source = locate_config(study, "study")
    composer = Composer(source)
    parsed_overrides = parse_overrides(overrides, composer.list_options)
    builder = _ConfigBuilder(composer, parsed_overrides)

    base = builder.build(
        {override.key: override.values[0] for override in parsed_overrides if override.is_sweep}
    )
    measure_config(base, "The study with its overrides")
    validate_study_keys(base)
    grid = Grid(_resolve_grid_settings(base), parsed_overrides, composer.list_options)
    builder.added_keys |= grid.added_keys
    grid_inputs = find_interpolated_keys({key: base.get(key) for key in GRID_KEYS})
    # The grid settings grow with the cell count, so a copy for each cell would take quadratic time.
    omitted_keys = {*GRID_KEYS, *_find_unused_keys(grid_inputs, builder, grid.points)}

    def get_swept_value(point: Point, key: str) -> Any:
        """Return `key` at `point`. An entry of `cells` that omits it has the study's value."""
        return (
            point[key]
            if key in point
            else get_value(resolve_interpolations(builder.build(point, omitted_keys)), key)
        )

    points = grid.apply_exclusions(get_swept_value)
    if not base.get("target_mcse"):
        validate_fit_count(_count_literal_fits(points, builder, omitted_keys))
    cells: list[Cell] = []
    fit_count = 0
    for point in points:
        config = builder.build(point, omitted_keys)
        validate_study_keys(config, grid_inputs)
        config = resolve_interpolations(config)
        if not cells:
            validate_total_cell_size(measure_config(config, "The study"), len(points))
        labels = {
            key: to_cell_label(point[key] if key in point else get_value(config, key))
            for key in grid.keys
        }
        cell = Cell.from_config(config, labels)
        if grid.common_keys:
            stream_config = mask_common_keys(builder.build(point, omitted_keys), grid.common_keys)
            cell = replace(cell, stream_config=stream_config)
        cells.append(cell)
        if not config.get("target_mcse"):
            fit_count += cell.replications * len(cell.estimators)
            validate_fit_count(fit_count)

    report = convert_section(omit_empty_values(config), ReportSettings)
    measures = parse_custom_measures(config.get("measures"))
    measure_names = list_definitions(measures)
    return Study(
        name=str(report.name or source.name),
        description=str(report.description).strip(),
        swept=grid.keys,
        cells=cells,
        reference=_resolve_reference(report, cells),
        highlight=[str(name) for name in report.highlight],
        select=_resolve_candidates(report, cells),
        check_settings=parse_check_settings(config, measure_names),
        mcse_targets=parse_mcse_targets(config.get("target_mcse"), measure_names),
        measures=measures,
        exports=convert_section(config, ExportSettings),
        directories=source.directories,
        config=base,
        raw_target_mcse=config.get("target_mcse"),
        undeclared_keys=frozenset(builder.undeclared_keys),
    )


def _resolve_reference(report: ReportSettings, cells: list[Cell]) -> str:
    """Return the reference estimator of `report`, which defaults to the first in `cells`."""
    names = list(dict.fromkeys(name for cell in cells for name in cell.estimators))
    reference = str(report.reference or names[0])
    if reference not in names:
        raise StudyError(
            f"The reference {reference!r} is no estimator. {suggest_option(reference, names)}"
        )
    return reference


def _resolve_candidates(report: ReportSettings, cells: list[Cell]) -> dict[str, list[str]]:
    """Return the lists of estimators in `report.select` by name. A single list is named `model`."""
    if not report.select:
        return {}
    lists = report.select if isinstance(report.select, dict) else {"model": report.select}
    candidates = {str(key): [str(name) for name in names] for key, names in lists.items()}
    for names in candidates.values():
        if len(names) < 2 or len(set(names)) < len(names):
            raise StudyError(
                "select must list two or more estimators, each once, from simplest to largest, "
                f"not {names}."
            )
        for cell in cells:
            if unknown := [name for name in names if name not in cell.estimators]:
                hint = suggest_option(unknown[0], cell.estimators)
                raise StudyError(f"select names {unknown[0]!r}, which is no estimator. {hint}")
    return candidates


class _ConfigBuilder:
    """Builds the config at a point: group choices, then `overrides`, then the point's values."""

    def __init__(self, composer: Composer, overrides: list[Override]) -> None:
        self.composer = composer
        self.deleted_keys = [override.key for override in overrides if override.is_deletion]
        self.fixed_values = {
            override.key: override.values[0]
            for override in overrides
            if not (override.is_sweep or override.is_deletion)
        }
        self.added_keys = {override.key for override in overrides if override.is_addition}
        self.undeclared_keys: set[str] = set()

    def get_choices(self, point: Point) -> dict[str, str]:
        """Return the config group options that the overrides and `point` select."""
        values = self.fixed_values | point
        return {key: value for key, value in values.items() if self.composer.is_choice(key, value)}

    def build(self, point: Point, omitted_keys: Collection[str] = ()) -> Config:
        """Return the config at `point`, without the top-level keys `omitted_keys`."""
        values, choices = self.fixed_values | point, self.get_choices(point)
        config = self.composer.compose(choices, omitted_keys)
        for key in self.deleted_keys:
            path = key.partition("@")[2] or key
            if path.partition(".")[0] not in omitted_keys:
                delete_value(config, path)
        # Parents are set first, so that replacing a node does not undo a setting inside it.
        for key in sorted(values.keys() - choices.keys(), key=lambda key: (key.count("."), key)):
            if key.partition(".")[0] in GRID_KEYS and "." in key:
                swept_key = key.partition(".")[2]
                raise StudyError(
                    f"Cannot set {key}. To change what is swept, write {swept_key}=a,b."
                )
            if key.partition(".")[0] in omitted_keys:
                continue
            is_addition = key in self.added_keys
            if set_value(config, key, values[key], allow_new=is_addition) and not is_addition:
                self.undeclared_keys.add(key)
        return config


def _find_unused_keys(keys: set[str], builder: _ConfigBuilder, points: list[Point]) -> set[str]:
    """Return those of the user's top-level `keys` that no cell can set or read."""
    unused = keys.difference(STUDY_KEYS)
    if not unused:
        return unused
    texts = [
        repr(points),
        repr([x for key, x in builder.fixed_values.items() if key not in GRID_KEYS]),
    ]
    for choices in {tuple(builder.get_choices(point).items()) for point in points}:
        texts.append(repr(list(builder.composer.compose(dict(choices), GRID_KEYS).values())))
    words = set(re.findall(r"[\w-]+", " ".join(texts)))
    return unused - words


def _count_literal_fits(
    points: list[Point], builder: _ConfigBuilder, omitted_keys: Collection[str]
) -> int:
    """Return a lower bound on the number of fits at `points`, without building every cell.

    Only group choices and replaced estimators change the number of estimators. Cells whose
    `replications` or `estimators` is an interpolation, or is invalid, count as 0.
    """

    @cache
    def is_structural(key: str) -> bool:
        is_component = COMPONENT_PATH.fullmatch(key.removesuffix("._target_"))
        return bool(is_component or key == "estimators" or builder.composer.list_options(key))

    configs: dict[str, Config] = {}
    fit_count = 0
    for point in points:
        # An entry of `cells` can omit replications, and must not inherit another cell's value.
        structure = repr(
            [item for item in point.items() if is_structural(item[0])] + ["replications" in point]
        )
        if structure not in configs:
            configs[structure] = builder.build(point, omitted_keys)
        config = configs[structure]
        default = config.get("replications", DEFAULT_REPLICATIONS)
        replications: Any = point.get("replications", default)
        estimators = config.get("estimators")
        is_number = isinstance(replications, int | float) and 0 < replications < math.inf
        if is_number and isinstance(estimators, dict):
            fit_count += int(replications) * len(estimators)
    return fit_count


def _resolve_grid_settings(config: Config) -> GridSettings:
    """Return the grid settings of `config`, resolved although swept keys can still be missing."""
    values = {key: config.get(key) for key in GRID_KEYS}
    text = repr(values)
    if "${" in text:
        referenced = {key: node for key, node in config.items() if f"${{{key}" in text}
        values = resolve_interpolations(referenced | values)
    return convert_section(omit_empty_values(values), GridSettings)
