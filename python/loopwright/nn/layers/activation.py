"""The interface of an activation. Each is one module in activations/, with one header in firmware/numerics/nn."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from loopwright.nn.backends import Backend
from loopwright.nn.writers import CWriter, OnnxWriter, Operations
from loopwright.signals import Array


class Activation(ABC):
    """An elementwise function. The header lw_nn_NAME.h has its C, in one of two forms:

    - `lw_nn_apply_NAME(values, count)` and `lw_nn_differentiate_NAME(outputs, derivatives, count)`;
    - with `has_joint_derivative`, `lw_nn_apply_NAME(values, derivatives, count)`, whose `derivatives` may be NULL.
    """

    name: str
    # The cost of each value, and the additional cost of a joint derivative, by the names of `Core.cycle_costs`.
    value_operations: Sequence[tuple[str, float]] = ()
    derivative_operations: Sequence[tuple[str, float]] = ()
    # Whether the derivative needs the input, so that C computes it together with the value.
    has_joint_derivative = False
    # The ONNX operator that equals it, if opset 13 has one. Otherwise `write_onnx` is overridden, and a subgraph
    # with one of `onnx_subgraph_operators` is imported as this activation if their values agree.
    onnx_operator = ""
    onnx_subgraph_operators: frozenset[str] = frozenset()
    # The variance of the initial weights, times the number of inputs: 1 for LeCun's initialisation, 2 for He's.
    initial_gain = 1.0
    is_identity = False
    # ReLU is fused into the kernels of the layers, and is the only activation with a discontinuous derivative.
    is_rectifier = False
    # An activation with an unbounded derivative is neither imported nor allowed in an image network.
    is_lipschitz = True

    def count_operations(self, value_count: int, is_differentiated: bool = False) -> Operations:
        operations = [*self.value_operations, *(self.derivative_operations if is_differentiated else ())]
        return [(name, count * value_count) for name, count in operations]

    def count_pass_operations(self, value_count: int) -> Operations:
        """Return the cost of the separate pass over a layer's outputs, which a rectifier does not have."""
        return [] if self.is_rectifier else self.count_operations(value_count)

    @abstractmethod
    def evaluate(self, backend: Backend, value: Any) -> Any:
        """Return the activation of a NumPy, CasADi or JAX value."""

    @abstractmethod
    def compute_derivative(self, value: Array) -> Array:
        """Return the derivative at each input."""

    def write_onnx(self, writer: OnnxWriter, value: str) -> str:
        return writer.add_node(self.onnx_operator, value)

    def write_c(self, writer: CWriter, values: str, count: int, derivatives: str | None = None) -> None:
        """Add the statement that updates the array `values`. A joint derivative goes to the pointer `derivatives`."""
        arguments = (values, derivatives, count) if self.has_joint_derivative else (values, count)
        writer.include_header(f"lw_nn_{self.name}.h")
        writer.add_call(f"lw_nn_apply_{self.name}", *arguments)

    def write_c_derivative(self, writer: CWriter, outputs: str, derivatives: str, count: int) -> None:
        """Add the statement that computes a derivative that is not joint. The two arrays may be the same."""
        writer.include_header(f"lw_nn_{self.name}.h")
        writer.add_call(f"lw_nn_differentiate_{self.name}", outputs, derivatives, count)
