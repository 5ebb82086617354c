"""Arranges the units that an AffineReader found as a sequence of dense layers."""

import numpy as np
from numpy.typing import NDArray

from loopwright.errors import ModelError
from loopwright.nn.layers import Layer
from loopwright.nn.network import Network
from loopwright.onnx_files.affine_reader import AffineReader
from loopwright.signals import Array


def build_network(reader: AffineReader, outputs: Array) -> Network:
    """Return the network for `outputs`, which are coefficients of the reader's columns.

    Units of one depth and activation share a layer. A value that skips a ReLU layer passes as relu(x) - relu(-x).
    """
    column_count = reader.column_count
    arguments = np.zeros((column_count, column_count))
    depths = np.zeros(column_count, dtype=int)
    activations = np.full(column_count, "", dtype=object)
    for group in reader.unit_groups:
        rows = slice(group.first_column, group.first_column + len(group.argument.matrix))
        arguments[rows] = group.argument.pad_matrix(column_count)
        activations[rows] = group.activation
        depths[rows] = 1 + depths[arguments[rows].any(axis=0)].max(initial=0)
    stages = {(depth, activation) for depth, activation in zip(depths.tolist(), activations, strict=True) if depth}

    # From the outputs backwards. `weights` and `next_activation` are the following layer, on the reader's columns.
    layers: list[Layer] = []
    weights = outputs
    next_activation = "linear"
    for depth, activation in sorted(stages, reverse=True):
        used_columns = np.flatnonzero(weights[:, 1:].any(axis=0)) + 1
        is_in_stage = (depths[used_columns] == depth) & (activations[used_columns] == activation)
        units = used_columns[is_in_stage]
        skipping = used_columns[~is_in_stage]
        if not len(units):
            continue
        if len(skipping) and activation != "relu":
            location = next(group.location for group in reversed(reader.unit_groups) if group.first_column <= units[0])
            raise ModelError(
                f"a connection skips its {location}, and a Network's {activation} layers have no skip connections. "
                "Export the part inside the skip, and add the rest in your equations; lw.load_model accepts a skip "
                "from input to output."
            )
        signed = skipping[activations[skipping] != "relu"]
        weight = np.hstack([weights[:, units], weights[:, skipping], -weights[:, signed]])
        layers.append(Layer(weight, weights[:, 0], next_activation))
        selectors = [_create_selector(skipping, column_count), -_create_selector(signed, column_count)]
        weights = np.vstack([arguments[units], *selectors])
        next_activation = activation
    layers.append(Layer(weights[:, 1 : 1 + reader.input_count], weights[:, 0], next_activation))
    last = layers[0]
    if len(layers) > 1 and not last.bias.any() and np.array_equal(last.weight, np.eye(len(last.bias))):
        del layers[0]
    return Network(layers[::-1], input_offset=reader.input_offset)


def _create_selector(columns: NDArray[np.intp], column_count: int) -> Array:
    """Return the rows of the identity matrix with these indices."""
    return (columns[:, None] == np.arange(column_count)).astype(float)
