"""An image network as an ONNX file in PyTorch's layout: the input "picture" is (1, channels, rows, columns)."""

import os
from collections.abc import Mapping
from dataclasses import astuple, fields
from pathlib import Path
from typing import Any

import numpy as np
from onnx import numpy_helper

from loopwright.errors import ModelError
from loopwright.nn.image_network import PictureNetwork
from loopwright.nn.image_statistics import ImageStatistics
from loopwright.nn.layers import LAYER_TYPES, BaseLayer
from loopwright.nn.layers.base import write_onnx_flatten
from loopwright.onnx_files.builder import GraphBuilder
from loopwright.onnx_files.migrations import IMAGE_NETWORK_MIGRATIONS
from loopwright.onnx_files.network_file import NetworkFormat

FORMAT = NetworkFormat("picture network", 3, IMAGE_NETWORK_MIGRATIONS)
# The file key of each field of ImageStatistics, in order.
_STATISTICS_KEYS = ("min_brightness", "max_brightness", "min_span", "max_roughness", "min_correlation")


def save_picture_network(network: PictureNetwork, path: str | os.PathLike[str]) -> Path:
    """Save an image network as an ONNX file that any runtime executes.

    A recurrent layer adds an input and an output for its hidden state.

    Parameters
    ----------
    network : PictureNetwork
        The network. Its weights are rounded to float32.
    path : str or path-like
        The file to write.

    Returns
    -------
    pathlib.Path
        The file.

    Examples
    --------
    >>> network = lw.PictureNetwork((2, 2), [lw.Pooling(2, "mean")], ["brightness"])
    >>> path = lw.save_picture_network(network, "brightness.onnx")
    """
    if not isinstance(network, PictureNetwork):
        raise ModelError(f"network must be an lw.PictureNetwork, got {type(network).__name__}. The path comes second.")
    rows, columns, channel_count = network.shape
    builder = GraphBuilder()
    outputs = network.write_onnx(builder, builder.add_input("picture", (1, channel_count, rows, columns)))
    builder.add_output("outputs", write_onnx_flatten(builder, outputs, network.shapes[-1]), (1, len(network.outputs)))
    statistics = network.image_statistics
    description = {
        "shape": network.shape,
        "layers": [_encode_layer(layer) for layer in network.layers],
        "outputs": {signal.name: signal.unit for signal in network.outputs},
        "image_statistics": dict(zip(_STATISTICS_KEYS, astuple(statistics), strict=True)) if statistics else None,
        "bit_depth": network.bit_depth,
        "held_out": network.held_out,
    }
    return FORMAT.save_graph(path, builder.build_graph("pictures"), description)


def read_image_network(path: Path) -> PictureNetwork:
    graph, description = FORMAT.load_graph(path)
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    statistics = description["image_statistics"]
    return PictureNetwork(
        description["shape"],
        [_decode_layer(entry, index, arrays) for index, entry in enumerate(description["layers"])],
        description["outputs"],
        image_statistics=ImageStatistics(*(statistics[key] for key in _STATISTICS_KEYS)) if statistics else None,
        bit_depth=description["bit_depth"],
        held_out=description["held_out"],
    )


def _encode_layer(layer: Any) -> dict[str, Any]:
    """An array is described by its shape. Its values are an initializer of the graph."""
    entry = {"layer": layer.file_type}
    for key, field in zip(layer.file_keys, fields(layer), strict=True):
        value = getattr(layer, field.name)
        entry[key] = {"shape": value.shape} if isinstance(value, np.ndarray) else value
    return entry


def _decode_layer(entry: Mapping[str, Any], index: int, arrays: Mapping[str, np.ndarray]) -> BaseLayer:
    layer_type = next(layer_type for layer_type in LAYER_TYPES if layer_type.file_type == entry["layer"])
    arguments = []
    for key in layer_type.file_keys:
        value = entry[key]
        arguments.append(arrays[f"{index}.{key}"].reshape(value["shape"]) if isinstance(value, dict) else value)
    return layer_type(*arguments)
