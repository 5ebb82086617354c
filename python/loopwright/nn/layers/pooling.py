"""The max and average pooling layer."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopwright.errors import ModelError, suggest_name
from loopwright.nn.backends import Backend
from loopwright.nn.layers import windows
from loopwright.nn.layers.base import OUTPUT_LOOP_OVERHEAD, BaseLayer, Shape, validate_sizes
from loopwright.nn.layers.padding import Padding
from loopwright.nn.writers import CWriter, OnnxWriter, Operations

_ONNX_OPERATORS = {"max": "MaxPool", "mean": "AveragePool"}
_MIN_FLOAT32 = float(np.finfo(np.float32).min)


@dataclass(frozen=True, eq=False, init=False)
class Pooling(BaseLayer):
    """Max pooling or average pooling of each channel of an image.

    Parameters
    ----------
    size : int or (int, int)
        The rows and columns of the window, in pixels.
    kind : {"max", "mean"}
        The reduction over each window.
    stride : int or (int, int), optional
        The distance between window positions, in pixels. By default it equals `size`.

    Examples
    --------
    >>> lw.Pooling((4, 1), "mean").stride
    (4, 1)
    """

    size: Shape
    kind: str
    stride: Shape

    file_type = "Pooling"
    file_keys = ("size", "kind", "stride")
    is_in_place = True

    def __init__(self, size: int | Shape = 2, kind: str = "max", stride: int | Shape | None = None) -> None:
        if kind not in tuple(_ONNX_OPERATORS):
            raise ModelError(f"There is no pooling {kind!r}. {suggest_name(kind, _ONNX_OPERATORS)}")
        sizes = validate_sizes(size, 2, "size")
        strides = sizes if stride is None else validate_sizes(stride, 2, "stride")
        vars(self).update(size=sizes, kind=kind, stride=strides)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        """Return the shape of the pooled image."""
        return (*windows.count_window_positions(input_shape, self.size, self.stride), input_shape[2])

    def evaluate_batch(self, backend: Backend, batch: Any) -> Any:
        """Return the pooled images."""
        slices = backend.library.stack(windows.list_window_slices(batch, self.size, self.stride))
        return slices.max(axis=0) if self.kind == "max" else slices.mean(axis=0)

    def write_onnx(self, writer: OnnxWriter, value: str, input_shape: Shape) -> str:
        """Add a MaxPool or AveragePool node."""
        return writer.add_node(_ONNX_OPERATORS[self.kind], value, kernel_shape=self.size, strides=self.stride)

    def write_c(self, writer: CWriter, input_shape: Shape) -> None:
        """Add the statements from `input` to `output`."""
        windows.write_c_window(writer, input_shape, self.size, self.stride)
        writer.add_call("lw_nn_apply_pooling", "input", "output", "window", self.kind == "max")

    def count_operations(self, input_shape: Shape) -> Operations:
        """Return the cost for one image."""
        output_count = math.prod(self.compute_output_shape(input_shape))
        pixel_count = math.prod(self.size) * output_count
        return [("select", pixel_count), ("overhead", 3 * pixel_count + OUTPUT_LOOP_OVERHEAD * output_count)]


def read_onnx_pooling(operator: str, attributes: Mapping[str, Any], shape: Shape) -> list[BaseLayer]:
    """Return the layers of a MaxPool or AveragePool node on an image of `shape`, or none if it is unsupported."""
    size = attributes["kernel_shape"]
    stride = attributes.get("strides", (1, 1))
    widths = windows.read_onnx_padding(attributes, shape, size, stride)
    is_max = operator == _ONNX_OPERATORS["max"]
    averages_padding = attributes.get("count_include_pad") and not attributes.get("ceil_mode")
    if max(attributes.get("dilations", (1, 1))) > 1 or (any(widths) and not is_max and not averages_padding):
        return []
    pooling = Pooling(size, "max" if is_max else "mean", stride)
    return [Padding(widths, _MIN_FLOAT32 if is_max else 0.0), pooling] if any(widths) else [pooling]
