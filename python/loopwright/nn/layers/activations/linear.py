"""The identity."""

from typing import Any

import numpy as np

from loopwright.nn.backends import Backend
from loopwright.nn.layers.activation import Activation
from loopwright.nn.writers import CWriter, OnnxWriter
from loopwright.signals import Array


class Linear(Activation):
    name = "linear"
    is_identity = True

    def evaluate(self, backend: Backend, value: Any) -> Any:
        return value

    def compute_derivative(self, value: Array) -> Array:
        return np.ones_like(value)

    def write_onnx(self, writer: OnnxWriter, value: str) -> str:
        return value

    def write_c(self, writer: CWriter, values: str, count: int, derivatives: str | None = None) -> None:
        """The values are already the outputs."""


ACTIVATION = Linear()
