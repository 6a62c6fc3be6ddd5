"""Tables in HTML. All text is escaped."""

from html import escape

from recovery.formatting.table import TextTable

_NOTEBOOK_STYLE = (
    "<style>.recovery td, .recovery th {white-space: pre; text-align: right} "
    ".recovery .label {text-align: left !important} "
    ".recovery .marked, .recovery .problem {color: #d55e00}</style>"
)


def format_html_table(table: TextTable) -> str:
    """Return `table` in HTML. Labels have the class `label`, and marked numbers `marked`."""

    def format_cells(tag: str, cells: list[str]) -> str:
        parts = []
        for index, cell in enumerate(cells):
            name = "label" if index < table.label_count else "marked" * cell.endswith("*")
            parts.append(f"<{tag}{f' class="{name}"' if name else ''}>{escape(cell)}</{tag}>")
        return "".join(parts)

    rows = [
        f"<tr{' class="first"' if row[0] else ''}>{format_cells('td', row)}</tr>"
        for row in table.rows
    ]
    head = f"<table><thead><tr>{format_cells('th', table.headings)}</tr></thead><tbody>"
    return "\n".join([head, *rows, "</tbody></table>"])


def wrap_for_notebook(html: str, has_math: bool = False) -> str:
    """Return `html` with the styles of its tables. Unless it `has_math`, MathJax skips it."""
    classes = "recovery" if has_math else "recovery tex2jax_ignore mathjax_ignore"
    return f'{_NOTEBOOK_STYLE}<div class="{classes}">{html}</div>'
