"""A fixed-gain observer, which estimates a model's state from past samples.

With a gain that Adam trains together with the weights, it is the encoder of a window's initial state.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from loopwright.identification.equations.algebra import JaxAlgebra
from loopwright.identification.equations.base import Blocks, Candidate, Equations
from loopwright.signals import Array

STATE_LIMIT = 1e4
_RICCATI_ITERATION_COUNT = 200
_LINEARISATION_POINT_COUNT = 64
_WEIGHT_VARIANCE = 0.01
_BIAS_DRIFT_VARIANCE = 1e-3


def run_observer(equations: Equations, blocks: Blocks, gain: Any, x: Any, u: Any, y: Any) -> tuple[Any, Any]:
    """Return the corrected state and the innovation at each sample, starting from the state `x`."""

    def advance_observer(x: jax.Array, sample: tuple) -> tuple:
        u, y = sample
        innovation = y - equations.evaluate_output_equation(JaxAlgebra, blocks, x, u)
        x = jnp.clip(x + gain @ innovation, -STATE_LIMIT, STATE_LIMIT)
        return equations.advance_state(blocks, x, u), (x, innovation)

    return jax.lax.scan(advance_observer, x, (u, y))[1]


@jax.jit
def _observe_segments(equations: Equations, weights: Any, gain: Any, selection: Any, u: Any, y: Any) -> Any:
    blocks = equations.split_weights(weights)
    return jax.vmap(lambda *segment: run_observer(equations, blocks, gain, *segment))(y[:, 0] @ selection.T, u, y)


def observe_segments(
    equations: Equations, weights: Array, gain: Array, selection: Array, u: Array, y: Array
) -> tuple[Array, Array]:
    """`run_observer` on arrays indexed by segment, sample and signal. `selection` maps first outputs to a state."""
    with jax.enable_x64(True):
        states, innovations = _observe_segments(equations, weights, gain, selection, u, y)
    return np.asarray(states), np.asarray(innovations)


@jax.jit
def _compute_jacobians(equations: Equations, weights: Any, states: Any, inputs: Any) -> Any:
    return jax.vmap(jax.jacrev(equations, argnums=(0, 1)), (None, 0, 0))(weights, states, inputs)


def compute_kalman_gain(candidate: Candidate, inputs: Array, outputs: Array) -> Array:
    """Return the steady-state gain of the mean linearisation, with process noise wherever the weights act."""
    x = _sample_points(candidate.estimate.states)
    u = _sample_points(inputs)
    with jax.enable_x64(True):
        jacobians = _compute_jacobians(candidate.equations, candidate.estimate.weights, x, u)
        (weight_jacobians, state_jacobians), (_, output_jacobians) = jax.tree.map(np.nan_to_num, jacobians)
    a = state_jacobians.mean(axis=0)
    c = output_jacobians.mean(axis=0)
    identity = np.eye(len(a))
    weight_jacobians = weight_jacobians[..., candidate.trainable_mask]
    q = np.mean(weight_jacobians @ weight_jacobians.transpose(0, 2, 1), axis=0)
    q *= _WEIGHT_VARIANCE / max(1, weight_jacobians.any(axis=0).sum(axis=1).max())
    # A slow, unmeasured state that no weight affects, such as an unknown bias, is a random walk.
    is_bias = (np.diag(q) == 0) & ~candidate.selection_matrix.any(axis=1) & (np.diag(a) > 0.99)
    q += np.diag(_BIAS_DRIFT_VARIANCE * is_bias)
    # A third difference of white noise has 20 times its variance, and the median of its square is 0.455 times that.
    r = np.diag(np.median(np.diff(outputs, 3, axis=1) ** 2, axis=(0, 1)) / (20 * 0.455) + 1e-14)
    q += 1e-12 * identity + 0.01 * c.T @ r @ c / max(1, (c**2).max()) ** 2
    covariance = identity
    for _ in range(_RICCATI_ITERATION_COUNT):
        gain = np.linalg.lstsq(c @ covariance @ c.T + r, c @ covariance)[0].T
        complement = identity - gain @ c
        covariance = a @ (complement @ covariance @ complement.T + gain @ r @ gain.T) @ a.T + q
    return gain


def _sample_points(values: Array) -> Array:
    points = values.reshape(-1, values.shape[-1])
    return points[np.linspace(0, len(points) - 1, _LINEARISATION_POINT_COUNT).astype(int)]
