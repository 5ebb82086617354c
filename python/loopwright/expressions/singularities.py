"""Gives roots, fractional powers and inverse sines a derivative of 0, not NaN, at a clamped argument."""

import math
from collections.abc import Sequence

import casadi as ca

from loopwright.expressions.intervals import Intervals
from loopwright.expressions.visitor import SymbolicVisitor, list_operands

OPERATIONS = {ca.OP_SQRT, ca.OP_POW, ca.OP_CONSTPOW, ca.OP_HYPOT, ca.OP_ASIN, ca.OP_ACOS}
# Its root is 1e-15: negligible against any real signal, yet the derivative of any power there fits float32.
_MIN_BASE = 1e-30
# From this exponent on, the second derivative that the planner needs is finite at zero too.
_MIN_SMOOTH_EXPONENT = 2


class SingularityGuard(SymbolicVisitor):
    """Applies operations to symbols. A term that already has its guard gets no second one."""

    def __init__(self) -> None:
        self._intervals = Intervals()

    def visit_operation(self, operation: int, operands: Sequence[ca.SX]) -> ca.SX:
        if len(operands) == 1:
            return self._apply_unary(operation, operands[0])
        first, second = operands
        if operation == ca.OP_HYPOT and not _has_guard(first):
            is_zero = ca.fabs(first) + ca.fabs(second) <= _MIN_BASE
            return ca.if_else(is_zero, 0, ca.hypot(first + is_zero, second))
        if operation in (ca.OP_POW, ca.OP_CONSTPOW) and _is_singular_exponent(second) and self._can_be_zero(first):
            return self._guard_power(first, second)
        return ca.SX.binary(operation, first, second)

    def _apply_unary(self, operation: int, operand: ca.SX) -> ca.SX:
        if operation == ca.OP_SQRT and _is_clamped_at_zero(operand):
            # A floor is the cheapest guard, and it keeps a vector over its norm finite.
            return ca.sqrt(ca.fmax(operand, _MIN_BASE))
        if operation == ca.OP_SQRT and self._can_be_zero(operand):
            return self._guard_power(operand, ca.SX(0.5))
        if operation in (ca.OP_ASIN, ca.OP_ACOS) and self._is_clamped_at_one(operand):
            is_at_end = ca.fabs(operand) == 1
            inner_angle = ca.SX.unary(operation, ca.if_else(is_at_end, 0, operand))
            quarter_turn = math.pi / 2 if operation == ca.OP_ASIN else -math.pi / 2
            return inner_angle + ca.if_else(is_at_end, quarter_turn * ca.sign(operand), 0)
        return ca.SX.unary(operation, operand)

    def _can_be_zero(self, base: ca.SX) -> bool:
        """Whether zero is a regular value of `base`, and not the edge of the equations' domain."""
        interval = self._intervals.find_interval(base)
        if interval.low > 0 or _has_guard(base):
            return False
        return interval.low == 0 or interval.is_clamped or _is_clamped_at_zero(base)

    def _is_clamped_at_one(self, operand: ca.SX) -> bool:
        interval = self._intervals.find_interval(operand)
        has_guard = operand.op() == ca.OP_IF_ELSE_ZERO
        return interval.is_clamped and (interval.low == -1 or interval.high == 1) and not has_guard

    def _guard_power(self, base: ca.SX, exponent: ca.SX) -> ca.SX:
        """Exactly zero at zero, which a floor is not for a small exponent. A negative base still gives NaN."""
        magnitude = base if self._intervals.find_interval(base).low >= 0 else ca.fabs(base)
        is_zero = magnitude <= _MIN_BASE
        power = (base + is_zero) ** exponent
        return ca.if_else(is_zero if exponent.is_constant() else ca.logic_and(is_zero, exponent != 0), 0, power)


def _is_singular_exponent(exponent: ca.SX) -> bool:
    return not exponent.is_constant() or 0 < float(exponent) < _MIN_SMOOTH_EXPONENT


def _has_guard(value: ca.SX) -> bool:
    return value.op() == ca.OP_ADD and ca.OP_LE in (value.dep(0).op(), value.dep(1).op())


def _is_clamped_at_zero(value: ca.SX) -> bool:
    """Whether its form lets it reach zero but not pass it. A factor beside such a term is taken to be positive."""
    operands = list_operands(value)
    if value.op() == ca.OP_FMAX:
        return any(operand.is_zero() for operand in operands)
    if value.op() == ca.OP_ADD:
        return all(map(_is_clamped_at_zero, operands))
    if value.op() in (ca.OP_MUL, ca.OP_TWICE, ca.OP_DIV):
        return any(map(_is_clamped_at_zero, operands[: 1 if value.op() == ca.OP_DIV else 2]))
    return value.op() in (ca.OP_SQ, ca.OP_FABS)
