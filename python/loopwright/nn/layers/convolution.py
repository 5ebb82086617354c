"""The two-dimensional convolution layer."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag

from loopwright.checks import validate_integer
from loopwright.errors import ModelError
from loopwright.nn.backends import Backend
from loopwright.nn.layers import windows
from loopwright.nn.layers.activations import get_activation, get_image_activation
from loopwright.nn.layers.base import OUTPUT_LOOP_OVERHEAD, BaseLayer, Shape, validate_array, validate_sizes
from loopwright.nn.layers.dense import Layer
from loopwright.nn.layers.padding import Padding
from loopwright.nn.packing import MAX_PAIR_STRIP_WIDTH
from loopwright.nn.writers import CWriter, OnnxWriter, Operations
from loopwright.signals import Array

_MAX_FILTER_PARAMETER = 256


@dataclass(frozen=True, eq=False, init=False)
class Convolution(BaseLayer):
    """A 2D convolution (cross-correlation) without padding, followed by an activation.

    Parameters
    ----------
    weight : array_like, shape (output channels, input channels, rows, columns)
        The filters, in PyTorch's layout.
    bias : array_like, shape (output channels,)
        The bias of each filter.
    activation : str
        The name of the activation, such as "linear", "tanh" or "relu".
    stride : int or (int, int)
        The distance between window positions along the rows and the columns, in pixels.

    Examples
    --------
    >>> lw.Convolution([[[[-1.0, 1.0]]]], [0.0], "relu")
    Convolution(1 > 1, 1x2, stride (1, 1), relu)
    """

    weight: Array
    bias: Array
    activation: str
    stride: Shape

    file_type = "Convolution"
    file_keys = ("weight", "bias", "activation", "stride")

    def __init__(self, weight: ArrayLike, bias: ArrayLike, activation: str = "linear", stride: int | Shape = 1) -> None:
        filters = validate_array(weight)
        biases = validate_array(bias)
        if filters.ndim != 4 or not filters.size or biases.shape != filters.shape[:1]:
            raise ModelError(
                f"A convolution's weight has shape {filters.shape} and its bias {biases.shape}. "
                "Give a weight of (outputs, channels, rows, columns), and one bias per output."
            )
        strides = validate_sizes(stride, 2, "stride")
        vars(self).update(weight=filters, bias=biases, activation=get_image_activation(activation).name, stride=strides)

    def __repr__(self) -> str:
        filter_count, channel_count, rows, columns = self.weight.shape
        sizes = f"{channel_count} > {filter_count}, {rows}x{columns}"
        return f"Convolution({sizes}, stride {self.stride}, {self.activation})"

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        """Return (rows, columns, filters)."""
        positions = windows.count_window_positions(input_shape, self.weight.shape[2:], self.stride)
        if input_shape[2] != self.weight.shape[1]:
            raise ModelError(f"its filters have {self.weight.shape[1]} channels")
        return (*positions, len(self.bias))

    def evaluate_batch(self, backend: Backend, batch: Any) -> Any:
        """Return the output images."""
        patches = extract_patches(backend, batch, self.weight.shape[2:], self.stride)
        outputs = self._create_patch_layer().evaluate_batch(backend, patches.reshape(-1, patches.shape[-1]))
        return outputs.reshape(*patches.shape[:-1], -1)

    def write_onnx(self, writer: OnnxWriter, value: str, input_shape: Shape) -> str:
        """Add a Conv node and the activation."""
        weight = writer.add_constant(self.weight, "weight")
        bias = writer.add_constant(self.bias, "bias")
        sums = writer.add_node("Conv", value, weight, bias, strides=self.stride)
        return get_activation(self.activation).write_onnx(writer, sums)

    def write_c(self, writer: CWriter, input_shape: Shape) -> None:
        """Add the statements from `input` to `output`."""
        activation = get_activation(self.activation)
        weights, bias, strip_width = self._create_patch_layer().add_c_tables(writer, MAX_PAIR_STRIP_WIDTH)
        windows.write_c_window(writer, input_shape, self.weight.shape[2:], self.stride)
        sizes = ("window", len(self.bias), strip_width)
        writer.add_call("lw_nn_apply_convolution", weights, bias, "input", "output", *sizes, activation.is_rectifier)
        activation.write_c(writer, "output", math.prod(self.compute_output_shape(input_shape)))

    def count_operations(self, input_shape: Shape) -> Operations:
        """Return the cost for one image. A wider strip shares each loaded pixel among more filters."""
        multiply_add_count = self.count_multiply_adds(input_shape)
        load_overhead = 1.6 + 3 / min(len(self.bias), MAX_PAIR_STRIP_WIDTH)
        output_count = math.prod(self.compute_output_shape(input_shape))
        return [
            ("register_multiply_add", multiply_add_count),
            ("overhead", load_overhead * multiply_add_count + OUTPUT_LOOP_OVERHEAD * output_count),
            *get_activation(self.activation).count_pass_operations(output_count),
        ]

    def count_multiply_adds(self, input_shape: Shape) -> int:
        """Return the number of weights times the number of window positions."""
        return math.prod(self.compute_output_shape(input_shape)[:2]) * self.weight.size

    def _create_patch_layer(self) -> Layer:
        """Return the dense layer that maps one result of `extract_patches` to one output pixel."""
        return Layer(self.weight.transpose(0, 2, 3, 1).reshape(len(self.bias), -1), self.bias, self.activation)


@dataclass(frozen=True)
class Filters:
    """The specification of a convolution to be trained: zero padding, ReLU filters, then max pooling.

    Parameters
    ----------
    count : int
        The number of filters.
    size : int
        The height and width of each filter, in pixels.
    stride : int
        The distance between window positions, in pixels.
    pool : int
        The height and width of the pooling window. 1 means no pooling.

    Examples
    --------
    >>> filters = [lw.Filters(8, size=5, stride=2), lw.Filters(16, pool=2)]
    """

    count: int
    size: int = 3
    stride: int = 1
    pool: int = 1

    def __post_init__(self) -> None:
        for parameter_name, value in vars(self).items():
            validate_integer(value, parameter_name, _MAX_FILTER_PARAMETER, error=ModelError)

    @property
    def padding_width(self) -> int:
        """The pixels of zero padding on each side."""
        return (self.size - 1) // 2


def extract_patches(backend: Backend, images: Any, size: Shape, stride: Shape) -> Any:
    """Return each window as one pixel (im2col), in the order row, column, channel.

    On a CPU, the gradient of JAX's own convolution takes ten times as long as that of a product with these patches.
    """
    return backend.library.concatenate(windows.list_window_slices(images, size, stride), axis=-1)


def read_onnx_convolution(constants: Sequence[Any], attributes: Mapping[str, Any], shape: Shape) -> list[BaseLayer]:
    """Return the layers of a Conv node on an image of `shape`. `constants` are the node's other inputs."""
    stride = attributes.get("strides", (1, 1))
    weight = _expand_filters(constants[0], attributes.get("group", 1), attributes.get("dilations", (1, 1)))
    bias = [*constants, None][1]
    convolution = Convolution(weight, np.zeros(len(weight)) if bias is None else bias, stride=stride)
    widths = windows.read_onnx_padding(attributes, shape, weight.shape[2:], stride)
    return [Padding(widths), convolution] if any(widths) else [convolution]


def _expand_filters(weight: np.ndarray, group_count: int, dilations: Shape) -> np.ndarray:
    """Return grouped or dilated filters as ordinary ones, with zeros."""
    extents = [(size - 1) * dilation + 1 for size, dilation in zip(weight.shape[2:], dilations, strict=True)]
    dilated = np.zeros((*weight.shape[:2], *extents))
    dilated[:, :, :: dilations[0], :: dilations[1]] = weight
    groups = dilated.reshape(group_count, len(weight) // group_count, -1)
    return block_diag(*groups).reshape(len(weight), -1, *extents)
