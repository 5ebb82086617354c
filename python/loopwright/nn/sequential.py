"""A sequence of layers: the implementation that dense networks and image networks share."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from loopwright.checks import is_unordered
from loopwright.errors import ModelError
from loopwright.immutable import Immutable
from loopwright.nn.backends import NUMPY
from loopwright.nn.layers import BaseLayer, Shape
from loopwright.nn.writers import OnnxWriter
from loopwright.signals import Array

LayerType = TypeVar("LayerType", bound=BaseLayer)


class Sequential(Immutable, Generic[LayerType]):
    """`shapes` has the shape of one input, then that of each layer's output."""

    def __init__(self, input_shape: Shape, layers: Sequence[LayerType]) -> None:
        self.layers = validate_layers(layers)
        self.shapes = [input_shape]
        for index, layer in enumerate(self.layers):
            try:
                self.shapes.append(layer.compute_output_shape(self.shapes[-1]))
            except ModelError as error:
                raise ModelError(
                    f"Layer {index} ({type(layer).__name__}) is given {format_shape(self.shapes[-1])} values, "
                    f"but {error}."
                ) from None

    @property
    def multiply_adds(self) -> list[int]:
        """The multiply-accumulate operations (MACs) of each layer, for one input."""
        return [layer.count_multiply_adds(shape) for layer, shape in zip(self.layers, self.shapes, strict=False)]

    def evaluate_batch(self, batch: Array) -> Array:
        """Return one row of the layers' outputs for each input along the first axis, without validation."""
        for layer in self.layers:
            batch = layer.evaluate_batch(NUMPY, batch)
        return batch.reshape(len(batch), -1)

    def write_onnx(self, writer: OnnxWriter, value: str) -> str:
        """Add the nodes of the layers, applied to the tensor `value`, and return the name of the result."""
        for index, layer in enumerate(self.layers):
            writer.begin_layer(index)
            value = layer.write_onnx(writer, value, self.shapes[index])
        return value


def validate_layers(
    layers: Sequence[LayerType], layer_type: type = BaseLayer, description: str = "a layer"
) -> tuple[LayerType, ...]:
    if is_unordered(layers):
        raise ModelError("layers must be a list in the order of evaluation, not a set.")
    sequence = tuple(layers)
    for index, layer in enumerate(sequence):
        if not isinstance(layer, layer_type):
            raise ModelError(f"layers[{index}] must be {description}, got {type(layer).__name__}.")
    return sequence


def format_shape(shape: Shape) -> str:
    return "x".join(map(str, shape))
