"""The inputs common to all checks: the intervals in which a controller was active, and the scale of each signal."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from loopwright.model.rotations import unwrap_angles
from loopwright.protocol import Mode
from loopwright.results.checks.faults import find_trips
from loopwright.results.checks.series import estimate_sensor_noise, find_changes, find_intervals, is_random
from loopwright.results.record import RunRecord
from loopwright.signals import Array

# A shorter interval cannot distinguish a transient from a failure.
MIN_INTERVAL_STEPS = 16
MIN_INTERVAL_FRACTION = 0.2
# An input within this fraction of its range from a bound is saturated.
_SATURATION_MARGIN = 0.02
# About 80 ulp of float32, in which the controller computes.
_ROUNDING_FRACTION = 1e-5
# These are continuous functions of the error, so two output levels mean saturation and not a relay.
_CONTINUOUS_CONTROLLERS = ("PID", "LQR", "MPC", "Adaptive", "AdaptiveFlight", "CascadedPID", "Imitation")
_MAX_RELAY_LEVELS = 3


@dataclass(frozen=True, eq=False)
class TrackedSignal:
    """`demand` is the error that the signal would have had if it had stayed at its initial value.

    `peer_demand` is the largest demand on another signal in the same unit, whose motion may couple into this one.
    """

    name: str
    reference: Array
    error: Array
    demand: Array
    noise: float
    is_angle: bool
    peer_demand: float = 0.0

    @cached_property
    def max_demand(self) -> float:
        demand = float(np.abs(self.demand).max())
        return min(demand, math.pi) if self.is_angle else demand

    @cached_property
    def magnitude(self) -> float:
        """The size of the operating point, to which offsets and coupled errors are proportional."""
        return max(self.peer_demand, 0.0 if self.is_angle else float(np.abs(self.reference).max()))


class Context:
    def __init__(self, run: RunRecord) -> None:
        self.run = run
        self.min_interval_length = max(MIN_INTERVAL_STEPS, math.ceil(MIN_INTERVAL_FRACTION * len(run)))

    @cached_property
    def is_controlled(self) -> NDArray[np.bool_]:
        """False while disarmed or stopped, and between an injected fault and the trip that it causes."""
        is_controlled = (self.run.mode == Mode.ARMED) | (self.run.mode == Mode.FALLBACK)
        for trip in find_trips(self.run):
            if trip.injection_step is not None:
                is_controlled[max(0, trip.injection_step) : trip.step] = False
        return is_controlled

    def split_run(self, *series: Array) -> list[slice]:
        """Return the controlled intervals that are long enough to evaluate, and in which all `series` are constant."""
        is_change = find_changes(self.run.mode) | find_changes(self.is_controlled)
        for values in series:
            is_change |= find_changes(values)
        intervals = []
        for interval in find_intervals(is_change, self.min_interval_length):
            # A controller with a preview moves before the reference does.
            ends_in_change = interval.stop < len(self.run) or self._previews_change_at_end
            stop = interval.stop - (self.run.setup.preview if series and ends_in_change else 0)
            if self.is_controlled[interval.start] and stop - interval.start >= MIN_INTERVAL_STEPS:
                intervals.append(slice(interval.start, stop))
        return intervals

    @property
    def final_stop(self) -> int:
        """The end of the run, without the steps that already respond to a previewed reference beyond it."""
        return len(self.run) - (self.run.setup.preview if self._previews_change_at_end else 0)

    @cached_property
    def _previews_change_at_end(self) -> bool:
        preview = dict(self.run.setup.reference_previews).get(len(self.run), {})
        return any(value != self.run.references[name][-1] for name, values in preview.items() for value in values)

    @cached_property
    def exogenous_series(self) -> list[Array]:
        """The references, plant parameters and tunables that change during the run."""
        groups = (self.run.references, self.run.parameters, self.run.tunables)
        return [values for group in groups for values in group.values() if values.min() != values.max()]

    @cached_property
    def random_disturbances(self) -> list[Array]:
        """The plant parameters that vary as noise or gusts do."""
        return [values for values in self.run.parameters.values() if is_random(values)]

    @cached_property
    def has_varying_disturbance(self) -> bool:
        run = self.run
        return bool(run.applied) or any(values.min() != values.max() for values in run.parameters.values())

    @cached_property
    def has_constant_disturbance(self) -> bool:
        """Whether a parameter of the plant differs from the value that the controller was given."""
        run = self.run
        known = run.tunables | run.references
        return any(values[0] != (known[name][0] if name in known else 0) for name, values in run.parameters.items())

    @cached_property
    def is_noisy(self) -> bool:
        """Whether a sensor, an actuator or a random disturbance keeps the loop from coming to rest."""
        return bool(self.run.applied or self.noisy_sensors or self.random_disturbances)

    @cached_property
    def noisy_sensors(self) -> dict[str, float]:
        """The noise level of each sensor that has any."""
        run = self.run
        levels = {
            name: estimate_sensor_noise(run.align_rotation(run.measurements, name), run.signals[name])
            for name, values in run.measurements.items()
            if name in run.signals and not np.array_equal(values, run.signals[name])
        }
        return {name: level for name, level in levels.items() if level}

    def get_noise(self, name: str) -> float:
        """Return the smallest change of a signal that the controller can resolve."""
        rounding = _ROUNDING_FRACTION * float(np.abs(np.nan_to_num(self.run[name])).max())
        return max(self.noisy_sensors.get(name, 0.0), rounding)

    @cached_property
    def tracked_signals(self) -> list[TrackedSignal]:
        """The signals that the scenario gives a reference, or without any, those that the controller regulates.

        A weight on another signal only shapes the transient: a motor's current cannot be zero while it carries a load.
        """
        run = self.run
        names = [name for name in run.tracked if name not in run.inputs]
        commanded = [name for name in names if name in run.setup.commanded]
        signals = [self._describe_signal(name) for name in commanded or names]
        signals = [replace(signal, peer_demand=self._find_peer_demand(signal, signals)) for signal in signals]
        displaced = [signal for signal in signals if signal.max_demand > signal.noise or signal.is_angle]
        return signals if commanded else displaced or signals

    def _find_peer_demand(self, signal: TrackedSignal, signals: list[TrackedSignal]) -> float:
        if signal.name in self.run.setup.rotations.components:
            return 1.0
        units = self.run.setup.units
        unit = units.get(signal.name)
        peers = [other for other in signals if unit and other is not signal and units.get(other.name) == unit]
        return max((peer.max_demand for peer in peers), default=0.0)

    def _describe_signal(self, name: str) -> TrackedSignal:
        run = self.run
        reference = run.references[name]
        error = np.nan_to_num(run.error(name))
        is_angle = name in run.setup.rotations.angles
        if name in run.setup.bounds:
            # Constraints outrank the reference.
            reference = run.wrap_to_bounds(name, run.references) if is_angle else reference
            reachable = np.clip(reference, *run.bounds(name))
            error = error + (reference - reachable)
            reference = reachable
        if is_angle:
            reference = unwrap_angles(reference)
        demand = error[0] - (reference - reference[0])
        return TrackedSignal(name, reference, error, demand, self.get_noise(name), is_angle)

    def find_saturation(self, name: str) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return the steps at which an input is at its low bound, and those at which it is at its high bound."""
        values = self.run.inputs[name]
        low, high = self.run.bounds(name)
        width = high - low
        margin = _SATURATION_MARGIN * np.where(np.isfinite(width), width, np.ptp(values))
        return values <= low + margin, values >= high - margin

    @property
    def may_switch(self) -> bool:
        """Whether the control law may be discontinuous by design, as a user's Law or a Q policy may."""
        return self.run.setup.controller not in _CONTINUOUS_CONTROLLERS

    @cached_property
    def is_relay(self) -> bool:
        """Whether the control law switches between a few levels by design."""
        if not self.may_switch:
            return False
        level_counts = (len(np.unique(values[self.is_controlled])) for values in self.run.inputs.values())
        return self.run.setup.controller == "QPolicy" or any(1 < count <= _MAX_RELAY_LEVELS for count in level_counts)

    def format_amount(self, name: str, value: float) -> str:
        return f"{value:.3g} {self.run.get_signal(name).unit}".rstrip()

    def format_interval(self, interval: slice) -> str:
        return f"from {interval.start * self.run.dt:g} to {interval.stop * self.run.dt:g} s"
