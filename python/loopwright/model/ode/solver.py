"""Integrates dx/dt = dynamics(x, u, p) with error control, stiffness detection, event location and sliding modes."""

import importlib
import itertools
import math

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from loopwright.errors import SimulationError
from loopwright.model.ode.buffers import BoundFunction
from loopwright.model.ode.divergence import DivergenceDetector
from loopwright.model.ode.events import ChatterDetector, step_to_event
from loopwright.model.ode.fixed_step import integrate_fixed_steps
from loopwright.model.ode.step_control import CROSSED, FINISHED, REMAINING, RUNNING, STEP_SIZE, TOO_SMALL
from loopwright.model.ode.stepper import Stepper
from loopwright.model.ode.traced_system import get_traced_system
from loopwright.signals import Array

RELATIVE_TOLERANCE = 1e-8
# Only lets a state leave zero. It is far below any signal, so that units do not matter.
ABSOLUTE_TOLERANCE = 1e-20
MAX_STEP_COUNT = 200_000
# Stiffness and rounding noise are examined after this many attempts in an interval, and then ever less often.
_BATCH_SIZE = 16
_MAX_BATCH_SIZE = 512
# That costs as much as 30 steps, so most intervals start with a longer batch.
_FIRST_BATCH_SIZES = (_BATCH_SIZE, *[64] * 15)
# The first step is short, so that it cannot alias a switching function.
_FIRST_STEP_FRACTION = 1e-3
# What an event and a step that fails its error test count towards `max_step_count`.
_EVENT_COST = 5
_FORCED_STEP_COST = 1000
# Chatter takes this many fixed steps in an interval, for this many intervals before events are tried again.
_CHATTER_STEP_COUNT = 4000
_CHATTER_INTERVAL_COUNT = 32


class IntegrationError(SimulationError):
    """An interval needs more steps than the limit, or soon will."""


class OdeSolver:
    """Advances `state`, in place, by intervals in which the inputs and parameters are constant.

    Each step's error is within `absolute_tolerance` plus `relative_tolerance` times the state's largest distance from
    its initial value. After an overflow, or where the equations are undefined, `state` is not finite.
    """

    def __init__(
        self,
        dynamics: ca.Function,
        state: ArrayLike,
        *,
        relative_tolerance: float = RELATIVE_TOLERANCE,
        absolute_tolerance: ArrayLike = ABSOLUTE_TOLERANCE,
        max_step_size: float = math.inf,
        max_step_count: int = MAX_STEP_COUNT,
    ) -> None:
        self._traced = traced = get_traced_system(dynamics)
        self._relative_tolerance = relative_tolerance
        self._max_step_size = max_step_size
        self._max_step_count = max_step_count
        self._constants = np.zeros(traced.system.constants.numel())
        self._inputs, self._parameters = np.split(self._constants, [dynamics.numel_in(1)])
        self._duration = math.nan
        if traced.linear:
            self.state: Array = np.zeros(dynamics.numel_in(0))
            self._linear_rate = BoundFunction(traced.linear.rate, [self.state, self._constants])
        else:
            floor = np.maximum(np.full(dynamics.numel_in(0), absolute_tolerance), np.finfo(float).tiny ** 0.25)
            self._stepper = Stepper(traced, self._constants, relative_tolerance, floor)
            self.state = self._stepper.state
        if traced.system.switches:
            # At the first event, the import would stall a run in real time.
            importlib.import_module("scipy.optimize")
        self.reset(state)

    def reset(self, state: ArrayLike) -> None:
        """Start again from `state`, as a new solver would."""
        self.state[:] = state
        self._is_started = False
        self._time = 0.0
        self._first_batch_sizes = itertools.cycle(_FIRST_BATCH_SIZES)
        self._divergence = DivergenceDetector()
        self._chatter_interval_count = 0
        self._chatter_radius = 0.0

    def advance(self, duration: float, inputs: ArrayLike, parameters: ArrayLike) -> None:
        self._inputs[:] = inputs
        self._parameters[:] = parameters
        if linear := self._traced.linear:
            self._linear_rate.evaluate()
            self.state += linear.get_gain(duration).dot(self._linear_rate.results[0])
            return
        if duration <= 0:
            return
        if duration != self._duration or not self._is_started:
            self._prepare_interval(duration)
        stepper = self._stepper
        stepper.memory[REMAINING] = duration
        stepper.cost = 0
        self._time += duration
        if self._chatter_interval_count:
            self._chatter_interval_count -= 1
            self._cross_chatter()
        elif (status := stepper.take_steps(next(self._first_batch_sizes))) != FINISHED:
            with np.errstate(all="ignore"):
                self._finish_interval(status)
            if self._divergence.add_interval(self._time, stepper.cost, stepper.excursion):
                raise IntegrationError("the state and the number of integration steps grow exponentially")

    def _prepare_interval(self, duration: float) -> None:
        stepper = self._stepper
        self._duration = duration
        if not self._is_started:
            stepper.reset()
            is_monitored = self._traced.system.switches or self._traced.system.exponents.numel()
            stepper.memory[STEP_SIZE] = duration * (_FIRST_STEP_FRACTION if is_monitored else 1)
        step_count = self._traced.min_step_count
        stepper.set_step_limits(duration, min(self._max_step_size, duration / step_count if step_count > 1 else np.inf))
        if not self._is_started:
            stepper.modes.initialise()
        self._is_started = True

    def _finish_interval(self, status: float) -> None:
        stepper = self._stepper
        chatter = ChatterDetector(self._traced, self._duration)
        batch_size = max(_BATCH_SIZE, stepper.cost // 2)
        while status != FINISHED:
            if stepper.cost > self._max_step_count:
                raise IntegrationError(
                    f"{self._max_step_count:,} integration steps do not cover an interval of {self._duration:g} s"
                )
            if status == RUNNING:
                stepper.modes.update_hysteresis()
                stepper.update_noise_floor()
                stepper.try_implicit_method()
                batch_size = min(batch_size + _BATCH_SIZE // 2, _MAX_BATCH_SIZE)
            elif status == TOO_SMALL:
                self._force_step()
            else:
                self._handle_event(status, chatter)
                batch_size = _BATCH_SIZE
            if stepper.memory[REMAINING] <= 0 or not np.isfinite(self.state).all():
                return
            status = stepper.take_steps(batch_size)

    def _handle_event(self, status: float, chatter: ChatterDetector) -> None:
        stepper = self._stepper
        if status == CROSSED:
            if stepper.reject_unstable_step():
                return
            step_to_event(stepper)
        index = stepper.modes.apply_transition()
        stepper.cost += _EVENT_COST
        # Fixed steps must be stable in every mode of the chatter.
        self._chatter_radius = max(self._chatter_radius * 0.9, stepper.compute_spectral_radius())
        is_chatter = chatter.add_event(index, stepper.memory.item(REMAINING))
        if is_chatter and self._chatter_radius * self._duration < self._max_step_count:
            self._chatter_interval_count = _CHATTER_INTERVAL_COUNT
            self._cross_chatter()

    def _cross_chatter(self) -> None:
        stepper = self._stepper
        remaining = stepper.memory.item(REMAINING)
        step_count = remaining * max(_CHATTER_STEP_COUNT / self._duration, 2 * self._chatter_radius)
        state = integrate_fixed_steps(self._traced.block_function, self.state, self._constants, remaining, step_count)
        stepper.move_to(state, remaining)
        if not self._chatter_interval_count:
            stepper.modes.initialise()

    def _force_step(self) -> None:
        """The shortest step failed its error test: at a jump that is no switch, a singularity or an overflow."""
        stepper = self._stepper
        stepper.cost += _FORCED_STEP_COST
        is_near_zero = (self.state != 0) & (np.abs(self.state) <= self._relative_tolerance * stepper.excursion)
        if is_near_zero.any() and not np.isfinite(stepper.trial_state).all():
            # A level that drains as sqrt(level) reaches zero, beyond which it is undefined.
            self.state[is_near_zero] = 0
        else:
            stepper.move_to(stepper.trial_state, stepper.get_step_size())


def integrate_trajectory(
    dynamics: ca.Function,
    initial_state: ArrayLike,
    inputs: ArrayLike,
    parameters: ArrayLike,
    durations: ArrayLike,
    *,
    relative_tolerance: float = RELATIVE_TOLERANCE,
    absolute_tolerance: ArrayLike = ABSOLUTE_TOLERANCE,
    max_step_count: int = MAX_STEP_COUNT,
) -> Array:
    """Return the initial state and the state after each of `durations`, as rows. See OdeSolver for the tolerances.

    `inputs` and `parameters` each have one row for all intervals, or a row per interval.
    """
    solver = OdeSolver(
        dynamics,
        initial_state,
        relative_tolerance=relative_tolerance,
        absolute_tolerance=absolute_tolerance,
        max_step_count=max_step_count,
    )
    duration_list = np.ravel(durations).tolist()
    input_rows = np.broadcast_to(inputs, (len(duration_list), dynamics.numel_in(1)))
    parameter_rows = np.broadcast_to(parameters, (len(duration_list), dynamics.numel_in(2)))
    states = np.full((len(duration_list) + 1, len(solver.state)), np.nan)
    states[0] = solver.state
    with np.errstate(all="ignore"):
        for index, duration in enumerate(duration_list):
            if not np.isfinite(solver.state).all():
                break
            solver.advance(duration, input_rows[index], parameter_rows[index])
            states[index + 1] = solver.state
    return states
