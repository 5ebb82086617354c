"""Dense layers as trainable parameters: one matrix for each layer, whose last column is the bias."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from loopwright.nn.backends import load_jax_backend
from loopwright.nn.layers import Layer
from loopwright.nn.layers.activations import get_activation
from loopwright.nn.network import Network


def apply_activation(name: str, value: Any) -> Any:
    return get_activation(name).evaluate(load_jax_backend(), value)


def initialise_matrices(sizes: Sequence[int], activation: str, random: np.random.Generator) -> list[np.ndarray]:
    """Return random matrices that preserve the variance from layer to layer. `sizes` starts with the input count."""
    gain = get_activation(activation).initial_gain
    return [
        random.normal(size=(output_count, input_count + 1)) * np.sqrt(gain / input_count)
        for input_count, output_count in pairwise(sizes)
    ]


def apply_affine(matrix: Any, value: Any) -> Any:
    return value @ matrix[:, :-1].T + matrix[:, -1]


def evaluate_network(matrices: Sequence[Any], activation: str, value: Any) -> Any:
    """Return the outputs for one input, or a batch of them along the leading axes. The last layer is linear."""
    for matrix in matrices[:-1]:
        value = apply_activation(activation, apply_affine(matrix, value))
    return apply_affine(matrices[-1], value)


def convert_to_network(matrices: Sequence[Any], activation: str) -> Network:
    """Return the network that `evaluate_network` computes, rounded to float32 as in its file and its C."""
    layers = []
    for index, matrix in enumerate(matrices):
        rounded = np.asarray(matrix, dtype=np.float32)
        is_last = index == len(matrices) - 1
        layers.append(Layer(rounded[:, :-1], rounded[:, -1], "linear" if is_last else activation))
    return Network(layers)


def fold_normalisation(matrices: Sequence[Any], inputs: tuple[Any, Any], outputs: tuple[Any, Any]) -> list[np.ndarray]:
    """Return the matrices with the normalisation of the inputs and outputs folded in. Each pair is (mean, scale)."""
    input_mean, input_scale = inputs
    output_mean, output_scale = outputs
    folded = [np.array(matrix, dtype=float) for matrix in matrices]
    folded[0][:, :-1] /= input_scale
    folded[0][:, -1] -= (folded[0][:, :-1] * input_mean).sum(axis=1)
    folded[-1] *= np.reshape(output_scale, (-1, 1))
    folded[-1][:, -1] += output_mean
    return folded
