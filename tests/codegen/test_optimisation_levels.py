"""The generated library gives SIL's bits with each compiler and optimisation level."""

import subprocess

import casadi as ca
import numpy as np
import pytest
from compiled import STRICT

import loopwright as lw
from loopwright_hil import Mode, open_target

PROGRAM = r"""
#include <stdio.h>
#include "arm_controller.h"
int main(void)
{
    static arm_state_t state;
    float angle, torque;
    arm_init(&state);
    while (fread(&angle, sizeof angle, 1, stdin) == 1) {
        (void)arm_step(&state, &angle, &torque);
        fwrite(&torque, sizeof torque, 1, stdout);
    }
}
"""


def create_design() -> lw.Design:
    """It has a network, a nonlinear MPC with a state bound, an EKF, a delay, a supervisor and a fallback."""
    network = lw.Network([lw.Layer([[1.0], [0.5]], [0, 0.1], "tanh"), lw.Layer([[0.3, 0.2]], [0])])
    model = lw.Model(
        states=["angle", "rate"],
        inputs=["torque"],
        dynamics=lambda v: [v.rate, 4 * v.torque - ca.sin(v.angle) - network(v.rate)],
    )
    bounds = {"torque": (-2, 2), "rate": (-1, 1)}
    controller = lw.MPC(model, dt=0.05, horizon=6, weights={"angle": 10, "torque": 0.1}, bounds=bounds)
    supervisor = lw.Supervisor(
        fault_output={"torque": 0},
        envelope={"angle": (-1, 1)},
        unchecked_sensors=["angle"],
        fallback=lw.PID(model, dt=0.05, track="angle", kp=1, ki=0.3, kd=0.2),
    )
    return lw.Design(controller, lw.EKF(model, measured={"angle": 0.01}), delay=0.07, supervisor=supervisor, name="arm")


@pytest.mark.slow
def test_library_is_bit_identical_at_every_level_and_with_clang(tmp_path):
    design = create_design()
    angles = np.float32(np.linspace(0, 1.3, 80) * np.sin(np.linspace(0, 8, 80)))
    angles[20] = np.nan
    with open_target(design) as target:
        results = [target.step([angle]) for angle in angles]
    assert {result.mode for result in results} == {Mode.ARMED, Mode.FALLBACK}
    expected = np.float32([result.inputs for result in results]).tobytes()
    lw.generate(design).write(tmp_path)
    (tmp_path / "main.c").write_text(PROGRAM)
    for compiler, level in [("gcc", "-O0"), ("gcc", "-Os"), ("gcc", "-O3"), ("clang", "-O0"), ("clang", "-O3")]:
        subprocess.run([compiler, level, *STRICT, "-Wundef", *tmp_path.glob("*.c"), "-lm"], cwd=tmp_path, check=True)
        assert subprocess.check_output(tmp_path / "a.out", input=angles.tobytes()) == expected, (compiler, level)
