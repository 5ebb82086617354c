"""First-order lags at the inputs and signals of a plant that is not integrated here."""

import math
from typing import Any

import numpy as np

from loopwright.signals import Array
from loopwright.sim.plant.continuous import Extension

# A period is crossed in this many slices, each under the mean of the lagged input.
_SLICE_COUNT = 8


class LaggedSimulation:
    """Adds the lags of a ContinuousSimulation to any other simulation."""

    def __init__(self, simulation: Any, dt: float, extension: Extension) -> None:
        self._simulation = simulation
        self._dt = dt
        self._time_resolution = getattr(simulation, "time_resolution", dt)
        self._has_lags = any(extension)
        self._actuator_columns = [index for index, _ in extension.actuator_lags]
        self._actuator_lags = np.array([lag for _, lag in extension.actuator_lags])
        self._sensor_columns = [index for index, _ in extension.sensor_lags]
        self._sensor_lags = np.array([lag for _, lag in extension.sensor_lags])

    def initialise_lags(self, inputs: Array, signals: Array) -> None:
        self._actuators = inputs[self._actuator_columns]
        self._sensors = signals[self._sensor_columns]

    def get_lagged_inputs(self, inputs: Array) -> Array:
        lagged = inputs.copy()
        lagged[self._actuator_columns] = self._actuators
        return lagged

    def get_lagged_signals(self, signals: Array) -> Array:
        lagged = signals.copy()
        lagged[self._sensor_columns] = self._sensors
        return lagged

    def advance_by(self, seconds: float, inputs: Array, parameters: Array) -> None:
        if not self._has_lags:
            return self._advance_plant(seconds, inputs, parameters)
        times = np.linspace(0, seconds, math.ceil(_SLICE_COUNT * seconds / self._dt - 1e-6) + 1)
        if self._time_resolution:
            times = np.unique(np.round(times / self._time_resolution)) * self._time_resolution
        for duration in np.diff(times).tolist():
            self._advance_slice(duration, inputs, parameters)

    def _advance_slice(self, seconds: float, inputs: Array, parameters: Array) -> None:
        before = self._read_sensors(inputs, parameters)
        commands = inputs[self._actuator_columns]
        final_fraction, mean_fraction = _compute_decay(self._actuator_lags, seconds)
        mean_inputs = inputs.copy()
        mean_inputs[self._actuator_columns] += mean_fraction * (self._actuators - commands)
        self._advance_plant(seconds, mean_inputs, parameters)
        self._actuators = commands + final_fraction * (self._actuators - commands)
        # Exact for a signal that is linear within the slice.
        after = self._read_sensors(inputs, parameters)
        final_fraction, mean_fraction = _compute_decay(self._sensor_lags, seconds)
        self._sensors = after + final_fraction * (self._sensors - before) - mean_fraction * (after - before)

    def _read_sensors(self, inputs: Array, parameters: Array) -> Array:
        return self._simulation.read(self.get_lagged_inputs(inputs), parameters)[self._sensor_columns]

    def _advance_plant(self, seconds: float, inputs: Array, parameters: Array) -> None:
        if math.isclose(seconds, self._dt):
            self._simulation.advance(inputs, parameters)
        else:
            self._simulation.advance_by(seconds, inputs, parameters)


def _compute_decay(time_constants: Array, seconds: float) -> tuple[Array, Array]:
    """Return the fraction of a lag's distance from a held input that remains after `seconds`, and its mean."""
    decayed = -np.expm1(-seconds / time_constants)
    return 1 - decayed, decayed * time_constants / seconds
