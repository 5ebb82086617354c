"""Finds the discontinuities and kinks of a model, and replaces each by a mode that is constant during a step."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

import casadi as ca
import numpy as np

from loopwright.expressions.visitor import (
    RewritingVisitor,
    RewrittenNode,
    apply_call,
    create_dependent_node,
    list_operations,
)
from loopwright.signals import stack_column

_COMPARISONS = {ca.OP_LT, ca.OP_LE, ca.OP_EQ, ca.OP_NE}
_LOGIC = {ca.OP_NOT, ca.OP_AND, ca.OP_OR}
_KINKS = {ca.OP_FABS, ca.OP_FMIN, ca.OP_FMAX}
_ROUNDINGS = {ca.OP_FLOOR, ca.OP_CEIL, ca.OP_FMOD, ca.OP_REMAINDER}
_SIGMOIDS = {ca.OP_EXP, ca.OP_EXPM1, ca.OP_TANH, ca.OP_ERF}
_LIMITED_DOMAIN = {ca.OP_SQRT, ca.OP_POW, ca.OP_CONSTPOW, ca.OP_LOG, ca.OP_LOG1P, ca.OP_ASIN, ca.OP_ACOS}
_NON_SMOOTH = {*_COMPARISONS, *_LOGIC, *_KINKS, *_ROUNDINGS, ca.OP_SIGN, ca.OP_COPYSIGN, ca.OP_IF_ELSE_ZERO}
# More kinks or sigmoids than this are an unrolled network, which is left to the error control.
_MAX_ACTIVATION_COUNT = 64
# fmax(value, floor) with a positive floor up to this only keeps a derivative finite.
_MAX_GUARD_FLOOR = 1e-25


class SwitchKind(Enum):
    KINK = auto()
    JUMP = auto()
    # The mode is floor(value).
    LEVEL = auto()


@dataclass
class Switch:
    """The mode symbols (positive, negative) are (1, 0), (0, 1) or (0, 0), by the sign of `value`.

    In a sliding mode they are fractions that sum to 1. A LEVEL keeps its integer in `positive`.
    """

    kind: SwitchKind
    value: ca.SX
    # `value` is their difference, so they set its rounding error.
    operands: ca.SX
    positive: ca.SX
    negative: ca.SX


class SwitchedSystem:
    """`dynamics(x, u, p)` as `rate`, an expression that is smooth in `state` for fixed `modes`.

    `switches` are in evaluation order. `exponents` are the arguments of exp, tanh and erf, which can hide a pulse.
    """

    def __init__(self, dynamics: ca.Function) -> None:
        self.state = ca.SX.sym("x", dynamics.numel_in(0))
        inputs = ca.SX.sym("u", dynamics.numel_in(1))
        parameters = ca.SX.sym("p", dynamics.numel_in(2))
        self.constants = stack_column([inputs, parameters])
        self.original_rate = self.rate = ca.densify(dynamics(self.state, inputs, parameters))
        function = ca.Function("rate", [self.state, self.constants], [self.rate])
        operations = list_operations(function)
        self.is_smooth = {*_NON_SMOOTH, ca.OP_CALL, ca.OP_ATAN2}.isdisjoint(operations)
        kink_count = sum(operation in _KINKS for operation in operations)
        visitor = _SwitchVisitor(freezes_kinks=kink_count <= _MAX_ACTIVATION_COUNT)
        if not (_NON_SMOOTH | _SIGMOIDS).isdisjoint(operations):
            states = [RewrittenNode(symbol, symbol, is_variable=True) for symbol in self.state.nonzeros()]
            constants = [RewrittenNode(symbol, symbol) for symbol in self.constants.nonzeros()]
            self.rate = stack_column(node.rewritten for node in visitor.visit_function(function, [states, constants]))
        self.switches = visitor.switches
        if self.switches and not _LIMITED_DOMAIN.isdisjoint(operations):
            # A branch such as if_else(x > 0, sqrt(x), 0) is undefined beyond its switch.
            self.rate = ca.if_else(ca.fabs(self.rate) < np.inf, self.rate, self.original_rate)
        self.exponents = stack_column(visitor.exponents if len(visitor.exponents) <= _MAX_ACTIVATION_COUNT else [])
        self.values = stack_column(switch.value for switch in self.switches)
        positive_modes = [switch.positive for switch in self.switches]
        negative_modes = [switch.negative for switch in self.switches]
        self.modes = stack_column(positive_modes + negative_modes)

    def is_clocked(self, index: int) -> bool:
        """Whether the switch depends on a clock, which is a state with a constant rate."""
        value = self.switches[index].value
        variables = stack_column([self.state, self.modes])
        rows = [row for row, symbol in enumerate(self.state.nonzeros()) if ca.depends_on(value, symbol)]
        return not rows or not all(ca.depends_on(self.rate[row], variables) for row in rows)


class _SwitchVisitor(RewritingVisitor):
    """Rewrites each switch in terms of its modes.

    A node is variable if it depends on the state, and marked if it depends on a jump.
    Its `original` has the kinks as written, so that sqrt(abs(x)) stays defined where a trial step crosses x = 0.
    """

    def __init__(self, freezes_kinks: bool) -> None:
        self.switches: list[Switch] = []
        self.exponents: list[ca.SX] = []
        self._freezes_kinks = freezes_kinks
        self._switches_by_operands: dict[tuple[object, object], Switch] = {}

    def visit_operation(self, operation: int, operands: Sequence[RewrittenNode]) -> RewrittenNode:
        if operation in _NON_SMOOTH - _KINKS and any(operand.is_variable for operand in operands):
            return self._freeze_jump(operation, operands)
        node = super().visit_operation(operation, operands)
        frozen_operands = [operand.rewritten for operand in operands]
        # A kink downstream of a jump stays as written, so that a sliding mode can move across it.
        if node.is_variable and operation in _KINKS and self._freezes_kinks and not node.is_marked:
            return node._replace(rewritten=self._freeze_kink(operation, frozen_operands))
        if node.is_variable and operation in _SIGMOIDS:
            self.exponents.append(frozen_operands[0])
        return node._replace(rewritten=node.original) if operation in _LIMITED_DOMAIN else node

    def visit_call(self, function: ca.Function, operands: Sequence[RewrittenNode]) -> list[RewrittenNode]:
        results = apply_call(function, [operand.original for operand in operands])
        return [create_dependent_node(result, result, operands) for result in results]

    def _freeze_kink(self, operation: int, operands: list[ca.SX]) -> ca.SX:
        if operation == ca.OP_FABS:
            positive, negative = self._compare(operands[0], ca.SX(0), SwitchKind.KINK)
            return (positive - negative) * operands[0]
        left, right = operands
        if any(operand.is_constant() and 0 < float(operand) <= _MAX_GUARD_FLOOR for operand in operands):
            return ca.SX.binary(operation, left, right)
        is_greater, is_less = self._compare(left, right, SwitchKind.KINK)
        return ca.if_else((is_less if operation == ca.OP_FMAX else is_greater) > 0.5, right, left)

    def _freeze_jump(self, operation: int, operands: Sequence[RewrittenNode]) -> RewrittenNode:
        first = operands[0].rewritten
        last = operands[-1].rewritten
        if operation == ca.OP_IF_ELSE_ZERO:
            condition = self._convert_to_condition(operands[0])
            rewritten = ca.SX.binary(operation, condition, condition * last)
            original = ca.SX.binary(operation, condition, condition * operands[1].original)
            is_marked = operands[0].is_variable or operands[1].is_marked
            return RewrittenNode(original, rewritten, is_variable=True, is_marked=is_marked)
        if operation in _COMPARISONS:
            is_greater, is_less = self._compare(first, last)
            differs = is_greater + is_less
            result = {ca.OP_LT: is_less, ca.OP_LE: 1 - is_greater, ca.OP_EQ: 1 - differs, ca.OP_NE: differs}[operation]
        elif operation in _LOGIC:
            left = self._convert_to_condition(operands[0])
            right = self._convert_to_condition(operands[-1])
            result = {ca.OP_NOT: 1 - left, ca.OP_AND: left * right, ca.OP_OR: left + right - left * right}[operation]
        elif operation == ca.OP_SIGN:
            positive, negative = self._compare(first, ca.SX(0))
            result = positive - negative
        elif operation == ca.OP_COPYSIGN:
            _, negative = self._compare(last, ca.SX(0))
            result = ca.fabs(first) * (1 - 2 * negative)
        else:
            result = self._freeze_rounding(operation, first, last)
        is_condition = operation in _COMPARISONS | _LOGIC
        return RewrittenNode(result, result, is_variable=True, is_marked=True, is_condition=is_condition)

    def _freeze_rounding(self, operation: int, operand: ca.SX, divisor: ca.SX) -> ca.SX:
        if operation == ca.OP_FLOOR:
            return self._add_level(operand)
        if operation == ca.OP_CEIL:
            return -self._add_level(-operand)
        if operation == ca.OP_FMOD:
            return operand - ca.sign(operand) * ca.fabs(divisor) * self._add_level(ca.fabs(operand / divisor))
        return operand - divisor * self._add_level(operand / divisor + 0.5)

    def _convert_to_condition(self, node: RewrittenNode) -> ca.SX:
        if node.is_condition:
            return node.rewritten
        if not node.is_variable:
            return node.rewritten != 0
        positive, negative = self._compare(node.rewritten, ca.SX(0))
        return positive + negative

    def _add_level(self, value: ca.SX) -> ca.SX:
        self.switches.append(_create_switch(SwitchKind.LEVEL, value, ca.SX(0)))
        return self.switches[-1].positive

    def _compare(self, left: ca.SX, right: ca.SX, kind: SwitchKind = SwitchKind.JUMP) -> tuple[ca.SX, ca.SX]:
        """Return the modes for left > right and left < right. Every form of a surface shares one switch."""
        if left.is_zero() != right.is_zero():
            if left.is_zero():
                return self._compare(right, left, kind)[::-1]
            if left.op() == ca.OP_SUB:
                return self._compare(left.dep(0), left.dep(1), kind)
            if left.op() == ca.OP_NEG:
                return self._compare(left.dep(0), right, kind)[::-1]
        key = (_get_identity(left), _get_identity(right))
        if key not in self._switches_by_operands and key[::-1] in self._switches_by_operands:
            return self._compare(right, left, kind)[::-1]
        if key not in self._switches_by_operands:
            self.switches.append(_create_switch(kind, left, right))
            self._switches_by_operands[key] = self.switches[-1]
        switch = self._switches_by_operands[key]
        if kind is SwitchKind.JUMP:
            switch.kind = kind
        return switch.positive, switch.negative


def _create_switch(kind: SwitchKind, left: ca.SX, right: ca.SX) -> Switch:
    return Switch(kind, left - right, ca.vertcat(left, right), ca.SX.sym("positive"), ca.SX.sym("negative"))


def _get_identity(value: ca.SX) -> object:
    return ("constant", float(value)) if value.is_constant() else value.element_hash()
