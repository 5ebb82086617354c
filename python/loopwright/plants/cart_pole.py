"""A pendulum on a cart."""

import casadi as ca

from loopwright.checks import validate_positive
from loopwright.errors import ModelError
from loopwright.model import Model
from loopwright.signals import Variables


def cart_pole(*, cart_mass: float = 1.0, pole_mass: float = 0.1, length: float = 0.8, gravity: float = 9.81) -> Model:
    """Return an inverted pendulum on a cart: a point mass on a massless rod.

    Parameters
    ----------
    cart_mass, pole_mass : float
        In kg.
    length : float
        The rod's length in m.
    gravity : float
        In m/s^2.

    Returns
    -------
    Model
        With the states position, angle, velocity and angular_rate, and the input force. The angle is zero upright,
        and a positive force increases it.

    Examples
    --------
    >>> model = lw.plants.cart_pole(length=0.5)
    """
    for name, value in {"cart_mass": cart_mass, "length": length}.items():
        validate_positive(value, name, ModelError)

    def compute_dynamics(v: Variables) -> dict[str, ca.SX]:
        sine = ca.sin(v.angle)
        cosine = ca.cos(v.angle)
        pole_force = pole_mass * sine * (gravity * cosine - length * v.angular_rate**2)
        acceleration = (v.force + pole_force) / (cart_mass + pole_mass * sine**2)
        return {
            "position": v.velocity,
            "angle": v.angular_rate,
            "velocity": acceleration,
            "angular_rate": (cosine * acceleration + gravity * sine) / length,
        }

    return Model(
        name="cart_pole",
        states={"position": "m", "angle": "rad", "velocity": "m/s", "angular_rate": "rad/s"},
        inputs={"force": "N"},
        angles=["angle"],
        dynamics=compute_dynamics,
    )
