"""Detects signals that grow without bound. Each function yields its evidence, if it has any."""

from collections.abc import Iterator

import numpy as np

from loopwright.results.checks.context import Context, TrackedSignal
from loopwright.results.checks.series import find_reversals, split_blocks
from loopwright.signals import Array

# Growth per eighth of an interval. A tracking error must not grow at all; another state may, as a shaft's angle does.
_MIN_ERROR_GROWTH = 1.02
_MIN_STATE_GROWTH = 1.25
# An exponential keeps its growth rate. That of a polynomial transient falls to 0.71 over the same blocks.
_MIN_RATE_RETENTION = 0.85
_MIN_ENVELOPE_GROWTH = 1.8
_MIN_NOISY_ENVELOPE_GROWTH = 4
# A reversal of the reference gives an error of twice the demand, and overshoot can double that.
_MAX_TRANSIENT_RATIO = 4
_RUNAWAY_RATIO = 10
_MIN_DIVERGENCE_FRACTION = 0.001
_NOISE_STD_COUNT = 4
_MIN_REVERSAL_COUNT = 3


def find_error_divergence(context: Context, signal: TrackedSignal, interval: slice, is_unforced: bool) -> Iterator[str]:
    error = signal.error[interval]
    blocks = split_blocks(error)
    peaks = np.abs(blocks).max(axis=1)
    scale = max(signal.max_demand, signal.magnitude)
    if peaks[-1] <= max(_NOISE_STD_COUNT * signal.noise, _MIN_DIVERGENCE_FRACTION * signal.max_demand):
        return
    has_scale = signal.magnitude or (signal.max_demand and not context.has_varying_disturbance)
    increments = np.diff(peaks[-4:])
    is_runaway = peaks[-1] > _RUNAWAY_RATIO * scale and increments.min() > 0 and increments[-1] >= increments[0] / 2
    is_receding = increments.min() > 0 and np.abs(blocks[-4:].mean(axis=1)).argmax() == 3
    is_exponential = is_unforced and is_receding and _is_growing_exponentially(blocks, _MIN_ERROR_GROWTH)
    is_growing = (is_unforced or peaks[-1] > _MAX_TRANSIENT_RATIO * scale) and _has_growing_envelope(context, error)
    if is_exponential or is_growing or (has_scale and is_runaway):
        yield f"{signal.name} diverged: its error grew to {context.format_amount(signal.name, peaks[-1])}"


def find_state_divergence(context: Context, name: str, interval: slice, is_unforced: bool) -> Iterator[str]:
    rotations = context.run.setup.rotations
    if name in (*rotations.angles, *rotations.components):
        return
    values = context.run.signals[name][interval]
    blocks = split_blocks(values)
    final_range = np.ptp(blocks[-1])
    if final_range <= max(_NOISE_STD_COUNT * context.get_noise(name), _MIN_DIVERGENCE_FRACTION * np.ptp(values)):
        return
    # Only a change beyond all that came before can be distinguished from a forced response.
    if not is_unforced and final_range <= _RUNAWAY_RATIO * np.ptp(blocks[:4]):
        return
    if _is_growing_exponentially(blocks, _MIN_STATE_GROWTH) or (is_unforced and _has_growing_envelope(context, values)):
        peak = blocks[-1][np.abs(blocks[-1]).argmax()]
        yield f"{name} diverged: it grew exponentially to {context.format_amount(name, peak)}"


def _is_growing_exponentially(blocks: Array, min_growth: float) -> bool:
    """Whether the series moves one way, by a distance that grows by a steady factor from block to block."""
    increments = np.diff(blocks[-5:].mean(axis=1))
    if not (np.all(increments > 0) or np.all(increments < 0)):
        return False
    rates = np.diff(np.log(np.abs(increments)))
    is_steady = rates[-1] >= _MIN_RATE_RETENTION * rates[0] and np.all(np.diff(rates) < rates[:-1])
    return bool(rates.min() > np.log(min_growth) and is_steady)


def _has_growing_envelope(context: Context, values: Array) -> bool:
    """Whether an oscillation grows too fast for its early cycles to be found."""
    ranges = np.ptp(split_blocks(values, 4), axis=1)[1:]
    # The range of a random walk varies widely between blocks.
    min_growth = _MIN_NOISY_ENVELOPE_GROWTH if context.is_noisy else _MIN_ENVELOPE_GROWTH
    is_growing = ranges[0] > 0 and np.all(ranges[1:] > min_growth * ranges[:-1])
    return bool(is_growing) and len(find_reversals(values[len(values) // 4 :])) >= _MIN_REVERSAL_COUNT
