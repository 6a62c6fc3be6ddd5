"""The rendering of report.html, a self-contained file."""

import warnings
from functools import cache
from importlib.resources import files

import jinja2
import matplotlib.style
import yaml

from recovery.contracts.validation import format_list
from recovery.formatting.html import format_html_table
from recovery.reports import design
from recovery.reports.findings import Findings
from recovery.reports.overview import Overview
from recovery.reports.performance_tables import MARK_NOTE
from recovery.reports.sections import SectionBuilder
from recovery.results.results import Results

# SVG text is not converted to paths, so the browser renders any script that it has a font for.
_RC_PARAMS = {"svg.fonttype": "none", "svg.hashsalt": "recovery"}


def render_report(results: Results, common: bool) -> str:
    """Return the HTML report of `results`.

    With `common`, it uses only the replications that are usable for every estimator.
    """
    overview, manifest = Overview(results, common), results.manifest
    builder = SectionBuilder(overview)
    with matplotlib.style.context(["default", _RC_PARAMS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        topic_sections = builder.build_topic_sections()
        parameter_sections = builder.build_parameter_sections()
    illustrated = [x for x in (*topic_sections, *parameter_sections.values()) if x.images]
    return _load_template().render(
        manifest=manifest,
        overview=overview,
        lead_section=max(illustrated, key=lambda section: section.can_lead, default=None),
        parameter_sections=parameter_sections,
        topic_sections=topic_sections,
        mark_note=MARK_NOTE,
        format_html_table=format_html_table,
        format_cell_values=lambda key: format_list(
            dict.fromkeys(cell.get(key) for cell in manifest["cells"])
        ),
        findings=Findings(overview),
        settings=design.build_settings_table(results),
        estimands=design.build_estimands_table(results, overview.truths),
        methods=design.build_methods_table(results),
        command=design.format_command(manifest),
        config=yaml.safe_dump(manifest["config"], sort_keys=False, allow_unicode=True),
    )


@cache
def _load_template() -> jinja2.Template:
    source = (files("recovery.reports") / "report.html.jinja").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(source)
