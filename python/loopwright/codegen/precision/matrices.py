"""Rejects state coordinates in which float32 cannot hold a linear model's poles or a filter's variances."""

import numpy as np

from loopwright.analysis import operating_point
from loopwright.control.mpc.specification import MPC
from loopwright.design.specification import Design
from loopwright.errors import DesignError
from loopwright.estimation.filter_lowering import Filter
from loopwright.expressions.affine import is_affine_function
from loopwright.model import Model
from loopwright.signals import Array

# Rates are distances from z = 1. A pole below the first is an integrator, and feedback is quicker than the second.
_MAX_INTEGRATOR_RATE = 1e-5
_MIN_CHECKED_RATE = 1e-4
_MAX_CHECKED_RATE = 1e-2
# The relative change of the characteristic polynomial, and so of the gain, at the slowest pole's frequency.
# Feedback often hides a smaller one.
_MAX_GAIN_ERROR = 1 / 3
_REMEDY = "If the matrices come from a transfer function, give that itself to lw.Model.from_system."


def check_matrices(design: Design) -> None:
    controller = design.controller
    if design.filter:
        _check_variances(design.filter)
    if _is_offset_free(design):
        return
    if isinstance(controller, MPC) and controller.backend == "native":
        _check_poles(controller.model, design.dt, is_increment=False)
    if design.filter:
        _check_poles(design.filter.model, design.dt, is_increment=True)


def _is_offset_free(design: Design) -> bool:
    """Integral action, or an estimated disturbance, corrects a wrong gain."""
    if design.controller.integrates or design.controller.model.disturbances:
        return True
    linear_controller = design.lowered.control_task.linear_controller
    return design.filter is not None and linear_controller is not None and linear_controller.has_integrator


def _check_poles(model: Model, dt: float, is_increment: bool) -> None:
    """With `is_increment`, the C holds the transition matrix less the identity."""
    if not is_affine_function(model.dynamics):
        return
    identity = np.eye(len(model.states))
    jacobian = operating_point.compute_jacobians(model.dynamics, model.operating_point)[0]
    with np.errstate(all="ignore"):
        if model.dt:
            transition = np.linalg.matrix_power(jacobian, round(dt / model.dt))
        else:
            transition = operating_point.discretise_jacobian(jacobian, dt)[0]
        stored = transition - is_increment * identity
        gain_error, index = _compute_gain_error(transition - identity, stored.astype(np.float32) - stored)
    if gain_error > _MAX_GAIN_ERROR:
        raise DesignError(
            f"Rounding to float32 moves the poles of model {model.name!r} and changes its gain by {gain_error:.0%} "
            f"at dt = {dt:g} s, mostly in the equation of {model.states[index].name!r}. Its states are nearly "
            f"collinear, as in a companion form: use other coordinates or a longer dt. {_REMEDY}"
        )


def _compute_gain_error(increment: Array, rounding_error: Array) -> tuple[float, int]:
    """Return the relative gain error, and the row with the largest contribution."""
    if not np.isfinite(rounding_error).all():
        return 0.0, 0
    rates = np.abs(np.linalg.eigvals(increment))
    rate = max(rates[rates > _MAX_INTEGRATOR_RATE].min(initial=_MAX_CHECKED_RATE), _MIN_CHECKED_RATE)
    identity = np.eye(len(increment))
    # Two directions, since an unstable pole may lie at one of them.
    changes = [rounding_error @ np.linalg.inv(rate * point * identity - increment) for point in (0.3 + 1j, 0.7 + 0.4j)]
    gain_error = min(abs(np.linalg.det(identity - change) - 1) for change in changes)
    return float(gain_error), int(np.abs(changes[0].diagonal()).argmax())


def _check_variances(ekf: Filter) -> None:
    _, inputs, parameters = ekf.model.operating_point
    vector = np.zeros(len(ekf.initial_error))
    vector[: len(ekf.estimates)] = [signal.nominal for signal in ekf.estimates]
    for index, signal in enumerate(ekf.estimates):
        deviation = ekf.initial_error[index]
        if deviation == 0 or deviation**2 >= float(np.finfo(np.float32).smallest_subnormal):
            continue
        sensitivities = operating_point.compute_jacobians(ekf.sensors, (vector, inputs, parameters))[0][:, index]
        if (np.abs(sensitivities) * deviation > 0.01 * ekf.sensor_noise).any():
            raise DesignError(
                f"The estimate of {signal.name!r} has a standard deviation of {deviation:.2g}, whose square is zero "
                f"in float32. Give it a smaller unit, so that its values are larger. {_REMEDY}"
            )
