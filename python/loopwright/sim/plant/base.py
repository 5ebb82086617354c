"""The interface of a simulated plant, and its implementation for a Model."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Protocol, TypeGuard, runtime_checkable

import casadi as ca
import numpy as np

from loopwright.immutable import Immutable
from loopwright.model import Integrator, Model
from loopwright.model.ode.buffers import BoundFunction
from loopwright.signals import Array, Signal, check_names
from loopwright.sim.plant.continuous import ContinuousSimulation, Extension
from loopwright.sim.plant.quaternions import normalise_quaternions


class Simulation(Protocol):
    """The state of a plant during one run. Arrays are ordered as the plant's `inputs`, `parameters` and `signals`."""

    def read(self, inputs: Array, parameters: Array) -> Array:
        """Return the current signals. The next call may overwrite the array."""

    def advance(self, inputs: Array, parameters: Array) -> None:
        """Advance by one control period.

        Fractional delays need `advance_by(seconds, inputs, parameters)`, where `seconds` is a multiple of the attribute
        `time_resolution`, or any time if that is zero. An optional `close()` is called at the end of the run.
        """


@runtime_checkable
class Plant(Protocol):
    """The specification of a plant. `signals` are those that can be measured and recorded."""

    name: str
    inputs: tuple[Signal, ...]
    parameters: tuple[Signal, ...]
    signals: tuple[Signal, ...]

    def start(self, dt: float, initial: Mapping[str, float]) -> Simulation:
        """Return a new simulation that advances by `dt` seconds at a time."""


class ModelPlant(Immutable):
    """A Model as a plant. A continuous one is integrated with error control, in at least `substeps` steps a period."""

    def __init__(self, model: Model, substeps: int = 1) -> None:
        self.model = model
        self.substeps = Integrator(substeps).substeps
        self.name = model.name
        self.inputs = model.inputs
        self.parameters = model.parameters
        self.signals = (*model.states, *model.outputs)

    def start(self, dt: float, initial: Mapping[str, float]) -> Simulation:
        if self.model.dt is None:
            return self.start_continuous(dt, initial, Extension())
        return _DiscreteSimulation(self.model, dt, self._get_initial_state(initial))

    def start_continuous(self, dt: float, initial: Mapping[str, float], extension: Extension) -> ContinuousSimulation:
        return ContinuousSimulation(self.model, dt, self._get_initial_state(initial), self.substeps, extension)

    def _get_initial_state(self, initial: Mapping[str, float]) -> Array:
        states = self.model.states
        check_names(initial, "initial", states, "no state of the plant")
        table = np.array([[initial.get(signal.name, signal.nominal) for signal in states]], dtype=float)
        normalise_quaternions(self.model.rotations, states, table, initial, "initial")
        return table[0]


def is_continuous(plant: Plant) -> TypeGuard[ModelPlant]:
    return isinstance(plant, ModelPlant) and plant.model.dt is None


class _DiscreteSimulation:
    def __init__(self, model: Model, dt: float, state: Array) -> None:
        self.time_resolution = model.dt or dt
        _, self._inputs, self._parameters = model.operating_point
        self._signals = np.concatenate([state, np.zeros(len(model.outputs))])
        self._state, self._outputs = np.split(self._signals, [len(state)])
        arguments = [self._state, self._inputs, self._parameters]
        self._observe = BoundFunction(model.observe, arguments, [self._outputs])
        self._period_step = BoundFunction(_get_step_function(model, dt), arguments)
        self._model_step = BoundFunction(model.dynamics, arguments)

    def read(self, inputs: Array, parameters: Array) -> Array:
        if len(self._outputs):
            self._inputs[:] = inputs
            self._parameters[:] = parameters
            self._observe.evaluate()
        return self._signals

    def advance(self, inputs: Array, parameters: Array) -> None:
        self._run_steps(self._period_step, 1, inputs, parameters)

    def advance_by(self, seconds: float, inputs: Array, parameters: Array) -> None:
        self._run_steps(self._model_step, round(seconds / self.time_resolution), inputs, parameters)

    def _run_steps(self, step: BoundFunction, step_count: int, inputs: Array, parameters: Array) -> None:
        self._inputs[:] = inputs
        self._parameters[:] = parameters
        for _ in range(step_count):
            step.evaluate()
            self._state[:] = step.results[0]


@lru_cache(maxsize=16)
def _get_step_function(model: Model, dt: float) -> ca.Function:
    """The cache avoids tracing a period again, which takes longer than a typical run."""
    return model.step(dt)
