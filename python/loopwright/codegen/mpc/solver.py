"""Emits one instance of the solver in firmware/numerics/solver, under its own namespace."""

import re
from collections.abc import Mapping
from dataclasses import replace

from loopwright.codegen.ir import c_syntax
from loopwright.codegen.ir.networks import NetworkLibrary
from loopwright.codegen.ir.part import Part, read_firmware_sources
from loopwright.codegen.mpc.native.generator import generate_native_solver
from loopwright.control.mpc.options import SolverOptions
from loopwright.control.ocp import Ocp
from loopwright.design.core import CORTEX_M4F, Core


def emit_solver(
    ocp: Ocp,
    namespace: str,
    options: SolverOptions,
    networks: NetworkLibrary,
    design_name: str,
    core: Core = CORTEX_M4F,
) -> Part:
    """Return the C that implements lw_ocp_interface.h for `ocp`, with `lw_ocp_` replaced by `lw_<namespace>_`.

    The part adds nothing to the design's shared sizes, so a design can have one for each namespace. Its cycle
    estimates, and the budget that it takes, are in the cycles of `core`.
    """
    if options.backend == "acados":
        # Only this back end needs the code that finds and runs acados.
        from loopwright.codegen.mpc.acados.generator import generate_acados_solver

        part = generate_acados_solver(ocp, f"{design_name}_{namespace}")
    else:
        part = generate_native_solver(ocp, options, networks, core)
    sizes: dict[str, tuple[object, str]] = {
        "NX": (ocp.x.numel(), f"states: {', '.join(ocp.state_names)}"),
        "NU": (ocp.u.numel(), f"inputs: {', '.join(ocp.input_names)}"),
        "NC": (len(ocp.path_constraints), "path constraints"),
        "NR": (ocp.reference.numel(), "references of each stage"),
        "HORIZON": (ocp.horizon, "stages, without the terminal one"),
        "SHARED_COUNT": (ocp.settings.shared.numel(), "settings that all stages share"),
        "STAGED_COUNT": (ocp.settings.staged.numel(), "settings of each stage"),
        "CONSTANT_COUNT": (ocp.fixed.numel(), "constants of each stage"),
        "MAX_SQP_ITERATIONS": (options.linearisations, "in a step"),
        **part.sizes,
    }
    macros = [
        f"#define LW_OCP_{name} {value} /* {c_syntax.escape_comment(text)} */" for name, (value, text) in sizes.items()
    ]
    constants = c_syntax.format_table("lw_ocp_stage_constants", ocp.fixed_values, qualifier=core.constant_qualifier)
    files = read_firmware_sources("numerics/solver") | part.files
    files |= c_syntax.create_header("lw_ocp_sizes.h", "The sizes of one solver.", ["lw_sizes.h"], ["\n".join(macros)])
    files |= c_syntax.create_header("lw_ocp_constants.h", "The constants that differ by stage.", [], [constants])
    return replace(part, files=apply_namespace(files, namespace), sizes={})


def apply_namespace(files: Mapping[str, str], namespace: str) -> dict[str, str]:
    """Return `files` with the solver's prefix replaced by that of the instance `namespace`, in names and text."""

    def replace_prefix(text: str) -> str:
        return re.sub(r"\bLW_OCP_", f"LW_{namespace.upper()}_", re.sub(r"\blw_ocp_", f"lw_{namespace}_", text))

    return {replace_prefix(name): replace_prefix(text) for name, text in files.items()}
