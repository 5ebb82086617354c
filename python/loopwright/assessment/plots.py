"""The plots of a learned model's report."""

import textwrap
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from loopwright.assessment.trial import Trial
from loopwright.results.plots.drawing import draw_svg, get_line_style
from loopwright.results.plots.panels import COLOURS, Pen, select_extrema
from loopwright.results.reports.page import PAGE_WIDTH_INCHES
from loopwright.signals import Array, Signal

_PENS = {
    "log": Pen("log", "#9aa1a9", 2.4, layer=0),
    "linear": Pen("best linear model", COLOURS[1], 1.0, layer=1),
    "model": Pen("this model", COLOURS[0], 1.2),
}
# In multiples of the first line's range, so that a diverging run does not flatten the others.
_MAX_AXIS_MARGIN = 3


def draw_trials(trials: Sequence[Trial], outputs: Sequence[Signal]) -> list[dict[str, Any]]:
    """Return the report's sections, each with one plot for each output."""
    column_count = min(len(outputs), 3)
    sections = []
    for trial in trials:
        model_labels = list(trial.free_runs)
        for heading, draw, labels in (
            ("Free run", _draw_free_run, ["log", *model_labels]),
            ("Residuals of the free run", _draw_residuals, model_labels),
            ("Error by horizon", _draw_horizon_errors, model_labels),
            ("Autocorrelation of one-step errors; white noise stays in the grey band", _draw_correlation, ["model"]),
        ):
            images = [draw_svg(partial(draw, trial, signal), PAGE_WIDTH_INCHES / column_count) for signal in outputs]
            title = f"{trial.source}: {heading.lower()}" if len(trials) > 1 else heading
            pens = [_PENS[label] for label in labels]
            sections.append({"heading": title, "columns": column_count, "pens": pens, "images": images})
    return sections


def _draw_lines(axes: Axes, dt: float, first_step: int, lines: Mapping[str, Array], xlabel: str, ylabel: str) -> None:
    """The first line sets the scale."""
    for index, (label, values) in enumerate(lines.items()):
        values = np.where(np.abs(values) < 1e30, values, np.nan)
        steps = select_extrema(values)
        axes.plot(dt * (first_step + steps), values[steps], **get_line_style(_PENS[label]))
        if not index:
            low, high = axes.get_ylim()
    bottom, top = axes.get_ylim()
    margin = _MAX_AXIS_MARGIN * (high - low)
    axes.set_ylim(max(bottom, low - margin), min(top, high + margin))
    axes.set(xlabel=xlabel, ylabel=textwrap.fill(ylabel, 30))
    axes.margins(x=0)


def _draw_free_run(trial: Trial, signal: Signal, axes: Axes) -> None:
    lines = {label: outputs[signal.name] for label, outputs in ({"log": trial.logged} | trial.free_runs).items()}
    _draw_lines(axes, trial.dt, 0, lines, "time [s]", signal.label)


def _draw_residuals(trial: Trial, signal: Signal, axes: Axes) -> None:
    lines = {label: outputs[signal.name] - trial.logged[signal.name] for label, outputs in trial.free_runs.items()}
    _draw_lines(axes, trial.dt, 0, lines, "time [s]", Signal(f"{signal.name} error", signal.unit).label)


def _draw_horizon_errors(trial: Trial, signal: Signal, axes: Axes) -> None:
    lines = {label: rmse[signal.name] for label, rmse in trial.horizon_rmse.items()}
    _draw_lines(axes, trial.dt, 1, lines, "horizon [s]", Signal(f"{signal.name}, RMS error", signal.unit).label)
    axes.set_yscale("log")
    axes.autoscale(axis="y")


def _draw_correlation(trial: Trial, signal: Signal, axes: Axes) -> None:
    lines = {"model": trial.compute_autocorrelation(signal.name)}
    _draw_lines(axes, trial.dt, 1, lines, "lag [s]", f"{signal.name}, autocorrelation")
    confidence_bound = 1.96 / np.sqrt(len(trial.one_step_errors[signal.name]))
    axes.axhspan(-confidence_bound, confidence_bound, color=_PENS["log"].colour, alpha=0.3, linewidth=0)
    axes.set_ylim(-1, 1)
