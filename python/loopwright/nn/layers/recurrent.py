"""The gated recurrent unit (GRU)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from loopwright.errors import ModelError
from loopwright.nn.backends import Backend
from loopwright.nn.layers.base import BaseLayer, Shape, validate_array, write_onnx_flatten
from loopwright.nn.layers.dense import Layer
from loopwright.nn.writers import CWriter, OnnxWriter, Operations
from loopwright.signals import Array


@dataclass(frozen=True, eq=False, init=False)
class Recurrent(BaseLayer):
    """A gated recurrent unit (GRU), whose hidden state starts at zero and persists from one image to the next.

    The reset gate is applied after the recurrent product, as in PyTorch and Keras. The layer flattens its input as
    `Layer` does. The rows of both weights are those of the update gate, the reset gate and the candidate, in order.

    Parameters
    ----------
    weight : array_like, shape (3 n, inputs)
        The input weights of the n units.
    memory_weight : array_like, shape (3 n, n)
        The recurrent weights.
    bias : array_like, shape (6 n,)
        The biases of `weight`, then those of `memory_weight`.

    Examples
    --------
    >>> lw.Recurrent([[0.1, 0.2]] * 3, [[0.5]] * 3, [0.0] * 6)
    Recurrent(2 > 1)
    """

    weight: Array
    memory_weight: Array
    bias: Array

    file_type = "Recurrent"
    file_keys = ("weight", "memory_weight", "bias")

    def __init__(self, weight: ArrayLike, memory_weight: ArrayLike, bias: ArrayLike) -> None:
        vars(self).update(
            weight=validate_array(weight), memory_weight=validate_array(memory_weight), bias=validate_array(bias)
        )
        size = self.state_size
        shapes = (self.weight.shape[:-1], self.memory_weight.shape, self.bias.shape)
        if not size or shapes != ((3 * size,), (3 * size, size), (6 * size,)):
            raise ModelError("A GRU of n units needs weights of (3n, inputs) and (3n, n), and 6n biases.")

    def __repr__(self) -> str:
        return f"Recurrent({self.weight.shape[1]} > {self.state_size})"

    @property
    def state_size(self) -> int:
        """The number of units."""
        return self.bias.size // 6

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        """Return (units,)."""
        if math.prod(input_shape) != self.weight.shape[1]:
            raise ModelError(f"it takes {self.weight.shape[1]} inputs")
        return (self.state_size,)

    def evaluate_batch(self, backend: Backend, batch: Any) -> Any:
        """Return the hidden state after each input of `batch`, which is one sequence."""
        input_layer, state_layer = self._create_dense_layers()
        states = [np.zeros(self.state_size)]
        for input_terms in input_layer.evaluate_batch(backend, batch):
            state_terms = state_layer.evaluate_vector(backend, states[-1])
            states.append(update_gru_state(backend, input_terms.reshape(3, -1), state_terms.reshape(3, -1), states[-1]))
        return backend.library.stack(states[1:])

    def write_onnx(self, writer: OnnxWriter, value: str, input_shape: Shape) -> str:
        """Add a GRU node for a sequence of length 1."""
        vector = write_onnx_flatten(writer, value, input_shape)
        inputs = [
            writer.add_node("Reshape", vector, writer.add_indices(1, 1, -1)),
            writer.add_constant(self.weight[None], "weight"),
            writer.add_constant(self.memory_weight[None], "memory_weight"),
            writer.add_constant(self.bias[None], "bias"),
        ]
        size = self.state_size
        state = writer.add_recurrent_node("GRU", inputs, size, hidden_size=size, linear_before_reset=1)
        return writer.add_node("Flatten", state)

    def write_c(self, writer: CWriter, input_shape: Shape) -> None:
        """Add the statements from `input` and `state` to `output` and `state`."""
        input_layer, state_layer = self._create_dense_layers()
        writer.add_statement(f"float input_terms[{3 * self.state_size}];")
        writer.add_statement(f"float state_terms[{3 * self.state_size}];")
        input_layer.write_c_between(writer, "input", "input_terms", "_input")
        state_layer.write_c_between(writer, "state", "state_terms", "_state")
        writer.add_call("lw_nn_update_gru_state", "input_terms", "state_terms", "state", "output", self.state_size)

    def count_operations(self, input_shape: Shape) -> Operations:
        """Return the cost for one input."""
        return [
            ("layer_multiply_add", self.count_multiply_adds(input_shape) + math.prod(input_shape)),
            ("tanh", 3 * self.state_size),
            ("overhead", 55 * self.state_size),
        ]

    def count_multiply_adds(self, input_shape: Shape) -> int:
        """Return the number of weights."""
        return self.weight.size + self.memory_weight.size

    def _create_dense_layers(self) -> tuple[Layer, Layer]:
        input_bias, state_bias = np.split(self.bias, 2)
        return Layer(self.weight, input_bias), Layer(self.memory_weight, state_bias)


def update_gru_state(backend: Backend, input_terms: Sequence[Any], state_terms: Sequence[Any], state: Any) -> Any:
    """Return the next hidden state, in any backend. lw_nn_update_gru_state is the same cell in C.

    `input_terms` are the affine maps of the input for the update gate, the reset gate and the candidate.
    `state_terms` are those of `state`.
    """
    update_gate = backend.sigmoid(input_terms[0] + state_terms[0])
    reset_gate = backend.sigmoid(input_terms[1] + state_terms[1])
    candidate = backend.library.tanh(input_terms[2] + reset_gate * state_terms[2])
    return update_gate * state + (1 - update_gate) * candidate


def read_onnx_gru(constants: Sequence[Any], attributes: Mapping[str, Any]) -> Recurrent | None:
    """Return the layer of a GRU node, or None if it is unsupported. `constants` are the node's other inputs."""
    weight, memory_weight = constants[:2]
    bias, _, initial_state = [*constants[2:], None, None, None][:3]
    if len(weight) > 1 or not attributes.get("linear_before_reset") or np.any(initial_state):
        return None
    return Recurrent(weight[0], memory_weight[0], np.zeros(6 * memory_weight.shape[-1]) if bias is None else bias[0])
