"""Levenberg-Marquardt on the multi-step simulation error, for any structure.

Each segment of data is simulated in windows. Each window has its own initial state, which is optimised with the
weights and eliminated from each step by a Schur complement.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from loopwright.identification.dataset import Mask
from loopwright.identification.equations.base import Equations, Estimate
from loopwright.identification.equations.observer import STATE_LIMIT
from loopwright.signals import Array

_MIN_VARIANCE = 1e-10
_PRIOR_SAMPLE_COUNT = 2.0
# Correlated errors hold far less information than their number suggests, so they need more weight decay.
_CORRELATED_ERROR_DECAY = 0.01
_MAX_REJECTED_STEPS = 10
# From this many segments, a matrix product repays its call overhead and is five times as fast.
_MIN_MATMUL_SEGMENT_COUNT = 8
# The 90th percentile of the absolute value of a standard normal variable.
_NORMAL_PERCENTILE_90 = 1.645


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Arrays are indexed by segment, sample and signal. `mask` selects the samples that enter the cost.

    The cost is the sum over outputs of log(mean Huber loss), which weights each by its own noise, plus
    decay * s^2 log(1 + (weight / s)^2) for each weight, where s is `regularisation_scale` and decay is proportional to
    `decay_factors`. That penalty suppresses most weights, but lets a necessary one grow far beyond s.
    """

    equations: Equations
    inputs: Array
    outputs: Array
    mask: Mask
    trainable_mask: Mask
    decay_factors: Array
    huber: float | None
    are_starts_fixed: bool = False
    regularisation_scale: float = 1.0

    @property
    def iteration_cost(self) -> float:
        """The approximate duration of one iteration on a desktop computer, in seconds."""
        nx = self.equations.state_count
        ny = self.equations.output_count
        sensitivity_cost = (nx + ny) * (len(self.trainable_mask) + nx) * (40 + nx)
        hessian_cost = ny * int(self.trainable_mask.sum()) ** 2 / 8
        return 0.01 + 2.5e-10 * self.mask.size * (sensitivity_cost + hessian_cost)


def compute_huber_loss(error: Any, threshold: Any, numpy: Any = np) -> Any:
    """Return the squared error, continued linearly beyond `threshold`."""
    clipped = numpy.minimum(abs(error), threshold)
    return clipped * (2 * abs(error) - clipped)


def compute_huber_threshold(errors: Array, deviation_count: float | None) -> Array:
    """Return `deviation_count` standard deviations of each column, estimated robustly against 10% of outliers."""
    return (deviation_count or np.inf) * (np.percentile(np.abs(errors), 90, axis=0) / _NORMAL_PERCENTILE_90 + 1e-6)


@jax.jit
def _simulate_windows(
    equations: Equations, weights: Array, starts: Array, inputs: Array, is_start: Mask
) -> tuple[jax.Array, jax.Array]:
    def advance_state(state: jax.Array, sample: tuple) -> tuple:
        start, u, is_window_start = sample
        state = jnp.where(is_window_start, start, state)
        next_state, y = equations(jnp.asarray(weights), state, u)
        return jnp.clip(next_state, -STATE_LIMIT, STATE_LIMIT), (state, y)

    return jax.vmap(lambda x, u: jax.lax.scan(advance_state, x[0], (x, u, is_start))[1])(starts, inputs)


@jax.jit
def _compute_sensitivities(
    equations: Equations, weights: Array, states: Array, inputs: Array, is_start: Mask
) -> jax.Array:
    """Return the outputs' Jacobian by the weights and then by the window's initial state, by sample and segment."""
    segment_count, length, nx = states.shape
    initial_sensitivity = jnp.eye(nx, len(weights) + nx, len(weights))
    compute_jacobians = jax.jacrev(lambda x, w, u: jnp.concatenate(equations(w, x, u)), argnums=(0, 1))

    def advance_sample(sensitivity: jax.Array, sample: tuple) -> tuple:
        state_jacobian, weight_jacobian, is_window_start = sample
        sensitivity = jnp.where(is_window_start, initial_sensitivity, sensitivity)
        if segment_count >= _MIN_MATMUL_SEGMENT_COUNT:
            product = state_jacobian @ sensitivity
        else:
            product = (state_jacobian[..., None] * sensitivity[:, None]).sum(axis=2)
        product += jnp.pad(weight_jacobian, ((0, 0), (0, 0), (0, nx)))
        return product[:, :nx], product[:, nx:]

    # The Jacobians of different samples are independent. Vectorising them over a chunk keeps few segments fast.
    def advance_chunk(sensitivity: jax.Array, chunk: tuple) -> tuple:
        x, u, is_window_start = chunk
        jacobians = jax.vmap(jax.vmap(lambda x, u: compute_jacobians(x, weights, u)))(x, u)
        return jax.lax.scan(advance_sample, sensitivity, (*jacobians, is_window_start))

    chunk_length = math.gcd(length, 2 ** max(0, 7 - segment_count.bit_length()))
    samples = (states.swapaxes(0, 1), inputs.swapaxes(0, 1), is_start)
    chunks = tuple(values.reshape(-1, chunk_length, *values.shape[1:]) for values in samples)
    carry = jnp.broadcast_to(initial_sensitivity, (segment_count, *initial_sensitivity.shape))
    sensitivities: jax.Array = jax.lax.scan(advance_chunk, carry, chunks)[1]
    return sensitivities.reshape(length, *sensitivities.shape[2:])


@dataclass(frozen=True)
class _Iterate:
    estimate: Estimate
    errors: Array
    threshold: Array
    variance: Array
    cost: float


def iterate_levenberg_marquardt(problem: Problem, estimate: Estimate, window: int) -> Iterator[tuple[Estimate, float]]:
    """Yield `estimate` and each accepted iterate, with their costs. `window` divides the length of the segments."""
    is_start = np.arange(problem.inputs.shape[1]) % window == 0
    estimate, errors = _compute_errors(problem, estimate, is_start)
    autocovariance = (errors[:, 1:] * errors[:, :-1]).sum(axis=(0, 1))
    correlation = np.mean(autocovariance / ((errors**2).sum(axis=(0, 1)) + 1e-300))
    decay = problem.decay_factors * (
        _PRIOR_SAMPLE_COUNT / problem.mask.sum() + _CORRELATED_ERROR_DECAY * correlation**2
    )
    damping = 1.0
    while True:
        threshold = compute_huber_threshold(errors[problem.mask], problem.huber)
        current = _evaluate_cost(problem, estimate, errors, threshold, decay)
        if not np.isfinite(current.cost):
            return
        yield current.estimate, current.cost
        solve_step = _linearise_problem(problem, current, is_start, window, decay)
        for rejection_count in range(_MAX_REJECTED_STEPS):
            try:
                estimate, errors = _compute_errors(problem, solve_step(damping), is_start)
                if _evaluate_cost(problem, estimate, errors, threshold, decay).cost < current.cost:
                    break
            except LinAlgError:
                pass
            damping *= 3 * (rejection_count + 1)
        else:
            return
        damping = max(damping / (1.5 if rejection_count else 4), 1e-9)


def simulate_segments(
    equations: Equations, estimate: Estimate, inputs: Array, is_start: Mask | None = None
) -> tuple[Array, Array]:
    """Return the states and outputs. The state is taken from `estimate` at the first sample and where `is_start`."""
    if is_start is None:
        is_start = np.zeros(inputs.shape[1], dtype=bool)
    with jax.enable_x64(True):
        states, outputs = _simulate_windows(equations, estimate.weights, estimate.states, inputs, is_start)
    return np.asarray(states), np.asarray(outputs)


def _compute_errors(problem: Problem, estimate: Estimate, is_start: Mask) -> tuple[Estimate, Array]:
    """Return `estimate` with its simulated states, and the masked output errors."""
    states, outputs = simulate_segments(problem.equations, estimate, problem.inputs, is_start)
    return Estimate(estimate.weights, states), np.where(problem.mask[..., None], outputs - problem.outputs, 0)


def _evaluate_cost(problem: Problem, estimate: Estimate, errors: Array, threshold: Array, decay: Array) -> _Iterate:
    variance = compute_huber_loss(errors, threshold).sum(axis=(0, 1)) / problem.mask.sum() + _MIN_VARIANCE
    scale = problem.regularisation_scale
    cost = np.log(variance).sum() + scale**2 * decay @ np.log1p((estimate.weights / scale) ** 2)
    return _Iterate(estimate, errors, threshold, variance, float(cost))


def _linearise_problem(
    problem: Problem, iterate: _Iterate, is_start: Mask, window: int, decay: Array
) -> Callable[[float], Estimate]:
    """Return the function from a damping to the estimate after a damped Gauss-Newton step."""
    weights = iterate.estimate.weights
    states = iterate.estimate.states
    trainable = np.flatnonzero(problem.trainable_mask)
    segment_count, _, nx = states.shape
    with jax.enable_x64(True):
        sensitivities = np.asarray(_compute_sensitivities(problem.equations, weights, states, problem.inputs, is_start))
    # With these weights, least squares has the gradient of the Huber loss.
    huber_weights = problem.mask[..., None] / np.maximum(1, np.abs(iterate.errors) / iterate.threshold)
    row_scale = np.sqrt(huber_weights / (iterate.variance * problem.mask.sum()))
    columns = np.concatenate([trainable, len(weights) + np.arange(nx)])
    penalty_curvature = (decay / (1 + (weights / problem.regularisation_scale) ** 2))[trainable]
    hessian = np.diag(penalty_curvature)
    gradient = penalty_curvature * weights[trainable]
    start_rows = []
    start_gradients = []
    for segment in range(segment_count):
        jacobian = np.take(sensitivities[:, segment], columns, axis=-1)
        jacobian *= row_scale[segment, ..., None]
        jacobian = jacobian.reshape(-1, window * row_scale.shape[-1], len(columns))
        residuals = (iterate.errors[segment] * row_scale[segment]).reshape(len(jacobian), -1, 1)
        flat_jacobian = jacobian.reshape(-1, len(columns))
        hessian += (flat_jacobian.T @ flat_jacobian)[:-nx, :-nx]
        gradient += (residuals.ravel() @ flat_jacobian)[:-nx]
        transposed_start_jacobian = jacobian[..., -nx:].transpose(0, 2, 1)
        start_rows.append(transposed_start_jacobian @ jacobian)
        start_gradients.append(transposed_start_jacobian @ residuals)
    coupling, start_hessians = np.split(np.concatenate(start_rows), [len(trainable)], axis=-1)
    right_hand_sides = np.concatenate([coupling, np.concatenate(start_gradients)], axis=-1)

    def solve_step(damping: float) -> Estimate:
        damped_start_hessians = start_hessians + (damping / len(start_hessians) + 1e-9) * np.eye(nx)
        eliminated = np.linalg.solve(damped_start_hessians, right_hand_sides) * (not problem.are_starts_fixed)
        correction = coupling.reshape(-1, len(trainable)).T @ eliminated.reshape(-1, len(trainable) + 1)
        factor = cho_factor(hessian - correction[:, :-1] + damping * np.eye(len(trainable)), check_finite=False)
        weight_step = cho_solve(factor, gradient - correction[:, -1], check_finite=False)
        start_steps = eliminated[..., -1] - eliminated[..., :-1] @ weight_step
        estimate = Estimate(weights.copy(), states.copy())
        estimate.weights[trainable] -= weight_step
        estimate.states[:, ::window] -= start_steps.reshape(segment_count, -1, nx)
        return estimate

    return solve_step
