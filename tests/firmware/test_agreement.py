"""Generated controllers give the same inputs wherever they run, from static float32 code."""

import subprocess
from pathlib import Path

import casadi as ca
import cmake
import ninja
import numpy as np
import pytest

import loopwright as lw
from loopwright.files import FIRMWARE_DIRECTORY
from loopwright.toolchain import build
from loopwright.toolchain.image import find_forbidden_symbols
from loopwright_hil import Status, open_target

STEP_COUNT = 60


def create_motor_design():
    model = lw.plants.dc_motor(friction=0.02, friction_speed=0.5)
    bounds = {"voltage": (-24, 24), "current": lw.Soft(-6.5, 6.5)}
    controller = lw.MPC(model, dt=0.01, horizon=12, weights={"speed": 100, "voltage": 1e-2}, bounds=bounds)
    return lw.Design(controller, lw.EKF(model, measured={"speed": 0.02}, estimate=["load"]), name="motor")


def create_neural_design():
    generator = np.random.default_rng(0)
    shapes = [(8, 3, "tanh"), (8, 8, "tanh"), (1, 8, "linear")]
    network = lw.Network(
        [lw.Layer(generator.normal(0, 0.4, (m, n)), generator.normal(0, 0.1, m), kind) for m, n, kind in shapes]
    )
    model = lw.Model(
        states=["angle", "rate"],
        inputs=["torque"],
        dynamics=lambda v: {
            "angle": v.rate,
            "rate": 4 * v.torque - ca.sin(v.angle) + network([v.angle, v.rate, v.torque]),
        },
    )
    weights = {"angle": 10, "rate": 0.1, "torque": 0.05}
    return lw.Design(lw.MPC(model, dt=0.05, horizon=10, weights=weights, bounds={"torque": (-2, 2)}), name="neural")


@pytest.fixture(autouse=True)
def enable_strict_build(monkeypatch):
    monkeypatch.setenv("LOOPWRIGHT_STRICT", "1")


@pytest.fixture(scope="module", params=[create_motor_design, create_neural_design])
def bundle(request):
    return lw.generate(request.param())


def run_steps(target, get_measurements):
    """Track a setpoint, then a previewed wave. `get_measurements` takes the step and the last inputs."""
    design = target.design
    results = []
    first_reference = np.eye(len(design.references))[0]
    target.set_reference(0, 0.8 * first_reference)
    for step in range(STEP_COUNT):
        if step >= 15:
            target.set_reference(design.preview, 0.8 * np.cos(0.1 * (step - 15)) * first_reference)
        results.append(target.step(get_measurements(step, results[-1].inputs if results else None)))
    return results


def record_frames(bundle):
    """Return noisy sensor frames from a closed loop in SIL, with one sample missing, and SIL's results."""
    design = bundle.design
    generator = np.random.default_rng(1)
    frames = []
    model = design.controller.model
    step_function = model.step(design.dt, lw.RK4())
    state = np.zeros(len(model.states))

    def get_measurements(step, inputs):
        if inputs is not None:
            state[:] = step_function(state, inputs, [signal.nominal for signal in model.parameters]).full().ravel()
        count = len(design.measurements)
        frames.append(state[:count] + generator.normal(0, 0.01, count) + (np.nan if step == 30 else 0))
        return frames[-1]

    with open_target(bundle) as target:
        return frames, run_steps(target, get_measurements)


@pytest.mark.slow
@pytest.mark.parametrize("board", ["host", "stm32f405", "mps2-an386"])
def test_replayed_frames_give_the_inputs_of_sil(bundle, board):
    frames, expected = record_frames(bundle)
    with open_target(bundle, board) as target:
        replayed = run_steps(target, lambda step, _: frames[step])
    low, high = bundle.design.bounds[bundle.design.inputs[0].name]
    inputs = np.array([result.inputs for result in expected])
    assert np.ptp(inputs) > 0.3 * (high - low)
    assert sum(result.status is Status.SOLVED for result in expected) > STEP_COUNT / 2
    np.testing.assert_allclose([result.inputs for result in replayed], inputs, rtol=0, atol=1e-3 * (high - low))
    np.testing.assert_allclose([r.estimate for r in replayed], [r.estimate for r in expected], atol=1e-3)
    assert [result.status for result in replayed] == [result.status for result in expected]


def test_the_image_has_no_allocator_and_no_software_double(bundle):
    elf = build(bundle).elf
    assert find_forbidden_symbols(elf) == []
    names = subprocess.run(["arm-none-eabi-nm", elf], capture_output=True, text=True, check=True).stdout
    assert " main\n" in names
    assert not any(part in names for part in ("malloc", "_sbrk", "__aeabi_d", "__aeabi_f2d", "printf"))


@pytest.mark.parametrize(("board", "product"), [("host", "firmware"), ("stm32f405", "firmware.bin")])
def test_the_root_cmake_project_builds_without_python(board, product, tmp_path):
    cmake_program = Path(cmake.CMAKE_BIN_DIR) / "cmake"
    build_directory = tmp_path / "a build"
    generator = ["-G", "Ninja", f"-DCMAKE_MAKE_PROGRAM={Path(ninja.BIN_DIR) / 'ninja'}"]
    subprocess.run(
        [cmake_program, "-S", FIRMWARE_DIRECTORY.parent, "-B", build_directory, f"-DLW_BOARD={board}", *generator],
        check=True,
    )
    subprocess.run([cmake_program, "--build", build_directory], check=True)
    assert board.encode() in (build_directory / product).read_bytes()
