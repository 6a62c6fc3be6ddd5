"""The layout of every plain-text table that the harness or an estimator prints."""

from collections.abc import Sequence

lazy from rich.cells import cell_len


def align_columns(
    rows: Sequence[Sequence[str]], label_count: int, *, underline_headings: bool = False
) -> list[str]:
    """Return one line for each of `rows`, with the cells padded to equal terminal width.

    The first `label_count` columns are left-aligned, and the others right-aligned. With
    `underline_headings`, a line of dashes follows the first row.
    """
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    if underline_headings:
        rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    lines = []
    for row in rows:
        cells = []
        for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - cell_len(cell))
            cells.append(cell + padding if index < label_count else padding + cell)
        lines.append("  ".join(cells).rstrip())
    return lines
