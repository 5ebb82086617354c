"""Counts the operations in each phase of the native solver: those of its kernels, and of the loops around them.

The overhead terms are fitted to traces of the firmware (`./run bench budget`).
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from loopwright.codegen.mpc.native.inequalities import Inequality
from loopwright.control.ocp import Ocp
from loopwright.design.core import OperationCounts


class RiccatiPhases(NamedTuple):
    linearisation: OperationCounts
    step_length_check: OperationCounts
    linearisation_error: OperationCounts
    box_iteration: OperationCounts
    box_forward_sweep: OperationCounts
    interior_iteration: OperationCounts


def count_riccati_operations(
    ocp: Ocp, kernels: Mapping[str, OperationCounts], inequalities: Sequence[Inequality], jacobian_entry_count: int
) -> RiccatiPhases:
    """`kernels` has the counts by C name, and `jacobian_entry_count` is the non-zeros of the dynamics' Jacobian."""
    horizon = ocp.horizon
    nx = ocp.x.numel()
    nu = ocp.u.numel()
    nz = nx + nu
    inequality_count = len(inequalities)
    has_inequalities = inequality_count > 0
    linear_violations = kernels["lw_compute_linear_violations"]

    pull_back = OperationCounts(sparse_multiply_add=jacobian_entry_count * nx, overhead=14 * nz * nx)
    elimination = OperationCounts(
        register_multiply_add=nu * nx**2, overhead=6 * nx**2 + (3.5 * nu**2 + 14 * nu + 12) * nx
    )
    stage_update = kernels["lw_add_stage_cost"] + {"vector_multiply_add": nx**2, "overhead": 50}
    # The first stage pulls back to the inputs alone, and eliminates nothing.
    backward_sweep = (horizon - 1) * (pull_back + elimination) + min(1, 0.1 + nu / nz) * pull_back
    backward_sweep += horizon * stage_update + kernels["lw_set_terminal_cost"]
    stage_solve = OperationCounts(overhead=30 + 60 * nu + 10 * nu**2 + nu**3)
    # With active bounds, the stage's QP takes more iterations, and the active inputs need their gains.
    stage_qp = (1 + 0.5 * nu) * stage_solve + {"overhead": nu * nx * (6 + 1.5 * nu)}

    rollout = kernels["lw_propagate_step"] + {"vector_multiply_add": nu * nx, "overhead": 8 * nz + 25 * nu + 20}
    cost = horizon * (kernels["lw_compute_stage_cost"] + {"overhead": 8}) + kernels["lw_compute_terminal_cost"]
    violation_check = has_inequalities * linear_violations + {"inequality_check": inequality_count}
    forward_sweep = horizon * (rollout + violation_check) + cost + {"overhead": 150}

    adjoint = kernels["lw_pull_back_gradient"] + {"vector_multiply_add": nu * nx, "overhead": 5 * nz}
    adjoint += has_inequalities * kernels["lw_add_row_gradients"]
    barrier = 3 * linear_violations + 2 * kernels["lw_compute_row_steps"] + kernels["lw_add_row_quadratics"]
    barrier += {"barrier_update": inequality_count, "slack_update": sum(item.is_soft for item in inequalities)}
    interior_stage = stage_solve + 2 * rollout + adjoint + barrier + {"overhead": 14 * nz}
    # Each inequality's code is fetched from flash once in an iteration, which matters for a short horizon.
    interior_iteration = backward_sweep + horizon * interior_stage + 2 * cost + {"barrier_code_fetch": inequality_count}

    stage_error = kernels["lw_compute_next_state"] + kernels["lw_propagate_step"] + {"overhead": 12 * nz}
    stage_error += kernels["lw_compute_stage_error"] + kernels["lw_compute_violations"] + linear_violations
    costate = adjoint + kernels["lw_add_stage_gradient"] + {"overhead": 16 * nz + 20 * nu}
    linearisation = kernels["lw_linearise_dynamics"] + kernels["lw_linearise_outputs"] + {"overhead": 7 * nx + 20}
    return RiccatiPhases(
        linearisation=horizon * linearisation,
        step_length_check=horizon * (costate + stage_error),
        linearisation_error=horizon * stage_error,
        box_iteration=backward_sweep + horizon * stage_qp + forward_sweep,
        box_forward_sweep=forward_sweep,
        interior_iteration=has_inequalities * interior_iteration,
    )


class PrecomputedPhases(NamedTuple):
    """An active-set iteration takes `active_set_iteration`, and more for each active row and factor entry."""

    sweeps: OperationCounts
    active_set_iteration: OperationCounts
    active_row: OperationCounts
    factor_entry: OperationCounts


def count_precomputed_operations(
    ocp: Ocp, kernels: Mapping[str, OperationCounts], total_row_count: int, padded_row_count: int
) -> PrecomputedPhases:
    nu = ocp.u.numel()
    stage = OperationCounts(table_fetch=nu * (nu + 2 * ocp.x.numel()), overhead=14 * (nu + len(ocp.path_constraints)))
    for name in ("lw_compute_stage_gradient", "lw_compute_feedforward", "lw_simulate_stage", "lw_get_row_bounds"):
        stage += kernels[name]
    return PrecomputedPhases(
        sweeps=kernels["lw_compute_terminal_gradient"] + ocp.horizon * stage + {"overhead": 20 * total_row_count},
        active_set_iteration=OperationCounts(row_scan=total_row_count, overhead=600),
        active_row=OperationCounts(table_multiply_add=padded_row_count, overhead=90),
        factor_entry=OperationCounts(table_multiply_add=1),
    )
