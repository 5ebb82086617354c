"""An Ocp in scaled units for acados, so that its absolute thresholds mean the same for every problem."""

from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from loopwright.codegen.ir.tape import Alias, Product, Tape
from loopwright.control.mpc.scales import compute_units
from loopwright.control.ocp import Cost, Ocp
from loopwright.numerics.linear_algebra import factor_semidefinite

_LINEAR_COST_SCALE = 1e-5


class _Outputs(NamedTuple):
    residual: ca.SX
    linear_cost: ca.SX
    constraints: ca.SX


class ScaledProblem:
    """A change of any variable by one of its units costs about one unit of cost. The minimiser is the Ocp's.

    A stage's variables are z = (u, x), and its data p are the Ocp's.
    """

    def __init__(self, ocp: Ocp) -> None:
        input_count = ocp.u.numel()
        self.ocp = ocp
        self.units, self.constraint_units, self.cost_unit = compute_units(ocp)
        penalties = [constraint.penalty for constraint in ocp.path_constraints]
        self.penalties: list[float] = (self.constraint_units * penalties / self.cost_unit).tolist()
        self.x = ca.SX.sym("x", ocp.x.numel())
        self.u = ca.SX.sym("u", input_count)
        self.p = ca.SX.sym("p", max(1, ocp.data.numel()))
        self.z = ca.vertcat(self.u, self.x)
        u, x = ca.vertsplit(self.z * self.units, [0, input_count, self.z.numel()])
        data = self.p[: ocp.data.numel()]

        def scale_expression(expression: ca.SX, unit: Any, inputs: Any = u) -> ca.SX:
            return ocp.create_function(expression)(x, inputs, data) / unit if expression.numel() else ca.SX(0, 1)

        def scale_outputs(cost: Cost, inputs: Any) -> _Outputs:
            return _Outputs(
                scale_expression(_weight_residual(cost, ocp.residual), self.cost_unit**0.5, inputs),
                scale_expression(ca.densify(cost.linear_coefficients.T @ ocp.residual), self.cost_unit, inputs),
                scale_expression(ocp.constraint_values, self.constraint_units, inputs),
            )

        self._next_state = scale_expression(ocp.next_state, self.units[input_count:])
        self._stage = scale_outputs(ocp.stage, u)
        # Neither the terminal cost nor a constraint at the last stage depends on the input.
        self._terminal = scale_outputs(
            ocp.terminal, ocp.create_function(ocp.input_guess)(0, 0, ocp.get_default_data(0))
        )
        row_units = np.r_[self.units[:input_count], self.constraint_units]
        self._bounds_and_guess = ca.vertcat(
            scale_expression(
                ca.vertcat(ocp.input_low, *(constraint.low for constraint in ocp.path_constraints)), row_units
            ),
            scale_expression(
                ca.vertcat(ocp.input_high, *(constraint.high for constraint in ocp.path_constraints)), row_units
            ),
            scale_expression(ocp.input_guess, self.units[:input_count]),
        )

    def create_function(self) -> ca.Function:
        """Return the function of all that acados differentiates."""
        residuals = _append_linear_cost(self._stage), _append_linear_cost(self._terminal)
        results = [self._next_state, *residuals, self._stage.constraints, self._terminal.constraints]
        return ca.Function("problem", [self.x, self.u, self.p], [ca.densify(result) for result in results])

    def create_kernels(self, prefix: str) -> list[ca.Function]:
        """Return the functions that lw_ocp_internal.h describes."""
        step = ca.SX.sym("step", self.z.numel())

        def linearise_outputs(name: str, outputs: _Outputs) -> ca.Function:
            linear = _Outputs(
                *(value + ca.jtimes(value, self.z, step) if value.numel() else value for value in outputs)
            )
            result = ca.vertcat(ca.sumsqr(linear.residual) / 2 + linear.linear_cost, linear.constraints)
            return ca.Function(f"{prefix}_{name}", [self.z, self.p, step], [ca.densify(result)])

        return [
            ca.Function(f"{prefix}_compute_next_state", [self.z, self.p], [ca.densify(self._next_state)]),
            linearise_outputs("evaluate_stage", self._stage),
            linearise_outputs("evaluate_terminal", self._terminal),
            ca.Function(f"{prefix}_evaluate_bounds", [self.z, self.p], [ca.densify(self._bounds_and_guess)]),
        ]

    def create_linearisation(self, name: str) -> ca.Function:
        """Return the next state and its transposed Jacobian, with one call for each use of a network.

        CasADi's own derivative would evaluate the network again for every column.
        """
        tape = Tape()
        next_state = tape.apply_function(ca.Function("step", [self.z, self.p], [self._next_state]), self.z, self.p)
        jacobian = tape.compute_jacobian(next_state, self.z)
        result = ca.horzcat(next_state, jacobian)
        for step in reversed(tape.steps):
            if isinstance(step, Alias):
                result = ca.substitute(result, step.symbols, ca.densify(step.definition))
            elif isinstance(step, Product):
                result = ca.substitute(result, step.value, ca.densify(step.left @ step.right))
            else:
                symbols = ca.horzcat(step.value, step.jacobian)
                result = ca.substitute(result, symbols, step.primitive.linearisation(step.argument))
        return ca.Function(name, [self.x, self.u, self.p], [ca.densify(result[:, 0]), result[:, 1:].T])


def _weight_residual(cost: Cost, residual: ca.SX) -> ca.SX:
    """Return R residual, where R'R is the weight. acados' own Cholesky factor would need a definite weight."""
    rows = []
    for block in cost.blocks:
        root = factor_semidefinite(block.matrix).T
        rows.append(ca.sqrt(block.scale) * (ca.sparsify(ca.DM(root)) @ residual[block.rows]))
    return ca.vertcat(*rows) if rows else ca.SX.zeros(1)


def _append_linear_cost(outputs: _Outputs) -> ca.SX:
    """Least squares has no linear term c, but (e c + 1 / e)^2 / 2 is c plus a constant for a small e."""
    if outputs.linear_cost.is_zero():
        return outputs.residual
    return ca.vertcat(outputs.residual, _LINEAR_COST_SCALE * outputs.linear_cost + 1 / _LINEAR_COST_SCALE)
