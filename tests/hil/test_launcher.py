"""Whatever ends a run, the process that ran the firmware ends too."""

import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from firmware.probe import Probe

from loopwright.errors import LinkError, ToolError
from loopwright.hil.launcher import launch_firmware
from loopwright.hil.links import open_serial
from loopwright.toolchain import build
from loopwright_hil import Target, open_target

BOARDS = ["host", "stm32f405"]


@pytest.fixture
def list_processes(monkeypatch):
    """Lists the processes that this test has started, by a marker in their environment."""
    marker = uuid.uuid4().hex
    monkeypatch.setenv("LOOPWRIGHT_TEST_MARK", marker)

    def find_processes():
        process_ids = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if b"/firmware" in (process / "cmdline").read_bytes() and (
                    marker.encode() in (process / "environ").read_bytes()
                ):
                    process_ids.append(int(process.name))
        return process_ids

    return find_processes


@pytest.mark.parametrize("board", BOARDS)
@pytest.mark.parametrize("exception_type", [None, RuntimeError, KeyboardInterrupt])
def test_the_firmware_stops_with_its_context(list_processes, board, exception_type):
    build(Probe(), board)
    with suppress(RuntimeError, KeyboardInterrupt), open_target(Probe(), board):
        active_processes = list_processes()
        if exception_type:
            raise exception_type
    assert active_processes
    assert list_processes() == []


@pytest.mark.parametrize("board", BOARDS)
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_the_firmware_stops_when_python_is_killed(list_processes, board, signal_number):
    program = f"""
import signal, time
from firmware.probe import Probe
from loopwright_hil import open_target
signal.signal(signal.SIGINT, signal.default_int_handler)
with open_target(Probe(), {board!r}):
    print(flush=True)
    time.sleep(60)
"""
    with subprocess.Popen(
        [sys.executable, "-c", program], cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, start_new_session=True
    ) as python:
        python.stdout.readline()
        assert list_processes()
        os.killpg(python.pid, signal_number)
    deadline = time.monotonic() + 20
    while list_processes() and time.monotonic() < deadline:
        time.sleep(0.02)
    assert list_processes() == []


def test_the_error_includes_the_stderr_of_an_emulator_that_does_not_start():
    image = build(Probe())
    image = replace(image, board=replace(image.board, qemu=("-machine", "no-such-machine")))
    with (
        pytest.raises(LinkError, match="unsupported machine type"),
        launch_firmware(image) as path,
        open_serial(path, 115200, "QEMU", 30) as link,
    ):
        Target(Probe(), link)


def test_a_missing_emulator_raises_tool_error(monkeypatch, tmp_path):
    image = build(Probe())
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ToolError, match=r"QEMU is missing.*Install QEMU"), launch_firmware(image):
        pass
