"""The model's response to a plan's inputs, from the simulator's error-controlled integration."""

from collections.abc import Callable
from typing import Any

import casadi as ca
import numpy as np

from loopwright.model.ode import IntegrationError, OdeSolver
from loopwright.model.ode.buffers import BoundFunction, create_dense_function
from loopwright.planner.problem import Problem, Trajectory
from loopwright.signals import Array

# Verification's tolerance is in the states' units. A simulation gives only a guess or a range.
_VERIFICATION_TOLERANCE = 2e-10
_SIMULATION_OPTIONS: dict[str, Any] = {"relative_tolerance": 1e-4, "max_step_count": 2000}


def integrate_stages(problem: Problem, trajectory: Trajectory, state_units: Array) -> Array:
    """Return each stage's true final state from its planned first one. A row is NaN where the model diverges."""
    tolerances = _VERIFICATION_TOLERANCE * state_units[: len(problem.model.states)]
    options = {"relative_tolerance": _VERIFICATION_TOLERANCE, "absolute_tolerance": tolerances}
    advance_stage = _create_stage_integrator(problem, trajectory.inputs, trajectory.time_scale, options)
    return np.array([advance_stage(stage, state) for stage, state in enumerate(trajectory.states[:-1])])


def estimate_stages(problem: Problem, trajectory: Trajectory, dynamics: ca.Function, extra_parameters: Array) -> Array:
    """Like integrate_stages, but roughly, and on `dynamics` whose p ends with `extra_parameters`."""
    solver = OdeSolver(dynamics, problem.start[: len(problem.model.states)], **_SIMULATION_OPTIONS)
    stages = zip(*(columns.T for columns in problem.compute_model_arguments(trajectory)), strict=True)
    return np.array(
        [
            _advance_state(solver, state, duration, inputs, np.concatenate([parameters, extra_parameters]))
            for (state, inputs, parameters), duration in zip(
                stages, trajectory.time_scale * problem.durations, strict=True
            )
        ]
    )


def simulate_inputs(problem: Problem, inputs: Array, time_scale: float) -> Array:
    """Return the states from the start, up to the last finite one."""
    advance_stage = _create_stage_integrator(problem, inputs, time_scale, _SIMULATION_OPTIONS)
    states = [problem.start]
    for stage in range(len(inputs)):
        state = advance_stage(stage, states[-1])
        if not np.isfinite(state).all():
            break
        states.append(state)
    return np.array(states)


def _create_stage_integrator(
    problem: Problem, inputs: Array, time_scale: float, options: dict[str, Any]
) -> Callable[[int, Array], Array]:
    """Return (stage, the Ocp's state) -> the Ocp's next state."""
    ocp = problem.ocp
    state_count = len(problem.model.states)
    integrated_count = 0 if problem.is_step_exact else state_count
    state = np.zeros(len(problem.start))
    stage_inputs = np.zeros(ocp.u.numel())
    data = np.zeros(problem.data.shape[1])
    algebra = create_dense_function(
        "algebra", [ocp.x, ocp.u, ocp.data], [ocp.applied_input, ocp.next_state[integrated_count:, 0]]
    )
    bound_algebra = BoundFunction(algebra, [state, stage_inputs, data])
    applied_inputs, discrete_states = bound_algebra.results
    solver = (
        None if problem.is_step_exact else OdeSolver(problem.model.dynamics, problem.start[:state_count], **options)
    )

    def advance_stage(stage: int, first_state: Array) -> Array:
        state[:] = first_state
        stage_inputs[:] = inputs[stage]
        data[:] = problem.data[stage]
        bound_algebra.evaluate()
        if solver is None:
            return discrete_states.copy()
        duration = time_scale * problem.durations[stage]
        final_state = _advance_state(solver, state[:state_count], duration, applied_inputs, problem.parameters[stage])
        return np.concatenate([final_state, discrete_states])

    return advance_stage


def _advance_state(solver: OdeSolver, state: Array, duration: float, inputs: Array, parameters: Array) -> Array:
    try:
        solver.reset(state)
        solver.advance(duration, inputs, parameters)
    except IntegrationError:
        return np.full_like(state, np.nan)
    return solver.state.copy()
