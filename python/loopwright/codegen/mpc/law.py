"""MPC as a control law: the tables and kernels of firmware/controller/mpc, and the solver that it calls."""

import casadi as ca
import numpy as np

from loopwright.analysis import operating_point
from loopwright.codegen.ir import c_syntax
from loopwright.codegen.ir.kernel import Kernel, get_kernel_cycles
from loopwright.codegen.ir.networks import NetworkLibrary
from loopwright.codegen.ir.part import Part, read_firmware_sources
from loopwright.codegen.mpc.solver import apply_namespace, emit_solver
from loopwright.codegen.mpc.stage_kernel import StageKernel
from loopwright.control.mpc.scales import compute_violation_scales
from loopwright.control.mpc.specification import MPC
from loopwright.control.ocp import Ocp, is_open
from loopwright.signals import get_names, stack_column

# firmware/controller/mpc calls the solver by this name.
_NAMESPACE = "mpc"
_CALL_CYCLES = 60


def generate_mpc_code(mpc: MPC, networks: NetworkLibrary, design_name: str) -> list[Part]:
    """Return the parts that implement lw_law.h for `mpc`."""
    return [_generate_wrapper(mpc, networks), emit_solver(mpc.ocp, _NAMESPACE, mpc.options, networks, design_name)]


def _generate_wrapper(mpc: MPC, networks: NetworkLibrary) -> Part:
    ocp = mpc.ocp
    has_rotations = bool(ocp.model.rotations)
    is_grid_uniform = ocp.steps[-1] == ocp.horizon
    hard_stages = [
        (constraint.first_stage, constraint.last_stage) for constraint in ocp.path_constraints if constraint.is_hard
    ]
    declarations = [
        _generate_initial_state(ocp, networks),
        _generate_input_clipping(ocp, networks),
        c_syntax.format_table("lw_hard_constraint_stages", np.reshape(hard_stages, (-1, 2)), "int"),
        _generate_hard_violations(ocp, networks),
    ]
    if not is_grid_uniform:
        declarations.append(c_syntax.format_table("lw_shift_fractions", 1 / np.diff(ocp.steps)))
        declarations.append(_generate_resampling(ocp, networks))
    if has_rotations:
        declarations += [
            _generate_state_map(ocp, networks),
            _generate_state_selection(ocp, networks),
            _generate_reference_alignment(ocp, networks),
        ]
    kernel_cycles = get_kernel_cycles(declarations)
    cycles = sum(kernel_cycles.values()) + _CALL_CYCLES
    cycles += mpc.horizon * kernel_cycles.get("align_reference", 0)
    cycles += bool(hard_stages) * ocp.horizon * 3 * kernel_cycles["compute_hard_violations"]
    purpose = "From the model's signals to the solver's, and back."
    header = c_syntax.create_header("lw_law_kernels.h", purpose, ["lw_ocp_stage.h"], declarations)
    setting_names = [tunable.name for tunable in ocp.settings.tunables]
    sizes: dict[str, tuple[object, str]] = {
        f"SOLVER_{name.upper()}_INDEX": (setting_names.index(f"solver.{name}"), "in the settings")
        for name in ("iterations", "tolerance", "trust", "budget")
    }
    sizes["HARD_CONSTRAINT_COUNT"] = (len(hard_stages), "path constraints whose violation is reported")
    sizes["IS_GRID_UNIFORM"] = (int(is_grid_uniform), "whether each stage is one step")
    sizes["HAS_ROTATIONS"] = (int(has_rotations), "whether the model has angles or quaternions")
    return Part(read_firmware_sources("controller/mpc") | apply_namespace(header, _NAMESPACE), sizes, cycles=cycles)


def _generate_resampling(ocp: Ocp, networks: NetworkLibrary) -> str:
    """Average the references, so that a step in one acts as it approaches, and not only when it meets a stage.

    An input or parameter is averaged over the stage that it acts in. A state's window is a symmetric triangle, which
    does not shift a ramp.
    """
    kernel = Kernel(networks)
    shape = len(ocp.reference_names), ocp.steps[-1] + 1
    preview = ca.reshape(kernel.add_argument("preview", shape[0] * shape[1]), *shape)
    piecewise_constant = operating_point.find_feedthrough_signals(ocp.model) | set(get_names(ocp.model.parameters))
    lengths = [1, *np.diff(ocp.steps).tolist(), 1]
    references: list[ca.SX] = []
    for step, previous_length, length in zip(ocp.steps, lengths, lengths[1:], strict=False):
        radius = min(previous_length, length)
        triangle = {offset: radius - abs(offset) for offset in range(1 - radius, radius)}
        means = {}
        for row, name in enumerate(ocp.reference_names):
            window = dict.fromkeys(range(length), 1) if name in piecewise_constant else triangle
            total = sum(weight * preview[row, step + offset] for offset, weight in window.items())
            means[name] = total / sum(window.values())
        references += ocp.model.rotations.normalise_quaternions(means).values()
    kernel.add_result("reference", stack_column(references))
    return kernel.generate_code("lw_resample_reference", "Each stage's reference, from those of the steps.")


def _generate_initial_state(ocp: Ocp, networks: NetworkLibrary) -> str:
    kernel = Kernel(networks)
    model = ocp.model
    observed = kernel.add_named_argument("observed", get_names(model.states))
    last_input = kernel.add_argument("last_input", len(model.inputs), model.inputs)
    references = kernel.add_named_argument("reference", ocp.reference_names)
    alignment = ocp.alignment.substitute(
        ocp.settings.shared, kernel.add_argument("settings", ocp.settings.shared.numel())
    )
    state = alignment.wrap_signals(model.rotations.normalise_quaternions(observed))
    state = alignment.avoid_half_turn(state, references)
    kernel.add_result("initial_state", ocp.initial_state(ca.vertcat(*state.values()), last_input), ocp.state_names)
    summary = "The solver's state, with each rotation nearest to its bounds or nominal value."
    return kernel.generate_code("lw_compute_initial_state", summary)


def _generate_input_clipping(ocp: Ocp, networks: NetworkLibrary) -> str:
    kernel = StageKernel(ocp, networks)
    solver_input = kernel.add_argument("solver_input", ocp.u.numel(), ocp.input_names)
    last_input = kernel.add_argument("last_input", len(ocp.model.inputs), ocp.model.inputs)
    kernel.declare_stage()
    kernel.add_result("input", ocp.clip_input(solver_input, last_input, kernel.data), ocp.model.inputs)
    return kernel.generate_code("lw_clip_solver_input", "The input to apply, within its hard bounds and rate bounds.")


def _generate_hard_violations(ocp: Ocp, networks: NetworkLibrary) -> str:
    kernel = StageKernel(ocp, networks)
    values = kernel.add_argument(
        "values", len(ocp.path_constraints), [constraint.label for constraint in ocp.path_constraints]
    )
    kernel.declare_stage()
    violations = []
    for row, constraint in enumerate(ocp.path_constraints):
        if constraint.is_hard:
            scales = compute_violation_scales(ocp, constraint)
            sides = zip((-1, 1), (constraint.low, constraint.high), scales, strict=True)
            side_violations = stack_column(
                sign * (values[row] - kernel.substitute(side)) / scale
                for sign, side, scale in sides
                if not is_open(side)
            )
            violations.append(ca.mmax(side_violations))
    kernel.add_result("violations", stack_column(violations))
    return kernel.generate_code(
        "lw_compute_hard_violations", "Each hard constraint's violation, as a fraction of its scale."
    )


def _generate_state_map(ocp: Ocp, networks: NetworkLibrary) -> str:
    kernel = Kernel(networks)
    rotations = ocp.model.rotations
    old = kernel.add_named_argument("old_state", ocp.state_names)
    new = kernel.add_named_argument("new_state", ocp.state_names)
    nearest = rotations.wrap_to_nearest(old, new)
    signs = {
        name: rotations.compute_sign(group, old, new) for group in rotations.select(old).quaternions for name in group
    }
    kernel.add_result("scale", stack_column(signs.get(name, 1) for name in old))
    kernel.add_result(
        "offset", stack_column(nearest[name] - old[name] if name in rotations.angles else 0 for name in old)
    )
    summary = "The affine map that takes each rotation of old_state to its equivalent nearest to new_state."
    return kernel.generate_code("lw_compute_state_map", summary)


def _generate_state_selection(ocp: Ocp, networks: NetworkLibrary) -> str:
    kernel = Kernel(networks)
    state = kernel.add_named_argument("state", ocp.state_names)
    kernel.add_result(
        "reference", stack_column(state.get(name, 0) for name in ocp.reference_names), ocp.reference_names
    )
    return kernel.generate_code("lw_select_tracked_states", "The state in the layout of a reference.")


def _generate_reference_alignment(ocp: Ocp, networks: NetworkLibrary) -> str:
    kernel = Kernel(networks)
    rotations = ocp.model.rotations
    anchor = kernel.add_named_argument("anchor", ocp.reference_names)
    alignment = ocp.alignment.substitute(
        ocp.settings.shared, kernel.add_argument("settings", ocp.settings.shared.numel())
    )
    kernel.declare_parameter("float *reference")
    symbols = kernel.create_symbols(f"reference[{index}]" for index in range(len(anchor)))
    reference = dict(zip(ocp.reference_names, ca.vertsplit(symbols), strict=False))
    for index, (name, value) in enumerate(alignment.align_references(reference, anchor).items()):
        if name in (*rotations.angles, *rotations.components):
            kernel.add_assignment(f"reference[{index}]", value, name)
    return kernel.generate_code(
        "lw_align_reference", "Replaces each rotation by its equivalent nearest to the anchor's."
    )
