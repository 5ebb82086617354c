"""The per-channel scaling layer, which represents input normalisation, batch normalisation and a lone activation."""

import math
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from loopwright.errors import ModelError
from loopwright.nn.backends import Backend
from loopwright.nn.layers.activations import get_activation, get_image_activation
from loopwright.nn.layers.base import OUTPUT_LOOP_OVERHEAD, BaseLayer, Shape, validate_array
from loopwright.nn.writers import CWriter, OnnxWriter, Operations
from loopwright.signals import Array


@dataclass(frozen=True, eq=False, init=False)
class Scaling(BaseLayer):
    """activation(scale * value + offset), by channel. Only "relu" uses `negative_slope` and `upper_bound`."""

    scale: Array
    offset: Array
    activation: str
    negative_slope: float
    upper_bound: float | None

    file_type = "Scaling"
    file_keys = ("scale", "offset", "activation", "leak", "ceiling")
    is_in_place = True
    is_summarised = False

    def __init__(
        self,
        scale: ArrayLike,
        offset: ArrayLike,
        activation: str = "linear",
        negative_slope: float = 0.0,
        upper_bound: float | None = None,
    ) -> None:
        vars(self).update(
            scale=validate_array(scale),
            offset=validate_array(offset),
            activation=get_image_activation(activation).name,
            negative_slope=float(validate_array(negative_slope)),
            upper_bound=None if upper_bound is None else float(validate_array(upper_bound)),
        )
        if upper_bound is not None and upper_bound <= 0:
            raise ModelError(f"A ReLU's upper bound must be greater than 0, got {upper_bound:g}.")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if len(input_shape) != 3 or not self.scale.shape == self.offset.shape == input_shape[2:]:
            raise ModelError("it needs an image, with a scale and an offset for each channel")
        return input_shape

    def evaluate_batch(self, backend: Backend, batch: Any) -> Any:
        activation = get_activation(self.activation)
        values = self.scale * batch + self.offset
        if not activation.is_rectifier:
            return activation.evaluate(backend, values)
        rectified = backend.library.where(values > 0, values, self.negative_slope * values)
        return backend.library.minimum(rectified, self.upper_bound or math.inf)

    def write_onnx(self, writer: OnnxWriter, value: str, input_shape: Shape) -> str:
        activation = get_activation(self.activation)
        value = writer.add_node("Mul", value, writer.add_constant(self.scale[:, None, None], "scale"))
        value = writer.add_node("Add", value, writer.add_constant(self.offset[:, None, None], "offset"))
        if not activation.is_rectifier:
            return activation.write_onnx(writer, value)
        value = writer.add_node("LeakyRelu", value, alpha=self.negative_slope)
        if self.upper_bound:
            value = writer.add_node("Min", value, writer.add_constant(self.upper_bound, "ceiling"))
        return value

    def write_c(self, writer: CWriter, input_shape: Shape) -> None:
        activation = get_activation(self.activation)
        rows, columns, channel_count = input_shape
        tables = (writer.add_table("scale", self.scale), writer.add_table("offset", self.offset))
        rectifier = (activation.is_rectifier, self.negative_slope, self.upper_bound or math.inf)
        writer.add_call("lw_nn_apply_scaling", *tables, "input", "output", rows * columns, channel_count, *rectifier)
        activation.write_c(writer, "output", math.prod(input_shape))

    def count_operations(self, input_shape: Shape) -> Operations:
        value_count = math.prod(input_shape)
        return [
            ("select", 2 * value_count),
            ("overhead", (OUTPUT_LOOP_OVERHEAD + 4) * value_count),
            *get_activation(self.activation).count_pass_operations(value_count),
        ]
