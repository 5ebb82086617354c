"""The softmax layer."""

from dataclasses import dataclass
from typing import Any

from loopwright.errors import ModelError
from loopwright.nn.backends import Backend
from loopwright.nn.layers.base import BaseLayer, Shape
from loopwright.nn.writers import CWriter, OnnxWriter, Operations


@dataclass(frozen=True, eq=False)
class Softmax(BaseLayer):
    """A softmax over a range of a vector's entries. The other entries are unchanged.

    Parameters
    ----------
    count : int
        The number of entries that become probabilities.
    first : int
        The index of the first of them.

    Examples
    --------
    >>> layers = [lw.Layer([[1.0], [-1.0]], [0, 0]), lw.Softmax(2)]
    >>> classifier = lw.PictureNetwork((1, 1), layers, ["bright", "dark"])
    """

    count: int
    first: int = 0

    file_type = "Softmax"
    file_keys = ("count", "first")
    is_in_place = True
    is_summarised = False

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        """Return `input_shape`."""
        if len(input_shape) != 1 or not 0 <= self.first < self.first + self.count <= input_shape[0]:
            raise ModelError(f"it needs a vector with {self.count} values from index {self.first}")
        return input_shape

    def evaluate_batch(self, backend: Backend, batch: Any) -> Any:
        """Return one row of outputs for each row of `batch`."""
        head, logits, tail = backend.library.split(batch, [self.first, self.first + self.count], axis=1)
        exponentials = backend.library.exp(logits - logits.max(axis=1, keepdims=True))
        return backend.library.hstack([head, exponentials / exponentials.sum(axis=1, keepdims=True), tail])

    def write_onnx(self, writer: OnnxWriter, value: str, input_shape: Shape) -> str:
        """Add a Softmax node between Slice and Concat nodes."""
        end = self.first + self.count
        slices = []
        for start, stop in ((0, self.first), (self.first, end), (end, input_shape[0])):
            if start < stop:
                entries = writer.add_node("Slice", value, *map(writer.add_indices, (start, stop, 1)))
                slices.append(writer.add_node("Softmax", entries) if start == self.first else entries)
        return writer.add_node("Concat", *slices, axis=1)

    def write_c(self, writer: CWriter, input_shape: Shape) -> None:
        """Add the statements from `input` to `output`."""
        writer.add_call("lw_copy", "output", "input", input_shape[0])
        writer.add_call("lw_nn_apply_softmax", f"output + {self.first}", self.count)

    def count_operations(self, input_shape: Shape) -> Operations:
        """Return the cost for one vector."""
        return [(name, count * input_shape[0]) for name, count in (("exp", 1), ("div", 1), ("overhead", 185.6))]
