"""A table of strings, and its rendering for a terminal."""

from dataclasses import dataclass

from recovery.contracts.text_table import align_columns


@dataclass(frozen=True)
class TextTable:
    """Formatted cells. The first `label_count` columns identify a row, and the rest are numbers."""

    headings: list[str]
    rows: list[list[str]]
    label_count: int


def format_table_lines(table: TextTable) -> list[str]:
    """Return the aligned lines of `table`, with its headings underlined."""
    return align_columns([table.headings, *table.rows], table.label_count, underline_headings=True)


def join_lines(lines: list[str]) -> str:
    """Join `lines` with newlines, after replacing the control characters in each."""
    return "\n".join(map(replace_control_characters, lines))


def replace_control_characters(text: str) -> str:
    """Replace unprintable characters in `text`, such as newlines and escape codes, with spaces."""
    return "".join(character if character.isprintable() else " " for character in text)
