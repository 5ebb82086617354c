"""Solves an implicit model, residual(x, dx/dt, u, z) = 0, for its unknowns dx/dt and z."""

from collections.abc import Sequence
from typing import NamedTuple

import casadi as ca
import numpy as np

from loopwright.errors import ModelError
from loopwright.expressions.visitor import InstructionVisitor, apply_call, apply_operation
from loopwright.numerics.linear_algebra import invert
from loopwright.signals import Array, stack_column

_EQUILIBRATION_STEPS = 200


class _AffineTerm(NamedTuple):
    """offset + gradient @ unknowns. `gradient` is a row, or None if the term does not depend on the unknowns."""

    offset: ca.SX
    gradient: ca.SX | None = None


def solve_residual(residual: ca.SX, unknowns: ca.SX, variables: ca.SX, nominal: Array) -> ca.SX:
    """Return `unknowns` as expressions of `variables`, whose values at the operating point are `nominal`."""
    if residual.numel() != unknowns.numel():
        raise ModelError(
            f"it is implicit with {unknowns.numel()} unknowns, but returns {residual.numel()} residuals. "
            "Return one for each state and algebraic variable."
        )
    matrix, offset = _split_affine(residual, unknowns, variables)
    nominal_matrix = ca.Function("mass_matrix", [variables], [matrix])(nominal).full()
    row_scales, column_scales = _compute_equilibration(nominal_matrix)
    scaled = row_scales[:, None] * nominal_matrix * column_scales
    if not np.isfinite(scaled).all() or np.linalg.matrix_rank(scaled) < len(scaled):
        raise ModelError(
            "it is implicit, and its Jacobian with respect to the derivatives and algebraic variables is singular at "
            "the operating point. Give another nominal, or reduce the equations to index 1."
        )
    if not ca.symvar(matrix):
        return ca.sparsify(ca.DM(-column_scales[:, None] * invert(scaled) * row_scales)) @ offset
    rows = ca.diag(ca.DM(row_scales))
    columns = ca.diag(ca.DM(column_scales))
    return -columns @ ca.solve(rows @ matrix @ columns, rows @ offset)


def _split_affine(residual: ca.SX, unknowns: ca.SX, variables: ca.SX) -> tuple[ca.SX, ca.SX]:
    """Return the matrix and offset of residual = matrix @ unknowns + offset.

    CasADi's Jacobian would take sign(dx/dt) for a constant, and would add calls of a network's derivative.
    """
    identity = ca.SX.eye(unknowns.numel())
    terms = _AffineVisitor().visit_function(
        ca.Function("residual", [unknowns, variables], [residual]),
        [
            [_AffineTerm(ca.SX(0), identity[index, :]) for index in range(unknowns.numel())],
            [_AffineTerm(variable) for variable in ca.vertsplit(variables)],
        ],
    )
    zero_row = ca.SX(1, unknowns.numel())
    matrix = ca.vertcat(*(zero_row if term.gradient is None else term.gradient for term in terms))
    return ca.sparsify(matrix), stack_column(term.offset for term in terms)


class _AffineVisitor(InstructionVisitor[_AffineTerm]):
    def visit_constant(self, constant: float) -> _AffineTerm:
        return _AffineTerm(ca.SX(constant))

    def visit_operation(self, operation: int, operands: Sequence[_AffineTerm]) -> _AffineTerm:
        offset = apply_operation(operation, [operand.offset for operand in operands])
        dependent = [index for index, operand in enumerate(operands) if operand.gradient is not None]
        if not dependent:
            return _AffineTerm(offset)
        if operation in (ca.OP_ADD, ca.OP_SUB, ca.OP_NEG, ca.OP_TWICE):
            factors = [ca.SX(0) if operand.gradient is None else operand.gradient for operand in operands]
        elif (operation, *dependent) in ((ca.OP_MUL, 0), (ca.OP_MUL, 1), (ca.OP_DIV, 0), (ca.OP_IF_ELSE_ZERO, 1)):
            factors = [operand.offset if operand.gradient is None else operand.gradient for operand in operands]
        else:
            raise _make_nonlinear_error()
        return _AffineTerm(offset, apply_operation(operation, factors))

    def visit_call(self, function: ca.Function, operands: Sequence[_AffineTerm]) -> list[_AffineTerm]:
        if any(operand.gradient is not None for operand in operands):
            raise _make_nonlinear_error()
        return [_AffineTerm(value) for value in apply_call(function, [operand.offset for operand in operands])]


def _make_nonlinear_error() -> ModelError:
    return ModelError(
        "it is implicit and nonlinear in its derivatives or algebraic variables, so it may have several solutions. "
        "Solve it for dx/dt, and give that function of (x, u)."
    )


def _compute_equilibration(matrix: Array) -> tuple[Array, Array]:
    """Return row and column scales that remove the units, by Sinkhorn's method. Powers of two add no rounding."""
    magnitudes = np.abs(matrix)
    column_scales = np.ones(len(matrix))
    with np.errstate(all="ignore"):
        for _ in range(_EQUILIBRATION_STEPS):
            row_scales = 1 / (magnitudes * column_scales).sum(axis=1)
            column_scales = 1 / (magnitudes * row_scales[:, None]).sum(axis=0)
    return np.ldexp(0.5, np.frexp(row_scales)[1]), np.ldexp(0.5, np.frexp(column_scales)[1])
