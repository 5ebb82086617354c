"""Finds the translations of some variables that leave a set of functions unchanged.

Each node of a graph carries its offset: how far it moves, as a linear form in the unknown offsets of the variables.
A nonlinear operation requires zero offsets of its operands, which gives linear equations in the unknowns. Unlike a
comparison at sampled points, this cannot miss a branch that is taken only somewhere far away.
"""

import math
import random
from collections.abc import Callable, Hashable, Sequence
from fractions import Fraction
from typing import NamedTuple

import casadi as ca

from loopwright.expressions.visitor import InstructionVisitor

LinearForm = dict[Hashable, float]
# A sum below this fraction of its terms is the rounding error of constants that cancel.
_CANCELLATION_RATIO = 1e-9
_MAX_HARMONIC_DENOMINATOR = 64
_COMPARISONS = (ca.OP_LT, ca.OP_LE, ca.OP_EQ, ca.OP_NE)


class Term(NamedTuple):
    """A node of a graph. `value` is its value if it is constant, and `truth` stands for it as a condition.

    All that is not constant is drawn at random, so an offset that vanishes does so for every value.
    """

    offset: LinearForm
    value: float
    truth: float


class Translation(NamedTuple):
    """The `offsets` of the unknowns per unit of `pivot`. It must be a multiple of `period`, unless that is zero."""

    pivot: Hashable
    offsets: LinearForm
    period: float


class Invariance(InstructionVisitor[Term]):
    """Collects linear equations on the offsets of the unknowns. `pivots` are solved for last, in their order."""

    def __init__(self, pivots: Sequence[Hashable]) -> None:
        self._pivots = pivots
        self._order = {unknown: index for index, unknown in enumerate(pivots)}
        self._solved: dict[Hashable, LinearForm] = {}
        self._phases: list[LinearForm] = []
        self._random = random.Random(0)

    def create_variable(self, unknown: Hashable) -> Term:
        self._order.setdefault(unknown, len(self._order))
        return self._draw_term(self._substitute_solved({unknown: 1.0}))

    def create_invariant(self) -> Term:
        """A term that may have any value, and does not move."""
        return self._draw_term({})

    def create_constant(self, value: float) -> Term:
        return Term({}, value, float(value != 0))

    def evaluate_function(self, function: ca.Function, *arguments: Sequence[Term]) -> list[Term]:
        """Every entry of the single result of a scalar graph."""
        terms = [self.create_constant(0.0)] * function.numel_out(0)
        nonzeros = self.visit_function(function, arguments)
        for index, term in zip(function.sparsity_out(0).find(), nonzeros, strict=True):
            terms[index] = term
        return terms

    def require_invariant(self, *terms: Term) -> None:
        for term in terms:
            self._add_equation(term.offset)

    def require_equal_offsets(self, first: Term, second: Term) -> None:
        self._add_equation(_add_forms(first.offset, second.offset, -1.0))

    def find_translations(self, add_requirements: Callable[[], None]) -> list[Translation]:
        """One for each pivot that stays free. Every call of `add_requirements` draws other random values."""
        equation_count = -1
        pass_count = 0
        while equation_count < len(self._solved) or pass_count < 2:
            equation_count = len(self._solved)
            pass_count += 1
            add_requirements()
            if all(pivot in self._solved for pivot in self._pivots):
                return []
        translations = self._list_translations()
        if any(math.isnan(translation.period) for translation in translations):
            for phase in self._phases:
                self._add_equation(phase)
            return self._list_translations()
        return translations

    def _list_translations(self) -> list[Translation]:
        phases = [self._substitute_solved(phase) for phase in self._phases]
        return [
            Translation(
                pivot,
                {pivot: 1.0} | {unknown: form[pivot] for unknown, form in self._solved.items() if pivot in form},
                _compute_common_period([abs(phase[pivot]) for phase in phases if pivot in phase]),
            )
            for pivot in self._pivots
            if pivot not in self._solved
        ]

    def _draw_term(self, offset: LinearForm) -> Term:
        return Term(offset, self._random.uniform(1, 2), self._random.uniform(0.1, 0.9))

    def _substitute_solved(self, form: LinearForm) -> LinearForm:
        """`form` in the unknowns that are still free."""
        result = {unknown: factor for unknown, factor in form.items() if unknown not in self._solved}
        for unknown, factor in form.items():
            if unknown in self._solved:
                result = _add_forms(result, self._solved[unknown], factor)
        return result

    def _add_equation(self, form: LinearForm) -> None:
        """One step of Gauss-Jordan elimination, for `form` = 0."""
        form = self._substitute_solved(form)
        if not form:
            return
        unknown = max(form, key=self._order.__getitem__)
        factor = form.pop(unknown)
        solution = _add_forms({}, form, -1 / factor)
        for other, known in self._solved.items():
            if unknown in known:
                factor = known.pop(unknown)
                self._solved[other] = _add_forms(known, solution, factor)
        self._solved[unknown] = solution

    def visit_constant(self, constant: float) -> Term:
        return self.create_constant(constant)

    def visit_call(self, function: ca.Function, operands: Sequence[Term]) -> list[Term]:
        self.require_invariant(*operands)
        return [self.create_invariant() for _ in range(function.nnz_out())]

    def visit_operation(self, operation: int, operands: Sequence[Term]) -> Term:
        if len(operands) == 1:
            return self._apply_unary(operation, operands[0])
        first, second = operands
        if operation in (ca.OP_ADD, ca.OP_SUB):
            sign = 1.0 if operation == ca.OP_ADD else -1.0
            term = self._draw_term(_add_forms(first.offset, second.offset, sign))
            return term._replace(value=first.value + sign * second.value)
        if operation == ca.OP_MUL and not first.offset:
            return self._scale_term(second, first.value)
        if operation == ca.OP_MUL and not second.offset:
            return self._scale_term(first, second.value)
        if operation == ca.OP_DIV and second.value:
            self.require_invariant(second)
            return self._scale_term(first, 1 / second.value)
        if operation == ca.OP_IF_ELSE_ZERO:
            self.require_invariant(first)
            return self._scale_term(second, first.truth)
        if operation in (ca.OP_FMIN, ca.OP_FMAX):
            self.require_equal_offsets(first, second)
            return self._draw_term(first.offset)
        if operation in _COMPARISONS:
            self.require_equal_offsets(first, second)
            truth = self.create_invariant().truth
            return Term({}, truth, truth)
        self.require_invariant(first, second)
        return self.create_invariant()

    def _apply_unary(self, operation: int, operand: Term) -> Term:
        if operation in (ca.OP_NEG, ca.OP_TWICE):
            return self._scale_term(operand, -1.0 if operation == ca.OP_NEG else 2.0)
        if operation in (ca.OP_SIN, ca.OP_COS):
            self._phases.append(operand.offset)
        else:
            self.require_invariant(operand)
        if operation == ca.OP_NOT:
            return Term({}, 1 - operand.truth, 1 - operand.truth)
        return self.create_invariant()

    def _scale_term(self, term: Term, factor: float) -> Term:
        if not math.isfinite(factor):
            self.require_invariant(term)
            return self.create_invariant()
        return self._draw_term(_add_forms({}, term.offset, factor))._replace(value=factor * term.value)


def _add_forms(first: LinearForm, second: LinearForm, factor: float) -> LinearForm:
    """first + factor * second, without the coefficients that cancel."""
    result = dict(first)
    for unknown, coefficient in second.items():
        addend = factor * coefficient
        total = result.pop(unknown, 0.0) + addend
        if abs(total) > _CANCELLATION_RATIO * abs(addend):
            result[unknown] = total
    return result


def _compute_common_period(frequencies: Sequence[float]) -> float:
    """The period in x of every sin(frequency * x). It is zero if there are none, and NaN if they share none."""
    if not frequencies:
        return 0.0
    lowest = min(frequencies)
    multiple = 1
    for frequency in frequencies:
        ratio = Fraction(frequency / lowest).limit_denominator(_MAX_HARMONIC_DENOMINATOR)
        if not math.isclose(ratio, frequency / lowest, rel_tol=1e-14):
            return math.nan
        multiple = math.lcm(multiple, ratio.denominator)
    return math.tau * multiple / lowest
