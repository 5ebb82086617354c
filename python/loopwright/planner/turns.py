"""Guesses that reach the same terminal angles and attitudes after other numbers of turns."""

from dataclasses import replace

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from loopwright.model.rotations import TURN, compute_relative_quaternion, multiply_quaternions
from loopwright.planner.problem import Problem, Trajectory
from loopwright.signals import Array, get_names


class TerminalRotations:
    """The angle and quaternion states that a terminal constraint depends on.

    `groups` has the state indices of each, and `is_dependent` marks those constraints among the Ocp's limits.
    """

    def __init__(self, problem: Problem) -> None:
        ocp = problem.ocp
        state_names = get_names(problem.model.states)
        rotations = problem.model.rotations.select(state_names)
        self.groups: list[list[int]] = []
        self.is_dependent: NDArray[np.bool_] = np.zeros(len(ocp.path_constraints), dtype=bool)
        for group in (*((name,) for name in rotations.angles), *rotations.quaternions):
            indices = [state_names.index(name) for name in group]
            is_dependent = [
                limit.first_stage == ocp.horizon and ca.depends_on(limit.value, ocp.x[indices])
                for limit in ocp.path_constraints
            ]
            if any(is_dependent):
                self.groups.append(indices)
                self.is_dependent |= is_dependent
        self._angle_indices = [indices[0] for indices in self.groups if len(indices) == 1]

    def round_final_angles(self, trajectory: Trajectory, goal: Array) -> Trajectory:
        """Return `trajectory` with each terminal angle ending at the nearest equivalent of its value in `goal`."""
        for index in self._angle_indices:
            turn_count = (goal[index] - trajectory.states[-1, index]) / TURN
            trajectory = add_turns(trajectory, [index], turn_count - round(turn_count))
        return trajectory

    def has_same_turns(self, trajectory: Trajectory, other: Trajectory) -> bool:
        """Whether the final angles, and the quaternions at every stage, are less than half a turn apart."""
        differences = (trajectory.states[-1] - other.states[-1])[self._angle_indices]
        products = trajectory.states * other.states
        cosines = [products[:, indices].sum(axis=1) for indices in self.groups if len(indices) > 1]
        return bool((np.abs(differences) < TURN / 2).all() and (np.array(cosines) > 0).all())

    def compute_final_bounds(self, guess: Trajectory) -> tuple[Array, Array]:
        """Return bounds on the final state that keep each terminal angle within the turn of `guess`."""
        radii = np.full(guess.states.shape[1], np.inf)
        radii[self._angle_indices] = TURN / 2
        return guess.states[-1] - radii, guess.states[-1] + radii


def add_turns(trajectory: Trajectory, indices: list[int], turn_count: float) -> Trajectory:
    """Spread `turn_count` turns over the stages. A quaternion turns about its main axis, so each turn negates it."""
    angles = np.linspace(0, turn_count * TURN, len(trajectory.states))
    states = trajectory.states.copy()
    if len(indices) == 1:
        states[:, indices[0]] += angles
    else:
        quaternions = states[:, indices].T
        axis = _find_main_axis(quaternions)
        rotations = np.vstack([np.cos(angles / 2), np.outer(axis, np.sin(angles / 2))])
        states[:, indices] = np.column_stack(multiply_quaternions(quaternions, rotations))
    return replace(trajectory, states=states)


def _find_main_axis(quaternions: Array) -> Array:
    """Return the body axis that a (4, N) series turns about most, in the direction of its net rotation."""
    increments = np.array(compute_relative_quaternion(quaternions[:, 1:], quaternions[:, :-1])[1:])
    axis = np.linalg.eigh(increments @ increments.T).eigenvectors[:, -1]
    return np.asarray(axis if (axis @ increments).sum() >= 0 else -axis)
