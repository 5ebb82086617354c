"""The properties of a multirotor that a flight controller reads from its model, and the mixer that they define."""

from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from loopwright.analysis import operating_point
from loopwright.control.law import get_bound_vectors
from loopwright.errors import DesignError
from loopwright.model import Model
from loopwright.numerics.linear_algebra import matmul, pseudo_invert
from loopwright.signals import Signal, Variables, get_names, stack_column

POSITION = ("x", "y", "z")
ATTITUDE = ("qw", "qx", "qy", "qz")
VELOCITY = ("vx", "vy", "vz")
RATES = ("wx", "wy", "wz")
ACCELERATION = ("ax", "ay", "az")
BODY = (*POSITION, *ATTITUDE, *VELOCITY, *RATES)


def get_thrust_exponent(rotor: Signal) -> int:
    """Thrust is proportional to the square of a rotor's speed. A signal in any other unit is a thrust."""
    return 2 if rotor.unit.lower() in ("rad/s", "rpm") else 1


def check_multirotor(model: Model) -> None:
    missing_names = [name for name in BODY if name not in get_names(model.states)]
    if missing_names or model.dt is not None or ATTITUDE not in model.rotations.quaternions:
        reason = f"has no state {missing_names[0]!r}" if missing_names else "is discrete, or declares no quaternion"
        raise DesignError(
            f"Model {model.name!r} {reason}. Give a continuous model with the states of lw.plants.quadrotor()."
        )


class MixerOutput(NamedTuple):
    """The rotors' inputs, and by how much the four controls exceed what those give."""

    inputs: dict[str, ca.SX]
    excess: ca.SX


class Airframe:
    """The four controls are the acceleration along the body's z axis, and the angular accelerations.

    `effect` turns the rotors' thrusts, as multiples of those in hover, into the controls. `lag` is the time constant
    of the model's states beyond the rigid body's, which are taken to be the rotors'.
    """

    def __init__(self, model: Model) -> None:
        check_multirotor(model)
        self._rotors = model.inputs
        states = get_names(model.states)
        a, b, _ = operating_point.compute_jacobians(model.dynamics, model.operating_point)
        rows = [states.index(name) for name in ("vz", *RATES)]
        rotor_states = [index for index, name in enumerate(states) if name not in BODY and b[index].any()]
        rotor_matrix = a[np.ix_(rotor_states, rotor_states)]
        steady_state_gain = b[rows] - matmul(
            a[np.ix_(rows, rotor_states)], pseudo_invert(rotor_matrix), b[rotor_states]
        )
        time_constants = [-1 / pole.real for pole in np.linalg.eigvals(rotor_matrix) if pole.real < 0]
        self.lag = float(max(time_constants, default=0))
        self.effect = steady_state_gain * [rotor.nominal / get_thrust_exponent(rotor) for rotor in self._rotors]
        self.gravity = float(self.effect[0].sum())
        self._mixer = pseudo_invert(self.effect)
        is_hovering = np.abs(model.dynamics(*model.operating_point).full()[rows]).max() <= 0.01 * self.gravity
        if not (is_hovering and np.linalg.matrix_rank(self.effect) == 4 and (self._mixer[:, 0] > 0).all()):
            raise DesignError(
                f"Model {model.name!r} must hover at its nominal inputs, with rotors that can lift, roll, pitch and "
                "yaw it independently. Give the inputs in hover as nominal={...}."
            )

    def compute_response_fraction(self, dt: float) -> float:
        """Return the fraction of a step in their command that the rotors reach within `dt` seconds."""
        return float(-np.expm1(-dt / self.lag)) if self.lag else 1.0

    def compute_bounds(self, min_thrust: float, max_thrust: float) -> dict[str, tuple[float, float]]:
        """Return the inputs that give these multiples of the hover thrust."""
        return {
            rotor.name: (_convert_to_input(rotor, min_thrust), _convert_to_input(rotor, max_thrust))
            for rotor in self._rotors
        }

    def mix_controls(self, v: Variables, lift: ca.SX, angular_acceleration: ca.SX) -> MixerOutput:
        """Where the rotors saturate, roll and pitch have priority, then lift, then yaw."""
        low, high = map(self._convert_to_thrusts, get_bound_vectors(v, get_names(self._rotors)))
        lift_column = self._mixer[:, 0]
        yaw_column = self._mixer[:, 3]
        thrusts = self._mixer[:, 1:3] @ angular_acceleration[:2]

        min_lift = ca.mmax((low - thrusts) / lift_column)
        max_lift = ca.mmin((high - thrusts) / lift_column)
        clipped_lift = ca.fmin(ca.fmax(lift, min_lift), max_lift)
        applied_lift = ca.if_else(min_lift <= max_lift, clipped_lift, (min_lift + max_lift) / 2)
        requested_thrusts = thrusts + lift_column * applied_lift
        thrusts = ca.fmin(ca.fmax(requested_thrusts, low), high)
        tilt_excess = (min_lift > max_lift) * (self.effect[1:3] @ (requested_thrusts - thrusts))

        yaw_at_high = (high - thrusts) / yaw_column
        yaw_at_low = (low - thrusts) / yaw_column
        min_yaw = ca.mmax(ca.fmin(yaw_at_high, yaw_at_low))
        max_yaw = ca.mmin(ca.fmax(yaw_at_high, yaw_at_low))
        applied_yaw = ca.fmin(ca.fmax(angular_acceleration[2], min_yaw), max_yaw)
        thrusts = ca.fmax(thrusts + yaw_column * applied_yaw, 0)
        inputs = {rotor.name: _convert_to_input(rotor, thrusts[index]) for index, rotor in enumerate(self._rotors)}
        return MixerOutput(inputs, ca.vertcat(lift - applied_lift, tilt_excess, angular_acceleration[2] - applied_yaw))

    def _convert_to_thrusts(self, inputs: ca.SX) -> ca.SX:
        return stack_column(
            ca.fmax(inputs[index] / rotor.nominal, 0) ** get_thrust_exponent(rotor)
            for index, rotor in enumerate(self._rotors)
        )


def _convert_to_input(rotor: Signal, thrust: Any) -> Any:
    """`thrust` is a multiple of the hover thrust, as a number or an expression."""
    return rotor.nominal * thrust ** (1 / get_thrust_exponent(rotor))
