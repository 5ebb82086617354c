"""Builds an ONNX graph: the implementation of `nn.writers.OnnxWriter`."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

PortShape = Sequence[int | str]


class GraphBuilder:
    """Equal nodes and equal unnamed constants are stored once.

    With `names_parameters`, the initializer of a layer's parameter is named "INDEX.KEY", which suits a single network.
    """

    def __init__(self, names_parameters: bool = True) -> None:
        self._names_parameters = names_parameters
        self._graph = helper.make_graph([], "graph", [], [])
        self._state_outputs: list[onnx.ValueInfoProto] = []
        self._tensor_names: dict[Hashable, str] = {}
        self._layer_index = 0

    def add_input(self, name: str, shape: PortShape, description: str = "") -> str:
        self._graph.input.append(_create_port(name, shape, description))
        return name

    def add_output(self, name: str, value: str, shape: PortShape, description: str = "") -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(_create_port(name, shape, description))

    def build_graph(self, name: str) -> onnx.GraphProto:
        """Return the graph. The recurrent states are its last outputs."""
        graph = self._graph
        return helper.make_graph(
            graph.node, name, graph.input, [*graph.output, *self._state_outputs], graph.initializer
        )

    def begin_layer(self, index: int) -> None:
        self._layer_index = index

    def add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        key = (operator, inputs, *attributes.items())
        if key not in self._tensor_names:
            self._tensor_names[key] = f"{operator}{len(self._graph.node)}"
            self._graph.node.append(helper.make_node(operator, inputs, [self._tensor_names[key]], **attributes))
        return self._tensor_names[key]

    def add_recurrent_node(self, operator: str, inputs: Sequence[str], state_size: int, **attributes: Any) -> str:
        state = self.add_input(f"memory{self._layer_index}", (1, 1, state_size))
        next_state = f"next_{state}"
        self._state_outputs.append(_create_port(next_state, (1, 1, state_size)))
        # The omitted input is the sequence lengths, and the omitted output is the state after every time step.
        self._graph.node.append(helper.make_node(operator, [*inputs, "", state], ["", next_state], **attributes))
        return next_state

    def add_constant(self, values: ArrayLike, name: str | None = None) -> str:
        qualified_name = f"{self._layer_index}.{name}" if name and self._names_parameters else None
        return self.add_initializer(np.asarray(values, dtype=np.float32), qualified_name)

    def add_indices(self, *values: int) -> str:
        return self.add_initializer(np.array(values, dtype=np.int64))

    def add_initializer(self, array: np.ndarray, name: str | None = None) -> str:
        key = (name, array.dtype.name, array.shape, array.tobytes())
        if key not in self._tensor_names:
            self._tensor_names[key] = name or f"constant{len(self._graph.initializer)}"
            self._graph.initializer.append(numpy_helper.from_array(array, self._tensor_names[key]))
        return self._tensor_names[key]


def _create_port(name: str, shape: PortShape, description: str = "") -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape, description)
