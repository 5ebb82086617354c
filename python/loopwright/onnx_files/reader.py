"""The reader of ONNX graphs. A subclass chooses how a tensor is represented, and applies each node to such tensors."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from loopwright.errors import ModelError
from loopwright.onnx_files.activation_fusion import fuse_activations
from loopwright.onnx_files.node import Node, widen_floats


class GraphReader(ABC):
    """`tensors` has every tensor so far, by name; a constant is a NumPy array. `location` is for error messages."""

    def __init__(self, opsets: Mapping[str, int]) -> None:
        self._opsets = opsets
        self.tensors: dict[str, Any] = {}
        self.location = "the inputs"

    @abstractmethod
    def apply_node(self, node: Node, arguments: list[Any]) -> list[Any]:
        """Return the node's outputs. An omitted argument is None."""

    def read_graph(self, graph: onnx.GraphProto, inputs: Mapping[str, Any]) -> list[Any]:
        """Return the graph's outputs. `inputs` may also replace initializers."""
        self.tensors |= {tensor.name: widen_floats(numpy_helper.to_array(tensor)) for tensor in graph.initializer}
        self.tensors |= inputs
        constants = {name: tensor for name, tensor in self.tensors.items() if isinstance(tensor, np.ndarray)}
        output_names = [port.name for port in graph.output]
        for node in fuse_activations([Node(proto, self._opsets) for proto in graph.node], constants, output_names):
            self.location = node.label
            try:
                results = self._dispatch_node(node, [self.tensors[name] if name else None for name in node.proto.input])
            except ModelError:
                raise
            except Exception as error:  # ONNX's reference operators raise every type.
                raise ModelError(
                    f"its {self.location} fails on a single sample ({str(error.__cause__ or error)[:200]}). "
                    "Export it with a batch of 1 as the first axis, and fixed sizes for the others."
                ) from None
            self.tensors.update(zip(node.proto.output, results, strict=False))
        return [self.tensors[name] for name in output_names]

    def _dispatch_node(self, node: Node, arguments: list[Any]) -> list[Any]:
        if node.operator == "If" and isinstance(arguments[0], np.ndarray):
            return self.read_graph(node.attributes["then_branch" if arguments[0].item() else "else_branch"], {})
        return self.apply_node(node, arguments)
