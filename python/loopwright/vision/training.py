"""The JAX part of `fit_pictures`: Adam with batch normalisation, which is then folded into the weights."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from loopwright.errors import DataError
from loopwright.learn import dense
from loopwright.learn.adam import minimise_loss
from loopwright.learn.convolutional import Encoder
from loopwright.learn.recurrent import run_gru
from loopwright.nn.image_network import WHITE_LEVEL
from loopwright.nn.layers import BaseLayer, Filters, Layer, Recurrent, Scaling, Softmax
from loopwright.progress import Progress

BATCH_SIZE = 64
_MIN_SEGMENTS_PER_BATCH = 8
_LEARNING_RATE = 0.01
_WEIGHT_DECAY = 0.05
# The loss is linear in errors beyond this fraction of a value's standard deviation.
_HUBER_THRESHOLD = 0.1
_MAX_BYTES_PER_ROUND = 2**26
_CALIBRATION_IMAGE_COUNT = 1000
_MAX_EVALUATION_PIXELS = 2**21
# (matrix, layer input) -> pre-activation.
AffineFunction = Callable[[Any, Any], Any]


class Trainer:
    """`targets` has a column for each class and then for each value, with NaN for a missing value."""

    def __init__(
        self,
        images: np.ndarray,
        targets: np.ndarray,
        class_count: int,
        filters: tuple[Filters, ...],
        dense_size: int,
        memory_size: int,
    ) -> None:
        self._images = images
        self._class_count = class_count
        self._dense_size = dense_size
        self._memory_size = memory_size
        self._encoder = Encoder(images.shape[1:], filters)
        sample = images[:: math.ceil(len(images) / _CALIBRATION_IMAGE_COUNT)] / WHITE_LEVEL
        self._pixel_mean = np.float32(sample.mean())
        self._pixel_std = np.float32(max(sample.std(), 1 / WHITE_LEVEL))
        self._target_mean = np.nanmean(targets, axis=0)
        self._target_std = np.maximum(np.nanstd(targets, axis=0), 1e-30)
        self._target_mean[:class_count] = 0
        self._target_std[:class_count] = 1
        self._targets = np.asarray((targets - self._target_mean) / self._target_std, dtype=np.float32)

    def train_layers(
        self, training_rows: np.ndarray, held_out_rows: np.ndarray, step_count: int, random: np.random.Generator
    ) -> tuple[list[BaseLayer], KeyboardInterrupt | None]:
        """Return the best layers, and the interrupt that ended training early, if any.

        Each row of `training_rows` and `held_out_rows` has the image indices of one segment of a sequence.
        """
        segment_length = training_rows.shape[1]
        segment_count = max(BATCH_SIZE // segment_length, _MIN_SEGMENTS_PER_BATCH)
        initial_weights = self._create_weights(random)
        max_image_count = max(_MAX_EVALUATION_PIXELS // self._images[0].size, segment_length)
        calibration_rows = random.choice(training_rows.ravel(), min(_CALIBRATION_IMAGE_COUNT, max_image_count))
        calibration_images = self._images[calibration_rows]
        held_out_batch = self._select_batch(held_out_rows[: max_image_count // segment_length])
        fold_normalisation = jax.jit(self._fold_normalisation)
        evaluate_loss = jax.jit(partial(self._compute_loss, dense.apply_affine))
        total_bytes = step_count * segment_count * self._images[training_rows[0]].size

        def draw_batches(batch_count: int) -> tuple[np.ndarray, np.ndarray]:
            indices = random.integers(len(training_rows), size=(batch_count, segment_count))
            return self._select_batch(training_rows[indices])

        with Progress("Training", step_count) as progress:
            outcome = minimise_loss(
                partial(self._compute_loss, lambda matrix, value: _apply_batch_normalisation(matrix, value)[0]),
                initial_weights,
                draw_batches,
                lambda weights: evaluate_loss(fold_normalisation(weights, calibration_images), held_out_batch),
                step_count=step_count,
                learning_rate=_LEARNING_RATE,
                round_count=max(20, total_bytes // _MAX_BYTES_PER_ROUND),
                weight_decay=_WEIGHT_DECAY,
                report_progress=lambda fraction: progress.show(math.ceil(fraction * step_count)),
            )
        if outcome.error == math.inf:
            raise outcome.interrupt or DataError("Training diverged. Try another seed.")
        weights = jax.tree.map(np.asarray, fold_normalisation(outcome.weights, calibration_images))
        return self._create_layers(weights), outcome.interrupt

    def _create_weights(self, random: np.random.Generator) -> dict[str, Any]:
        hidden = self._encoder.first_layers(random)
        hidden += dense.initialise_matrices([self._encoder.size, self._dense_size], "relu", random)
        gates = []
        for input_size in (self._dense_size, self._memory_size) if self._memory_size else ():
            gates += dense.initialise_matrices([input_size, 3 * self._memory_size], "tanh", random)
        sizes = [self._memory_size or self._dense_size, len(self._target_mean)]
        return {"hidden": hidden, "gates": gates, "output": 0.1 * dense.initialise_matrices(sizes, "linear", random)[0]}

    def _select_batch(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._images[rows], self._targets[rows]

    def _compute_features(self, apply_affine: AffineFunction, matrices: list[Any], images: Any) -> Any:
        scaled_images = (images / WHITE_LEVEL - self._pixel_mean) / self._pixel_std
        value = self._encoder.forward(matrices[:-1], scaled_images, apply_affine)
        return jax.nn.relu(apply_affine(matrices[-1], value))

    def _fold_normalisation(self, weights: dict[str, Any], images: Any) -> dict[str, Any]:
        """Return weights that include batch normalisation with the statistics of `images`."""
        folded_matrices = []

        def apply_affine(matrix: Any, value: Any) -> Any:
            result, folded_matrix = _apply_batch_normalisation(matrix, value)
            folded_matrices.append(folded_matrix)
            return result

        self._compute_features(apply_affine, weights["hidden"], images)
        return weights | {"hidden": folded_matrices}

    def _compute_loss(self, apply_affine: AffineFunction, weights: dict[str, Any], batch: tuple[Any, Any]) -> jax.Array:
        images, targets = batch
        class_count = self._class_count
        features = self._compute_features(apply_affine, weights["hidden"], images)
        if self._memory_size:
            features = run_gru(weights["gates"], features)
        outputs = dense.apply_affine(weights["output"], features)
        errors = jnp.where(jnp.isnan(targets), 0, outputs - jnp.nan_to_num(targets))[..., class_count:]
        value_count = max(errors.shape[-1], 1)
        loss = optax.huber_loss(errors, delta=_HUBER_THRESHOLD).sum(axis=-1) / _HUBER_THRESHOLD / value_count
        if class_count:
            loss += optax.softmax_cross_entropy(outputs[..., :class_count], targets[..., :class_count])
        return jnp.mean(loss)

    def _create_layers(self, weights: dict[str, Any]) -> list[BaseLayer]:
        *convolutions, hidden = weights["hidden"]
        scale = np.full(self._encoder.shape[2], 1 / self._pixel_std)
        layers: list[BaseLayer] = [Scaling(scale, -self._pixel_mean * scale), *self._encoder.layers(convolutions)]
        layers.append(Layer(hidden[:, :-1], hidden[:, -1], "relu"))
        if self._memory_size:
            input_gates, memory_gates = weights["gates"]
            biases = np.r_[input_gates[:, -1], memory_gates[:, -1]]
            layers.append(Recurrent(input_gates[:, :-1], memory_gates[:, :-1], biases))
        (output,) = dense.fold_normalisation([weights["output"]], (0, 1), (self._target_mean, self._target_std))
        output = output.astype(np.float32)
        layers.append(Layer(output[:, :-1], output[:, -1], "linear"))
        if self._class_count:
            layers.append(Softmax(self._class_count))
        return layers


def _apply_batch_normalisation(matrix: Any, value: Any) -> tuple[Any, Any]:
    """Return a layer's normalised result, and the matrix that gives that result on this batch without normalisation."""
    sums = value.reshape(-1, value.shape[-1]) @ matrix[:, :-1].T
    gain = jax.lax.rsqrt(sums.var(axis=0) + 1e-4)
    bias = matrix[:, -1] - gain * sums.mean(axis=0)
    return (gain * sums + bias).reshape(*value.shape[:-1], -1), jnp.c_[gain[:, None] * matrix[:, :-1], bias]
