"""`flash` against mock tools, whose chip is a file."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from firmware.probe import Probe

from loopwright.errors import ToolError
from loopwright.examples import dc_motor
from loopwright.toolchain import build, flash

MOCK = r"""
import json, os, pathlib, re, sys
line, chip = " ".join(sys.argv[1:]), pathlib.Path(os.environ["CHIP"])
probes, contents = os.environ["PROBES"].split(), chip.read_bytes()
if line == "json --probes":
    print(json.dumps({"boards": [{"unique_id": probe} for probe in probes]}))
elif line == "--list":
    for probe in probes:
        print(f'Found DFU: [0483:df11] alt=0, name="@F /0x08000000/04*016Kg,01*064Kg,07*128Kg", serial="{probe}"')
elif os.environ.get("FAILING_ARGUMENT", "\0") in line:
    print(os.environ["STDERR_TEXT"], file=sys.stderr)
    sys.exit(74)
elif line.startswith("commander") and not re.search("--connect (halt|under-reset)", line):
    sys.exit("Transfer fault while initing board")  # pyOCD's "attach" mode on a sleeping STM32H743
elif "adapter serial" in line:
    sys.exit('invalid subcommand "serial"')  # OpenOCD 0.11
elif "stlink.cfg" in line and not re.search("target/.*reset_config srst_only.* init ", line):
    sys.exit("timed out while waiting for target halted")  # a sleeping chip without NRST
elif "image.bin" in line:
    image = pathlib.Path("image.bin").read_bytes()[int(os.environ.get("DROPPED_BYTE_COUNT", 0)):]
    chip.write_bytes(image + contents[len(image):])
elif "read.bin" in line:
    address, size = (int(number, 0) for number in re.search(r"(0x\w+)[ :](\d+)", line).groups())
    special = {0xE0042000: bytes([0x13, 0x64, 7, 0x10]), 0x1FFF7A20: bytes([0, 0, 0, 4])}
    pathlib.Path("read.bin").write_bytes(special.get(address, contents[:size]))
"""
FOREIGN_FIRMWARE = b"someone's firmware".ljust(1 << 20, b"\xff")


@pytest.fixture
def chip(tmp_path, monkeypatch):
    for tool in ("pyocd", "openocd", "dfu-util"):
        (tmp_path / tool).write_text(f"#!{sys.executable}\n{MOCK}")
        (tmp_path / tool).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("CHIP", str(tmp_path / "chip"))
    monkeypatch.setenv("PROBES", "A1")
    monkeypatch.setattr("serial.tools.list_ports.comports", list)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "chip").write_bytes(FOREIGN_FIRMWARE)
    return tmp_path / "chip"


@pytest.mark.parametrize("tool", ["pyocd", "openocd", "dfu-util"])
def test_foreign_firmware_is_backed_up_and_replaced_only_with_overwrite(chip, tool):
    options = {"tool": tool, "probe": "A1"}
    assert flash(Probe(), "stm32f405", dry_run=True, overwrite=True, **options).commands
    with pytest.raises(ToolError, match="Crazyflie"):
        flash(Probe(), "stm32f405", **options)
    with pytest.raises(ToolError, match="Name the right board, or reset"):
        flash(Probe(), "nucleo-f446re", overwrite=True, **options)
    assert chip.read_bytes() == FOREIGN_FIRMWARE
    assert flash(Probe(), "stm32f405", overwrite=True, **options).backup.read_bytes() == FOREIGN_FIRMWARE
    assert chip.read_bytes().startswith(build(Probe()).bin.read_bytes())
    assert flash(Probe(), "stm32f405", **options).backup.read_bytes() != FOREIGN_FIRMWARE


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("PROBES", "A1 B2", "Several.*A1, B2"),
        ("PROBES", "", "no probe"),
        ("DROPPED_BYTE_COUNT", "1", "read back.*backups"),
    ],
)
def test_ambiguous_probe_or_failed_verification_raises_tool_error(chip, monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(ToolError, match=message):
        flash(Probe(), "stm32f405", overwrite=True)


def test_dfu_bootloader_may_leave_without_a_reply(chip, monkeypatch):
    monkeypatch.setenv("FAILING_ARGUMENT", ":leave")
    monkeypatch.setenv("STDERR_TEXT", "dfu-util: Error during download get_status")
    flash(Probe(), "stm32f405", tool="dfu-util", overwrite=True)
    assert chip.read_bytes().startswith(build(Probe()).bin.read_bytes())


@pytest.mark.parametrize(
    ("failing_argument", "stderr_text", "expected_message"),
    [
        (":leave", 'Error during special command "SET_ADDRESS" download', "written and verified. Reset the board"),
        ("image.bin", "Error during download get_status", "flash again"),
    ],
)
def test_other_dfu_io_errors_raise_tool_error(chip, monkeypatch, failing_argument, stderr_text, expected_message):
    monkeypatch.setenv("FAILING_ARGUMENT", failing_argument)
    monkeypatch.setenv("STDERR_TEXT", stderr_text)
    with pytest.raises(ToolError, match=expected_message):
        flash(Probe(), "stm32f405", tool="dfu-util", overwrite=True)


@pytest.mark.slow
def test_flash_command_requires_consent_and_writes_the_requested_image(chip):
    def run_flash(*arguments, code):
        command_line = [sys.executable, "-m", "loopwright", "flash", *arguments, "--tool", "pyocd", "--json"]
        process = subprocess.run(command_line, input="y\n", capture_output=True, text=True)
        assert process.returncode == code, process.stderr
        assert "Traceback" not in process.stderr, process.stderr
        return json.loads(process.stdout)

    motor = ("dc_motor", "--board", "stm32f405", "--standalone")
    assert "needs a board" in run_flash("cart_pole_lqr", code=1)["error"]
    assert "safe after a fault" in run_flash("cart_pole_lqr", "--board", "stm32f405", code=1)["error"]
    assert "--overwrite" in run_flash(*motor, code=1)["error"]  # a pipe cannot consent
    planned = run_flash(*motor, "--overwrite", "--dry-run", code=0)
    assert (planned["dry_run"], planned["backup"], chip.read_bytes()) == (True, None, FOREIGN_FIRMWARE)
    result = run_flash(*motor, "--overwrite", code=0)
    assert (result["tool"], result["probe"], result["commands"]) == ("pyocd", "A1", planned["commands"])
    assert Path(result["backup"]).read_bytes() == FOREIGN_FIRMWARE
    assert chip.read_bytes().startswith(build(dc_motor.design, standalone=True).bin.read_bytes())
