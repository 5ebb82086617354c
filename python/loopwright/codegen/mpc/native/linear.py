"""The precomputed tables and kernels of a linear problem, for firmware/numerics/solver/native/lw_ocp_linear.c."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import casadi as ca
import numpy as np

from loopwright.analysis.operating_point import Matrix
from loopwright.codegen.ir import c_syntax
from loopwright.codegen.ir.networks import NetworkLibrary
from loopwright.codegen.mpc.native.operation_counts import PrecomputedPhases, count_precomputed_operations
from loopwright.codegen.mpc.stage_kernel import StageKernel, get_operation_counts
from loopwright.codegen.parts.control_loop import round_to_float32_within
from loopwright.control.ocp import Cost, Ocp, PathConstraint
from loopwright.design.core import Core
from loopwright.expressions.affine import is_affine
from loopwright.numerics.linear_algebra import factor_semidefinite, invert, matmul
from loopwright.signals import stack_column

# The dual Hessian of this many rows takes 64 kB of flash.
_MAX_ROW_COUNT = 128
_MAX_TABLE_ENTRIES = 32_000
_MAX_CONDITION_NUMBER = 1e5
_MAX_TILE_SIZE = 14


@dataclass(frozen=True)
class PrecomputedSolver:
    """`declarations` belong in lw_ocp_problem.h. `cycles` has (the estimate, a description) of each phase."""

    declarations: list[str]
    files: dict[str, str]
    sizes: dict[str, tuple[object, str]]
    cycles: dict[str, tuple[float, str]]
    max_active_count: int


class _StageMatrices(NamedTuple):
    dynamics: Matrix
    residual: Matrix
    rows: Matrix
    weight: Matrix
    terminal_weight: Matrix


class _RiccatiSolution(NamedTuple):
    """By stage: the gain, the inverse Hessian in the inputs, and the next stage's cost to go."""

    gains: Matrix
    inverse_hessians: Matrix
    costs_to_go: Matrix


def is_linear(ocp: Ocp) -> bool:
    expressions = ca.vertcat(ocp.next_state, ocp.residual, ocp.constraint_values)
    return not ocp.create_function(expressions).find_functions(0) and is_affine(expressions, ca.vertcat(ocp.u, ocp.x))


def generate_precomputed_solver(
    ocp: Ocp, rows: list[PathConstraint], break_even_cycles: float, networks: NetworkLibrary, core: Core
) -> PrecomputedSolver | None:
    """Return None if a setting changes the matrices, if they are too large, or if the Hessian is ill-conditioned."""
    z = ca.vertcat(ocp.u, ocp.x)
    expressions = ocp.next_state, ocp.residual, ca.vertcat(ocp.u, ocp.constraint_values)
    jacobians = [ca.jacobian(ca.densify(expression), z) for expression in expressions]
    run_time_data = ca.vertcat(ocp.reference, ocp.settings.shared, ocp.settings.staged)
    if any(ca.depends_on(ca.vec(jacobian), run_time_data) for jacobian in jacobians):
        return None
    if ocp.horizon * ocp.u.numel() * z.numel() > _MAX_TABLE_ENTRIES:
        return None
    evaluate_stage = ocp.create_function(*jacobians, ocp.stage.weight, ocp.terminal.weight)
    stages = [
        _StageMatrices(*(matrix.full() for matrix in evaluate_stage(0, 0, ocp.get_default_data(k))))
        for k in range(ocp.horizon + 1)
    ]
    solution = _solve_riccati(stages, ocp.u.numel())
    if solution is None:
        return None
    row_count = (ocp.horizon + bool(ocp.path_constraints)) * len(rows)
    tile_size = math.ceil(row_count / math.ceil(row_count / _MAX_TILE_SIZE))
    padding = -row_count % tile_size
    kernels = _SweepKernels(ocp, jacobians[0], jacobians[1], solution, networks)
    kernel_code = kernels.generate_code(rows)
    phases = count_precomputed_operations(ocp, get_operation_counts(kernel_code), row_count, row_count + padding)
    max_active_count = _compute_max_active_count(ocp, phases, break_even_cycles, core) * (row_count <= _MAX_ROW_COUNT)
    tables = {"lw_policies": kernels.policy_table, "lw_offset_hessians": kernels.offset_table}
    if max_active_count:
        dual_hessian = _compute_dual_hessian(stages, solution)[:row_count, :row_count]
        diagonal = np.diag(dual_hessian)
        tables["lw_dual_hessian"] = np.pad(dual_hessian, [(0, 0), (0, padding)])
        tables["lw_row_scales"] = np.divide(1, np.sqrt(diagonal), np.zeros(row_count), where=diagonal > 0)
        tables["lw_row_sizes"] = np.array([min(row.side_sizes) for row in rows])
        tables["lw_row_penalties"] = np.array([row.penalty for row in rows])
    qualifier = core.constant_qualifier
    table_code = [c_syntax.format_table(name, values, qualifier=qualifier) for name, values in tables.items()]
    weight_indices = _find_weight_indices(ocp)
    weights = [round_to_float32_within(ocp.settings.tunables[index]) for index in weight_indices]
    purpose = "The precomputed tables and kernels of the linear problem."
    return PrecomputedSolver(
        declarations=[
            c_syntax.format_table("lw_weight_indices", weight_indices, "int", qualifier=qualifier),
            c_syntax.format_table("lw_precomputed_weights", weights, qualifier=qualifier),
        ],
        files=c_syntax.create_header("lw_ocp_tables.h", purpose, ["lw_ocp_internal.h"], table_code + kernel_code),
        sizes={
            "WEIGHT_COUNT": (len(weight_indices), "settings on which the tables depend"),
            "HAS_OFFSET": (int(kernels.has_offset), "whether the dynamics have a constant term"),
            "TILE_SIZE": (tile_size, "rows that are updated together, in registers"),
        },
        cycles={
            "SWEEP": (core.estimate_cycles(phases.sweeps), "both sweeps with the precomputed gains"),
            "ACTIVE_SET": (core.estimate_cycles(phases.active_set_iteration), "an iteration on an empty active set"),
            "ACTIVE_ROW": (core.estimate_cycles(phases.active_row), "each active row"),
            "FACTOR_ENTRY": (core.estimate_cycles(phases.factor_entry), "each entry of the factor"),
        },
        max_active_count=max_active_count,
    )


def _solve_riccati(stages: list[_StageMatrices], input_count: int) -> _RiccatiSolution | None:
    """Return None if the Hessian in the inputs is ill-conditioned at some stage."""
    inputs = slice(input_count)
    states = slice(input_count, None)
    terminal = stages[-1]
    cost_to_go = matmul(terminal.residual.T, terminal.terminal_weight, terminal.residual)[states, states]
    state_count = len(cost_to_go)
    solution = _RiccatiSolution(
        np.zeros((len(stages), input_count, state_count)),
        np.zeros((len(stages), input_count, input_count)),
        np.zeros((len(stages), state_count, state_count)),
    )
    for k, stage in reversed(list(enumerate(stages[:-1]))):
        hessian = matmul(stage.residual.T, stage.weight, stage.residual)
        hessian = hessian + matmul(stage.dynamics.T, cost_to_go, stage.dynamics)
        scale = np.sqrt(np.abs(np.diag(hessian)[inputs]))
        if not scale.all() or np.linalg.cond(hessian[inputs, inputs] / np.outer(scale, scale)) > _MAX_CONDITION_NUMBER:
            return None
        solution.inverse_hessians[k] = invert(hessian[inputs, inputs])
        solution.gains[k] = -matmul(solution.inverse_hessians[k], hessian[inputs, states])
        solution.costs_to_go[k] = cost_to_go
        cost_to_go = hessian[states, states] + matmul(hessian[states, inputs], solution.gains[k])
        cost_to_go = (cost_to_go + cost_to_go.T) / 2
    return solution


def _compute_dual_hessian(stages: list[_StageMatrices], solution: _RiccatiSolution) -> Matrix:
    """Return the change of each row per unit of each multiplier. It propagates as a closed-loop covariance does."""
    input_count, state_count = solution.gains.shape[1:]
    state = np.zeros((state_count, len(stages) * input_count))
    responses = []
    for k, stage in enumerate(stages):
        z = np.vstack([matmul(solution.gains[k], state), state])
        if solution.inverse_hessians[k].any():
            z[:input_count, k * input_count : (k + 1) * input_count] += factor_semidefinite(
                solution.inverse_hessians[k]
            )
        responses.append(matmul(stage.rows, z))
        state = matmul(stage.dynamics, z)
    response = np.vstack(responses)
    return matmul(response, response.T)


def _compute_max_active_count(ocp: Ocp, phases: PrecomputedPhases, break_even_cycles: float, core: Core) -> int:
    """Return how many rows can enter the active set, one at a time, within `break_even_cycles`."""
    active_count = 0
    cycles = 0.0
    while active_count <= ocp.horizon * ocp.u.numel() and cycles < break_even_cycles:
        counts = phases.active_set_iteration + active_count * (
            phases.active_row + 2 * active_count * phases.factor_entry
        )
        cycles += core.estimate_cycles(counts)
        active_count += 1
    return active_count


def _find_weight_indices(ocp: Ocp) -> list[int]:
    scales = stack_column(block.scale for cost in (ocp.stage, ocp.terminal) for block in cost.blocks)
    symbols = ocp.settings.shared.elements() + ocp.settings.staged.elements() * len(ocp.steps)
    return [index for index, symbol in enumerate(symbols) if ca.depends_on(scales, symbol)]


class _SweepKernels:
    """The tables have only the entries that are non-zero at some stage.

    A row of `policy_table` is a stage's [gain, inverse Hessian]. A row of `offset_table` has the columns of the next
    cost to go that multiply the constant term of the dynamics.
    """

    def __init__(
        self,
        ocp: Ocp,
        dynamics_jacobian: ca.SX,
        residual_jacobian: ca.SX,
        solution: _RiccatiSolution,
        networks: NetworkLibrary,
    ) -> None:
        self._ocp = ocp
        self._dynamics_jacobian = dynamics_jacobian
        self._residual_jacobian = residual_jacobian
        self._networks = networks
        self._offset = ca.sparsify(ocp.create_function(ocp.next_state)(0, 0, ocp.data))
        self._offset_rows = self._offset.sparsity().row()
        policies = np.concatenate([solution.gains, solution.inverse_hessians], axis=2)
        self._policy_sparsity, self.policy_table = _pack_matrices(policies)
        self._offset_sparsity, self.offset_table = _pack_matrices(solution.costs_to_go[:, :, self._offset_rows])
        self.has_offset = bool(self._offset_rows)

    def generate_code(self, rows: list[PathConstraint]) -> list[str]:
        return [
            self._generate_terminal_gradient(),
            self._generate_stage_gradient(),
            self._generate_feedforward(),
            self._generate_stage_simulation(),
            self._generate_row_bounds(rows),
            _generate_enforcement_test(rows),
        ]

    def _generate_row_bounds(self, rows: list[PathConstraint]) -> str:
        kernel = StageKernel(self._ocp, self._networks)
        kernel.declare_stage()
        labels = [row.label for row in rows]
        kernel.add_result("low", kernel.substitute(stack_column(row.low for row in rows)), labels)
        kernel.add_result("high", kernel.substitute(stack_column(row.high for row in rows)), labels)
        return kernel.generate_code("lw_get_row_bounds", "The bounds of the inputs and the path constraints.")

    def _compute_cost_gradient(self, kernel: StageKernel, cost: Cost) -> ca.SX:
        gradient = ca.SX(cost.linear_coefficients)
        for block in cost.blocks:
            gradient[block.rows] += block.scale * (ca.sparsify(ca.DM(block.matrix)) @ self._ocp.residual[block.rows])
        return kernel.substitute(self._residual_jacobian.T @ gradient)

    def _generate_terminal_gradient(self) -> str:
        kernel = StageKernel(self._ocp, self._networks)
        kernel.declare_stage()
        kernel.add_result("gradient", self._compute_cost_gradient(kernel, self._ocp.terminal))
        return kernel.generate_code("lw_compute_terminal_gradient", "The terminal cost's gradient at z = 0.")

    def _generate_stage_gradient(self) -> str:
        kernel = StageKernel(self._ocp, self._networks)
        costate = kernel.add_argument("costate", self._ocp.x.numel())
        cost_to_go = ca.SX(self._offset_sparsity, kernel.add_argument("cost_to_go", self._offset_sparsity.nnz()))
        kernel.declare_stage()
        if self.has_offset:
            costate = costate + cost_to_go @ kernel.substitute(ca.densify(self._offset[self._offset_rows]))
        gradient = self._compute_cost_gradient(kernel, self._ocp.stage)
        kernel.add_result("gradient", gradient + kernel.substitute(self._dynamics_jacobian).T @ costate)
        return kernel.generate_code(
            "lw_compute_stage_gradient", "The gradient at z = 0 of a stage's cost and the cost to go."
        )

    def _declare_policy(self, kernel: StageKernel) -> tuple[ca.SX, ca.SX]:
        """Return the gain and the inverse Hessian."""
        policy = ca.SX(self._policy_sparsity, kernel.add_argument("policy", self._policy_sparsity.nnz()))
        return policy[:, : self._ocp.x.numel()], policy[:, self._ocp.x.numel() :]

    def _generate_feedforward(self) -> str:
        kernel = StageKernel(self._ocp, self._networks)
        input_count = self._ocp.u.numel()
        gain, inverse_hessian = self._declare_policy(kernel)
        kernel.declare_parameter("float *restrict gradient")
        input_gradient = kernel.create_symbols(f"gradient[{index}]" for index in range(input_count))
        kernel.add_result("feedforward", -inverse_hessian @ input_gradient)
        for index, term in enumerate(ca.vertsplit(gain.T @ input_gradient), input_count):
            kernel.add_increment(f"gradient[{index}]", term)
        return kernel.generate_code(
            "lw_compute_feedforward", "The optimal input at x = 0. Updates the states' gradient."
        )

    def _generate_stage_simulation(self) -> str:
        ocp = self._ocp
        kernel = StageKernel(ocp, self._networks)
        state = kernel.add_argument("state", ocp.x.numel(), ocp.state_names)
        feedforward = kernel.add_argument("feedforward", ocp.u.numel(), ocp.input_names)
        gain, _ = self._declare_policy(kernel)
        kernel.declare_stage()
        z = ca.vertcat(feedforward + gain @ state, state)
        kernel.add_result("rows", kernel.substitute(ca.vertcat(ocp.u, ocp.constraint_values), z))
        kernel.add_result(
            "next_state", kernel.substitute(ocp.next_state, z), [f"next {name}" for name in ocp.state_names]
        )
        return kernel.generate_code("lw_simulate_stage", "One stage under the precomputed policy.")


def _generate_enforcement_test(rows: list[PathConstraint]) -> str:
    stages = ", ".join(f"{{{row.first_reachable_stage}, {row.last_stage}}}" for row in rows)
    return c_syntax.format_function(
        "Whether a row's bounds apply at stage k.",
        "LW_INLINE bool lw_is_row_enforced(int row, int k)",
        [
            f"const int stages[][2] = {{{stages}}};",
            "return LW_OCP_NC == 0 || (k >= stages[row][0] && k <= stages[row][1]);",
        ],
    )


def _pack_matrices(matrices: Matrix) -> tuple[ca.Sparsity, Matrix]:
    """Return the union of the matrices' sparsity patterns, and each matrix's values in it."""
    columns, rows = np.nonzero(matrices.any(axis=0).T)
    return ca.Sparsity.triplet(*matrices.shape[1:], rows.tolist(), columns.tolist()), matrices[:, rows, columns]
