"""Algebraic Riccati equations by the structure-preserving doubling algorithm, with the same bits on every CPU.

`weight` is the symmetric matrix [[Q, S], [S', R]] on (state, input). Both solvers return the solution P and the gain K
of input = -K @ state, and raise numpy.linalg.LinAlgError if there is no stabilising solution. A mode on the stability
boundary that has no cost is left uncontrolled.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from loopwright.numerics.linear_algebra import invert, matmul, pseudo_invert, round_significand, solve
from loopwright.signals import Array

_MAX_DOUBLINGS = 56  # a horizon of 2**56 steps, beyond which rounding decides whether a mode decays
_MAX_NEWTON_STEPS = 40
_MIN_TOLERANCE = 1e-14
_MAX_TOLERANCE = 1e-6
_MAX_RESIDUAL = 1e-3
_STABILITY_TOLERANCE = 1e-9
_MAX_CONDITION = 1e12


class _Iterate(NamedTuple):
    cost: Array
    gain: Array
    error: float


def solve_discrete_riccati(a: Array, b: Array, weight: Array) -> tuple[Array, Array]:
    """The regulator of x[k + 1] = a x[k] + b u[k]. For a Kalman filter, pass the transposed A and C."""
    weight = _symmetrise(weight)
    # Doubling ignores an unstable mode that has no cost. Newton's method keeps a stabilising solution stabilising.
    regularised = weight + np.eye(len(weight)) * (weight.diagonal().max() or 1)
    best = None
    for initial_weight in (weight, regularised):
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            for iterate in _iterate_newton(_solve_by_doubling(a, b, initial_weight), a, b, weight):
                if best is None or iterate.error < best.error:
                    best = iterate
        if best and best.error <= _MAX_TOLERANCE:
            break
    if best is None or best.error > _MAX_RESIDUAL:
        raise np.linalg.LinAlgError("The Riccati equation has no stabilising solution.")
    return best.cost, best.gain


def solve_continuous_riccati(a: Array, b: Array, weight: Array) -> tuple[Array, Array]:
    """The regulator of dx/dt = a x + b u. The implicit midpoint rule gives a discrete problem with the same P."""
    size = len(a)
    cross = weight[size:, :size]
    input_inverse = invert(weight[size:, size:])
    decoupled = a - b @ input_inverse @ cross
    state_weight = weight[:size, :size] - cross.T @ input_inverse @ cross
    hamiltonian = np.block([[decoupled, -b @ input_inverse @ b.T], [-state_weight, -decoupled.T]])
    fastest_rate = max(np.abs(np.linalg.eigvals(matrix)).max() for matrix in (a, hamiltonian))
    half_step = 0.25 / (float(round_significand(fastest_rate, 1)) or 1)

    midpoint = solve(np.eye(size) - half_step * a, np.hstack([np.eye(size), half_step * b]))
    variables = np.vstack([midpoint, np.eye(len(weight))[size:]])
    discrete_weight = 2 * half_step * matmul(variables.T, weight, variables)
    cost, _ = solve_discrete_riccati(2 * midpoint[:, :size] - np.eye(size), 2 * midpoint[:, size:], discrete_weight)
    return cost, matmul(input_inverse, matmul(b.T, cost) + cross)


def _compute_hessian(cost: Array, a: Array, b: Array, weight: Array) -> tuple[Array, Array, Array]:
    """The blocks (state, state), (input, state) and (input, input) of one stage's weight plus the next one's `cost`."""
    size = len(a)
    dynamics = np.hstack([a, b])
    hessian = weight + matmul(dynamics.T, cost, dynamics)
    return hessian[:size, :size], hessian[size:, :size], hessian[size:, size:]


def _find_initial_cost(a: Array, b: Array, weight: Array) -> Array:
    """The cost of the shortest horizon over which every input has a cost. It is zero if R is invertible."""
    cost = np.zeros_like(a)
    for _ in range(len(a) + 1):
        state_block, cross, input_block = _compute_hessian(cost, a, b, weight)
        if _is_invertible(input_block):
            break
        cost = state_block - matmul(cross.T, pseudo_invert(input_block), cross)
    return cost


def _is_invertible(symmetric: Array) -> bool:
    scale = np.sqrt(np.abs(symmetric.diagonal()))
    return bool(scale.all() and np.linalg.cond(symmetric / np.outer(scale, scale)) < _MAX_CONDITION)


def _close_loop(cost: Array, a: Array, b: Array, weight: Array) -> tuple[Array, Array, Array, Array]:
    """The gain for `cost`, its closed loop, the inputs' Gramian over one step, and the Riccati equation's residual."""
    _, cross, input_block = _compute_hessian(cost, a, b, weight)
    if not _is_invertible(input_block):
        raise np.linalg.LinAlgError("A combination of the inputs has no cost.")
    gain, sensitivity = np.hsplit(solve(input_block, np.hstack([cross, b.T])), 2)
    transition = a - matmul(b, gain)
    variables = np.vstack([np.eye(len(a)), -gain])
    residual = matmul(variables.T, weight, variables) + matmul(transition.T, cost, transition) - cost
    return gain, transition, matmul(b, sensitivity), _symmetrise(residual)


def _solve_by_doubling(a: Array, b: Array, weight: Array) -> Array:
    cost = _find_initial_cost(a, b, weight)
    _, transition, gramian, residual = _close_loop(cost, a, b, weight)
    return _double_horizon(cost, transition, gramian, residual)


def _iterate_newton(cost: Array, a: Array, b: Array, weight: Array) -> Iterator[_Iterate]:
    """Newton's iterates from `cost`, as long as they are stabilising."""
    min_scale = _MIN_TOLERANCE * np.abs(cost.diagonal()) + np.finfo(float).tiny
    for _ in range(_MAX_NEWTON_STEPS):
        gain, transition, gramian, residual = _close_loop(cost, a, b, weight)
        if np.abs(np.linalg.eigvals(transition)).max() > 1 + _STABILITY_TOLERANCE:
            return
        # An entry that is zero by cancellation is measured against its terms.
        terms = weight.diagonal()[: len(a)] + matmul(np.abs(a.T), np.abs(cost), np.abs(a)).diagonal()
        error = (np.abs(residual.diagonal()) / (np.abs(cost.diagonal()) + _MAX_TOLERANCE * terms + min_scale)).max()
        yield _Iterate(cost, gain, error)
        if error <= _MIN_TOLERANCE:
            return
        cost = _double_horizon(cost, transition, np.zeros_like(gramian), residual)


def _double_horizon(terminal_cost: Array, transition: Array, gramian: Array, correction: Array) -> Array:
    """The limit of the Riccati recursion from `terminal_cost`, or with a zero `gramian` of the Lyapunov recursion."""
    for doubling_count in range(_MAX_DOUBLINGS):
        solved = solve(np.eye(len(gramian)) + matmul(gramian, correction), np.hstack([transition, gramian]))
        solved_transition, solved_gramian = np.hsplit(solved, 2)
        change = matmul(transition.T, correction, solved_transition)
        gramian = _symmetrise(gramian + matmul(transition, solved_gramian, transition.T))
        transition = matmul(transition, solved_transition)
        correction = _symmetrise(correction + change)
        cost = _symmetrise(terminal_cost + correction)
        if not np.isfinite(cost).all():
            break
        # Along a mode on the stability boundary, rounding errors add up over the horizon.
        tolerance = min(_MIN_TOLERANCE * 2**doubling_count, _MAX_TOLERANCE)
        scale = np.abs(cost.diagonal()) + np.abs(terminal_cost.diagonal())
        if (np.abs(change.diagonal()) <= tolerance * scale).all():
            return cost
    raise np.linalg.LinAlgError("The Riccati recursion diverges.")


def _symmetrise(matrix: Array) -> Array:
    return (matrix + matrix.T) / 2
