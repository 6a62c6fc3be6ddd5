"""Validation and export of a study's `figures` and `tables` entries."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from recovery import figures, tables
from recovery.contracts import RecoveryError, StudyError
from recovery.contracts.validation import format_list, suggest_option, validate_keys
from recovery.execution.progress import log
from recovery.figures.canvas import FigureOptions, parse_width
from recovery.figures.files import FORMATS as FIGURE_FORMATS
from recovery.formatting.names import parse_display_names
from recovery.measures import DEFINITIONS, validate_measure
from recovery.reports.overview import Overview
from recovery.reports.removed_cells import RemovedByOverrideError, adapt_arguments
from recovery.results.options import SummaryKeywords, SummaryOptions
from recovery.results.results import Results
from recovery.results.selection import SelectionOptions
from recovery.study.scope import Scope, to_list
from recovery.study.settings import ExportSettings, convert_section

MAX_DEFAULT_PARAMETERS = 6
#: The default figures are omitted above this number of cells times estimators.
MAX_DEFAULT_COMBINATIONS = 60
#: For each kind of topic, its default table's name, and each figure with the measure that it needs.
_TOPIC_EXPORTS = {
    "test": ("tests", {"power": "rejection"}),
    "truth": (
        "recovery",
        {"estimate_against_truth": "truth_slope", "calibration": "rank_distance"},
    ),
    "custom": ("measures", {}),
}


class _ExportEntry(NamedTuple):
    """The `function` that builds a figure or table, its `arguments`, and the file `formats`."""

    function: Callable[..., Any]
    arguments: dict[str, Any]
    formats: list[str]


def validate_export_entries(
    config: Mapping[str, Any], measures: Collection[str] = DEFINITIONS
) -> None:
    """Validate `names`, `figures` and `tables` in `config`, whose entries can show `measures`."""
    settings = convert_section(config, ExportSettings)
    parse_display_names(settings.names)
    for section in ("figures", "tables"):
        for name, raw_entry in (getattr(settings, section) or {}).items():
            _parse_entry(section, str(name), raw_entry, measures)


def write_exports(results: Results, common: bool, name_suffix: str) -> None:
    """Write the figures and tables of `results`, with `name_suffix` after each file's stem.

    `common` is the default for the entries' option of that name. An error in one entry is raised
    after the other entries are written. An entry for cells that an override removed is skipped.
    """
    sections = {
        "figures": results.manifest["figures"] or {},
        "tables": results.manifest["tables"] or {},
    }
    errors = []
    if not any(sections.values()):
        sections = _build_default_entries(results)
    for section, raw_entries in sections.items():
        save: Any = figures.save if section == "figures" else tables.PaperTable.save
        for name, raw_entry in raw_entries.items():
            entry = _parse_entry(section, str(name), raw_entry, results.definitions)
            try:
                arguments = adapt_arguments(entry.arguments, results)
                output = entry.function(results, **{"common": common} | arguments)
            except RemovedByOverrideError as error:
                log(f"Skipping {section}.{name}: an override removed {error}.")
                continue
            except RecoveryError as error:
                errors.append(f"{section}.{name}: {error}")
                continue
            for extension in entry.formats:
                save(output, results.folder / section / f"{name}{name_suffix}.{extension}")
    if errors:
        raise StudyError("\n".join([*errors, "The other figures and tables are written."]))


def _parse_entry(
    section: str, name: str, raw_entry: Any, measures: Collection[str]
) -> _ExportEntry:
    """Validate and return `raw_entry`, the entry `name` of `section` ("figures" or "tables")."""
    path = f"{section}.{name}"
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise StudyError(
            f"{path}: {name!r} is not a valid file name. Use at most 100 letters, digits, '_', '-' "
            "and '.', and do not start with '-' or '.'."
        )
    if not isinstance(raw_entry, Mapping | None):
        raise StudyError(f"{path} must be a mapping, as in {{measure: bias}}, not {raw_entry!r}.")
    arguments, function, allowed_formats = dict(raw_entry or {}), tables.table, tables.FORMATS
    option_keys = [*SelectionOptions.__annotations__]
    if section == "figures":
        kind = arguments.pop("kind", name)
        if kind not in figures.KINDS:
            raise StudyError(
                f"{path} has the unknown kind {kind!r}. {suggest_option(kind, figures.KINDS)}"
            )
        function, allowed_formats = getattr(figures, kind), FIGURE_FORMATS
        option_keys = [*FigureOptions.__annotations__, "kind"]
        parse_width(arguments.get("width"))
    function_keys = list(inspect.signature(function).parameters)[1:-1]
    validate_keys(path, arguments, [*function_keys, *option_keys, "formats"], StudyError)
    formats = to_list(arguments.pop("formats", allowed_formats))
    if not formats or any(extension not in allowed_formats for extension in formats):
        raise StudyError(
            f"{path}.formats must be one or more of {format_list(allowed_formats)}, "
            f"not {formats!r}."
        )
    for measure in to_list(arguments.get("measure")):
        validate_measure(measure, measures)
    Scope.from_entry(arguments)
    SummaryOptions(**{x: arguments[x] for x in SummaryKeywords.__annotations__ if x in arguments})
    parse_display_names(arguments.get("names"))
    return _ExportEntry(function, arguments, formats)


def _build_default_entries(results: Results) -> dict[str, dict[str, Any]]:
    """Return the entries to export for `results` when its study defines none."""
    summary = results.compute_summary().dropna(subset="value")
    overview = Overview(results, common=False)
    entries: dict[str, dict[str, Any]] = {"figures": {}, "tables": {}}
    scored = summary.loc[summary["measure"] == "bias", "parameter"].unique().tolist()
    highlighted = [name for name in results.manifest["highlight"] if name in scored]
    parameters = (highlighted or scored)[:MAX_DEFAULT_PARAMETERS]
    available = summary.loc[summary["parameter"].isin(parameters), "measure"].unique()
    if parameters:
        measures = [name for name in tables.DEFAULT_MEASURES if name in available]
        entries["tables"]["performance"] = {"measure": measures, "parameter": "*"}
    combination_count = len(results.cells) * len(results.estimators)
    if combination_count <= MAX_DEFAULT_COMBINATIONS and len(results.fit_rows):
        entries["figures"]["statuses"] = {}
        if parameters:
            measures = [name for name in ("bias", "coverage") if name in available]
            entries["figures"]["lollipop"] = {"measure": measures, "parameter": parameters}
    for topic_kind, (table_name, kinds) in _TOPIC_EXPORTS.items():
        topics = [x for x in overview.list_main_topics() if x.kind == topic_kind and x.is_primary]
        if not topics:
            continue
        measures = list(dict.fromkeys(name for topic in topics for name in topic.headings))
        names = [topic.parameter for topic in topics]
        entries["tables"][table_name] = {"measure": measures, "parameter": names}
        for kind, measure in kinds.items():
            names = [x.parameter for x in topics if x.rows[measure].notna().any()]
            names = names[:MAX_DEFAULT_PARAMETERS]
            if 0 < combination_count * len(names) <= MAX_DEFAULT_COMBINATIONS:
                entries["figures"][kind] = {"parameter": names}
    return entries
