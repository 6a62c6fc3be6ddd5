"""The size of a YAML file, from its parser events, so that no alias is expanded."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from recovery.contracts import StudyError
from recovery.study.limits import (
    MAX_CHARACTERS,
    MAX_DEPTH,
    ConfigSize,
    create_depth_error,
    validate_expansion,
    validate_interpolation_depth,
    validate_size,
)


@dataclass
class _OpenCollection:
    anchor: str | None
    size: ConfigSize
    follows_merge_key: bool = False


def measure_yaml_file(path: Path) -> tuple[ConfigSize, ConfigSize]:
    """Return the size of `path` as written and with aliases expanded. Raise above a limit."""
    if (byte_count := path.stat().st_size) > MAX_CHARACTERS:
        raise StudyError(
            f"{path} has {byte_count:,} bytes, and the limit is {MAX_CHARACTERS:,}. Put large "
            "data in another file, and give its path as a setting."
        )
    if yaml.__with_libyaml__:
        # libyaml is much faster, but OmegaConf uses the Python parser, which accepts more files.
        with suppress(yaml.YAMLError):
            return _measure_events(path, yaml.CSafeLoader)
    return _measure_events(path, yaml.SafeLoader)


def _measure_events(path: Path, loader: Any) -> tuple[ConfigSize, ConfigSize]:
    written, expanded = ConfigSize(), ConfigSize()
    stack = [_OpenCollection(None, expanded)]
    anchors: dict[str | None, ConfigSize] = {}
    with path.open(encoding="utf-8") as stream:
        for event in yaml.parse(stream, loader):
            mark = event.start_mark
            label = f"{path}, line {mark.line + 1}," if mark else str(path)
            if isinstance(event, yaml.CollectionStartEvent):
                written.value_count += 1
                stack.append(_OpenCollection(event.anchor, ConfigSize(1)))
                if len(stack) - 1 > MAX_DEPTH:
                    raise create_depth_error(label)
                continue
            if isinstance(event, yaml.CollectionEndEvent):
                collection = stack.pop()
                size = anchors[collection.anchor] = collection.size
                size.depth += 1
            elif isinstance(event, yaml.ScalarEvent):
                validate_interpolation_depth(event.value, label)
                size = anchors[event.anchor] = ConfigSize(1, len(event.value))
                written.add(size)
            elif isinstance(event, yaml.AliasEvent):
                if any(collection.anchor == event.anchor for collection in stack):
                    raise StudyError(
                        f"{label} has the alias *{event.anchor} inside its own anchor, which "
                        f"nests it beyond the limit of {MAX_DEPTH} levels. Remove that alias."
                    )
                written.value_count += 1
                size = anchors.get(event.anchor, ConfigSize())  # The loader reports an unknown one.
            else:
                continue
            parent = stack[-1]
            # `<<` puts the entries of a mapping, or of a list of mappings, in the parent itself.
            merged_levels = 2 if isinstance(event, yaml.SequenceEndEvent) else 1
            depth = size.depth - merged_levels if parent.follows_merge_key else size.depth
            parent.size.add(ConfigSize(size.value_count, size.character_count, depth))
            parent.follows_merge_key = isinstance(event, yaml.ScalarEvent) and event.value == "<<"
            if depth > MAX_DEPTH:
                raise create_depth_error(label)
    validate_size(written, str(path))
    validate_expansion(expanded, written, f"The aliases in {path}")
    return written, expanded
