"""A rigid body with equal moments of inertia, and conversions between its quaternion and SciPy's rotations."""

from typing import Any

import casadi as ca
import numpy as np
from scipy.spatial.transform import Rotation

import loopwright as lw
from loopwright.signals import Variables

QUATERNION = ("qw", "qx", "qy", "qz")
RATES = ("wx", "wy", "wz")
TORQUES = ("tx", "ty", "tz")


def compute_derivative(state: ca.SX, torque: ca.SX) -> ca.SX:
    """`state` is the quaternion, then the body rates."""
    scalar = state[0]
    vector = state[1:4]
    rate = state[4:]
    return ca.vertcat(-ca.dot(vector, rate) / 2, (scalar * rate + ca.cross(vector, rate)) / 2, torque)


def create_rigid_body(nominal: Rotation, is_scalar_last: bool) -> lw.Model:
    order = (*QUATERNION[1:], QUATERNION[0]) if is_scalar_last else QUATERNION
    state_names = QUATERNION + RATES

    def compute_dynamics(v: Variables) -> dict[str, ca.SX]:
        return dict(zip(state_names, ca.vertsplit(compute_derivative(v[state_names], v[TORQUES])), strict=True))

    return lw.Model(
        states=order + RATES,
        inputs=TORQUES,
        nominal=to_components(nominal),
        quaternions=[order],
        dynamics=compute_dynamics,
    )


def to_components(rotation: Rotation, sign: float = 1.0) -> dict[str, float]:
    return dict(zip(QUATERNION, (sign * rotation.as_quat(scalar_first=True)).tolist(), strict=True))


def to_rotation(signals: Any) -> Rotation:
    return Rotation.from_quat(np.transpose([signals[name] for name in QUATERNION]), scalar_first=True)
