"""The plots of a campaign's report."""

import textwrap
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from loopwright.campaigns.specification import FAILURE_COLUMN
from loopwright.results.plots.drawing import draw_svg
from loopwright.results.plots.panels import COLOURS, LIMIT, Pen
from loopwright.results.reports.page import PAGE_WIDTH_INCHES, render_run_plots
from loopwright.results.run import Run
from loopwright.signals import Signal

_PASSED_PEN = Pen("passed", COLOURS[0])
_FAILED_PEN = Pen("failed", LIMIT.colour)
_COLUMN_COUNT = 3
_MAX_PLOTS = 24
_MAX_POINTS = 1000


def draw_campaign(
    table: pd.DataFrame, varied_signals: list[Signal], metric_names: list[str], worst_number: int, worst_run: Run
) -> list[dict[str, Any]]:
    """Return the report's sections: histograms, the first metric against each varied value, and the worst run."""
    drawers = {"Distribution": [partial(_draw_histogram, table, name) for name in metric_names]}
    if metric_names and varied_signals:
        scatter_plots = [partial(_draw_scatter_plot, table, signal, metric_names[0]) for signal in varied_signals]
        drawers["Against the drawn values"] = scatter_plots
    sections: list[dict[str, Any]] = [
        {
            "heading": heading,
            "columns": _COLUMN_COUNT,
            "pens": [_PASSED_PEN, _FAILED_PEN],
            "images": [draw_svg(draw, PAGE_WIDTH_INCHES / _COLUMN_COUNT) for draw in functions[:_MAX_PLOTS]],
        }
        for heading, functions in drawers.items()
        if functions
    ]
    for section in render_run_plots({"worst": worst_run}):
        # Computing time differs from one replay to the next.
        if section["heading"] != "Cost per step":
            sections.append(section | {"heading": f"Run {worst_number}, the worst: {section['heading'].lower()}"})
    return sections


def _split_by_failure(table: pd.DataFrame) -> dict[Pen, pd.DataFrame]:
    has_failed = table[FAILURE_COLUMN] != ""
    return {_PASSED_PEN: table[~has_failed], _FAILED_PEN: table[has_failed]}


def _draw_histogram(table: pd.DataFrame, metric_name: str, axes: Axes) -> None:
    groups = _split_by_failure(table[np.isfinite(table[metric_name])])
    axes.hist([rows[metric_name] for rows in groups.values()], 30, stacked=True, color=[pen.colour for pen in groups])
    axes.set(xlabel=metric_name, ylabel="runs", axisbelow=True)
    axes.locator_params(nbins=5)


def _draw_scatter_plot(table: pd.DataFrame, signal: Signal, metric_name: str, axes: Axes) -> None:
    for pen, rows in _split_by_failure(table).items():
        rows = rows.head(_MAX_POINTS)
        axes.plot(rows[signal.name], rows[metric_name], ".", markersize=3, color=pen.colour)
        # A run without a finite metric is a cross at the top.
        x = rows[signal.name][~np.isfinite(rows[metric_name])]
        axes.plot(x, np.ones(len(x)), "x", color=pen.colour, transform=axes.get_xaxis_transform(), clip_on=False)
    axes.set(xlabel=signal.label, ylabel=textwrap.fill(metric_name, 30))
