"""Approximates a function of time, within each control period, by polynomials between its jumps."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from loopwright.errors import DesignError
from loopwright.signals import Array

COEFFICIENT_COUNT = 6
# A segment's error times its length in periods may be this fraction of the function's range.
_TOLERANCE = 1e-6
# The rounding error of a function that computes in float64 or in float32, as a fraction of its value.
_FLOAT64_ERROR = 1e-13
_FLOAT32_ERROR = 2.0**-23
# Jumps are located to this fraction of a period. Probes stay this far inside a segment, clear of a jump at its end.
_TIME_RESOLUTION = 1e-9
_PROBE_MARGIN = 1e-7
_MIN_PROBE_COUNT = 8
# The intervals between probes grow geometrically by this ratio overall, so no frequency aliases to a constant.
_SPACING_RATIO = 1.5
# With this many times the probes of a uniform grid, the longest interval is shorter than that grid's.
_OVERSAMPLING = 1.25
# A period is divided into equal cells, each with its own probes. One period of each call is scanned in this many.
_SCAN_CELL_COUNT = 16
_MAX_CELL_COUNT = 512
# Fewer pulses than this that are too short to probe may be coincidences of unrelated jumps.
_MIN_UNRESOLVED_COUNT = 4
# In a period, for each substep.
_MAX_SEGMENT_COUNT = 4096
# (start as a fraction of the period, the derivatives there by time in periods)
Segment = tuple[float, Array]


class CurveFitter:
    """`evaluate` maps an array of times to values. Probes are at most a period / (probe_count * substeps) apart."""

    def __init__(
        self,
        evaluate: Callable[[Array], Array],
        label: str,
        dt: float,
        probe_count: int,
        substeps: int,
        value_range: float,
    ) -> None:
        self._evaluate = evaluate
        self._label = label
        self._dt = dt
        self._probe_count = probe_count * substeps
        self._max_segment_count = _MAX_SEGMENT_COUNT * substeps
        self._range = value_range
        self._cell_count = 1

    def fit_periods(self, steps: range) -> list[list[Segment]]:
        """Return the segments of each period, from probes that are closer together than the shortest pulse found."""
        _, pulse_lengths = self._fit_cells(steps[-1:], _SCAN_CELL_COUNT)
        cell_count = max(self._cell_count, self._choose_cell_count(pulse_lengths))
        while True:
            segments, pulse_lengths = self._fit_cells(steps, cell_count)
            self._cell_count = self._choose_cell_count(pulse_lengths)
            if self._cell_count <= cell_count:
                break
            cell_count = self._cell_count
        min_length = 1 / (self._probe_count * _MAX_CELL_COUNT)
        # A modulated pulse train has a few such pulses, which are negligible beside its others.
        if np.sum(pulse_lengths < min_length) >= max(_MIN_UNRESOLVED_COUNT, len(pulse_lengths) / 4):
            raise self._create_error(f"repeated pulses shorter than {min_length * self._dt:.3g} s", steps.start)
        return segments

    def _choose_cell_count(self, pulse_lengths: Array) -> int:
        """Return a power of two that puts a probe in every pulse."""
        min_count = 1 / (self._probe_count * pulse_lengths.min(initial=1))
        return int(2 ** math.ceil(math.log2(np.clip(min_count, 1, _MAX_CELL_COUNT))))

    def _create_error(self, reason: str, step: int) -> DesignError:
        return DesignError(
            f"{self._label} varies too fast to integrate after {step * self._dt:g} s: it has {reason}. Give its "
            "average over a cycle, give its values as lw.steps or a pandas.Series, or raise the scenario's substeps."
        )

    def _fit_cells(self, steps: range, cell_count: int) -> tuple[list[list[Segment]], Array]:
        """Return the segments of each period, and the intervals between consecutive jumps in periods.

        A segment that does not fit is split, at a jump or else in the middle.
        """
        segments: list[list[Segment]] = [[] for _ in steps]
        segment_counts = np.full(len(steps), cell_count)
        jump_positions: list[float] = []
        periods = np.repeat(steps, cell_count)
        starts = np.tile(np.arange(cell_count), len(steps)) / cell_count
        ends = starts + 1 / cell_count
        while True:
            lengths = ends - starts
            probe_count = math.ceil(_OVERSAMPLING * self._probe_count * cell_count * lengths.max())
            grid, _, _ = _get_basis(max(_MIN_PROBE_COUNT, probe_count))
            margins = np.minimum(_PROBE_MARGIN, lengths / 4)
            fractions = (starts + margins)[:, None] + np.outer(lengths - 2 * margins, grid)
            values = self._evaluate(((periods[:, None] + fractions) * self._dt).ravel()).reshape(fractions.shape)
            derivatives, errors = _fit_polynomials(values, lengths, margins)
            self._range = max(self._range, float(np.ptp(values)))
            is_float32 = (values == values.astype(np.float32)).all(axis=1)
            rounding_errors = np.where(is_float32, _FLOAT32_ERROR, _FLOAT64_ERROR) * np.abs(values[:, 0])
            is_done = errors <= _TOLERANCE * self._range / lengths + rounding_errors
            for period, start, row in zip(
                periods[is_done], starts[is_done].tolist(), derivatives[is_done], strict=True
            ):
                segments[period - steps.start].append((start, row))
            if is_done.all():
                return segments, np.diff(np.sort(jump_positions))
            periods = periods[~is_done]
            starts = starts[~is_done]
            ends = ends[~is_done]
            segment_counts += np.bincount(periods - steps.start, minlength=len(steps))
            if segment_counts.max() > self._max_segment_count:
                reason = f"more than {self._max_segment_count:,} jumps or polynomial segments in one control period"
                raise self._create_error(reason, steps[int(segment_counts.argmax())])
            jumps = self._find_jumps(periods, fractions[~is_done], values[~is_done])
            jump_positions += (periods - steps.start + jumps)[~np.isnan(jumps)].tolist()
            middles = np.where(np.isnan(jumps), (starts + ends) / 2, jumps)
            periods = np.tile(periods, 2)
            starts = np.concatenate([starts, middles])
            ends = np.concatenate([middles, ends])

    def _find_jumps(self, periods: Array, fractions: Array, values: Array) -> Array:
        """Bisect each row's largest change between two probes. Return NaN where it shrinks, as that of a slope does."""
        rows = np.arange(len(periods))
        columns = np.abs(np.diff(values)).argmax(axis=1)
        brackets = np.stack([fractions[rows, columns], fractions[rows, columns + 1]])
        end_values = np.stack([values[rows, columns], values[rows, columns + 1]])
        min_jumps = np.abs(end_values[1] - end_values[0]) / 3
        while len(rows) and (brackets[1, rows] - brackets[0, rows]).max() > _TIME_RESOLUTION:
            middles = (brackets[0, rows] + brackets[1, rows]) / 2
            middle_values = self._evaluate((periods[rows] + middles) * self._dt)
            # The middle replaces the end whose value it is nearer to.
            sides = np.abs(middle_values - end_values[:, rows]).argmin(axis=0)
            brackets[sides, rows] = middles
            end_values[sides, rows] = middle_values
            rows = rows[np.abs(end_values[1, rows] - end_values[0, rows]) >= min_jumps[rows]]
        jumps = np.full(len(periods), np.nan)
        jumps[rows] = brackets[1, rows]
        return jumps


@cache
def _get_basis(probe_count: int) -> tuple[Array, Array, Array]:
    """Return the probes from 0 to 1, the Taylor basis there, and its pseudo-inverse."""
    grid = np.r_[0, np.cumsum(np.geomspace(1, _SPACING_RATIO, probe_count))]
    grid /= grid[-1]
    orders = np.arange(COEFFICIENT_COUNT)
    basis = grid[:, None] ** orders / [math.factorial(order) for order in orders]
    return grid, basis, np.linalg.pinv(basis).astype(float)


def _fit_polynomials(values: Array, lengths: Array, margins: Array) -> tuple[Array, Array]:
    """Return each segment's initial derivatives and largest error. `values` has one row of probes per segment."""
    _, basis, inverse = _get_basis(values.shape[1] - 1)
    # Relative to the first value, a constant is exact and an offset costs no precision.
    changes = values - values[:, :1]
    derivatives = changes @ inverse.T
    errors = np.abs(derivatives @ basis.T - changes).max(axis=1)
    derivatives /= (lengths - 2 * margins)[:, None] ** np.arange(COEFFICIENT_COUNT)
    derivatives[:, :-1] -= margins[:, None] * derivatives[:, 1:]
    derivatives[:, 0] += values[:, 0]
    return derivatives, errors
