"""The sigmoid linear unit, or swish: x * sigmoid(x)."""

from typing import Any

from loopwright.nn.backends import NUMPY, Backend
from loopwright.nn.layers.activation import Activation
from loopwright.nn.writers import OnnxWriter
from loopwright.signals import Array


class Silu(Activation):
    name = "silu"
    value_operations = (("exp", 1), ("div", 1), ("add", 1), ("mul", 1))
    derivative_operations = (("sub", 1), ("multiply_add", 1), ("store", 1))
    has_joint_derivative = True
    onnx_subgraph_operators = frozenset({"Swish", "Sigmoid"})
    initial_gain = 2.0

    def evaluate(self, backend: Backend, value: Any) -> Any:
        return value * backend.sigmoid(value)

    def compute_derivative(self, value: Array) -> Array:
        gate: Array = NUMPY.sigmoid(value)
        return gate + value * gate * (1 - gate)

    def write_onnx(self, writer: OnnxWriter, value: str) -> str:
        return writer.add_node("Mul", value, writer.add_node("Sigmoid", value))


ACTIVATION = Silu()
