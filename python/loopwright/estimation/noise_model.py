"""A family of process noise covariances, indexed by how quickly a filter notices a disturbance.

Disturbances act at the inputs and in each state's equation. Each is sized so that its effect on the sensors equals
their noise after `horizon` steps. That does not depend on the units, and a horizon is a time, whatever the rate.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from loopwright.analysis.operating_point import Matrix, find_reachable, select_typical_value
from loopwright.numerics.linear_algebra import matmul

# The Riccati recursion runs for this many horizons, so that a mode that no sensor sees cannot make it diverge.
_SETTLING_HORIZONS = 256


class LinearSystem(NamedTuple):
    """x[k + 1] = a x + b u and y = c x. Each row of c is divided by the sensor's noise per step."""

    a: Matrix
    b: Matrix
    c: Matrix


class SteadyState(NamedTuple):
    """A Kalman filter's covariance before a measurement update, and the gain of that update."""

    covariance: Matrix
    gain: Matrix


class NoiseComponents(NamedTuple):
    """The inputs' covariance, and the own variances of the states that the inputs reach and of all others."""

    from_inputs: Matrix
    reached: Matrix
    unreached: Matrix

    def combine(self, reached_fraction: float, unreached_fraction: float) -> Matrix:
        return self.from_inputs + np.diag(reached_fraction * self.reached + unreached_fraction * self.unreached)


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """`systems` are linearisations at the operating point, then near it. `gains` scales each state's own noise."""

    systems: Sequence[LinearSystem]
    input_ranges: Matrix
    gains: Matrix

    def compute_observability(self, horizon: int) -> tuple[Matrix, Matrix]:
        """The squared effect on the sensors, over `horizon` steps, of a unit change in each state and each input."""
        gramians = [compute_gramian(system, horizon) for system in self.systems]
        by_state = [gramian.diagonal() for gramian in gramians]
        if len(gramians) > 1:
            by_state = [select_typical_value(by_state)]
        b = self.systems[0].b
        return by_state[0], (b * matmul(gramians[0], b)).sum(axis=0)

    def compute_components(self, horizon: int) -> NoiseComponents:
        state_variance, input_variance = (
            np.divide(1, horizon * effect, np.zeros(len(effect)), where=effect > 0)
            for effect in self.compute_observability(horizon)
        )
        # Averaged over the horizon, a disturbance is no larger than its input's range.
        input_variance = np.minimum(input_variance, horizon * np.square(self.input_ranges))
        a, b, _ = self.systems[0]
        from_inputs = matmul(b * input_variance, b.T)
        is_reached = find_reachable(a, (b * input_variance).any(axis=1))
        own_variance = state_variance * np.square(self.gains)
        return NoiseComponents(from_inputs, own_variance * is_reached, own_variance * ~is_reached)


def compute_gramian(system: LinearSystem, horizon: int) -> Matrix:
    """The observability Gramian over `horizon` steps, by repeated squaring."""
    total = np.zeros_like(system.a)
    block = matmul(system.c.T, system.c)
    transition = system.a
    while True:
        if horizon & 1:
            total = block + matmul(transition.T, total, transition)
        horizon >>= 1
        if not horizon:
            return total
        block = block + matmul(transition.T, block, transition)
        transition = matmul(transition, transition)


def solve_steady_state(system: LinearSystem, process_covariance: Matrix, horizon: int) -> SteadyState:
    """By the doubling algorithm. The result depends on the CPU in its last bits, so round what goes into the C."""
    scale = np.sqrt(process_covariance.diagonal())
    scale[scale == 0] = 1
    c = system.c * scale
    transition = (system.a * scale / scale[:, None]).T
    information = c.T @ c
    covariance = process_covariance / np.outer(scale, scale)
    identity = np.eye(len(scale))
    for _ in range((_SETTLING_HORIZONS * horizon).bit_length()):
        solved = np.linalg.solve(identity + information @ covariance, np.hstack([transition, information]))
        solved_transition, solved_information = np.hsplit(solved, 2)
        change = transition.T @ covariance @ solved_transition
        covariance = covariance + (change + change.T) / 2
        information = information + transition @ solved_information @ transition.T
        transition = transition @ solved_transition
        if (change.diagonal() <= 1e-12 * covariance.diagonal()).all():
            break
    gain = np.linalg.solve(c @ covariance @ c.T + np.eye(len(c)), c @ covariance).T
    return SteadyState(covariance * np.outer(scale, scale), gain * scale[:, None])
