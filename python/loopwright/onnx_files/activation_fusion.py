"""Recognises the activations in an ONNX graph, and replaces a subgraph that computes one by a single node.

Exporters expand an activation that the opset lacks, each in its own order of operations. So a subgraph is matched by
its values and not by its form: it must be an elementwise, analytic function of one tensor that agrees with a multiple
of the activation at every sample point.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from onnx import helper, numpy_helper

from loopwright.nn.backends import NUMPY
from loopwright.nn.layers.activation import Activation
from loopwright.nn.layers.activations import ACTIVATIONS
from loopwright.onnx_files.node import Node

_BY_OPERATOR = {activation.onnx_operator: activation for activation in ACTIVATIONS.values()}
_MARKER_OPERATORS = frozenset().union(*(activation.onnx_subgraph_operators for activation in ACTIVATIONS.values()))
_ELEMENTWISE_OPERATORS = {"Add", "Sub", "Mul", "Div", "Neg", "Identity", *_MARKER_OPERATORS}
# On an axis of their own, so that a constant that is not a scalar changes the size of the result.
_SAMPLE_POINTS = np.r_[np.linspace(-8, 8, 65), -32, 32].reshape(-1, 1, 1, 1, 1)
# Relative to max(1, |x|). It allows for float32 constants, but not for an approximation such as GELU's tanh form.
_TOLERANCE = 1e-6


def fuse_activations(nodes: Sequence[Node], constants: Mapping[str, np.ndarray], outputs: Iterable[str]) -> list[Node]:
    """Return `nodes` with each activation as one node whose `activation` is set."""
    nodes = [replace(node, activation=_BY_OPERATOR.get(node.operator)) for node in nodes]
    if _MARKER_OPERATORS.isdisjoint(node.operator for node in nodes):
        return nodes
    constant_names = set(constants)
    # For each result of an elementwise node: the tensors that all its paths from the inputs pass through, in order.
    dominators: dict[str, list[str]] = {}
    producers: dict[str, Node] = {}
    fused_nodes: list[Node] = []
    absorbed_nodes: set[Node] = set()
    for node in nodes:
        variables = [name for name in node.proto.input if name and name not in constant_names]
        replacement = None
        if not variables:
            constant_names.update(node.proto.output)
            producers |= dict.fromkeys(node.proto.output, node)
        elif node.operator in _ELEMENTWISE_OPERATORS:
            output = node.proto.output[0]
            paths = [[*dominators.get(name, []), name] for name in variables]
            dominators[output] = [name for name in paths[0] if name in paths[-1]]
            producers[output] = node
            if dominators[output]:
                source = dominators[output][-1]
                subgraph = _extract_subgraph(nodes, producers, output, source)
                replacement = _match_subgraph(subgraph, source, constants)
                absorbed_nodes.update(subgraph if replacement else ())
        fused_nodes += replacement or [node]
    return _remove_unused_nodes(fused_nodes, absorbed_nodes, outputs)


def _extract_subgraph(nodes: Sequence[Node], producers: Mapping[str, Node], output: str, source: str) -> list[Node]:
    """Return the nodes that compute `output` from `source` and from constants, in their order."""
    members = set()
    pending = [output]
    while pending:
        name = pending.pop()
        if name != source and name in producers and producers[name] not in members:
            members.add(producers[name])
            pending += producers[name].proto.input
    return [node for node in nodes if node in members]


def _match_subgraph(subgraph: Sequence[Node], source: str, constants: Mapping[str, np.ndarray]) -> list[Node] | None:
    """Return the nodes that replace the last of `subgraph`, if it computes a multiple of an activation."""
    operators = {node.operator for node in subgraph}
    for activation in ACTIVATIONS.values():
        if not operators.isdisjoint(activation.onnx_subgraph_operators):
            factor = _fit_factor(subgraph, source, constants, activation)
            if factor:
                return _create_fused_nodes(subgraph[-1], source, activation, factor)
    return None


def _fit_factor(
    subgraph: Sequence[Node], source: str, constants: Mapping[str, np.ndarray], activation: Activation
) -> float | None:
    values = {**constants, source: _SAMPLE_POINTS}
    try:
        for node in subgraph:
            results = node.evaluate([values.get(name) for name in node.proto.input])
            values.update(zip(node.proto.output, results, strict=False))
    except Exception:  # ONNX's reference operators raise every type. The reader reports the node.
        return None
    actual = results[0].ravel()
    points = _SAMPLE_POINTS.ravel()
    expected = activation.evaluate(NUMPY, points)
    if actual.shape != expected.shape:
        return None
    factor = float(actual[-1] / expected[-1])
    tolerances = _TOLERANCE * abs(factor) * np.maximum(1, np.abs(points))
    return factor if (np.abs(actual - factor * expected) <= tolerances).all() else None


def _create_fused_nodes(last: Node, source: str, activation: Activation, factor: float) -> list[Node]:
    output = last.proto.output[0]
    unscaled = output if factor == 1 else f"{output}/{activation.name}"
    proto = helper.make_node(activation.name, [source], [unscaled], last.proto.name or output)
    nodes = [Node(proto, last.opsets, activation)]
    if factor != 1:
        value = numpy_helper.from_array(np.array(factor))
        nodes.append(Node(helper.make_node("Constant", [], [f"{output}/factor"], value=value), last.opsets))
        nodes.append(Node(helper.make_node("Mul", [unscaled, f"{output}/factor"], [output]), last.opsets))
    return nodes


def _remove_unused_nodes(nodes: Sequence[Node], removable: set[Node], outputs: Iterable[str]) -> list[Node]:
    used_names = set(outputs)
    kept = []
    for node in reversed(nodes):
        # A constant is kept, since a branch of an If node may use it.
        if node not in removable or node.operator == "Constant" or not used_names.isdisjoint(node.proto.output):
            kept.append(node)
            used_names.update(node.proto.input)
    return kept[::-1]
