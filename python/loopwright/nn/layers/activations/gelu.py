"""The Gaussian error linear unit, x * Phi(x), where Phi is the standard normal distribution function."""

import math
from typing import Any

import numpy as np

from loopwright.nn.backends import NUMPY, Backend
from loopwright.nn.layers.activation import Activation
from loopwright.nn.writers import OnnxWriter
from loopwright.signals import Array

_SQRT_HALF = math.sqrt(0.5)


class Gelu(Activation):
    name = "gelu"
    value_operations = (("erf", 1), ("mul", 2), ("multiply_add", 1))
    derivative_operations = (("exp", 1), ("mul", 3), ("multiply_add", 1))
    has_joint_derivative = True
    onnx_subgraph_operators = frozenset({"Gelu", "Erf"})
    initial_gain = 2.0

    def evaluate(self, backend: Backend, value: Any) -> Any:
        return value * _compute_probability(backend, value)

    def compute_derivative(self, value: Array) -> Array:
        return _compute_probability(NUMPY, value) + value * np.exp(-0.5 * value**2) / math.sqrt(math.tau)

    def write_onnx(self, writer: OnnxWriter, value: str) -> str:
        erf = writer.add_node("Erf", writer.add_node("Mul", value, writer.add_constant(_SQRT_HALF)))
        half = writer.add_constant(0.5)
        return writer.add_node("Mul", value, writer.add_node("Add", writer.add_node("Mul", erf, half), half))


def _compute_probability(backend: Backend, value: Any) -> Any:
    return 0.5 + 0.5 * backend.erf(_SQRT_HALF * value)


ACTIVATION = Gelu()
