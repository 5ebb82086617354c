"""The content of the plots of one or several runs, independent of the plotting library."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from loopwright.model.rotations import TURN
from loopwright.protocol import Mode, Status
from loopwright.results.formatting import scale_ticks
from loopwright.results.metrics.difference import has_same_period, subtract_runs
from loopwright.results.record import MODE_KEYS, STATUS_KEYS, RunRecord
from loopwright.signals import Array

# Okabe and Ito's palette, which colour-blind readers can distinguish.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7f7f7f", "#b8a900")
SIGNAL_HEADINGS = ("States and outputs", "Inputs", "Parameters and hidden states")
_BUCKET_COUNT = 600
_MAX_GAP_COUNT = 10


@dataclass(frozen=True)
class Pen:
    """A line style. `dashes` has the on and off lengths in line widths. A higher `layer` is drawn on top."""

    label: str
    colour: str
    width: float = 1.5
    dashes: tuple[float, ...] = ()
    layer: int = 2


REFERENCE = Pen("reference", "#222222", 1.0, (4, 3), 4)
LIMIT = Pen("limit", "#c1272d", 1.0, (6, 2), 1)
_MEAN = Pen("mean", "#222222", 0.8, (1, 2), 4)
_MEASURED = Pen("measured", "#c4c9cf", 0.7, layer=1)
_ESTIMATE = Pen("estimate", COLOURS[1], 1.5, layer=1)
_APPLIED = Pen("actuator output", COLOURS[2], 1.0, layer=3)
_CONTROLLER_VALUE = Pen("value in the controller", "#555555", 1.0, (1, 2), 3)


@dataclass(frozen=True)
class Trace:
    """One line. If it `is_held`, it is drawn as a zero-order hold."""

    pen: Pen
    time: Array
    values: Array
    is_held: bool


@dataclass
class Panel:
    """One pair of axes. `categories` are the tick labels of the values 0, 1, 2 and so on."""

    label: str
    starts_at_zero: bool = False
    end_time: float = 0.0
    categories: list[str] = field(default_factory=list)
    traces: list[Trace] = field(default_factory=list)
    bounds: set[tuple[float, float]] = field(default_factory=set)

    def add_trace(self, pen: Pen, run: RunRecord, values: np.ndarray, is_held: bool = False) -> None:
        """Add the decimated `values`, unless the panel has the same trace already."""
        self.end_time = max(self.end_time, (len(run) - 1) * run.dt)
        finite_indices = np.flatnonzero(np.isfinite(values))
        indices = finite_indices[select_extrema(values[finite_indices])]
        # The first NaN of a gap interrupts the line.
        gap_indices = finite_indices[:-1][np.diff(finite_indices) > 1] + 1
        if pen != _MEASURED and len(gap_indices) <= _MAX_GAP_COUNT:
            indices = np.union1d(indices, gap_indices)
        trace = Trace(pen, indices * run.dt, values[indices], is_held and len(indices) == len(values))
        for other in self.traces:
            if other.pen == pen and np.array_equal((other.time, other.values), (trace.time, trace.values)):
                return
        self.traces.append(trace)

    @property
    def pens(self) -> list[Pen]:
        return [trace.pen for trace in self.traces] + ([LIMIT] if self.bounds else [])


class _Sections(dict[str, dict[str, Panel]]):
    """{heading: {label: panel}}, in the order of creation."""

    def get_panel(self, heading: str, label: str, starts_at_zero: bool = False) -> Panel:
        return self.setdefault(heading, {}).setdefault(label, Panel(label, starts_at_zero))


def select_extrema(values: np.ndarray) -> np.ndarray:
    """Min-max decimation: return all indices of a short signal, and those of each bucket's extrema of a long one."""
    count = len(values)
    if count <= 4 * _BUCKET_COUNT:
        return np.arange(count)
    bucket_size = math.ceil(count / _BUCKET_COUNT)
    buckets = np.pad(values, (0, -count % bucket_size), mode="edge").reshape(-1, bucket_size)
    starts = np.arange(len(buckets)) * bucket_size
    return np.unique(np.concatenate([[0, count - 1], starts + buckets.argmin(axis=1), starts + buckets.argmax(axis=1)]))


def create_run_pens(labels: list[str]) -> list[Pen]:
    """Later runs are thinner, so that identical runs all stay visible."""
    widths = np.linspace(2.6, 1.1, len(labels)) if len(labels) > 1 else [1.5]
    return [Pen(label, COLOURS[index % len(COLOURS)], float(widths[index])) for index, label in enumerate(labels)]


def build_sections(runs: Mapping[Pen, RunRecord]) -> dict[str, list[Panel]]:
    """Return the panels under each heading. Signals with the same name and unit have one panel for all runs."""
    layout = _Sections()
    for pen, run in runs.items():
        unwrapped_run = _unwrap_rotations(run)
        for heading, name in _list_plotted_signals(run):
            panel = layout.get_panel(heading, run.get_signal(name).label)
            _add_signal(panel, pen, unwrapped_run, name, is_only_run=len(runs) == 1)
    baseline = next(iter(runs.values()))
    for pen, run in list(runs.items())[1:]:
        _add_differences(layout, pen, run, baseline)
    for pen, run in runs.items():
        for name in run.tracked:
            layout.get_panel("Tracking error", _format_label(run, name, "error")).add_trace(pen, run, run.error(name))
    for pen, run in runs.items():
        _add_violations(layout, pen, run)
    statuses = np.unique(np.concatenate([[Status.SOLVED], *(run.status for run in runs.values())]))
    for pen, run in runs.items():
        _add_costs(layout, pen, run)
        _add_statuses(layout, pen, run, statuses)
        for name, seconds in run.timing.items():
            if name != "wall clock":
                layout.get_panel("Real time", f"{name} [ms]", starts_at_zero=True).add_trace(pen, run, 1000 * seconds)
    return {heading: list(panels.values()) for heading, panels in layout.items()}


def _add_differences(layout: _Sections, pen: Pen, run: RunRecord, baseline: RunRecord) -> None:
    if not has_same_period(run, baseline):
        return
    for name, difference in subtract_runs(run, baseline).items():
        if name in run.inputs or name in run.tracked:
            panel = layout.get_panel("Difference from the first run", _format_label(run, name, "difference"))
            panel.add_trace(pen, run, difference)


def _add_violations(layout: _Sections, pen: Pen, run: RunRecord) -> None:
    for name in run.setup.bounds:
        if name in run and name not in run.inputs and run.violation(name).any():
            panel = layout.get_panel("Violation of bounds", _format_label(run, name, "violation"), starts_at_zero=True)
            panel.add_trace(pen, run, run.violation(name))
    for name, distance in run.beyond_data.items():
        label = _format_label(run, name, "excess")
        layout.get_panel("Beyond the learned model's data", label, starts_at_zero=True).add_trace(pen, run, distance)


def _add_costs(layout: _Sections, pen: Pen, run: RunRecord) -> None:
    heading = "Cost per step"
    layout.get_panel(heading, "tracking cost", starts_at_zero=True).add_trace(pen, run, run.cost)
    if run.iterations.any():
        panel = layout.get_panel(heading, "solver iterations", starts_at_zero=True)
        panel.add_trace(pen, run, run.iterations, is_held=True)
    ticks, unit = scale_ticks(run)
    panel = layout.get_panel(heading, f"computing [{unit}]", starts_at_zero=True)
    panel.add_trace(pen, run, ticks, is_held=True)
    panel.add_trace(_MEAN, run, np.full(len(run), ticks.mean()))


def _add_statuses(layout: _Sections, pen: Pen, run: RunRecord, statuses: np.ndarray) -> None:
    """`statuses` has the sorted codes that occur in any of the runs."""
    if not np.all(run.status == Status.SOLVED):
        panel = layout.get_panel("Status", "status")
        panel.categories = [STATUS_KEYS[code] for code in statuses]
        panel.add_trace(pen, run, np.searchsorted(statuses, run.status), is_held=True)
    if not np.all(run.mode == Mode.ARMED):
        panel = layout.get_panel("Status", "mode")
        panel.categories = list(MODE_KEYS.values())
        panel.add_trace(pen, run, run.mode, is_held=True)


def _unwrap_rotations(run: RunRecord) -> RunRecord:
    """Return `run` with the plant's rotations continuous, and starting in the turn of their bounds."""
    rotations = run.setup.rotations.select(run.signals)
    if not rotations or not len(run):
        return run
    signals = rotations.unwrap(run.signals)
    for name in rotations.angles:
        values = run.signals[name]
        # An angle that spans more than a turn was never wrapped, and may move by over half a turn in a step.
        if np.fmax.reduce(values) - np.fmin.reduce(values) > TURN:
            signals[name] = values
        if name in run.setup.bounds and np.isfinite(values[0]):
            signals[name] = signals[name] + (run.wrap_to_bounds(name)[0] - values[0])
    return replace(run, signals=signals)


def _format_label(run: RunRecord, name: str, quantity: str) -> str:
    """Return a label such as "speed error [rad/s]"."""
    return f"{name} {quantity}{run.get_signal(name).label.removeprefix(name)}"


def _list_plotted_signals(run: RunRecord) -> Iterator[tuple[str, str]]:
    """Yield (heading, name). A parameter is omitted if it has one constant value in the plant and the controller."""
    state_heading, input_heading, parameter_heading = SIGNAL_HEADINGS
    yield from ((state_heading, name) for name in run.signals)
    yield from ((input_heading, name) for name in run.inputs)
    controller_values = _get_controller_values(run)
    for name in run.parameters | controller_values | run.estimates:
        if name in run.signals or _is_bound_tunable(run, name):
            continue
        values = [group[name] for group in (run.parameters, controller_values) if name in group]
        if name in run.estimates or np.ptp(values) > 0:
            yield parameter_heading, name


def _get_controller_values(run: RunRecord) -> dict[str, Array]:
    """Return the tunables and the previewed parameters."""
    return run.tunables | {name: run.references[name] for name in run.setup.previewed}


def _is_bound_tunable(run: RunRecord, name: str) -> bool:
    signal_name, _, side = name.rpartition(".")
    return side in ("low", "high") and signal_name in run.setup.bounds and signal_name in run


def _add_signal(panel: Panel, pen: Pen, run: RunRecord, name: str, is_only_run: bool) -> None:
    plant_values = (run.signals | run.inputs | run.parameters).get(name)
    if plant_values is not None:
        panel.add_trace(pen, run, plant_values, is_held=name not in run.signals)
    if name in run.tracked:
        is_piecewise_constant = np.mean(np.diff(run.references[name], prepend=0) != 0) < 0.5
        panel.add_trace(REFERENCE, run, run.align_rotation(run.references, name), is_piecewise_constant)
    if is_only_run and name in run.measurements and name in run.signals:
        measured = run.align_rotation(run.measurements, name)
        if not np.array_equal(measured, run.signals[name]):
            panel.add_trace(_MEASURED, run, measured)
    if is_only_run and name in run.applied:
        panel.add_trace(_APPLIED, run, run.applied[name], is_held=True)
    if name in run.estimates and (is_only_run or name not in run.signals):
        estimate_pen = _ESTIMATE if is_only_run else Pen(f"{pen.label}: estimate", pen.colour, 0.8, (2, 1.5))
        panel.add_trace(estimate_pen, run, run.align_rotation(run.estimates, name))
    controller_values = _get_controller_values(run)
    if name in controller_values:
        panel.add_trace(_CONTROLLER_VALUE, run, controller_values[name], is_held=True)
    if name in run.setup.bounds:
        _add_bounds(panel, run, name)


def _add_bounds(panel: Panel, run: RunRecord, name: str) -> None:
    """Add a tuned bound as a trace, and a constant one to `panel.bounds`."""
    constant_bounds = [-np.inf, np.inf]
    for index, (side, values) in enumerate(zip(("low", "high"), run.bounds(name), strict=True)):
        if f"{name}.{side}" in run.tunables:
            panel.add_trace(LIMIT, run, values, is_held=True)
        else:
            constant_bounds[index] = float(values[0])
    low, high = constant_bounds
    if np.isfinite(constant_bounds).any():
        panel.bounds.add((low, high))
