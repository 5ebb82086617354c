"""Offsets and units that make the NLP's variables, constraints and cost about 1, whatever the model's units."""

from dataclasses import dataclass

import numpy as np

from loopwright.planner.problem import Problem, Trajectory
from loopwright.signals import Array

# Rounding in a signal must stay below the solver's tolerance in that signal's unit.
_MIN_UNIT_PER_OFFSET = 1e-6
# A signal that hardly moves keeps this fraction of its first unit, relative to the signal that moves most.
_MIN_RELATIVE_UNIT = 1e-2
# A plan at rest has no range, so its units stop shrinking at this fraction of the first ones.
_MIN_MOTION_RATIO = 1e-3
_MIN_COST_RATIO = 1e-4
_PERTURBATION = 0.3
# The size of the scaled cost, which must outweigh IPOPT's barrier terms.
_SCALED_COST = 10.0


@dataclass(frozen=True, eq=False)
class Scaling:
    """A physical value is its offset plus its unit times the NLP's. The states' offset is the start."""

    state_units: Array
    input_offsets: Array
    input_units: Array
    constraint_offsets: Array
    constraint_units: Array
    cost_unit: float

    def compute_mismatch(self, other: "Scaling") -> float:
        """Return the largest factor between one of these units and the `other` one."""
        units = np.r_[self.state_units, self.input_units, self.cost_unit]
        other_units = np.r_[other.state_units, other.input_units, other.cost_unit]
        return float(np.maximum(units / other_units, other_units / units).max())


def create_scaling(
    problem: Problem, trajectory: Trajectory, state_units: Array, input_units: Array, cost: float = np.inf
) -> Scaling:
    """Derive the units of the constraints and the cost from their sensitivity along `trajectory`.

    The `cost` of a solution replaces a larger sensitivity, which a heavy weight on a small error would give.
    """
    input_offsets = problem.nominal_inputs.mean(axis=0)
    state_units = np.maximum(state_units, _MIN_UNIT_PER_OFFSET * np.abs(problem.start))
    input_units = np.maximum(input_units, _MIN_UNIT_PER_OFFSET * np.abs(input_offsets))
    random = np.random.default_rng(0)
    perturbed = Trajectory(
        trajectory.inputs + _PERTURBATION * input_units * random.normal(size=trajectory.inputs.shape),
        trajectory.states + _PERTURBATION * state_units * random.normal(size=trajectory.states.shape),
        trajectory.time_scale,
    )
    _, values = problem.evaluate_stages(trajectory)
    _, perturbed_values = problem.evaluate_stages(perturbed)
    constraint_units = _compute_finite_mean(np.abs(perturbed_values - values)) / _PERTURBATION
    constraint_units = np.where(constraint_units > 0, constraint_units, problem.constraint_sizes)
    constraint_offsets = _compute_finite_mean(values)
    constraint_units = np.maximum(constraint_units, _MIN_UNIT_PER_OFFSET * np.abs(constraint_offsets))

    cost_changes = np.abs(problem.compute_stage_costs(perturbed) - problem.compute_stage_costs(trajectory))
    sensitivity = float(_compute_finite_mean(cost_changes)) * len(cost_changes) / _PERTURBATION
    sensitivity += problem.time_cost * trajectory.time_scale
    cost_size = min(sensitivity, max(abs(cost), _MIN_COST_RATIO * sensitivity))
    cost_size = cost_size or float(np.max(problem.default_penalties * constraint_units, initial=0)) or 1.0
    return Scaling(
        state_units, input_offsets, input_units, constraint_offsets, constraint_units, cost_size / _SCALED_COST
    )


def fit_scaling(problem: Problem, trajectory: Trajectory, first: Scaling) -> Scaling:
    """Return the scaling by the ranges of a solution, where `first` is the estimate from before any solution."""
    distance_ratio = float(np.max(np.abs(problem.goal - problem.start) / first.state_units))
    min_ratio = min(distance_ratio or 1.0, _MIN_MOTION_RATIO)
    state_ranges = np.ptp(trajectory.states, axis=0)
    input_ranges = np.abs(trajectory.inputs - first.input_offsets).max(axis=0)
    state_units = _limit_units(state_ranges, first.state_units, min_ratio)
    input_units = _limit_units(input_ranges, first.input_units, min_ratio)
    return create_scaling(problem, trajectory, state_units, input_units, problem.compute_cost(trajectory))


def _limit_units(ranges: Array, first_units: Array, min_ratio: float) -> Array:
    motion_ratio = np.clip(np.max(ranges / first_units), min_ratio, 1)
    return np.asarray(np.maximum(ranges, _MIN_RELATIVE_UNIT * motion_ratio * first_units))


def _compute_finite_mean(values: Array) -> Array:
    """The mean over the stages that have a finite value, or zero."""
    is_finite = np.isfinite(values)
    return np.asarray(np.where(is_finite, values, 0).sum(axis=0) / np.maximum(is_finite.sum(axis=0), 1))
