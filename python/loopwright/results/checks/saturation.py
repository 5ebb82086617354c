"""Detects a run that ends with no control authority left, whatever its reference does."""

import numpy as np
from numpy.typing import NDArray

from loopwright.model.rotations import unwrap_angles
from loopwright.results.checks.context import MIN_INTERVAL_STEPS, Context, TrackedSignal
from loopwright.results.checks.series import compute_rms, find_crossings, find_jumps, find_reversals, split_blocks
from loopwright.signals import Array

# With every input saturated, no offset is a matter of gain: the reference is unreachable.
MAX_SATURATED_ERROR_FRACTION = 0.1
MIN_SATURATED_FRACTION = 0.95
# A shorter saturation, as a fraction of the run, may end before the plant's lags let the input act.
_MIN_DURATION_FRACTION = 0.05
# The error is recovering if it is predicted to fall below this fraction of its final value.
_MAX_RECOVERED_FRACTION = 0.9
# A growing error is extrapolated for this many times the duration of the saturation.
_HORIZON_RATIO = 6
# Saturation that recurs in every cycle is a failure only if the error is this many times its earlier peak.
_MIN_PEAK_RATIO = 2
_MIN_TRAVERSAL_COUNT = 2
_MAX_RAMP_VARIATION = 0.02
_MIN_RAMP_FRACTION = 0.1
_NOISE_STD_COUNT = 3


def find_final_saturation(context: Context, signal: TrackedSignal) -> slice | None:
    """Return the final interval in which every input is saturated or winding up, if the error does not recover."""
    intervals = context.split_run()
    if not intervals or intervals[-1].stop < len(context.run):
        return None
    interval = slice(intervals[-1].start, context.final_stop)
    if interval.stop - interval.start < MIN_INTERVAL_STEPS:
        return None
    scale = max(signal.max_demand or signal.magnitude, float(np.abs(signal.error[interval]).max()))
    limit = max(MAX_SATURATED_ERROR_FRACTION * scale, _NOISE_STD_COUNT * signal.noise)
    return _find_overload(context, signal, interval, limit) or _find_stall(context, signal, interval, limit)


def is_winding_up(inputs: Array, error: Array) -> bool:
    """Whether an input ramps steadily with no effect on the error, as it does when the plant itself saturates."""
    increments = np.diff(split_blocks(inputs)[-4:].mean(axis=1))
    errors = split_blocks(error)[-4:].mean(axis=1)
    is_ramp = np.ptp(increments) < _MAX_RAMP_VARIATION * np.abs(increments).min()
    # The integral of a slow loop ramps too, but it moves the input little or reduces the error.
    is_large = abs(increments.sum()) > _MIN_RAMP_FRACTION * np.abs(inputs).max()
    return bool(is_ramp and is_large and np.ptp(errors) < _MAX_RAMP_VARIATION * np.abs(errors).min())


def _find_overload(context: Context, signal: TrackedSignal, interval: slice, limit: float) -> slice | None:
    """Return the final steps in which each input stays at one bound, if the error ends above `limit` and persists."""
    run = context.run
    final_error = abs(float(signal.error[interval.stop - 1]))
    lengths = [
        max(_count_final_steps(is_at_bound[interval]) for is_at_bound in context.find_saturation(name))
        for name in run.inputs
    ]
    length = min(lengths, default=0)
    if final_error <= limit or length < max(MIN_INTERVAL_STEPS, _MIN_DURATION_FRACTION * len(run)):
        return None
    overload = slice(interval.stop - length, interval.stop)
    jumps = find_jumps(signal.reference[: interval.stop])
    # Dead time, momentum or an inverse response keeps the error from falling just after a step.
    if length < context.min_interval_length and jumps[-context.min_interval_length :].any():
        return None
    if _is_cyclic(context):
        earlier_errors = np.abs(signal.error[overload.start // 2 : overload.start])
        if final_error <= _MIN_PEAK_RATIO * earlier_errors.max(initial=0):
            return None
    # A jump of the reference is no trend, so the earlier errors are taken against the reference after it.
    later_jumps = jumps.sum() - np.cumsum(jumps)
    errors = np.sign(signal.error[interval.stop - 1]) * (signal.error[: interval.stop] - later_jumps)
    min_error = _predict_min_error(errors[overload], max_step_count=len(run))
    return overload if min_error > max(limit, _MAX_RECOVERED_FRACTION * final_error) else None


def _count_final_steps(is_at_bound: NDArray[np.bool_]) -> int:
    """Return the length of the final saturation. Noise may interrupt it for a few steps."""
    backwards = is_at_bound[::-1]
    fractions = np.cumsum(backwards) / np.arange(1, len(backwards) + 1)
    indices = np.flatnonzero(backwards & (fractions >= MIN_SATURATED_FRACTION))
    return int(indices[-1]) + 1 if len(indices) else 0


def _is_cyclic(context: Context) -> bool:
    """Whether a relay, a wave or gusts may saturate the inputs again and again."""
    return context.is_relay or any(len(find_reversals(values)) > 1 for values in context.exogenous_series)


def _predict_min_error(errors: Array, max_step_count: int) -> float:
    """Return the smallest future error, if its second difference decays geometrically.

    That is exact for a mass, a lag, or a lag with an integrator, under a constant input and load.
    """
    blocks = split_blocks(errors, MIN_INTERVAL_STEPS)
    means = blocks[-4:].mean(axis=1)
    previous_acceleration, acceleration = np.diff(means, 2)
    is_decaying = previous_acceleration * acceleration > 0 and abs(acceleration) < abs(previous_acceleration)
    ratio = acceleration / previous_acceleration if is_decaying else 1.0
    rate = means[-1] - means[-2]
    # A turning point that is only predicted is less certain than a recovery that has begun.
    step_count = max_step_count if rate < 0 else min(max_step_count, _HORIZON_RATIO * len(errors))
    block_count = step_count // blocks.shape[1]
    rates = rate + acceleration * np.cumsum(ratio ** np.arange(1, block_count + 1))
    return float(errors[-1] + np.cumsum(rates).min())


def _find_stall(context: Context, signal: TrackedSignal, interval: slice, limit: float) -> slice | None:
    """Return the last quarter if the reference moves in it, and the inputs are saturated or winding up."""
    length = (interval.stop - interval.start) // 4
    last_quarter = slice(interval.stop - length, interval.stop)
    if context.is_relay or length < MIN_INTERVAL_STEPS or compute_rms(signal.error[last_quarter]) <= limit:
        return None
    reference = signal.reference[last_quarter]
    if np.ptp(reference - np.cumsum(find_jumps(reference))) <= _MIN_RAMP_FRACTION * np.ptp(signal.reference):
        return None
    error = unwrap_angles(signal.error[last_quarter]) if signal.is_angle else signal.error[last_quarter]
    is_stalled = np.ptp(error + reference) < _MAX_RAMP_VARIATION * np.ptp(reference)
    for name, values in context.run.inputs.items():
        is_low, is_high = (is_at_bound[last_quarter] for is_at_bound in context.find_saturation(name))
        is_saturated = np.mean(is_low | is_high) >= MIN_SATURATED_FRACTION
        alternates = is_saturated and len(find_crossings(is_low, is_high)) >= _MIN_TRAVERSAL_COUNT
        if not (alternates or (is_stalled and (is_saturated or _is_ramping(values[last_quarter])))):
            return None
    return last_quarter


def _is_ramping(inputs: Array) -> bool:
    increments = np.diff(split_blocks(inputs, 4).mean(axis=1))
    is_monotonic = increments.min() > 0 or increments.max() < 0
    return bool(is_monotonic and abs(increments.sum()) > _MIN_RAMP_FRACTION * np.abs(inputs).max())
