"""The per-sample imperfections of sensors and actuators: noise, bias, saturation, quantisation, dropouts and faults."""

import zlib
from collections.abc import Callable, Sequence

import numpy as np

from loopwright.schedules.base import compute_sample_times
from loopwright.signals import Array
from loopwright.sim.scenario.faults import Missing, Spike, Stuck, find_fault_step
from loopwright.sim.scenario.specification import Scenario


class Converters:
    """One sensor or actuator for each of `channels`. `values` has a row per step. Unused effects cost no time.

    A sensor's missing sample is NaN. Actuators have `initial_values`, and hold their previous value instead.
    If their plant `is_continuous`, lw.Stuck covers only the samples within its interval, and Period simulates the
    remainder from `unstuck_values`: the rows without that fault.
    """

    def __init__(
        self,
        scenario: Scenario,
        channels: Sequence[str],
        step_count: int,
        dt: float,
        initial_values: Array | None = None,
        is_continuous: bool = False,
    ) -> None:
        self._is_continuous = is_continuous
        self._initial_values = initial_values
        # Each row starts as the additive errors of its step.
        self.values = np.zeros((step_count, len(channels)))
        self._is_missing = np.zeros(self.values.shape, dtype=bool)
        # (column, steps, value)
        self._stuck_faults: list[tuple[int, slice, float | None]] = []
        for column, name in enumerate(channels):
            self._prepare_channel(scenario, column, name, dt)
        self.unstuck_values = np.zeros_like(self.values) if self._stuck_faults and is_continuous else None

        self._effects: list[Callable[[int, Array], None]] = []
        if any(name in scenario.saturation for name in channels):
            ranges = [scenario.saturation.get(name, (-np.inf, np.inf)) for name in channels]
            self._low, self._high = np.array(ranges).T
            self._effects.append(self._apply_saturation)
        resolution = np.array([scenario.resolution.get(name, 0.0) for name in channels])
        if resolution.any():
            self._quantised_columns = np.flatnonzero(resolution)
            self._resolution = resolution[self._quantised_columns]
            self._effects.append(self._apply_quantisation)
        if self._stuck_faults:
            self._effects.append(self._apply_stuck_faults)
        if self._is_missing.any():
            self._effects.append(self._drop_samples)

    def _prepare_channel(self, scenario: Scenario, column: int, name: str, dt: float) -> None:
        errors = self.values[:, column]
        is_missing = self._is_missing[:, column]
        step_count = len(self.values)
        # The seed depends on the name, so that all designs get the same noise on a sensor that they have in common.
        seed = [scenario.seed, zlib.crc32(ascii(name).encode())]
        if name in scenario.noise:
            errors += np.random.default_rng(seed).normal(0, scenario.noise[name], step_count)
        if name in scenario.bias:
            errors += scenario.bias[name]
        if name in scenario.dropout:
            is_missing |= np.random.default_rng([*seed, 1]).random(step_count) < scenario.dropout[name]
        if scenario.sample_time.get(name, 0) > dt:
            sample_indices = np.floor(compute_sample_times(step_count, dt) / scenario.sample_time[name] + 1e-9)
            is_missing[1:] |= sample_indices[1:] == sample_indices[:-1]
        for fault in scenario.faults:
            if isinstance(fault, Spike) and fault.signal == name:
                step = find_fault_step(fault.time, step_count, dt)
                errors[step : step + 1] += fault.size
            elif isinstance(fault, Missing) and fault.signal == name:
                is_missing[fault.find_steps(step_count, dt)] = True
            elif isinstance(fault, Stuck) and fault.signal == name:
                steps = fault.find_steps(step_count, dt, min_count=0 if self._is_continuous else 1)
                self._stuck_faults.append((column, steps, fault.value))

    def convert_samples(self, step: int, values: Array) -> Array:
        row: Array = self.values[step]
        row += values
        for effect in self._effects:
            effect(step, row)
        return row

    def _apply_saturation(self, step: int, row: Array) -> None:
        np.minimum(np.maximum(row, self._low), self._high, out=row)

    def _apply_quantisation(self, step: int, row: Array) -> None:
        row[self._quantised_columns] = np.rint(row[self._quantised_columns] / self._resolution) * self._resolution

    def _apply_stuck_faults(self, step: int, row: Array) -> None:
        if self.unstuck_values is not None:
            self.unstuck_values[step] = row
        for index, (column, steps, value) in enumerate(self._stuck_faults):
            if not steps.start <= step < steps.stop:
                continue
            if value is None:
                history = self.values[:step, column]
                samples = history[~np.isnan(history)]
                value = samples[-1] if len(samples) else row[column]
                self._stuck_faults[index] = (column, steps, value)
            row[column] = value

    def _drop_samples(self, step: int, row: Array) -> None:
        if self._initial_values is None:
            np.copyto(row, np.nan, where=self._is_missing[step])
        else:
            np.copyto(row, self.values[step - 1] if step else self._initial_values, where=self._is_missing[step])
