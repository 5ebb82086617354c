"""Recognises dense layers in a CasADi MX graph."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import casadi as ca
import numpy as np

from loopwright.expressions.visitor import list_operands
from loopwright.nn.layers import Layer


@dataclass(frozen=True)
class LayerChain:
    """Layers that lead from `source` to some node of the graph."""

    source: ca.MX
    layers: tuple[Layer, ...]

    def replace_last_layer(self, **changes: Any) -> "LayerChain":
        return LayerChain(self.source, (*self.layers[:-1], replace(self.layers[-1], **changes)))


def list_nodes(results: list[ca.MX]) -> list[ca.MX]:
    """Return every node that `results` depend on, each after its operands."""
    ordered = []
    visited = set()
    pending = [(result, False) for result in results]
    while pending:
        node, is_expanded = pending.pop()
        if is_expanded:
            ordered.append(node)
        elif hash(node) not in visited:
            visited.add(hash(node))
            pending.append((node, True))
            pending.extend((operand, False) for operand in list_operands(node))
    return ordered


def find_chains(nodes: list[ca.MX]) -> dict[int, LayerChain]:
    """Return the maximal chains by the hash of their last node. A value with two uses ends its chain."""
    use_counts = Counter(hash(operand) for node in nodes for operand in list_operands(node))
    chains: dict[int, LayerChain] = {}

    def get_open_chain(node: ca.MX) -> LayerChain | None:
        return chains.get(hash(node)) if use_counts[hash(node)] == 1 else None

    for node in nodes:
        if node.is_output() or not node.is_vector():
            continue
        operands = list_operands(node)
        if node.op() == ca.OP_MTIMES:
            product = _match_constant_product(*operands)
            if product:
                prefix = get_open_chain(product.source)
                if prefix:
                    del chains[hash(product.source)]
                    product = LayerChain(prefix.source, prefix.layers + product.layers)
                chains[hash(node)] = product
            continue
        for index, operand in enumerate(operands[:2]):
            chain = get_open_chain(operand)
            extended = _extend_chain(chain, node, index) if chain else None
            if extended:
                del chains[hash(operand)]
                chains[hash(node)] = extended
    return chains


def _evaluate_constant(node: ca.MX) -> np.ndarray | None:
    return None if ca.symvar(node) else ca.evalf(node).full()


def _match_constant_product(addend: ca.MX, left: ca.MX, right: ca.MX) -> LayerChain | None:
    """Return the layer for bias + W @ column or bias + row @ W."""
    bias = _evaluate_constant(addend)
    if bias is not None and right.is_column() and (weight := _evaluate_constant(left)) is not None:
        return LayerChain(right, (Layer(weight, bias),))
    if bias is not None and left.is_row() and (weight := _evaluate_constant(right)) is not None:
        return LayerChain(left, (Layer(weight.T, bias),))
    return None


def _extend_chain(chain: LayerChain, node: ca.MX, operand_index: int) -> LayerChain | None:
    """Return `chain` continued through `node`, whose operand it is, if its last layer can express that."""
    layer = chain.layers[-1]
    operation = node.op()
    if node.numel() != len(layer.bias):
        return None
    if operation in (ca.OP_RESHAPE, ca.OP_TRANSPOSE, ca.OP_PROJECT) and node.is_dense():
        return chain
    if layer.activation != "linear":
        return None
    if operation == ca.OP_TANH:
        return chain.replace_last_layer(activation="tanh")
    constant = _evaluate_constant(node.dep(1 - operand_index)) if node.is_binary() else None
    if constant is None:
        return None
    if operation == ca.OP_ADD:
        return chain.replace_last_layer(bias=layer.bias + constant.ravel())
    if operation == ca.OP_SUB and operand_index == 0:
        return chain.replace_last_layer(bias=layer.bias - constant.ravel())
    if operation == ca.OP_FMAX and not constant.any():
        return chain.replace_last_layer(activation="relu")
    return None
