"""Prints a graph as straight-line C statements, with comments that name the signal that each block computes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import casadi as ca

from loopwright.codegen.ir import c_syntax
from loopwright.codegen.ir.graph import (
    C_TEMPLATES,
    FMA,
    MEMBER,
    READ,
    SINCOS,
    Node,
    find_differentiated_calls,
    sort_topologically,
)
from loopwright.codegen.ir.networks import NetworkLibrary, ProductShape
from loopwright.codegen.ir.tape import Product
from loopwright.primitives.base import CompiledCall

# A shorter block is identified by the comment of its assignment.
_MIN_TITLED_LINE_COUNT = 4


class Assignment(NamedTuple):
    """`target` is a C lvalue, or None for the return value. `label` names the signal, and may be empty."""

    target: str | None
    value: ca.SX
    label: str = ""


class Printer:
    """`results` has the node of each assignment's value."""

    def __init__(self, networks: NetworkLibrary, assignments: Sequence[Assignment], results: Sequence[Node]) -> None:
        self._networks = networks
        self._pairs = list(zip(assignments, results, strict=True))
        self._nodes = sort_topologically(results)
        self._differentiated_calls = find_differentiated_calls(self._nodes)
        self._expressions: dict[Node, str] = {}
        self.operation_count = 0

    def print_body(self) -> list[str]:
        """Return one block for each assignment. A value is stored as soon as it is known, to free its register."""
        stores: dict[Node, list[Assignment]] = defaultdict(list)
        for assignment, result in self._pairs:
            if assignment.target:
                stores[result].append(assignment)
        lines: list[str] = []
        remaining_nodes = iter(self._nodes)
        for assignment, result in self._pairs:
            block = []
            while result not in self._expressions:
                node = next(remaining_nodes)
                block += self._print_node(node)
                block += [self._print_store(store, node) for store in stores[node]]
            if assignment.label and len(block) >= _MIN_TITLED_LINE_COUNT:
                lines += [""] if lines else []
                lines.append(f"/* Equation of {c_syntax.escape_comment(assignment.label)} */")
            lines += block
        returned = [result for assignment, result in self._pairs if not assignment.target]
        return lines + [f"return {self._expressions[result]};" for result in returned]

    def _print_store(self, assignment: Assignment, node: Node) -> str:
        comment = f" /* {c_syntax.escape_comment(assignment.label)} */" if assignment.label else ""
        return f"{assignment.target} = {self._expressions[node]};{comment}"

    def _print_node(self, node: Node) -> list[str]:
        """Return the statements that define a temporary for `node`, or none if it is printed inline."""
        operands = [self._expressions[operand] for operand in node.operands]
        inline_expression = _format_inline(node, operands)
        if inline_expression is not None:
            self._expressions[node] = inline_expression
            return []
        name = f"t{self.operation_count}"
        self.operation_count += 1
        self._expressions[node] = name
        if isinstance(node.detail, CompiledCall):
            is_differentiated = node in self._differentiated_calls
            return self._networks.add_primitive_call(node.detail.primitive, name, operands, is_differentiated)
        if isinstance(node.detail, Product):
            shape = ProductShape(node.detail.left.size1(), *node.detail.right.shape)
            return self._networks.add_product_call(shape, name, operands)
        if node.operation == SINCOS:
            return [f"const lw_sincos_t {name} = lw_sincos({operands[0]});"]
        template = "lw_fma({1}, {2}, {0})" if node.operation == FMA else C_TEMPLATES[node.operation]
        return [f"const float {name} = {template.format(*operands)};"]


def _format_inline(node: Node, operands: list[str]) -> str | None:
    if node.constant is not None:
        return c_syntax.format_float(node.constant)
    if node.operation == READ:
        return str(node.detail)
    if node.operation == MEMBER:
        return f"{operands[0]}{node.detail}"
    if node.operation == ca.OP_NEG:
        return operands[0][1:] if operands[0].startswith("-") else f"-{operands[0]}"
    return None
