"""The tracking check: each signal must follow its reference.

An error is measured against the demand: the error that the signal would have had with no control at all.
"""

import math

import numpy as np

from loopwright.results.checks.context import MIN_INTERVAL_STEPS, Context, TrackedSignal
from loopwright.results.checks.outcome import FAIL, PASS, SKIP, Finding, merge_findings
from loopwright.results.checks.saturation import (
    MAX_SATURATED_ERROR_FRACTION,
    MIN_SATURATED_FRACTION,
    find_final_saturation,
    is_winding_up,
)
from loopwright.results.checks.series import BLOCK_COUNT, compute_rms, split_blocks
from loopwright.signals import Array

# Proportional control with a loop gain of 1/3 leaves this fraction of the demand.
_MAX_ERROR_FRACTION = 0.75
# A controller that is derived from a model has no such offset by design.
_MAX_MODEL_BASED_ERROR_FRACTION = 0.5
_MODEL_BASED_CONTROLLERS = ("MPC", "LQR", "Adaptive", "AdaptiveFlight", "Imitation")
_MIN_STEP_FRACTION = 0.05
_MIN_PULSE_FRACTION = 0.1
# The RMS error of a sine at a sensitivity peak of 1.8, per unit of its amplitude.
_MAX_SENSITIVITY = 1.25
_NOISE_STD_COUNT = 3
# A constant load or a relay's band causes an error that is unrelated to the initial one.
_DISTURBED_DEMAND_RATIO = 10
_MAX_ACCELERATION = 1.1
# A well-sampled loop takes this many steps to rise, so in fewer any progress is enough.
_RISE_STEP_COUNT = 50


def check_tracking(context: Context) -> Finding:
    if context.tracked_signals and not context.split_run():
        return Finding(SKIP, "too few steps under control")
    findings = [_check_signal(context, signal) for signal in context.tracked_signals]
    return merge_findings(findings, Finding(SKIP, "no state or output has a reference"))


def _check_signal(context: Context, signal: TrackedSignal) -> Finding:
    holds = context.split_run(signal.reference)
    findings = [_check_hold(context, signal, hold) for hold in holds]
    for interval in context.split_run():
        if np.ptp(signal.reference[interval]) and _has_demand_outside_holds(signal, interval, holds):
            findings.append(_check_moving_reference(context, signal, interval))
    for finding in findings:
        if finding.outcome == FAIL:
            return finding
    if saturation := find_final_saturation(context, signal):
        summary = _describe_final_error(context, signal, saturation, signal.max_demand)
        return Finding(FAIL, f"{summary}: every input is saturated or winding up {context.format_interval(saturation)}")
    return findings[-1] if findings else Finding(SKIP, f"{signal.name} has no interval long enough to evaluate")


def _has_demand_outside_holds(signal: TrackedSignal, interval: slice, holds: list[slice]) -> bool:
    """Whether a reference asks for motion mostly in ramps, waves or pulses, which the holds do not show."""
    is_held = np.zeros(len(signal.demand), dtype=bool)
    for hold in holds:
        is_held[hold] = True
    is_demanding = np.abs(signal.demand[interval]) > _MIN_STEP_FRACTION * signal.max_demand
    unheld_count = np.count_nonzero(is_demanding & ~is_held[interval])
    min_count = max(np.count_nonzero(is_demanding) / 2, MIN_INTERVAL_STEPS, _MIN_PULSE_FRACTION * len(is_demanding))
    return bool(unheld_count >= min_count)


def _check_hold(context: Context, signal: TrackedSignal, hold: slice) -> Finding:
    """Evaluate the error at the end of an interval in which the reference is constant."""
    block_errors = np.sqrt(np.mean(split_blocks(signal.error[hold]) ** 2, axis=1))
    second_half = signal.error[(hold.start + hold.stop) // 2 : hold.stop]
    crosses_reference = second_half.min() < 0 < second_half.max()
    # The median ignores both a disturbance at the very end and the zero crossings of an oscillation.
    final_error = float(np.median(block_errors[-3:]) if crosses_reference else block_errors[-2:].min())
    has_late_load_step = _has_late_load_step(context, hold)
    if has_late_load_step:
        # The last blocks contain the transient of the load, which may be over by the end.
        tail = second_half[-math.ceil(len(second_half) / (2 * BLOCK_COUNT)) :]
        final_error = min(final_error, float(np.abs(tail).max()))
    demand = min(float(np.abs(signal.demand[: hold.stop]).max()), signal.max_demand)
    summary = _describe_final_error(context, signal, hold, demand)
    if final_error <= _NOISE_STD_COUNT * signal.noise:
        return Finding(PASS, summary)
    response_limit = math.inf if crosses_reference else _compute_response_limit(context, signal, hold, demand)
    limits = [
        (response_limit, BLOCK_COUNT, "it did not respond to the reference"),
        (_compute_distance_limit(context, signal, hold, demand), BLOCK_COUNT, "it is far from the reference"),
        (
            _compute_saturation_limit(context, signal, hold, demand),
            3 * BLOCK_COUNT,
            "every input is saturated or winding up",
        ),
    ]
    exceeded = [(limit, block_count, reason) for limit, block_count, reason in limits if final_error > limit]
    is_starting = hold.stop - hold.start < _RISE_STEP_COUNT and block_errors[-1] < block_errors[-2]
    # A loop that rejects a late load step crosses the reference too, without oscillating.
    is_rejecting_load = has_late_load_step and block_errors[-1] < block_errors[-2]
    for limit, block_count, reason in exceeded:
        if crosses_reference and not is_rejecting_load:
            # The last sample may be at a zero crossing, which would not explain the failure.
            amount = context.format_amount(signal.name, final_error)
            return Finding(FAIL, f"{summary}, and {amount} RMS before that: {reason}")
        if not is_starting and _extrapolate_error(block_errors, block_count) > limit:
            return Finding(FAIL, f"{summary}: {reason}")
    return Finding(SKIP, f"{summary}, and still converging") if exceeded else Finding(PASS, summary)


def _has_late_load_step(context: Context, hold: slice) -> bool:
    second_half = slice((hold.start + hold.stop) // 2, hold.stop)
    return any(np.count_nonzero(np.diff(values[second_half])) == 1 for values in context.run.parameters.values())


def _describe_final_error(context: Context, signal: TrackedSignal, interval: slice, demand: float) -> str:
    error = abs(float(signal.error[interval.stop - 1]))
    amount = context.format_amount(signal.name, error)
    summary = f"{signal.name} error {amount} at {interval.stop * context.run.dt:g} s"
    if demand > _NOISE_STD_COUNT * signal.noise:
        summary += f", {error / demand:.1%} of the demanded change"
    return summary


def _compute_response_limit(context: Context, signal: TrackedSignal, hold: slice, demand: float) -> float:
    """Return the largest acceptable error if the signal stayed where it was, and otherwise inf."""
    distance = abs(float(signal.demand[hold.start]))
    total_movement = np.abs(signal.error[: hold.stop] - signal.demand[: hold.stop]).max()
    if total_movement < (1 - _MAX_ERROR_FRACTION) * distance:
        return _MAX_ERROR_FRACTION * distance
    before = max(0, hold.start - 1 - context.run.setup.preview)
    reference_change = signal.reference[hold.start] - signal.reference[before]
    step_size = abs(reference_change if hold.start else signal.error[0])
    movement = split_blocks(signal.error[hold])[-1].mean() - signal.error[before] + reference_change
    has_moved = abs(movement) > (1 - _MAX_ERROR_FRACTION) * step_size
    if has_moved or step_size <= _MIN_STEP_FRACTION * demand:
        return math.inf
    return _MAX_ERROR_FRACTION * step_size


def _compute_distance_limit(context: Context, signal: TrackedSignal, hold: slice, demand: float) -> float:
    scale = max(demand, _compute_offset_scale(context, signal, hold, demand))
    if not (signal.magnitude or np.ptp(signal.reference)):
        if context.has_varying_disturbance or scale <= _NOISE_STD_COUNT * signal.noise:
            scale = math.inf
        elif context.has_constant_disturbance or context.is_relay:
            scale *= _DISTURBED_DEMAND_RATIO
    is_model_based = context.run.setup.controller in _MODEL_BASED_CONTROLLERS
    limit = (_MAX_MODEL_BASED_ERROR_FRACTION if is_model_based else _MAX_ERROR_FRACTION) * scale or math.inf
    return min(limit, math.pi / 2) if signal.is_angle else limit


def _compute_offset_scale(context: Context, signal: TrackedSignal, interval: slice, demand: float) -> float:
    """Return the size of the operating point if that can account for the error, and otherwise only the coupling."""
    run = context.run
    second_half = slice((interval.start + interval.stop) // 2, interval.stop)
    error = signal.error[second_half]
    has_demand = demand > max(_MIN_STEP_FRACTION * signal.magnitude, _NOISE_STD_COUNT * signal.noise)
    is_disturbed = any(np.ptp(values[second_half]) for values in run.parameters.values())
    if not has_demand or is_disturbed or error.min() < 0 < error.max():
        return signal.magnitude
    if run.setup.controller in _MODEL_BASED_CONTROLLERS:
        return signal.peer_demand
    # Without an integral, a signal droops towards zero in proportion to the reference, wherever it started.
    is_droop = error.mean() * signal.reference[second_half].mean() < 0
    has_overshot = error.mean() * signal.demand[second_half].mean() < 0
    has_load = context.has_constant_disturbance or context.has_varying_disturbance
    return signal.peer_demand if has_overshot and not (is_droop or has_load) else signal.magnitude


def _compute_saturation_limit(context: Context, signal: TrackedSignal, hold: slice, demand: float) -> float:
    """Only the last hold counts, since an earlier one that is unreachable is the standard test of anti-windup."""
    run = context.run
    if hold.stop < len(run) - run.setup.preview:
        return math.inf
    last_quarter = slice(hold.stop - (hold.stop - hold.start) // 4, hold.stop)
    for name in run.inputs:
        fractions = [is_at_bound[last_quarter].mean() for is_at_bound in context.find_saturation(name)]
        # A relay is always at one bound or the other.
        is_saturated = (max(fractions) if context.is_relay else sum(fractions)) >= MIN_SATURATED_FRACTION
        if not (is_saturated or is_winding_up(run.inputs[name][hold], signal.error[hold])):
            return math.inf
    peak_error = float(np.abs(signal.error[hold]).max())
    return MAX_SATURATED_ERROR_FRACTION * max(demand or signal.magnitude, peak_error)


def _extrapolate_error(block_errors: Array, block_count: int) -> float:
    """Predict the error `block_count` blocks later, from the geometric trend of its last decrements."""
    previous_decrement, decrement = -np.diff(block_errors[-3:])
    if decrement <= 0:
        return float(block_errors[-1])
    ratio = min(decrement / previous_decrement, _MAX_ACCELERATION) if previous_decrement > 0 else 1.0
    return float(block_errors[-1] - decrement * np.sum(ratio ** np.arange(1, block_count + 1)))


def _check_moving_reference(context: Context, signal: TrackedSignal, interval: slice) -> Finding:
    error = signal.error[interval]
    demand = signal.demand[interval]
    if signal.is_angle:
        demand = np.minimum(np.abs(demand), math.pi / 2)
    error_rms = compute_rms(error)
    demand_rms = compute_rms(demand)
    summary = f"{signal.name} RMS error {context.format_amount(signal.name, error_rms)}"
    moving_steps = np.flatnonzero(np.abs(demand) > _MIN_STEP_FRACTION * np.abs(demand).max())
    if not len(moving_steps) or len(demand) - moving_steps[0] < context.min_interval_length:
        return Finding(SKIP, f"{summary}, and its reference moved too late to evaluate")
    summary += f", {error_rms / demand_rms:.1%} of the demanded motion"
    floor = _NOISE_STD_COUNT * signal.noise
    # The second half of the motion leaves out the initial transient.
    half = int(moving_steps[len(moving_steps) // 2])
    # The spread about the mean leaves out the offset of proportional control at a distant operating point.
    follows_variation = error[half:].std() < _MAX_ERROR_FRACTION * demand[half:].std()
    max_offset = _MAX_ERROR_FRACTION * _compute_offset_scale(context, signal, interval, signal.max_demand)
    is_near = compute_rms(error[half:]) < max_offset
    never_followed = all(
        compute_rms(error[start:]) > max(_MAX_ERROR_FRACTION * compute_rms(demand[start:]), floor)
        for start in (0, half)
    )
    # An error far above a small demand comes from a disturbance or from coupling, and not from the reference.
    is_disturbed = error_rms > 2 * demand_rms
    final_error = compute_rms(split_blocks(error)[-2:])
    is_lost = final_error > max(_MAX_SENSITIVITY * signal.max_demand, max_offset, floor)
    if is_lost or (never_followed and not (is_near and (follows_variation or is_disturbed))):
        return Finding(FAIL, f"{summary}: it did not follow the reference")
    return Finding(PASS, summary)
