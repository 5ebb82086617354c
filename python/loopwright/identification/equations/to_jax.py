"""Converts a CasADi function to JAX, so that training can differentiate the user's equations."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import casadi as ca
import jax
import jax.numpy as jnp

from loopwright.expressions.visitor import InstructionVisitor
from loopwright.primitives.recovery import recover_primitive

_JAX_FUNCTION_NAMES = (
    "exp expm1 log log1p sqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh atan2 hypot "
    "sign floor ceil fmod copysign pow"
)
_OPERATIONS: dict[int, Callable[..., Any]] = {
    **{getattr(ca, f"OP_{name.upper()}"): getattr(jnp, name) for name in _JAX_FUNCTION_NAMES.split()},
    **{getattr(ca, f"OP_{name.upper()}"): getattr(operator, name) for name in ("add", "sub", "mul", "neg")},
    ca.OP_DIV: operator.truediv,
    ca.OP_CONSTPOW: jnp.pow,
    ca.OP_SQ: jnp.square,
    ca.OP_FABS: jnp.abs,
    ca.OP_FMIN: jnp.minimum,
    ca.OP_FMAX: jnp.maximum,
    ca.OP_ERF: jax.scipy.special.erf,
    ca.OP_TWICE: lambda a: 2 * a,
    ca.OP_INV: lambda a: 1 / a,
    ca.OP_REMAINDER: lambda a, b: a - b * jnp.round(a / b),
    ca.OP_LT: lambda a, b: 1.0 * (a < b),
    ca.OP_LE: lambda a, b: 1.0 * (a <= b),
    ca.OP_EQ: lambda a, b: 1.0 * (a == b),
    ca.OP_NE: lambda a, b: 1.0 * (a != b),
    ca.OP_NOT: lambda a: 1.0 * (a == 0),
    ca.OP_AND: lambda a, b: 1.0 * jnp.logical_and(a, b),
    ca.OP_OR: lambda a, b: 1.0 * jnp.logical_or(a, b),
    ca.OP_IF_ELSE_ZERO: lambda condition, a: jnp.where(condition != 0, a, 0.0),
}


class _JaxVisitor(InstructionVisitor[Any]):
    def visit_constant(self, constant: float) -> Any:
        return constant

    def visit_operation(self, operation: int, operands: Sequence[Any]) -> Any:
        return _OPERATIONS[operation](*operands)

    def visit_call(self, function: ca.Function, operands: Sequence[Any]) -> Sequence[Any]:
        return list(recover_primitive(function).evaluate_jax(jnp.stack(list(operands)), convert_to_jax))


def convert_to_jax(function: ca.Function) -> Callable[..., jax.Array]:
    """Return a function of vectors for a scalar graph with one dense result, such as a Model's `dynamics` or `step`."""

    def evaluate_graph(*arguments: Any) -> jax.Array:
        entries = [list(jnp.asarray(argument)) for argument in arguments]
        return jnp.array(_JaxVisitor().visit_function(function, entries))

    return evaluate_graph
