"""Rewrites quotients and logarithms of exponentials so that neither they nor their derivatives overflow.

Each node carries its value, and its form as a sum of terms `factor * exp(exponent)`. Where such a sum is a denominator
or the argument of a logarithm, its largest exponent is factored out, as in log-sum-exp. That covers the logistic
function, softplus, softmax, normalised Gaussians and tanh in any form. An exponential that is itself large is kept.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import casadi as ca

from loopwright.expressions.intervals import Intervals
from loopwright.expressions.visitor import InstructionVisitor, apply_call, list_operands

OPERATIONS = {ca.OP_EXP, ca.OP_EXPM1, ca.OP_SINH, ca.OP_COSH, ca.OP_POW, ca.OP_LOG}
# exp(50) is 5e21. Adding 1 to it has no effect in float64, and its product with a derivative of 1e16 fits float32.
_MAX_EXPONENT = 50.0
# A constant factor beyond 2 to this power, or below its reciprocal, moves into the exponent.
_MAX_FACTOR_BITS = 64
_LOG_TWO = 0.6931471805599453
_SATURATING = (ca.OP_TANH, ca.OP_ATAN, ca.OP_ERF)
_ONE = ca.SX(1)
_ZERO = ca.SX(0)


class Term(NamedTuple):
    factor: ca.SX
    exponent: ca.SX


class Sum(NamedTuple):
    """`value` equals the sum of the `terms`, if there are any.

    With `is_difference` there are two, of opposite factors, which cancel where their exponents are equal.
    """

    value: ca.SX
    terms: tuple[Term, ...] = ()
    is_difference: bool = False

    def get_terms(self) -> tuple[Term, ...]:
        return self.terms or (Term(self.value, _ZERO),)


class ExponentialRewriter(InstructionVisitor[Sum]):
    """Applies operations to Sums. A form that it wrote, or an equally safe one, is not rewritten."""

    def __init__(self) -> None:
        self._intervals = Intervals()
        self._maxima: dict[frozenset[int], ca.SX] = {}

    def visit_constant(self, constant: float) -> Sum:
        return Sum(ca.SX(constant))

    def visit_call(self, function: ca.Function, operands: Sequence[Sum]) -> list[Sum]:
        return [Sum(value) for value in apply_call(function, (operand.value for operand in operands))]

    def visit_operation(self, operation: int, operands: Sequence[Sum]) -> Sum:
        if len(operands) == 1:
            return self._apply_unary(operation, operands[0])
        first, second = operands
        value = ca.SX.binary(operation, first.value, second.value)
        if operation == ca.OP_POW and first.value.is_constant() and float(first.value) > 0:
            return self._create_exponential(value, math.log(float(first.value)) * second.value)
        if not first.terms and not second.terms:
            return Sum(value)
        match operation:
            case ca.OP_ADD:
                return _add_sums(value, first, second)
            case ca.OP_SUB:
                return _add_sums(value, first, _scale_sum(second, -_ONE))
            case ca.OP_MUL:
                return self._multiply_sums(value, first, second)
            case ca.OP_DIV:
                return self._divide_sums(value, first, second)
            case ca.OP_POW | ca.OP_CONSTPOW if not second.terms:
                return self._raise_sum(value, first, second.value)
            case ca.OP_FMIN if _exceeds_limit(first, second.value) or _exceeds_limit(second, first.value):
                return Sum(ca.fmin(self._saturate_sum(first), self._saturate_sum(second)))
        return Sum(value)

    def _apply_unary(self, operation: int, operand: Sum) -> Sum:
        argument = operand.value
        value = ca.SX.unary(operation, argument)
        match operation:
            case ca.OP_EXP if operand.terms and self._intervals.find_interval(argument).high <= 0:
                return Sum(ca.exp(self._saturate_sum(operand)))
            case ca.OP_EXP:
                return self._create_exponential(value, argument)
            case ca.OP_EXPM1 if not _is_shifted(argument):
                return Sum(value, (Term(_ONE, argument), Term(-_ONE, _ZERO)), True)
            case ca.OP_SINH:
                return Sum(value, (Term(_ONE / 2, argument), Term(-_ONE / 2, -argument)), True)
            case ca.OP_COSH:
                return Sum(value, (Term(_ONE / 2, argument), Term(_ONE / 2, -argument)))
            case ca.OP_LOG if not operand.terms:
                return Sum(_create_logarithm(argument))
        if not operand.terms:
            return Sum(value)
        match operation:
            case ca.OP_NEG | ca.OP_TWICE:
                return _scale_sum(operand, ca.SX.unary(operation, _ONE))._replace(value=value)
            case ca.OP_INV:
                return self._divide_sums(value, Sum(_ONE), operand)
            case ca.OP_SQ | ca.OP_SQRT:
                return self._raise_sum(value, operand, ca.SX(2 if operation == ca.OP_SQ else 0.5))
            case ca.OP_LOG:
                return Sum(self._compute_logarithm(operand))
            case ca.OP_LOG1P if not self._is_bounded(operand):
                return Sum(self._compute_logarithm(_add_sums(1 + argument, Sum(_ONE), operand)))
        return Sum(ca.SX.unary(operation, self._saturate_sum(operand)) if operation in _SATURATING else value)

    def _create_exponential(self, value: ca.SX, exponent: ca.SX) -> Sum:
        is_safe = _is_shifted(exponent) or self._is_saturated(exponent)
        return Sum(value) if is_safe else Sum(value, (Term(_ONE, exponent),))

    def _is_saturated(self, exponent: ca.SX) -> bool:
        return exponent.op() == ca.OP_FMIN and self._intervals.find_interval(exponent).high <= _MAX_EXPONENT

    def _is_bounded(self, operand: Sum) -> bool:
        """Whether no term can overflow."""
        exponents = (term.exponent for term in operand.terms)
        unshifted = (exponent for exponent in exponents if not _is_shifted(exponent))
        return all(self._intervals.find_interval(exponent).high <= _MAX_EXPONENT for exponent in unshifted)

    def _is_safe_divisor(self, operand: Sum) -> bool:
        """Whether no term can overflow, and not all of them can underflow."""
        lows = (self._intervals.find_interval(term.exponent).low for term in operand.get_terms())
        return self._is_bounded(operand) and max(lows) >= -_MAX_EXPONENT

    def _multiply_sums(self, value: ca.SX, first: Sum, second: Sum) -> Sum:
        if not first.terms:
            first, second = second, first
        if not second.terms:
            product = _scale_sum(first, second.value)
            is_extreme = len(product.terms) == 1 and _count_extreme_bits(product.terms[0].factor) != 0
            return _evaluate_term(product.terms[0]) if is_extreme else product._replace(value=value)
        left = self._extract_max_exponent(first)
        right = self._extract_max_exponent(second)
        term = Term(left.factor * right.factor, left.exponent + right.exponent)
        are_single = len(first.terms) == len(second.terms) == 1
        if are_single and not (self._is_bounded(first) and self._is_bounded(second)):
            return _evaluate_term(term)
        return Sum(value, (term,))

    def _divide_sums(self, value: ca.SX, numerator: Sum, denominator: Sum) -> Sum:
        if self._is_safe_divisor(denominator):
            return _scale_sum(numerator, 1 / denominator.value)._replace(value=value) if numerator.terms else Sum(value)
        numerator_term = self._extract_max_exponent(numerator)
        denominator_term = self._extract_max_exponent(denominator)
        term = Term(
            numerator_term.factor / denominator_term.factor, numerator_term.exponent - denominator_term.exponent
        )
        if not numerator.terms and (saturated := self._saturate_logistic(denominator)) is not None:
            return Sum(numerator.value / saturated, (term,))
        return _evaluate_term(term)

    def _saturate_logistic(self, denominator: Sum) -> ca.SX | None:
        """A constant plus one exponential needs only a clamp, which is cheaper than a second exponential."""
        if len(denominator.terms) != 2 or not all(term.factor.is_constant() for term in denominator.terms):
            return None
        constant, exponential = sorted(denominator.terms, key=lambda term: not term.exponent.is_zero())
        if denominator.is_difference or not constant.exponent.is_zero():
            return None
        if not 0 < abs(float(constant.factor)) < 1e3 * abs(float(exponential.factor)) < 1e9:
            return None
        return constant.factor + self._saturate_sum(_evaluate_term(exponential))

    def _saturate_sum(self, operand: Sum) -> ca.SX:
        """The value, for a function that no longer changes once its argument is huge."""
        if len(operand.terms) != 1 or self._is_bounded(operand):
            return operand.value
        factor, exponent = _normalise_term(operand.terms[0])
        return factor * ca.exp(ca.fmin(exponent, _MAX_EXPONENT))

    def _raise_sum(self, value: ca.SX, base: Sum, power: ca.SX) -> Sum:
        if self._is_safe_divisor(base):
            return Sum(value)
        factor, exponent = self._extract_max_exponent(base)
        term = Term(factor**power, exponent * power)
        # An intermediate result overflows only if the power itself does.
        return Sum(value, (term,)) if power.is_constant() and float(power) >= 1 else _evaluate_term(term)

    def _compute_logarithm(self, operand: Sum) -> ca.SX:
        if self._is_safe_divisor(operand):
            return _create_logarithm(operand.value)
        first = operand.terms[0]
        last = operand.terms[-1]
        if len(operand.terms) == 2 and first.factor.is_one() and last.factor.is_one():
            # Softplus: log1p keeps the digits of its tail.
            larger = ca.fmax(first.exponent, last.exponent)
            return larger + ca.log1p(ca.exp(ca.fmin(first.exponent, last.exponent) - larger))
        factor, exponent = self._extract_max_exponent(operand)
        return ca.log(factor) + exponent

    def _extract_max_exponent(self, operand: Sum) -> Term:
        """The sum as one term, whose exponent is the largest."""
        terms = [_normalise_term(term) for term in operand.get_terms()]
        if len(terms) == 1:
            return terms[0]
        # Sums with the same exponents share their maximum, which then cancels in their quotient.
        exponents = {term.exponent.element_hash(): term.exponent for term in terms}
        maximum = self._maxima.setdefault(frozenset(exponents), reduce(ca.fmax, exponents.values()))
        is_exact_difference = operand.is_difference and not _count_extreme_bits(operand.terms[0].factor)
        exponential = ca.expm1 if is_exact_difference else ca.exp
        return Term(sum(factor * exponential(exponent - maximum) for factor, exponent in terms), maximum)


def _add_sums(value: ca.SX, first: Sum, second: Sum) -> Sum:
    terms = (*first.get_terms(), *second.get_terms())
    constant_factors = [term.factor for term in terms if term.exponent.is_zero()]
    terms = tuple(term for term in terms if not term.exponent.is_zero())
    if constant_factors:
        terms += (Term(sum(constant_factors), _ZERO),)
    is_difference = len(terms) == 2 and (terms[0].factor + terms[1].factor).is_zero()
    if is_difference and constant_factors:
        value = terms[0].factor * ca.expm1(terms[0].exponent)
    return Sum(value, terms, is_difference)


def _create_logarithm(argument: ca.SX) -> ca.SX:
    """Return log(argument), as log1p if `argument` is 1 + z or 1 - z, which keeps the digits of a small z."""
    if argument.op() == ca.OP_SUB and argument.dep(0).is_one():
        return ca.log1p(-argument.dep(1))
    if argument.op() == ca.OP_ADD:
        for index in (0, 1):
            if argument.dep(index).is_one():
                return ca.log1p(argument.dep(1 - index))
    return ca.log(argument)


def _scale_sum(operand: Sum, factor: ca.SX) -> Sum:
    terms = tuple(Term(factor * term.factor, term.exponent) for term in operand.terms)
    return Sum(factor * operand.value, terms, operand.is_difference)


def _evaluate_term(term: Term) -> Sum:
    term = _normalise_term(term)
    factor, exponent = term
    return Sum(factor) if exponent.is_zero() else Sum(factor * ca.exp(exponent), (term,))


def _exceeds_limit(operand: Sum, limit: ca.SX) -> bool:
    """Whether `operand` is one term that passes the constant `limit` before its exponent reaches _MAX_EXPONENT."""
    if len(operand.terms) != 1 or not (limit.is_constant() and operand.terms[0].factor.is_constant()):
        return False
    return float(operand.terms[0].factor) * math.exp(_MAX_EXPONENT) > abs(float(limit))


def _count_extreme_bits(factor: ca.SX) -> int:
    """The binary exponent of a constant near the ends of float32's range, and zero for any other factor."""
    bit_count = math.frexp(float(factor))[1] if factor.is_constant() else 0
    return bit_count if abs(bit_count) > _MAX_FACTOR_BITS else 0


def _normalise_term(term: Term) -> Term:
    if bit_count := _count_extreme_bits(term.factor):
        return Term(ca.SX(math.ldexp(float(term.factor), -bit_count)), term.exponent + bit_count * _LOG_TWO)
    return term


def _is_shifted(exponent: ca.SX) -> bool:
    """Whether it is a value minus a maximum that includes that value."""
    if exponent.op() == ca.OP_NEG and exponent.dep(0).op() == ca.OP_ADD:
        first, second = list_operands(exponent.dep(0))
        return _is_maximum_of(second, -first) or _is_maximum_of(first, -second)
    if exponent.op() == ca.OP_NEG:
        return _is_maximum_of(exponent.dep(0), _ZERO)
    if exponent.op() != ca.OP_SUB:
        return False
    value = exponent.dep(0)
    maximum = exponent.dep(1)
    return _is_maximum_of(maximum, value) or (value.op() == ca.OP_FMIN and _is_maximum_of(maximum, value.dep(0)))


def _is_maximum_of(maximum: ca.SX, value: ca.SX) -> bool:
    pending = [maximum] if maximum.op() == ca.OP_FMAX else []
    while pending:
        operand = pending.pop()
        if ca.is_equal(operand, value, 2):
            return True
        if operand.op() == ca.OP_FMAX:
            pending += list_operands(operand)
    return False
