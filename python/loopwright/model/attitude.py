"""Rotations in space as CasADi expressions. A quaternion is (w, x, y, z), and maps body to world coordinates."""

import casadi as ca

from loopwright.model.rotations import compute_relative_quaternion


def rotate_vector(quaternion: ca.SX, vector: ca.SX, inverse: bool = False) -> ca.SX:
    """Return a body-frame `vector` in the world frame, or with `inverse`, the reverse."""
    axis = -quaternion[1:] if inverse else quaternion[1:]
    doubled_cross = 2 * ca.cross(axis, vector)
    return vector + quaternion[0] * doubled_cross + ca.cross(axis, doubled_cross)


def compute_pointing_attitude(up: ca.SX, yaw: ca.SX) -> ca.SX:
    """Return the attitude that turns by `yaw` about the vertical, then tilts the short way until its z axis is `up`."""
    w, x, y = ca.vertsplit(ca.vertcat(1 + up[2], -up[1], up[0]) / ca.sqrt(2 + 2 * up[2]))
    cosine = ca.cos(yaw / 2)
    sine = ca.sin(yaw / 2)
    return ca.vertcat(w * cosine, x * cosine + y * sine, y * cosine - x * sine, w * sine)


def compute_relative_attitude(start: ca.SX, end: ca.SX) -> ca.SX:
    """Return the quaternion from one attitude to another, in the frame of the first."""
    return ca.vertcat(*compute_relative_quaternion(ca.vertsplit(end), ca.vertsplit(start)))


def compute_body_rates(quaternion: ca.SX, derivative: ca.SX) -> ca.SX:
    """Return the angular velocity in the body frame, from a quaternion and its time derivative."""
    return 2 * compute_relative_attitude(quaternion, derivative)[1:]
