"""Detects oscillations that no reference or disturbance accounts for. Each function yields its evidence, if any."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from loopwright.results.checks.context import Context, TrackedSignal
from loopwright.results.checks.series import count_excitations, find_crossings, find_half_cycles
from loopwright.signals import Array

# Amplitudes, as fractions of the signal's scale, below which an oscillation is ripple.
_MIN_SUSTAINED_FRACTION = 0.05
_MIN_GROWING_FRACTION = 0.001
_MIN_INPUT_FRACTION = 0.125
_MAX_RELAY_FRACTION = 0.5
_NOISE_STD_COUNT = 4
# An oscillation is sustained if it keeps this fraction of its amplitude over the second half of the interval.
_MIN_AMPLITUDE_RETENTION = 0.9
# Or half of its amplitude, with less than this damping ratio: a limit cycle can be approached from above.
_MAX_DAMPING_RATIO = 0.005
# The amplitudes of a noise-driven resonance deviate by about half of their mean, and those of a limit cycle do not.
_MAX_AMPLITUDE_DEVIATION = 0.1
_MIN_HALF_CYCLE_COUNT = 3
# The longest period over the shortest. Separate transients have similar amplitudes, but pauses between them.
_MAX_PERIOD_RATIO = 3
# Under noise, fewer half cycles can be regular by chance, so they count only if they far exceed the noise.
_MIN_NOISY_HALF_CYCLE_COUNT = 12
_LARGE_FRACTION = 0.25
_LARGE_STD_COUNT = 25
# Each step or reversal of a reference or a disturbance accounts for this many half cycles.
_HALF_CYCLES_PER_EXCITATION = 3
_MIN_FORCING_POWER_FRACTION = 0.2
# The more of the time an input is saturated, the fewer traversals between its bounds count as chatter.
_MIN_TRAVERSAL_COUNTS = {0.25: 6, 0.75: 3}


class _Oscillation(NamedTuple):
    amplitude: float
    period_steps: float
    is_growing: bool


def find_chatter(context: Context, name: str, interval: slice) -> Iterator[str]:
    second_half = slice((interval.start + interval.stop) // 2, interval.stop)
    is_low, is_high = (is_at_bound[second_half] for is_at_bound in context.find_saturation(name))
    traversals = find_crossings(is_low, is_high)
    saturated_fraction = np.mean(is_low | is_high)
    if not any(
        saturated_fraction >= fraction and len(traversals) >= count for fraction, count in _MIN_TRAVERSAL_COUNTS.items()
    ):
        return
    # A large transient can saturate both ways several times, and then settle.
    persists = len(is_low) - traversals[-1] < max(len(is_low) / 4, np.diff(traversals).max())
    period_steps = 2 * np.diff(traversals).mean()
    if persists and not _is_forced(context, second_half, len(traversals), period_steps):
        yield f"{name} chattered between its bounds, {len(traversals):,} times in the last {len(is_low):,} steps"


def find_error_oscillation(context: Context, signal: TrackedSignal, interval: slice) -> Iterator[str]:
    scale = max(signal.max_demand, 0.1 * signal.magnitude)
    oscillation = _measure_oscillation(context, signal.error, interval, _get_min_half_cycle_count(context))
    # A disturbance has no common unit with the error, so without a scale no amplitude is known to be large.
    has_scale = scale > signal.noise or (signal.name in context.noisy_sensors and not context.has_varying_disturbance)
    if oscillation is None and context.is_noisy and has_scale:
        oscillation = _measure_oscillation(context, signal.error, interval, _MIN_HALF_CYCLE_COUNT)
        if oscillation and oscillation.amplitude < max(_LARGE_FRACTION * scale, _LARGE_STD_COUNT * signal.noise):
            return
    if oscillation is None:
        return
    if context.is_relay and not oscillation.is_growing:
        # About a reference of zero, nothing shows how wide the relay's band is meant to be.
        relay_scale = max(signal.max_demand, signal.magnitude) if signal.magnitude else np.inf
        if oscillation.amplitude < _MAX_RELAY_FRACTION * relay_scale:
            return
    scale = max(scale, float(np.abs(signal.error[context.is_controlled]).max()))
    min_fraction = _MIN_GROWING_FRACTION if oscillation.is_growing else _MIN_SUSTAINED_FRACTION
    if oscillation.amplitude > max(min_fraction * scale, _NOISE_STD_COUNT * signal.noise):
        yield _describe_oscillation(context, signal.name, oscillation)


def find_input_oscillation(context: Context, name: str, interval: slice) -> Iterator[str]:
    values = context.run.inputs[name]
    oscillation = _measure_oscillation(context, values, interval, _get_min_half_cycle_count(context))
    if oscillation is None:
        return
    low, high = context.run.setup.bounds[name]
    scale = high - low if np.isfinite(high - low) else np.ptp(values)
    if oscillation.amplitude > max(_MIN_INPUT_FRACTION * scale, _NOISE_STD_COUNT * context.get_noise(name)):
        yield _describe_oscillation(context, name, oscillation)


def _get_min_half_cycle_count(context: Context) -> int:
    return _MIN_NOISY_HALF_CYCLE_COUNT if context.is_noisy else _MIN_HALF_CYCLE_COUNT


def _measure_oscillation(
    context: Context, values: Array, interval: slice, min_half_cycle_count: int
) -> _Oscillation | None:
    """Return None unless the oscillation is regular, unforced, and still present at the end of the interval."""
    length = interval.stop - interval.start
    peak_to_peak, crossings = find_half_cycles(values[interval])
    late_count = int(np.count_nonzero(crossings >= length // 2))
    if len(peak_to_peak) < min_half_cycle_count or late_count < 2:
        return None
    peak_to_peak = peak_to_peak[-max(late_count, min_half_cycle_count) :]
    crossings = crossings[-len(peak_to_peak) - 2 :]
    half_period = float(np.diff(crossings[1:]).mean())
    # Whole periods, since the two halves of a limit cycle may differ in length.
    periods = crossings[3:] - crossings[1:-2]
    if length - crossings[-1] > 3 * half_period or periods.max() > _MAX_PERIOD_RATIO * periods.min():
        return None
    indices = np.arange(len(peak_to_peak)) - (len(peak_to_peak) - 1) / 2
    logarithms = np.log(peak_to_peak)
    slope = float(indices @ logarithms / (indices @ indices))
    deviation = float(np.std(logarithms - slope * indices))
    log_growth = slope * length / 2 / half_period
    tolerance = -np.log(_MIN_AMPLITUDE_RETENTION)
    is_undamped = -slope < np.pi * _MAX_DAMPING_RATIO and log_growth > np.log(0.5)
    if deviation > _MAX_AMPLITUDE_DEVIATION or (log_growth < -tolerance and not is_undamped):
        return None
    if _is_forced(context, slice(interval.start + length // 2, interval.stop), late_count, 2 * half_period):
        return None
    # The step that caused these half cycles may precede the second half.
    onset = interval.start + max(1, int(crossings[0] - half_period))
    if _is_forced(context, slice(onset, interval.stop), len(crossings), 2 * half_period):
        return None
    is_growing = log_growth > tolerance + 4 * deviation and peak_to_peak[-1] > peak_to_peak[-3]
    return _Oscillation(float(peak_to_peak[-1] / 2), 2 * half_period, bool(is_growing))


def _is_forced(context: Context, interval: slice, half_cycle_count: int, period_steps: float) -> bool:
    """Whether the references and disturbances account for an oscillation."""
    excitation_count = 0
    for series in context.exogenous_series:
        # A step at the first index shows only against the sample before it.
        values = series[interval.start - 1 : interval.stop]
        if not any(series is disturbance for disturbance in context.random_disturbances):
            excitation_count += count_excitations(values)
        elif np.ptp(values) and _compute_power_fraction(values, period_steps) > _MIN_FORCING_POWER_FRACTION:
            return True
    return half_cycle_count <= _HALF_CYCLES_PER_EXCITATION * excitation_count


def _compute_power_fraction(values: Array, period_steps: float) -> float:
    """Return the fraction of the variance that a sine of this period explains."""
    centred = values - values.mean()
    coefficient = np.mean(centred * np.exp(2j * np.pi / period_steps * np.arange(len(values))))
    return float(2 * abs(coefficient) ** 2 / centred.var())


def _describe_oscillation(context: Context, name: str, oscillation: _Oscillation) -> str:
    kind = "growing" if oscillation.is_growing else "sustained"
    amplitude = context.format_amount(name, oscillation.amplitude)
    period = oscillation.period_steps * context.run.dt
    return f"{name} had a {kind} oscillation of amplitude {amplitude} and period {period:.3g} s"
