"""The rectified linear unit, max(x, 0)."""

from typing import Any

from loopwright.nn.backends import Backend
from loopwright.nn.layers.activation import Activation
from loopwright.nn.writers import CWriter
from loopwright.signals import Array


class Relu(Activation):
    name = "relu"
    value_operations = (("fabs", 1), ("add", 1))
    onnx_operator = "Relu"
    initial_gain = 2.0
    is_rectifier = True

    def evaluate(self, backend: Backend, value: Any) -> Any:
        return backend.relu(value)

    def compute_derivative(self, value: Array) -> Array:
        return (value > 0).astype(float)

    def write_c(self, writer: CWriter, values: str, count: int, derivatives: str | None = None) -> None:
        """The layer's kernel has rectified the values while they were in registers."""


ACTIVATION = Relu()
