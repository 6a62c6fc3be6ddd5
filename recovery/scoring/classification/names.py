"""Parameter names that are tagged with a class, such as mean[class=2]."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

CLASS_TAG_PATTERN = re.compile(r"\[(class|from|to)=([^\]]+?)(?: vs ([^\]]+))?\]")


class ClassTag(NamedTuple):
    """The tag [`keyword`=`label` vs `reference`]. `reference` is empty except in a contrast."""

    keyword: str
    label: str
    reference: str


@lru_cache(maxsize=100_000)
def find_class_tags(name: str) -> tuple[ClassTag, ...]:
    return tuple(map(ClassTag._make, CLASS_TAG_PATTERN.findall(name)))


def collect_class_labels(names: Iterable[str]) -> set[str]:
    """Return every class label that the parameter `names` mention."""
    return {
        label for name in names for _, *pair in find_class_tags(name) for label in pair if label
    }


def to_label(value: Any) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
