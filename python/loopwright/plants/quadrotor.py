"""A quadrotor in an X frame, by default rigid and of a Crazyflie's size."""

import casadi as ca
import numpy as np

from loopwright.checks import validate_finite, validate_positive
from loopwright.errors import ModelError
from loopwright.model import Model
from loopwright.model.attitude import rotate_vector
from loopwright.signals import Variables

_THRUSTS = ("thrust1", "thrust2", "thrust3", "thrust4")
_SPEEDS = ("speed1", "speed2", "speed3", "speed4")
_LAG_STATES = ("rotor1", "rotor2", "rotor3", "rotor4")
_ACCELEROMETER = ("accel_x", "accel_y", "accel_z")
_LINEAR_DISTURBANCES = ("push_x", "push_y", "push_z")
_ANGULAR_DISTURBANCES = ("twist_x", "twist_y", "twist_z")
_WIND = ("wind_x", "wind_y", "wind_z")
_IMU_PARAMETERS = {
    **dict.fromkeys(_LINEAR_DISTURBANCES, (0.0, "m/s^2")),
    **dict.fromkeys(_ANGULAR_DISTURBANCES, (0.0, "rad/s^2")),
}
_PLANT_PARAMETERS = {
    "mass_factor": (1.0, ""),
    "inertia_factor": (1.0, ""),
    "payload": (0.0, "kg"),
    "payload_x": (0.0, "m"),
    "payload_y": (0.0, "m"),
    "rotor_drag": (0.0, "N s/m"),
    "body_drag": (0.0, "N s^2/m^2"),
} | dict.fromkeys(_WIND, (0.0, "m/s"))


def quadrotor(
    *,
    mass: float = 0.033,
    inertia: tuple[float, float, float] = (1.66e-5, 1.66e-5, 2.93e-5),
    arm: float = 0.0325,
    torque_per_thrust: float = 0.006,
    gravity: float = 9.81,
    rotor_lag: float = 0.0,
    hover_speed: float | None = None,
    imu: bool = False,
    disturbed: bool = False,
) -> Model:
    """Return a quadrotor in an X frame. The defaults are those of a Crazyflie.

    Position and velocity are in the world frame, z up; rates are in the body frame (x forward, y left). The quaternion
    maps body to world coordinates. Rotors 1 to 4 are front right, back right, back left and front left.

    Parameters
    ----------
    mass : float
        In kg.
    inertia : tuple of three floats
        The principal moments about x, y and z, in kg m^2.
    arm : float
        The distance of each rotor from both horizontal axes, in m.
    torque_per_thrust : float
        A rotor's yaw torque per unit of thrust, in m.
    gravity : float
        In m/s^2.
    rotor_lag : float, default 0
        If positive, four more states follow the inputs with this time constant in seconds.
    hover_speed : float, optional
        The rotors' speed in hover, in rad/s. With it the inputs are speeds, and otherwise multiples of hover thrust.
    imu : bool, default False
        Adds the accelerometer's outputs, and for an estimator the linear and angular acceleration disturbances
        push_x to push_z and twist_x to twist_z, in the body frame.
    disturbed : bool, default False
        Adds parameters for errors of mass and inertia, a payload, drag and wind.

    Returns
    -------
    Model

    Examples
    --------
    >>> model = lw.plants.quadrotor(rotor_lag=0.03, imu=True)
    """
    for name, value in {"mass": mass, "arm": arm, "gravity": gravity}.items():
        validate_positive(value, name, ModelError)
    if np.shape(inertia) != (3,):
        raise ModelError(f"inertia lists the moments about x, y and z in kg m^2, so it cannot be {inertia!r}.")
    inertia_xyz = [validate_positive(moment, "Each moment of inertia", ModelError) for moment in inertia]
    validate_finite(torque_per_thrust, "torque_per_thrust", ModelError)
    if validate_finite(rotor_lag, "rotor_lag", ModelError) < 0:
        raise ModelError(f"rotor_lag is a time constant in seconds, zero or more, got {rotor_lag!r}.")
    if hover_speed is not None and validate_finite(hover_speed, "hover_speed", ModelError) <= 0:
        raise ModelError(f"hover_speed is the rotors' speed in hover, in rad/s, so it cannot be {hover_speed!r}.")
    inputs, unit, hover = (_SPEEDS, "rad/s", hover_speed) if hover_speed else (_THRUSTS, "hover", 1.0)
    lag_states = _LAG_STATES if rotor_lag else ()
    mixer = ca.DM([[-arm, -arm, arm, arm], [-arm, arm, arm, -arm], [-torque_per_thrust, torque_per_thrust] * 2])

    def compute_accelerations(v: Variables) -> tuple[ca.SX, ca.SX, ca.SX]:
        """Return, in the body frame, the acceleration by thrust, that by all else but gravity, and the angular one."""
        rotors = v[lag_states or inputs]
        rate = v["wx", "wy", "wz"]
        thrust = ((rotors / hover) ** 2 if hover_speed else rotors) * (mass * gravity / 4)
        torque = mixer @ thrust
        total_mass = mass
        moments = ca.DM(inertia_xyz)
        disturbance = v[_LINEAR_DISTURBANCES] if imu else ca.SX.zeros(3)
        angular_disturbance = v[_ANGULAR_DISTURBANCES] if imu else ca.SX.zeros(3)
        if disturbed:
            body_mass = mass * v.mass_factor
            total_mass = body_mass + v.payload
            # The payload is a point. It moves the centre of mass off the thrust's line, and adds to the moments.
            offset = ca.vertcat(v.payload_x, v.payload_y, 0)
            torque -= ca.cross(offset * v.payload / total_mass, ca.vertcat(0, 0, ca.sum1(thrust)))
            reduced_mass = body_mass * v.payload / total_mass
            moments = moments * v.inertia_factor + reduced_mass * (ca.sumsqr(offset) - offset**2)
            airspeed = rotate_vector(v["qw", "qx", "qy", "qz"], v["vx", "vy", "vz"] - v[_WIND], inverse=True)
            drag = v.rotor_drag * ca.vertcat(airspeed[:2], 0) + v.body_drag * ca.norm_2(airspeed) * airspeed
            disturbance -= drag / total_mass
        angular_acceleration = (torque - ca.cross(rate, moments * rate)) / moments + angular_disturbance
        return ca.sum1(thrust) / total_mass, disturbance, angular_acceleration

    def compute_dynamics(v: Variables) -> ca.SX:
        axis = v["qx", "qy", "qz"]
        rate = v["wx", "wy", "wz"]
        lift, disturbance, angular_acceleration = compute_accelerations(v)
        up = ca.vertcat(2 * (v.qx * v.qz + v.qw * v.qy), 2 * (v.qy * v.qz - v.qw * v.qx), 1 - 2 * (v.qx**2 + v.qy**2))
        return ca.vertcat(
            v["vx", "vy", "vz"],
            -0.5 * ca.dot(axis, rate),
            0.5 * (v.qw * rate + ca.cross(axis, rate)),
            up * lift - ca.DM([0, 0, gravity]) + rotate_vector(v["qw", "qx", "qy", "qz"], disturbance),
            angular_acceleration,
            *([(v[inputs] - v[lag_states]) / rotor_lag] if lag_states else []),
        )

    def compute_specific_force(v: Variables) -> ca.SX:
        lift, disturbance, _ = compute_accelerations(v)
        return disturbance + ca.vertcat(0, 0, lift)

    return Model(
        name="quadrotor",
        states=dict.fromkeys(["x", "y", "z"], "m")
        | dict.fromkeys(["qw", "qx", "qy", "qz"], "")
        | dict.fromkeys(["vx", "vy", "vz"], "m/s")
        | dict.fromkeys(["wx", "wy", "wz"], "rad/s")
        | dict.fromkeys(lag_states, unit),
        inputs=dict.fromkeys(inputs, unit),
        parameters={**(_IMU_PARAMETERS if imu else {}), **(_PLANT_PARAMETERS if disturbed else {})},
        outputs=dict.fromkeys(_ACCELEROMETER if imu else (), "m/s^2"),
        nominal={"qw": 1.0} | dict.fromkeys((*inputs, *lag_states), hover),
        quaternions=[("qw", "qx", "qy", "qz")],
        dynamics=compute_dynamics,
        observe=compute_specific_force if imu else None,
    )
