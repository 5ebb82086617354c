"""Compensated summation for a law's memory, so that increments below one float32 ulp still add up.

An entry whose next value is `entry + increment`, also behind clamps and conditions, gets a remainder that carries the
rounding error of each step into the next (Kahan's method). So does `factor * entry + rest` with a factor near 1.
"""

from collections.abc import Callable
from typing import NamedTuple

import casadi as ca

from loopwright.expressions.visitor import apply_operation, list_operands
from loopwright.signals import stack_column

# A filter that moves by more than this fraction in a step settles within 50 ulps without compensation.
_MAX_FACTOR_DEVIATION = 0.01
# Sums and products are searched to this depth, which is well within Python's recursion limit.
_MAX_DEPTH = 200
_SELECTIONS = (ca.OP_FMIN, ca.OP_FMAX, ca.OP_IF_ELSE_ZERO)
_ARITHMETIC = (ca.OP_ADD, ca.OP_SUB, ca.OP_MUL, ca.OP_DIV)


class Sum(NamedTuple):
    """`node` equals `base + increment`. `base` is the entry, or a selection between it and other values."""

    node: ca.SX
    base: ca.SX
    increment: ca.SX


class Accumulator:
    """The `sums` by which `next_value` follows from `entry`. `evaluate_nominal` gives an expression's typical value."""

    def __init__(self, entry: ca.SX, next_value: ca.SX, evaluate_nominal: Callable[[ca.SX], float]) -> None:
        self.entry = entry
        self.next_value = next_value
        self.sums: list[Sum] = []
        # By the hash of each sum's node: the condition under which its branch is taken.
        self.conditions: dict[int, ca.SX] = {}
        # Whether a condition can leave the entry as it is.
        self.can_hold = False
        self._evaluate_nominal = evaluate_nominal
        self._sums: dict[int, Sum | None] = {}
        self._affine_forms: dict[int, tuple[ca.SX, ca.SX] | None] = {}
        self._collect_sums()

    def _collect_sums(self) -> None:
        pending = [(self.next_value, ca.SX(1))]
        visited = set()
        while pending:
            node, condition = pending.pop()
            key = node.element_hash()
            if key in self.conditions:
                self.conditions[key] = ca.logic_or(self.conditions[key], condition)
            if key in visited:
                continue
            visited.add(key)
            split = self._split_sum(node, _MAX_DEPTH)
            if split and not split.increment.is_zero():
                self.sums.append(split._replace(increment=_refine_complements(split.increment, 4)))
                self.conditions[key] = condition
            elif node.op() == ca.OP_IF_ELSE_ZERO:
                self.can_hold |= ca.is_equal(node.dep(1), self.entry)
                pending.append((node.dep(1), _join_conditions(condition, node.dep(0))))
            elif node.op() in (*_SELECTIONS, *_ARITHMETIC, ca.OP_FMOD, ca.OP_REMAINDER):
                pending += [(operand, condition) for operand in list_operands(node)]

    def _split_sum(self, node: ca.SX, depth: int) -> Sum | None:
        if node.element_hash() not in self._sums:
            self._sums[node.element_hash()] = self._compute_sum(node, depth) if depth else None
        return self._sums[node.element_hash()]

    def _compute_sum(self, node: ca.SX, depth: int) -> Sum | None:
        if ca.is_equal(node, self.entry) or _is_selection(node):
            return Sum(node, node, ca.SX(0)) if self._can_select_entry(node, 4) else None
        if node.op() in (ca.OP_ADD, ca.OP_SUB):
            left, right = list_operands(node)
            if split := self._split_sum(left, depth - 1):
                return Sum(node, split.base, ca.SX.binary(node.op(), split.increment, right))
            if node.op() == ca.OP_ADD and (split := self._split_sum(right, depth - 1)):
                return Sum(node, split.base, left + split.increment)
        elif form := self._split_affine(node, depth):
            deviation = _subtract_one(form[0])
            if abs(self._evaluate_nominal(deviation)) < _MAX_FACTOR_DEVIATION:
                return Sum(node, self.entry, deviation * self.entry + form[1])
        return None

    def _can_select_entry(self, node: ca.SX, depth: int) -> bool:
        if not (depth and _is_selection(node)):
            return bool(ca.is_equal(node, self.entry))
        operands = list_operands(node)[node.op() == ca.OP_IF_ELSE_ZERO :]
        return any(self._can_select_entry(operand, depth - 1) for operand in operands)

    def _split_affine(self, node: ca.SX, depth: int) -> tuple[ca.SX, ca.SX] | None:
        """Return (factor, rest) such that `node` is factor * entry + rest."""
        if node.element_hash() not in self._affine_forms:
            self._affine_forms[node.element_hash()] = self._compute_affine(node, depth) if depth else None
        return self._affine_forms[node.element_hash()]

    def _compute_affine(self, node: ca.SX, depth: int) -> tuple[ca.SX, ca.SX] | None:
        if ca.is_equal(node, self.entry):
            return ca.SX(1), ca.SX(0)
        operation = node.op()
        if operation not in _ARITHMETIC:
            return None
        left, right = list_operands(node)
        left_form = self._split_affine(left, depth - 1)
        right_form = self._split_affine(right, depth - 1)
        if operation in (ca.OP_ADD, ca.OP_SUB) and (left_form or right_form):
            left_form = left_form or (ca.SX(0), left)
            right_form = right_form or (ca.SX(0), right)
        elif left_form:
            right_form = (right, right)
        elif right_form and operation == ca.OP_MUL:
            left_form = (left, left)
        else:
            return None
        factor = ca.SX.binary(operation, left_form[0], right_form[0])
        return factor, ca.SX.binary(operation, left_form[1], right_form[1])


def compensate_sums(
    results: ca.SX, accumulators: list[Accumulator], remainders: ca.SX, entry_copies: ca.SX
) -> tuple[ca.SX, ca.SX]:
    """Return `results` with each accumulator's sums compensated, and the next remainders.

    `entry_copies` are other symbols for the entries. Without them CasADi simplifies (a + b) - a to b.
    """
    replacements: dict[int, ca.SX] = {}
    rounding_errors: list[list[tuple[ca.SX, ca.SX, ca.SX]]] = []
    for index, accumulator in enumerate(accumulators):
        entry = accumulator.entry
        remainder = remainders[index]
        rounding_errors.append([(entry, ca.SX(1), remainder)] if accumulator.can_hold else [])
        for node, base, increment in accumulator.sums:
            increment += remainder if ca.is_equal(base, entry) else ca.if_else(base == entry, remainder, 0)
            total = base + increment
            replacements.setdefault(node.element_hash(), total)
            added = total - ca.substitute(base, entry, entry_copies[index])
            rounding_errors[-1].append((total, accumulator.conditions[node.element_hash()], increment - added))
    next_remainders = []
    for accumulator, candidates in zip(accumulators, rounding_errors, strict=True):
        next_value = _replace_nodes(accumulator.next_value, replacements)
        # A value that a clamp or a condition has substituted for the sum is exact.
        remainder = ca.SX(0)
        for value, condition, error in candidates:
            is_taken = _join_conditions(value == next_value, _replace_nodes(condition, replacements))
            remainder = error if ca.is_equal(value, next_value) else ca.if_else(is_taken, error, remainder)
        next_remainders.append(remainder)
    compensated = stack_column(_replace_nodes(result, replacements) for result in ca.vertsplit(results))
    return compensated, stack_column(next_remainders)


def _join_conditions(first: ca.SX, second: ca.SX) -> ca.SX:
    if first.is_one() or second.is_one():
        return second if first.is_one() else first
    return ca.logic_and(first, second)


def _is_selection(node: ca.SX) -> bool:
    """CasADi writes if_else as the sum of two if_else_zero."""
    is_if_else = node.op() == ca.OP_ADD and all(operand.op() == ca.OP_IF_ELSE_ZERO for operand in list_operands(node))
    return is_if_else or node.op() in _SELECTIONS


def _replace_nodes(root: ca.SX, replacements: dict[int, ca.SX]) -> ca.SX:
    """`replacements` gains every node that is visited."""
    pending = [root]
    while pending:
        node = pending.pop()
        if node.element_hash() in replacements:
            continue
        operands = list_operands(node)
        if missing := [operand for operand in operands if operand.element_hash() not in replacements]:
            pending += [node, *missing]
            continue
        new_operands = [replacements[operand.element_hash()] for operand in operands]
        if all(map(ca.is_equal, operands, new_operands)):
            replacements[node.element_hash()] = node
        else:
            replacements[node.element_hash()] = apply_operation(node.op(), new_operands)
    return replacements[root.element_hash()]


def _subtract_one(factor: ca.SX) -> ca.SX:
    """Return factor - 1, without first rounding a factor such as 1 - a or b / (b + a)."""
    if factor.op() == ca.OP_INV:
        return _subtract_terms(ca.SX(1), factor.dep(0)) * factor
    if factor.op() == ca.OP_DIV:
        return _subtract_terms(factor.dep(0), factor.dep(1)) / factor.dep(1)
    return _subtract_terms(factor, ca.SX(1))


def _subtract_terms(minuend: ca.SX, subtrahend: ca.SX) -> ca.SX:
    """Return the difference of two sums, in which the constants and equal terms have cancelled."""
    constant = 0.0
    terms: dict[int, tuple[ca.SX, int]] = {}
    pending = [(minuend, 1), (subtrahend, -1)]
    while pending:
        node, sign = pending.pop()
        if node.is_constant():
            constant += sign * float(node)
        elif node.op() in (ca.OP_ADD, ca.OP_SUB):
            pending += [(node.dep(0), sign), (node.dep(1), sign if node.op() == ca.OP_ADD else -sign)]
        else:
            _, count = terms.get(node.element_hash(), (node, 0))
            terms[node.element_hash()] = (node, count + sign)
    return sum((count * node for node, count in terms.values()), ca.SX(constant))


def _refine_complements(node: ca.SX, depth: int) -> ca.SX:
    """Computes each 1 - factor as `_subtract_one` does, so that a filter's two weights still add up to 1."""
    if not depth or node.op() not in _ARITHMETIC:
        return node
    if node.op() == ca.OP_SUB and node.dep(0).is_one():
        return -_subtract_one(node.dep(1))
    return ca.SX.binary(node.op(), *(_refine_complements(operand, depth - 1) for operand in list_operands(node)))
