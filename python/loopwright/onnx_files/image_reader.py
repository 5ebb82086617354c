"""Reads an exported graph whose input is an image, and collects its layers. AffineReader handles the dense part."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx

from loopwright.errors import ModelError
from loopwright.nn.image_network import WHITE_LEVEL
from loopwright.nn.layers import BaseLayer, Convolution, Pooling, Recurrent, Scaling, Shape, Softmax
from loopwright.nn.layers.activations import LIPSCHITZ_NAMES
from loopwright.nn.layers.convolution import read_onnx_convolution
from loopwright.nn.layers.padding import read_onnx_pad
from loopwright.nn.layers.pooling import read_onnx_pooling
from loopwright.nn.layers.recurrent import read_onnx_gru
from loopwright.numerics.linear_algebra import matmul
from loopwright.onnx_files.affine_reader import AffineReader, AffineTensor
from loopwright.onnx_files.dense_layout import build_network
from loopwright.onnx_files.node import Node
from loopwright.signals import Array

_LAYOUT_OPERATORS = {"Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Gather"}
_SCALING_OPERATORS = {"Add", "Sub", "Mul", "Div", "Neg", "BatchNormalization"}
_GLOBAL_POOLINGS = {"GlobalAveragePool": "mean", "ReduceMean": "mean", "GlobalMaxPool": "max", "ReduceMax": "max"}
_VECTOR_OPERATORS = {"Gemm", "MatMul", "GRU", "Softmax", "Concat", "Split"}
# A graph that starts by scaling its input by less than this takes bytes, not values from 0 to 1.
_MAX_BYTE_INPUT_SCALE = 0.1


@dataclass(frozen=True)
class _ImageTensor:
    """A tensor whose elements are scale * outputs[indices] + offset, of the outputs of the last layer."""

    indices: np.ndarray
    scale: Array
    offset: Array

    @property
    def shape(self) -> Shape:
        return self.indices.shape


@dataclass(frozen=True)
class _StaleTensor:
    """A tensor from before the last layer, or the result of the node at `location` on one. No output may use it."""

    shape: Shape | None
    location: str = "outputs"


class _Nonlinearity(NamedTuple):
    """The last arguments of `Scaling`."""

    activation: str = "linear"
    negative_slope: float = 0.0
    upper_bound: float | None = None


_NO_NONLINEARITY = _Nonlinearity()


class ImageReader(AffineReader):
    """`white_level` is the graph's input for a white pixel. If it is None, it is inferred from the first scaling."""

    remedy = (
        "Loopwright reads a sequence of 2D convolutions, pooling, batch normalisation, dense layers and GRUs, with the "
        f"activations {', '.join(LIPSCHITZ_NAMES)}, sigmoid and leaky ReLU, and a softmax at the end. Build the "
        "network from those, and export it for inference."
    )

    def __init__(
        self, model: onnx.ModelProto, image_shape: Shape, white_level: float | None, is_dry_run: bool = False
    ) -> None:
        super().__init__(model, is_dry_run=is_dry_run)
        self.white_level = white_level
        self._layers: list[BaseLayer] = []
        # Of the last layer's output.
        self._shape = image_shape

    def read_layers(self, port: str, pixel_indices: np.ndarray, states: Mapping[str, np.ndarray]) -> list[BaseLayer]:
        """`pixel_indices` has the index in the image of each element of the input `port`. `states` are its others."""
        results = self.read_graph(self._graph, {port: _create_image_tensor(pixel_indices), **states})
        for result in results:
            if isinstance(result, _StaleTensor):
                raise ModelError(f"a connection to its {result.location} skips a layer. {self.remedy}")
        outputs = self._stack_matrices([self._convert_to_affine(result) for result in results])
        if not self.is_dry_run:
            self._add_output_layers(outputs)
        return self._layers

    def apply_node(self, node: Node, arguments: list[Any]) -> list[Any]:
        operator = node.operator
        if operator in ("Loop", "Scan"):
            raise ModelError(
                f"its {self.location} is not supported. That is how Keras writes a recurrent layer: export the layers "
                "before it, and add a GRU's weights as an lw.Recurrent."
            )
        if operator == "CastLike" and isinstance(arguments[1], _ImageTensor | _StaleTensor):
            arguments[1] = np.zeros(())
        if operator == "Shape" and isinstance(arguments[0], _ImageTensor | _StaleTensor) and arguments[0].shape:
            return node.evaluate([np.zeros(arguments[0].shape)])
        for argument in arguments:
            if isinstance(argument, _StaleTensor):
                location = self.location if argument.shape else argument.location
                return [_StaleTensor(None, location)] * len(node.proto.output)
        image_indices = [index for index, argument in enumerate(arguments) if isinstance(argument, _ImageTensor)]
        if image_indices and operator not in _VECTOR_OPERATORS:
            if sum(isinstance(argument, _ImageTensor | AffineTensor) for argument in arguments) > 1:
                raise ModelError(f"its {self.location} combines two signals. {self.remedy}")
            return [self._apply_to_image(node, arguments, image_indices[0])]
        arguments = [self._convert_to_affine(argument) for argument in arguments]
        if operator == "GRU":
            return self._apply_gru(node, arguments[0], arguments[1:])
        if operator == "Softmax" and isinstance(arguments[0], AffineTensor):
            return [self._add_units("softmax", arguments[0])]
        return super().apply_node(node, arguments)

    def _apply_to_image(self, node: Node, arguments: list[Any], image_index: int) -> _ImageTensor:
        operator = node.operator
        image = arguments[image_index]

        def evaluate_on(values: np.ndarray) -> np.ndarray:
            return node.evaluate([*arguments[:image_index], values, *arguments[image_index + 1 :]])[0]

        if operator in ("Identity", "Dropout", "Cast") or (operator, image_index) == ("CastLike", 0):
            return image
        if operator in _LAYOUT_OPERATORS:
            return _ImageTensor(evaluate_on(image.indices), evaluate_on(image.scale), evaluate_on(image.offset))
        if operator in _SCALING_OPERATORS and (operator, image_index) != ("Div", 1):
            offset = evaluate_on(image.offset)
            if offset.shape == image.shape:
                return _ImageTensor(image.indices, evaluate_on(image.offset + image.scale) - offset, offset)
        if nonlinearity := _read_nonlinearity(node, arguments[1:]):
            # sigmoid(x) = tanh(x / 2) / 2 + 1 / 2.
            factor = 0.5 if operator == "Sigmoid" else 1.0
            self._add_scaling(_ImageTensor(image.indices, factor * image.scale, factor * image.offset), nonlinearity)
            return _ImageTensor(image.indices, np.full(image.shape, factor), np.full(image.shape, 1 - factor))
        if operator in _GLOBAL_POOLINGS:
            channels = evaluate_on((image.indices % self._shape[2]).astype(float))
            if channels.size == self._shape[2]:
                self._add_image_layers(image, [Pooling(self._shape[:2], _GLOBAL_POOLINGS[operator])])
                return _create_image_tensor(np.rint(channels).astype(int))
        return self._apply_spatial_operator(node, image, arguments[1:])

    def _apply_spatial_operator(self, node: Node, image: _ImageTensor, constants: list[Any]) -> _ImageTensor:
        is_channels_first = np.array_equal(image.indices, self._create_indices(is_channels_first=True))
        is_channels_last = np.array_equal(image.indices, self._create_indices(is_channels_first=False))
        layers = []
        if node.operator == "Pad" and (is_channels_first or is_channels_last):
            layers = read_onnx_pad(constants, node.attributes, is_channels_first)
        elif node.operator == "Conv" and is_channels_first:
            layers = read_onnx_convolution(constants, node.attributes, self._shape)
        elif node.operator in ("MaxPool", "AveragePool") and is_channels_first:
            layers = read_onnx_pooling(node.operator, node.attributes, self._shape)
        if not layers:
            raise ModelError(f"its {self.location} is not supported as it is used there. {self.remedy}")
        self._add_image_layers(image, layers)
        return _create_image_tensor(self._create_indices(is_channels_first))

    def _add_image_layers(self, image: _ImageTensor, layers: list[BaseLayer]) -> None:
        self._add_scaling(image)
        for layer in layers:
            self._add_layer(layer, layer.compute_output_shape(self._shape))

    def _add_scaling(self, image: _ImageTensor, nonlinearity: _Nonlinearity = _NO_NONLINEARITY) -> None:
        """Add a layer for the image's scaling and `nonlinearity`, or fold them into the preceding convolution."""
        channels = image.indices % self._shape[2]
        element_scales = self._apply_white_level(image.scale)
        scales = np.zeros(self._shape[2])
        offsets = np.zeros(self._shape[2])
        scales[channels] = element_scales
        offsets[channels] = image.offset
        if not np.allclose([scales[channels], offsets[channels]], [element_scales, image.offset]):
            raise ModelError(f"each pixel is scaled differently before its {self.location}. Scale by channel.")
        last = self._layers[-1] if self._layers else None
        is_foldable = not nonlinearity.negative_slope and not nonlinearity.upper_bound
        if isinstance(last, Convolution) and last.activation == "linear" and is_foldable:
            weight = last.weight * scales[:, None, None, None]
            bias = last.bias * scales + offsets
            self._layers.pop()
            self._add_layer(Convolution(weight, bias, nonlinearity.activation, last.stride), self._shape)
        elif nonlinearity.activation != "linear" or offsets.any() or not np.allclose(scales, 1, rtol=1e-6):
            self._add_layer(Scaling(scales, offsets, *nonlinearity), self._shape)

    def _apply_white_level(self, scale: Array) -> Array:
        """Return `scale` for pixels from 0 to 1, if it applies to the input image."""
        if self.white_level is None:
            self.white_level = WHITE_LEVEL if np.abs(scale).max() < _MAX_BYTE_INPUT_SCALE else 1
        return scale if self._layers else scale * self.white_level

    def _add_layer(self, layer: BaseLayer, output_shape: Shape) -> None:
        self._layers.append(layer)
        self._shape = output_shape
        self.unit_groups = []
        self.column_count = 1
        for name, tensor in self.tensors.items():
            if isinstance(tensor, _ImageTensor | AffineTensor):
                self.tensors[name] = _StaleTensor(tensor.shape)

    def _create_indices(self, is_channels_first: bool) -> np.ndarray:
        indices = np.arange(math.prod(self._shape)).reshape(1, *self._shape)
        return indices.transpose(0, 3, 1, 2) if is_channels_first else indices

    def _convert_to_affine(self, tensor: Any) -> Any:
        """Return an image as an AffineTensor, whose inputs are the outputs of the last layer."""
        if not isinstance(tensor, _ImageTensor):
            return tensor
        if self.column_count == 1:
            self.input_count = self._add_columns(self._shape)
        selector = (tensor.indices.reshape(-1, 1) + 1 == np.arange(self.column_count)).astype(float)
        return AffineTensor(tensor.shape, selector).scale_elements(self._apply_white_level(tensor.scale), tensor.offset)

    def _apply_gru(self, node: Node, sequence: AffineTensor, constants: list[Any]) -> list[AffineTensor]:
        gru = read_onnx_gru(constants, node.attributes)
        if gru is None or sequence.shape[:2] != (1, 1):
            raise ModelError(
                f"its {self.location} is not a forward GRU that takes one image at a time, starts from a zero state, "
                "and applies the reset gate after the product. Export it for a sequence of length 1."
            )
        size = gru.state_size
        *layers, last = build_network(self, sequence.pad_matrix(self.column_count)).layers
        if last.activation == "linear":
            bias = gru.bias.copy()
            bias[: 3 * size] += matmul(gru.weight, last.bias)
            gru = Recurrent(matmul(gru.weight, last.weight), gru.memory_weight, bias)
        else:
            layers.append(last)
        self._layers += layers
        self._add_layer(gru, (size,))
        state = self._convert_to_affine(_create_image_tensor(np.arange(size))).matrix
        return [AffineTensor((1, 1, 1, size), state), AffineTensor((1, 1, size), state)]

    def _add_output_layers(self, outputs: Array) -> None:
        softmaxes = []
        for group in self.unit_groups:
            if group.activation != "softmax":
                continue
            count = len(group.argument.matrix)
            first = int(np.argmax(outputs[:, group.first_column]))
            rows = slice(first, first + count)
            if not np.array_equal(outputs[rows], np.eye(count, self.column_count, group.first_column)):
                raise ModelError(f"its {group.location} does not lead directly to the outputs. {self.remedy}")
            outputs[rows] = group.argument.pad_matrix(self.column_count)
            softmaxes.append(Softmax(count, first))
        if softmaxes or not np.array_equal(outputs, np.eye(self.input_count, self.column_count, 1)):
            self._layers += [*build_network(self, outputs).layers, *softmaxes]


def _create_image_tensor(indices: np.ndarray) -> _ImageTensor:
    return _ImageTensor(indices, np.ones(indices.shape), np.zeros(indices.shape))


def _read_nonlinearity(node: Node, constants: list[Any]) -> _Nonlinearity | None:
    if node.activation and node.activation.is_lipschitz:
        return _Nonlinearity(node.activation.name)
    match node.operator:
        case "Sigmoid":
            return _Nonlinearity("tanh")
        case "LeakyRelu":
            return _Nonlinearity("relu", node.attributes.get("alpha", 0.01))
        case "Min":
            return _Nonlinearity("relu", 1.0, float(constants[0]))
        case "Clip":
            low, high = [*constants, None, None][:2]
            return _Nonlinearity("relu", 0.0, None if high is None else float(high)) if low == 0 else None
    return None
