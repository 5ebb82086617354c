"""The problem-specific half of the native solver: kernels, tables and cycle estimates for its hand-written C."""

from loopwright.codegen.ir import c_syntax
from loopwright.codegen.ir.networks import NetworkLibrary
from loopwright.codegen.ir.part import Part, StepCycles, read_firmware_sources
from loopwright.codegen.mpc.native.inequalities import format_inequality_table, list_inequalities, list_rows
from loopwright.codegen.mpc.native.linear import generate_precomputed_solver, is_linear
from loopwright.codegen.mpc.native.operation_counts import count_riccati_operations
from loopwright.codegen.mpc.native.stage_kernels import StageKernels
from loopwright.codegen.mpc.stage_kernel import get_operation_counts
from loopwright.control.mpc.options import SolverOptions
from loopwright.control.ocp import Ocp
from loopwright.design.core import Core

_INTERIOR_ITERATION_RATIO = 3
_MAX_BACKTRACKS = 8


def generate_native_solver(ocp: Ocp, options: SolverOptions, networks: NetworkLibrary, core: Core) -> Part:
    """Return the solver with the prefix `lw_ocp_`. Its `sizes` are the macros that only this back end has."""
    is_problem_linear = is_linear(ocp)
    rows = list_rows(ocp) if ocp.path_constraints or is_problem_linear else []
    inequalities = list_inequalities(rows) if ocp.path_constraints else []
    soft_inequalities = [inequality for inequality in inequalities if inequality.is_soft]
    kernels = StageKernels(ocp, inequalities, networks)
    kernel_code = kernels.generate_code()
    entry_count = sum(map(len, kernels.dynamics.columns))
    phases = count_riccati_operations(ocp, get_operation_counts(kernel_code), inequalities, entry_count)

    linearise_cycles = core.estimate_cycles(phases.linearisation)
    check_cycles = core.estimate_cycles(phases.step_length_check)
    box_cycles = core.estimate_cycles(phases.box_iteration)
    forward_cycles = core.estimate_cycles(phases.box_forward_sweep)
    interior_cycles = core.estimate_cycles(phases.interior_iteration)
    enabled_check_cycles = 0.0 if is_problem_linear or options.trust is None else check_cycles
    min_cycles = linearise_cycles + enabled_check_cycles + box_cycles + interior_cycles
    qp_iteration_cycles = box_cycles + _MAX_BACKTRACKS * forward_cycles + _INTERIOR_ITERATION_RATIO * interior_cycles
    max_qp_cycles = options.get_max_qp_iterations(ocp.model) * qp_iteration_cycles
    max_sqp_iterations = 1 if is_problem_linear else options.linearisations
    max_cycles = (linearise_cycles + enabled_check_cycles + max_qp_cycles) * max_sqp_iterations
    cycles = {
        "LINEARISE": (linearise_cycles, "a linearisation"),
        "CHECK": (check_cycles, "the step length check"),
        "ERROR": (core.estimate_cycles(phases.linearisation_error), "a further evaluation of the linearisation error"),
        "BOX": (box_cycles, "an iteration under input bounds alone"),
        "FORWARD": (forward_cycles, "a further forward sweep"),
        "INTERIOR": (interior_cycles, "an interior-point iteration"),
    }

    break_even_cycles = box_cycles + (interior_cycles or box_cycles)
    precomputed = (
        generate_precomputed_solver(ocp, rows, break_even_cycles, networks, core) if is_problem_linear else None
    )
    pair_count = sum(item.last_stage - item.first_stage + 1 for item in inequalities + soft_inequalities)
    sizes: dict[str, tuple[object, str]] = {
        "INEQUALITY_COUNT": (len(inequalities), "finite bounds of the rows, or 0 without path constraints"),
        "SOFT_COUNT": (len(soft_inequalities), "of those, the ones of path constraints"),
        "PAIR_COUNT": (pair_count, "complementarity pairs over the horizon"),
        "JACOBIAN_ENTRY_COUNT": (kernels.dynamics.count, "non-constant entries of the dynamics' Jacobian"),
        "OUTPUT_ENTRY_COUNT": (kernels.outputs.count, "the same for the outputs' Jacobian and offset"),
        "IS_LINEAR": (int(is_problem_linear), "whether the linearisation is exact"),
        "IS_PRECOMPUTED": (int(precomputed is not None), "whether the gains were computed at generation"),
        "MAX_ACTIVE_COUNT": (precomputed.max_active_count if precomputed else 0, "rows in the dual active set"),
        "INTERIOR_ITERATION_RATIO": (
            f"{_INTERIOR_ITERATION_RATIO}u",
            "interior-point iterations per max_qp_iterations",
        ),
        "MAX_BACKTRACKS": (_MAX_BACKTRACKS, "in a line search"),
    }
    files = read_firmware_sources("numerics/solver/native")
    declarations = [format_inequality_table(inequalities, core.constant_qualifier), *kernel_code]
    if not ocp.path_constraints:
        del files["lw_ocp_interior.c"]
    if precomputed:
        files |= precomputed.files
        sizes |= precomputed.sizes
        declarations += precomputed.declarations
        cycles |= precomputed.cycles
        cycles["BREAK_EVEN"] = (break_even_cycles, "active-set iterations after which the Riccati methods are faster")
        cycles["FALLBACK"] = (min_cycles + (6 * interior_cycles or 2 * box_cycles), "a good solve by those")
        sweep_cycles, _ = precomputed.cycles["SWEEP"]
        precomputed_min_cycles = sweep_cycles + (0 if precomputed.max_active_count else min_cycles)
        bounds = StepCycles(precomputed_min_cycles, sweep_cycles + break_even_cycles + max_cycles, min_cycles)
    else:
        del files["lw_ocp_linear.c"]
        bounds = StepCycles(min_cycles, max_cycles, 0.0, enabled_check_cycles)
    sizes |= {f"{name}_CYCLES": (f"{value:.1f}f", f"estimated, of {phase}") for name, (value, phase) in cycles.items()}
    purpose = "The problem's kernels. A stage's variables are z = (u, x)."
    files |= c_syntax.create_header("lw_ocp_problem.h", purpose, [*networks.headers, "lw_ocp_internal.h"], declarations)
    shifted_count = 0 if precomputed else (ocp.horizon + 1) * (ocp.x.numel() + ocp.u.numel())
    return Part(files, sizes, cycles=core.estimate_cycles({"overhead": 200 + 5 * shifted_count}), bounds=bounds)
