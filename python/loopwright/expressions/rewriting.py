"""Rewrites a CasADi function so that its values and derivatives stay finite in float32."""

import casadi as ca

from loopwright.expressions import exponentials, singularities
from loopwright.expressions.exponentials import Sum
from loopwright.expressions.visitor import list_operations
from loopwright.signals import stack_column


def rewrite_singular_forms(function: ca.Function) -> ca.Function:
    """Return `function` without avoidable overflow, and with a derivative of 0, not NaN, where a root is clamped."""
    function = rewrite_exponentials(function)
    if singularities.OPERATIONS.isdisjoint(list_operations(function)):
        return function
    symbols = function.sx_in()
    result = singularities.SingularityGuard().rebuild_result(function, symbols)
    return ca.Function(function.name(), symbols, [result], function.name_in(), function.name_out())


def rewrite_exponentials(function: ca.Function) -> ca.Function:
    """Return `function` in a form in which no logistic term, softplus or other quotient of exponentials overflows."""
    if exponentials.OPERATIONS.isdisjoint(list_operations(function)):
        return function
    symbols = function.sx_in()
    arguments = [list(map(Sum, symbol.nonzeros())) for symbol in symbols]
    nonzeros = exponentials.ExponentialRewriter().visit_function(function, arguments)
    result = ca.SX(function.sparsity_out(0), ca.cse(stack_column(nonzero.value for nonzero in nonzeros)))
    return ca.Function(function.name(), symbols, [result], function.name_in(), function.name_out())
