"""Enforces the limit on a kernel's operations from CasADi's graph, before the slow work of printing it.

The counts are estimates on the low side. The code generator checks the exact count of what passes them.
"""

from itertools import chain

import casadi as ca
import numpy as np

from loopwright.errors import ModelError
from loopwright.expressions.affine import is_affine_function
from loopwright.expressions.visitor import list_operations
from loopwright.model.integrators import Integrator, Trapezoid
from loopwright.model.model import Model

MAX_OPERATIONS = 200_000
# A linear model's step collapses to one matrix, so only the memory for tracing it is limited.
_MAX_TRACED_OPERATIONS = 5_000_000
_FREE_OPERATIONS = [ca.OP_INPUT, ca.OP_OUTPUT, ca.OP_PARAMETER, ca.OP_CONST, ca.OP_NEG]
_PRODUCTS = (ca.OP_MUL, ca.OP_SQ, ca.OP_TWICE)
_SUMS = (ca.OP_ADD, ca.OP_SUB)
_SAMPLED_DIRECTION_COUNT = 4
# An extrapolated count is divided by this.
_EXTRAPOLATION_MARGIN = 2


def check_operation_count(operation_count: float, max_operations: int = MAX_OPERATIONS) -> None:
    if operation_count > max_operations:
        raise ModelError(
            f"One step of the model or law takes about {operation_count:,.0f} operations or more, and the limit is "
            f"{max_operations:,}. Use fewer substeps or simpler equations, and write large matrix products as an "
            "lw.Network."
        )


def estimate_operation_count(expression: ca.SX, min_refined_count: int = 0) -> int:
    """Return the operations of `expression`, where a fused multiply-add is one, and so is a sine with its cosine.

    Finding the fused operations takes most of the time. It is skipped, and as many as possible are assumed, if the
    count is beyond the limit even so, or at most `min_refined_count` even without any.
    """
    function = ca.Function("count", [], [expression], {"allow_free": True, "live_variables": False})
    operations = np.array(list_operations(function), dtype=int)
    counts = np.bincount(operations, minlength=max(_FREE_OPERATIONS) + 1)
    free_count = counts[_FREE_OPERATIONS].sum() + min(counts[ca.OP_SIN], counts[ca.OP_COS])
    unfused_count = len(operations) - int(free_count)
    product_indices = np.flatnonzero(np.isin(operations, _PRODUCTS)).tolist()
    sum_indices = np.flatnonzero(np.isin(operations, _SUMS)).tolist()
    min_count = unfused_count - min(len(product_indices), len(sum_indices))
    if min_count > MAX_OPERATIONS or unfused_count <= min_refined_count:
        return min_count
    return unfused_count - _count_fused_products(function, product_indices, sum_indices)


def _count_fused_products(function: ca.Function, product_indices: list[int], sum_indices: list[int]) -> int:
    """Return the number of sums with an operand that is a product which no other sum uses."""
    products = np.fromiter(chain.from_iterable(map(function.instruction_output, product_indices)), int)
    operands = np.fromiter(chain.from_iterable(map(function.instruction_input, sum_indices)), int)
    is_fusable = np.isin(operands, products) & (np.bincount(operands)[operands] == 1)
    return int(is_fusable.reshape(-1, 2).any(axis=1).sum())


def check_expression_size(expression: ca.SX) -> None:
    if ca.n_nodes(expression) > MAX_OPERATIONS:
        check_operation_count(estimate_operation_count(expression, min_refined_count=MAX_OPERATIONS))


def check_jacobian_size(expression: ca.SX, variables: ca.SX) -> None:
    """Check a column `expression` together with its Jacobian."""
    # Each direction of differentiation adds at most about three operations for each one.
    if ca.n_nodes(expression) * (1 + 3 * min(expression.numel(), variables.numel())) > MAX_OPERATIONS:
        _count_with_jacobian(expression, variables)


def _count_with_jacobian(expression: ca.SX, variables: ca.SX) -> int:
    """Return the checked count. A few directions go first, since a whole Jacobian may take minutes and gigabytes."""
    check_expression_size(expression)
    if min(expression.numel(), variables.numel()) > 2 * _SAMPLED_DIRECTION_COUNT:
        node_count = ca.n_nodes(expression)
        forward = ca.veccat(expression, ca.jacobian(ca.densify(expression), _sample_entries(variables)))
        reverse = ca.veccat(expression, ca.jacobian(ca.densify(_sample_entries(expression)), variables))
        forward_count = (ca.n_nodes(forward) - node_count) * variables.numel() / _SAMPLED_DIRECTION_COUNT
        reverse_count = (ca.n_nodes(reverse) - node_count) * expression.numel() / _SAMPLED_DIRECTION_COUNT
        # Two nodes may fuse into one operation.
        check_operation_count(min(forward_count, reverse_count) / 2 / _EXTRAPOLATION_MARGIN)
    operation_count = estimate_operation_count(ca.veccat(expression, ca.jacobian(ca.densify(expression), variables)))
    check_operation_count(operation_count)
    return operation_count


def _sample_entries(column: ca.SX) -> ca.SX:
    return column[np.linspace(0, column.numel() - 1, _SAMPLED_DIRECTION_COUNT, dtype=int).tolist()]


def check_step_size(model: Model, dt: float, integrator: Integrator) -> None:
    """Check `model.step(dt, integrator)` with its Jacobian, without tracing one that is far beyond the limit."""
    evaluation_count = round(dt / model.dt) if model.dt else integrator.evaluation_count
    traced_count = evaluation_count * model.dynamics.n_instructions()
    if traced_count * (1 + 3 * len(model.states)) <= MAX_OPERATIONS:
        return
    x, u, p = model.create_symbols()
    rate = model.dynamics(x, u, p)
    if is_affine_function(model.dynamics):
        check_operation_count(evaluation_count * estimate_operation_count(rate), _MAX_TRACED_OPERATIONS)
        return

    def evaluate_rate(state: ca.SX) -> ca.SX:
        # Unlike a call, a substitution shares the terms that do not depend on the state.
        return ca.substitute(rate, x, state)

    node_count = ca.n_nodes(rate)
    shared_count = 2 * node_count - ca.n_nodes(ca.vertcat(rate, evaluate_rate(ca.SX.sym("state", x.numel()))))
    if isinstance(integrator, Trapezoid) and not model.dt:
        repeated_count = _count_with_jacobian(rate, x) - shared_count
        elimination_count = integrator.substeps * integrator.iterations * _count_elimination_operations(rate, x)
        check_operation_count(evaluation_count * repeated_count + elimination_count)
        return
    # Two nodes may fuse into one operation.
    check_operation_count(evaluation_count * (node_count - shared_count) / 2 / _EXTRAPOLATION_MARGIN)
    step = model.step(dt)(x, u, p) if model.dt else integrator.advance(evaluate_rate, x, dt)
    check_jacobian_size(step, x)


def _count_elimination_operations(rate: ca.SX, state: ca.SX) -> int:
    """Return the multiply-adds of Gaussian elimination on the Jacobian's pattern, without fill-in."""
    pattern = ca.DM(ca.jacobian_sparsity(rate, state), 1).full()
    return int(np.tril(pattern, -1).sum(axis=0) @ np.triu(pattern, 1).sum(axis=1))
