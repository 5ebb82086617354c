"""Each sensor's measured and predicted response, as one CasADi step function with memory."""

import math
from dataclasses import replace

import casadi as ca
import numpy as np

from loopwright.analysis.operating_point import Matrix, compute_jacobians, discretise_jacobian, find_reachable
from loopwright.design.specification import Design
from loopwright.errors import ModelError
from loopwright.estimation.noise_model import LinearSystem
from loopwright.expressions.affine import is_affine_function
from loopwright.model import Model
from loopwright.model.rotations import subtract_angles
from loopwright.monitor.observer import SensorObserver
from loopwright.numerics.linear_algebra import matmul
from loopwright.signals import get_names, stack_column

# An input this fraction of its range from the middle is saturated.
_SATURATION = 0.49


class ForcedPlant:
    """x[k + 1] = a x + `forcing_gain` (forcing(x, u, p) - `forcing_jacobian` x), which is exact for a linear model."""

    def __init__(self, model: Model, dt: float, measured: list[str]) -> None:
        self.forcing = model.dynamics if model.dt is None else model.step(dt)
        self.sensors = model.select(measured)
        self.forcing_jacobian, self.input_jacobian, _ = compute_jacobians(self.forcing, model.operating_point)
        c, self.feedthrough, _ = compute_jacobians(self.sensors, model.operating_point)
        if not all(
            np.isfinite(matrix).all() for matrix in (self.forcing_jacobian, self.input_jacobian, c, self.feedthrough)
        ):
            raise ModelError("The model has no linearisation at its operating point.")
        # Disturbances are unknown to an observer of one sensor.
        is_known = np.array([name not in model.disturbances for name in get_names(model.states)])
        self.forcing_jacobian *= is_known
        size = len(model.states)
        a = self.forcing_jacobian
        self.forcing_gain = np.eye(size)
        if model.dt is None:
            a, self.forcing_gain = discretise_jacobian(self.forcing_jacobian, dt)
        self.system = LinearSystem(a, matmul(self.forcing_gain, self.input_jacobian), c * is_known)


class ResponseBuilder:
    """Collects the expressions of SensorMonitor.step."""

    def __init__(self, design: Design, model: Model) -> None:
        self.model = model
        self._design = design
        sensor_count = len(design.measurements)
        self._increments = ca.SX.sym("increments", sensor_count)
        self._previous = ca.SX.sym("previous", sensor_count)
        self._estimate = ca.SX.sym("estimate", len(design.estimates))
        _, self._inputs, self._parameters = model.create_symbols()
        self._memory: list[ca.SX] = []
        self._next_memory: list[ca.SX] = []
        self._results = ca.SX.zeros(4, sensor_count)

    def _create_memory(self, size: int) -> ca.SX:
        """The caller appends its next value before it creates another."""
        self._memory.append(ca.SX.sym("memory", size))
        return self._memory[-1]

    def _remember(self, value: ca.SX) -> ca.SX:
        """Return what `value` was one step ago."""
        previous = self._create_memory(value.numel())
        self._next_memory.append(value)
        return previous

    def _apply_lowpass(self, value: ca.SX, smoothing: float) -> ca.SX:
        previous = self._create_memory(value.numel())
        self._next_memory.append(previous + smoothing * (value - previous))
        return self._next_memory[-1]

    def add_drive(self, plant: ForcedPlant, delay_steps: int, max_decay_steps: int) -> None:
        """Compute the change of all that moves the linearised plant: inputs, parameters and nonlinearity."""
        model = self.model
        design = self._design
        nominal_state, nominal_inputs, _ = model.operating_point
        resting = np.clip(nominal_inputs, *np.array([design.bounds[name] for name in get_names(model.inputs)]).T)
        self._input_offsets = self._inputs - resting
        if delay_steps:
            self._input_offsets = self._apply_lowpass(self._input_offsets, 1 / (1 + delay_steps))
        # An estimated load absorbs a sensor's fault, so it must not count as known.
        estimated = get_names(design.estimates)
        parameters = stack_column(
            signal.nominal if signal.name in estimated else self._parameters[index]
            for index, signal in enumerate(model.parameters)
        )
        known = dict(zip(estimated, ca.vertsplit(self._estimate), strict=False))
        known |= dict(zip(get_names(design.measurements), ca.vertsplit(self._previous), strict=True))
        is_linear = is_affine_function(plant.forcing) and is_affine_function(plant.sensors)
        # A failed sensor corrupts the estimate, so a state that soon forgets its past is simulated instead.
        simulated = [] if is_linear else self._find_decaying_states(plant, max_decay_steps)
        simulated_offsets = self._create_memory(len(simulated))
        simulation_index = len(self._next_memory)
        self._next_memory.append(simulated_offsets)
        known |= {get_names(model.states)[i]: nominal_state[i] + simulated_offsets[n] for n, i in enumerate(simulated)}
        state = {
            signal.name: signal.nominal if signal.name in model.disturbances else known.get(signal.name, signal.nominal)
            for signal in model.states
        }
        has_started = self._remember(ca.SX(1))
        arguments = (self._input_offsets + resting, parameters)
        if is_linear:
            point = ca.SX(ca.DM(nominal_state))
            state_change = ca.SX.zeros(len(state))
        else:
            point, state_change = self._follow_state(state)
            state_change *= has_started
        forcing = plant.forcing(point, *arguments)
        # A discrete model's forcing is its next state, which wraps when the state does.
        wrapping_names = get_names(model.states) if model.dt is not None and not is_linear else []
        # The first step assumes a plant at rest under the resting inputs.
        forcing_change = has_started * self._compute_change(forcing, wrapping_names)
        forcing_change -= ca.sparsify(ca.DM(plant.forcing_jacobian)) @ state_change
        forcing_change += (1 - has_started) * ca.sparsify(ca.DM(plant.input_jacobian)) @ self._input_offsets
        change = ca.sparsify(ca.DM(plant.forcing_gain)) @ forcing - _get_identity(model) @ point
        self._next_memory[simulation_index] = simulated_offsets + stack_column(change[i] for i in simulated)
        self._drive = ca.sparsify(ca.DM(plant.forcing_gain)) @ forcing_change

        readings = plant.sensors(point, *arguments)
        reading_change = self._compute_change(readings, get_names(design.measurements))
        reading_change -= ca.sparsify(ca.DM(plant.system.c)) @ state_change
        is_state = [name in state for name in get_names(design.measurements)]
        self._reading_change = has_started * stack_column(
            0 if flag else reading_change[i] for i, flag in enumerate(is_state)
        )

    def _follow_state(self, state: dict[str, ca.SX]) -> tuple[ca.SX, ca.SX]:
        """Return the state, with no quaternion changing its sign between steps, and its change since the last step."""
        rotations = self.model.rotations
        previous = dict(zip(state, ca.vertsplit(self._create_memory(len(state))), strict=True))
        state = replace(rotations, angles=()).wrap_to_nearest(state, previous)
        point = stack_column(state.values())
        self._next_memory.append(point)
        return point, point - stack_column(replace(rotations, quaternions=()).wrap_to_nearest(previous, state).values())

    def _compute_change(self, values: ca.SX, signal_names: list[str]) -> ca.SX:
        """Return the change of `values` since the last step, wrapped where `signal_names` has an angle."""
        previous = self._remember(values)
        change = ca.densify(values - previous)
        for name in self.model.rotations.select(signal_names).angles:
            index = signal_names.index(name)
            change[index] = subtract_angles(values[index], previous[index])
        return change

    def _find_decaying_states(self, plant: ForcedPlant, max_decay_steps: int) -> list[int]:
        """The unmeasured states that, given the measured ones, have no time constant above `max_decay_steps`."""
        excluded = {*get_names(self._design.measurements), *self.model.disturbances}
        unmeasured = np.array([i for i, name in enumerate(get_names(self.model.states)) if name not in excluded], int)
        jacobian = plant.forcing_jacobian[np.ix_(unmeasured, unmeasured)]
        decaying = []
        for index, is_state in zip(unmeasured.tolist(), np.eye(len(unmeasured), dtype=bool), strict=True):
            is_upstream = find_reachable(jacobian.T, is_state)
            modes = np.linalg.eigvals(jacobian[np.ix_(is_upstream, is_upstream)])
            magnitudes = np.abs(modes) if self.model.dt else np.exp(modes.real * self._design.dt)
            if magnitudes.max() < np.exp(-1 / max_decay_steps):
                decaying.append(index)
        return decaying

    def add_observer(
        self, index: int, observer: SensorObserver, plant: ForcedPlant, effort_weights: Matrix, dominant: int
    ) -> None:
        """`dominant` is the index of the input that moves this sensor most."""
        states = observer.states.tolist()
        a, _, c = plant.system
        increment = ca.sparsify(ca.DM(a[np.ix_(states, states)] - np.eye(len(states))))
        row = ca.sparsify(ca.DM(c[index : index + 1, states]))
        sources = ((self._increments[index], 0), (self._reading_change[index], -self._drive[states]))
        for part, (sample, drive) in enumerate(sources):
            previous = self._create_memory(len(states))
            predicted = previous + (increment @ previous + drive)
            innovation = sample - row @ predicted
            self._next_memory.append(predicted + ca.DM(observer.gain) * innovation)
            self._results[part, index] = self._apply_lowpass(
                self._apply_lowpass(innovation, observer.smoothing), observer.smoothing
            )
        self._results[2, index] = self._apply_lowpass(
            ca.dot(ca.DM(effort_weights), self._input_offsets), observer.smoothing
        )
        low, high = self._design.bounds[self.model.inputs[dominant].name]
        if math.isfinite(high - low):
            self._results[3, index] = ca.fabs(self._inputs[dominant] - (low + high) / 2) >= _SATURATION * (high - low)

    def create_function(self) -> ca.Function:
        memory = stack_column(self._memory)
        arguments = [memory, self._increments, self._previous, self._estimate, self._inputs, self._parameters]
        return ca.Function("monitor", arguments, [ca.densify(ca.vertcat(*self._next_memory, ca.vec(self._results)))])


def _get_identity(model: Model) -> ca.DM:
    """What a discrete model's next state has beyond its change."""
    return ca.sparsify(ca.DM.eye(len(model.states)) * (model.dt is not None))
