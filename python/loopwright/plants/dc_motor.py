"""A brushed DC motor."""

import casadi as ca

from loopwright.checks import validate_positive
from loopwright.errors import ModelError
from loopwright.model import Model
from loopwright.signals import Variables


def dc_motor(
    *,
    inertia: float = 0.02,
    damping: float = 0.2,
    motor_constant: float = 0.1,
    resistance: float = 2.0,
    inductance: float = 0.5,
    friction: float = 0.0,
    friction_speed: float = 0.05,
    linear_load: float = 0.0,
    quadratic_load: float = 0.0,
) -> Model:
    """Return a brushed DC motor.

    Parameters
    ----------
    inertia : float
        In kg m^2.
    damping, linear_load : float
        The viscous friction of the motor and of its load, in N m s.
    motor_constant : float
        The torque constant in N m/A, which is also the back-EMF constant in V s.
    resistance : float
        In ohm.
    inductance : float
        In H.
    friction : float
        The Coulomb friction torque in N m.
    friction_speed : float
        The speed in rad/s within which that torque changes sign smoothly.
    quadratic_load : float
        The torque per squared speed in N m s^2, as of a propeller.

    Returns
    -------
    Model
        With the states speed and current, the input voltage, and the torque load as a parameter.

    Examples
    --------
    >>> model = lw.plants.dc_motor(friction=0.01)
    """
    for name, value in {"inertia": inertia, "inductance": inductance, "friction_speed": friction_speed}.items():
        validate_positive(value, name, ModelError)

    def compute_dynamics(v: Variables) -> dict[str, ca.SX]:
        drag = (damping + linear_load + quadratic_load * ca.fabs(v.speed)) * v.speed
        drag += friction * ca.tanh(v.speed / friction_speed)
        return {
            "speed": (motor_constant * v.current - drag - v.load) / inertia,
            "current": (v.voltage - resistance * v.current - motor_constant * v.speed) / inductance,
        }

    return Model(
        name="dc_motor",
        states={"speed": "rad/s", "current": "A"},
        inputs={"voltage": "V"},
        parameters={"load": (0.0, "N m")},
        dynamics=compute_dynamics,
    )
