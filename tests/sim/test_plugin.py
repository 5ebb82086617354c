import re
import subprocess
import sys
from pathlib import Path

import pytest

import loopwright as lw
from loopwright.examples import dc_motor
from loopwright.hil.launcher import launch_firmware

USER_TEST_MODULE = """
import pytest
from loopwright.examples.dc_motor import design, motor
import loopwright as lw

@pytest.fixture
def scenario():
    return lw.Scenario(motor, duration=1, reference={"speed": 1})

def test_settles(run):
    print("ran on", run.target)
    assert run.settling_time("speed") < 0.3

def test_too_demanding(simulate, scenario):
    assert simulate(design, scenario).settling_time("speed") < 0.01

def test_manual_setting(bench):
    bench.set("voltage.high", 1)
    bench.advance(0.2)
    assert bench.run["voltage"].max() <= 1
"""


def run_pytest(directory, *options):
    (directory / "test_motor.py").write_text(USER_TEST_MODULE)
    command = [sys.executable, "-m", "pytest", "-rA", "--lw-runs", "runs", *options]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    return process.stdout + process.stderr


@pytest.mark.slow
def test_one_test_runs_on_sil_and_the_emulator(tmp_path):
    output = run_pytest(tmp_path, "--lw-on", "sil", "--lw-on", "stm32f405")
    assert "2 failed, 4 passed" in output
    assert "ran on emulated STM32F405" in output
    assert [Path(path).is_file() for path in re.findall("Report: (.*)", output)] == [True, True]
    assert len(list(tmp_path.glob("runs/*.csv"))) == 6


@pytest.mark.slow
def test_the_same_test_runs_on_a_port(tmp_path):
    with launch_firmware(lw.build(dc_motor.design, "host")) as port:
        output = run_pytest(tmp_path, "--lw-port", port, "-k", "not demanding")
    assert "2 passed, 1 deselected" in output
    assert f"ran on host firmware on {port}" in output


def test_the_plugin_imports_nothing_heavy():
    code = "import sys, loopwright.pytest_plugin; assert not {'numpy', 'casadi'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
