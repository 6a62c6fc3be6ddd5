"""Text and tables in LaTeX and Markdown. User text is escaped unless it is marked as maths."""

import re
from collections.abc import Sequence

from recovery.formatting.table import TextTable, replace_control_characters

MAX_TABULAR_ROWS = 45
_UNESCAPED_DOLLAR = re.compile(r"(?<!\\)\$")
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # Braces prevent ligatures, and stop [ or * being parsed with the preceding command.
        **{character: f"{{{character}}}" for character in "[]*'"},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
    }
)


class MathText(str):
    """A string with LaTeX maths between dollar signs. `plain` replaces it in CSV files."""

    plain: str


def join_math_text(parts: Sequence[str]) -> str:
    """Concatenate `parts`. The result is a `MathText` if any part is one."""
    if not any(isinstance(part, MathText) for part in parts):
        return "".join(parts)
    joined = MathText(
        "".join(
            part if isinstance(part, MathText) else part.replace("$", r"$\$$") for part in parts
        )
    )
    joined.plain = "".join(getattr(part, "plain", part) for part in parts)
    return joined


def escape_latex(text: str) -> str:
    """Escape `text` for LaTeX, except for the maths of a `MathText`."""
    parts = _UNESCAPED_DOLLAR.split(text) if isinstance(text, MathText) else [text]
    parts[::2] = [
        re.sub("-(?=-)", "-{}", replace_control_characters(part).translate(_LATEX_ESCAPES))
        for part in parts[::2]
    ]
    return "$".join(parts)


def escape_markdown(text: str) -> str:
    """Escape `text` for a Markdown table, except for the maths of a `MathText`."""
    parts = _UNESCAPED_DOLLAR.split(text) if isinstance(text, MathText) else [text]
    parts[::2] = [
        re.sub(r"[\\`*_\[\]<>|#$~&]", r"\\\g<0>", replace_control_characters(part))
        for part in parts[::2]
    ]
    parts[1::2] = [part.replace("|", r"\vert ") for part in parts[1::2]]
    return "$".join(parts)


def format_markdown_table(table: TextTable) -> str:
    """Return `table` in Markdown, with its numeric columns right-aligned."""
    rules = ["---" if index < table.label_count else "--:" for index in range(len(table.headings))]
    headings, *rows = (list(map(escape_markdown, row)) for row in (table.headings, *table.rows))
    return "".join(f"| {' | '.join(row)} |\n" for row in (headings, rules, *rows))


def format_latex_table(table: TextTable) -> str:
    """Return `table` as a booktabs tabular, or as a longtable above `MAX_TABULAR_ROWS` rows."""
    is_long = len(table.rows) > MAX_TABULAR_ROWS
    environment = "longtable" if is_long else "tabular"
    packages = "booktabs,longtable" if is_long else "booktabs"
    column_count = len(table.headings)
    alignments = "l" * table.label_count + "r" * (column_count - table.label_count)
    lines = [
        f"% Needs \\usepackage{{{packages}}}",
        f"\\begin{{{environment}}}{{{alignments}}}",
        r"\toprule",
        _format_latex_row(table.headings, label_count=column_count),
        r"\midrule",
    ]
    if is_long:
        lines.append(r"\endhead")
    has_row_groups = table.label_count > 0 and not all(row[0] for row in table.rows)
    for index, row in enumerate(table.rows):
        if has_row_groups and index > 0 and row[0]:
            lines.append(r"\addlinespace")
        lines.append(_format_latex_row(row, table.label_count))
    return "\n".join([*lines, r"\bottomrule", f"\\end{{{environment}}}", ""])


def _format_latex_row(cells: list[str], label_count: int) -> str:
    """Return a LaTeX row, with the first `label_count` of `cells` as text and the rest numbers."""
    numbers = [
        re.sub(r"(?<!e)-", "$-$", cell).replace("inf", r"$\infty$") for cell in cells[label_count:]
    ]
    return " & ".join([*map(escape_latex, cells[:label_count]), *numbers]) + r" \\"
