import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from commands import COMMAND, run_command

import loopwright as lw
from loopwright.cli import demo
from loopwright.errors import ToolError
from loopwright.examples import EXAMPLES, dc_motor
from loopwright.hil.launcher import launch_firmware

MOTOR_SOURCE = EXAMPLES["dc_motor"].read_text()
REFERENCE_LINE = MOTOR_SOURCE[: MOTOR_SOURCE.index("lw.steps({1: 2")].count("\n") + 1


def run_in_subprocess(*arguments, **options):
    process = subprocess.run([*COMMAND, *arguments, "--json"], capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    assert "Traceback" not in process.stderr, process.stderr
    return json.loads(process.stdout), process.stderr


def test_new_copies_an_example_and_never_overwrites():
    assert Path(run_command("new")[0]["file"]).read_text() == MOTOR_SOURCE
    Path("dc_motor.py").write_text("user content")
    assert "already exists" in run_command("new", code=1)[0]["error"]
    assert Path("dc_motor.py").read_text() == "user content"


@pytest.mark.slow
def test_sil_prints_only_json_and_keeps_earlier_runs():
    printing_code = "import atexit, os\nprint('python')\nos.system('echo child')\natexit.register(print, 'late')\n"
    Path("design.py").write_text(MOTOR_SOURCE + printing_code)
    (first, stderr_text) = run_in_subprocess("sil", "design.py")
    (second, _) = run_command("sil", "dc_motor")
    assert all(word in stderr_text for word in ("python", "child", "late"))
    assert first["csv"] != second["csv"]
    assert Path(first["report"]).is_file()
    assert first["rms_error"] == second["rms_error"] == {"speed": lw.Run.load(first["csv"]).rms_error("speed")}


def test_generate_and_build_write_their_files():
    assert Path(run_command("generate", "dc_motor")[0]["directory"]) == Path("c_generated/dc_motor").absolute()
    assert Path("c_generated/dc_motor/dc_motor_controller.h").is_file()
    fields, _ = run_command("build", "dc_motor")
    assert Path(fields["bin"]).stat().st_size == fields["flash_bytes"]
    assert Path(fields["elf"]).read_bytes().startswith(b"\x7fELF")


def test_hil_on_a_port_rejects_the_firmware_of_another_design():
    with launch_firmware(lw.build(dc_motor.design, "host")) as port:
        assert run_command("hil", "dc_motor", "--port", port)[0]["steps"] == 1000
        assert "another design" in run_command("hil", "cart_pole", "--port", port, code=1)[0]["error"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1\nif x\n", "design.py, line 2: this is not valid Python"),
        ("x = 1\n\ny = z\n", "design.py, line 3: NameError"),
        ("import sys\nsys.exit(0)\n", "design.py, line 2: A design file must not exit"),
        ("x = 1\n", "must define `design = "),
        (MOTOR_SOURCE.replace('"voltage": 1e-3', '"volts": 1'), "design.py, line 8: weights names 'volts'"),
        (
            MOTOR_SOURCE.replace("lw.steps({1: 2, 7: -2})", "lambda t: 1 / t"),
            f"design.py, line {REFERENCE_LINE}: reference['speed']",
        ),
        (MOTOR_SOURCE.replace("scenario =", "test ="), "must define `scenario = "),
    ],
    ids=["syntax", "name", "exit", "no design", "weight", "reference", "no scenario"],
)
def test_design_file_error_is_reported_with_its_line(text, message):
    Path("design.py").write_text(text)
    result, stderr_text = run_command("sil", "design.py", code=1)
    assert message in result["error"]
    assert stderr_text.count(message) == 1
    assert not list(Path().glob("runs/*"))


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["sil", "dc_moter"], 1, "Did you mean 'dc_motor'"),
        (["sil", "dc_motor", "--backend", "acadoss"], 1, "Did you mean 'acados'"),
        (["hil", "dc_motor", "--port", "no such port"], 1, "Cannot open the port"),
        (["generate", "dc_motor", "-o", "file/below"], 1, "Not a directory"),
        (["fit", "file", "--inputs", "u", "--outputs", "y", "-o", "file"], 1, "model.onnx"),
        (["sil", "dc_motor", "-o", "run.csv"], 1, "-o must be a directory"),
        (["sil", "dc_motor", "--set", "budget=1"], 1, "Did you mean 'solver.budget'"),
        (["sil", "file"], 1, "is no design file"),
        (["sil"], 2, "Missing argument"),
    ],
)
def test_invalid_arguments_print_one_error_message(arguments, code, message):
    Path("file").write_text("user content")
    result, stderr_text = run_command(*arguments, code=code)
    assert message in stderr_text
    assert "error" in result
    assert Path("file").read_text() == "user content"


@pytest.mark.slow
def test_ctrl_c_saves_the_completed_steps():
    Path("design.py").write_text(MOTOR_SOURCE.replace("duration=10", "duration=10_000"))
    command = [*COMMAND, "hil", "design.py", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        progress = process.stderr.readline()
        process.send_signal(signal.SIGINT)
        stdout_text, stderr_text = process.communicate()
    assert "of 1,000,000" in progress
    assert "Traceback" not in stderr_text
    assert (process.returncode, json.loads(stdout_text)) == (130, {"error": "Interrupted."})
    assert lw.Run.load("runs/dc_motor-1/run.csv").stopped == "Interrupted."


def test_doctor_reports_the_fix_for_a_missing_tool():
    assert run_command("doctor")[0]["ok"]
    result, _ = run_command("doctor", code=1, env={"PATH": str(Path.cwd())})
    assert any(tool["name"] == "QEMU" and tool["fix"] and not tool["found"] for tool in result["tools"])


@pytest.mark.slow
def test_demo_tracks_with_both_back_ends_from_a_wheel(installed):
    Path("runs/demo-1").mkdir(parents=True)
    result, _ = run_in_subprocess("demo", env=installed)
    assert (result["target"], result["steps"]) == ("emulated STM32F405", 600)
    assert [(run["backend"], run["target"]) for run in result["runs"]][1:] == [("acados", "host firmware")]
    # One percent of the reference's amplitude.
    assert max(result["rms_error"], result["runs"][1]["rms_error"]["speed"]) < 0.02
    assert "acados MPC, host firmware" in Path(result["report"]).read_text()
    assert not list(Path("runs/demo-1").iterdir())


def test_demo_falls_back_to_the_host_without_tools(monkeypatch):
    def raise_network_error():
        raise ToolError("No network.")

    Path("cc").symlink_to(shutil.which("cc"))
    monkeypatch.setenv("PATH", str(Path.cwd()))
    monkeypatch.setattr(demo, "ensure_acados", raise_network_error)
    notes = []
    assert demo._prepare_tools(notes) == {"native": "host"}
    assert "host build" in notes[0]
    assert "QEMU is missing" in notes[0]
    assert notes[1] == "The acados back end is skipped. No network."
