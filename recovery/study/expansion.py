"""Limits on OmegaConf's interpolations and on Hydra's defaults lists.

Neither library has a limit or a callback, and what they will expand cannot be read from a config:
keys can be computed, resolvers can select other nodes, and a merge resolves interpolations. So each
context manager here wraps the library functions that do one step of the expansion, while it is
active. The requirement on hydra-core fixes the minor version of both libraries.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from threading import RLock
from typing import Any

from hydra._internal import defaults_list
from hydra._internal.sources_registry import SourcesRegistry
from omegaconf import Node, OmegaConf, base
from omegaconf.grammar_visitor import GrammarVisitor

from recovery.contracts import StudyError
from recovery.contracts.expressions import abbreviate_text
from recovery.study.limits import (
    MAX_DEPTH,
    ConfigSize,
    create_depth_error,
    measure_config,
    validate_expansion,
)
from recovery.study.yaml_size import measure_yaml_file

MAX_INCLUDED_CONFIGS = 1000
EVALUATION_ALLOWANCE = 10_000
EVALUATIONS_PER_INTERPOLATION = 10

_LOCK = RLock()


class _LimitExceeded(BaseException):
    """Propagates a `StudyError` through the libraries, which wrap or suppress every `Exception`."""


class InterpolationBudget:
    """The work that interpolations may cause, which grows with the configs that are added."""

    def __init__(self) -> None:
        self._written, self._expanded = ConfigSize(), ConfigSize()
        self._max_evaluations = EVALUATION_ALLOWANCE
        self._evaluation_count = self._depth = 0

    def add_config(self, size: ConfigSize, text: str) -> None:
        """Raise the limits for a config with the written `size` and the source `text`."""
        self._written.add(size)
        self._max_evaluations += EVALUATIONS_PER_INTERPOLATION * text.count("${")

    def evaluate_interpolation(self, visit: Callable[..., Any], visitor: Any, context: Any) -> Any:
        """Evaluate one `${...}`, and count it and the size of its value."""
        label = f"The interpolation {abbreviate_text(context.getText())}"
        self._evaluation_count += 1
        if self._evaluation_count > self._max_evaluations:
            raise StudyError(
                f"{label} is evaluation number {self._evaluation_count:,} in one config, and the "
                f"limit is {self._max_evaluations:,}. Nest or repeat fewer interpolations."
            )
        if self._depth >= MAX_DEPTH:
            raise create_depth_error(label)
        self._depth += 1
        try:
            result = visit(visitor, context)
        except RecursionError:
            raise create_depth_error(label) from None
        finally:
            self._depth -= 1
        is_scalar_node = isinstance(result, Node) and not OmegaConf.is_config(result)
        self._expanded.add(measure_config(result._value() if is_scalar_node else result, label))
        validate_expansion(self._expanded, self._written, f"{label} and those before it")
        return result


@contextmanager
def limit_interpolations(config: Any) -> Iterator[InterpolationBudget]:
    """Raise `StudyError` if interpolations exceed the limits for the size of `config`."""
    budget = InterpolationBudget()
    budget.add_config(measure_config(config, "The config"), repr(config))
    try:
        with (
            _wrap_function(GrammarVisitor, "visitInterpolation", budget.evaluate_interpolation),
            _wrap_function(base, "parse", _parse_interpolation),
        ):
            yield budget
    except RecursionError:
        raise create_depth_error("The expanded config") from None


@contextmanager
def limit_composition(config: Any) -> Iterator[None]:
    """Raise `StudyError` if composing `config` reads a file, or includes configs, above a limit.

    Hydra must be initialised, because its plugin scan creates the class that reads files.
    """
    file_sizes: dict[str, ConfigSize] = {}
    written, included = ConfigSize(), ConfigSize()
    ancestors: list[str] = []
    include_count = 0

    def load_config(load: Callable[..., Any], source: Any, config_path: str) -> Any:
        path = Path(source.path, source._normalize_file_name(config_path))
        written_size, file_sizes[config_path] = measure_yaml_file(path)
        written.add(written_size)
        budget.add_config(written_size, path.read_text(encoding="utf-8"))
        return load(source, config_path)

    def include_config(create_tree: Callable[..., Any], **arguments: Any) -> Any:
        nonlocal include_count
        entry = arguments["root"].node
        if entry.is_virtual() or arguments["is_root_config"] or entry.get_name() is None:
            return create_tree(**arguments)
        name = entry.get_config_path()
        if len(ancestors) > MAX_DEPTH:  # The first is the primary config.
            raise StudyError(
                f"The defaults lists {' -> '.join(ancestors[1:5])} -> ... are nested deeper than "
                f"the limit of {MAX_DEPTH} levels. Remove the entry by which a config includes "
                "itself, or flatten them."
            )
        if ancestors and not name.startswith("hydra/"):
            include_count += 1
        if include_count > MAX_INCLUDED_CONFIGS:
            raise StudyError(
                f"{name} is config number {include_count:,} that the defaults lists include, and "
                f"the limit is {MAX_INCLUDED_CONFIGS:,}. Nest or repeat fewer entries."
            )
        ancestors.append(name)
        tree = create_tree(**arguments)
        ancestors.pop()
        included.add(file_sizes.get(name, ConfigSize()))
        validate_expansion(included, written, f"The defaults lists that include {name}")
        return tree

    with (
        limit_interpolations(config) as budget,
        _wrap_function(SourcesRegistry.instance().resolve("file"), "load_config", load_config),
        _wrap_function(defaults_list, "_create_defaults_tree_impl", include_config),
    ):
        yield


@lru_cache(maxsize=256)
def _parse_interpolation(parse: Callable[[str], Any], text: str) -> Any:
    """Cache `parse(text)`, which OmegaConf repeats for each reference to the same string."""
    return parse(text)


@contextmanager
def _wrap_function(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Call `wrapper(original, ...)` instead of `owner.name`. Its `StudyError` ends the block."""

    def call_wrapper(*arguments: Any, **options: Any) -> Any:
        try:
            return wrapper(original, *arguments, **options)
        except StudyError as error:
            raise _LimitExceeded(error) from None

    with _LOCK:
        original = getattr(owner, name)
        setattr(owner, name, call_wrapper)
        try:
            yield
        except _LimitExceeded as exceeded:
            raise exceeded.args[0] from None
        finally:
            setattr(owner, name, original)
