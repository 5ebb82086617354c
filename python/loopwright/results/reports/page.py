"""A self-contained HTML page about one or several runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from loopwright.files import validate_file_suffix, write_file_atomically
from loopwright.results.checks.outcome import Result
from loopwright.results.metrics.difference import find_mismatches
from loopwright.results.plots.drawing import list_legend_pens, render_panel
from loopwright.results.plots.panels import build_sections, create_run_pens
from loopwright.results.record import RunRecord
from loopwright.results.reports.summary import describe_differences, describe_sections, format_length

PAGE_WIDTH_INCHES = 11.0


def write_report(labelled_runs: Mapping[str, RunRecord], results: Sequence[Result], path: str | Path) -> Path:
    runs = list(labelled_runs.values())
    page = render_template(
        "report.html.jinja",
        title=", ".join(dict.fromkeys(run.setup.design for run in runs)),
        runs=list(zip(create_run_pens(list(labelled_runs)), runs, results, strict=True)),
        format_length=format_length,
        table=_build_table(runs),
        plots=render_run_plots(labelled_runs),
    )
    return write_file_atomically(validate_file_suffix(path, "html"), page)


def render_run_plots(labelled_runs: Mapping[str, RunRecord]) -> list[dict[str, Any]]:
    """Return the `plots` of page.html.jinja: a heading, a column count, a legend and SVG images for each section."""
    single_run_pens = create_run_pens(["this run"])
    pens = create_run_pens(list(labelled_runs)) if len(labelled_runs) > 1 else single_run_pens
    plots = []
    for heading, panels in build_sections(dict(zip(pens, labelled_runs.values(), strict=True))).items():
        column_count = _choose_column_count(len(panels))
        images = [render_panel(panel, PAGE_WIDTH_INCHES / column_count) for panel in panels]
        legend_pens = list_legend_pens(panels)
        if legend_pens == single_run_pens:
            legend_pens = []
        plots.append({"heading": heading, "columns": column_count, "pens": legend_pens, "images": images})
    return plots


def render_template(template_name: str, **values: Any) -> str:
    """Render a template that extends page.html.jinja."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("loopwright.results.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template_name).render(values)


def _choose_column_count(panel_count: int) -> int:
    if panel_count <= 2:
        return 1
    return 2 if 4 <= panel_count <= 6 else 3


def _build_table(runs: list[RunRecord]) -> dict[str, dict[str, list[str]]]:
    """Return {heading: {row label: one cell per run}}."""
    table: dict[str, dict[str, list[str]]] = {}
    for column, run in enumerate(runs):
        run_sections = describe_sections(run)
        if column:
            run_sections["Difference from the first"] = describe_differences(run, runs[0])
            run_sections["Mismatch with the first"] = find_mismatches(run, runs[0])
        for heading, rows in run_sections.items():
            for label, text in rows.items():
                cells = table.setdefault(heading, {}).setdefault(label, [""] * len(runs))
                cells[column] = text
    return table
