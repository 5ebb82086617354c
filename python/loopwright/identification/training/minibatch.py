"""Adam on the simulation error of short windows, drawn from all of the logs.

The cost of Levenberg-Marquardt grows with the square of the number of weights, which rules it out for large networks.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from loopwright.identification.dataset import Dataset, Rows, Segments
from loopwright.identification.equations.algebra import JaxAlgebra
from loopwright.identification.equations.base import Blocks, Candidate, Equations, Estimate
from loopwright.identification.equations.observer import (
    STATE_LIMIT,
    compute_kalman_gain,
    observe_segments,
    run_observer,
)
from loopwright.identification.training.shooting import compute_huber_loss, compute_huber_threshold
from loopwright.learn.adam import minimise_loss

_RELATIVE_LOSS_FLOOR = 1e-3
# One window in this many starts without a warm-up.
_COLD_START_INTERVAL = 8
_EPOCH_COUNT = 100
_MIN_STEP_COUNT = 3000
_MAX_STEP_COUNT = 20_000
_MAX_EVALUATION_COUNT = 1_500_000
_MAX_STEPS_PER_ROUND = 250
_MAX_VALUES_PER_ROUND = 2**24
_VALIDATION_WINDOW_COUNT = 512


def compute_simulation_loss(
    equations: Equations, blocks: Blocks, x: Any, u: Any, y: Any, threshold: Any, gradient: str
) -> jax.Array:
    """Return each output's mean Huber loss in runs from the states `x`. Arrays are indexed by sample, run and signal.

    The inputs start at the time of `x`, and the outputs one sample later.
    """

    def advance_runs(carry: tuple, sample: tuple) -> tuple:
        x, loss = carry
        previous_u, u, y = sample
        x = jnp.clip(jax.vmap(partial(equations.advance_state, blocks))(x, previous_u), -STATE_LIMIT, STATE_LIMIT)
        errors = jax.vmap(partial(equations.evaluate_output_equation, JaxAlgebra, blocks))(x, u) - y
        return (x, loss + compute_huber_loss(errors, threshold, jnp).mean(axis=0)), None

    scan: Any = _scan_with_checkpoints if gradient == "adjoint" else jax.lax.scan
    (_, loss), _ = scan(advance_runs, (x, jnp.zeros(equations.output_count)), (u[:-1], u[1:], y))
    return loss / len(y)


def _scan_with_checkpoints(advance: Callable[..., Any], carry: tuple, samples: tuple) -> Any:
    """As `jax.lax.scan`, but the backward pass recomputes the states from about sqrt(length) checkpoints.

    Integrating the states backwards with the costate instead would diverge on any damped plant.
    """
    length = len(samples[0])
    chunk_length = math.isqrt(length)
    chunked_length = length - length % chunk_length
    scan_chunk = jax.checkpoint(partial(jax.lax.scan, jax.checkpoint(advance)))
    chunks = tuple(values[:chunked_length].reshape(-1, chunk_length, *values.shape[1:]) for values in samples)
    carry, _ = jax.lax.scan(scan_chunk, carry, chunks)
    return scan_chunk(carry, tuple(values[chunked_length:] for values in samples))


def _compute_mean_log(losses: Any) -> jax.Array:
    """Weight each output by its own loss. Without the floor, one that is already exact would dominate the gradient."""
    return jnp.log(losses + _RELATIVE_LOSS_FLOOR * losses.mean() + 1e-20).mean()


def train_in_minibatches(
    candidate: Candidate,
    dataset: Dataset,
    segments: Segments,
    horizon: int,
    random: np.random.Generator,
    report_progress: Callable[[float], None],
) -> tuple[Candidate, KeyboardInterrupt | None]:
    """Return `candidate` with the weights and encoder that did best on held-out windows, and any interrupt."""
    equations = candidate.equations
    training = candidate.task.training
    trainable_mask = candidate.trainable_mask
    selection = candidate.selection_matrix
    are_outputs_states = selection.any(axis=0).all() and not candidate.task.velocities
    warmup = min(dataset.warmup, max(4, horizon // 2))
    window_length = warmup + horizon
    segment_data = (dataset.u[segments.rows], dataset.y[segments.rows])
    gain = compute_kalman_gain(candidate, *segment_data)
    states, innovations = observe_segments(equations, candidate.estimate.weights, gain, selection, *segment_data)
    # A unit of the encoder's weights turns a typical innovation into a fraction of a state's typical change.
    typical_change = np.percentile(np.abs(np.diff(states, axis=1)), 90, axis=(0, 1))
    typical_innovation = np.percentile(np.abs(innovations), 90, axis=(0, 1))
    gain_scale = np.nan_to_num(np.outer(typical_change, 0.3 / (typical_innovation + 1e-6)))

    def encode_states(parameters: tuple, u: Any, y: Any) -> tuple[Blocks, jax.Array]:
        weights, gain_change = parameters
        blocks = equations.split_weights(jnp.where(trainable_mask, weights, candidate.estimate.weights))
        observer = partial(run_observer, equations, blocks, gain + gain_scale * gain_change)
        warmup_states, _ = jax.vmap(observer, (0, 1, 1))(y[0] @ selection.T, u[:warmup], y[:warmup])
        x = warmup_states[:, -1]
        if are_outputs_states:
            # A controller starts without history, so some runs start from the measured states alone.
            x = x.at[1::_COLD_START_INTERVAL].set(y[warmup - 1, 1::_COLD_START_INTERVAL] @ selection.T)
        return blocks, x

    def compute_loss(parameters: tuple, batch: tuple) -> jax.Array:
        u, y, threshold = batch
        blocks, x = encode_states(parameters, u, y)
        losses = compute_simulation_loss(
            equations, blocks, x, u[warmup - 1 :], y[warmup:], threshold, training.gradient
        )
        return _compute_mean_log(losses)

    @jax.jit
    def compute_errors(parameters: tuple, u: Any, y: Any) -> jax.Array:
        blocks, x = encode_states(parameters, u, y)
        simulator = partial(run_observer, equations, blocks, jnp.zeros(gain.shape))
        _, errors = jax.vmap(simulator, (0, 1, 1))(x, u[warmup - 1 :], y[warmup - 1 :])
        return errors

    def get_windows(rows: Rows) -> tuple[Any, ...]:
        return tuple(values[rows.swapaxes(-1, -2)].astype(np.float32) for values in (dataset.u, dataset.y))

    create_sampler = partial(dataset.create_window_sampler, window_length, random, skip_count=warmup)
    draw_rows = create_sampler(is_held_out=False)
    held_out_windows = get_windows(create_sampler(is_held_out=True)((_VALIDATION_WINDOW_COUNT,)))
    threshold = np.full(equations.output_count, np.inf)

    def draw_batches(step_count: int) -> tuple:
        return *get_windows(draw_rows((step_count, training.batch))), np.tile(threshold, (step_count, 1))

    def validate_parameters(parameters: tuple) -> float:
        """Return the held-out error, and adapt the Huber threshold to it."""
        errors = np.asarray(compute_errors(parameters, *held_out_windows))[:, 1:]
        errors = np.abs(errors).reshape(-1, equations.output_count)
        threshold[:] = compute_huber_threshold(np.nan_to_num(errors), training.huber)
        return float(_compute_mean_log(errors.mean(axis=0) ** 2))

    step_count, round_count = _choose_schedule(candidate, len(dataset.y), window_length)
    parameters = (jnp.asarray(candidate.estimate.weights), jnp.zeros(gain.shape))
    validate_parameters(parameters)
    outcome = minimise_loss(
        compute_loss,
        parameters,
        draw_batches,
        validate_parameters,
        step_count=step_count,
        learning_rate=training.learning_rate,
        weight_decay=training.weight_decay,
        round_count=round_count,
        report_progress=report_progress,
    )
    weights, gain_change = (np.array(values, dtype=float) for values in outcome.weights)
    weights = np.where(trainable_mask, weights, candidate.estimate.weights)
    encoder = gain + gain_scale * gain_change
    states, _ = observe_segments(equations, weights, encoder, selection, *segment_data)
    return replace(candidate, estimate=Estimate(weights, states), encoder=encoder), outcome.interrupt


def _choose_schedule(candidate: Candidate, sample_count: int, window_length: int) -> tuple[int, int]:
    """Return the number of Adam steps, and the number of rounds, each of which ends with a validation."""
    equations = candidate.equations
    training = candidate.task.training
    evaluations_per_step = window_length * (4 * equations.integrator.substeps if equations.integrator else 1)
    max_step_count = min(_MAX_STEP_COUNT, _MAX_EVALUATION_COUNT // evaluations_per_step)
    default_step_count = min(_EPOCH_COUNT * sample_count // training.batch, max_step_count)
    step_count = training.steps or max(default_step_count, _MIN_STEP_COUNT)
    values_per_step = training.batch * window_length * (equations.input_count + equations.output_count)
    steps_per_round = max(1, min(_MAX_STEPS_PER_ROUND, step_count // 20, _MAX_VALUES_PER_ROUND // values_per_step))
    return step_count, math.ceil(step_count / steps_per_round)
