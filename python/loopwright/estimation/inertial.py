"""A multirotor's state from its IMU and a position fix."""

import math
from collections.abc import Mapping
from typing import Any

from loopwright.control.flight.airframe import ATTITUDE, POSITION, RATES, VELOCITY, check_multirotor
from loopwright.errors import DesignError
from loopwright.estimation.ekf import EKF
from loopwright.model import Model

_ACCELEROMETER = ("accel_x", "accel_y", "accel_z")
_LINEAR_DISTURBANCE = ("push_x", "push_y", "push_z")
_ANGULAR_DISTURBANCE = ("twist_x", "twist_y", "twist_z")
# Standard deviations over one second. Those of the acceleration disturbances are so large that they follow the IMU.
_PROCESS_NOISE = {
    POSITION: 1e-4,
    ATTITUDE: 1e-3,
    VELOCITY: 0.01,
    RATES: 0.2,
    _LINEAR_DISTURBANCE: 2.0,
    _ANGULAR_DISTURBANCE: 30.0,
}
_OTHER_PROCESS_NOISE = 1e-3


class InertialEKF(EKF):
    """An EKF that trusts the IMU over the model, so a wrong mass, inertia or drag hardly moves its estimate.

    Parameters
    ----------
    model : Model
        ``lw.plants.quadrotor(imu=True)``, or a multirotor with the same signals.
    position, gyro, accelerometer : float
        Standard deviations of the sensors' noise, in m, rad/s and m/s^2.
    **options
        Other arguments of `EKF`, such as the `sample_time` of slow position fixes.

    Examples
    --------
    >>> quadrotor = lw.plants.quadrotor(imu=True)
    >>> ekf = lw.InertialEKF(quadrotor, position=0.002, gyro=0.01, accelerometer=0.1)
    """

    # It estimates linear and angular acceleration disturbances already.
    is_made_offset_free = False

    def __init__(self, model: Model, *, position: float, gyro: float, accelerometer: float, **options: Any) -> None:
        required_names = {*_ACCELEROMETER, *_LINEAR_DISTURBANCE, *_ANGULAR_DISTURBANCE}
        if not isinstance(model, Model) or not required_names <= set(model.signals):
            raise DesignError("InertialEKF needs a model with an accelerometer: use lw.plants.quadrotor(imu=True).")
        check_multirotor(model)
        super().__init__(
            model,
            measured=_expand_groups({POSITION: position, RATES: gyro, _ACCELEROMETER: accelerometer}),
            estimate=(*_LINEAR_DISTURBANCE, *_ANGULAR_DISTURBANCE),
            **options,
        )

    def get_process_noise(self, dt: float) -> dict[str, float]:
        """Return the standard deviations per step of all estimates."""
        deviations = {signal.name: _OTHER_PROCESS_NOISE * (abs(signal.nominal) or 1) for signal in self.estimates}
        deviations |= _expand_groups(_PROCESS_NOISE)
        return {name: deviation * math.sqrt(dt) for name, deviation in deviations.items()} | self.process_noise


def _expand_groups(groups: Mapping[Any, float]) -> dict[str, float]:
    return {name: value for group, value in groups.items() for name in group}
