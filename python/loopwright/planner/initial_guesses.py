"""Initial guesses of the trajectory, and an initial estimate of the signals' ranges."""

import math
from collections.abc import Iterator

import numpy as np

from loopwright.analysis import operating_point as local
from loopwright.model.rotations import TURN
from loopwright.planner.problem import Problem, Trajectory
from loopwright.planner.scaling import Scaling, create_scaling
from loopwright.planner.simulation import simulate_inputs
from loopwright.signals import Array, get_names

# An open-loop simulation shows the states' ranges only until an unstable mode has grown by exp() of this.
_MAX_GROWTH_EXPONENT = 3.0
_SIMULATION_COUNT = 3
_SEGMENT_COUNT = 4
# Random inputs stay within this many units of their nominal values, however wide their bounds.
_MAX_INPUT_UNITS = 4.0


def _estimate_input_units(problem: Problem) -> Array:
    ranges = (problem.input_high - problem.input_low).max(axis=0)
    return np.asarray(np.fmin(problem.input_steps, np.where(ranges > 0, ranges, np.inf)))


def simulate_responses(problem: Problem, time_scale: float) -> list[Trajectory]:
    """Return the responses to the nominal inputs and then to piecewise constant random ones.

    Each is held from where it would diverge.
    """
    random = np.random.default_rng(0)
    stage_count = _count_stable_stages(problem, time_scale)
    low, high = _get_input_range(problem)
    segments = np.minimum(np.arange(len(low)) * _SEGMENT_COUNT // stage_count, _SEGMENT_COUNT - 1)
    fractions = random.uniform(size=(_SIMULATION_COUNT, _SEGMENT_COUNT, low.shape[1]))[:, segments]
    responses = []
    for inputs in (problem.nominal_inputs, *(low + (high - low) * fractions)):
        states = simulate_inputs(problem, inputs[:stage_count], time_scale)
        padding = [(0, len(inputs) + 1 - len(states)), (0, 0)]
        responses.append(Trajectory(inputs, np.pad(states, padding, mode="edge"), time_scale))
    return responses


def estimate_scaling(problem: Problem, responses: list[Trajectory]) -> Scaling:
    """Take each state's unit from its distance to the goal and from its range in the `responses`."""
    deviations = np.abs(np.vstack([problem.goal, *(each.states for each in responses)]) - problem.start)
    state_units = deviations.max(axis=0)
    state_units = np.where(state_units > 0, state_units, np.where(problem.start == 0, 1, np.abs(problem.start)))
    line = create_line(problem, problem.goal, responses[0].time_scale)
    return create_scaling(problem, line, state_units, _estimate_input_units(problem))


def _count_stable_stages(problem: Problem, time_scale: float) -> int:
    model = problem.model
    point = problem.start[: len(model.states)], model.operating_point[1], problem.parameters[0]
    jacobian = local.compute_jacobians(model.dynamics, point)[0]
    eigenvalues = np.linalg.eigvals(np.where(np.isfinite(jacobian), jacobian, 0))
    growth_rate = math.log(max(*np.abs(eigenvalues), 1)) / model.dt if model.dt else eigenvalues.real.max()
    exponents = growth_rate * time_scale * np.cumsum(problem.durations)
    return max(1, int(np.sum(exponents <= _MAX_GROWTH_EXPONENT)))


def _get_input_range(problem: Problem) -> tuple[Array, Array]:
    input_units = _estimate_input_units(problem)
    nominal = problem.nominal_inputs
    low = np.where(np.isfinite(problem.input_low), problem.input_low, nominal - input_units)
    high = np.where(np.isfinite(problem.input_high), problem.input_high, nominal + input_units)
    radius = _MAX_INPUT_UNITS * input_units
    return np.maximum(low, nominal - radius), np.minimum(high, nominal + radius)


def create_line(problem: Problem, end: Array, time_scale: float, midpoint_offset: Array | float = 0.0) -> Trajectory:
    """Return nominal inputs, and states from the start to `end` on a parabola with `midpoint_offset`."""
    fractions = np.linspace(0, 1, problem.ocp.horizon + 1)[:, None]
    states = problem.start + fractions * (end - problem.start) + 4 * fractions * (1 - fractions) * midpoint_offset
    state_names = get_names(problem.model.states)
    columns = problem.model.rotations.normalise_quaternions(dict(zip(state_names, states.T, strict=False)))
    states[:, : len(state_names)] = np.column_stack(list(columns.values()))
    return Trajectory(problem.nominal_inputs, states, time_scale)


def generate_guesses(problem: Problem, scaling: Scaling, free_response: Trajectory, seed: int) -> Iterator[Trajectory]:
    """Yield a line to the goal, the constant start, `free_response`, and then endless random inputs on parabolas."""
    time_scale = free_response.time_scale
    yield create_line(problem, problem.goal, time_scale)
    yield create_line(problem, problem.start, time_scale)
    if (free_response.states != problem.start).any() and _count_stable_stages(problem, time_scale) == len(
        free_response.inputs
    ):
        yield free_response
    random = np.random.default_rng(seed)
    low, high = _get_input_range(problem)
    radii = np.fmax(np.abs(problem.goal - problem.start), np.fmin(problem.state_steps, scaling.state_units))
    while True:
        inputs = random.uniform(low, high)
        # A line through the middle of an obstacle is a saddle point, so every state gets an offset.
        midpoint_offset = radii * random.normal(size=len(problem.start)) / 2
        yield Trajectory(inputs, create_line(problem, problem.goal, time_scale, midpoint_offset).states, time_scale)


def generate_other_turns(problem: Problem) -> Iterator[Trajectory]:
    """Yield lines to the goal with one turn added to or removed from one angle."""
    for index, name in enumerate(get_names(problem.model.states)):
        if name in problem.model.rotations.angles:
            for turn in (-TURN, TURN):
                yield create_line(problem, problem.goal + turn * (np.arange(len(problem.goal)) == index), 1.0)
