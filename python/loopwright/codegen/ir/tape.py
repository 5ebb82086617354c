"""Joins the calls of primitives to the expression around them by the chain rule."""

from collections.abc import Sequence
from dataclasses import dataclass

import casadi as ca
import numpy as np

from loopwright.errors import ModelError
from loopwright.expressions.visitor import SymbolicVisitor
from loopwright.model.operation_count import check_jacobian_size, check_operation_count, estimate_operation_count
from loopwright.primitives.base import Call, CompiledCall, Primitive
from loopwright.primitives.recovery import recover_primitive

# Unrolled, a matrix product with more multiplications and a higher density is slow to compile, and no faster to run.
_MIN_LOOPED_MULTIPLICATIONS = 2000
_MIN_LOOPED_DENSITY = 0.6


@dataclass(frozen=True, eq=False)
class Alias:
    """Symbols that represent an expression. Differentiation treats them as independent variables."""

    symbols: ca.SX
    definition: ca.SX


@dataclass(frozen=True, eq=False)
class Product:
    """A large, dense matrix product that a loop computes. The symbols `value` represent it."""

    left: ca.SX
    right: ca.SX
    value: ca.SX


class Tape(SymbolicVisitor):
    """Evaluates functions on symbols, and records each call of a primitive with symbols for its result.

    `calls` are the links of the chain rule. `steps` are what must be computed, in order, to give every symbol a value.
    """

    def __init__(self, outer: "Tape | None" = None) -> None:
        self.calls: list[Call] = []
        self.steps: list[CompiledCall | Alias | Product] = outer.steps if outer else []
        self._primitives: dict[str, Primitive] = outer._primitives if outer else {}
        self._operation_counts: list[int] = outer._operation_counts if outer else []
        self._products: list[Product] = []

    def apply_function(self, function: ca.Function, *arguments: ca.SX) -> ca.SX:
        """Return the single result of a scalar-graph function."""
        if not function.find_functions(0):
            return function(*arguments)
        return self.rebuild_result(function, arguments)

    def compute_jacobian(self, expression: ca.SX, variables: ca.SX) -> ca.SX:
        """Return the total derivative, through every recorded call. `expression` may itself contain a Jacobian."""
        check_jacobian_size(expression, variables)
        twice_differentiated = self._find_twice_differentiated_calls(expression)
        # Symbols that represent results of calls, each with its total derivative.
        links: list[tuple[ca.SX, ca.SX]] = []

        def compute_total_derivative(value: ca.SX) -> ca.SX:
            derivative = ca.jacobian(value, variables)
            for symbols, symbol_derivative in links:
                derivative += self._multiply_matrices(ca.jacobian(value, symbols), symbol_derivative)
            return derivative

        for call in self.calls:
            argument_derivative = compute_total_derivative(call.argument)
            links.append((call.value, self._multiply_matrices(call.jacobian, argument_derivative)))
            if call in twice_differentiated:
                second_derivative = call.primitive.compute_second_derivative(call.argument)
                links.append((ca.vec(call.jacobian), second_derivative @ argument_derivative))
        return compute_total_derivative(expression)

    def visit_call(self, function: ca.Function, operands: Sequence[ca.SX]) -> Sequence[ca.SX]:
        if function.name() not in self._primitives:
            self._primitives[function.name()] = recover_primitive(function)
        call = self._primitives[function.name()].record_call(self, ca.vertcat(*operands))
        self.calls.append(call)
        return ca.vertsplit(call.value)

    def create_alias(self, definition: ca.SX) -> ca.SX:
        """Return symbols for the column `definition`."""
        self._operation_counts.append(estimate_operation_count(definition))
        check_operation_count(sum(self._operation_counts))
        alias = Alias(ca.SX.sym("alias", definition.numel()), definition)
        self.steps.append(alias)
        return alias.symbols

    def create_inner_tape(self) -> "Tape":
        """Return a tape with the same `steps`, whose derivatives pass through its own calls only."""
        return Tape(self)

    def add_compiled_call(self, call: CompiledCall) -> None:
        self.steps.append(call)

    def _find_twice_differentiated_calls(self, expression: ca.SX) -> list[Call]:
        """Return the calls whose Jacobian occurs in `expression` or in the argument of a call."""
        if not self.calls:
            return []
        roots = ca.veccat(expression, *(call.argument for call in self.calls))
        used_symbols = _collect_symbol_hashes(roots)
        if any(used_symbols & _collect_symbol_hashes(product.value) for product in self._products):
            raise ModelError("The second derivative through a network of this size is not available in generated code.")
        return [call for call in self.calls if used_symbols & _collect_symbol_hashes(call.jacobian)]

    def _multiply_matrices(self, left: ca.SX, right: ca.SX) -> ca.SX:
        left_pattern = ca.DM(left.sparsity(), 1).full()
        right_pattern = ca.DM(right.sparsity(), 1).full()
        multiplication_count = left_pattern.sum(axis=0) @ right_pattern.sum(axis=1)
        product_pattern = left_pattern @ right_pattern > 0
        rows = np.flatnonzero(product_pattern.any(axis=1)).tolist()
        terms = np.flatnonzero(left_pattern.any(axis=0) & right_pattern.any(axis=1)).tolist()
        columns = np.flatnonzero(product_pattern.any(axis=0)).tolist()
        dense_count = len(rows) * len(terms) * len(columns)
        if multiplication_count < max(_MIN_LOOPED_MULTIPLICATIONS, _MIN_LOOPED_DENSITY * dense_count):
            return left @ right
        product = Product(left[rows, terms], right[terms, columns], ca.SX.sym("product", len(rows), len(columns)))
        self.steps.append(product)
        self._products.append(product)
        result = ca.SX(*product_pattern.shape)
        result[rows, columns] = product.value
        return result


def _collect_symbol_hashes(expression: ca.SX) -> set[int]:
    return {symbol.element_hash() for symbol in ca.symvar(expression)}
