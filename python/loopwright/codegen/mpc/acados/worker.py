"""Runs acados_template on job.json in the current directory.

It is a program of its own because acados_template prints, changes directory and reads the environment. What
differs between releases in Python is here; what differs in C is in lw_ocp_acados.c.
"""

import json
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import casadi as ca
import numpy as np

_TEMPLATES = ("acados_solver.in.c", "acados_solver.in.h", "model.in.h", "cost.in.h", "constraints.in.h")


def create_ocp(acados: Any, job: dict[str, Any]) -> Any:
    """The bounds here only set the solver's dimensions; lw_ocp_acados.c sets their values."""
    problem = ca.Function.deserialize(job["problem"])
    ocp = acados.AcadosOcp()
    model = ocp.model
    cost = ocp.cost
    constraints = ocp.constraints
    options = ocp.solver_options
    model.name = job["name"]
    model.x, model.u, model.p = problem.sx_in()
    model.disc_dyn_expr, residual, terminal_residual, rows, terminal_rows = problem(model.x, model.u, model.p)
    ocp.parameter_values = np.zeros(model.p.numel())

    for suffix, expression in (("_0", residual), ("", residual), ("_e", terminal_residual)):
        setattr(cost, f"cost_type{suffix}", "NONLINEAR_LS")
        setattr(model, f"cost_y_expr{suffix}", expression)
        setattr(cost, f"W{suffix}", np.eye(expression.numel()))
        setattr(cost, f"yref{suffix}", np.zeros(expression.numel()))

    constraints.x0 = np.zeros(model.x.numel())
    if bounded := job["bounded_inputs"]:
        constraints.idxbu = np.array(bounded)
        constraints.lbu = -np.ones(len(bounded))
        constraints.ubu = np.ones(len(bounded))
    penalties = np.array(job["penalties"])
    for suffix, expression in (("_0", rows), ("", rows), ("_e", terminal_rows)):
        # In 0.2.2 the first stage shares the others' constraints.
        if penalties.size and hasattr(model, f"con_h_expr{suffix}"):
            setattr(model, f"con_h_expr{suffix}", expression)
            setattr(constraints, f"idxsh{suffix}", np.arange(penalties.size))
            for side, sign in (("l", -1), ("u", 1)):
                setattr(constraints, f"{side}h{suffix}", sign * np.ones(penalties.size))
                setattr(cost, f"z{side}{suffix}", penalties)
                setattr(cost, f"Z{side}{suffix}", np.zeros(penalties.size))

    if hasattr(options, "N_horizon"):
        ocp.name = job["name"]
        options.N_horizon = job["horizon"]
        ocp.code_gen_options.code_export_directory = "c_generated_code"
    else:
        ocp.dims.N = job["horizon"]
    # acados multiplies each stage's cost by its duration, which a discrete model is free to call 1.
    options.tf = float(job["horizon"])
    for option, value in job["options"].items():
        setattr(options, option, value)
    return ocp


def render_template(
    template: str, target: str, directory: str, description: str, template_glob: str | None = None
) -> None:
    """Replaces acados' own, which passes paths to a shell unquoted and renders files that are not built."""
    if template in _TEMPLATES:
        Path(directory).mkdir(parents=True, exist_ok=True)
        templates = Path(os.environ["ACADOS_PYTHON_INTERFACE_PATH"]) / "c_templates_tera" / f"*{template}"
        command = [os.environ["TERA_PATH"], str(templates), template, description, target]
        if subprocess.run(command, cwd=directory).returncode:
            sys.exit(f"\n{os.environ['TERA_PATH']} cannot render {template}. It may be older than this acados.")


def main() -> None:
    sys.path.insert(0, str(Path(os.environ["ACADOS_PYTHON_INTERFACE_PATH"]).parent))
    acados = import_module("acados_template")
    for module in (acados.acados_ocp, acados.acados_ocp_solver):
        module.render_template = render_template
    acados.AcadosOcpSolver.generate(create_ocp(acados, json.loads(Path("job.json").read_text())))


if __name__ == "__main__":
    main()
