"""Limits on the size of a config and of a study. docs/studies.md lists them."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain
from typing import Any

from omegaconf import OmegaConf

from recovery.contracts import StudyError
from recovery.contracts.expressions import abbreviate_text, measure_bracket_depth

MAX_DEPTH = 32
MAX_VALUES = 5_000_000
MAX_CHARACTERS = 50_000_000
MAX_INTEGER_DIGITS = 300

# Aliases, interpolations and defaults lists may expand a config to this multiple of its written
# size, plus an allowance.
EXPANSION_FACTOR = 20
VALUE_ALLOWANCE = 100_000
CHARACTER_ALLOWANCE = 2_000_000

MAX_CELLS = 100_000
MAX_VALUES_IN_ALL_CELLS = 100_000_000
MAX_CHARACTERS_IN_ALL_CELLS = 2_000_000_000
MAX_REPLICATIONS = 100_000_000
MAX_FITS = 50_000_000

_INTEGER_BOUND = 10**MAX_INTEGER_DIGITS
_SIZE_REMEDY = "Put large data in a file, and give its path as a setting."


@dataclass(slots=True)
class ConfigSize:
    """The size of a config. `value_count` includes keys and containers. A scalar has `depth` 0."""

    value_count: int = 0
    character_count: int = 0
    depth: int = 0

    def add(self, other: ConfigSize) -> None:
        self.value_count += other.value_count
        self.character_count += other.character_count
        self.depth = max(self.depth, other.depth)


def format_count(count: int) -> str:
    return f"{count:,}" if count < 10**15 else f"{Decimal(count):.1e}"


def create_depth_error(label: str) -> StudyError:
    return StudyError(
        f"{label} is nested deeper than the limit of {MAX_DEPTH} levels, or contains itself. "
        "Flatten it, or remove the circular reference."
    )


def validate_size(size: ConfigSize, label: str) -> None:
    """Raise `StudyError` if `size`, of the config `label`, exceeds a limit."""
    _validate_counts(size, ConfigSize(MAX_VALUES, MAX_CHARACTERS), f"{label} has", _SIZE_REMEDY)


def validate_expansion(expanded: ConfigSize, written: ConfigSize, label: str) -> None:
    """Raise `StudyError` if the references `label` make `expanded` too large for `written`."""
    max_size = ConfigSize(
        value_count=min(MAX_VALUES, VALUE_ALLOWANCE + EXPANSION_FACTOR * written.value_count),
        character_count=min(
            MAX_CHARACTERS, CHARACTER_ALLOWANCE + EXPANSION_FACTOR * written.character_count
        ),
    )
    _validate_counts(expanded, max_size, f"{label} expand to", "Nest or repeat fewer of them.")


def validate_total_cell_size(cell_size: ConfigSize, cell_count: int) -> None:
    """Raise `StudyError` if `cell_count` copies of settings of `cell_size` exceed the limits."""
    _validate_counts(
        ConfigSize(cell_size.value_count * cell_count, cell_size.character_count * cell_count),
        ConfigSize(MAX_VALUES_IN_ALL_CELLS, MAX_CHARACTERS_IN_ALL_CELLS),
        f"The settings of the {cell_count:,} cells have",
        _SIZE_REMEDY,
    )


def validate_fit_count(fit_count: int) -> None:
    """Raise `StudyError` if `fit_count` exceeds `MAX_FITS`."""
    if fit_count > MAX_FITS:
        raise StudyError(
            f"The study has at least {format_count(fit_count)} fits (cells x replications x "
            f"estimators), and the limit is {MAX_FITS:,}. Lower replications, split the study, "
            "or set target_mcse, which makes replications a cap."
        )


def validate_interpolation_depth(text: str, label: str) -> None:
    """Raise `StudyError` if `text` is nested too deeply for OmegaConf's recursive parser."""
    if "${" in text and (depth := measure_bracket_depth(text)) > MAX_DEPTH:
        raise StudyError(
            f"{label} has the interpolation {abbreviate_text(text)!r}, which is nested {depth:,} "
            f"deep, and the limit is {MAX_DEPTH}. Give its parts their own keys."
        )


def measure_config(config: Any, label: str) -> ConfigSize:
    """Return the size of `config` without resolving it, or raise if that exceeds a limit.

    A shared container counts once for each reference, but is traversed only once.
    """
    # The entries keep their containers alive, so that no id is reused.
    measured: dict[int, tuple[Any, ConfigSize]] = {}

    def measure_value(value: Any, level: int) -> ConfigSize:
        if isinstance(value, str):
            validate_interpolation_depth(value, label)
            return ConfigSize(1, len(value))
        if isinstance(value, int) and abs(value) >= _INTEGER_BOUND:
            raise StudyError(
                f"{label} has the integer {Decimal(value):.1e}, and the limit is "
                f"{MAX_INTEGER_DIGITS} digits. Use a smaller one."
            )
        if value is None or isinstance(value, int | float):
            return ConfigSize(1)
        if level > MAX_DEPTH:
            raise create_depth_error(label)
        if id(value) not in measured:
            measured[id(value)] = value, measure_container(value, level)
        return measured[id(value)][1]

    def measure_container(value: Any, level: int) -> ConfigSize:
        if isinstance(value, dict | list | tuple):
            return measure_children(value, level)
        if OmegaConf.is_config(value):
            return measure_value(OmegaConf.to_container(value), level)
        if isinstance(value, Mapping):
            return measure_children(value, level)
        if isinstance(value, range):  # len() overflows above sys.maxsize.
            return ConfigSize(1 + max(0, -((value.start - value.stop) // value.step)), depth=1)
        if hasattr(value, "tolist"):
            validate_size(ConfigSize(getattr(value, "size", 0)), label)
            return measure_value(value.tolist(), level)
        return ConfigSize(1)

    def measure_children(container: Any, level: int) -> ConfigSize:
        validate_size(ConfigSize(len(container)), label)
        is_mapping = isinstance(container, Mapping)
        size = ConfigSize(1)
        for child in chain.from_iterable(container.items()) if is_mapping else container:
            size.add(measure_value(child, level + 1))
            if size.value_count > MAX_VALUES or size.character_count > MAX_CHARACTERS:
                validate_size(size, label)
        size.depth += 1
        return size

    try:
        size = measure_value(config, 0)
    except RecursionError:  # From OmegaConf, which converts a DictConfig recursively.
        raise create_depth_error(label) from None
    if size.depth > MAX_DEPTH:
        raise create_depth_error(label)
    validate_size(size, label)
    return size


def _validate_counts(size: ConfigSize, max_size: ConfigSize, subject: str, remedy: str) -> None:
    for count, limit, unit in (
        (size.value_count, max_size.value_count, "keys and values"),
        (size.character_count, max_size.character_count, "characters"),
    ):
        if count > limit:
            raise StudyError(
                f"{subject} at least {format_count(count)} {unit}, and the limit is {limit:,}. "
                + remedy
            )
