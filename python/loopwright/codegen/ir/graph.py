"""Scalar expressions as a graph of float32 operations, simplified as it is built."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import casadi as ca

from loopwright.errors import ModelError
from loopwright.expressions.visitor import InstructionVisitor

# The C libraries of a PC and a chip round differently, so these functions are in firmware/numerics/math.
_UNARY_FUNCTIONS = "floor ceil exp expm1 log log1p erf tan asin acos atan sinh cosh tanh asinh acosh atanh"
_BINARY_FUNCTIONS = "pow atan2 hypot fmod remainder copysign"
# The C template of each CasADi operation. Sine and cosine are missing because one call gives both.
C_TEMPLATES = {
    ca.OP_ADD: "{} + {}",
    ca.OP_SUB: "{} - {}",
    ca.OP_MUL: "{} * {}",
    ca.OP_DIV: "{} / {}",
    ca.OP_NEG: "-{}",
    ca.OP_LT: "{} < {} ? 1.0f : 0.0f",
    ca.OP_LE: "{} <= {} ? 1.0f : 0.0f",
    ca.OP_EQ: "{} == {} ? 1.0f : 0.0f",
    ca.OP_NE: "{} != {} ? 1.0f : 0.0f",
    ca.OP_NOT: "{} == 0.0f ? 1.0f : 0.0f",
    ca.OP_AND: "{} != 0.0f && {} != 0.0f ? 1.0f : 0.0f",
    ca.OP_OR: "{} != 0.0f || {} != 0.0f ? 1.0f : 0.0f",
    ca.OP_IF_ELSE_ZERO: "{} != 0.0f ? {} : 0.0f",
    ca.OP_FMIN: "lw_min({}, {})",
    ca.OP_FMAX: "lw_max({}, {})",
    ca.OP_SIGN: "lw_sign({})",
    ca.OP_CONSTPOW: "lw_pow({}, {})",
    ca.OP_SQRT: "sqrtf({})",
    ca.OP_FABS: "fabsf({})",
    **{getattr(ca, f"OP_{name.upper()}"): f"lw_{name}({{}})" for name in _UNARY_FUNCTIONS.split()},
    **{getattr(ca, f"OP_{name.upper()}"): f"lw_{name}({{}}, {{}})" for name in _BINARY_FUNCTIONS.split()},
}
# The operations that CasADi lacks have negative codes.
READ = -6  # a C expression such as x[0]
MEMBER = -5  # one value of a node that has several
SINCOS = -4
NETWORK = -3  # a call of a compiled primitive
PRODUCT = -2  # a matrix product, computed by a loop
FMA = -1  # operands[0] + operands[1] * operands[2]
# The suffixes of the C arrays that a call defines.
VALUE_SUFFIX = "_value"
JACOBIAN_SUFFIX = "_jacobian"


@dataclass(frozen=True, eq=False)
class Node:
    """`detail` is a constant's value, the C expression of a READ, the suffix of a MEMBER, a Call or a Product."""

    operation: int
    operands: tuple["Node", ...] = ()
    detail: object = None

    @property
    def constant(self) -> float | None:
        return self.detail if isinstance(self.detail, float) else None


class Graph(InstructionVisitor[Node]):
    """Creates nodes, with common subexpression elimination and folding of constant factors."""

    def __init__(self) -> None:
        self._nodes: dict[tuple, Node] = {}

    def create_node(self, operation: int, *operands: Node, detail: object = None) -> Node:
        is_commutative = operation in (ca.OP_ADD, ca.OP_MUL)
        key = (operation, frozenset(operands) if is_commutative else operands, detail)
        return self._nodes.setdefault(key, Node(operation, operands, detail))

    def visit_constant(self, constant: float) -> Node:
        return self.create_node(ca.OP_CONST, detail=float(constant))

    def visit_call(self, function: ca.Function, operands: Sequence[Node]) -> Sequence[Node]:
        raise ValueError(f"The call of {function.name()!r} must be recorded by Tape.apply before it is lowered.")

    def visit_operation(self, operation: int, operands: Sequence[Node]) -> Node:
        first = operands[0]
        last = operands[-1]
        match operation:
            case ca.OP_MUL | ca.OP_SQ:
                return self._create_product(first, last)
            case ca.OP_DIV if last.constant:
                return self._create_product(self.visit_constant(1 / last.constant), first)
            case ca.OP_TWICE:
                return self._create_product(self.visit_constant(2), first)
            case ca.OP_NEG:
                return self._create_product(self.visit_constant(-1), first)
            case ca.OP_INV:
                return self._create_reciprocal(first)
            case ca.OP_SIN | ca.OP_COS:
                suffix = ".sine" if operation == ca.OP_SIN else ".cosine"
                return self.create_node(MEMBER, self.create_node(SINCOS, first), detail=suffix)
        if operation not in C_TEMPLATES:
            name = next(name for name in dir(ca) if name.startswith("OP_") and getattr(ca, name) == operation)
            raise ModelError(f"The equations use {name[3:].lower()}, which has no float32 C. Write them without it.")
        return self.create_node(operation, *operands)

    def optimise_nodes(self, results: list[Node]) -> list[Node]:
        """Return `results` with one division for each denominator, and with fused multiply-adds."""
        return self._fuse_products(self._share_reciprocals(results))

    def _create_reciprocal(self, node: Node) -> Node:
        return self.create_node(ca.OP_DIV, self.visit_constant(1), node)

    def _create_product(self, left: Node, right: Node) -> Node:
        if right.constant is not None:
            factor = right.constant
            operand = left
        elif left.constant is not None:
            factor = left.constant
            operand = right
        else:
            return self.create_node(ca.OP_MUL, left, right)
        if operand.operation == ca.OP_NEG:
            factor = -factor
            operand = operand.operands[0]
        elif operand.operation == ca.OP_MUL and operand.operands[0].constant is not None:
            factor *= operand.operands[0].constant
            operand = operand.operands[1]
        if abs(factor) == 1:
            return operand if factor > 0 else self.create_node(ca.OP_NEG, operand)
        return self.create_node(ca.OP_MUL, self.visit_constant(factor), operand)

    def _share_reciprocals(self, results: list[Node]) -> list[Node]:
        nodes = sort_topologically(results)
        division_counts = Counter(node.operands[1] for node in nodes if node.operation == ca.OP_DIV)
        replacements: dict[Node, Node] = {}
        for node in nodes:
            operands = [replacements[operand] for operand in node.operands]
            if node.operation == ca.OP_DIV and division_counts[node.operands[1]] > 1:
                replacements[node] = self._create_product(operands[0], self._create_reciprocal(operands[1]))
            else:
                replacements[node] = self.create_node(node.operation, *operands, detail=node.detail)
        return [replacements[result] for result in results]

    def _fuse_products(self, results: list[Node]) -> list[Node]:
        """Fuse each product whose only use is a sum into that sum."""
        nodes = sort_topologically(results)
        use_counts = Counter(results)
        use_counts.update(operand for node in nodes for operand in node.operands)
        replacements: dict[Node, Node] = {}
        for node in nodes:
            operands = [replacements[operand] for operand in node.operands]
            replacements[node] = self.create_node(node.operation, *operands, detail=node.detail)
            if node.operation not in (ca.OP_ADD, ca.OP_SUB):
                continue
            for index in (1, 0):
                if operands[index].operation == ca.OP_MUL and use_counts[node.operands[index]] == 1:
                    terms = [operands[1 - index], *operands[index].operands]
                    if node.operation == ca.OP_SUB:
                        terms[index] = self.create_node(ca.OP_NEG, terms[index])
                    replacements[node] = self.create_node(FMA, *terms)
                    break
        return [replacements[result] for result in results]


def sort_topologically(results: Iterable[Node]) -> list[Node]:
    """Return the nodes that `results` depend on in depth-first post-order, so each follows its operands."""
    ordered = []
    visited = set()
    pending = [(result, False) for result in reversed(list(results))]
    while pending:
        node, is_expanded = pending.pop()
        if is_expanded:
            ordered.append(node)
        elif node not in visited:
            visited.add(node)
            pending.append((node, True))
            pending.extend((operand, False) for operand in reversed(node.operands))
    return ordered


def find_differentiated_calls(nodes: Iterable[Node]) -> set[Node]:
    """Return the calls whose Jacobian one of `nodes` reads."""
    members = (node for node in nodes if node.operation == MEMBER)
    return {node.operands[0] for node in members if str(node.detail).startswith(JACOBIAN_SUFFIX)}
