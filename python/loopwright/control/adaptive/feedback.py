"""Adaptive and PID feedback for a second-order loop. Each commands an acceleration on every axis."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import casadi as ca

from loopwright.checks import validate_finite
from loopwright.control.rbf import RBF, Motion
from loopwright.control.tunables.settings import Tunable
from loopwright.errors import DesignError, suggest_name
from loopwright.signals import Variables

# The initial gains at a bandwidth of 1 rad/s.
_SLOPE = 0.7
_GAIN = 1.2
_ADAPTATION = 0.6
# The same for PID, as (name, unit, value, exponent of the bandwidth).
_PID_GAINS = (("kp", "1/s^2", 1.2, 2), ("ki", "1/s^3", 0.3, 3), ("kd", "1/s", 1.9, 1))
# The norm of an axis' weights is limited to this many times its largest expected acceleration.
_WEIGHT_LIMIT_FACTOR = 4.0
# The leakage (sigma modification) of the weights, as a fraction of the slowest axis' bandwidth.
_LEAK_FRACTION = 0.002
# Below this learning bandwidth * dt, a step's change of the weights nears their rounding error, and is compensated.
_MAX_COMPENSATED_STEP = 0.005


class Errors(NamedTuple):
    """The reference minus the state."""

    position: ca.SX
    rate: ca.SX


class Actuation(NamedTuple):
    """The acceleration that the model expects in the next step, and the part of the command lost to saturation."""

    acceleration: ca.SX
    excess: ca.SX


class AxisTuning(NamedTuple):
    """The bandwidths of an axis in rad/s, and the largest acceleration that it may have to learn, in `unit`."""

    bandwidth: float
    learning_bandwidth: float
    max_acceleration: float
    unit: str


class Feedback(Protocol):
    """`gains`, `memory` and `learners` go to the Law, and `restart_flags` to an OutlierGate."""

    gains: list[Tunable]
    memory: dict[str, float]
    learners: dict[str, RBF]
    restart_flags: list[str]

    def compute_approach_rate(self, v: Variables) -> ca.SX:
        """Return the approach velocity that each axis commands, per unit of error."""

    def compute_command(self, v: Variables, errors: Errors) -> ca.SX:
        """Return the acceleration to add to the reference's."""

    def update_memory(self, v: Variables, motion: Motion, errors: Errors, actuation: Actuation) -> dict[str, Any]:
        """Return the next memory, and the weight update of each learner."""


class _AxisFeedback:
    """Axes with the same name share their gains."""

    def __init__(self, name: str, axes: Sequence[str], dt: float) -> None:
        self._name = name
        self._axes = axes
        self._dt = dt

    def _get_gains(self, v: Variables, gain: str) -> ca.SX:
        return v[[f"{axis}.{gain}" for axis in self._axes]]


class AdaptiveFeedback(_AxisFeedback):
    """slope de/dt + W'h(z) + gain gamma, with gamma = de/dt + slope e and dW/dt = adaptation h (gamma - xi)' - leak W.

    xi is the part of gamma that no model error causes: it comes from the start, from jumps of the reference, and
    from commands that were delivered late or in part. gamma - xi is the predicted minus the measured rate,
    and is computed as that, so no reference is differentiated. docs/guides/adaptive.md has the argument.
    """

    def __init__(self, name: str, axes: Sequence[str], dt: float, tunings: Mapping[str, AxisTuning], rbf: RBF) -> None:
        super().__init__(name, axes, dt)
        self._rbf = rbf
        self._network = f"{name}.network"
        self._started = f"{name}.started"
        self.restart_flags = [self._started]
        is_compensated = min(tunings[axis].learning_bandwidth for axis in axes) * dt < _MAX_COMPENSATED_STEP
        self._predicted = [f"{name}.predicted{index}" for index in range(len(axes))]
        self.memory = dict.fromkeys([*self._predicted, self._started], 0.0)
        self.learners = {self._network: rbf.with_compensation() if is_compensated else rbf}
        min_bandwidth = min(tunings[axis].bandwidth for axis in axes)
        self.gains = [Tunable(f"{name}.leak", "1/s", _LEAK_FRACTION * min_bandwidth, 0, 1 / dt)]
        for axis in dict.fromkeys(axes):
            bandwidth, learning_bandwidth, max_acceleration, unit = tunings[axis]
            self.gains += [
                Tunable(f"{axis}.slope", "1/s", _SLOPE * bandwidth, 0),
                Tunable(f"{axis}.gain", "1/s", _GAIN * bandwidth, 0, 1 / dt),
                Tunable(f"{axis}.adaptation", "1/s^2", _ADAPTATION * learning_bandwidth**2, 0),
                Tunable(f"{axis}.damping", "1/s", _GAIN * (learning_bandwidth - bandwidth), 0, 1 / dt),
                Tunable(f"{axis}.weight_limit", unit, _WEIGHT_LIMIT_FACTOR * max_acceleration, 0),
            ]

    def compute_approach_rate(self, v: Variables) -> ca.SX:
        slope = self._get_gains(v, "slope")
        gain = self._get_gains(v, "gain")
        return slope * gain / ca.fmax(slope + gain, 1e-6)

    def compute_command(self, v: Variables, errors: Errors) -> ca.SX:
        gamma = errors.rate + self._get_gains(v, "slope") * errors.position
        return self._get_gains(v, "slope") * errors.rate + v[self._network] + self._get_gains(v, "gain") * gamma

    def update_memory(self, v: Variables, motion: Motion, errors: Errors, actuation: Actuation) -> dict[str, Any]:
        predicted = ca.if_else(v[self._started], v[self._predicted], motion.rate)
        prediction_error = predicted - motion.rate
        observer_gain = self._get_gains(v, "gain") + self._get_gains(v, "damping")
        predicted += self._dt * (actuation.acceleration - v[self._network] - observer_gain * prediction_error)
        change = self._dt * self._get_gains(v, "adaptation") * prediction_error
        decay = self._dt * v[f"{self._name}.leak"]
        return dict(zip(self._predicted, ca.vertsplit(predicted), strict=True)) | {
            self._started: 1,
            self._network: self._rbf.create_update(motion, change, self._get_gains(v, "weight_limit"), decay),
        }


class PidFeedback(_AxisFeedback):
    """kp e + ki integral(e) + kd de/dt. An integral stops while it drives the command into saturation."""

    def __init__(self, name: str, axes: Sequence[str], dt: float, bandwidths: Mapping[str, float]) -> None:
        super().__init__(name, axes, dt)
        self.memory = {f"{name}.integral{index}": 0.0 for index in range(len(axes))}
        self.learners: dict[str, RBF] = {}
        self.restart_flags: list[str] = []
        self.gains = [
            Tunable(f"{axis}.{gain}", unit, factor * bandwidths[axis] ** power, 0)
            for axis in dict.fromkeys(axes)
            for gain, unit, factor, power in _PID_GAINS
        ]

    def compute_approach_rate(self, v: Variables) -> ca.SX:
        return self._get_gains(v, "kp") / ca.fmax(self._get_gains(v, "kd"), 1e-6)

    def compute_command(self, v: Variables, errors: Errors) -> ca.SX:
        return (
            self._get_gains(v, "kp") * errors.position + v[list(self.memory)] + self._get_gains(v, "kd") * errors.rate
        )

    def update_memory(self, v: Variables, motion: Motion, errors: Errors, actuation: Actuation) -> dict[str, Any]:
        integrand = errors.position * (errors.position * actuation.excess <= 0)
        integrals = v[list(self.memory)] + self._dt * self._get_gains(v, "ki") * integrand
        return dict(zip(self.memory, ca.vertsplit(integrals), strict=True))


def override_gains(gains: Sequence[Tunable], values: Mapping[str, float] | None) -> dict[str, Tunable]:
    """Return the gains by name, with the user's `values` as initial values."""
    result = {gain.name: gain for gain in gains}
    if not isinstance(values or {}, Mapping):
        raise DesignError(f"Give gains by name, as {{{gains[-1].name!r}: 1.0}}, got {values!r}.")
    for name, value in (values or {}).items():
        if name not in result:
            raise DesignError(f"gains names {name!r}, which this controller lacks. {suggest_name(name, result)}")
        result[name] = replace(result[name], nominal=validate_finite(value, f"gains[{name!r}]", DesignError))
    for name, gain in result.items():
        if not gain.least <= gain.nominal <= gain.most:
            raise DesignError(f"{name} is {gain.nominal:g}. It must be from {gain.least:g} to {gain.most:g}.")
    return result
