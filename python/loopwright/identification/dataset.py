"""Training data: experiments that are decimated, standardised, and split into segments with held-out blocks."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from loopwright.errors import DataError
from loopwright.signals import Array

# The inputs and the outputs, each indexed by sample and signal.
Experiment = tuple[Array, Array]
Rows = NDArray[np.intp]
Mask = NDArray[np.bool_]
MIN_WINDOW = 16
# A longer segment is a multiple of this, so that every shorter window divides it.
LONG_WINDOW = 512
# Levenberg-Marquardt uses at most this many samples and output values, however long the log is.
_MAX_SAMPLE_COUNT = 16384
_MAX_VALUE_COUNT = 49152
_MAX_BLOCK_COUNT = 16
_LONG_RUN_LENGTH = 5000
# Inputs that differ by less than this fraction of their variance count as a repetition.
_REPETITION_DISTANCE = 0.02
_MIN_DECIMATED_SAMPLE_COUNT = 4000
# The fraction of its variance by which a signal may change between the samples that decimation keeps.
_MAX_OUTPUT_CHANGE = 0.002
_MAX_INPUT_CHANGE = 0.05


def choose_decimation_factor(experiments: list[Experiment]) -> int:
    """Return how many samples can be merged into one, in a log that is sampled far faster than its signals change."""
    u, y = max(experiments, key=lambda experiment: len(experiment[0]))
    max_factor = min(count_samples(experiments) // _MIN_DECIMATED_SAMPLE_COUNT, len(u) // LONG_WINDOW)
    rows = np.random.default_rng(0).integers(len(u) - max_factor - 2, size=50_000)

    def compute_change(values: Array, lag: int) -> Array:
        return np.mean((values[rows + lag] - values[rows]) ** 2, axis=0) / (2 * values[rows].var(axis=0) + 1e-300)

    noise = np.minimum(compute_change(y, 1), compute_change(y, 2))
    factor = 1
    while (next_factor := max(factor + 1, int(factor * 1.3))) <= max_factor:
        if (compute_change(y, next_factor) - noise > _MAX_OUTPUT_CHANGE).any():
            break
        if (compute_change(u, next_factor) > _MAX_INPUT_CHANGE).any():
            break
        factor = next_factor
    return factor


def decimate_experiment(experiment: Experiment, factor: int) -> Experiment:
    """Return the inputs averaged over each step of `factor` samples, and the outputs averaged around its start."""
    u, y = experiment
    radius = (factor - 1) // 2
    length = (len(u) - radius) // factor
    inputs = u[radius : radius + length * factor].reshape(length, factor, u.shape[1]).mean(axis=1)
    outputs = uniform_filter1d(y, 2 * radius + 1, axis=0)[radius::factor][:length]
    return inputs, outputs


def delay_inputs(experiments: list[Experiment], delay: int, *, skip_count: int | None = None) -> list[Experiment]:
    """Return `experiments` with y[k] paired with u[k - delay], without the first `skip_count` (or `delay`) outputs."""
    start = delay if skip_count is None else skip_count
    return [(u[start - delay : len(u) - delay], y[start:]) for u, y in experiments if len(u) > start + 4]


def count_samples(experiments: list[Experiment]) -> int:
    return sum(len(u) for u, _ in experiments)


@dataclass(frozen=True)
class Segments:
    """Training segments of equal length, as row indices. `mask` is false where a row is padding or is held out."""

    rows: Rows
    mask: Mask


class Dataset:
    """All experiments concatenated, with zero mean and unit variance. About a fifth is held out, in spaced blocks.

    `spans` has the (start, stop) rows of each experiment, and `ranges` the (low, high) of each input and output.
    """

    def __init__(self, experiments: list[Experiment]) -> None:
        self.u = np.concatenate([u for u, _ in experiments])
        self.y = np.concatenate([y for _, y in experiments])
        self.ranges = [(float(column.min()), float(column.max())) for column in (*self.u.T, *self.y.T)]
        self.input_mean, self.input_scale = _standardise_in_place(self.u)
        self.output_mean, self.output_scale = _standardise_in_place(self.y)
        lengths = np.array([len(u) for u, _ in experiments])
        stops = np.cumsum(lengths)
        self.spans = np.column_stack([stops - lengths, stops])
        # Half of all samples are in experiments at least this long.
        sorted_lengths = np.sort(lengths)
        median_length = int(sorted_lengths[np.searchsorted(np.cumsum(sorted_lengths), lengths.sum() / 2)])
        self._sample_budget = min(_MAX_SAMPLE_COUNT, _MAX_VALUE_COUNT // self.y.shape[1])
        next_power = 2 ** math.ceil(math.log2(median_length))
        self.segment_length = min(next_power, LONG_WINDOW * math.ceil(median_length / LONG_WINDOW))
        if np.ceil(lengths / self.segment_length).sum() * self.segment_length > self._sample_budget:
            self.segment_length = min(self.segment_length, LONG_WINDOW)
        self.warmup = min(40, median_length // 4)
        self.block_length = min(LONG_WINDOW, len(self.y) // 15, median_length - self.warmup)

        starts = self._list_starts(self.block_length, self.warmup, self.block_length - 1)
        every_fifth = starts[min(2, len(starts) - 1) :: 5]
        self._block_starts = self._select_excited(every_fifth, self.block_length, _MAX_BLOCK_COUNT)
        self._is_held_out = np.zeros(len(self.y), dtype=bool)
        self._is_held_out[self._block_starts[:, None] + np.arange(self.block_length)] = True

    def select_segments(self, *, includes_held_out: bool = False) -> Segments:
        length = self.segment_length
        starts = self._select_excited(self._list_starts(length, 0, 3), length, self._sample_budget // length)
        rows = self.get_neighbour_rows(starts, np.arange(length))
        is_inside = rows == starts[:, None] + np.arange(length)
        return Segments(rows, is_inside & (includes_held_out | ~self._is_held_out[rows]))

    def get_unscaled(self, rows: Rows) -> Experiment:
        return self.u[rows] * self.input_scale + self.input_mean, self.y[rows] * self.output_scale + self.output_mean

    def get_neighbour_rows(self, rows: Rows, offsets: Rows) -> Rows:
        """Return each row plus `offsets`, clipped to the row's experiment."""
        starts, stops = self.spans[np.searchsorted(self.spans[:, 1], rows, side="right")].T
        return np.clip(rows[:, None] + offsets, starts[:, None], stops[:, None] - 1)

    def create_window_sampler(
        self, length: int, random: np.random.Generator, *, is_held_out: bool, skip_count: int = 0
    ) -> Callable[[tuple[int, ...]], Rows]:
        """Return a function that draws the rows of an array of windows, given the array's shape.

        After its first `skip_count` samples, each window starts in held-out data, or else avoids that data entirely.
        """
        is_inside = np.zeros(len(self.y), dtype=bool)
        for start, stop in self.spans:
            is_inside[start : max(start, stop - length + 1)] = True
        is_allowed = np.full(len(self.y), not is_held_out)
        for block_start in self._block_starts:
            if is_held_out:
                first = block_start - skip_count
                last = block_start + max(-skip_count, self.block_length - length)
            else:
                first = block_start - length + 1
                last = block_start + self.block_length - skip_count - 1
            is_allowed[max(0, first) : last + 1] = is_held_out
        starts = np.flatnonzero(is_inside & is_allowed)
        if not len(starts):
            raise DataError(f"The experiments are too short for windows of {length} samples. Shorten the horizon.")
        return lambda shape: random.choice(starts, shape)[..., None] + np.arange(length)

    def select_validation_runs(self, horizon: int) -> Rows:
        """Return the rows of runs that warm up and then cover `horizon` samples of held-out data."""
        horizon = min(horizon, self.block_length)
        starts = (self._block_starts[:, None] + np.arange(0, self.block_length - horizon + 1, horizon)).ravel()
        return self._select_excited(starts, horizon, 2 * _MAX_BLOCK_COUNT)[:, None] + np.arange(-self.warmup, horizon)

    def select_long_run(self) -> Rows:
        """Return the rows of one run in the longest experiment, held out or not, which shows drift and divergence."""
        start, stop = max(self.spans, key=np.ptp)
        starts = np.arange(start, max(start + 1, stop - _LONG_RUN_LENGTH), _LONG_RUN_LENGTH)
        (start,) = self._select_excited(starts, _LONG_RUN_LENGTH, 1)
        return np.arange(start, min(stop, start + _LONG_RUN_LENGTH))[None]

    @cached_property
    def is_repetitive(self) -> bool:
        """Whether the held-out inputs also occur elsewhere, so that a model could pass validation by memorising."""
        # Imported here because it takes half a second, and loading a model does not need it.
        from scipy.signal import correlate

        distances = []
        for block_start in self._block_starts:
            start = max(0, block_start - _MAX_SAMPLE_COUNT)
            u = self.u[start : block_start + _MAX_SAMPLE_COUNT]
            block = self.u[block_start : block_start + self.block_length]
            energy = correlate(u**2, np.ones_like(block), "valid") + (block**2).sum()
            distance = (energy - 2 * correlate(u, block, "valid")).ravel()
            distance[np.abs(start + np.arange(len(distance)) - block_start) < self.block_length] = np.inf
            distances.append(distance.min() / (block.var(axis=0).sum() * self.block_length + 1e-12))
        return bool(np.median(distances) < _REPETITION_DISTANCE)

    def find_saturation_limits(self, output_indices: list[int]) -> tuple[Array, Array] | None:
        """Return the lower and upper limits of all outputs, or None if none of `output_indices` saturates.

        A saturating output has one extreme value far more often than the next, even while the inputs vary.
        """
        lower = np.full(self.y.shape[1], -np.inf)
        upper = np.full(self.y.shape[1], np.inf)
        stride = 1 + len(self.y) // (8 * _MAX_SAMPLE_COUNT)
        for index in output_indices:
            y = self.y[::stride, index]
            values, counts = np.unique(y, return_counts=True)
            for limits, extreme, neighbour in ((lower, 0, 1), (upper, -1, -2)):
                is_frequent = len(values) > 2 and counts[extreme] >= max(8, len(y) // 100, 4 * counts[neighbour])
                if is_frequent and self.u[::stride][y == values[extreme]].std(axis=0).max() > 0.3:
                    limits[index] = values[extreme]
        return (lower, upper) if np.isfinite([lower, upper]).any() else None

    def _list_starts(self, stride: int, start_margin: int, stop_margin: int) -> Rows:
        return np.concatenate(
            [np.arange(start + start_margin, stop - stop_margin, stride) for start, stop in self.spans]
        )

    def _select_excited(self, starts: Rows, length: int, max_count: int) -> Rows:
        """Return up to `max_count` of `starts`, from all over the log but seldom from where the plant is idle."""
        if len(starts) <= max_count:
            return starts
        excitation = np.array([self.y[start : start + length].std(axis=0).sum() for start in starts])
        cumulative = np.cumsum(excitation + 0.1 * excitation.mean() + 1e-12)
        return starts[np.unique(np.searchsorted(cumulative, cumulative[-1] * (np.arange(max_count) + 0.5) / max_count))]


def _standardise_in_place(values: Array) -> tuple[Array, Array]:
    """Return the mean and the standard deviation of each column."""
    mean = values.mean(axis=0)
    values -= mean
    scale = np.sqrt(np.einsum("ij,ij->j", values, values) / len(values))
    values /= scale
    return mean, scale
