"""The constant padding layer."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopwright.nn.backends import Backend
from loopwright.nn.layers.base import BaseLayer, Shape, validate_array, validate_sizes
from loopwright.nn.layers.windows import count_window_positions
from loopwright.nn.writers import CWriter, OnnxWriter, Operations


@dataclass(frozen=True, eq=False, init=False)
class Padding(BaseLayer):
    """Constant padding around an image.

    Parameters
    ----------
    widths : int or (int, int, int, int)
        The pixels to add at the top, left, bottom and right.
    fill : float
        The value of the added pixels.

    Examples
    --------
    >>> lw.Padding(1).widths
    (1, 1, 1, 1)
    """

    widths: Shape
    fill: float

    file_type = "Padding"
    file_keys = ("widths", "fill")
    is_summarised = False

    def __init__(self, widths: int | Shape = 1, fill: float = 0.0) -> None:
        vars(self).update(widths=validate_sizes(widths, 4, "widths", minimum=0), fill=float(validate_array(fill)))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        """Return the shape of the padded image."""
        rows, columns = count_window_positions(input_shape, (1, 1), (1, 1))
        top, left, bottom, right = self.widths
        return (top + rows + bottom, left + columns + right, input_shape[2])

    def evaluate_batch(self, backend: Backend, batch: Any) -> Any:
        """Return the padded images."""
        top, left, bottom, right = self.widths
        return backend.library.pad(batch, ((0, 0), (top, bottom), (left, right), (0, 0)), constant_values=self.fill)

    def write_onnx(self, writer: OnnxWriter, value: str, input_shape: Shape) -> str:
        """Add a Pad node."""
        top, left, bottom, right = self.widths
        pads = writer.add_indices(0, 0, top, left, 0, 0, bottom, right)
        return writer.add_node("Pad", value, pads, writer.add_constant(self.fill, "fill"))

    def write_c(self, writer: CWriter, input_shape: Shape) -> None:
        """Add the statement from `input` to `output`."""
        rows, columns, channel_count = input_shape
        top, left, bottom, right = self.widths
        padded_columns = left + columns + right
        pixel_counts = (columns, top * padded_columns + left, right + left, right + bottom * padded_columns)
        value_counts = [pixel_count * channel_count for pixel_count in pixel_counts]
        writer.add_call("lw_nn_apply_padding", "input", "output", rows, *value_counts, self.fill)

    def count_operations(self, input_shape: Shape) -> Operations:
        """Return the cost for one image."""
        return [("overhead", 6 * math.prod(self.compute_output_shape(input_shape)))]


def read_onnx_pad(constants: Sequence[Any], attributes: Mapping[str, Any], is_channels_first: bool) -> list[BaseLayer]:
    """Return the layer of a Pad node, or none if it is not constant padding of the rows and columns."""
    fill, axes = [*constants[1:], None, None][:2]
    pads = np.zeros((2, 4), dtype=int)
    pads[:, slice(None) if axes is None else axes] = np.reshape(constants[0], (2, -1))
    widths = pads[:, slice(2, 4) if is_channels_first else slice(1, 3)].ravel()
    if attributes.get("mode", b"constant") != b"constant" or pads.min() < 0 or widths.sum() != pads.sum():
        return []
    return [Padding(tuple(widths), 0.0 if fill is None else np.ravel(fill)[0])]
