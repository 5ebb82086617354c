"""Mini-batch Adam, for everything that is trained by gradient descent."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import optax

from loopwright.interrupts import interruptible

_MAX_GRADIENT_NORM = 1.0


@dataclass(frozen=True)
class TrainingResult:
    """The `weights` with the lowest validation `error`, which is infinite if no round gave a finite one.

    `interrupt` is the exception that ended training early. The caller must raise it, once it has used the weights.
    """

    weights: Any
    error: float
    interrupt: KeyboardInterrupt | None = None


def minimise_loss(
    compute_loss: Callable[[Any, Any], jax.Array],
    weights: Any,
    draw_batches: Callable[[int], Any],
    compute_validation_error: Callable[[Any], float],
    *,
    step_count: int,
    learning_rate: float,
    round_count: int = 20,
    weight_decay: float = 0.0,
    report_progress: Callable[[float], None] = lambda fraction: None,
) -> TrainingResult:
    """Take `step_count` gradient steps on `compute_loss(weights, batch)`, with cosine decay of the learning rate.

    `draw_batches(count)` returns batches stacked along the first axis of each array. After each round the weights are
    validated, and `report_progress` is called with the completed fraction. Ctrl-C ends training with the best weights.
    """
    steps_per_round = math.ceil(step_count / round_count)
    total_steps = steps_per_round * round_count
    schedule = optax.warmup_cosine_decay_schedule(0.0, learning_rate, total_steps // 50, total_steps + 1)
    optimiser = optax.chain(
        optax.zero_nans(),
        optax.clip_by_global_norm(_MAX_GRADIENT_NORM),
        optax.adamw(schedule, b2=0.99, weight_decay=weight_decay),
    )

    def take_step(state: tuple, batch: Any) -> tuple[tuple, None]:
        weights, optimiser_state = state
        updates, optimiser_state = optimiser.update(jax.grad(compute_loss)(weights, batch), optimiser_state, weights)
        return (optax.apply_updates(weights, updates), optimiser_state), None

    take_steps = jax.jit(lambda state, batches: jax.lax.scan(take_step, state, batches)[0])

    @interruptible
    def run_round(state: tuple) -> tuple[tuple, float]:
        state = take_steps(state, draw_batches(steps_per_round))
        return state, float(compute_validation_error(state[0]))

    state = (weights, optimiser.init(weights))
    best = TrainingResult(weights, math.inf)
    try:
        for completed_rounds in range(1, round_count + 1):
            state, error = run_round(state)
            if error < best.error:
                best = TrainingResult(state[0], error)
            report_progress(completed_rounds / round_count)
    except KeyboardInterrupt as interrupt:
        return TrainingResult(best.weights, best.error, interrupt)
    return best
