"""Common random numbers: the generator's config without the keys that share one random stream."""

from collections.abc import Sequence
from typing import Any

from recovery.study.composition import get_value, resolve_interpolations, set_value
from recovery.study.source import Config

_MASK = "<common random numbers>"


def mask_common_keys(config: Config, keys: Sequence[str]) -> Config:
    """Return the generator of the unresolved `config`, without the values that `keys` determine.

    The keys are masked in place before interpolation, so that they can reach the generator
    through any `${...}`.
    """
    for key in keys:
        if (value := get_value(config, key, _MASK)) != _MASK:
            set_value(config, key, _mask_values(value), allow_new=False)
    generator = _remove_masked(resolve_interpolations(config).get("generator"))
    return generator if isinstance(generator, dict) else {}


def _mask_values(node: Any) -> Any:
    """Containers keep their structure, because an interpolation can refer to their items."""
    if node and isinstance(node, dict):
        return {key: _mask_values(item) for key, item in node.items()}
    if node and isinstance(node, list):
        return [_mask_values(item) for item in node]
    return _MASK


def _remove_masked(node: Any) -> Any:
    """A container with only masked items is itself masked."""
    if node and isinstance(node, dict):
        items = ((key, _remove_masked(item)) for key, item in node.items())
        return {key: item for key, item in items if item != _MASK} or _MASK
    if node and isinstance(node, list):
        values = [_remove_masked(item) for item in node]
        return values if any(item != _MASK for item in values) else _MASK
    return node
