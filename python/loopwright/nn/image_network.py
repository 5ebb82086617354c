"""A network that maps a small greyscale image to named outputs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from loopwright.errors import DataError, LoopwrightError, ModelError
from loopwright.nn.image_statistics import ImageStatistics
from loopwright.nn.layers import BaseLayer, Layer, Shape
from loopwright.nn.layers.activations import get_image_activation
from loopwright.nn.sequential import Sequential, format_shape
from loopwright.signals import SignalSpec, declare_signals, get_names

WHITE_LEVEL = 255
_MAX_PIXEL_COUNT = 128 * 128
_MAX_CHANNEL_COUNT = 16
_BATCH_SIZE = 256


class InputShape(tuple[int, ...]):
    """A network's (rows, columns, channels) and `bit_depth`: all that `read_picture` needs to prepare its input."""

    bit_depth: int | None = None


class PictureNetwork(Sequential[BaseLayer]):
    """A convolutional neural network (CNN) on a greyscale image whose pixels are from 0 (black) to 1 (white).

    Parameters
    ----------
    shape : sequence of int
        The image's (rows, columns) or (rows, columns, channels): at most 16,384 pixels and 16 channels.
    layers : sequence
        `Convolution`, `Padding`, `Pooling`, `Layer`, `Recurrent` and `Softmax` layers, in the order of evaluation.
    outputs : list of str or dict, optional
        The names of the outputs, or {name: unit}. By default they are y0, y1, ...
    image_statistics : ImageStatistics, optional
        The statistics of the training images, from which a `Camera` derives the limits of a valid image.
    bit_depth : int, optional
        The number of bits that the training images used, if they were 16-bit files.
    held_out : dict, optional
        The validation metrics from `fit_pictures`: the number of "pictures", the "accuracy" and each value's "rmse".

    Examples
    --------
    >>> network = lw.PictureNetwork((2, 2), [lw.Pooling(2, "mean")], ["brightness"])
    >>> network([[0, 255], [0, 255]])
    {'brightness': 0.5}
    """

    def __init__(
        self,
        shape: Sequence[int],
        layers: Sequence[BaseLayer],
        outputs: SignalSpec | None = None,
        *,
        image_statistics: ImageStatistics | None = None,
        bit_depth: int | None = None,
        held_out: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(validate_image_shape(shape), layers)
        for layer in self.layers:
            if isinstance(layer, Layer):
                get_image_activation(layer.activation)
        self.bit_depth = bit_depth
        self.image_statistics = image_statistics
        self.held_out = None if held_out is None else dict(held_out)
        output_count = math.prod(self.shapes[-1])
        default_names = [f"y{index}" for index in range(output_count)]
        self.outputs = tuple(declare_signals(default_names if outputs is None else outputs, "outputs"))
        if not len(set(get_names(self.outputs))) == len(self.outputs) == output_count:
            raise ModelError(f"outputs must have {output_count} distinct names, one per output, got {outputs!r}.")

    @property
    def shape(self) -> Shape:
        """The (rows, columns, channels) of the input."""
        shape = InputShape(self.shapes[0])
        shape.bit_depth = self.bit_depth
        return shape

    @property
    def is_recurrent(self) -> bool:
        """Whether the outputs depend on earlier images."""
        return any(layer.state_size for layer in self.layers)

    def __call__(self, pictures: ArrayLike) -> dict[str, Any]:
        """Return the outputs by name, for one image or for several along the first axis.

        Pixels are integers from 0 to 255 or floats from 0 to 1. A recurrent network takes the images as one sequence.
        """
        pixels = convert_to_pixels(pictures)
        shape = self.shape
        valid_shapes = [shape, shape[:2]] if shape[2] == 1 else [shape]
        is_single_image = pixels.shape in valid_shapes
        if not pixels.size or not (is_single_image or pixels.shape[1:] in valid_shapes):
            expected = format_shape(valid_shapes[-1])
            raise DataError(f"{self!r} takes images of {expected}, got an array of shape {pixels.shape}.")
        images = pixels.reshape(-1, *shape)
        batch_count = 1 if self.is_recurrent else math.ceil(len(images) / _BATCH_SIZE)
        results = np.vstack([self.evaluate_batch(batch / WHITE_LEVEL) for batch in np.array_split(images, batch_count)])
        return dict(zip(get_names(self.outputs), results[0].tolist() if is_single_image else results.T, strict=True))

    def __repr__(self) -> str:
        shapes = [shape for layer, shape in zip(self.layers, self.shapes[1:], strict=True) if layer.is_summarised]
        return f"PictureNetwork({' > '.join(map(format_shape, [self.shapes[0], *shapes]))})"


def validate_image_shape(shape: Any) -> Shape:
    """Return `shape` as (rows, columns, channels)."""
    extents = (*shape, 1)[: max(3, len(shape))] if isinstance(shape, list | tuple) else ()
    if len(extents) != 3 or not all(isinstance(extent, int | np.integer) and extent > 0 for extent in extents):
        raise ModelError(f"An image's shape must be (rows, columns) or (rows, columns, channels), got {shape!r}.")
    if extents[0] * extents[1] > _MAX_PIXEL_COUNT or extents[2] > _MAX_CHANNEL_COUNT:
        raise ModelError(
            f"An image of {format_shape(extents)} exceeds the limit of {_MAX_PIXEL_COUNT:,} pixels in "
            f"{_MAX_CHANNEL_COUNT} channels. Use smaller images, such as 32 by 32."
        )
    return tuple(map(int, extents))


def convert_to_pixels(images: ArrayLike, error: type[LoopwrightError] = DataError) -> np.ndarray:
    """Return `images` as bytes, given integers from 0 to 255 or floats from 0 to 1."""
    try:
        array = np.asarray(images)
    except ValueError:
        raise error("The images differ in size. Give them all the same rows and columns.") from None
    if array.dtype == np.uint8:
        return array
    is_integer = array.dtype.kind in "iu"
    white_level = WHITE_LEVEL if is_integer else 1
    # Noise may take a float slightly beyond 1, but bytes that were stored as floats go far beyond it.
    tolerance = 0 if is_integer else 1
    if array.dtype.kind not in "biuf" or not ((array >= -tolerance) & (array <= white_level + tolerance)).all():
        actual = f"{array.min():g} to {array.max():g}" if array.dtype.kind in "iuf" else f"{images!r:.60}"
        raise error(f"Pixels are integers from 0 to {WHITE_LEVEL} or floats from 0 to 1, got {actual}.")
    return np.rint(np.clip(array, 0, white_level) * (WHITE_LEVEL / white_level)).astype(np.uint8)
