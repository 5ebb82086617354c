"""A nonlinear programme (NLP) whose nonlinear terms are one function of each stage's variables.

Its derivatives are those of one stage, mapped over the stages. Differentiating the whole NLP instead takes
longer to build (as SX) or to evaluate (as MX).
"""

from collections.abc import Sequence
from typing import NamedTuple

import casadi as ca
import numpy as np
from numpy.typing import NDArray


class StageGroup(NamedTuple):
    """`function` maps a stage's (variables, data, settings) to (cost, rows).

    `variable_indices` index the NLP's variables, and like `data` have a row for each stage.
    """

    function: ca.Function
    variable_indices: NDArray[np.intp]
    data: NDArray[np.float64]


class StagewiseNlp(NamedTuple):
    """`nlp` and `derivatives` are the problem and the options for casadi.nlpsol."""

    nlp: dict[str, ca.MX]
    derivatives: dict[str, ca.Function]


def create_stagewise_nlp(groups: Sequence[StageGroup], row_matrix: ca.DM, variable_matrix: ca.DM) -> StagewiseNlp:
    """Minimise the stages' costs plus a linear term, with the constraints row_matrix @ rows + variable_matrix @ x.

    The NLP's parameters are the settings, and then the coefficients of the linear term.
    """
    variables = ca.MX.sym("variables", variable_matrix.size2())
    setting_count = groups[0].function.numel_in(2)
    parameters = ca.MX.sym("parameters", setting_count + variables.numel())
    settings, coefficients = ca.vertsplit(parameters, [0, setting_count, parameters.numel()])
    cost_multiplier = ca.MX.sym("cost_multiplier")
    multipliers = ca.MX.sym("multipliers", row_matrix.size1())
    row_offsets = np.cumsum([0, *(group.function.numel_out(1) * len(group.data) for group in groups)]).tolist()
    row_multipliers = ca.vertsplit(row_matrix.T @ multipliers, row_offsets)

    terms = [
        _map_stages(group, variables, settings, cost_multiplier, group_multipliers)
        for group, group_multipliers in zip(groups, row_multipliers, strict=True)
    ]
    costs, rows, gradients, jacobians, hessians = zip(*terms, strict=True)
    selection = create_selection(
        np.concatenate([group.variable_indices.ravel() for group in groups]), variables.numel()
    )
    cost = ca.sum1(ca.veccat(*costs)) + ca.dot(coefficients, variables)
    constraints = ca.densify(row_matrix @ ca.veccat(*rows) + variable_matrix @ variables)
    gradient = ca.densify(selection.T @ ca.veccat(*gradients) + coefficients)
    jacobian = row_matrix @ ca.diagcat(*jacobians) @ selection + variable_matrix
    hessian = ca.triu(selection.T @ ca.diagcat(*hessians) @ selection)
    arguments = [variables, parameters]
    derivatives = {
        "grad_f": ca.Function("grad_f", arguments, [cost, gradient]),
        "jac_g": ca.Function("jac_g", arguments, [constraints, jacobian]),
        "hess_lag": ca.Function("hess_lag", [*arguments, cost_multiplier, multipliers], [hessian]),
    }
    return StagewiseNlp({"x": variables, "p": parameters, "f": cost, "g": constraints}, derivatives)


def create_selection(indices: NDArray[np.intp], column_count: int) -> ca.DM:
    """Return the sparse matrix that maps a vector to its entries at `indices`. A negative index gives zero."""
    rows = np.flatnonzero(indices >= 0)
    return ca.DM(ca.Sparsity.triplet(len(indices), column_count, rows.tolist(), indices[rows].tolist()), 1)


def _map_stages(
    group: StageGroup, variables: ca.MX, settings: ca.MX, cost_multiplier: ca.MX, row_multipliers: ca.MX
) -> list[ca.MX]:
    """Return the stages' costs, rows and cost gradients as columns, and their block-diagonal Jacobian and Hessian."""
    stage_count = len(group.data)
    symbols = group.function.sx_in()
    cost, rows = group.function(*symbols)
    multiplier_symbols = [ca.SX.sym("cost_multiplier"), ca.SX.sym("multipliers", rows.numel())]
    lagrangian = multiplier_symbols[0] * cost + ca.dot(multiplier_symbols[1], rows)
    stage_variables = ca.reshape(variables[group.variable_indices.ravel().tolist()], -1, stage_count)
    stage_multipliers = ca.reshape(row_multipliers, rows.numel(), stage_count)

    def map_expression(expression: ca.SX, has_multipliers: bool = False) -> ca.MX:
        function = ca.Function("stage", symbols + multiplier_symbols * has_multipliers, [expression], {"cse": True})
        multipliers = [cost_multiplier, stage_multipliers] * has_multipliers
        return function.map(stage_count)(stage_variables, group.data.T, settings, *multipliers)

    def map_blocks(matrix: ca.SX, has_multipliers: bool = False) -> ca.MX:
        pattern = ca.diagcat(*[matrix.sparsity()] * stage_count)
        return ca.sparsity_cast(map_expression(matrix, has_multipliers), pattern)

    return [
        map_expression(cost),
        map_expression(rows),
        map_expression(ca.densify(ca.gradient(cost, symbols[0]))),
        map_blocks(ca.jacobian(rows, symbols[0])),
        map_blocks(ca.hessian(lagrangian, symbols[0])[0], has_multipliers=True),
    ]
