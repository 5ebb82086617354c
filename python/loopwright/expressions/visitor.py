"""The visitor of CasADi instructions: evaluates a scalar graph one operation at a time, on any type of value."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any, Generic, NamedTuple, TypeVar

import casadi as ca

from loopwright.signals import stack_column

Value = TypeVar("Value")


class InstructionVisitor(ABC, Generic[Value]):
    """A subclass defines what a constant, an operation and a call give for its type of value."""

    @abstractmethod
    def visit_constant(self, constant: float) -> Value:
        """Return the value that represents `constant`."""

    @abstractmethod
    def visit_operation(self, operation: int, operands: Sequence[Value]) -> Value:
        """Return the result of `operation`, which is one of CasADi's OP_ codes, on its one or two operands."""

    @abstractmethod
    def visit_call(self, function: ca.Function, operands: Sequence[Value]) -> Sequence[Value]:
        """Return the nonzeros of a call's results. `operands` are the nonzeros of its arguments."""

    def visit_function(self, function: ca.Function, arguments: Sequence[Sequence[Value]]) -> list[Value]:
        """Return the nonzeros of the single result of the SX `function`, given the nonzeros of each argument."""
        results: list[Any] = [None] * function.nnz_out(0)
        registers: dict[int, Value] = {}
        operations = list_operations(function)
        nodes = function.instructions_sx() if ca.OP_CALL in operations else None
        for index, operation in enumerate(operations):
            sources = function.instruction_input(index)
            targets = function.instruction_output(index)
            if operation == ca.OP_INPUT:
                registers[targets[0]] = arguments[sources[0]][sources[1]]
            elif operation == ca.OP_OUTPUT:
                results[targets[1]] = registers[sources[0]]
            elif operation == ca.OP_CONST:
                registers[targets[0]] = self.visit_constant(function.instruction_constant(index))
            elif operation == ca.OP_CALL and nodes is not None:
                values = self.visit_call(nodes[index].which_function(), [registers[source] for source in sources])
                registers.update(zip(targets, values, strict=True))
            else:
                registers[targets[0]] = self.visit_operation(operation, [registers[source] for source in sources])
        return results


class SymbolicVisitor(InstructionVisitor[ca.SX]):
    """Builds the same graph again on other symbols. A subclass overrides the instructions that it replaces."""

    def visit_constant(self, constant: float) -> ca.SX:
        return ca.SX(constant)

    def visit_operation(self, operation: int, operands: Sequence[ca.SX]) -> ca.SX:
        return apply_operation(operation, operands)

    def visit_call(self, function: ca.Function, operands: Sequence[ca.SX]) -> Sequence[ca.SX]:
        return apply_call(function, operands)

    def rebuild_result(self, function: ca.Function, arguments: Sequence[ca.SX]) -> ca.SX:
        """Return the single result of `function` on `arguments`, with its sparsity."""
        nonzeros = self.visit_function(function, [argument.nz for argument in arguments])
        return ca.SX(function.sparsity_out(0), stack_column(nonzeros))


class RewrittenNode(NamedTuple):
    """A node of a graph in its `original` form and in its `rewritten` form.

    `is_variable` and `is_marked` propagate to every node that depends on this one: the first from the arguments, the
    second from the nodes that the visitor marks. `is_condition` applies to this node only, whose value is from 0 to 1.
    """

    original: ca.SX
    rewritten: ca.SX
    is_variable: bool = False
    is_marked: bool = False
    is_condition: bool = False


class RewritingVisitor(InstructionVisitor[RewrittenNode]):
    """Builds a graph and a rewritten copy of it together. A subclass overrides the instructions that it rewrites."""

    def visit_constant(self, constant: float) -> RewrittenNode:
        return RewrittenNode(ca.SX(constant), ca.SX(constant))

    def visit_operation(self, operation: int, operands: Sequence[RewrittenNode]) -> RewrittenNode:
        original = apply_operation(operation, [operand.original for operand in operands])
        rewritten = apply_operation(operation, [operand.rewritten for operand in operands])
        return create_dependent_node(original, rewritten, operands)

    def visit_call(self, function: ca.Function, operands: Sequence[RewrittenNode]) -> Sequence[RewrittenNode]:
        originals = apply_call(function, [operand.original for operand in operands])
        rewrittens = apply_call(function, [operand.rewritten for operand in operands])
        pairs = zip(originals, rewrittens, strict=True)
        return [create_dependent_node(original, rewritten, operands) for original, rewritten in pairs]


def create_dependent_node(original: ca.SX, rewritten: ca.SX, operands: Sequence[RewrittenNode]) -> RewrittenNode:
    """Return a node that inherits `is_variable` and `is_marked` from `operands`."""
    is_variable = any(operand.is_variable for operand in operands)
    is_marked = any(operand.is_marked for operand in operands)
    return RewrittenNode(original, rewritten, is_variable, is_marked)


def list_operations(function: ca.Function) -> list[int]:
    """Return the OP_ code of each instruction of `function`."""
    return list(map(function.instruction_id, range(function.n_instructions())))


def list_operands(node: Any) -> list[Any]:
    """Return the direct dependencies of an SX or MX node."""
    return [node.dep(index) for index in range(node.n_dep())]


def apply_operation(operation: int, operands: Sequence[ca.SX]) -> ca.SX:
    create_node = ca.SX.unary if len(operands) == 1 else ca.SX.binary
    return create_node(operation, *operands)


def apply_call(function: ca.Function, operands: Iterable[ca.SX]) -> list[ca.SX]:
    """Return the nonzeros of the results of `function`, given the nonzeros of all its arguments."""
    offsets = [0, *accumulate(map(function.nnz_in, range(function.n_in())))]
    parts = ca.vertsplit(stack_column(operands), offsets)
    arguments = [ca.SX(function.sparsity_in(index), part) for index, part in enumerate(parts)]
    return [entry for result in function.call(arguments) for entry in result.nonzeros()]
