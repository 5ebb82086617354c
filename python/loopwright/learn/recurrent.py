"""A GRU as trainable parameters: the input matrix and the recurrent matrix, each with the bias as its last column."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from loopwright.learn import dense
from loopwright.nn.backends import load_jax_backend
from loopwright.nn.layers.recurrent import update_gru_state


def run_gru(matrices: Sequence[Any], sequences: Any) -> Any:
    """Return what `Recurrent` computes for each sequence. The axes are (sequence, time, value)."""
    input_matrix, state_matrix = matrices

    def update_state(state: Any, input_sums: Any) -> tuple[Any, Any]:
        input_terms = jnp.split(input_sums, 3, axis=-1)
        state_terms = jnp.split(dense.apply_affine(state_matrix, state), 3, axis=-1)
        next_state = update_gru_state(load_jax_backend(), input_terms, state_terms, state)
        return next_state, next_state

    initial_state = jnp.zeros((len(sequences), len(state_matrix) // 3))
    _, states = jax.lax.scan(update_state, initial_state, dense.apply_affine(input_matrix, sequences).swapaxes(0, 1))
    return states.swapaxes(0, 1)
