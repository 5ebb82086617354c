"""Statistics of one time series. Each takes time linear in its length."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loopwright.signals import Array

BLOCK_COUNT = 8
# The standard deviation of a Gaussian, in medians of the absolute difference between two of its samples.
_STD_PER_MEDIAN_DIFFERENCE = 1.048
_HYSTERESIS_STD_FRACTION = 0.25
_MIN_JUMP_RATIO = 5
_MIN_RANDOM_REVERSAL_COUNT = 6
_MIN_RANDOM_SPACING_VARIATION = 0.15


class HalfCycles(NamedTuple):
    """`peak_to_peak` has the distances between successive extrema, and `crossings` the mean crossings' indices."""

    peak_to_peak: Array
    crossings: NDArray[np.intp]


def compute_rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def split_blocks(values: Array, block_count: int = BLOCK_COUNT) -> Array:
    """Return one row per block of equal length. The remainder is dropped from the start."""
    return values[len(values) % block_count :].reshape(block_count, -1)


def find_intervals(is_change: NDArray[np.bool_], min_length: int) -> list[slice]:
    """Split the indices before each true element, and return the intervals that have at least `min_length`."""
    edges = np.r_[0, np.flatnonzero(is_change), len(is_change)]
    return [slice(int(edges[i]), int(edges[i + 1])) for i in np.flatnonzero(np.diff(edges) >= min_length)]


def find_changes(values: NDArray[np.generic]) -> NDArray[np.bool_]:
    return np.concatenate([[False], values[1:] != values[:-1]])


def find_jumps(values: Array) -> Array:
    """Return the increment at each index where it far exceeds both adjacent increments, and 0 elsewhere."""
    increments = np.diff(values, prepend=values[0])
    sizes = np.pad(np.abs(increments), 1)
    is_jump = sizes[1:-1] > _MIN_JUMP_RATIO * np.maximum(sizes[:-2], sizes[2:])
    return np.where(is_jump, increments, 0.0)


def find_crossings(is_low: NDArray[np.bool_], is_high: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the indices at which a series reaches the high region from the low one, or the reverse."""
    indices = np.flatnonzero(is_low != is_high)
    sides = is_high[indices]
    return indices[1:][sides[1:] != sides[:-1]]


def find_reversals(values: Array) -> NDArray[np.intp]:
    increments = np.diff(values)
    return find_crossings(increments < 0, increments > 0)


def is_random(values: Array) -> bool:
    """Whether a series moves at most steps, and reverses often and irregularly, as noise and gusts do."""
    spacings = np.diff(find_reversals(values))
    if len(spacings) < _MIN_RANDOM_REVERSAL_COUNT or find_changes(values).mean() < 0.5:
        return False
    # Successive spacings of a sampled sine differ by at most one step, and those of a chirp by little more.
    variations = np.abs(np.diff(spacings))
    return bool(variations.max() > 1 and np.median(variations) > _MIN_RANDOM_SPACING_VARIATION * np.median(spacings))


def count_excitations(values: Array) -> int:
    """Count the reversals of an exogenous signal, and the times that it starts to move."""
    is_moving = find_changes(values)
    return len(find_reversals(values)) + int(np.count_nonzero(is_moving[1:] & ~is_moving[:-1]))


def find_longest_streak(is_true: NDArray[np.bool_]) -> slice:
    edges = np.flatnonzero(np.diff(is_true, prepend=False, append=False))
    if not len(edges):
        return slice(0, 0)
    index = 2 * int(np.argmax(edges[1::2] - edges[::2]))
    return slice(int(edges[index]), int(edges[index + 1]))


def estimate_sensor_noise(measured: Array, actual: Array) -> float:
    """Return a sensor's standard deviation or half its resolution. A bias or a stuck reading adds nothing."""
    has_sample = np.isfinite(measured)
    samples = measured[has_sample]
    errors = samples - actual[has_sample]
    increments = np.abs(np.diff(samples))
    is_new = increments > 0
    if not is_new.any():
        return 0.0
    # The median of a sensor that mostly repeats its reading is that of the plant's motion, and no noise.
    differences = np.where(is_new, np.abs(np.diff(errors)), 0)
    std = _STD_PER_MEDIAN_DIFFERENCE * np.median(differences)
    half_resolution = min(increments[is_new].min() / 2, np.abs(errors).max())
    return float(max(std, half_resolution))


def find_half_cycles(values: Array) -> HalfCycles:
    """Find the half cycles of `values` about the mean of its second half, with hysteresis against noise."""
    second_half = values[len(values) // 2 :]
    centred = values - second_half.mean()
    threshold = _HYSTERESIS_STD_FRACTION * second_half.std()
    crossings = find_crossings(centred < -threshold, centred > threshold)
    # The last half cycle is incomplete.
    peaks = np.maximum.reduceat(np.abs(centred), crossings)[:-1]
    return HalfCycles(peaks[1:] + peaks[:-1], crossings)
