"""A position loop that commands an attitude loop, with any feedback in each."""

import math
from typing import Any

import casadi as ca

from loopwright.control.adaptive.feedback import Actuation, Errors, Feedback
from loopwright.control.flight.airframe import ACCELERATION, ATTITUDE, POSITION, RATES, VELOCITY, Airframe
from loopwright.control.rbf import Motion
from loopwright.control.tunables.settings import Tunable
from loopwright.model.attitude import (
    compute_body_rates,
    compute_pointing_attitude,
    compute_relative_attitude,
    rotate_vector,
)
from loopwright.model.rotations import wrap_angle
from loopwright.signals import Variables

# The filtered attitude setpoint: the tangents of the thrust's tilt along the world's x and y, and the yaw.
_SETPOINT = ("aim.x", "aim.y", "aim.yaw")
_SETPOINT_RATE = tuple(f"{name}_rate" for name in _SETPOINT)
_IS_STARTED = "aim.started"
# The estimate of the four controls that the lagging rotors currently apply.
_APPLIED_CONTROLS = ("acting.lift", "acting.roll", "acting.pitch", "acting.yaw")
_FILTERED_ACCELERATION = ("smoothed.ax", "smoothed.ay")
_MEMORY = (*_SETPOINT, *_SETPOINT_RATE, *_APPLIED_CONTROLS, *_FILTERED_ACCELERATION, _IS_STARTED)
_MAX_TILT = math.radians(70)
# Lift is never commanded below this fraction of gravity, since the attitude would then have no effect.
_MIN_LIFT_FRACTION = 0.2
_UP = ca.DM([0, 0, 1])


class Cascade:
    def __init__(self, airframe: Airframe, dt: float, position: Feedback, attitude: Feedback) -> None:
        self._airframe = airframe
        self._dt = dt
        self._position = position
        self._attitude = attitude
        self._response_fraction = airframe.compute_response_fraction(dt)
        self.memory = dict.fromkeys(_MEMORY, 0.0) | position.memory | attitude.memory
        self.memory[_APPLIED_CONTROLS[0]] = airframe.gravity
        self.learners = position.learners | attitude.learners

    def create_gains(
        self, max_tilt: float, max_speed: float, boost: float, tilt_filter: float, yaw_filter: float
    ) -> list[Tunable]:
        return [
            *self._position.gains,
            *self._attitude.gains,
            Tunable("tilt.filter", "rad/s", tilt_filter, 0, 0.5 / self._dt),
            Tunable("tilt.lead", "", 1.0, 0, 2),
            Tunable("yaw.filter", "rad/s", yaw_filter, 0, 0.5 / self._dt),
            Tunable("rotor.boost", "", boost, 1, 1 / self._response_fraction),
            Tunable("max_tilt", "rad", max_tilt, 0.01, _MAX_TILT),
            Tunable("max_speed", "m/s", max_speed, 0.01),
        ]

    def compute_step(self, v: Variables, reference: Variables) -> dict[str, Any]:
        gravity = self._airframe.gravity
        min_lift = _MIN_LIFT_FRACTION * gravity
        thrust_axis = rotate_vector(v[ATTITUDE], _UP)
        reference_acceleration = reference[ACCELERATION]
        translation = Motion(reference[POSITION], reference[VELOCITY], reference_acceleration, v[POSITION], v[VELOCITY])

        # A distant reference is approached at max_speed, from which the vehicle can still stop.
        error = translation.reference - translation.state
        approach_rate = self._position.compute_approach_rate(v)
        limited_error = error * _compute_limit_factor(approach_rate * error, v.max_speed)
        position_errors = Errors(limited_error, translation.reference_rate - translation.rate)
        force = reference_acceleration + gravity * _UP + self._position.compute_command(v, position_errors)

        # The setpoint filter lags twice as much as this filter, so the feedforward leads by that much.
        filter_error = reference_acceleration[:2] - v[_FILTERED_ACCELERATION]
        filtered_acceleration = v[_FILTERED_ACCELERATION] + self._dt * v["tilt.filter"] * filter_error
        horizontal_force = force[:2] + 2 * v["tilt.lead"] * filter_error
        # Whatever the mass, the thrust that holds the height accelerates by this much, so it sets the tilt.
        nominal_lift = ca.fmax(gravity + reference_acceleration[2], min_lift)
        tilt_factor = _compute_limit_factor(horizontal_force, nominal_lift * ca.sin(v.max_tilt) / ca.cos(v.max_tilt))
        tilt = tilt_factor * horizontal_force / nominal_lift
        rotation, attitude_errors, setpoint_memory = self._filter_setpoint(v, tilt, reference.yaw)
        angular_acceleration = rotation.reference_acceleration + self._attitude.compute_command(v, attitude_errors)

        # The lift compensates for the tilt up to _MAX_TILT, and fades beyond.
        vertical_force = ca.fmax(force[2], min_lift)
        lift_factor = ca.fmax(thrust_axis[2], 0) / ca.fmax(thrust_axis[2], math.cos(_MAX_TILT)) ** 2
        commands = ca.vertcat(lift_factor * vertical_force, angular_acceleration)
        # Lead compensation: overdriving the rotors divides their lag by the boost.
        applied = v[_APPLIED_CONTROLS]
        controls = applied + v["rotor.boost"] * (commands - applied)
        inputs, excess = self._airframe.mix_controls(v, controls[0], controls[1:])
        next_applied = applied + self._response_fraction * (controls - excess - applied)

        mean_applied = (applied + next_applied) / 2 if self._airframe.lag else next_applied
        acceleration = ca.vertcat(
            lift_factor * nominal_lift * thrust_axis[:2], mean_applied[0] * thrust_axis[2] - gravity
        )
        force_excess = ca.vertcat((1 - tilt_factor) * horizontal_force, force[2] - vertical_force + excess[0])
        position_actuation = Actuation(acceleration, force_excess + approach_rate**2 * (error - limited_error))
        memory = ca.vertsplit(ca.vertcat(setpoint_memory, next_applied, filtered_acceleration, 1))
        return (
            inputs
            | dict(zip(_MEMORY, memory, strict=True))
            | self._position.update_memory(v, translation, position_errors, position_actuation)
            | self._attitude.update_memory(v, rotation, attitude_errors, Actuation(mean_applied[1:], excess[1:]))
        )

    def _filter_setpoint(self, v: Variables, tilt: ca.SX, yaw: ca.SX) -> tuple[Motion, Errors, ca.SX]:
        """Return the attitude loop's motion and errors in the body frame, and the filter's next state.

        The filter is critically damped, and gives the loop its reference with two derivatives.
        """
        # The filter starts at the first yaw reference, so a vehicle that already has it does not turn through zero.
        setpoint = ca.vertcat(v[_SETPOINT[:2]], ca.if_else(v[_IS_STARTED], v[_SETPOINT[2]], yaw))
        rate = v[_SETPOINT_RATE]
        bandwidths = v["tilt.filter", "tilt.filter", "yaw.filter"]
        target = ca.vertcat(tilt, wrap_angle(yaw, setpoint[2]))
        acceleration = bandwidths * (bandwidths * (target - setpoint) - 2 * rate)
        attitude, angular_rate, angular_acceleration = _create_attitude_function()(setpoint, rate, acceleration)

        relative_attitude = compute_relative_attitude(v[ATTITUDE], attitude)
        angular_rate = rotate_vector(relative_attitude, angular_rate)
        angular_acceleration = rotate_vector(relative_attitude, angular_acceleration)
        error = _compute_tilt_yaw_error(relative_attitude)
        vertical = rotate_vector(attitude, _UP, inverse=True)
        angles = ca.vertcat(vertical[1], -vertical[0], ca.sin(setpoint[2]))
        next_setpoint = setpoint + self._dt * rate + self._dt**2 / 2 * acceleration
        next_setpoint[2] = wrap_angle(next_setpoint[2])
        motion = Motion(angles, angular_rate, angular_acceleration, angles - error, v[RATES])
        return motion, Errors(error, angular_rate - v[RATES]), ca.vertcat(next_setpoint, rate + self._dt * acceleration)


def _create_attitude_function() -> ca.Function:
    """Return the function from the setpoint and its two derivatives to the quaternion, body rates and their rates."""
    setpoint, rate, acceleration = (ca.SX.sym(name, 3) for name in ("setpoint", "rate", "acceleration"))
    thrust_axis = ca.vertcat(setpoint[:2], 1)
    attitude = compute_pointing_attitude(thrust_axis / ca.norm_2(thrust_axis), setpoint[2])
    angular_rate = compute_body_rates(attitude, ca.jtimes(attitude, setpoint, rate))
    angular_acceleration = ca.jtimes(angular_rate, ca.vertcat(setpoint, rate), ca.vertcat(rate, acceleration))
    return ca.Function("attitude", [setpoint, rate, acceleration], [attitude, angular_rate, angular_acceleration])


def _compute_limit_factor(vector: ca.SX, max_norm: ca.SX) -> ca.SX:
    """Return the factor that limits the norm of `vector`. It is exactly 1 for one within `max_norm`."""
    norm = ca.norm_2(vector)
    return ca.if_else(norm > max_norm, max_norm / norm, 1)


def _compute_tilt_yaw_error(relative_attitude: ca.SX) -> ca.SX:
    """Return twice the sines of half the tilt error and half the yaw error. The first is independent of the second."""
    w, x, y, z = ca.vertsplit(relative_attitude)
    # Exactly upside down, the direction of recovery is arbitrary.
    w += 1e-6
    return 2 * ca.vertcat(w * x - y * z, w * y + x * z, ca.if_else(w < 0, -z, z)) / ca.sqrt(w**2 + z**2 + 1e-14)
