"""Writes a CasADi scalar graph as ONNX. A scalar is a tensor of shape (batch, 1); a network stays Gemm nodes."""

import math
from collections.abc import Callable, Sequence

import casadi as ca
import onnx

from loopwright.expressions.visitor import InstructionVisitor
from loopwright.onnx_files.builder import GraphBuilder
from loopwright.primitives.recovery import recover_network

_SAME_NAME_OPERATORS = (
    "Add Sub Mul Div Neg Pow Exp Log Sqrt Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Erf "
    "Sign Floor Ceil"
)
_COMPARISONS = {"Less": ca.OP_LT, "LessOrEqual": ca.OP_LE, "Equal": ca.OP_EQ}
# CasADi's operation for each ONNX operator that has one.
OPERATIONS: dict[str, int] = {
    **{name: getattr(ca, f"OP_{name.upper()}") for name in _SAME_NAME_OPERATORS.split()},
    **_COMPARISONS,
    "Abs": ca.OP_FABS,
    "Min": ca.OP_FMIN,
    "Max": ca.OP_FMAX,
    "Reciprocal": ca.OP_INV,
}
_OPERATORS = {operation: name for name, operation in OPERATIONS.items()} | {ca.OP_CONSTPOW: "Pow"}


def _expand_atan2(y: ca.SX, x: ca.SX) -> ca.SX:
    steep_angle = ca.sign(y) * math.pi / 2 - ca.atan(x / y)
    shallow_angle = ca.if_else(x != 0, ca.atan(y / x), 0) + (x < 0) * (1 - 2 * (y < 0)) * math.pi
    return ca.if_else(ca.fabs(x) < ca.fabs(y), steep_angle, shallow_angle)


# The operations that ONNX lacks, in terms of those that it has.
_EXPANSIONS: dict[int, Callable[..., ca.SX]] = {
    ca.OP_ATAN2: _expand_atan2,
    ca.OP_HYPOT: lambda a, b: ca.sqrt(a**2 + b**2),
    ca.OP_LOG1P: lambda a: ca.log(1 + a),
    ca.OP_EXPM1: lambda a: ca.exp(a) - 1,
    ca.OP_FMOD: lambda a, b: a - b * ca.sign(a / b) * ca.floor(ca.fabs(a / b)),
    ca.OP_REMAINDER: lambda a, b: a - b * ca.floor(a / b + 0.5),
    ca.OP_COPYSIGN: lambda a, b: ca.fabs(a) * (1 - 2 * (b < 0)),
    ca.OP_NOT: lambda a: a == 0,
    ca.OP_NE: lambda a, b: 1 - (a == b),
    ca.OP_AND: lambda a, b: ca.fabs(ca.sign(a) * ca.sign(b)),
    ca.OP_OR: lambda a, b: ca.sign(ca.fabs(a) + ca.fabs(b)),
}


class ScalarGraphWriter(InstructionVisitor[str]):
    """Visits a function on the names of scalar tensors, and adds its nodes to `builder`."""

    def __init__(self) -> None:
        self.builder = GraphBuilder(names_parameters=False)
        # The scalars of the inputs. The first gives the batch size, which a constant lacks.
        self._input_scalars: list[str] = []

    def add_input(self, name: str, labels: Sequence[str]) -> list[str]:
        """Add an input with one column for each label, and return its scalars."""
        scalars = self._split_columns(
            self.builder.add_input(name, ["batch", len(labels)], ", ".join(labels)), len(labels)
        )
        self._input_scalars += scalars
        return scalars

    def add_output(self, name: str, scalars: Sequence[str], labels: Sequence[str]) -> None:
        self.builder.add_output(name, self._join_columns(scalars), ["batch", len(labels)], ", ".join(labels))

    def visit_constant(self, constant: float) -> str:
        return self.builder.add_constant(constant)

    def visit_call(self, function: ca.Function, operands: Sequence[str]) -> list[str]:
        network = recover_network(function)
        return self._split_columns(network.write_onnx(self.builder, self._join_columns(operands)), network.sizes[-1])

    def visit_operation(self, operation: int, operands: Sequence[str]) -> str:
        add_node = self.builder.add_node
        if operation in _EXPANSIONS:
            symbols = ca.SX.sym("operand", len(operands))
            expansion = ca.Function("expansion", [symbols], [_EXPANSIONS[operation](*ca.vertsplit(symbols))])
            return self.visit_function(expansion, [operands])[0]
        if operation in (ca.OP_SQ, ca.OP_TWICE):
            return add_node("Mul" if operation == ca.OP_SQ else "Add", *operands, *operands)
        if operation == ca.OP_IF_ELSE_ZERO:
            condition = add_node("Cast", operands[0], to=onnx.TensorProto.BOOL)
            return add_node("Where", condition, operands[1], self.visit_constant(0))
        value = add_node(_OPERATORS[operation], *operands)
        return add_node("Cast", value, to=onnx.TensorProto.FLOAT) if operation in _COMPARISONS.values() else value

    def _split_columns(self, tensor: str, count: int) -> list[str]:
        return [
            self.builder.add_node("Gather", tensor, self.builder.add_indices(index), axis=1) for index in range(count)
        ]

    def _join_columns(self, scalars: Sequence[str]) -> str:
        shape = self.builder.add_node("Shape", self._input_scalars[0])
        columns = [self.builder.add_node("Expand", scalar, shape) for scalar in scalars]
        return self.builder.add_node("Concat", *columns, axis=1)
