"""Recognises linear equations, which need less code and no iteration."""

import casadi as ca
import numpy as np


def is_affine(expression: ca.SX, variables: ca.SX) -> bool:
    # A step such as sign(x) has a derivative of zero, so `is_linear` alone would accept it.
    return bool(ca.SX(expression).is_smooth() and ca.is_linear(expression, variables))


def is_affine_function(function: ca.Function, argument_count: int = 3) -> bool:
    """Whether f(x, u, p) is affine in its first `arguments` arguments."""
    symbols = function.sx_in()
    return not function.find_functions(0) and is_affine(function(*symbols), ca.vertcat(*symbols[:argument_count]))


def extract_affine_coefficients(expression: ca.SX, variables: ca.SX) -> tuple[np.ndarray, np.ndarray]:
    """Return A and c of an expression that equals A @ variables + c."""
    matrix, offset = ca.Function("affine_coefficients", [variables], [ca.jacobian(expression, variables), expression])(
        0
    )
    return matrix.full(), offset.full().ravel()
