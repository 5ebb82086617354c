"""Bounds on the value of a scalar expression that follow from its form alone."""

import math
from typing import NamedTuple

import casadi as ca

from loopwright.expressions.visitor import list_operands

# Operands further down than this count as unbounded.
_MAX_DEPTH = 60
_CLAMPS = (ca.OP_FMIN, ca.OP_FMAX, ca.OP_FABS, ca.OP_IF_ELSE_ZERO, ca.OP_SIGN, ca.OP_LT, ca.OP_LE)
_FIXED_BOUNDS = {
    **dict.fromkeys((ca.OP_SIN, ca.OP_COS, ca.OP_TANH, ca.OP_ERF, ca.OP_SIGN), (-1.0, 1.0)),
    **dict.fromkeys((ca.OP_LT, ca.OP_LE, ca.OP_EQ, ca.OP_NE, ca.OP_NOT, ca.OP_AND, ca.OP_OR), (0.0, 1.0)),
    **dict.fromkeys((ca.OP_SQRT, ca.OP_HYPOT, ca.OP_EXP), (0.0, math.inf)),
    ca.OP_COSH: (1.0, math.inf),
}


class Interval(NamedTuple):
    """`is_clamped` means that the expression contains a clamp or a switch, so it may stay at one value."""

    low: float = -math.inf
    high: float = math.inf
    is_clamped: bool = False


class Intervals:
    """Interval arithmetic with every symbol unbounded, cached by node."""

    def __init__(self) -> None:
        # The node is kept, since its hash is its address.
        self._cache: dict[int, tuple[ca.SX, Interval]] = {}

    def find_interval(self, value: ca.SX, depth: int = 0) -> Interval:
        if value.is_constant():
            return Interval(float(value), float(value))
        if depth > _MAX_DEPTH or value.n_dep() == 0 or value.is_call() or value.is_output():
            return Interval()
        key = value.element_hash()
        if key not in self._cache:
            operands = [self.find_interval(operand, depth + 1) for operand in list_operands(value)]
            is_clamped = value.op() in _CLAMPS or any(operand.is_clamped for operand in operands)
            self._cache[key] = value, Interval(*_compute_bounds(value.op(), operands[0], operands[-1]), is_clamped)
        return self._cache[key][1]


def _compute_bounds(operation: int, first: Interval, second: Interval) -> tuple[float, float]:
    match operation:
        case ca.OP_NEG:
            return -first.high, -first.low
        case ca.OP_TWICE:
            return 2 * first.low, 2 * first.high
        case ca.OP_ADD:
            return first.low + second.low, first.high + second.high
        case ca.OP_SUB:
            return first.low - second.high, first.high - second.low
        case ca.OP_MUL:
            return _multiply_bounds(first, second)
        case ca.OP_DIV if second.low > 0 or second.high < 0:
            return _multiply_bounds(first, Interval(1 / second.high, 1 / second.low))
        case ca.OP_DIV if second.low == 0:
            return _multiply_bounds(first, Interval(0.0))
        case ca.OP_FMIN:
            return min(first.low, second.low), min(first.high, second.high)
        case ca.OP_FMAX:
            return max(first.low, second.low), max(first.high, second.high)
        case ca.OP_FABS | ca.OP_SQ:
            low = max(first.low, -first.high, 0.0)
            high = max(-first.low, first.high)
            return (low, high) if operation == ca.OP_FABS else (low * low, high * high)
        case ca.OP_IF_ELSE_ZERO:
            return min(second.low, 0.0), max(second.high, 0.0)
        case ca.OP_POW | ca.OP_CONSTPOW | ca.OP_LOG1P if first.low >= 0:
            return 0.0, math.inf
    return _FIXED_BOUNDS.get(operation, (-math.inf, math.inf))


def _multiply_bounds(first: Interval, second: Interval) -> tuple[float, float]:
    products = [left * right if left and right else 0.0 for left in first[:2] for right in second[:2]]
    return min(products), max(products)
