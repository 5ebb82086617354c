"""Reads a graph that Loopwright saved, with each tensor as a CasADi column or as a chain of dense layers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np
import onnx

from loopwright.expressions.visitor import apply_operation
from loopwright.nn.backends import CASADI
from loopwright.nn.layers import Layer
from loopwright.nn.network import Network
from loopwright.onnx_files.node import Node
from loopwright.onnx_files.opsets import SAVED_OPSET
from loopwright.onnx_files.reader import GraphReader
from loopwright.onnx_files.scalar_graph import OPERATIONS


@dataclass(frozen=True)
class _LayerChain:
    """The `layers` so far, applied to `argument` minus `input_offset`."""

    argument: ca.SX | None = None
    layers: tuple[Layer, ...] = ()
    input_offset: np.ndarray | None = None

    def create_network(self) -> Network:
        return Network(self.layers, input_offset=self.input_offset)

    @cached_property
    def outputs(self) -> ca.SX:
        return self.create_network()(self.argument)


class _SymbolicReader(GraphReader):
    def __init__(self) -> None:
        super().__init__({"": SAVED_OPSET})

    def apply_node(self, node: Node, arguments: list[Any]) -> list[Any]:
        # A column has no type and no batch axis.
        if node.operator in ("Cast", "Expand", "Identity", "Shape"):
            return arguments[:1]
        if node.operator == "Constant":
            return node.evaluate(arguments)
        first = arguments[0]
        if node.operator == "Gather":
            return [_convert_to_column(first)[int(arguments[1][0])]]
        if node.operator == "Gemm" or isinstance(first, _LayerChain):
            return [_extend_chain(first if isinstance(first, _LayerChain) else _LayerChain(first), node, arguments[1:])]
        columns = list(map(_convert_to_column, arguments))
        if node.activation:
            return [node.activation.evaluate(CASADI, columns[0])]
        if node.operator == "Concat":
            return [ca.vertcat(*columns)]
        return [
            ca.if_else(*columns) if node.operator == "Where" else apply_operation(OPERATIONS[node.operator], columns)
        ]


def read_expressions(graph: onnx.GraphProto, symbols: Mapping[str, ca.SX]) -> dict[str, ca.SX]:
    """Return the outputs of a ScalarGraphWriter's graph. `symbols` are its inputs and any named constants."""
    return dict(zip((port.name for port in graph.output), _SymbolicReader().read_graph(graph, symbols), strict=True))


def read_network(graph: onnx.GraphProto) -> Network:
    """Return the network of a graph that consists of one."""
    (chain,) = _SymbolicReader().read_graph(graph, {graph.input[0].name: _LayerChain()})
    network: Network = chain.create_network()
    return network


def _extend_chain(chain: _LayerChain, node: Node, constants: list[np.ndarray]) -> _LayerChain:
    if node.activation:
        return replace(chain, layers=(*chain.layers[:-1], replace(chain.layers[-1], activation=node.activation.name)))
    if node.operator == "Sub":
        return replace(chain, input_offset=constants[0])
    weight, bias = constants
    return replace(chain, layers=(*chain.layers, Layer(weight, bias)))


def _convert_to_column(tensor: Any) -> ca.SX:
    if isinstance(tensor, np.ndarray):
        return ca.SX(float(tensor))
    return tensor.outputs if isinstance(tensor, _LayerChain) else tensor
