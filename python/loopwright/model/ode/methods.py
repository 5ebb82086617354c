"""One step of the explicit methods and of a linearly implicit one, each with an error estimate and an interpolant."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import casadi as ca

from loopwright.model.integrators import Rate
from loopwright.model.ode import dop853

# Dormand and Prince's 5(4) pair. The last row gives the solution.
_DOPRI_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_DOPRI_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
_MIN_ERROR_FACTOR = 0.01

# Hairer and Wanner's RODAS 4(3), which is L-stable and stiffly accurate. Its last increment is the error estimate.
RODAS_GAMMA = 0.25
_RODAS_FIFTH_STAGE = (1.221224509226641, 6.019134481288629, 12.53708332932085, -0.6878860361058950)
_RODAS_STAGES = (
    (1.544,),
    (0.9466785280815826, 0.2557011698983284),
    (3.314825187068521, 2.896124015972201, 0.9986419139977817),
    _RODAS_FIFTH_STAGE,
    (*_RODAS_FIFTH_STAGE, 1.0),
)
_RODAS_COUPLINGS = (
    (-5.6688,),
    (-2.430093356833875, -0.2063599157091915),
    (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160),
    (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054),
)
_RODAS_INTERPOLANT = (
    (10.12623508344586, -7.487995877610167, -34.80091861555747, -7.992771707568823, 1.025137723295662),
    (-0.6762803392801253, 6.087714651680015, 16.43084320892478, 24.76722511418386, -6.594389125716872),
)


class TrialStep(NamedTuple):
    """`error` grows as step_size ** `error_order`. `interpolate` gives the state at a fraction of the step."""

    state: ca.SX
    error: ca.SX
    error_order: int
    interpolate: Callable[[float], ca.SX]


def trace_explicit_step(rate: Rate, state: ca.SX, step_size: ca.SX) -> TrialStep:
    next_state, increments, interpolate = _trace_stages(_DOPRI_STAGES, rate, state, step_size)
    return TrialStep(next_state, _combine(_DOPRI_ERROR, increments), 5, interpolate)


def trace_high_order_step(rate: Rate, state: ca.SX, step_size: ca.SX) -> TrialStep:
    """It takes far fewer steps, but its error estimate holds only for equations without kinks."""
    next_state, increments, interpolate = _trace_stages(dop853.STAGES, rate, state, step_size)
    fifth = _combine(dop853.FIFTH_ORDER_ERROR, increments[:-1])
    third = _combine(dop853.THIRD_ORDER_ERROR, increments[:-1])
    # Hairer's factor makes the estimate one of eighth order. Its floor guards a state whose estimate passes zero.
    factor = ca.fmax(ca.fabs(fifth) / ca.hypot(fifth, third / 10), _MIN_ERROR_FACTOR)
    return TrialStep(next_state, fifth * factor, 8, interpolate)


def _trace_stages(
    stages: Sequence[Sequence[float]], rate: Rate, state: ca.SX, step_size: ca.SX
) -> tuple[ca.SX, list[ca.SX], Callable[[float], ca.SX]]:
    """Return the next state, the increments including one at that state, and the cubic Hermite interpolant."""
    increments = [step_size * rate(state)]
    for row in stages:
        change = _combine(row, increments)
        next_state = state + change
        increments.append(step_size * rate(next_state))
    quadratic = increments[0] - change
    cubic = 2 * change - increments[0] - increments[-1]
    return next_state, increments, _create_interpolant(state, change, quadratic, cubic)


def trace_implicit_step(rate: Rate, state: ca.SX, step_size: ca.SX, inverse: ca.SX) -> TrialStep:
    """`inverse` is that of I / (RODAS_GAMMA * step_size) - Jacobian."""
    increments = [inverse @ rate(state)]
    for row, couplings in zip(_RODAS_STAGES, _RODAS_COUPLINGS, strict=True):
        stage_change = _combine(row, increments)
        increments.append(inverse @ (rate(state + stage_change) + _combine(couplings, increments) / step_size))
    change = stage_change + increments[-1]
    quadratic, cubic = (_combine(row, increments[:-1]) for row in _RODAS_INTERPOLANT)
    return TrialStep(state + change, increments[-1], 4, _create_interpolant(state, change, quadratic, cubic))


def _combine(coefficients: Sequence[float], vectors: list[ca.SX]) -> ca.SX:
    return ca.horzcat(*vectors) @ ca.DM(coefficients)


def _create_interpolant(state: ca.SX, change: ca.SX, quadratic: ca.SX, cubic: ca.SX) -> Callable[[float], ca.SX]:
    terms = [change, quadratic, cubic]
    return lambda s: state + _combine((s, s * (1 - s), s * s * (1 - s)), terms)
