import os
import pty
import signal
import subprocess
import termios
import time
from pathlib import Path

import pytest
from commands import COMMAND, run_command

import loopwright as lw
from loopwright.examples import EXAMPLES, dc_motor
from loopwright.files import FIRMWARE_DIRECTORY
from loopwright.hil.launcher import launch_firmware

MOTOR_SOURCE = EXAMPLES["dc_motor"].read_text()
SAVED_RUN_PATH = Path("runs/dc_motor-1/run.csv")


def test_settings_are_listed_and_set():
    assert run_command("settings", "dc_motor")[0]["settings"]["voltage.high"] == {
        "value": 24,
        "unit": "V",
        "least": -24,
        "most": 24,
    }
    result, _ = run_command("sil", "dc_motor", "--set", "speed=1", "--set", "voltage.high=9", "--duration", 2)
    run = lw.Run.load(result["csv"])
    assert (len(run), run["voltage"].max(), result["first_fault"]) == (200, 9, None)
    assert result["step_response"]["speed"]["rise_time"] == run.rise_time("speed")
    assert "Did you mean 'weight.speed'" in run_command("sil", "dc_motor", "--set", "weight.sped=1", code=1)[0]["error"]


@pytest.mark.slow
def test_live_follows_piped_commands_on_the_emulator():
    script = "speed = 1\nwait 0.5\nweight.speed = 20\nweight.speed\ninject deadline\nwait 0.1\nquit\n"
    result, stderr_text = run_command("live", "dc_motor", piped=script)
    assert "\nweight.speed = 20" in stderr_text
    assert result["target"] == "emulated STM32F405"
    assert (result["steps"], result["first_fault"]) == (60, {"cause": "deadline", "time": 0.5, "signal": ""})


@pytest.mark.slow
def test_live_handles_keys_and_restores_the_terminal():
    primary_fd, terminal_fd = pty.openpty()
    initial_attributes = termios.tcgetattr(terminal_fd)
    terminal_output = b""
    with subprocess.Popen(
        [*COMMAND, "live", "dc_motor", "--on", "sil"], stdin=terminal_fd, stdout=terminal_fd, stderr=terminal_fd
    ):
        for expected_output, keys in (
            (b"speed [rad/s]", b"voltage.high = 99\n"),
            (b"Refused", b"speed = 3x\x7f\n"),
            (b"Set speed = 3 rad/s", b"\x1b"),
            (b"disarmed, no fault", b"quit\n"),
            (b"Report:", b""),
        ):
            while expected_output not in terminal_output:
                terminal_output += os.read(primary_fd, 65536)
            os.write(primary_fd, keys)
    assert termios.tcgetattr(terminal_fd) == initial_attributes
    os.close(primary_fd)
    os.close(terminal_fd)
    assert lw.Run.load(SAVED_RUN_PATH).references["speed"][-1] == 3


@pytest.mark.slow
def test_replay_and_compare_detect_a_changed_design():
    baseline = lw.simulate(dc_motor.design, dc_motor.scenario.replace(duration=2), save="old.csv")
    Path("new.py").write_text(MOTOR_SOURCE.replace('"speed": 100', '"speed": 10'))
    assert run_command("replay", "dc_motor", "old.csv", "--tolerance", 1e-3)[0]["beyond_tolerance"] == []
    changed, stderr_text = run_command("replay", "new.py", "old.csv", "--on", "sil", "--tolerance", 1e-3, code=1)
    assert "voltage" in changed["beyond_tolerance"]
    assert ", beyond the tolerance" in stderr_text
    result, _ = run_command("compare", "old.csv", changed["csv"])
    assert result["runs"][1]["difference"] == changed["difference"]
    assert Path(result["report"]).is_file()
    assert (
        changed["difference"]["voltage"]["worst"]
        == abs(lw.Run.load(changed["csv"])["voltage"] - baseline["voltage"]).max()
    )


@pytest.mark.slow
def test_killed_process_loses_no_step():
    Path("design.py").write_text(
        MOTOR_SOURCE
        + """
import os, signal
from loopwright_hil import Target
steps, step = [], Target.step
def step_or_die(*call):
    if len(steps) == 321:
        os.kill(os.getpid(), signal.SIGKILL)
    steps.append(call)
    return step(*call)
Target.step = step_or_die
"""
    )
    assert subprocess.run([*COMMAND, "hil", "design.py", "--on", "host"]).returncode == -signal.SIGKILL
    run = lw.Run.load(SAVED_RUN_PATH)
    assert len(run) == 321
    assert run.difference(lw.simulate(dc_motor.design, dc_motor.scenario))["voltage"].worst == 0
    assert "Ended early" in run_command("compare", SAVED_RUN_PATH.parent)[1]


@pytest.mark.slow
@pytest.mark.parametrize("clock_options", [[], ["--real-time"]])
def test_disconnected_link_loses_no_step(clock_options):
    with launch_firmware(lw.build(dc_motor.design, "host")) as port:
        command = [*COMMAND, "hil", "dc_motor", "--port", port, "--duration", "10000", *clock_options]
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        row_count = 0
        while row_count <= 50:
            assert process.poll() is None
            time.sleep(0.05)
            row_count = SAVED_RUN_PATH.read_text().count("\n") - 1 if SAVED_RUN_PATH.exists() else 0
    stderr_text = process.communicate()[1]
    run = lw.Run.load(SAVED_RUN_PATH)
    assert process.returncode == 1
    assert "Traceback" not in stderr_text
    assert len(run) >= row_count
    assert "Lost the link" in run.stopped
    assert SAVED_RUN_PATH.with_name("report.html").exists()


def test_record_reports_a_partial_log_once():
    diverging_model = 'lw.Model(states=["speed"], inputs=["voltage"], dynamics=lambda v: [2 + v.speed**2])'
    Path("design.py").write_text(f"{MOTOR_SOURCE}scenario = lw.Scenario({diverging_model}, duration=5)")
    _, stderr_text = run_command("record", "design.py", "--on", "sil", "-o", "log.csv", code=1)
    assert stderr_text.count("log.csv") == 1
    assert f"The first {len(lw.read_log('log.csv'))} steps are saved" in stderr_text


@pytest.mark.slow
def test_custom_board_is_found_by_its_path():
    for suffix in (".c", ".json"):
        text = (FIRMWARE_DIRECTORY / f"boards/stm32f405{suffix}").read_text()
        Path(f"rig{suffix}").write_text(text.replace('"STM32F405"', '"My rig"'))
    Path("design.py").write_text(MOTOR_SOURCE.replace('"stm32f405"', '"rig.json"'))
    for arguments in (["design.py"], ["dc_motor", "--on", "rig.json"]):
        assert run_command("hil", *arguments, "--duration", 0.05)[0]["target"] == "emulated My rig"
    assert run_command("build", "design.py")[0]["board"] == "rig"


@pytest.mark.parametrize("command", ["hil", "build"])
def test_acados_option_locates_the_chip_libraries(command):
    error = run_command(command, "dc_motor", "--backend", "acados", "--acados", "custom", code=1)[0]["error"]
    assert str(Path("custom/lib/libacados.a").absolute()) in error
