"""A reinforcement learning environment from a Model and a reward."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import casadi as ca
import numpy as np

from loopwright.checks import convert_to_name_list, validate_finite, validate_mapping
from loopwright.control.controller import Controller
from loopwright.errors import DesignError
from loopwright.immutable import Immutable
from loopwright.model import Model
from loopwright.model.equations import convert_to_vector, evaluate_equations
from loopwright.model.ode import IntegrationError, OdeSolver
from loopwright.model.ode.buffers import BoundFunction
from loopwright.qlearning.interface import MAX_ACTIONS, MAX_EPISODE_STEPS, Interface, StepResult, VectorEnvironment
from loopwright.signals import Variables, check_names, get_names


class Environment(Immutable):
    """An episodic reinforcement learning environment with discrete actions, from a model and a reward, for `q_learn`.

    Parameters
    ----------
    model : Model
        The plant.
    dt : float, optional
        The control period in seconds. The default is that of a discrete model.
    duration : float
        The time limit of an episode in seconds, at most 10,000 periods.
    actions : dict
        The values of each input. Every combination is an action, and the other inputs stay nominal.
    reward : callable
        ``reward(v)`` is an expression of the signals after a step.
    ends : callable, optional
        The termination condition: ``ends(v)`` returns a condition, or a list of which any terminates the episode.
    initial : dict, optional
        For states and parameters, a value or a uniform range (low, high) to draw from in each episode.
    sees : list of str, optional
        The observation: the states, outputs and parameters that the policy takes. The default is the states.
    noise : dict, optional
        The standard deviation of the Gaussian noise on each observed state or output, in its unit.

    Examples
    --------
    >>> motor = lw.plants.dc_motor()
    >>> lw.Environment(motor, dt=0.05, duration=5, actions={"voltage": [-9, 9]}, reward=lambda v: -(v.speed - 1) ** 2)
    Environment('dc_motor', 100 steps, 2 actions; observes speed, current)
    """

    def __init__(
        self,
        model: Model,
        *,
        dt: float | None = None,
        duration: float,
        actions: Mapping[str, Sequence[float]],
        reward: Callable[[Variables], Any],
        ends: Callable[[Variables], Any] = lambda _: [],
        initial: Mapping[str, float | tuple[float, float]] | None = None,
        sees: Sequence[str] | None = None,
        noise: Mapping[str, float] | None = None,
    ) -> None:
        dt = Controller(model, dt).dt
        self.model = model
        self.max_steps = round(validate_finite(duration, "duration", DesignError) / dt)
        if not 1 <= self.max_steps <= MAX_EPISODE_STEPS:
            raise DesignError(f"duration must be 1 to {MAX_EPISODE_STEPS:,} times dt, got {duration!r} s.")
        self.interface = _create_interface(model, dt, validate_mapping(actions, "actions"), sees)
        observed_names = self.interface.observed_names
        initial = validate_mapping(initial, "initial")
        noise = validate_mapping(noise, "noise")
        drawn_signals = (*model.states, *model.parameters)
        check_names(initial, "initial", drawn_signals, "no state or parameter")
        check_names(noise, "noise", self.interface.measurements, "not observed")
        ranges = [_validate_range(signal.name, initial.get(signal.name, signal.nominal)) for signal in drawn_signals]
        self.initial_ranges = np.array(ranges).T
        noise_stds = [validate_finite(noise.get(name, 0), f"noise[{name!r}]", DesignError) for name in observed_names]
        self.noise_stds = np.array(noise_stds)

        symbols = model.create_symbols()
        x, u, p = symbols
        signals = dict(zip(model.signals, ca.vertsplit(model.select(list(model.signals))(*symbols)), strict=True))
        # Rotations are wrapped as they are for a Law.
        nominal = {name: signal.nominal for name, signal in model.signals.items()}
        v = Variables(model.rotations.normalise_quaternions(model.rotations.wrap_to_nearest(signals, nominal)))
        conditions = evaluate_equations(ends, v, "ends")
        conditions = conditions if isinstance(conditions, list) else [conditions]
        termination = ca.norm_1(ca.vertcat(ca.SX(1, 1), *conditions))
        reward_value = convert_to_vector(evaluate_equations(reward, v, "reward"), "reward", ["reward"], "step")
        outputs = ca.vertcat(v[observed_names], reward_value, termination)
        # Both functions take the states followed by the parameters, and the inputs.
        arguments = [ca.vertcat(x, p), u]
        self.output_function = ca.Function("outputs", arguments, [ca.densify(outputs)])
        if model.dt is not None:
            next_state = ca.vertcat(model.step(dt)(*symbols), p)
            self.step_function = ca.Function("step", arguments, [ca.densify(next_state)])

    def create_instances(self, instance_count: int, seed: int) -> VectorEnvironment:
        """Return independent simulations of the environment, for training."""
        return _ModelInstances(self, instance_count, np.random.default_rng(seed))

    def __repr__(self) -> str:
        return f"Environment({self.model.name!r}, {self.max_steps:,} steps, {self.interface.format_summary()})"


class _BatchFunction:
    """Calls `function` on up to `max_rows` rows through fixed buffers, since CasADi's conversions are slow."""

    def __init__(self, function: ca.Function, max_rows: int) -> None:
        arguments = [np.zeros((max_rows, function.numel_in(index))) for index in range(2)]
        self._results = np.zeros((max_rows, function.numel_out(0)))
        self._function = BoundFunction(function.map(max_rows), arguments, [self._results])

    def __call__(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        for table, rows in zip(self._function.arguments, (states, inputs), strict=True):
            table[: len(states)] = rows
            table[len(states) :] = table[0]
        self._function.evaluate()
        return self._results[: len(states)].copy()


class _ModelInstances:
    def __init__(self, environment: Environment, instance_count: int, random: np.random.Generator) -> None:
        model = environment.model
        self._environment = environment
        self._random = random
        self._compute_outputs = _BatchFunction(environment.output_function, instance_count)
        self._state_count = len(model.states)
        self._solvers: list[OdeSolver] = []
        if model.dt is None:
            self._solvers = [OdeSolver(model.dynamics, model.operating_point[0]) for _ in range(instance_count)]
        else:
            self._compute_next_states = _BatchFunction(environment.step_function, instance_count)
        self._actions = np.array(environment.interface.actions)
        self._states = np.zeros((instance_count, environment.initial_ranges.shape[1]))
        self._step_counts = np.zeros(instance_count, dtype=int)

    def reset_episodes(self, indices: np.ndarray) -> np.ndarray:
        low, high = self._environment.initial_ranges
        self._states[indices] = self._random.uniform(low, high, (len(indices), len(low)))
        for index in indices if self._solvers else ():
            self._solvers[index].reset(self._states[index, : self._state_count])
        self._step_counts[indices] = 0
        return self._read_outputs(indices, self._environment.model.operating_point[1]).observations

    def apply_actions(self, indices: np.ndarray, actions: np.ndarray) -> StepResult:
        inputs = self._actions[actions]
        if self._solvers:
            self._integrate_states(indices, inputs)
        else:
            self._states[indices] = self._compute_next_states(self._states[indices], inputs)
        self._step_counts[indices] += 1
        return self._read_outputs(indices, inputs)

    def _integrate_states(self, indices: np.ndarray, inputs: np.ndarray) -> None:
        dt = self._environment.interface.dt
        states, parameters = np.hsplit(self._states, [self._state_count])
        for index, instance_inputs in zip(indices.tolist(), inputs, strict=True):
            solver = self._solvers[index]
            try:
                solver.advance(dt, instance_inputs, parameters[index])
                states[index] = solver.state
            except IntegrationError:
                # The caller reports a state that is not finite as a plant that diverged.
                states[index] = np.nan

    def _read_outputs(self, indices: np.ndarray, inputs: np.ndarray) -> StepResult:
        outputs = self._compute_outputs(self._states[indices], inputs)
        observations = outputs[:, :-2]
        noise = self._environment.noise_stds * self._random.normal(size=observations.shape)
        is_truncated = self._step_counts[indices] >= self._environment.max_steps
        return StepResult(observations + noise, outputs[:, -2], outputs[:, -1] > 0, is_truncated)


def _create_interface(model: Model, dt: float, actions: Mapping[str, Any], observed: Sequence[str] | None) -> Interface:
    observed_names = (
        get_names(model.states) if observed is None else convert_to_name_list(observed, "sees", DesignError)
    )
    observable = (*model.states, *model.outputs, *model.parameters)
    check_names(observed_names, "sees", observable, "no state, output or parameter")
    check_names(actions, "actions", model.inputs, "no input")
    measurements = tuple(signal for signal in (*model.states, *model.outputs) if signal.name in observed_names)
    if not measurements:
        raise DesignError(f"sees must name at least one state or output to close a loop, got {observed_names}.")
    rotations = model.rotations.select(observed_names)
    parameters = tuple(signal for signal in model.parameters if signal.name in observed_names)
    levels = {signal.name: actions.get(signal.name, [signal.nominal]) for signal in model.inputs}
    return Interface(dt, measurements, parameters, model.inputs, enumerate_actions(levels), rotations)


def enumerate_actions(levels: Mapping[str, Any]) -> tuple[tuple[float, ...], ...]:
    """Return the Cartesian product of the inputs' values."""
    for name, values in levels.items():
        if np.ndim(values) != 1:
            raise DesignError(f"actions[{name!r}] must be a list of values, such as [-1, 0, 1], got {values!r:.80}.")
    action_count = math.prod(map(len, levels.values()))
    if not 2 <= action_count <= MAX_ACTIONS:
        raise DesignError(f"actions must have 2 to {MAX_ACTIONS} combinations, got {action_count:,}.")
    columns = []
    for name, values in levels.items():
        columns.append([validate_finite(value, f"Each of actions[{name!r}]", DesignError) for value in values])
    return tuple(itertools.product(*columns))


def _validate_range(name: str, value: Any) -> list[float]:
    ends = value if isinstance(value, tuple | list) and len(value) == 2 else (value, value)
    return sorted(validate_finite(end, f"initial[{name!r}], or each end of its range,", DesignError) for end in ends)
