"""The changes of the plant's parameters between two samples."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import cast

import numpy as np

from loopwright.errors import DesignError
from loopwright.schedules.base import SAMPLE_TOLERANCE, Curve, Steps, sample_schedule, warn_unsampled_pulses
from loopwright.signals import Array
from loopwright.sim.plant.base import is_continuous
from loopwright.sim.plant.curve_fitting import CurveFitter
from loopwright.sim.scenario.specification import Scenario

# A Python function is probed at least this often in a period, which finds every pulse that is longer than the spacing.
# A Curve has none that is shorter than a period.
_FUNCTION_PROBE_COUNT = 32
_CURVE_PROBE_COUNT = 8
# Periods are prepared this many at a time: few enough not to delay a run in real time.
_CHUNK_SIZE = 64
# For each period of a chunk, (fraction of the period, value or derivatives).
Changes = Sequence[Sequence[tuple[float, float | Array]]]
Sampler = Callable[[Array], Array]


class Timeline:
    """`table` has the parameters at the samples. `time_resolution` is the plant's step, or zero if it is continuous.

    The parameters in `curve_columns` change by polynomial segments, and the others by values that are held.
    """

    def __init__(self, scenario: Scenario, table: Array, dt: float, time_resolution: float) -> None:
        self._dt = dt
        # No row shows what follows the last sample, and a function need not be defined there.
        self._period_count = len(table) - 1
        self._sources: dict[int, Callable[[range], Changes]] = {}
        self._chunk_steps = range(0)
        self._chunk: dict[int, Changes] = {}
        self.curve_columns: tuple[int, ...] = ()
        plant = scenario.plant
        for column, signal in enumerate(plant.parameters):
            schedule = scenario.parameters.get(signal.name)
            label = f"parameters[{signal.name!r}]"
            sample = partial(sample_schedule, schedule, signal, label, time_resolution or dt)
            if isinstance(schedule, Steps) and not time_resolution:
                self._add_steps(column, schedule)
            elif isinstance(schedule, Steps):
                warn_unsampled_pulses(schedule, signal, label, time_resolution, len(table) * dt, "steps of the plant")
                self._add_samples(column, sample, time_resolution)
            elif callable(schedule) and _is_deterministic(sample, table[:, column], dt):
                vectorised = partial(sample_schedule, Curve(cast(Sampler, schedule), label), signal, label, dt)
                if not isinstance(schedule, Curve) and _is_vectorised(vectorised, table[:, column], dt):
                    sample = vectorised
                if is_continuous(plant):
                    probe_count = _CURVE_PROBE_COUNT if isinstance(schedule, Curve) else _FUNCTION_PROBE_COUNT
                    value_range = float(np.ptp(table[:, column]))
                    fitter = CurveFitter(sample, label, dt, probe_count, plant.substeps, value_range)
                    self._sources[column] = fitter.fit_periods
                    self.curve_columns += (column,)
                else:
                    self._add_samples(column, sample, time_resolution or dt / _FUNCTION_PROBE_COUNT)

    def __bool__(self) -> bool:
        return bool(self._sources)

    def list_changes(self, step: int) -> Iterator[tuple[float, int, float | Array]]:
        """Yield (fraction of the period, column, value or derivatives)."""
        if step >= self._period_count:
            return
        if step not in self._chunk_steps:
            self._chunk_steps = range(step, min(step + _CHUNK_SIZE, self._period_count))
            self._chunk = {column: source(self._chunk_steps) for column, source in self._sources.items()}
        for column, periods in self._chunk.items():
            for fraction, change in periods[step - self._chunk_steps.start]:
                yield fraction, column, change

    def _add_steps(self, column: int, schedule: Steps) -> None:
        times, values = schedule.columns
        positions = np.clip(times, 0, self._period_count * self._dt) / self._dt
        # A change on a sample is in the table.
        is_between = np.abs(positions - np.round(positions)) > SAMPLE_TOLERANCE
        if is_between.any():
            self._sources[column] = partial(_list_steps, positions[is_between], values[is_between])

    def _add_samples(self, column: int, sample: Sampler, spacing: float) -> None:
        sample_count = round(self._dt / spacing)
        if sample_count > 1:
            self._sources[column] = partial(_list_samples, sample, self._dt, np.arange(sample_count) / sample_count)


def _is_deterministic(sample: Sampler, column: Array, dt: float) -> bool:
    """Whether sampling again reproduces `column`. A random function or an iterator has only one value per step."""
    steps = np.linspace(0, len(column) - 1, min(len(column), _CHUNK_SIZE)).round()
    with suppress(DesignError):
        return np.allclose(sample(np.round(steps * dt, 12)), column[steps.astype(int)], rtol=1e-12, atol=0)
    return False


def _is_vectorised(sample: Sampler, column: Array, dt: float) -> bool:
    """Whether one call with an array of all sample times reproduces `column`, which is much faster."""
    with suppress(Exception), warnings.catch_warnings(action="error"):
        values = sample(np.round(np.arange(len(column)) * dt, 12))
        return bool(np.ptp(column) and np.allclose(values, column, rtol=1e-12, atol=1e-12 * np.ptp(column)))
    return False


def _list_steps(positions: Array, values: Array, steps: range) -> Changes:
    bounds = np.searchsorted(positions, range(steps.start, steps.stop + 1)).tolist()
    return [
        [(positions.item(index) - step, values.item(index)) for index in range(first, last)]
        for step, first, last in zip(steps, bounds, bounds[1:], strict=False)
    ]


def _list_samples(sample: Sampler, dt: float, fractions: Array, steps: range) -> Changes:
    times = np.round((np.array(steps)[:, None] + fractions) * dt, 12)
    rows = sample(times.ravel()).reshape(times.shape)
    return [[(fractions.item(i), row.item(i)) for i in np.flatnonzero(np.diff(row)) + 1] for row in rows]
