"""The multi-layer perceptron, as a function of CasADi symbols."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from loopwright.errors import ModelError
from loopwright.expressions.opaque import Description, create_opaque_function, read_description
from loopwright.nn.backends import CASADI, Backend
from loopwright.nn.layers import Layer
from loopwright.nn.sequential import Sequential, validate_layers
from loopwright.numerics.linear_algebra import matmul, pseudo_invert
from loopwright.signals import Array

DESCRIPTION_KIND = "network"
# An input's mean is subtracted before the first layer if its product with a weight exceeds this. Folded into the
# bias, it would cost an activation's argument more than 6 of float32's 24 bits.
MAX_FOLDED_OFFSET = 64.0


class Network(Sequential[Layer]):
    """A multi-layer perceptron (MLP). Call it on CasADi symbols in a model's equations or a law, or on numbers.

    In generated C it is a loop over constant weights, whatever its size.

    Parameters
    ----------
    layers : sequence of Layer
        The dense layers, in the order of evaluation.
    input_offset : array_like, shape (inputs,), optional
        Subtracted from the argument before the first layer, in the units of the inputs. By default it is zero.

    Examples
    --------
    >>> network = lw.Network([lw.Layer([[1.0], [-1.0]], [0, 0], "relu"), lw.Layer([[1.0, 1.0]], [0])])
    >>> float(network(-2.0))
    2.0
    """

    def __init__(self, layers: Sequence[Layer], *, input_offset: ArrayLike | None = None) -> None:
        layers = validate_layers(layers, Layer, "an lw.Layer")
        if not layers:
            raise ModelError("A network needs at least one layer.")
        input_count = layers[0].weight.shape[1]
        super().__init__((input_count,), layers)
        self.input_offset = np.zeros(input_count) if input_offset is None else np.array(input_offset, dtype=float)
        if self.input_offset.shape != (input_count,) or not np.isfinite(self.input_offset).all():
            raise ModelError(f"input_offset must be {input_count} finite numbers, one per input, got {input_offset!r}.")

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of inputs, then the number of outputs of each layer."""
        return tuple(size for (size,) in self.shapes)

    @cached_property
    def digest(self) -> str:
        """A hash of the layers."""
        content = hashlib.sha256(repr(self.sizes).encode())
        for layer in self.layers:
            content.update(layer.weight.tobytes() + layer.bias.tobytes() + layer.activation.encode())
        return content.hexdigest()[:12]

    @cached_property
    def function(self) -> ca.Function:
        """The layers, without `input_offset`, as a CasADi function that stays one call in any expression."""
        fields: dict[str, str | Array] = {"activations": " ".join(layer.activation for layer in self.layers)}
        for index, layer in enumerate(self.layers):
            fields[f"weight{index}"] = layer.weight
            fields[f"bias{index}"] = layer.bias
        argument = ca.MX.sym("input", self.sizes[0])
        result = self.evaluate_vector(CASADI, argument)
        return create_opaque_function(self.digest, argument, result, Description(DESCRIPTION_KIND, fields))

    def evaluate_vector(self, backend: Backend, vector: Any) -> Any:
        """Return the layers' outputs for one input, without `input_offset`. In CasADi this unrolls the layers."""
        for layer in self.layers:
            vector = layer.evaluate_vector(backend, vector)
        return vector

    def __call__(self, argument: Any) -> Any:
        """Return the outputs as a CasADi column, for a vector or a list of numbers or symbols."""
        if isinstance(argument, list | tuple):
            argument = ca.vertcat(*argument)
        input_count = argument.numel() if hasattr(argument, "numel") else np.size(argument)
        if input_count != self.sizes[0]:
            raise ModelError(f"{self!r} takes {self.sizes[0]} inputs, but was given {input_count}.")
        network = self._centred_network or self
        if network.input_offset.any():
            argument = ca.vec(argument) - network.input_offset
        return network.function(argument)

    @cached_property
    def _centred_network(self) -> "Network | None":
        """The same function with an input normalisation taken out of the first layer's bias, if it has one."""
        first = self.layers[0]
        max_bias = np.abs(first.bias).max()
        if max_bias <= MAX_FOLDED_OFFSET**2 or len(first.bias) < self.sizes[0] or self.input_offset.any():
            return None
        column_scales = np.abs(first.weight).max(axis=0)
        column_scales[column_scales == 0] = 1
        products = -matmul(pseudo_invert(first.weight / column_scales, 1e-6), first.bias)
        means = np.where(np.abs(products) > MAX_FOLDED_OFFSET, products / column_scales, 0)
        # A mean such as 24.1 then cancels an input of 24.1 exactly, in float32 as in float64.
        offset = np.array([float(f"{mean:.7g}") for mean in means])
        bias = first.bias + matmul(first.weight, offset)
        if np.abs(bias).max() * MAX_FOLDED_OFFSET > max_bias:
            return None
        return Network([replace(first, bias=bias), *self.layers[1:]], input_offset=offset)

    def __repr__(self) -> str:
        return f"Network({'-'.join(map(str, self.sizes))})"


def decode_network(description: Description) -> Network:
    """Return the network whose `function` has this description."""
    fields = description.fields
    activations = enumerate(str(fields["activations"]).split())
    return Network([Layer(fields[f"weight{index}"], fields[f"bias{index}"], name) for index, name in activations])


def is_network_function(function: ca.Function) -> bool:
    """Return whether `function` is the `function` of a Network."""
    description = read_description(function)
    return description is not None and description.kind == DESCRIPTION_KIND


def create_gaussian_layer(centres: ArrayLike, widths: ArrayLike) -> Layer:
    """Return the layer that maps [z, z^2] to exp(-sum(((z - centre) / width)^2) / 2), for each row of `centres`.

    Its terms cancel, so in float32 z should be scaled to lie within a few widths of zero.
    """
    means = np.atleast_2d(np.asarray(centres, dtype=float))
    precisions = np.broadcast_to(np.asarray(widths, dtype=float) ** -2, means.shape)
    return Layer(np.hstack([precisions * means, -precisions / 2]), -(precisions * means**2).sum(axis=1) / 2, "exp")
