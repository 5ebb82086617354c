"""The tutorials' files and commands work as printed, from an installed wheel in an empty directory."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from manual.tutorials.bench_sheet import SHEET_PATH, TRUE_PARAMETERS

import loopwright as lw


@pytest.fixture
def run_tutorial(installed, tmp_path, monkeypatch):
    """Runs a page's shell blocks, saves the others under the names in their first lines, and returns the output."""
    (tmp_path / "my work").mkdir()
    monkeypatch.chdir(tmp_path / "my work")

    def run_page(page):
        stdout_text = ""
        for language, text in re.findall(
            r"```(\w+)\n(.*?)```", SHEET_PATH.with_name(page).read_text("utf-8"), re.DOTALL
        ):
            if language != "sh":
                Path(text.split()[1]).write_text(text, "utf-8")
                continue
            process = subprocess.run(["sh", "-ec", text], env=installed, capture_output=True, text=True)
            print(process.stdout, process.stderr)
            assert process.returncode == 0
            stdout_text += process.stdout
        return stdout_text

    return run_page


@pytest.mark.slow
def test_motor_tutorial_identifies_the_motor_and_builds_firmware(run_tutorial):
    shutil.copy(SHEET_PATH, ".")
    stdout_text = run_tutorial("motor.md")
    signals = lw.load_model("motor.onnx").signals
    assert {name: signals[name].nominal for name in TRUE_PARAMETERS} == pytest.approx(TRUE_PARAMETERS, rel=0.02)
    assert "Keeps time" in stdout_text
    assert "2 passed" in stdout_text
    assert Path("model.html").is_file()
    assert Path("build/motor-stm32f405.bin").is_file()


@pytest.mark.slow
def test_ball_and_beam_tutorial_reaches_the_reference(run_tutorial):
    stdout_text = run_tutorial("ball-and-beam.md")
    assert "never beyond the bound" in stdout_text
    match = re.search(r"ball at (\S+) m, tilt (\S+) rad", stdout_text)
    assert [float(value) for value in match.groups()] == pytest.approx([0.1, 0.03], abs=1e-3)


@pytest.mark.slow
def test_quadrotor_tutorial_identifies_the_payload_and_exports(run_tutorial):
    stdout_text = run_tutorial("quadrotor.md")
    signals = lw.load_model("loaded.onnx").signals
    assert [signals["payload"].nominal, signals["payload_x"].nominal] == pytest.approx([0.006, 0.005], rel=0.1)
    errors_cm = {
        name: (float(loaded), float(after))
        for name, loaded, after in re.findall(r"(\w+): (\S+) cm loaded, (\S+) cm after", stdout_text)
    }
    (pid, pid_after) = errors_cm["PID"]
    (adaptive, adaptive_after) = errors_cm["adaptive"]
    (mpc, mpc_after) = errors_cm["MPC"]
    assert max(mpc, adaptive) < pid < 10
    assert max(mpc_after, adaptive_after) < pid_after
    # The task's stack is the one that was reported, and all of it fits.
    sizes = re.search(r"flash, and (\S+) B .*\((\S+) B", stdout_text).groups()
    ram_bytes, stack_bytes = (int(size.replace(",", "")) for size in sizes)
    assert f"SOLVER_STACK_WORDS {stack_bytes // 4}\n" in Path("my_app/src/quadrotor_crazyflie.c").read_text()
    assert stack_bytes < ram_bytes < 29_000
    assert "Keeps time" in stdout_text
    assert "Hovers" in stdout_text
