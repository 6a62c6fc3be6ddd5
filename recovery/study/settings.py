"""The keys of a study file, as typed classes. Each class declares one section of the keys."""

from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Meta, Struct

from recovery.contracts import StudyError
from recovery.contracts.validation import convert_setting
from recovery.measures import DEFINITIONS
from recovery.study.limits import MAX_REPLICATIONS

DEFAULT_REPLICATIONS = 1000
_SEED_RANGE = "a whole number from 0 to 2^128 - 1"


def describe_key(description: str, expected: str | None = None) -> Meta:
    """Return metadata with a `description` for editors, and an `expected` phrase for errors."""
    return Meta(description=description, extra={"expected": expected})


#: YAML parses an unquoted name such as 2 or `no` as a number or a boolean.
Name = Annotated[str | int | float | bool, Meta(extra={"expected": "a name"})]
MeasureName = Annotated[
    str,
    describe_key("A performance measure.", "the name of a measure, such as coverage"),
    Meta(extra_json_schema={"examples": sorted(DEFINITIONS)}),
]


class ComponentSettings(Struct, kw_only=True, rename=lambda name: f"_{name}_"):
    """A function or class. The keys other than these reserved ones are its arguments."""

    target: Annotated[str, describe_key("The dotted name of a function or class: mine.draw.")]
    rename: Annotated[
        dict[Any, Name] | None,
        describe_key(
            "The study's name for each parameter that this code names differently.",
            "a mapping from old names to new ones",
        ),
    ] = None
    files: Annotated[
        list[Name] | None, describe_key("The data files that this code reads.", "a list of paths")
    ] = None


class CellSettings(Struct, kw_only=True):
    """The keys that can differ between cells, other than the generator and the estimators."""

    replications: Annotated[
        int, Meta(ge=1, le=MAX_REPLICATIONS), describe_key("The number of data sets in each cell.")
    ] = DEFAULT_REPLICATIONS
    seed: Annotated[
        int, Meta(ge=0), describe_key("The root of every random stream.", _SEED_RANGE)
    ] = 1
    level: Annotated[
        float,
        Meta(gt=0, lt=1),
        describe_key(
            "The confidence level of intervals. Tests use 1 - level.",
            "a number between 0 and 1, such as 0.95",
        ),
    ] = 0.95
    timeout: Annotated[
        Annotated[float, Meta(gt=0)] | None,
        describe_key(
            "The time limit for one fit, in seconds.", "the seconds for one fit, such as 60"
        ),
    ] = None
    derived: Annotated[
        dict[Any, Any] | None,
        describe_key(
            "Estimands that are functions of the parameters, by name.",
            "a mapping that gives each estimand a name, such as {ratio: a / b}",
        ),
    ] = None

    def __post_init__(self) -> None:
        if self.seed >= 2**128:  # msgspec's constraints are limited to 64 bits.
            raise StudyError(f"seed must be {_SEED_RANGE}, not {self.seed}.")


_PointList = Annotated[
    list[
        Annotated[dict[Any, Any], Meta(extra={"expected": "a mapping such as {generator.n: 50}"})]
    ],
    Meta(extra={"expected": "a list, such as [{generator.n: 50}]"}),
]


class GridSettings(Struct, kw_only=True):
    """The keys that define the cells."""

    sweep: Annotated[
        dict[Any, Any],
        describe_key(
            "The values of each swept key. Each combination is a cell.",
            "a mapping from keys to values, such as {generator.n: [50, 200]}",
        ),
    ] = {}
    cells: Annotated[_PointList, describe_key("Combinations that are crossed with sweep.")] = []
    exclude: Annotated[
        _PointList, describe_key("Rules that remove the cells that match all of their keys.")
    ] = []
    common_random_numbers: Annotated[
        list[str],
        describe_key(
            "Swept keys whose values share their random numbers, so that cells are paired.",
            "a list of swept keys, such as [generator.rate]",
        ),
    ] = []


class ReportSettings(Struct, kw_only=True):
    """The keys that title the report and choose what it compares."""

    name: Annotated[
        Name, describe_key("The report's title, and the default directory in results/.")
    ] = ""
    description: Annotated[Name, describe_key("The report's opening paragraph.", "text")] = ""
    reference: Annotated[
        Name, describe_key("The estimator that relative_precision compares with.")
    ] = ""
    highlight: Annotated[
        list[Name],
        describe_key(
            "The parameters to print, and to put first in the report.", "a list of parameter names"
        ),
    ] = []
    select: Annotated[
        list[Name] | dict[Any, list[Name]],
        describe_key(
            "Estimators to choose among, from the simplest to the largest, or named lists of them.",
            "a list of two or more estimators, or a mapping of such lists",
        ),
    ] = []


_NAMED_ENTRIES = "a mapping that gives each entry a name, which its files get"


class ExportSettings(Struct, kw_only=True):
    """The keys for `recovery report`, which validates their entries."""

    names: Annotated[
        dict[Any, Any] | None,
        describe_key(
            "Display names for estimators, parameters, measures and swept keys.",
            "a mapping from names to display names, such as {ols: Least squares}",
        ),
    ] = None
    figures: Annotated[
        dict[Any, Any] | None, describe_key("The figures to write, by file name.", _NAMED_ENTRIES)
    ] = None
    tables: Annotated[
        dict[Any, Any] | None, describe_key("The tables to write, by file name.", _NAMED_ENTRIES)
    ] = None


def convert_section[T: Struct](config: Mapping[str, Any], section_type: type[T]) -> T:
    """Return the top-level keys of `config` that `section_type` declares, as an instance of it."""
    values = {key: config[key] for key in section_type.__struct_fields__ if key in config}
    return convert_setting(values, section_type, "", StudyError)


def omit_empty_values(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return `config` without the keys whose value is null, false or empty."""
    return {key: value for key, value in config.items() if value}
