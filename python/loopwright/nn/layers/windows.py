"""The geometry of a sliding window, which convolution and pooling share."""

import math
from collections.abc import Mapping
from typing import Any

from loopwright.errors import ModelError
from loopwright.nn.layers.base import Shape
from loopwright.nn.writers import CWriter


def count_window_positions(image_shape: Shape, size: Shape, stride: Shape) -> Shape:
    """Return the rows and columns of the positions at which the window lies inside the image."""
    if len(image_shape) != 3 or size[0] > image_shape[0] or size[1] > image_shape[1]:
        raise ModelError(f"it needs an image of at least {size[0]} by {size[1]}")
    return tuple((image_shape[axis] - size[axis]) // stride[axis] + 1 for axis in (0, 1))


def list_window_slices(images: Any, size: Shape, stride: Shape) -> list[Any]:
    """Return, for each offset within the window in row-major order, that pixel at every window position."""
    row_span = images.shape[1] - size[0] + 1
    column_span = images.shape[2] - size[1] + 1
    return [
        images[:, row : row + row_span : stride[0], column : column + column_span : stride[1]]
        for row in range(size[0])
        for column in range(size[1])
    ]


def write_c_window(writer: CWriter, image_shape: Shape, size: Shape, stride: Shape) -> None:
    """Define the constant `window`."""
    output_rows, output_columns = count_window_positions(image_shape, size, stride)
    members = {
        "image_columns": image_shape[1],
        "channel_count": image_shape[2],
        "height": size[0],
        "width": size[1],
        "row_stride": stride[0],
        "column_stride": stride[1],
        "position_count": output_rows * output_columns,
        "positions_per_row": output_columns,
    }
    writer.add_struct("const lw_window_t window", members)


def read_onnx_padding(attributes: Mapping[str, Any], image_shape: Shape, size: Shape, stride: Shape) -> Shape:
    """Return the (top, left, bottom, right) padding that the attributes of a Conv or pooling node imply."""
    widths = list(attributes.get("pads", (0, 0, 0, 0)))
    auto_pad = attributes.get("auto_pad", b"")
    for axis in (0, 1):
        extent = image_shape[axis]
        if auto_pad.startswith(b"SAME"):
            total = max(0, (math.ceil(extent / stride[axis]) - 1) * stride[axis] + size[axis] - extent)
            widths[axis] = (total + (auto_pad == b"SAME_LOWER")) // 2
            widths[axis + 2] = total - widths[axis]
        elif attributes.get("ceil_mode"):
            extension = -(extent + widths[axis] + widths[axis + 2] - size[axis]) % stride[axis]
            # The last window must start within the image.
            if widths[axis + 2] + extension < size[axis]:
                widths[axis + 2] += extension
    return tuple(widths)
