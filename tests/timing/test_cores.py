"""Deadline checks and budgets on cores other than the Cortex-M4F, against traces of the emulated firmware."""

import json
import subprocess
from pathlib import Path

import pytest

import loopwright as lw
from loopwright.boards import find_board
from loopwright.design.budget import get_cycle_ratio
from loopwright.errors import DesignError, ToolError
from loopwright.examples import dc_motor
from loopwright.files import FIRMWARE_DIRECTORY
from loopwright.timing import qemu_plugin
from loopwright.timing.cortex_m7 import estimate_cycles
from loopwright.timing.trace import trace_worst_step

CORTEX_M3 = {
    "core": "cortex-m3",
    "flags": "-mcpu=cortex-m3 -mthumb -mfloat-abi=soft",
    "qemu": "-machine mps2-an385 -icount shift=7",
}
SOFT_FLOAT_M4 = {"flags": "-mcpu=cortex-m4 -mthumb -mfloat-abi=soft -mfpu=fpv4-sp-d16"}
CART_POLE = lw.plants.cart_pole()


def write_board(directory: Path, entries: dict[str, object]) -> str:
    path = directory / "custom.json"
    path.write_text(json.dumps(json.loads((FIRMWARE_DIRECTORY / "boards/mps2-an386.json").read_text()) | entries))
    return str(path)


def create_mpc(dt: float) -> lw.MPC:
    weights = {("position", "angle"): 100, "force": 0.05}
    return lw.MPC(CART_POLE, dt=dt, horizon=6, weights=weights, bounds={"force": (-40, 40)})


@pytest.mark.parametrize(
    "flags",
    [
        "-mcpu=cortex-m4",
        "-mcpu=cortex-m4 -mfloat-abi=hard",
        "-mcpu=cortex-m4 -mhard-float",
        "-mcpu=cortex-m4 -mfloat-abi=softfp -mfpu=fpv4-sp-d16",
        "-mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16 -mfloat-abi=soft",
        "-mcpu=cortex-m4 -mfloat-abi=hard -msoft-float",
        "-mcpu=cortex-m4+nofp -mfloat-abi=softfp",
        "-mcpu=cortex-m3 -mfloat-abi=softfp",
        "-mcpu=cortex-m0plus -mfloat-abi=softfp",
        "-mcpu=cortex-m33 -mfloat-abi=softfp",
        "-mcpu=cortex-m7+nofp.dp -mfloat-abi=hard",
        "-march=armv7e-m -mfloat-abi=softfp",
        "-march=armv7e-m+fp -mfloat-abi=softfp",
    ],
)
def test_fpu_detection_agrees_with_the_compiler(flags, tmp_path):
    macros = subprocess.check_output(["arm-none-eabi-gcc", "-mthumb", *flags.split(), "-dM", "-E", "-"], input=b"")
    assert find_board(write_board(tmp_path, {"flags": flags})).uses_fpu == (b"#define __ARM_FP " in macros)


@pytest.mark.parametrize(
    ("entries", "dt"),
    [
        (CORTEX_M3, 0.1),
        pytest.param(SOFT_FLOAT_M4, 0.1, marks=pytest.mark.slow),
        pytest.param(None, 0.004, marks=pytest.mark.slow),
    ],
)
def test_derived_budget_bounds_the_traced_step(entries, dt, tmp_path):
    board = write_board(tmp_path, entries) if entries else "mps2-an500"
    design = lw.Design(create_mpc(dt), board=board)
    deadline = lw.check_deadline(design)
    # The reference cycles exceed the budget without its limit, so the budget is what bounds this step.
    assert lw.generate(design).cycles.max_cycles > design.controller.budget
    traced_cycles = trace_worst_step(design, lw.Scenario(CART_POLE, duration=2 * dt, initial={"angle": 3}), board)
    assert deadline.keeps_time
    assert deadline.max_cycles / 8 < traced_cycles <= deadline.max_cycles < deadline.period_cycles


def test_step_that_fits_only_with_an_fpu_misses_its_deadline(tmp_path):
    design = lw.Design(create_mpc(0.003), board=write_board(tmp_path, SOFT_FLOAT_M4))
    deadline = lw.check_deadline(design)
    assert lw.check_deadline(design, "mps2-an386").keeps_time
    assert deadline.keeps_time is False
    min_period = float(deadline.message.partition("lengthen dt to ")[2].split()[0])
    assert lw.check_deadline(lw.Design(create_mpc(min_period), board=str(design.board.path))).keeps_time


def test_fused_design_gets_no_deadline_result_without_an_fpu(tmp_path):
    deadline = lw.check_deadline(lw.Design(create_mpc(1)), write_board(tmp_path, CORTEX_M3))
    assert deadline.keeps_time is None
    assert "fused=False" in deadline.message


def test_unmodelled_core_gets_a_smaller_budget_than_a_modelled_one(tmp_path):
    board = find_board(write_board(tmp_path, {"core": "cortex-m55", "flags": "-mcpu=cortex-m55 -mfloat-abi=hard"}))
    assert get_cycle_ratio(board, True).high > get_cycle_ratio(find_board("mps2-an500"), True).high
    assert "not modelled" in lw.check_deadline(lw.Design(create_mpc(0.1), board=str(board.path))).message


def test_deadline_check_uses_the_slowest_revision_of_the_chip(tmp_path):
    assert lw.check_deadline(lw.Design(create_mpc(0.001), board="nucleo-h743zi2")).period_cycles == 400_000
    with pytest.raises(DesignError, match="min_core_hz"):
        find_board(write_board(tmp_path, {"min_core_hz": 26_000_000}))


def test_deadline_check_counts_the_50_microseconds_of_the_current_sample():
    pid = lw.PID(dc_motor.motor, dt=50e-6, track="speed", kp=1, bounds={"voltage": (-24, 24)})
    supervisor = dc_motor.design.supervisor
    assert lw.check_deadline(lw.Design(pid, board="stm32f405")).keeps_time
    wired = lw.Design(pid, supervisor=supervisor, standalone=dc_motor.design.standalone, board="stm32f405")
    assert lw.check_deadline(wired).keeps_time is False


def test_cortex_m7_latencies_match_the_measured_table():
    listing = """
00000100 <kernel>:
 100:\tee27 7a80 \tvmul.f32\ts14, s15, s0
 104:\tee37 7a27 \tvadd.f32\ts13, s14, s15
 108:\teea0 7aa0 \tvfma.f32\ts12, s13, s1
 10c:\tee27 7a80 \tvmul.f32\ts11, s12, s0
 110:\tee87 7a27 \tvdiv.f32\ts10, s1, s2
 114:\tecb0 0a08 \tvldmia\tr0!, {s0-s7}
"""
    # A dependent instruction issues 3 cycles after an add or a multiply, and 5 after a multiply-add.
    assert [entry.cycles for entry in estimate_cycles(listing)] == [1, 3, 3, 5, 16, 5]


@pytest.mark.parametrize(
    ("release", "api_version"), [("7.2.19", 1), ("8.2.2", 1), ("9.0.0", 2), ("11.0.3", 2), ("11.1.0", 7), ("12.0.0", 7)]
)
def test_plugin_declares_an_api_version_that_qemu_accepts(release, api_version):
    version_text = f"QEMU emulator version {release} (Debian)"
    linux_options = qemu_plugin.get_compiler_options(version_text, "linux")
    assert f"-DPLUGIN_VERSION={api_version}" in linux_options
    assert qemu_plugin.get_compiler_options(version_text, "darwin") == [*linux_options, "-undefined", "dynamic_lookup"]


def test_plugin_compiles_for_api_7_and_rejects_an_unknown_version():
    source = Path(qemu_plugin.__file__).with_suffix(".c")
    subprocess.run(["cc", "-Wall", "-Wextra", "-Werror", "-DPLUGIN_VERSION=7", "-fsyntax-only", source], check=True)
    with pytest.raises(ToolError, match="no version number"):
        qemu_plugin.get_compiler_options("", "linux")
