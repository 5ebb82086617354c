"""The result of trajectory optimisation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from loopwright.control.controller import Controller
from loopwright.design.specification import Design
from loopwright.errors import DesignError, suggest_name
from loopwright.model import Model
from loopwright.model.rotations import interpolate_angles
from loopwright.signals import Array, get_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Plan:
    """An optimal open-loop trajectory, as `plan` returns it.

    ``plan[name]`` is a state or output at each of `time`, or an input from each of `time` but the last.

    Parameters
    ----------
    model : Model
        The model that was planned on.
    time : ndarray
        The N + 1 stage boundaries, in seconds.
    signals : dict
        N + 1 values of each state and output, in its unit.
    inputs : dict
        N values of each input, each held over its stage.
    bounds : dict
        The (low, high) of each bounded signal.
    cost : float
        The specified cost of the trajectory. With `minimum_time`, it is the duration in seconds.
    starts : int
        The number of initial guesses.
    agreeing : int
        The number of initial guesses that converged to this cost.

    Examples
    --------
    >>> cart = lw.Model(states=["x", "v"], inputs=["force"], dynamics=lambda s: [s.v, s.force])
    >>> mpc = lw.MPC(cart, dt=0.1, horizon=20, weights={"force": 1}, terminal_state={"x": 1, "v": 0})
    >>> lw.plan(mpc, starts=1)["force"].shape
    (20,)
    """

    model: Model
    time: Array
    signals: dict[str, Array]
    inputs: dict[str, Array]
    bounds: Mapping[str, tuple[float, float]]
    cost: float
    starts: int
    agreeing: int

    @property
    def duration(self) -> float:
        """The length of the plan, in seconds."""
        return float(self.time[-1])

    @property
    def _columns(self) -> dict[str, Array]:
        return self.signals | self.inputs

    @property
    def _title(self) -> str:
        stage_count = len(self.time) - 1
        return f"Plan for {self.model.name!r}: {self.duration:.5g} s in {stage_count} stages, cost {self.cost:.7g}"

    def __getitem__(self, name: str) -> Array:
        if name not in self._columns:
            raise DesignError(f"The plan has no signal {name!r}. {suggest_name(name, self._columns)}")
        return self._columns[name]

    def interpolate_signal(self, name: str, time: float) -> float:
        """Return a signal at `time` seconds. After the end, states and outputs are held and inputs are nominal."""
        values = self[name]
        if name in self.model.rotations.angles:
            return float(interpolate_angles(time, self.time, values))
        if name in self.signals:
            return float(np.interp(time, self.time, values))
        stage = np.searchsorted(self.time[1:], time + 1e-9 * self.duration)
        return float(values[stage]) if stage < len(values) else self.model.signals[name].nominal

    def reference(self, follower: Design | Controller) -> dict[str, Callable[[float], float]]:
        """Return a Scenario's `reference`: a function of time for each planned signal that `follower` tracks."""
        if not isinstance(follower, Design | Controller):
            raise DesignError(f"follower must be a design or a controller, got {follower!r:.80}.")
        tracked_names = [name for name in get_names(follower.references) if name in self._columns]
        if not tracked_names:
            raise DesignError(f"The controller tracks none of the plan's signals: {', '.join(self._columns)}.")
        return {name: partial(self.interpolate_signal, name) for name in tracked_names}

    def __repr__(self) -> str:
        rows = {self.model.signals[name].label: values for name, values in self._columns.items()}
        width = max(map(len, rows))
        lines = [f"{self._title}, from {self.agreeing} of {self.starts} starts"]
        lines.append(" " * (width + 2) + "".join(f"{heading:>11}" for heading in ("first", "last", "min", "max")))
        for label, values in rows.items():
            summary = np.array([values[0], values[-1], values.min(), values.max()])
            summary[np.abs(summary) < 1e-6 * np.abs(summary).max()] = 0
            lines.append(f"  {label:{width}}" + "".join(f"{number:11.4g}" for number in summary))
        return "\n".join(lines)

    def plot(self, path: str | Path | None = None) -> "Figure | None":
        """Plot the signals and inputs against time. The figure is saved to `path`, or shown without one."""
        from loopwright.results.plots.drawing import plot_panels
        from loopwright.results.plots.panels import COLOURS, Panel, Pen, Trace

        pen = Pen("plan", COLOURS[0])
        panels = []
        for name, values in self._columns.items():
            is_input = name in self.inputs
            trace = Trace(pen, self.time, np.pad(values, (0, is_input), mode="edge"), is_input)
            bounds = {self.bounds[name]} if name in self.bounds else set()
            panels.append(Panel(self.model.signals[name].label, traces=[trace], bounds=bounds))
        return plot_panels(panels, self._title, path)
