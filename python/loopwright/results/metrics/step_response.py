"""Settling time, overshoot and rise time of one step response. Each is NaN if the samples cannot show it."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from loopwright.checks import validate_finite
from loopwright.errors import DesignError
from loopwright.signals import Array

DEFAULT_BAND = 0.02
_RISE_START = -0.9
_RISE_END = -0.1
_MIN_TAIL_COUNT = 3
# A trend is extrapolated over at most this many of the tail's thirds, which is about half of the window.
_MAX_FORECAST_COUNT = 4
# The overshoot is not shown if the trend exceeds the peak by this fraction of the step.
_OVERSHOOT_TOLERANCE = 0.01
_MIN_GROWTH_RATIO = 1.05


@dataclass(frozen=True)
class StepResponse:
    """`error` is -1 at the old reference and 0 at the new. Its first `lead_count` samples precede the step."""

    error: Array
    lead_count: int
    dt: float

    def truncate(self, sample_count: int) -> "StepResponse":
        return replace(self, error=self.error[:sample_count])

    def compute_settling_time(self, band: float) -> float:
        if not 0 < validate_finite(band, "band", DesignError) < 1:
            raise DesignError(f"band must be a fraction of the step between 0 and 1, got {band!r}.")
        error = self.error
        if not abs(error[-1]) <= band:
            return math.inf
        outside_indices = np.flatnonzero(~(np.abs(error) <= band))
        last_index = outside_indices[-1] if len(outside_indices) else -1
        if not self._will_stay_in_band(band, last_index):
            return math.nan
        if last_index < self.lead_count:
            return 0.0
        entry = self._interpolate_crossing(last_index, math.copysign(band, error[last_index]))
        return (entry - self.lead_count) * self.dt

    def compute_overshoot(self) -> float:
        error = self.error[self.lead_count :]
        if np.isnan(error).any():
            return math.nan
        overshoot = max(0.0, float(error.max()))
        has_settled = math.isfinite(self.compute_settling_time(DEFAULT_BAND))
        if has_settled and overshoot > DEFAULT_BAND:
            return overshoot
        if self._is_growing() or self._predict_final_error() > overshoot + _OVERSHOOT_TOLERANCE:
            return math.nan
        return overshoot if has_settled or self._has_passed_peak() or self._is_steady() else math.nan

    def compute_rise_time(self) -> float:
        low_indices = np.flatnonzero(self.error[: self.lead_count + 1] < _RISE_START)
        if not len(low_indices):
            return math.nan
        end = self._find_crossing(_RISE_END, low_indices[0])
        if end == math.inf:
            return math.inf
        return (end - self._find_crossing(_RISE_START, low_indices[0])) * self.dt

    def _find_crossing(self, level: float, first_index: int) -> float:
        """Return the fractional index at which the error first reaches `level` after `first_index`."""
        indices = np.flatnonzero(self.error[first_index:] >= level)
        return self._interpolate_crossing(first_index + indices[0] - 1, level) if len(indices) else math.inf

    def _interpolate_crossing(self, index: int, level: float) -> float:
        before, after = self.error[index : index + 2]
        return float(index + (level - before) / (after - before))

    def _will_stay_in_band(self, band: float, last_outside_index: int) -> bool:
        """Whether the samples after `last_outside_index` are evidence that the error will not leave the band again."""
        dwell_count = len(self.error) - 1 - last_outside_index
        if dwell_count < _MIN_TAIL_COUNT or not abs(self._predict_final_error()) <= band:
            return False
        # A dead time says nothing about how long the response takes to turn back.
        transient_count = last_outside_index - self._find_motion_start()
        if dwell_count >= transient_count / 2:
            return True
        crossing_indices = self._find_zero_crossings(band)
        if len(crossing_indices) >= 2:
            return bool(dwell_count >= 2 * np.diff(crossing_indices).max())
        return not len(crossing_indices) and dwell_count >= transient_count / 20 and self._has_monotonic_tail()

    def _has_passed_peak(self) -> bool:
        peak_index = int(self.error.argmax())
        peak = self.error[peak_index]
        if peak <= DEFAULT_BAND or self.error[peak_index:].min() > peak / 2:
            return False
        # After a ripple on the way up, the next ripple may be higher.
        rise = self.error[: peak_index + 1]
        has_ripple = (np.maximum.accumulate(rise) - rise).max() > DEFAULT_BAND
        return not has_ripple or len(self.error) - peak_index > peak_index - self._find_motion_start()

    def _find_motion_start(self) -> int:
        return int(np.argmax(np.abs(self.error - self.error[0]) > DEFAULT_BAND))

    def _find_zero_crossings(self, band: float) -> NDArray[np.intp]:
        """Return the indices at which the error leaves the band on the side opposite to its last excursion."""
        outside_indices = np.flatnonzero(np.abs(self.error) > band)
        return outside_indices[1:][np.diff(np.sign(self.error[outside_indices])) != 0]

    def _compute_tail_means(self, block_count: int) -> Array:
        """Return the means of consecutive blocks that cover the last third of the response."""
        motion_count = len(self.error) - self._find_motion_start()
        block_length = max(1, motion_count // (3 * block_count))
        block_count = min(block_count, len(self.error))
        return self.error[-block_count * block_length :].reshape(block_count, -1).mean(axis=1)

    def _has_monotonic_tail(self) -> bool:
        changes = np.diff(self._compute_tail_means(6))
        return len(changes) == 5 and bool(np.all(changes > 0) or np.all(changes < 0))

    def _predict_final_error(self) -> float:
        """Return the limit of a monotonic tail, as that of a geometric series. Any other tail has no trend."""
        if not self._has_monotonic_tail():
            return float(self.error[-1])
        first, second, third = self._compute_tail_means(3)
        ratio = (third - second) / (second - first) if second != first else 0.0
        forecast_count = min(ratio / (1 - ratio), _MAX_FORECAST_COUNT) if ratio < 1 else _MAX_FORECAST_COUNT
        return float(third + forecast_count * (third - second))

    def _is_steady(self) -> bool:
        """Whether the signal has moved towards its reference and come to rest, with or without an offset."""
        means = self._compute_tail_means(3)
        travel = means[-1] - self.error[0]
        is_long_enough = len(self.error) - self._find_motion_start() >= 3 * _MIN_TAIL_COUNT
        return bool(is_long_enough and travel > 0.1 and np.ptp(means) <= DEFAULT_BAND * travel)

    def _is_growing(self) -> bool:
        """Whether one of the last two excursions from the reference is larger than all before them."""
        excursions = np.split(np.abs(self.error), self._find_zero_crossings(DEFAULT_BAND).tolist())[1:]
        peaks = [excursion.max() for excursion in excursions]
        early_count = max(1, len(peaks) - 2)
        return len(peaks) >= 2 and bool(max(peaks[early_count:]) > _MIN_GROWTH_RATIO * max(peaks[:early_count]))
