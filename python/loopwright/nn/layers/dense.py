"""The dense (fully connected) layer."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from loopwright.errors import ModelError
from loopwright.nn.backends import Backend
from loopwright.nn.layers.activations import get_activation
from loopwright.nn.layers.base import OUTPUT_LOOP_OVERHEAD, BaseLayer, Shape, validate_array, write_onnx_flatten
from loopwright.nn.packing import MAX_STRIP_WIDTH, pack_matrix
from loopwright.nn.writers import CWriter, OnnxWriter, Operations
from loopwright.signals import Array


@dataclass(frozen=True, eq=False, init=False)
class Layer(BaseLayer):
    """A dense (fully connected) layer: ``activation(weight @ input + bias)``.

    In an image network it flattens its input row by row, with the channels of each pixel adjacent.

    Parameters
    ----------
    weight : array_like, shape (outputs, inputs)
        The weight matrix, with one row for each output.
    bias : array_like, shape (outputs,)
        The bias of each output.
    activation : str
        The name of the activation, such as "linear", "tanh" or "relu".

    Examples
    --------
    >>> lw.Layer([[1.0], [0.3]], [0, 0], "tanh")
    Layer(1 > 2, tanh)
    """

    weight: Array
    bias: Array
    activation: str

    file_type = "Layer"
    file_keys = ("weight", "bias", "activation")

    def __init__(self, weight: ArrayLike, bias: ArrayLike, activation: str = "linear") -> None:
        matrix = validate_array(weight)
        vector = validate_array(np.ravel(bias))
        if matrix.ndim != 2 or matrix.size == 0 or vector.shape != matrix.shape[:1]:
            raise ModelError(
                f"A layer's weight has shape {matrix.shape} and its bias {vector.shape}. "
                "Give a matrix with one row, and one bias, per output."
            )
        vars(self).update(weight=matrix, bias=vector, activation=get_activation(activation).name)

    def __repr__(self) -> str:
        return f"Layer({self.weight.shape[1]} > {self.weight.shape[0]}, {self.activation})"

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        """Return (outputs,)."""
        if self.weight.shape[1] != math.prod(input_shape):
            raise ModelError(
                f"it takes {self.weight.shape[1]} inputs. A weight has one row per output, so one may be transposed"
            )
        return self.bias.shape

    def evaluate_batch(self, backend: Backend, batch: Any) -> Any:
        """Return one row of outputs for each input along the first axis."""
        sums = batch.reshape(len(batch), -1) @ self.weight.T + self.bias
        return get_activation(self.activation).evaluate(backend, sums)

    def evaluate_vector(self, backend: Backend, vector: Any) -> Any:
        """Return the outputs for one input, which may be a CasADi column."""
        sums = backend.convert_constant(self.weight) @ vector + self.bias
        return get_activation(self.activation).evaluate(backend, sums)

    def write_onnx(self, writer: OnnxWriter, value: str, input_shape: Shape) -> str:
        """Add a Gemm node and the activation."""
        vector = write_onnx_flatten(writer, value, input_shape)
        weight = writer.add_constant(self.weight, "weight")
        bias = writer.add_constant(self.bias, "bias")
        sums = writer.add_node("Gemm", vector, weight, bias, transB=1)
        return get_activation(self.activation).write_onnx(writer, sums)

    def write_c(self, writer: CWriter, input_shape: Shape) -> None:
        """Add the statements from `input` to `output`."""
        self.write_c_between(writer, "input", "output")

    def write_c_between(
        self, writer: CWriter, source: str, target: str, suffix: str = "", derivatives: str | None = None
    ) -> None:
        """Add the statements from the array `source` to `target`. `suffix` makes the names of the tables unique.

        `derivatives` is passed on to `Activation.write_c`.
        """
        activation = get_activation(self.activation)
        output_count, input_count = self.weight.shape
        weights, bias, strip_width = self.add_c_tables(writer, MAX_STRIP_WIDTH, suffix)
        sizes = (input_count, output_count, strip_width)
        writer.add_call("lw_nn_apply_dense", weights, bias, source, target, *sizes, activation.is_rectifier)
        activation.write_c(writer, target, output_count, derivatives)

    def add_c_tables(self, writer: CWriter, max_strip_width: int, suffix: str = "") -> tuple[str, str, int]:
        """Add the packed weights and the bias, and return their C names and the strip width."""
        # The kernels compute a ReLU as x + |x| of half its argument.
        scale = 0.5 if get_activation(self.activation).is_rectifier else 1
        packed = pack_matrix(scale * self.weight, max_strip_width)
        weights = writer.add_table(f"weights{suffix}", packed.entries)
        bias = writer.add_table(f"bias{suffix}", scale * self.bias)
        return weights, bias, packed.strip_width

    def count_operations(self, input_shape: Shape) -> Operations:
        """Return the cost as a layer of an image network."""
        return [
            ("layer_multiply_add", self.weight.size + math.prod(input_shape)),
            ("overhead", OUTPUT_LOOP_OVERHEAD * len(self.bias)),
            *get_activation(self.activation).count_pass_operations(len(self.bias)),
        ]

    def count_multiply_adds(self, input_shape: Shape) -> int:
        """Return the number of weights."""
        return self.weight.size
