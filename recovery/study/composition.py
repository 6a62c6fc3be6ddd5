"""Defaults lists and config groups, through Hydra, and edits to the composed config."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from recovery.contracts import StudyError
from recovery.contracts.expressions import abbreviate_text
from recovery.contracts.validation import suggest_option
from recovery.study.expansion import limit_composition, limit_interpolations
from recovery.study.limits import MAX_DEPTH, create_depth_error, measure_config
from recovery.study.paths import split_path
from recovery.study.source import Config, ConfigSource

_PRIMARY_CONFIG = "_recovery_primary_"
#: The path of the generator or of one estimator.
COMPONENT_PATH = re.compile(r"generator|estimators\.[^.]+")
#: The path of a generator inside a wrapper, or of the model that a generator draws from.
_NESTED_COMPONENT_PATH = re.compile(r"generator(\.generator)*(\.model)?")


class Composer:
    """Composes `source` once for each choice of config groups, because composing is slow."""

    def __init__(self, source: ConfigSource) -> None:
        self.source = source
        self._composed: dict[tuple[tuple[str, str], ...], Config] = {}
        self._options: dict[str, list[str]] = {}

    def list_options(self, key: str) -> list[str]:
        """Return the configs in the group `key`, or an empty list if `key` is not a group."""
        if key not in self._options:
            self._options[key] = self.source.list_options(_to_hydra_key(key).partition("@")[0])
        return self._options[key]

    def is_choice(self, key: str, value: Any) -> bool:
        """Return whether `key`=`value` selects a config file, as `generator=name` does."""
        is_text_key = key in ("name", "description", "reference")
        return isinstance(value, str) and not is_text_key and bool(self.list_options(key))

    def compose(self, choices: Mapping[str, str], omitted_keys: Collection[str] = ()) -> Config:
        """Return an unresolved copy of the config for `choices`, without `omitted_keys`."""
        cache_key = tuple(choices.items())
        if cache_key not in self._composed:
            self._composed[cache_key] = self._apply_choices(choices)
        items = self._composed[cache_key].items()
        return {key: _copy_config(node) for key, node in items if key not in omitted_keys}

    def _apply_choices(self, choices: Mapping[str, str]) -> Config:
        config = dict(self.source.config)
        if "defaults" not in config and not choices:
            return config
        defaults = config.get("defaults") or []
        if not isinstance(defaults, list):
            raise StudyError(
                f"defaults must be a list, with a '- ' before each entry, not {defaults!r}."
            )
        if "_self_" not in defaults:
            override_entries = [entry for entry in defaults if str(entry).startswith("{'override ")]
            defaults = [
                *(entry for entry in defaults if entry not in override_entries),
                "_self_",
                *override_entries,
            ]
        config["defaults"] = defaults

        overrides: list[str] = []
        replacements = {}
        for key, option in choices.items():
            if option not in self.list_options(key):
                raise StudyError(
                    f"There is no config {option!r} for {key}. "
                    f"{suggest_option(option, self.list_options(key))}"
                )
            override = f"{_to_hydra_key(key)}={_quote_string(option)}"
            path = key.partition("@")[2] or key
            if self._run_hydra(config, [*overrides, override], ignored_error="Could not override"):
                overrides.append(override)
            elif COMPONENT_PATH.fullmatch(path):
                # The file defines this component inline, and none of its settings are inherited.
                replacements[path] = get_value(
                    self._run_hydra({"defaults": []}, [f"+{override}"]), path
                )
            else:
                overrides.append(f"+{override}")
        composed = self._run_hydra(config, overrides)
        for path, node in replacements.items():
            set_value(composed, path, node, allow_new=True)
        return composed

    def _run_hydra(
        self, config: Config, overrides: list[str], ignored_error: str | None = None
    ) -> Config:
        """Compose `config` with `overrides`. An error that contains `ignored_error` gives {}."""
        first_root, *other_roots = self.source.roots
        search_path = ",".join(_quote_string(f"file://{root}") for root in other_roots)
        try:
            with (
                _isolate_hydra(),
                initialize_config_dir(str(first_root), version_base="1.3"),
                limit_composition(config),
            ):
                ConfigStore.instance().store(_PRIMARY_CONFIG, config)
                composed = compose(
                    _PRIMARY_CONFIG, [f"hydra.searchpath=[{search_path}]", *overrides]
                )
                container: Any = OmegaConf.to_container(composed)
        except StudyError:
            raise
        except Exception as error:  # Hydra propagates any error from reading a YAML file.
            if ignored_error and isinstance(error, HydraException) and ignored_error in str(error):
                return {}
            cause = str(error).partition("Config search path")[0].strip()
            raise StudyError(
                f"Cannot compose {self.source.name}. Check its defaults list.\n"
                + cause.replace(_PRIMARY_CONFIG, self.source.name)
            ) from None
        measure_config(container, f"The composed config {self.source.name}")
        return container


def resolve_interpolations(config: Config) -> Config:
    """Return `config` with its interpolations resolved."""
    text = repr(config)
    if "${" not in text and "???" not in text:
        return config
    try:
        with limit_interpolations(config):
            resolved: Any = OmegaConf.to_container(
                OmegaConf.create(config), resolve=True, throw_on_missing=True
            )
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        raise StudyError(f"{error.full_key} has no value: {cause}. Set or correct it.") from None
    measure_config(resolved, "The resolved config")
    return resolved


def get_value(config: Config, path: str, default: Any = None) -> Any:
    """Return the value at the dotted `path` in `config`, or `default` if it is not set."""
    node: Any = config
    for segment in _resolve_segments(config, path):
        key = _find_key(node, segment)
        if key is None:
            return default
        node = node[key]
    return node


def set_value(config: Config, path: str, value: Any, *, allow_new: bool) -> bool:
    """Set the dotted `path` in `config` to `value`, and return whether the key is new.

    A new top-level key or setting is accepted, because it is validated later against the schema or
    the target's signature. A new key inside a setting is not validated, so it needs `allow_new`.
    """
    *segments, last = _resolve_segments(config, path)
    if len(segments) >= MAX_DEPTH:
        raise create_depth_error(f"The key {abbreviate_text(path)}")
    node: Any = config
    for depth, segment in enumerate(segments):
        key = _find_key(node, segment)
        if key is None or node[key] is None:
            _validate_new_key(node, path, segments[: depth + 1], allow_new or last == "_target_")
            key = segment if key is None else key
            node[key] = {}
        node = node[key]
    key = _find_key(node, last)
    if key is None:
        is_validated_later = (
            not segments
            or segments == ["estimators"]
            or COMPONENT_PATH.fullmatch(".".join(segments))
            or (_NESTED_COMPONENT_PATH.fullmatch(".".join(segments)) and "_target_" in node)
        )
        _validate_new_key(node, path, [*segments, last], allow_new or bool(is_validated_later))
    elif COMPONENT_PATH.fullmatch(path) and isinstance(value, dict) and "_target_" not in value:
        value = {**(node[key] or {}), **value}
    node[last if key is None else key] = _copy_config(value)
    return key is None


def delete_value(config: Config, path: str) -> None:
    """Remove the dotted `path` from `config`."""
    *segments, last = _resolve_segments(config, path)
    node = get_value(config, ".".join(segments)) if segments else config
    key = _find_key(node, last)
    if key is None:
        keys = node if isinstance(node, dict) else config
        raise StudyError(f"Cannot delete {path}, which is not set. {suggest_option(last, keys)}")
    del node[key]


def _copy_config(value: Any) -> Any:
    """Copy the dicts and lists in `value` for one cell. `copy.deepcopy` is much slower."""
    if isinstance(value, dict):
        return {key: _copy_config(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_copy_config(item) for item in value]
    return value


def _resolve_segments(config: Config, path: str) -> list[str]:
    """Split `path` into keys. A key of `config` can contain dots, and the longest one is used."""
    remaining, segments = split_path(path), list[str]()
    node: Any = config
    while remaining:
        count = min(len(remaining), MAX_DEPTH)
        while count and (key := _find_key(node, ".".join(remaining[:count]))) is None:
            count -= 1
        node = node[key] if count else None
        segments.append(".".join(remaining[: count or 1]))
        remaining = remaining[count or 1 :]
    return segments


def _find_key(node: Any, segment: str) -> Any:
    """Return the key or index in `node` for the path segment `segment`, or None."""
    if isinstance(node, list):
        return int(segment) if segment.isdecimal() and int(segment) < len(node) else None
    if isinstance(node, dict):
        if segment in node:
            return segment
        return next((key for key in node if str(key) == segment), None)
    return None


def _validate_new_key(node: Any, path: str, segments: list[str], is_allowed: bool) -> None:
    parent = "".join(f"{segment}." for segment in segments[:-1])
    if not isinstance(node, dict):
        raise StudyError(f"Cannot set {path}: {parent[:-1]} has no such key. Set its entire value.")
    if not is_allowed:
        suffix, name = path.removeprefix(".".join(segments)), segments[-1]
        if any("." in str(key) for key in node):  # The rest of the path can be one key.
            suffix, name = "", name + suffix
        hint = suggest_option(name, node)
        if hint.startswith("Did you mean '"):
            hint = f"Did you mean '{parent}{hint.removeprefix('Did you mean ')[1:-2]}{suffix}'?"
        raise StudyError(f"Unknown key {path}. {hint} To add a new key, put a '+' before it.")


def _to_hydra_key(key: str) -> str:
    """Return `key` for Hydra, in which `estimators.name` is `estimator@estimators.name`."""
    return f"estimator@{key}" if key != "generator" and COMPONENT_PATH.fullmatch(key) else key


def _quote_string(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


@contextmanager
def _isolate_hydra() -> Iterator[None]:
    """Clear the global state of any enclosing Hydra app, and restore it on leaving the block."""
    enclosing_hydra = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        yield
    finally:
        GlobalHydra.instance().hydra = enclosing_hydra
