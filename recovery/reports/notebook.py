"""How IPython and Jupyter display results, fits and figures.

The formatters are registered by class name, so this module imports none of those classes.
"""

import io
import sys
from html import escape
from typing import Any

lazy from recovery.formatting.html import format_html_table, wrap_for_notebook
lazy from recovery.reports.findings import Findings
lazy from recovery.reports.fit_text import format_fit
lazy from recovery.reports.overview import Overview

MAX_TABLES, MAX_TABLE_ROWS = 8, 40
#: Twice the 100 dots per inch of matplotlib's inline figures, for dense screens.
FIGURE_DPI = 200
MAX_FIGURE_PIXELS = 20_000
_FIGURE_CLASS = ("matplotlib.figure", "Figure")


def register_displays() -> None:
    """Register the formatters with the running IPython shell, if there is one."""
    shell = sys.modules["IPython"].get_ipython()
    if shell is None:
        return
    formatters = shell.display_formatter.formatters
    formatters["text/html"].for_type_by_name("recovery.results.results", "Results", render_results)
    for module, name in (("estimators.core.fit", "Fit"), ("contracts", "Estimates")):
        formatters["text/html"].for_type_by_name(f"recovery.{module}", name, render_fit)
    # A figure that pyplot did not create has no display until a notebook first uses pyplot.
    figure_class = getattr(sys.modules.get(_FIGURE_CLASS[0]), "Figure", ".".join(_FIGURE_CLASS))
    if not any(figure_class in formatter for formatter in formatters.values()):
        formatters["image/png"].for_type_by_name(*_FIGURE_CLASS, render_figure)


def render_results(results: Any) -> str:
    """Return the warnings, the findings and the main tables of `results` in HTML."""
    overview = Overview(results, common=False)
    findings, tables = Findings(overview), overview.build_main_tables(MAX_TABLE_ROWS)
    parts = [
        f"<p><strong>{escape(results.name)}</strong>: {len(results.fit_rows)} fits, stored in "
        f"<code>{escape(str(results.folder))}</code></p>",
        *(f'<p class="problem">{escape(text)}</p>' for text in overview.list_warnings()),
        "<ul>",
        *(f"<li>{escape(text)}</li>" for text in findings.headlines),
        *(
            f"<li{' class="problem"' * is_problem}><strong>{escape(name)}</strong> "
            f"{escape(text)}.</li>"
            for name, text, is_problem in findings.describe_estimators()
        ),
        *(
            f"<li>{escape(text)}</li>"
            for text in (*overview.summarise_messages(), *overview.describe_mismatches())
        ),
        "</ul>",
    ]
    for title, table, row_count in tables[:MAX_TABLES]:
        parts.append(f"<p><strong>{escape(title)}</strong></p>")
        parts.append(format_html_table(table))
        if (omitted_count := row_count - len(table.rows)) > 0:
            parts.append(f"<p>{omitted_count} more rows are omitted.</p>")
    parts.append("<p><code>summary()</code> has every parameter and measure.</p>")
    return wrap_for_notebook("\n".join(parts))


def render_fit(result: Any) -> str:
    """Return the summary of `result`, a fit or `Estimates`, in HTML."""
    style = "font-family: monospace; white-space: pre; overflow-x: auto"
    return wrap_for_notebook(f'<pre style="{style}">{escape(format_fit(result))}</pre>')


def render_figure(figure: Any) -> tuple[bytes, dict[str, int]]:
    """Return `figure` as a PNG image, and the width at which to show it."""
    image = io.BytesIO()
    dpi = min(FIGURE_DPI, MAX_FIGURE_PIXELS / figure.get_figheight())
    figure.savefig(image, format="png", dpi=dpi)
    return image.getvalue(), {"width": round(100 * figure.get_figwidth())}
