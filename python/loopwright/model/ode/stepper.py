"""Takes error-controlled steps in the current modes, by the explicit or the implicit method."""

import math
from contextlib import suppress

import numpy as np

from loopwright.model.ode.buffers import BoundFunction
from loopwright.model.ode.methods import RODAS_GAMMA
from loopwright.model.ode.modes import Modes
from loopwright.model.ode.step_control import REMAINING, ROUNDING_ERROR, RUNNING, STATUS, STEP_SIZE, compute_step_size
from loopwright.model.ode.traced_system import TracedSystem
from loopwright.signals import Array

# The implicit method is used while step size * spectral radius is above this.
_MIN_STIFFNESS = 3.0
# An implicit step takes as long as this many explicit ones.
_IMPLICIT_COST = 8
_MIN_STEP_FRACTION = 1e-14
# Rounding noise is this many times the change of the error estimate when the state and the step size are perturbed.
_NOISE_FACTOR = 100
_STEP_PERTURBATION = 1e-10


class Stepper:
    """`memory` is that of step_control. After an attempt, `trial_state` and `end_values` describe its end.

    `cost` counts attempts, in explicit steps.
    """

    def __init__(self, traced: TracedSystem, constants: Array, relative_tolerance: float, floor: Array) -> None:
        self._traced = traced
        size = traced.system.state.numel()
        self.memory = np.zeros(2 * size + 3)
        self.state = self.memory[:size]
        self.excursion = self.memory[size : 2 * size]
        self.modes = Modes(traced.get_field, self.state, self.excursion, constants)
        self._origin, self.trial_state, self._error = np.zeros((3, size))
        self.end_values = np.zeros(len(self.modes.kinds))
        self._absolute_tolerance = floor
        self._floor = floor.copy()
        self._settings = np.array([relative_tolerance, 0, 0])
        self._inverse = np.zeros((size, size))
        self._next_memory = self.memory.copy()
        self._steps: dict[tuple[tuple[int, ...], bool], BoundFunction] = {}
        self._jacobians: dict[tuple[int, ...], BoundFunction] = {}
        self.is_implicit = False
        self.cost = 0
        self._get_step()

    def reset(self) -> None:
        """Forget all but the state."""
        self._origin[:] = self.state
        self.memory[len(self.state) :] = 0
        self._floor[:] = self._absolute_tolerance
        self.is_implicit = False

    def set_step_limits(self, duration: float, max_step_size: float) -> None:
        self._settings[1] = self.modes.min_step_size = _MIN_STEP_FRACTION * duration
        self._settings[2] = max_step_size
        self.memory[STEP_SIZE] = min(self.memory[STEP_SIZE], max_step_size)

    def take_steps(self, max_count: int) -> float:
        """Attempt steps until the status is not RUNNING, at most `max_count`, and return the status."""
        memory = self.memory
        next_memory = self._next_memory
        evaluate = self._evaluate_stiff_step if self.is_implicit else self._get_step().evaluate
        for count in range(1, max_count + 1):  # noqa: B007
            evaluate()
            memory[:] = next_memory
            status = memory.item(STATUS)
            if status != RUNNING:
                break
        self.cost += count
        return status

    def get_step_size(self) -> float:
        return float(compute_step_size(self.memory.item(REMAINING), self.memory.item(STEP_SIZE)))

    def evaluate_trial(self, step_size: float) -> None:
        """Set `trial_state` and `end_values` for a step of exactly `step_size`, without taking it."""
        scalars = self.memory[REMAINING:].copy()
        self.memory[REMAINING] = self.memory[STEP_SIZE] = step_size
        if self.is_implicit:
            self._update_inverse(self._evaluate_jacobian()[0], step_size)
        self._get_step().evaluate()
        self.memory[REMAINING:] = scalars
        self.cost += 1

    def move_to(self, state: Array, elapsed: float) -> None:
        self.state[:] = state
        np.fmax(self.excursion, np.abs(state - self._origin), out=self.excursion)
        self.memory[REMAINING] -= elapsed

    def compute_spectral_radius(self) -> float:
        return self._evaluate_jacobian()[1].item()

    def try_implicit_method(self) -> None:
        """Switch to it, with a longer step, if stability may be what limits the explicit one."""
        step_size = min(self.memory[STEP_SIZE] * _IMPLICIT_COST, self._settings[2])
        if not self.is_implicit and step_size * self.compute_spectral_radius() > 3 * _MIN_STIFFNESS:
            self.memory[STEP_SIZE] = step_size
            self.is_implicit = True

    def reject_unstable_step(self) -> bool:
        """Switch to the implicit method if the last attempt was unstable, which can feign a crossing."""
        if self.is_implicit:
            return False
        self.is_implicit = self.get_step_size() * self.compute_spectral_radius() > _MIN_STIFFNESS
        return self.is_implicit

    def update_noise_floor(self) -> None:
        """Allow the error that rounding causes, or a state that is zero but for rounding would stall the steps."""
        step_size = self.get_step_size()
        state = self.state.copy()
        self.evaluate_trial(step_size)
        error = self._error.copy()
        self.state *= 1 + ROUNDING_ERROR / 8 * np.cos(self.cost * np.arange(1, len(state) + 1))
        self.evaluate_trial(step_size * (1 + _STEP_PERTURBATION))
        self.state[:] = state
        noise = _NOISE_FACTOR * np.abs(self._error - error)
        # A trial that blows up amplifies the noise too, but its error is far larger still.
        is_noise = (np.abs(error) <= noise) & (noise < np.inf)
        np.maximum(self._floor, noise, out=self._floor, where=is_noise)

    def _evaluate_stiff_step(self) -> None:
        if self.is_implicit:
            jacobian, radius = self._evaluate_jacobian()
            step_size = self.get_step_size()
            self.is_implicit = step_size * radius.item() > _MIN_STIFFNESS
            if self.is_implicit:
                self._update_inverse(jacobian, step_size)
        self._get_step().evaluate()

    def _update_inverse(self, jacobian: Array, step_size: float) -> None:
        size = len(self.state)
        # Scaled rows keep the choice of pivots independent of the units.
        scale = self.excursion + self._floor
        ratios = scale / scale[:, None]
        matrix = jacobian.reshape(size, size) * -ratios
        matrix.flat[:: size + 1] += 1 / (RODAS_GAMMA * step_size)
        self._inverse[:] = math.nan
        with suppress(np.linalg.LinAlgError):
            np.divide(np.linalg.inv(matrix), ratios, out=self._inverse)
        self.cost += _IMPLICIT_COST

    def _evaluate_jacobian(self) -> list[Array]:
        sliding = self.modes.sliding
        if sliding not in self._jacobians:
            self._jacobians[sliding] = BoundFunction(self._traced.get_field(sliding).jacobian, self.modes.arguments)
        self._jacobians[sliding].evaluate()
        return list(self._jacobians[sliding].results)

    def _get_step(self) -> BoundFunction:
        key = (self.modes.sliding, self.is_implicit)
        if key not in self._steps:
            modes = self.modes
            arguments = [self.memory, *modes.arguments[1:], modes.low, modes.high]
            arguments += [self._origin, self._floor, self._settings, *[self._inverse.ravel()] * self.is_implicit]
            results = [self._next_memory, self.trial_state, self._error, self.end_values]
            self._steps[key] = BoundFunction(self._traced.get_step_function(*key), arguments, results)
        return self._steps[key]
