"""The exponential, for Gaussian radial basis functions."""

from typing import Any

import numpy as np

from loopwright.nn.backends import Backend
from loopwright.nn.layers.activation import Activation
from loopwright.signals import Array


class Exp(Activation):
    name = "exp"
    # In a loop the coefficients stay in registers, so it takes 40 reference cycles instead of 55.
    value_operations = (("exp", 40 / 55),)
    onnx_operator = "Exp"
    is_lipschitz = False

    def evaluate(self, backend: Backend, value: Any) -> Any:
        return backend.library.exp(value)

    def compute_derivative(self, value: Array) -> Array:
        return np.exp(value)


ACTIVATION = Exp()
