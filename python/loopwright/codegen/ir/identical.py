"""Finds expressions that are algebraically equal, by polynomial identity testing."""

import math
import operator
import random
from collections.abc import Callable, Hashable, Sequence

import casadi as ca

from loopwright.expressions.visitor import InstructionVisitor
from loopwright.signals import stack_column

_PRIME = 2**255 - 19
_RING_OPERATIONS: dict[int, Callable[..., int]] = {
    ca.OP_ADD: operator.add,
    ca.OP_SUB: operator.sub,
    ca.OP_MUL: operator.mul,
    ca.OP_NEG: operator.neg,
    ca.OP_SQ: lambda value: value * value,
    ca.OP_TWICE: lambda value: 2 * value,
}


class _ModularEvaluator(InstructionVisitor[int]):
    """Evaluates sums and products modulo _PRIME. Any other operation gives a random residue for each operand tuple."""

    def __init__(self) -> None:
        self._random = random.Random(0)
        self._residues: dict[Hashable, int] = {}

    def draw_residue(self, *key: Hashable) -> int:
        return self._residues.setdefault(key, self._random.randrange(_PRIME))

    def visit_constant(self, constant: float) -> int:
        if not math.isfinite(constant):
            return self.draw_residue(ca.OP_CONST, constant)
        numerator, denominator = constant.as_integer_ratio()
        return numerator * pow(denominator, -1, _PRIME) % _PRIME

    def visit_operation(self, operation: int, operands: Sequence[int]) -> int:
        if operation in _RING_OPERATIONS:
            return _RING_OPERATIONS[operation](*operands) % _PRIME
        return self.draw_residue(operation, *operands)

    def visit_call(self, function: ca.Function, operands: Sequence[int]) -> list[int]:
        return [self.draw_residue(function, index, *operands) for index in range(function.nnz_out())]


def compute_signatures(expressions: ca.SX) -> list[tuple[int, int]]:
    """Return (signature, sign) for each nonzero. Nonzeros with equal signatures are equal, apart from their signs."""
    symbols = stack_column(ca.symvar(expressions))
    evaluator = _ModularEvaluator()
    point = [evaluator.draw_residue(ca.OP_INPUT, index) for index in range(symbols.numel())]
    residues = evaluator.visit_function(ca.Function("expressions", [symbols], [expressions]), [point])
    return [min((residue, 1), (_PRIME - residue, -1)) for residue in residues]
