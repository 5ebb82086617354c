"""The interface of a layer, and the validation of layers' arguments."""

from abc import ABC, abstractmethod
from numbers import Integral
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from loopwright.checks import is_unordered
from loopwright.errors import ModelError
from loopwright.nn.backends import Backend
from loopwright.nn.writers import CWriter, OnnxWriter, Operations
from loopwright.signals import Array

Shape: TypeAlias = tuple[int, ...]
# The overhead of the loop around each output of an image network's layer.
OUTPUT_LOOP_OVERHEAD = 14


class BaseLayer(ABC):
    """A subclass is a frozen dataclass whose fields are its constructor's parameters."""

    # The layer's type in a file, and the file key of each field, in order. They never change when code is renamed.
    file_type: ClassVar[str]
    file_keys: ClassVar[tuple[str, ...]]
    # Whether its C may overwrite its input.
    is_in_place: ClassVar[bool] = False
    # Whether a network's repr lists its output shape.
    is_summarised: ClassVar[bool] = True

    @property
    def state_size(self) -> int:
        """The number of values that the layer keeps from one input to the next."""
        return 0

    @abstractmethod
    def compute_output_shape(self, input_shape: Shape) -> Shape:
        """Return the shape of one output. Raises ModelError with a clause on what the layer needs instead."""

    @abstractmethod
    def evaluate_batch(self, backend: Backend, batch: Any) -> Any:
        """Return the outputs for the inputs along the first axis of a NumPy or JAX array."""

    @abstractmethod
    def write_onnx(self, writer: OnnxWriter, value: str, input_shape: Shape) -> str:
        """Add the nodes that apply the layer to the tensor `value`, whose images are channels-first."""

    @abstractmethod
    def write_c(self, writer: CWriter, input_shape: Shape) -> None:
        """Add the statements that compute the array `output` from `input`, and that update `state` if it has one."""

    @abstractmethod
    def count_operations(self, input_shape: Shape) -> Operations:
        """Return the cost of `write_c`. The "overhead" counts are fitted, with a margin, to traces of the firmware."""

    def count_multiply_adds(self, input_shape: Shape) -> int:
        """Return the number of products with a weight matrix's entries, for one input."""
        return 0


def validate_array(values: ArrayLike) -> Array:
    """Return `values` as a read-only copy."""
    array = np.array(values, dtype=float)
    if not np.isfinite(array).all():
        raise ModelError(
            "A layer has a weight, bias or constant that is not finite. Train or export the network again."
        )
    array.flags.writeable = False
    return array


def validate_sizes(value: Any, length: int, parameter_name: str, minimum: int = 1) -> Shape:
    """Return `length` integers, given as many or one for all."""
    sizes = tuple(value) if np.iterable(value) and not is_unordered(value) else (value,) * length
    if len(sizes) != length or not all(isinstance(size, Integral) and int(size) >= minimum for size in sizes):
        raise ModelError(f"{parameter_name} must be 1 or {length} integers of at least {minimum}, got {value!r}.")
    return tuple(map(int, sizes))


def write_onnx_flatten(writer: OnnxWriter, value: str, shape: Shape) -> str:
    """Flatten a channels-first image in row-major order, with the channels of each pixel adjacent."""
    if len(shape) != 3:
        return value
    return writer.add_node("Flatten", writer.add_node("Transpose", value, perm=(0, 2, 3, 1)))
