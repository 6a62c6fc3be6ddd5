"""Recognising labels in data that are numbers, or variant spellings of one another."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

#: Keys in the `attrs` of a table from a file. By column, they hold two spellings that were parsed
#: as one number, and the labels that may denote a missing value.
MERGED_SPELLINGS_ATTRIBUTE = "recovery.merged_spellings"
MISSING_MARKERS_ATTRIBUTE = "recovery.missing_markers"
_NUMBER_LIKE = re.compile(
    r"[-+\u2212\u2013($€£¥₹\s]*[.,]?\d[\d.,'\u2019\u066b\u066c\u00b7\s]*+"
    r"(?:[eE][-+]?\d+)?[\s%)$€£¥₹]*-?"
)
_INVISIBLE = re.compile(r"[\x00-\x08\x7f\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
_DASH = re.compile(r"[\u2010-\u2015\u2212]")
# A space between digits separates two numbers: "1 11" is not "11 1".
_OPTIONAL_SPACE = re.compile(r"(?<!\d) | (?!\d)")


def is_numeric_text(text: str) -> bool:
    """Return whether `text` has the form of a number in any locale's notation."""
    return _NUMBER_LIKE.fullmatch(text.strip()) is not None


def normalise_label(label: str) -> str:
    """Return `label` without letter case, spacing, Unicode variants or a final full stop."""
    if label.isascii() and label.isalnum():
        return label.lower()
    text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", label)).casefold()
    text = _DASH.sub("-", " ".join(text.split())).replace("\u2019", "'")
    return _OPTIONAL_SPACE.sub("", text).removesuffix(".")


def describe_merged_spellings(table: Any, name: Any) -> str | None:
    """Return an error message if column `name` of `table` had two spellings of one number."""
    if not (pair := table.attrs.get(MERGED_SPELLINGS_ATTRIBUTE, {}).get(name)):
        return None
    return (
        f"{name} has {pair[0]!r} and {pair[1]!r}, which are one number but different labels. "
        "Use one spelling, or put a letter before each value if they are distinct."
    )


def find_duplicate_spelling(labels: Iterable[str]) -> tuple[str, str] | None:
    """Return two `labels` that differ only in letter case, spacing or Unicode form, or None."""
    seen: dict[str, str] = {}
    for label in labels:
        if (first := seen.setdefault(normalise_label(label), label)) != label:
            return first, label
    return None
