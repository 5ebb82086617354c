"""Starts the host firmware or an emulated chip on a pseudo-terminal, and always stops it."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import IO

from loopwright.errors import LinkError, ToolError
from loopwright.toolchain import Image, tools

# A shell owns the firmware's process and kills it once its stdin has a line or ends, as it does however
# Python dies. It passes its stdout as descriptor 3 too, and keeps no copy, so a crash closes the line at once.
_GUARD = '"$@" 3>&1 & exec >&-; read -r line; kill -KILL $! 2>/dev/null; wait $! 2>/dev/null'
_QEMU_OPTIONS = ("-nodefaults", "-no-user-config", "-display", "none")


@contextmanager
def launch_firmware(image: Image) -> Iterator[str]:
    """Run an image for the duration of the context, and yield the path of its serial port."""
    with ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile())
        try:
            yield _start_emulator(image, log, stack) if image.board.is_chip else _start_program(image, log, stack)
        except LinkError as error:
            log.seek(0)
            lines = log.read().decode(errors="replace").splitlines()
            if error_lines := [line for line in lines if line.strip() and "warning:" not in line]:
                raise LinkError(f"{error} Its stderr: {' '.join(error_lines[:3])}") from None
            raise


def _start_emulator(image: Image, log: IO[bytes], stack: ExitStack) -> str:
    import tty  # Windows has none, and needs none to reach a board on a port

    if not image.board.qemu:
        stand_in = image.board.stand_in
        alternative = f", or emulate {stand_in!r}, which has its core and memory" if stand_in else ""
        raise ToolError(f"QEMU cannot emulate the {image.board.title}. Connect one and pass its port{alternative}.")
    qemu = tools.require_tool(tools.EMULATOR)
    command = [qemu, *_QEMU_OPTIONS, *image.board.qemu, *_get_link_options(qemu), "-kernel", str(image.elf)]
    # A pseudo-terminal that QEMU creates would detect the connection only after a second.
    master, slave = os.openpty()
    stack.callback(os.close, slave)
    try:
        tty.setraw(slave)
        stack.enter_context(_run_guarded(command, master, log))
    finally:
        os.close(master)
    return os.ttyname(slave)


@cache
def _get_link_options(qemu: str) -> tuple[str, ...]:
    """Return the options that connect the next serial port to descriptor 3.

    A multiplexer's buffer saves a thread switch for each byte, which halves a round trip; no byte equals its
    escape character, 256. It needs a UART that reads its data before taking more, so it is left off before QEMU 7.
    """
    version = subprocess.run([qemu, "--version"], capture_output=True, text=True, check=False).stdout
    multiplex = "off" if re.search(r"version [0-6]\.", version) else "on"
    device = f"pipe,id=link,path=/dev/fdset/0,mux={multiplex}"
    return "-add-fd", "fd=3,set=0", "-chardev", device, "-echr", "256", "-serial", "chardev:link"


def _start_program(image: Image, log: IO[bytes], stack: ExitStack) -> str:
    output = stack.enter_context(_run_guarded([str(image.elf)], subprocess.PIPE, log)).stdout
    assert output is not None
    path = os.fsdecode(output.readline().strip())
    if not path:
        raise LinkError("The host firmware did not start.")
    return path


@contextmanager
def _run_guarded(command: list[str], output: int, log: IO[bytes]) -> Iterator[subprocess.Popen[bytes]]:
    # In a new session, the guard outlives a signal sent to Python's whole process group.
    with subprocess.Popen(
        ["/bin/sh", "-c", _GUARD, "loopwright", *command],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=log,
        start_new_session=True,
    ) as guard:
        try:
            yield guard
        finally:
            assert guard.stdin is not None
            # Closing the pipe is not enough: a forked copy of Python may hold it open.
            with suppress(BrokenPipeError):
                guard.stdin.write(b"\n")
