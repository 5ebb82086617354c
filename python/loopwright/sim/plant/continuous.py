"""Integrates a continuous Model together with its lags and its time-varying parameters."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import casadi as ca
import numpy as np

from loopwright.model import Model
from loopwright.model.ode import OdeSolver
from loopwright.model.ode.buffers import BoundFunction, create_dense_function
from loopwright.signals import Array, get_names, stack_column
from loopwright.sim.plant.curve_fitting import COEFFICIENT_COUNT


class Extension(NamedTuple):
    """The lags are (index, time constant) of inputs and of signals. `curve_columns` are indices of parameters."""

    actuator_lags: tuple[tuple[int, float], ...] = ()
    sensor_lags: tuple[tuple[int, float], ...] = ()
    curve_columns: tuple[int, ...] = ()


class ContinuousSimulation:
    """The solver's state is the model's, the lagged inputs, the lagged signals, and each curve's derivatives."""

    time_resolution = 0.0

    def __init__(self, model: Model, dt: float, state: Array, substeps: int, extension: Extension) -> None:
        self._dt = dt
        self._extension = extension
        self._actuator_columns = [index for index, _ in extension.actuator_lags]
        self._sensor_columns = [index for index, _ in extension.sensor_lags]
        sizes = _get_sizes(model, extension)
        dynamics = _extend_dynamics(model, extension, dt) if any(extension) else model.dynamics
        max_step_size = dt / substeps if substeps > 1 else np.inf
        self._solver = OdeSolver(dynamics, np.r_[state, np.zeros(sum(sizes[1:]))], max_step_size=max_step_size)
        self._state, self._actuators, self._sensors, curves = np.split(self._solver.state, np.cumsum(sizes[:-1]))
        self._curves = dict(zip(extension.curve_columns, curves.reshape(-1, COEFFICIENT_COUNT), strict=True))
        self.advance_by = self._solver.advance

        _, self._inputs, self._parameters = model.operating_point
        self._signals = np.zeros(len(state) + len(model.outputs))
        self._has_outputs = bool(model.outputs)
        self._observe = BoundFunction(
            model.observe, [self._state, self._inputs, self._parameters], [self._signals[len(state) :]]
        )
        self._output_rotations = model.rotations.select(get_names(model.outputs))
        self._signal_names = get_names((*model.states, *model.outputs))

    def read(self, inputs: Array, parameters: Array) -> Array:
        if not self._has_outputs:
            return self._state
        self._inputs[:] = inputs
        self._parameters[:] = parameters
        self._signals[: len(self._state)] = self._state
        self._observe.evaluate()
        return self._signals

    def advance(self, inputs: Array, parameters: Array) -> None:
        self.advance_by(self._dt, inputs, parameters)

    def initialise_lags(self, inputs: Array, signals: Array) -> None:
        self._actuators[:] = inputs[self._actuator_columns]
        self._sensors[:] = signals[self._sensor_columns]

    def get_lagged_inputs(self, inputs: Array) -> Array:
        if not self._actuator_columns:
            return inputs
        lagged = inputs.copy()
        lagged[self._actuator_columns] = self._actuators
        return lagged

    def get_lagged_signals(self, signals: Array) -> Array:
        if not self._sensor_columns:
            return signals
        lagged = signals.copy()
        lagged[self._sensor_columns] = self._sensors
        if not self._output_rotations:
            return lagged
        # The filter's state is unwrapped, and the sensor reports it in the output's range.
        values, anchors = (dict(zip(self._signal_names, row, strict=True)) for row in (lagged, signals))
        return np.array(list(self._output_rotations.wrap_to_nearest(values, anchors).values()))

    def set_curve(self, column: int, derivatives: Array) -> None:
        """From now on the parameter is the polynomial with these derivatives, by time in periods."""
        self._curves[column][:] = derivatives

    def read_curves(self, parameters: Array) -> None:
        """Write each curve's current value into `parameters`."""
        for column, derivatives in self._curves.items():
            parameters[column] = derivatives[0]


def _get_sizes(model: Model, extension: Extension) -> list[int]:
    curve_size = COEFFICIENT_COUNT * len(extension.curve_columns)
    return [len(model.states), len(extension.actuator_lags), len(extension.sensor_lags), curve_size]


@lru_cache(maxsize=16)
def _extend_dynamics(model: Model, extension: Extension, dt: float) -> ca.Function:
    parts = [ca.SX.sym("state", size) for size in _get_sizes(model, extension)]
    state, actuators, sensors, curves = parts
    _, commands, constants = model.create_symbols()
    inputs = ca.SX(commands)
    actuator_rates = []
    for row, (index, time_constant) in enumerate(extension.actuator_lags):
        inputs[index] = actuators[row]
        actuator_rates.append((commands[index] - actuators[row]) / time_constant)
    parameters = ca.SX(constants)
    curve_rates = []
    for column, derivatives in zip(extension.curve_columns, _split_curves(curves), strict=True):
        parameters[column] = derivatives[0]
        curve_rates += [derivatives[1:] / dt, 0]
    signals = ca.vertcat(state, model.observe(state, inputs, parameters))
    sensor_rates = _compute_sensor_rates(model, extension.sensor_lags, signals, sensors)
    rate = stack_column([model.dynamics(state, inputs, parameters), *actuator_rates, *sensor_rates, *curve_rates])
    return create_dense_function("extended", [stack_column(parts), commands, constants], [rate])


def _split_curves(curves: ca.SX) -> list[ca.SX]:
    return [curves[start : start + COEFFICIENT_COUNT] for start in range(0, curves.numel(), COEFFICIENT_COUNT)]


def _compute_sensor_rates(
    model: Model, lags: Sequence[tuple[int, float]], signals: ca.SX, sensors: ca.SX
) -> list[ca.SX]:
    signal_names = get_names((*model.states, *model.outputs))
    values = {signal_names[index]: signals[index] for index, _ in lags}
    filtered = dict(zip(values, sensors.nonzeros(), strict=True))
    # An output such as atan2 jumps by a full turn, which is not a motion. A state is continuous already.
    values = model.rotations.select(get_names(model.outputs)).wrap_to_nearest(values, filtered)
    return [(values[name] - filtered[name]) / lag for name, (_, lag) in zip(values, lags, strict=True)]
