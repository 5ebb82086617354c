"""One node of an ONNX graph, as the reader presents it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper

from loopwright.nn.layers.activation import Activation


@dataclass(frozen=True, eq=False)
class Node:
    """`activation` is set if the node applies it to its only input. `opsets` has the version of each domain."""

    proto: onnx.NodeProto
    opsets: Mapping[str, int]
    activation: Activation | None = None

    @property
    def operator(self) -> str:
        return self.proto.op_type

    @property
    def label(self) -> str:
        """The node's description in an error message."""
        return f"node {self.proto.name or self.proto.output[0]!r} ({self.operator})"

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return {attribute.name: helper.get_attribute_value(attribute) for attribute in self.proto.attribute}

    def evaluate(self, arguments: Sequence[Any]) -> list[np.ndarray]:
        """Return the node's outputs for NumPy arguments, by ONNX's reference implementation."""
        return list(map(widen_floats, self._run_reference(None, dict(zip(self.proto.input, arguments, strict=True)))))

    @cached_property
    def _run_reference(self) -> Callable[..., Any]:
        # Slow to import, and not needed for the files that Loopwright saves.
        from onnx.reference import ReferenceEvaluator

        inputs = _create_untyped_ports(filter(None, self.proto.input))
        graph = helper.make_graph([self.proto], "node", inputs, _create_untyped_ports(self.proto.output))
        return ReferenceEvaluator(graph, dict(self.opsets)).run


def widen_floats(value: Any) -> np.ndarray:
    """Return `value` as an array, in float64 if it has a floating-point type."""
    array = np.asarray(value)
    return array.astype(float) if array.dtype.kind == "f" else array


def _create_untyped_ports(names: Iterable[str]) -> list[onnx.ValueInfoProto]:
    return [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(names)]
