"""The two flight controllers. They share the cascade, its limits and the mixer, and differ in the feedback."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from loopwright.checks import validate_finite
from loopwright.control.adaptive.feedback import AdaptiveFeedback, AxisTuning, Feedback, PidFeedback, override_gains
from loopwright.control.adaptive.outliers import OutlierGate, compute_max_jumps
from loopwright.control.controller import Controller
from loopwright.control.flight.airframe import ACCELERATION, POSITION, RATES, VELOCITY, Airframe
from loopwright.control.flight.cascade import Cascade
from loopwright.control.law import Law
from loopwright.control.rbf import RBF, parse_envelope
from loopwright.control.tunables.bounds import parse_bounds
from loopwright.errors import DesignError
from loopwright.model import Model
from loopwright.signals import Signal, get_names

_POSITION_AXES = ("horizontal", "horizontal", "vertical")
_ATTITUDE_AXES = ("tilt", "tilt", "yaw")
# Each axis' bandwidth as a ratio to the tilt's, and for the adaptive law also its learning bandwidth. The attitude
# shows the horizontal axes what was applied, so they can learn faster than the attitude follows.
_PID_BANDWIDTH_RATIOS = {"horizontal": 0.22, "vertical": 0.8, "tilt": 1.0, "yaw": 0.4}
_ADAPTIVE_BANDWIDTH_RATIOS = {"horizontal": (0.2, 1.2), "vertical": (0.7, 1.1), "tilt": (1.0, 1.0), "yaw": (0.4, 0.4)}
_TILT_FILTER_RATIO = 3.0
_YAW_FILTER_RATIO = 0.4
_TILT_BANDWIDTH_TIMES_LAG = 0.3
# In seconds, for a model without rotor lag.
_DEFAULT_LAG = 0.03
_MAX_PERIOD = 0.02
_MAX_BOOST = 3.0
# The attitude loop mainly learns a steady torque, which wide Gaussians learn everywhere at once.
_ATTITUDE_OVERLAP = 1.5
# A payload or a gust acts wherever the vehicle is, so the constant unit takes the largest part of each update.
_BIAS = 0.85
# In multiples of the hover thrust.
_DEFAULT_THRUST_RANGE = (0.0, 2.0)
_ENVELOPE = (
    {"x": (-2.0, 2.0), "y": (-2.0, 2.0), "z": (0.0, 3.0)}
    | dict.fromkeys(VELOCITY, (-2.0, 2.0))
    | dict.fromkeys(ACCELERATION, (-5.0, 5.0))
)
# Typical ranges in m, m/s and rad/s, from which the jumps that count as outliers follow.
_POSITION_RANGE = 2.0
_VELOCITY_RANGE = 2.0
_BODY_RATE_RANGE = 4.0


def _create_gate(model: Model, airframe: Airframe, dt: float, restart_flags: list[str]) -> OutlierGate:
    position_jump, velocity_jump = compute_max_jumps(_POSITION_RANGE, _VELOCITY_RANGE, airframe.gravity, dt)
    max_jumps = dict.fromkeys(POSITION, position_jump) | dict.fromkeys(VELOCITY, velocity_jump)
    for name, effect in zip(RATES, airframe.effect[1:], strict=True):
        _, max_jumps[name] = compute_max_jumps(0.0, _BODY_RATE_RANGE, np.abs(effect).sum() / 4, dt)
    return OutlierGate(model, dt, max_jumps, dict(zip(POSITION, VELOCITY, strict=True)), restart_flags)


class _FlightController(Law):
    integrates = True

    def __init__(
        self,
        model: Model,
        *,
        dt: float | None = None,
        bandwidth: float | None = None,
        max_tilt: float = math.radians(45),
        max_speed: float = 1.5,
        gains: Mapping[str, float] | None = None,
        bounds: Mapping[str, Any] | None = None,
    ) -> None:
        Controller.__init__(self, model, dt)
        airframe = Airframe(model)
        if self.dt > _MAX_PERIOD:
            raise DesignError(f"An attitude loop needs dt of at most {_MAX_PERIOD:g} s, got {self.dt:g}.")
        boost = float(np.clip(airframe.lag / (3 * self.dt), 1, _MAX_BOOST))
        default_bandwidth = _TILT_BANDWIDTH_TIMES_LAG / ((airframe.lag or _DEFAULT_LAG) / boost + self.dt)
        self.bandwidth = validate_finite(
            default_bandwidth if bandwidth is None else bandwidth, "bandwidth", DesignError
        )
        if self.bandwidth <= 0:
            raise DesignError(f"bandwidth must be positive, in rad/s, such as {default_bandwidth:.3g}.")
        max_tilt = validate_finite(max_tilt, "max_tilt", DesignError)
        max_speed = validate_finite(max_speed, "max_speed", DesignError)
        position_loop, attitude_loop = self._create_loops(airframe)
        cascade = Cascade(airframe, self.dt, position_loop, attitude_loop)
        gate = _create_gate(model, airframe, self.dt, position_loop.restart_flags + attitude_loop.restart_flags)
        tilt_filter = min(_TILT_FILTER_RATIO * self.bandwidth, 0.5 / self.dt)
        yaw_filter = min(_YAW_FILTER_RATIO * self.bandwidth, 0.5 / self.dt)
        limits = airframe.compute_bounds(*_DEFAULT_THRUST_RANGE)
        limits |= {
            name: bound.widest_range for name, bound in parse_bounds(bounds, "bounds", get_names(model.inputs)).items()
        }
        for rotor in model.inputs:
            if not 0 <= limits[rotor.name][0] < rotor.nominal < limits[rotor.name][1] < math.inf:
                raise DesignError(
                    f"The bounds of {rotor.name!r} are {limits[rotor.name]}. Give finite ones, from zero up, "
                    f"on both sides of the {rotor.nominal:g} {rotor.unit} that it needs to hover."
                )
        super().__init__(
            model,
            dt=self.dt,
            step=gate.wrap_step(cascade.compute_step),
            references=[*POSITION, *VELOCITY, *(Signal(name, "m/s^2") for name in ACCELERATION), Signal("yaw", "rad")],
            gains=override_gains(cascade.create_gains(max_tilt, max_speed, boost, tilt_filter, yaw_filter), gains),
            memory=cascade.memory | gate.memory,
            bounds=limits | dict(bounds or {}),
            learners=cascade.learners,
        )

    def _create_loops(self, airframe: Airframe) -> tuple[Feedback, Feedback]:
        raise NotImplementedError

    @property
    def tracking_weight(self) -> np.ndarray:
        """The weight on the errors from `references` in a run's tracking cost: only the position counts."""
        return np.diag([float(signal.name in POSITION) for signal in self.references])


class CascadedPID(_FlightController):
    """A multirotor controller: PID on position, which sets the tilt for PID on attitude.

    Its references are x, y, z, their velocities, their accelerations ax, ay and az, and yaw.

    Parameters
    ----------
    model : Model
        A continuous model with the states of `lw.plants.quadrotor()`, which hovers at its nominal inputs.
    dt : float
        The control period in seconds, at most 0.02.
    bandwidth : float, optional
        The tilt loop's bandwidth in rad/s, which sets all gains. The default follows from the rotor lag and `dt`.
    max_tilt : float, default 45 degrees
        The largest commanded tilt in rad.
    max_speed : float, default 1.5
        The speed in m/s at which a large position error is closed.
    gains : mapping of str to float, optional
        Replaces initial gains by name.
    bounds : mapping of str to (low, high), optional
        The range of each rotor's input. The default is from no thrust to twice the hover thrust.

    Examples
    --------
    >>> law = lw.CascadedPID(lw.plants.quadrotor(rotor_lag=0.03), dt=0.005)
    """

    def _create_loops(self, airframe: Airframe) -> tuple[Feedback, Feedback]:
        bandwidths = {axis: ratio * self.bandwidth for axis, ratio in _PID_BANDWIDTH_RATIOS.items()}
        return (
            PidFeedback("position", _POSITION_AXES, self.dt, bandwidths),
            PidFeedback("attitude", _ATTITUDE_AXES, self.dt, bandwidths),
        )


class AdaptiveFlight(_FlightController):
    """A multirotor controller with the adaptive RBF law of `Adaptive` in its position and attitude loops.

    It learns errors of mass, inertia, drag and wind online.

    Parameters
    ----------
    model : Model
        As for `CascadedPID`.
    envelope : mapping of str to (low, high), optional
        The operating range of any of x, y, z in m, vx, vy, vz in m/s, and ax, ay, az in m/s^2.
    gaussians : int, default 128
        The number of basis functions over the envelope in the position loop. The attitude loop has half as many.
    **options
        The other arguments of `CascadedPID`.

    Examples
    --------
    >>> law = lw.AdaptiveFlight(lw.plants.quadrotor(rotor_lag=0.03), dt=0.005, envelope={"z": (0, 2)})
    """

    def __init__(
        self,
        model: Model,
        *,
        envelope: Mapping[str, tuple[float, float]] | None = None,
        gaussians: int = 128,
        **options: Any,
    ) -> None:
        self.envelope = parse_envelope(envelope, list(_ENVELOPE), _ENVELOPE)
        self._position_layer = RBF(self.envelope, gaussians, bias=_BIAS)
        super().__init__(model, **options)

    def _create_loops(self, airframe: Airframe) -> tuple[Feedback, Feedback]:
        # The attitudes of an oscillation that reaches the envelope's horizontal speed and acceleration.
        _, speed, acceleration = np.abs(self.envelope).max(axis=1).reshape(3, 3)[:, :2].max(axis=1)
        tilt_sine = math.sin(math.atan(acceleration / airframe.gravity))
        amplitudes = np.outer((acceleration / speed) ** np.arange(3), [tilt_sine, tilt_sine, 1]).ravel()
        attitude_layer = RBF(
            np.c_[-amplitudes, amplitudes], math.ceil(self._position_layer.size / 2), _ATTITUDE_OVERLAP, _BIAS
        )
        authority = np.abs(airframe.effect[1:]).sum(axis=1) / 4
        max_accelerations = dict.fromkeys(_POSITION_AXES, (airframe.gravity, "m/s^2"))
        max_accelerations |= {
            axis: (float(maximum), "rad/s^2") for axis, maximum in zip(_ATTITUDE_AXES, authority, strict=True)
        }
        tunings = {
            axis: AxisTuning(tracking * self.bandwidth, learning * self.bandwidth, *max_accelerations[axis])
            for axis, (tracking, learning) in _ADAPTIVE_BANDWIDTH_RATIOS.items()
        }
        return (
            AdaptiveFeedback("position", _POSITION_AXES, self.dt, tunings, self._position_layer),
            AdaptiveFeedback("attitude", _ATTITUDE_AXES, self.dt, tunings, attitude_layer),
        )
