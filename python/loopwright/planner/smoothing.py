"""A twice differentiable approximation of dynamics with switches: sign, abs, min, max and comparisons.

Each switch is blended within a width of its switching surface, and is exact beyond that.
"""

from collections.abc import Sequence
from typing import NamedTuple

import casadi as ca

from loopwright.expressions.visitor import RewritingVisitor, RewrittenNode
from loopwright.signals import stack_column

_COMPARISONS = (ca.OP_LT, ca.OP_LE)
# Their last operand has a restricted domain, except that a power's first has.
_PARTIAL_OPERATIONS = (ca.OP_SQRT, ca.OP_LOG, ca.OP_LOG1P, ca.OP_DIV, ca.OP_INV, ca.OP_ASIN, ca.OP_ACOS)
_POWERS = (ca.OP_POW, ca.OP_CONSTPOW)


class SmoothedDynamics(NamedTuple):
    """`dynamics` maps (x, u, p, widths) to dx/dt, and `switching` maps (x, u, p) to each switch's argument."""

    dynamics: ca.Function
    switching: ca.Function


def create_smoothed_dynamics(dynamics: ca.Function) -> SmoothedDynamics:
    smoother = _Smoother(blend_comparisons=True)
    result = smoother.rewrite_function(dynamics)
    if smoother.has_guarded_branch:
        # A blend would evaluate that branch outside its domain.
        return _Smoother(blend_comparisons=False).rewrite_function(dynamics)
    return result


class _Smoother(RewritingVisitor):
    """A variable node depends on x or u, a marked one is undefined for some of them, and a condition is blended."""

    def __init__(self, blend_comparisons: bool) -> None:
        self._blend_comparisons = blend_comparisons
        self._widths: list[ca.SX] = []
        self._switch_arguments: list[ca.SX] = []
        self.has_guarded_branch = False

    def rewrite_function(self, dynamics: ca.Function) -> SmoothedDynamics:
        symbols = dynamics.sx_in()
        arguments = [
            [RewrittenNode(entry, entry, is_variable) for entry in ca.vertsplit(symbol)]
            for symbol, is_variable in zip(symbols, (True, True, False), strict=True)
        ]
        nodes = self.visit_function(dynamics, arguments)
        rates = stack_column(node.rewritten for node in nodes)
        return SmoothedDynamics(
            ca.Function("smoothed", [*symbols, stack_column(self._widths)], [rates]),
            ca.Function("switching", symbols, [stack_column(self._switch_arguments)]),
        )

    def visit_operation(self, operation: int, operands: Sequence[RewrittenNode]) -> RewrittenNode:
        first = operands[0]
        last = operands[-1]
        node = super().visit_operation(operation, operands)
        if (operation in _PARTIAL_OPERATIONS and last.is_variable) or (operation in _POWERS and first.is_variable):
            node = node._replace(is_marked=True)
        self.has_guarded_branch |= operation == ca.OP_IF_ELSE_ZERO and first.is_condition and last.is_marked
        blend = self._blend_operation(operation, first, last) if node.is_variable else None
        if blend is None:
            return node
        return node._replace(rewritten=blend, is_condition=operation in (*_COMPARISONS, ca.OP_NOT, ca.OP_AND, ca.OP_OR))

    def _blend_operation(self, operation: int, first: RewrittenNode, last: RewrittenNode) -> ca.SX | None:
        """Return None for an operation that needs no blending."""
        left = first.rewritten
        right = last.rewritten
        if operation == ca.OP_SIGN:
            return _blend_sign(left, self._add_switch(first.original))
        if operation == ca.OP_COPYSIGN and last.is_variable:
            return ca.fabs(left) * _blend_sign(right, self._add_switch(last.original))
        if operation == ca.OP_FABS:
            return ca.fabs(left) + _compute_fillet(left, self._add_switch(first.original))
        if operation in (ca.OP_FMAX, ca.OP_FMIN):
            fillet = _compute_fillet(left - right, self._add_switch(first.original - last.original)) / 2
            return ca.fmax(left, right) + fillet if operation == ca.OP_FMAX else ca.fmin(left, right) - fillet
        if operation in _COMPARISONS and self._blend_comparisons:
            return (1 + _blend_sign(right - left, self._add_switch(last.original - first.original))) / 2
        if first.is_condition and operation == ca.OP_NOT:
            return 1 - left
        if first.is_condition and operation == ca.OP_IF_ELSE_ZERO:
            return left * right
        if (first.is_condition or last.is_condition) and operation in (ca.OP_AND, ca.OP_OR):
            return left * right if operation == ca.OP_AND else left + right - left * right
        return None

    def _add_switch(self, argument: ca.SX) -> ca.SX:
        """Return the symbol of the new switch's width."""
        self._switch_arguments.append(argument)
        self._widths.append(ca.SX.sym("width"))
        return self._widths[-1]


def _blend_sign(argument: ca.SX, width: ca.SX) -> ca.SX:
    ratio = ca.fmin(ca.fmax(argument / width, -1), 1)
    return ratio * (15 - 10 * ratio**2 + 3 * ratio**4) / 8


def _compute_fillet(argument: ca.SX, width: ca.SX) -> ca.SX:
    """The non-negative term whose sum with abs(argument) is twice differentiable."""
    return width * ca.fmax(1 - ca.fabs(argument) / width, 0) ** 3 / 3
