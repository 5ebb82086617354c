"""pyOCD, OpenOCD and dfu-util behind one interface. Each runs in a temporary directory, on fixed file names."""

import json
import re
import shlex
import subprocess
import sys
from abc import ABC, abstractmethod
from pathlib import Path
from shutil import which

from loopwright.boards import Board, Chip
from loopwright.errors import ToolError

IMAGE_FILE = "image.bin"
READ_FILE = "read.bin"
_TIMEOUT_SECONDS = 600
_EX_IOERR = 74
_ST_VENDOR_ID = 0x0483
_ST_LINK_PRODUCT_IDS = {0x3744, 0x3748, 0x374B, 0x374D, 0x374E, 0x374F, 0x3752, 0x3753, 0x3754}


class Flasher(ABC):
    """A flashing tool. `probe` is the serial number of the selected debug probe."""

    name: str
    install_advice: str

    def __init__(self, board: Board, chip: Chip, directory: Path) -> None:
        self.board = board
        self.chip = chip
        self.directory = directory
        self.probe = ""
        self.program = which(self.name) or which(self.name, path=Path(sys.executable).parent) or ""

    def run_command(self, command: list[str]) -> str:
        try:
            process = subprocess.run(
                command, cwd=self.directory, input="", capture_output=True, errors="replace", timeout=_TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise ToolError(f"`{shlex.join(command)}` did not finish. Reconnect the board.") from None
        if not self.has_succeeded(process):
            output_tail = " ".join((process.stdout + process.stderr).strip().splitlines()[-3:])
            pack_advice = f" Run `pyocd pack install {self.chip.pyocd_target}`, or choose another tool."
            raise ToolError(
                f"`{shlex.join(command)}` failed: {output_tail}{pack_advice if 'not recognized' in output_tail else ''}"
            )
        return process.stdout

    def has_succeeded(self, process: subprocess.CompletedProcess[str]) -> bool:
        return process.returncode == 0

    def read_memory(self, address: int, size: int) -> bytes:
        path = self.directory / READ_FILE
        path.unlink(missing_ok=True)
        self.run_command(self.create_read_command(address, size))
        content = path.read_bytes() if path.exists() else b""
        if len(content) != size:
            raise ToolError(f"{self.name} read {len(content)} of {size} bytes at {address:#x}. Is the chip protected?")
        return content

    def identify_chip(self) -> tuple[int | None, int]:
        """Return the chip's device ID, or None if the tool cannot read it, and its flash size in bytes."""
        device_id = int.from_bytes(self.read_memory(self.chip.id_address, 4), "little") & 0xFFF
        aligned_address = self.chip.size_address & ~3
        offset = self.chip.size_address & 3
        return device_id, 1024 * int.from_bytes(self.read_memory(aligned_address, 4)[offset : offset + 2], "little")

    @abstractmethod
    def list_probes(self) -> list[str]: ...
    @abstractmethod
    def create_read_command(self, address: int, size: int) -> list[str]: ...
    @abstractmethod
    def create_write_command(self) -> list[str]:
        """The command leaves the chip halted, so that nothing runs before it is verified."""

    @abstractmethod
    def create_start_command(self) -> list[str]: ...


class PyOcd(Flasher):
    name = "pyocd"
    install_advice = "pip install 'loopwright[flash]'"

    def _create_command(self, action: str, *arguments: str) -> list[str]:
        # The commander's default mode, "attach", fails on an STM32H743 that sleeps in WFI. "halt" resets it first.
        connection = ["--no-wait", "--uid", self.probe, "--target", self.chip.pyocd_target, "--connect", "halt"]
        return [self.program, action, *connection, *arguments]

    def list_probes(self) -> list[str]:
        return [
            probe["unique_id"] for probe in json.loads(self.run_command([self.program, "json", "--probes"]))["boards"]
        ]

    def create_read_command(self, address: int, size: int) -> list[str]:
        save_command = f"savemem {address:#x} {size} {READ_FILE}"
        return self._create_command(
            "commander", "-O", "resume_on_disconnect=false", "-c", "reset halt", "-c", save_command
        )

    def create_write_command(self) -> list[str]:
        image_arguments = ("--base-address", hex(self.board.flash_origin), IMAGE_FILE)
        return self._create_command(
            "load", "-O", "resume_on_disconnect=false", "--no-reset", "--erase", "sector", *image_arguments
        )

    def create_start_command(self) -> list[str]:
        return self._create_command("commander", "-O", "resume_on_disconnect=true", "-c", "reset")


class OpenOcd(Flasher):
    name = "openocd"
    install_advice = "install the package openocd"

    def _create_command(self, *steps: str) -> list[str]:
        # OpenOCD 0.11 has no `adapter serial`. Later releases keep `hla_serial` as an alias of it.
        setup = ["-f", "interface/stlink.cfg", "-c", f"hla_serial {self.probe}"]
        # As in OpenOCD's Nucleo files: NRST also resets a sleeping chip, which may not answer a software reset.
        setup += ["-f", f"target/{self.chip.openocd_target}.cfg", "-c", "reset_config srst_only"]
        steps = ("gdb_port disabled", "tcl_port disabled", "telnet_port disabled", "init", *steps, "shutdown")
        return [self.program, *setup, *(part for step in steps for part in ("-c", step))]

    def list_probes(self) -> list[str]:
        """OpenOCD cannot list probes, but an ST-Link has a serial port."""
        from serial.tools.list_ports import comports

        ports = [port for port in comports() if port.vid == _ST_VENDOR_ID and port.pid in _ST_LINK_PRODUCT_IDS]
        return sorted({port.serial_number for port in ports} - {None})

    def create_read_command(self, address: int, size: int) -> list[str]:
        return self._create_command("reset halt", f"dump_image {READ_FILE} {address:#x} {size}")

    def create_write_command(self) -> list[str]:
        return self._create_command(
            "reset init", f"flash write_image erase {IMAGE_FILE} {self.board.flash_origin:#x} bin"
        )

    def create_start_command(self) -> list[str]:
        return self._create_command("reset run")


class DfuUtil(Flasher):
    name = "dfu-util"
    install_advice = "install the package dfu-util"

    def _create_command(self, address_range: str, *arguments: str) -> list[str]:
        return [self.program, "-d", "0483:df11", "-S", self.probe, "-a", "0", "-s", address_range, *arguments]

    def has_succeeded(self, process: subprocess.CompletedProcess[str]) -> bool:
        """The bootloader may start the firmware before it answers the leave request, a zero-length download."""
        is_leave_command = any(argument.endswith(":leave") for argument in process.args)
        is_download_unanswered = process.returncode == _EX_IOERR and "Error during download" in process.stderr
        return process.returncode == 0 or (is_leave_command and is_download_unanswered)

    def _list_layouts(self) -> dict[str, str]:
        pattern = r'Found DFU: \[0483:df11\].*alt=0, name="([^"]*)", serial="([^"]*)"'
        return {serial: layout for layout, serial in re.findall(pattern, self.run_command([self.program, "--list"]))}

    def list_probes(self) -> list[str]:
        return list(self._list_layouts())

    def identify_chip(self) -> tuple[int | None, int]:
        """The bootloader reports only its sectors, as in /0x08000000/04*016Kg,01*064Kg,07*128Kg."""
        sectors = re.findall(r"(\d+)\*(\d+)K", self._list_layouts().get(self.probe, ""))
        return None, sum(1024 * int(count) * int(size) for count, size in sectors)

    def create_read_command(self, address: int, size: int) -> list[str]:
        return self._create_command(f"{address:#x}:{size}", "-U", READ_FILE)

    def create_write_command(self) -> list[str]:
        return self._create_command(hex(self.board.flash_origin), "-D", IMAGE_FILE)

    def create_start_command(self) -> list[str]:
        return self._create_command(f"{self.board.flash_origin:#x}:4:leave", "-U", "first-word.bin")


FLASHERS: dict[str, type[Flasher]] = {"pyocd": PyOcd, "openocd": OpenOcd, "dfu-util": DfuUtil}
