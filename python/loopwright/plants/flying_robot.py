"""A planar robot with four one-way thrusters."""

import casadi as ca

from loopwright.model import Model
from loopwright.signals import Variables


def flying_robot(*, left_arm: float = 0.2, right_arm: float = 0.2) -> Model:
    """Return a planar robot with two opposed pairs of thrusters, (u1, u2) and (u3, u4), along its heading.

    Parameters
    ----------
    left_arm, right_arm : float
        The angular acceleration per unit of each pair's thrust, in rad/m.

    Returns
    -------
    Model
        With the states x, y, heading and their rates. The inputs are thrusts per unit mass.

    Examples
    --------
    >>> model = lw.plants.flying_robot()
    """

    def compute_dynamics(v: Variables) -> dict[str, ca.SX]:
        left = v.u1 - v.u2
        right = v.u3 - v.u4
        return {
            "x": v.vx,
            "y": v.vy,
            "heading": v.heading_rate,
            "vx": (left + right) * ca.cos(v.heading),
            "vy": (left + right) * ca.sin(v.heading),
            "heading_rate": left_arm * left - right_arm * right,
        }

    return Model(
        name="flying_robot",
        states={"x": "m", "y": "m", "heading": "rad", "vx": "m/s", "vy": "m/s", "heading_rate": "rad/s"},
        inputs=dict.fromkeys(["u1", "u2", "u3", "u4"], "m/s^2"),
        angles=["heading"],
        dynamics=compute_dynamics,
    )
