"""The data of one run, and the signals derived from it. Metrics, checks, files, plots and reports read this class."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from loopwright.errors import DesignError, suggest_name
from loopwright.model.rotations import wrap_angle
from loopwright.protocol import Fault, Mode, Status
from loopwright.results.setup import Setup
from loopwright.schedules.base import compute_sample_times
from loopwright.signals import Array, Signal

# The part of `stopped` that identifies a diverged plant. Saved runs contain it.
DIVERGENCE_MARKER = " diverged at "
# Users' scripts and the commands' JSON depend on these keys.
STATUS_KEYS = {
    Status.SOLVED: "solved",
    Status.CAPPED: "stopped at the iteration cap",
    Status.BAD_MEASUREMENT: "bad measurement",
    Status.FAILED: "the solver failed",
    Status.INFEASIBLE: "the hard limits could not all hold",
    Status.HANDED_OVER: "the network handed over to its fallback",
    Status.UNTRAINED: "the network was outside its trained range",
    Status.IDLE: "no controller ran",
}
MODE_KEYS = {
    Mode.DISARMED: "disarmed",
    Mode.ARMED: "armed",
    Mode.FALLBACK: "on the fallback controller",
    Mode.SAFE: "stopped at the fault output",
}
# As a fraction of the training range.
_EXTRAPOLATION_TOLERANCE = 0.02


class FirstFault(NamedTuple):
    """The `cause`, such as "sensor", the `time` in seconds, and the `signal` that caused it, which may be empty."""

    cause: str
    time: float
    signal: str

    def __str__(self) -> str:
        source = f" ({self.signal})" if self.signal else ""
        return f"at {self.time:g} s, {Fault[self.cause.upper()].words}{source}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RunRecord:
    """Row k of every array holds the state at step k, and the input applied from it."""

    setup: Setup
    target: str
    clock: str
    dt: float
    flash_bytes: int | None
    ram_bytes: int | None
    stopped: str
    signals: dict[str, Array]
    inputs: dict[str, Array]
    applied: dict[str, Array]
    parameters: dict[str, Array]
    references: dict[str, Array]
    measurements: dict[str, Array]
    estimates: dict[str, Array]
    tunables: dict[str, Array]
    timing: dict[str, Array]
    status: NDArray[np.int64]
    iterations: NDArray[np.int64]
    ticks: NDArray[np.int64]
    mode: NDArray[np.int64]
    fault: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.status)

    def __getitem__(self, name: str) -> Array:
        """Return a state, output, input or parameter of the plant, or else the controller's estimate of `name`."""
        arrays = self.estimates | self.parameters | self.inputs | self.signals
        if name not in arrays:
            raise DesignError(f"The run has no signal {name!r}. {suggest_name(name, arrays)}")
        return arrays[name]

    def __contains__(self, name: str) -> bool:
        return any(name in group for group in (self.signals, self.inputs, self.parameters, self.estimates))

    @property
    def time(self) -> Array:
        """The time of each step, in seconds."""
        return compute_sample_times(len(self), self.dt)

    @cached_property
    def cost(self) -> Array:
        """The tracking cost e'We / 2 of each step, where W has the design's initial weights."""
        references = {name: values for name, values in self.references.items() if name in self}
        errors = self.setup.rotations.compute_errors({name: self[name] for name in references}, references)
        cost = np.zeros(len(self))
        for row_name, column_name, weight in self.setup.weights:
            if row_name in errors and column_name in errors:
                cost += weight * errors[row_name] * errors[column_name]
        return cost / 2

    @property
    def first_fault(self) -> FirstFault | None:
        """The `cause`, `time` and `signal` of the supervisor's first trip, or None."""
        if not self.fault.any():
            return None
        step = int(np.flatnonzero(self.fault)[0])
        return FirstFault(Fault(self.fault[step]).name.lower(), round(step * self.dt, 12), self.setup.fault_signal)

    @property
    def statuses(self) -> dict[str, int]:
        """The number of steps that ended with each controller status, such as {"solved": 1000}."""
        return _count_codes(self.status, STATUS_KEYS)

    @property
    def modes(self) -> dict[str, int]:
        """The number of steps that ended in each supervisor mode, such as {"armed": 1000}."""
        return _count_codes(self.mode, MODE_KEYS)

    @property
    def tracked(self) -> list[str]:
        """The names of the states and outputs that have a reference, and of the inputs with a scheduled one."""
        untracked = (set(self.inputs) - set(self.setup.commanded)) | set(self.setup.previewed)
        return [name for name in self.references if name in self and name not in untracked]

    @property
    def beyond_data(self) -> dict[str, Array]:
        """Extrapolation: each step's distance from a learned model's training range, for signals over 2% outside."""
        distances = {}
        for name, (low, high) in self.setup.training_ranges.items():
            distance = _compute_excess(self[name], low, high) if name in self else np.zeros(1)
            if distance.max() > _EXTRAPOLATION_TOLERANCE * (high - low):
                distances[name] = distance
        return distances

    def select_steps(self, start: int, end: int) -> Self:
        """Return a view of the steps from the index `start` to before `end`."""
        changes: dict[str, Any] = {}
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, np.ndarray):
                changes[field.name] = value[start:end]
            elif isinstance(value, dict):
                changes[field.name] = {name: values[start:end] for name, values in value.items()}
        injected_faults = tuple((step - start, cause) for step, cause in self.setup.injected_faults)
        return replace(self, setup=replace(self.setup, injected_faults=injected_faults), **changes)

    def get_signal(self, name: str) -> Signal:
        """Return the Signal with this name and its unit."""
        return Signal(name, self.setup.units.get(name, ""))

    def error(self, name: str) -> Array:
        """Return the tracking error: signal minus reference, wrapped for an angle, sign-aligned for a quaternion."""
        if name not in self.references:
            raise DesignError(f"{name!r} has no reference in this run. {suggest_name(name, self.references)}")
        return self[name] - self.align_rotation(self.references, name)

    def align_rotation(self, group: Mapping[str, Array], name: str) -> Array:
        """Return `group[name]`, as the equivalent angle or quaternion component that is nearest to the plant's."""
        values = group[name]
        rotations = self.setup.rotations
        if name in rotations.angles:
            return wrap_angle(values, self[name])
        for components in rotations.quaternions:
            if name in components and all(component in self for component in components):
                quaternion = {component: self[component] for component in components}
                return values * rotations.compute_sign(components, group, quaternion)
        return values

    def bounds(self, name: str) -> tuple[Array, Array]:
        """Return the lower and the upper bound of the signal at each step."""
        if name not in self.setup.bounds:
            raise DesignError(f"{name!r} has no bound in this run. {suggest_name(name, self.setup.bounds)}")
        low, high = self.setup.bounds[name]
        return (
            self.tunables.get(f"{name}.low", np.broadcast_to(low, len(self))),
            self.tunables.get(f"{name}.high", np.broadcast_to(high, len(self))),
        )

    def violation(self, name: str) -> Array:
        """Return the constraint violation of the signal at each step, which is zero within its bounds."""
        low, high = self.bounds(name)
        return _compute_excess(self.wrap_to_bounds(name), low, high)

    def wrap_to_bounds(self, name: str, group: Mapping[str, Array] | None = None) -> Array:
        """Return the signal, or its entry in `group`, in the turn or with the sign that compares with its bounds."""
        rotations = self.setup.rotations
        source = self if group is None else group
        values = {key: source[key] for key in (name, *rotations.components) if key in source}
        bounds = {key: self.bounds(key) for key in values if key in self.setup.bounds}
        return rotations.wrap_to_bounds(values, bounds, self.setup.rotation_nominals)[name]


def _count_codes(codes: NDArray[np.int64], keys: Mapping[Any, str]) -> dict[str, int]:
    return {keys[code]: int(count) for code, count in enumerate(np.bincount(codes)) if count}


def _compute_excess(values: Array, low: Array | float, high: Array | float) -> Array:
    return np.fmax(0, np.maximum(low - values, values - high))
