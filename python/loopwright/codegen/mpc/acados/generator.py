"""Joins acados' solver, the line search's kernels and firmware/numerics/solver/acados into one part of a bundle."""

import math
import re

import casadi as ca

from loopwright.codegen.ir import c_syntax
from loopwright.codegen.ir.part import Part, read_firmware_sources
from loopwright.codegen.mpc.acados.export import export_solver
from loopwright.codegen.mpc.acados.problem import ScaledProblem
from loopwright.control.ocp import Ocp, is_open

_DIRECTORY = "acados_generated"
_STAGES_PER_BLOCK = 4
_MAX_QP_ITERATIONS = 50
# Widens an equality, in the solver's units. It stays well below what counts as a violation.
_EQUALITY_MARGIN = 1e-5


def generate_acados_solver(ocp: Ocp, final_prefix: str) -> Part:
    """Return the solver with the prefix `lw_ocp`. acados' files are not renamed, so they get the `final_prefix`."""
    # The suffix separates acados' macros, such as NZ, from those of the interface.
    name = f"{final_prefix}_nlp"
    problem = ScaledProblem(ocp)
    bounded_inputs = [i for i in range(ocp.u.numel()) if not (is_open(ocp.input_low[i]) and is_open(ocp.input_high[i]))]
    job = {
        "name": name,
        "problem": problem.create_function().serialize(),
        "horizon": ocp.horizon,
        "bounded_inputs": bounded_inputs,
        "penalties": problem.penalties,
        "options": {
            "integrator_type": "DISCRETE",
            "nlp_solver_type": "SQP_RTI",
            "hessian_approx": "GAUSS_NEWTON",
            # Regularises an input that has no cost and no effect. It does not move the minimum.
            "levenberg_marquardt": 1e-9,
            "qp_solver": "PARTIAL_CONDENSING_HPIPM",
            "qp_solver_cond_N": math.ceil(ocp.horizon / _STAGES_PER_BLOCK),
            "qp_solver_iter_max": _MAX_QP_ITERATIONS,
            "hpipm_mode": "SPEED",
        },
    }
    kernels = problem.create_kernels(name)
    files = export_solver(job) | {f"{name}_kernels.c": _generate_source(kernels, f"{name}_kernels")}
    if ocp.create_function(ocp.next_state).find_functions(0):
        jacobian_name = f"{name}_dyn_disc_phi_fun_jac"
        linearisation = problem.create_linearisation(jacobian_name)
        files[f"{name}_model/{jacobian_name}.c"] = _generate_source([linearisation], jacobian_name)
    # These many files are small, so one translation unit saves most of their compile time.
    included = [path for path in files if re.fullmatch(rf"{name}_(cost|constraints)/.*\.c", path)]
    files[f"{name}_terms.c"] = "".join(f'#include "{path}"\n#undef CASADI_PREFIX\n' for path in included)
    sources = [f"{_DIRECTORY}/{path}" for path in files if path.endswith(".c") and path not in included]
    declarations = [*_format_tables(problem, bounded_inputs), *(_generate_wrapper(kernel, name) for kernel in kernels)]
    includes = [f"acados_solver_{name}.h", "lw_ocp_internal.h"]
    header = c_syntax.create_header("lw_ocp_problem.h", "The problem, in the solver's units.", includes, declarations)
    return Part(
        read_firmware_sources("numerics/solver/acados") | header,
        sizes={
            "DATA_COUNT": (problem.p.numel(), "numbers that describe a stage"),
            "BOUNDED_COUNT": (len(bounded_inputs), "inputs with a bound"),
            "MAX_QP_ITERATIONS": (_MAX_QP_ITERATIONS, "of HPIPM, in an SQP iteration"),
            "COST_UNIT": (_format_double(problem.cost_unit), "the cost that the solver scales to 1"),
        },
        verbatim={f"{_DIRECTORY}/{path}": text for path, text in files.items()},
        cmake=c_syntax.render_template("acados.cmake", directory=_DIRECTORY, name=name, sources=sources),
    )


def _generate_source(kernels: list[ca.Function], name: str) -> str:
    generator = ca.CodeGenerator(name, {"casadi_int": "int", "with_export": False})
    for kernel in kernels:
        generator.add(kernel)
    return str(generator.dump())


def _generate_wrapper(kernel: ca.Function, prefix: str) -> str:
    """Return a C function that calls a CasADi function with its workspace on the stack."""
    symbol = kernel.name()
    arguments = ["z", "data", "step"][: kernel.n_in()]
    parameters = ", ".join([*(f"const double *{argument}" for argument in arguments), "double *result"])
    return c_syntax.format_function(
        "See lw_ocp_internal.h.",
        f"static inline void lw{symbol.removeprefix(prefix)}({parameters})",
        [
            f"extern int {symbol}(const double **, double **, int *, double *, int);",
            f"const double *arguments[{kernel.sz_arg()}] = {{{', '.join(arguments)}}};",
            f"double *results[{kernel.sz_res()}] = {{result}};",
            f"double work[{kernel.sz_w() + 1}];",
            f"int indices[{kernel.sz_iw() + 1}];",
            f"{symbol}(arguments, results, indices, work, 0);",
        ],
    )


def _format_tables(problem: ScaledProblem, bounded_inputs: list[int]) -> list[str]:
    rows = {}
    for index, constraint in enumerate(problem.ocp.path_constraints):
        unit = problem.constraint_units[index]
        margin = _EQUALITY_MARGIN * min(1, 10 * min(constraint.side_sizes) / unit)
        numbers = map(_format_double, (problem.penalties[index], unit, margin))
        rows[f"{index}: {constraint.label}"] = [*numbers, constraint.first_reachable_stage, constraint.last_stage]
    return [
        f"static const double lw_units[] = {{{', '.join(map(_format_double, problem.units))}}};",
        c_syntax.format_table("lw_bounded_inputs", bounded_inputs, "int"),
        c_syntax.format_struct_table("lw_constraints", "lw_constraint_t", rows),
    ]


def _format_double(value: float) -> str:
    return repr(float(value)).replace("inf", "HUGE_VAL")
