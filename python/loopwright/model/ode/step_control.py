"""One attempted step as a CasADi function: the trial, its acceptance test, event detection and the next step size."""

import math
from itertools import pairwise

import casadi as ca
import numpy as np

from loopwright.model.ode.buffers import create_dense_function
from loopwright.model.ode.methods import TrialStep, trace_explicit_step, trace_high_order_step, trace_implicit_step
from loopwright.model.ode.switches import SwitchKind
from loopwright.model.ode.vector_field import MAX_DRIFT, VectorField
from loopwright.signals import Array, stack_column

# The status of an attempt. Only the first two may have moved the state.
FINISHED, RUNNING, CROSSED, INCONSISTENT, TOO_SMALL = map(float, range(5))
# The indices of the scalars at the end of the solver's memory.
REMAINING, STEP_SIZE, STATUS = -3, -2, -1
ROUNDING_ERROR = 16 * float(np.finfo(float).eps)
# After a spike, such as an inrush current, the error's scale falls back to these multiples of the state's current and
# largest distances from its origin.
_MAX_SCALE_RATIO = 10
_MIN_SCALE_FRACTION = 1e-3
_SAFETY_FACTOR = 0.8
_MIN_STEP_FACTOR = 0.1
_MAX_STEP_FACTOR = 5.0
# Where the switching functions are sampled. The spacing is irregular against aliasing; the ends give the slopes.
_SAMPLE_FRACTIONS = (0.002, 0.23, 0.47, 0.74, 0.998)
# The argument of exp or tanh may change by this much in a step, plus twice its distance from zero.
_MAX_EXPONENT_CHANGE = 4.0
# The sampled functions do not reduce a step below this many times the minimum step size.
_MIN_SAMPLED_STEP_RATIO = 1e7


def create_step_function(field: VectorField, is_implicit: bool) -> ca.Function:
    """Return (memory, constants, modes, hysteresis, low, high, origin, floor, settings[, inverse]) -> results.

    `memory` is [state, excursion, remaining time, step size, status]. The error of a state may be `floor`, plus the
    relative tolerance times its largest excursion from `origin`, so neither a unit nor an offset affects it.
    `settings` is [relative tolerance, minimum step size, maximum step size]. Each monitored value must stay from `low`
    to `high`. The results are the next memory, the trial state, its error and the monitored values at its end.
    """
    state, *context = field.symbols
    state_count = state.numel()
    excursion, origin, floor = (ca.SX.sym(name, state_count) for name in ("excursion", "origin", "floor"))
    low, high = (ca.SX.sym(name, len(field.system.switches)) for name in ("low", "high"))
    scalars = ca.SX.sym("scalars", 3)
    settings = ca.SX.sym("settings", 3)
    remaining, proposed_size, _ = ca.vertsplit(scalars)
    tolerance, min_size, max_size = ca.vertsplit(settings)
    arguments = [ca.vertcat(state, excursion, scalars), *context, low, high, origin, floor, settings]

    step_size = compute_step_size(remaining, proposed_size)
    if is_implicit:
        inverse = ca.SX.sym("inverse", state_count, state_count)
        arguments.append(inverse)
        trial = trace_implicit_step(lambda x: field.rate(x, *context), state, step_size, inverse.T)
    else:
        trace_step = trace_high_order_step if field.system.is_smooth else trace_explicit_step
        trial = trace_step(lambda x: field.rate(x, *context), state, step_size)

    next_excursion = ca.fmax(excursion, ca.fabs(trial.state - origin))
    distance = ca.fmax(ca.fabs(state - origin), ca.fabs(trial.state - origin))
    scale = ca.fmin(next_excursion, _MAX_SCALE_RATIO * distance + _MIN_SCALE_FRACTION * next_excursion)
    allowed_error = floor + tolerance * scale + ROUNDING_ERROR * ca.fabs(state)
    ratios = ca.fabs(trial.error) / allowed_error
    error_ratio = ca.if_else(ca.sum1(ratios + next_excursion) < np.inf, ca.mmax(ratios), np.inf)
    is_resolved, is_inconsistent, has_crossed, end_values = _monitor_step(field, trial, low, high)
    is_resolved = ca.logic_or(is_resolved, step_size <= _MIN_SAMPLED_STEP_RATIO * min_size)
    is_accurate = (error_ratio <= 1) * is_resolved
    is_accepted = is_accurate * (1 - has_crossed) * (1 - is_inconsistent)

    factor = _SAFETY_FACTOR * error_ratio ** (-1 / trial.error_order)
    factor = ca.fmin(ca.fmax(factor, _MIN_STEP_FACTOR), ca.if_else(is_resolved, _MAX_STEP_FACTOR, 0.4))
    # A step that the end of the interval shortened is no reason to shorten the next one.
    next_size = ca.fmin(ca.fmax(factor * step_size, (factor >= 1) * proposed_size), max_size)
    next_remaining = remaining - is_accepted * step_size
    status = ca.if_else(next_remaining > 0, RUNNING, FINISHED)
    status = ca.if_else(is_accurate, ca.if_else(has_crossed, CROSSED, status), _select_rejection(step_size, min_size))
    status = ca.if_else(is_inconsistent, INCONSISTENT, status)
    next_memory = ca.vertcat(
        ca.if_else(is_accepted, ca.vertcat(trial.state, next_excursion), ca.vertcat(state, excursion)),
        next_remaining,
        ca.if_else(status > RUNNING, proposed_size, next_size),
        status,
    )
    return create_dense_function("step", arguments, [next_memory, trial.state, trial.error, end_values])


def compute_step_size(remaining: float | ca.SX, proposed_size: float | ca.SX) -> float | ca.SX:
    """Return the largest step up to `proposed_size` that divides `remaining`."""
    ceil = ca.ceil if isinstance(remaining, ca.SX) else math.ceil
    return remaining / ceil(remaining / proposed_size * (1 - 1e-9))


def compute_margins(values: Array, low: Array, high: Array) -> Array:
    """Return each value's distance into its interval: negative outside it, and infinite for NaN."""
    return np.fmin(np.minimum(values - low, high - values), np.inf)


def _select_rejection(step_size: ca.SX, min_size: ca.SX) -> ca.SX:
    return ca.if_else(step_size > min_size, RUNNING, TOO_SMALL)


def _monitor_step(field: VectorField, trial: TrialStep, low: ca.SX, high: ca.SX) -> tuple[ca.SX, ...]:
    """Return whether the step resolves the monitored functions, starts or ends outside its modes, and the values."""
    state, *context = field.symbols
    if not field.monitor.nnz_out():
        return ca.SX(1), ca.SX(0), ca.SX(0), ca.SX(0, 1)
    states = [state, *map(trial.interpolate, _SAMPLE_FRACTIONS), trial.state]
    values, exponents = zip(*(field.monitor(sample, *context) for sample in states), strict=True)
    start = values[0]
    end = values[-1]
    start_margin, end_margin = (ca.fmin(value - low, high - value) for value in (start, end))

    # A crossing between two samples is ruled out by monotony, or by a small curvature beside the margin.
    changes = [later - earlier for earlier, later in pairwise(values)]
    reverses = (_compute_maximum(changes) > 0) * (_compute_maximum([-change for change in changes]) > 0)
    chords = [start + fraction * (end - start) for fraction in _SAMPLE_FRACTIONS]
    deviation = _compute_maximum([ca.fabs(value - chord) for value, chord in zip(values[1:-1], chords, strict=True)])
    noise = MAX_DRIFT * context[-1]
    for index in field.sliding:
        noise[index] = 1e-6
    may_hide_crossing = reverses * (deviation > ca.fmax(ca.fmin(start_margin, end_margin) / 2, noise))

    highest = _compute_maximum(list(exponents))
    lowest = -_compute_maximum([-exponent for exponent in exponents])
    distance = ca.fmax(ca.fmax(lowest, -highest), 0)
    may_hide_pulse = highest - lowest > _MAX_EXPONENT_CHANGE + 2 * distance

    # An input can make a switching function zero throughout, which the hysteresis would hide.
    is_jump = stack_column(switch.kind is SwitchKind.JUMP and not field.sliding for switch in field.system.switches)
    rests_on_surface = is_jump * (start == 0) * (end == 0) * (high - low == np.inf)
    return (
        1 - _check_any(may_hide_crossing, may_hide_pulse),
        _check_any(start_margin < 0, rests_on_surface),
        _check_any(end_margin < 0),
        end,
    )


def _compute_maximum(vectors: list[ca.SX]) -> ca.SX:
    maximum = vectors[0]
    for vector in vectors[1:]:
        maximum = ca.fmax(maximum, vector)
    return maximum


def _check_any(*conditions: ca.SX) -> ca.SX:
    return ca.sum1(stack_column([0, *map(ca.vec, conditions)])) > 0
