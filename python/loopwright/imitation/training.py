"""Fits a network to a teacher's inputs by back-propagation."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from loopwright.errors import DataError
from loopwright.imitation.options import BATCH_SIZE, TrainingOptions
from loopwright.imitation.pretraining import pretrain_layers
from loopwright.learn import dense
from loopwright.learn.adam import minimise_loss
from loopwright.nn.network import Network
from loopwright.progress import Progress
from loopwright.signals import Array

_STEPS_PER_ROUND = 1000
_HELD_OUT_FRACTION = 0.1
_MAX_HELD_OUT_COUNT = 10_000
_PRETRAINING_FRACTION = 0.1
# An interior-point solver stops this far short of a bound, in standard deviations of the input.
_BOUND_TOLERANCE = 1e-3
# The loss is linear beyond this many standard deviations, so that outliers such as a solver's jumps do not dominate.
_HUBER_THRESHOLD = 0.03

# The mean and the standard deviation of each column.
_Scaling = tuple[Array, Array]


class Trainer:
    """Keeps its weights, and the scaling of its first examples, from one `fit_network` to the next."""

    def __init__(self, options: TrainingOptions, features: Array, inputs: Array, bounds: Array) -> None:
        self._options = options
        self._random = np.random.default_rng(options.seed)
        self._feature_scaling = _compute_scaling(features)
        self._input_scaling = _compute_scaling(inputs)
        self._low, self._high = _standardise_columns(bounds.T, self._input_scaling)
        self._step_count = options.count_batches(len(features))
        sizes = [features.shape[1], *options.layers, inputs.shape[1]]
        *hidden, output = dense.initialise_matrices(sizes, options.activation, self._random)
        if options.pretrain:
            data = self._random.permutation(_standardise_columns(features, self._feature_scaling))
            step_count = math.ceil(_PRETRAINING_FRACTION * self._step_count)
            hidden = pretrain_layers(options.pretrain, hidden, options.activation, data, self._draw_batches, step_count)
        # With a zero output layer, an input that the teacher holds constant stays exactly constant.
        self._weights = [*hidden, 0 * output]
        self.interrupt: KeyboardInterrupt | None = None

    def fit_network(self, features: Array, inputs: Array) -> Network:
        scaled_features = _standardise_columns(features, self._feature_scaling)
        scaled_inputs = _standardise_columns(inputs, self._input_scaling)
        rows = self._random.permutation(np.hstack([scaled_features, scaled_inputs]))
        held_out_count = min(math.ceil(_HELD_OUT_FRACTION * len(rows)), _MAX_HELD_OUT_COUNT)
        held_out_rows, training_rows = np.split(rows, [held_out_count])
        evaluate_loss = jax.jit(lambda weights, rows: self._compute_loss(weights, (rows, None)))
        with Progress("Training", self._step_count) as progress:
            outcome = minimise_loss(
                self._compute_loss,
                self._weights,
                lambda batch_count: self._draw_batches(training_rows, batch_count),
                lambda weights: evaluate_loss(weights, held_out_rows),
                step_count=self._step_count,
                learning_rate=self._options.learning_rate,
                round_count=math.ceil(self._step_count / _STEPS_PER_ROUND),
                report_progress=lambda fraction: progress.show(round(fraction * self._step_count)),
            )
        if math.isinf(outcome.error):
            raise outcome.interrupt or DataError("Training gave no finite loss. Reduce learning_rate.")
        self._weights = outcome.weights
        self.interrupt = outcome.interrupt
        matrices = dense.fold_normalisation(self._weights, self._feature_scaling, self._input_scaling)
        return dense.convert_to_network(matrices, self._options.activation)

    def _draw_batches(self, rows: np.ndarray, batch_count: int) -> tuple[np.ndarray, np.ndarray]:
        seeds = self._random.integers(2**31, size=batch_count, dtype=np.int32)
        return rows[self._random.integers(len(rows), size=(batch_count, BATCH_SIZE))], seeds

    def _compute_loss(self, weights: Any, batch: Any) -> jax.Array:
        """Return the pseudo-Huber loss. A batch whose seed is None has no dropout."""
        rows, seed = batch
        value, target = jnp.split(rows, [rows.shape[1] - len(self._low)], axis=1)
        keep_probability = 1 - self._options.dropout
        for index, matrix in enumerate(weights[:-1]):
            value = dense.apply_activation(self._options.activation, dense.apply_affine(matrix, value))
            if keep_probability < 1 and seed is not None:
                key = jax.random.fold_in(jax.random.key(seed), index)
                value *= jax.random.bernoulli(key, keep_probability, value.shape) / keep_probability
        error = dense.apply_affine(weights[-1], value) - target
        # Inputs are clipped, so where the teacher is at a bound, any value beyond it is correct.
        is_at_high = target >= self._high - _BOUND_TOLERANCE
        is_at_low = target <= self._low + _BOUND_TOLERANCE
        is_clipped = jnp.where(error > 0, is_at_high, is_at_low)
        return jnp.mean(jnp.hypot(jnp.where(is_clipped, 0, error), _HUBER_THRESHOLD) - _HUBER_THRESHOLD)


def _compute_scaling(table: Array) -> _Scaling:
    return table.mean(axis=0), np.where(np.ptp(table, axis=0), table.std(axis=0), 1)


def _standardise_columns(table: Array, scaling: _Scaling) -> np.ndarray:
    mean, std = scaling
    return ((table - mean) / std).astype(np.float32)
