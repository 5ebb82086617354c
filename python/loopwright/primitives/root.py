"""The root of an equation as a primitive. In C it is a fixed number of Newton steps within the calling kernel."""

import hashlib
from typing import Any

import casadi as ca
import numpy as np

from loopwright.expressions.opaque import Description, create_opaque_function
from loopwright.primitives.base import Call, JaxConverter, Primitive, Recorder

DESCRIPTION_KIND = "implicit"
_SOLVER_NAME = "newton"


class RootPrimitive(Primitive):
    """The unknown that makes `residual(unknown, data)` zero, as a function of the vector (guess, data)."""

    def __init__(self, function: ca.Function, description: Description) -> None:
        super().__init__(function)
        self._residual = function.find_function(_SOLVER_NAME).oracle()
        self._unknown_count = self._residual.numel_in(0)
        self._step_count = int(np.asarray(description.fields["step_count"]).item())

    def __repr__(self) -> str:
        return f"the root of {self._unknown_count} implicit equations"

    def record_call(self, tape: Recorder, argument: ca.SX) -> Call:
        """The Jacobian follows from the implicit function theorem at the last iterate, and omits the guess."""
        guess = tape.create_alias(argument[: self._unknown_count])
        data = tape.create_alias(argument[self._unknown_count :])
        for _ in range(self._step_count):
            inner_tape = tape.create_inner_tape()
            residual = inner_tape.apply_function(self._residual, guess, data)
            guess_jacobian = inner_tape.compute_jacobian(residual, guess)
            data_jacobian = inner_tape.compute_jacobian(residual, data)
            solutions = _solve_without_pivoting(guess_jacobian, ca.horzcat(residual, data_jacobian))
            guess = tape.create_alias(guess - solutions[:, 0])
        return Call(self, argument[self._unknown_count :], guess, -solutions[:, 1:])

    def evaluate_jax(self, argument: Any, convert_function: JaxConverter) -> Any:
        """Take the same Newton steps as the C."""
        import jax

        compute_residual = convert_function(self._residual)
        guess = argument[: self._unknown_count]
        data = argument[self._unknown_count :]
        for _ in range(self._step_count):
            jacobian = jax.jacfwd(compute_residual)(guess, data)
            guess = guess - jax.numpy.linalg.solve(jacobian, compute_residual(guess, data))
        return guess


def create_root_call(
    residual: ca.SX, unknown: ca.SX, *, guess: ca.SX, substitution: tuple[ca.SX, ca.SX], step_count: int
) -> ca.SX:
    """Return the value of the symbols `unknown` that makes `residual` zero.

    `substitution` is (other symbols in `residual`, their expressions). Generated C takes `step_count` Newton steps.
    """
    known_symbols, known_values = substitution
    bound_symbols = ca.vertcat(unknown, known_symbols)
    free_symbols = [symbol for symbol in ca.symvar(residual) if not ca.depends_on(bound_symbols, symbol)]
    equation = ca.Function("equation", [unknown, ca.vertcat(known_symbols, *free_symbols)], [ca.densify(residual)])
    solver = ca.rootfinder(_SOLVER_NAME, "fast_newton", equation, {"error_on_fail": False, "max_iter": 50})
    argument = ca.MX.sym("argument", unknown.numel() + equation.numel_in(1))
    solution = solver(argument[: unknown.numel()], argument[unknown.numel() :])
    digest = hashlib.sha256(f"{equation.serialize()} {step_count}".encode()).hexdigest()[:12]
    description = Description(DESCRIPTION_KIND, {"step_count": np.array([float(step_count)])})
    function = create_opaque_function(digest, argument, solution, description)
    return function(ca.vertcat(guess, known_values, *free_symbols))


def _solve_without_pivoting(matrix: ca.SX, right_side: ca.SX) -> ca.SX:
    """Gaussian elimination that preserves sparsity. A matrix I - h A / 2 needs no pivoting."""
    size = matrix.size1()
    rows = ca.vertsplit(ca.horzcat(matrix, right_side))
    for pivot in range(size):
        for row in range(pivot + 1, size):
            if rows[row].has_nz(0, pivot):
                rows[row] = rows[row] - rows[row][pivot] / rows[pivot][pivot] * rows[pivot]
    solutions: list[ca.SX] = []
    for row in reversed(range(size)):
        solved_part = (
            rows[row][:, row + 1 : size] @ ca.vertcat(*solutions) if solutions else ca.SX(1, right_side.size2())
        )
        solutions.insert(0, (rows[row][:, size:] - solved_part) / rows[row][row])
    return ca.vertcat(*solutions)
