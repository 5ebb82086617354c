"""Unsupervised layer-wise pre-training, with restricted Boltzmann machines or denoising autoencoders."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from loopwright.learn.adam import minimise_loss
from loopwright.learn.dense import apply_activation, apply_affine

_LEARNING_RATE = 3e-3
# G. Hinton, "A Practical Guide to Training Restricted Boltzmann Machines" (2010), starts from weights this small.
_INITIAL_RBM_WEIGHT_STD = 0.01
_INPUT_NOISE_STD = 0.1
_EVALUATION_ROW_COUNT = 2000
# (rows, batch count) -> (batches of rows, a seed for each batch).
BatchSampler = Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]


def pretrain_layers(
    kind: str, hidden: list[np.ndarray], activation: str, data: np.ndarray, draw_batches: BatchSampler, step_count: int
) -> list[np.ndarray]:
    """Train each layer on the previous layer's encoding of `data`, which has zero mean and unit variance."""
    trained = []
    for index, matrix in enumerate(hidden):
        layer = BoltzmannMachine(is_gaussian=not index) if kind == "rbm" else Autoencoder(activation)
        outcome = minimise_loss(
            layer.compute_loss,
            layer.create_weights(matrix),
            partial(draw_batches, data),
            partial(layer.compute_error, data=data[:_EVALUATION_ROW_COUNT]),
            step_count=step_count,
            learning_rate=_LEARNING_RATE,
            round_count=5,
        )
        if outcome.interrupt:
            raise outcome.interrupt
        trained.append(np.asarray(outcome.weights[0]))
        data = np.asarray(layer.encode_visible(outcome.weights, data))
    return convert_to_tanh(trained) if (kind, activation) == ("rbm", "tanh") else trained


def convert_to_tanh(matrices: list[np.ndarray]) -> list[np.ndarray]:
    """Return tanh layers that output 2 p - 1 where these logistic layers output p."""
    result = [matrix / 2 for matrix in matrices]
    for matrix in result[1:]:
        matrix[:, :-1] /= 2
        matrix[:, -1] += matrix[:, :-1].sum(axis=1)
    return result


class BoltzmannMachine:
    """A restricted Boltzmann machine with binary hidden units, and visible ones that are binary or Gaussian.

    Its weights are the layer's matrix and the visible units' biases.
    """

    def __init__(self, is_gaussian: bool) -> None:
        self._is_gaussian = is_gaussian

    def create_weights(self, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _INITIAL_RBM_WEIGHT_STD * matrix / matrix.std(), np.zeros(matrix.shape[1] - 1)

    def encode_visible(self, weights: Any, visible: Any) -> Any:
        return jax.nn.sigmoid(apply_affine(weights[0], visible))

    def decode_hidden(self, weights: Any, hidden: Any) -> Any:
        mean = hidden @ weights[0][:, :-1] + weights[1]
        return mean if self._is_gaussian else jax.nn.sigmoid(mean)

    def compute_free_energy(self, weights: Any, visible: Any) -> Any:
        visible_energy = (visible - weights[1]) ** 2 / 2 if self._is_gaussian else -visible * weights[1]
        return visible_energy.sum(axis=-1) - jax.nn.softplus(apply_affine(weights[0], visible)).sum(axis=-1)

    def compute_loss(self, weights: Any, batch: Any) -> jax.Array:
        """Return a loss whose gradient is that of contrastive divergence with one Gibbs step."""
        visible, seed = batch
        hidden = jax.random.bernoulli(jax.random.key(seed), self.encode_visible(weights, visible))
        reconstruction = jax.lax.stop_gradient(self.decode_hidden(weights, hidden))
        return jnp.mean(self.compute_free_energy(weights, visible) - self.compute_free_energy(weights, reconstruction))

    def compute_error(self, weights: Any, data: np.ndarray) -> float:
        return float(jnp.mean((self.decode_hidden(weights, self.encode_visible(weights, data)) - data) ** 2))


class Autoencoder:
    """A denoising autoencoder. Its weights are the layer's matrix and that of a linear decoder."""

    def __init__(self, activation: str) -> None:
        self._activation = activation

    def create_weights(self, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return matrix, np.zeros((matrix.shape[1] - 1, len(matrix) + 1))

    def encode_visible(self, weights: Any, visible: Any) -> Any:
        return apply_activation(self._activation, apply_affine(weights[0], visible))

    def compute_loss(self, weights: Any, batch: Any) -> jax.Array:
        clean, seed = batch
        noisy = clean + _INPUT_NOISE_STD * jax.random.normal(jax.random.key(seed), clean.shape)
        return self._compute_reconstruction_error(weights, noisy, clean)

    def compute_error(self, weights: Any, data: np.ndarray) -> float:
        return float(self._compute_reconstruction_error(weights, data, data))

    def _compute_reconstruction_error(self, weights: Any, noisy: Any, clean: Any) -> jax.Array:
        return jnp.mean((apply_affine(weights[1], self.encode_visible(weights, noisy)) - clean) ** 2)
