"""Dotted keys, whose segments can be parameter names such as y.cut[0|1] or share[class=1]."""

import re
from itertools import pairwise

_DELIMITER = re.compile(r"[.=()\[\]]")


def split_path(path: str) -> list[str]:
    """Split `path` at the dots that are outside brackets."""
    if "[" not in path and "(" not in path:
        return path.split(".")
    indices = [-1, *_find_outside_brackets(path, "."), len(path)]
    return [path[start + 1 : end] for start, end in pairwise(indices)]


def split_assignment(text: str) -> tuple[str, str]:
    """Return the key of the override `text`, and the rest from its first '=' outside brackets."""
    index = next(iter(_find_outside_brackets(text, "=")), len(text))
    return text[:index], text[index:]


def _find_outside_brackets(text: str, character: str) -> list[int]:
    depth, indices = 0, []
    for match in _DELIMITER.finditer(text):
        depth += (match[0] in "([") - (match[0] in ")]")
        if match[0] == character and depth <= 0:
            indices.append(match.start())
    return indices
