"""Solvers of different sizes in one design's library, called from C, against IPOPT's solution and multipliers."""

import re
import subprocess
from typing import NamedTuple

import casadi as ca
import numpy as np
import pytest

import loopwright as lw
from loopwright.acados_install import ensure_acados
from loopwright.codegen.ir.networks import NetworkLibrary
from loopwright.codegen.mpc.solver import emit_solver

STATE_WEIGHT = 10
INPUT_WEIGHT = 0.1


class Instance(NamedTuple):
    """A chain of integrators whose input is within 1, and whose last state is above `min_speed`."""

    state_count: int
    horizon: int
    nonlinearity: float
    initial_position: float
    min_speed: float
    qp_method: str


# The first is the design's own solver.
INSTANCES = {
    "mpc": Instance(2, 12, 0.0, 0.26, -0.3, "ACTIVE_SET"),
    "sweep": Instance(1, 3, 0.0, 0.02, -np.inf, "SWEEP"),
    "box": Instance(3, 9, 0.3, 1.0, -np.inf, "BOX"),
    "interior": Instance(2, 7, 0.3, 1.0, -0.45, "INTERIOR"),
}
# Each step starts from the same state, so the second is a warm start with the same solution.
STEP_SOURCE = """
#include "chain_NAME_interface.h"

static void run_NAME(void)
{
    static chain_NAME_solver_t solver;
    static const float reference[(CHAIN_UPPER_HORIZON + 1) * CHAIN_UPPER_NR];
    const float settings[] = {SETTINGS};
    const float state[CHAIN_UPPER_NX] = {POSITION};
    chain_NAME_trajectory_t trajectory;
    chain_NAME_multipliers_t multipliers;
    float input[CHAIN_UPPER_NU];
    chain_NAME_init_solver(&solver);
    chain_NAME_configure_solver(&solver, settings, &(chain_NAME_options_t){60, 1e-7f, 0.1f});
    for (int step = 0; step < 2; step++) {
        chain_NAME_prepare_step(&solver, reference, settings, 1e30f);
        assert(chain_NAME_compute_feedback(&solver, state, input) == CHAIN_SOLVED);
        assert(METHOD_CHECK);
    }
    chain_NAME_get_multipliers(&solver, &multipliers);
    chain_NAME_get_trajectory(&solver, &trajectory);
    assert(input[0] == trajectory.z[0][0]);
    fwrite(&trajectory, sizeof trajectory, 1, stdout);
    fwrite(&multipliers, sizeof multipliers, 1, stdout);
}
"""


def compute_next_state(instance, state, force):
    rates = ca.vertcat(state, force)[1:] - instance.nonlinearity * ca.sin(state)
    return state + 0.2 * rates


def create_mpc(instance, backend):
    states = tuple(f"x{index}" for index in range(instance.state_count))
    model = lw.Model(states=states, inputs=["u"], dt=1, dynamics=lambda v: compute_next_state(instance, v[states], v.u))
    weights = {states[0]: STATE_WEIGHT, "u": INPUT_WEIGHT}
    bounds = {"u": (-1, 1), states[-1]: (instance.min_speed, None)}
    return lw.MPC(model, horizon=instance.horizon, weights=weights, bounds=bounds, backend=backend, linearisations=100)


def solve_with_ipopt(instance):
    """Return the values of (u, x) at each stage, and the multipliers of their bounds."""
    z = ca.SX.sym("z", 1 + instance.state_count, instance.horizon + 1)
    defects = [compute_next_state(instance, z[1:, k], z[0, k]) - z[1:, k + 1] for k in range(instance.horizon)]
    cost = (INPUT_WEIGHT * ca.sumsqr(z[0, :]) + STATE_WEIGHT * ca.sumsqr(z[1, :])) / 2
    high = np.full(z.shape[::-1], np.inf)
    high[:, 0] = 1
    low = -high
    low[:, -1] = instance.min_speed
    for side in (low, high):
        side[0, 1:] = np.pad([instance.initial_position], (0, instance.state_count - 1))
    options = {"print_time": False, "error_on_fail": True, "ipopt": {"print_level": 0, "sb": "yes", "tol": 1e-10}}
    solver = ca.nlpsol("solver", "ipopt", {"x": ca.vec(z), "f": cost, "g": ca.vertcat(*defects)}, options)
    solution = solver(lbx=low.ravel(), ubx=high.ravel(), lbg=0, ubg=0)
    return solution["x"].full().reshape(high.shape), solution["lam_x"].full().reshape(high.shape)


def add_design_prefix(text):
    return re.sub(r"\bLW_", "CHAIN_", re.sub(r"\blw_", "chain_", text))


def write_project(directory, controllers, optimisation):
    files = dict(lw.generate(lw.Design(controllers["mpc"], name="chain")).files)
    main_source = "#include <assert.h>\n#include <stdio.h>\n"
    for name, mpc in controllers.items():
        if name != "mpc":
            part = emit_solver(mpc.ocp, name, mpc.options, NetworkLibrary(), "chain")
            solver_files = {add_design_prefix(path): add_design_prefix(text) for path, text in part.files.items()}
            assert not (solver_files.keys() | part.verbatim.keys()) & files.keys()
            sources = " ".join(path for path in solver_files if path.endswith(".c"))
            files |= solver_files | part.verbatim
            files["CMakeLists.txt"] += f"target_sources(chain_controller PRIVATE {sources})\n{part.cmake}"
        method_check = f"solver.qp_method == CHAIN_{name.upper()}_QP_{INSTANCES[name].qp_method}"
        values = {
            "NAME": name,
            "UPPER": name.upper(),
            "SETTINGS": ", ".join(str(tunable.nominal) for tunable in mpc.settings.tunables),
            "POSITION": str(INSTANCES[name].initial_position),
            "METHOD_CHECK": method_check if mpc.backend == "native" else "true",
        }
        main_source += re.sub("|".join(values), lambda match, values=values: values[match[0]], STEP_SOURCE)
    files["main.c"] = f"{main_source}int main(void) {{ {' '.join(f'run_{name}();' for name in controllers)} }}\n"
    files["CMakeLists.txt"] = f"""cmake_minimum_required(VERSION 3.25)
project(chain C)
{files["CMakeLists.txt"]}
target_compile_options(chain_controller PRIVATE {optimisation} -Wall -Wextra -Wundef -Werror)
add_executable(main main.c)
target_link_libraries(main chain_controller)
"""
    for path, text in files.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(text)


@pytest.mark.parametrize(
    ("optimisation", "acados_names"),
    [
        ("-O0", ()),
        pytest.param("-Os", (), marks=pytest.mark.slow),
        pytest.param("-O3", (), marks=pytest.mark.slow),
        pytest.param("-O1", ("box", "interior"), marks=pytest.mark.slow),
    ],
)
def test_linked_solvers_match_ipopt(optimisation, acados_names, tmp_path):
    controllers = {
        name: create_mpc(instance, "acados" if name in acados_names else "native")
        for name, instance in INSTANCES.items()
    }
    write_project(tmp_path, controllers, optimisation)
    cmake_options = [f"-DACADOS_INSTALL_DIR={ensure_acados().prefix}"] if acados_names else []
    subprocess.run(["cmake", "-S", tmp_path, "-B", tmp_path / "build", *cmake_options], check=True)
    subprocess.run(["cmake", "--build", tmp_path / "build"], check=True)
    output = np.frombuffer(subprocess.check_output([tmp_path / "build/main"]), np.float32)
    for name, instance in INSTANCES.items():
        expected_z, bound_multipliers = solve_with_ipopt(instance)
        expected_z[-1, 0] = expected_z[-2, 0]
        # The initial state is fixed, and not bounded.
        bound_multipliers[0, 1:] = 0
        expected_multipliers = bound_multipliers[:, [0, -1] if np.isfinite(instance.min_speed) else [0]]
        z, multipliers, output = np.split(output, np.cumsum([expected_z.size, expected_multipliers.size]))
        assert (np.abs(expected_multipliers).max(axis=0) > 0.05).all() == (name != "sweep")
        # The cost is flat to second order, so float32 determines a solution to about the root of its precision.
        np.testing.assert_allclose(z, expected_z.ravel(), atol=1e-2, err_msg=name)
        np.testing.assert_allclose(multipliers, expected_multipliers.ravel(), rtol=1e-2, atol=1e-2, err_msg=name)
    assert not output.size
