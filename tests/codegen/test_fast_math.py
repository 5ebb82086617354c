"""The library keeps its NaN checks under fast math, or does not compile."""

import subprocess
from pathlib import Path

import casadi as ca
import cmake
import numpy as np
import pytest

import loopwright as lw
from loopwright.files import FIRMWARE_DIRECTORY

GCC_OPTIONS = [
    "-ffast-math",
    "-Ofast",
    "-ffinite-math-only",
    "-funsafe-math-optimizations",
    "-fassociative-math -fno-signed-zeros -fno-trapping-math",
    "-ffast-math -fno-finite-math-only",
]
CLANG_OPTIONS = [*GCC_OPTIONS, "-fno-honor-nans", "-fno-honor-infinities"]
MAIN = r"""
#include <stdio.h>
#include <stdlib.h>
#include "lag_controller.h"

int main(void)
{
    static lag_state_t state;
    const char *samples[] = {"0.5", "nan", "0.25"};
    lag_init(&state);
    for (int step = 0; step < 3; step++) {
        const float measurement = strtof(samples[step], NULL);
        float input = 0.0f;
        lag_step(&state, &measurement, &input);
        printf("%.9g ", (double)input);
    }
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(user C)
add_compile_options(-O2 -Ofast -ffinite-math-only)
add_subdirectory(lag)
add_executable(main main.c)
target_link_libraries(main lag_controller)
"""


def run_compiler(compiler: str, options: str, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run([compiler, "-O2", *options.split(), *arguments], capture_output=True, text=True)


def test_unsafe_options_are_a_compile_error(tmp_path):
    compiler = "cc"
    unsafe_options = CLANG_OPTIONS if "clang" in run_compiler(compiler, "--version").stdout else GCC_OPTIONS
    arguments = ["-c", "-x", "c", FIRMWARE_DIRECTORY / "numerics/math/lw_math.h", "-o", tmp_path / "math.o"]
    for options in unsafe_options:
        result = run_compiler(compiler, options, *arguments)
        assert result.returncode != 0, options
        assert "Fast math" in result.stderr
        assert run_compiler(compiler, f"{options} -fno-fast-math", *arguments).returncode == 0


def test_every_source_file_rejects_fast_math(tmp_path):
    network = lw.Network([lw.Layer([[1.0], [0.5]], [0, 0], "tanh"), lw.Layer([[1, 1]], [0])])
    nonlinear = lw.Model(states=["x"], inputs=["u"], dynamics=lambda v: [v.u - network(v.x)])
    linear = lw.Model.from_matrices(-1, 1, states=["x"], inputs=["u"])
    options = {"dt": 0.1, "horizon": 3, "weights": {"x": 1, "u": 1}, "bounds": {"x": (-1, 1), "u": (-1, 1)}}
    designs = [
        lw.Design(lw.MPC(nonlinear, **options), estimator=lw.EKF(nonlinear, measured={"x": 0.01}), name="nonlinear"),
        lw.Design(lw.MPC(linear, **options), name="linear"),
        lw.Design(lw.PID(linear, dt=0.1, track="x", kp=1), name="pid"),
    ]
    for design in designs:
        lw.generate(design).write(tmp_path / design.name)
    sources = sorted(tmp_path.rglob("*.c"))
    assert len(sources) > 15
    assert [path for path in sources if "Fast math" not in run_compiler("cc", "-Ofast", "-E", path).stderr] == []


def test_cmake_target_keeps_ieee_semantics_in_a_fast_math_project(tmp_path):
    model = lw.Model.from_matrices(-1, 1, states=["x"], inputs=["u"])
    law = lw.Law(model, dt=0.1, step=lambda v, _: {"u": ca.exp(v.x), "sum": v.sum + v.x}, memory={"sum": 0})
    lw.generate(lw.Design(law, name="lag")).write(tmp_path / "lag")
    (tmp_path / "main.c").write_text(MAIN)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    program = Path(cmake.CMAKE_BIN_DIR) / "cmake"
    subprocess.run([program, "-B", "build", "-DCMAKE_C_FLAGS=-ffast-math"], cwd=tmp_path, check=True)
    subprocess.run([program, "--build", "build"], cwd=tmp_path, check=True)
    inputs = [float(text) for text in subprocess.check_output(tmp_path / "build/main").split()]
    # The step with the missing sample holds the previous input.
    assert inputs == pytest.approx(np.exp([0.5, 0.5, 0.25]), rel=1e-6)
