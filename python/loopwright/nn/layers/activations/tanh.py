"""The hyperbolic tangent."""

from typing import Any

import numpy as np

from loopwright.nn.backends import Backend
from loopwright.nn.layers.activation import Activation
from loopwright.signals import Array


class Tanh(Activation):
    name = "tanh"
    # In a loop the coefficients stay in registers, so it takes 48 reference cycles instead of 65.
    value_operations = (("tanh", 48 / 65),)
    onnx_operator = "Tanh"

    def evaluate(self, backend: Backend, value: Any) -> Any:
        return backend.library.tanh(value)

    def compute_derivative(self, value: Array) -> Array:
        return 1 - np.tanh(value) ** 2


ACTIVATION = Tanh()
