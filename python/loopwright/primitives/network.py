"""A multi-layer perceptron as a primitive. Its C computes the Jacobian by backpropagation, two rows at a time."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import casadi as ca

from loopwright.nn.backends import CASADI, load_jax_backend
from loopwright.nn.layers.activations import get_activation
from loopwright.nn.network import Network
from loopwright.nn.packing import MAX_PAIR_STRIP_WIDTH, pack_matrix
from loopwright.nn.writers import CWriter, Operations
from loopwright.primitives.base import CompiledPrimitive, JaxConverter


class NetworkPrimitive(CompiledPrimitive):
    """The layers of `network`. Its `input_offset` is subtracted outside the call."""

    def __init__(self, network: Network, function: ca.Function | None = None) -> None:
        super().__init__(network.function if function is None else function)
        self.network = network
        self._activations = [get_activation(layer.activation) for layer in network.layers]

    def __repr__(self) -> str:
        return repr(self.network)

    @property
    def digest(self) -> str:
        return self.network.digest

    def compute_second_derivative(self, argument: ca.SX) -> ca.SX:
        """The layers are unrolled, so this suits a small network only. A kernel's size limit applies."""
        return self._second_derivative(argument)

    @cached_property
    def _second_derivative(self) -> ca.Function:
        argument = ca.SX.sym("input", self.network.sizes[0])
        jacobian = ca.densify(ca.jacobian(self.network.evaluate_vector(CASADI, argument), argument))
        return ca.Function("second_derivative", [argument], [ca.jacobian(ca.vec(jacobian), argument)])

    def evaluate_jax(self, argument: Any, convert_function: JaxConverter) -> Any:
        return self.network.evaluate_vector(load_jax_backend(), argument)

    def create_graph(self, argument: ca.MX) -> ca.MX:
        return self.network.evaluate_vector(CASADI, argument)

    def count_operations(self, is_differentiated: bool) -> Operations:
        """The "overhead" counts are fitted, with a small margin, to traces of the emulated firmware."""
        sizes = self.network.sizes
        operations: Operations = []
        for activation, (input_count, output_count) in zip(self._activations, pairwise(sizes), strict=True):
            operations.append(("layer_multiply_add", (output_count + 1) * input_count))
            operations.append(("overhead", 8 * (output_count + 1) + 60))
            operations += activation.count_operations(output_count, is_differentiated)
        if not is_differentiated:
            return operations
        # An unpaired row loads the weights for itself alone.
        row_count = sizes[-1] + 0.2 * (sizes[-1] % 2)
        for input_count, output_count in pairwise(sizes[:-1]):
            operations.append(("matrix_multiply_add", row_count * input_count * output_count))
            operations.append(("overhead", row_count * (7 * input_count + 4 * output_count + 40)))
        return [*operations, ("overhead", row_count * 12 * sizes[-2] + 10 * sum(sizes))]

    def write_c(self, writer: CWriter, is_differentiated: bool) -> None:
        sizes = self.network.sizes[1:]
        outputs = [*(f"hidden{index}" for index in range(len(sizes) - 1)), "value"]
        derivatives = self._name_derivatives(outputs) if is_differentiated else [None] * len(sizes)
        for index, layer in enumerate(self.network.layers):
            writer.add_statement(f"/* {layer!r} */")
            for array in dict.fromkeys([outputs[index], derivatives[index]]):
                if array not in (None, "value"):
                    writer.add_statement(f"float {array}[{sizes[index]}];")
            source = outputs[index - 1] if index else "input"
            joint_derivatives = derivatives[index] and f"jacobian ? {derivatives[index]} : NULL"
            layer.write_c_between(writer, source, outputs[index], str(index), joint_derivatives)
        if not is_differentiated:
            writer.add_statement("(void)jacobian;")
            return
        with writer.open_block("if (!jacobian)"):
            writer.add_statement("return;")
        for activation, output, derivative, size in zip(self._activations, outputs, derivatives, sizes, strict=True):
            if derivative and not activation.has_joint_derivative:
                activation.write_c_derivative(writer, output, derivative, size)
        self._write_backpropagation(writer, derivatives)

    def _name_derivatives(self, outputs: list[str]) -> list[str | None]:
        """Return the C array of each activation's derivatives. Where possible they overwrite the layer's outputs."""
        arrays: list[str | None] = []
        for index, activation in enumerate(self._activations):
            if activation.is_identity:
                arrays.append(None)
            elif activation.has_joint_derivative or outputs[index] == "value":
                arrays.append(f"derivatives{index}")
            else:
                arrays.append(outputs[index])
        return arrays

    def _write_backpropagation(self, writer: CWriter, derivatives: Sequence[str | None]) -> None:
        *inner_layers, last_layer = self.network.layers
        sizes = self.network.sizes
        last_weights = writer.add_table("last_weights", last_layer.weight)
        packed = [pack_matrix(layer.weight.T, MAX_PAIR_STRIP_WIDTH) for layer in inner_layers]
        transposed = [writer.add_table(f"transposed{index}", matrix.entries) for index, matrix in enumerate(packed)]
        # For each layer: the gradients by its inputs, and the derivatives of the activation that gave those inputs.
        gradients = [f"jacobian + row * {sizes[0]}", *(f"gradients{index}" for index in range(len(inner_layers)))]
        input_derivatives = [None, *derivatives[:-1]]

        def write_rows(row_count: int) -> None:
            for gradient, size in zip(gradients[1:], sizes[1:], strict=False):
                writer.add_statement(f"float {gradient}[{row_count * size}];")
            for offset in range(row_count):
                weights = f"{last_weights}[row + {offset}]"
                factor = f"{derivatives[-1]}[row + {offset}]" if derivatives[-1] else 1.0
                target = f"{gradients[-1]} + {offset * sizes[-2]}"
                writer.add_call("lw_nn_seed_gradient", weights, factor, input_derivatives[-1], target, sizes[-2])
            for index in reversed(range(len(inner_layers))):
                arrays = (transposed[index], gradients[index + 1], input_derivatives[index], gradients[index])
                layer_sizes = (sizes[index], sizes[index + 1], packed[index].strip_width)
                writer.add_call("lw_nn_pull_back", *arrays, *layer_sizes, row_count == 2)

        paired_row_count = sizes[-1] // 2 * 2
        if paired_row_count:
            with writer.open_block(f"for (int row = 0; row < {paired_row_count}; row += 2)"):
                write_rows(2)
        if sizes[-1] % 2:
            writer.add_statement(f"const int row = {paired_row_count};")
            write_rows(1)
