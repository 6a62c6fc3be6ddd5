"""Validation of a text column's labels before it is used as a factor."""

from recovery.contracts import DataError
from recovery.contracts.labels import (
    find_duplicate_spelling,
    is_numeric_text,
)
from recovery.contracts.validation import format_list


def require_clean_text(labels: list[str], name: str, remedy: str) -> None:
    """Raise `DataError` if at least half of `labels` are numbers, or two are spelling variants."""
    text_labels = [label for label in labels if not is_numeric_text(label)]
    if 2 * len(text_labels) <= len(labels):
        cause = (
            f"numbers and text ({format_list(map(repr, text_labels), 3)})"
            if text_labels
            else "numbers as text"
        )
        raise DataError(
            f"{name} holds {cause}. Convert it to numbers, leaving missing values empty, or "
            f"{remedy} if it is a factor."
        )
    require_one_spelling(labels, name, remedy)


def require_one_spelling(labels: list[str], name: str, remedy: str) -> None:
    """Raise `DataError` if two of `labels` differ only in case, spacing or Unicode form."""
    if pair := find_duplicate_spelling(labels):
        raise DataError(
            f"{name} has the levels {pair[0]!r} and {pair[1]!r}, which differ only in case or "
            f"spacing. Use one spelling, or {remedy} if they really differ."
        )
