"""Writes firmware to a board, after saving a backup of the board's flash."""

import hashlib
import re
import shlex
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loopwright.boards import Board, find_board
from loopwright.codegen.bundle import Bundle
from loopwright.design.specification import Design
from loopwright.errors import DesignError, ToolError, suggest_name
from loopwright.files import write_file_atomically
from loopwright.progress import print_status
from loopwright.toolchain.builder import build, ensure_bundle
from loopwright.toolchain.flashers import FLASHERS, IMAGE_FILE, Flasher

# Loopwright's images have this directly after the vector table.
_SIGNATURE = b"Loopwright image 1 for "
_SIGNATURE_SEARCH_BYTES = 1024


@dataclass(frozen=True)
class FlashResult:
    """The commands that `flash` ran or, in a dry run, would run. `backup` is None for an erased chip."""

    tool: str
    probe: str
    commands: tuple[str, ...]
    backup: Path | None = None


def flash(
    source: Design | Bundle,
    board: str | Path | None = None,
    *,
    tool: str | None = None,
    probe: str | None = None,
    backups: str | Path = "backups",
    overwrite: bool | Callable[[str], bool] = False,
    dry_run: bool = False,
    **options: Any,
) -> FlashResult:
    """Build a design, identify the chip, back up its flash, and then write, verify and start the firmware.

    Firmware other than Loopwright's is replaced only if `overwrite` is true, or returns true for a warning message.
    `board` defaults to the design's. `options` go to `build`. A dry run lists the probes and does not access the chip.
    """
    bundle = ensure_bundle(source)
    target_board = bundle.design.board if board is None else find_board(board)
    if target_board is None:
        raise DesignError("flash needs a board. Pass --board or board=, or give the design one, such as 'stm32f405'.")
    if target_board.chip is None:
        raise DesignError(f"board must be a physical board such as 'stm32f405', got {target_board.name!r}.")
    bundle.design.check_for_hardware()
    binary_path = build(bundle, target_board, **options).bin
    assert binary_path is not None
    content = binary_path.read_bytes()
    with tempfile.TemporaryDirectory(prefix="loopwright-") as scratch_directory:
        flasher = _select_flasher(target_board, tool, probe, Path(scratch_directory), dry_run)
        commands = (
            flasher.create_read_command(target_board.flash_origin, target_board.flash_bytes),
            flasher.create_write_command(),
            flasher.create_read_command(target_board.flash_origin, len(content)),
            flasher.create_start_command(),
        )
        backup_path = None
        if not dry_run:
            _validate_chip(flasher)
            backup_path = _save_backup(flasher, Path(backups), overwrite)
            _program_chip(flasher, content, backup_path)
    return FlashResult(flasher.name, flasher.probe, tuple(map(shlex.join, commands)), backup_path)


def _select_flasher(board: Board, tool: str | None, probe: str | None, directory: Path, dry_run: bool) -> Flasher:
    if tool is not None and tool.lower() not in FLASHERS:
        raise ToolError(f"There is no flashing tool {tool!r}. {suggest_name(tool, FLASHERS)}")
    assert board.chip is not None
    candidates = [FLASHERS[name](board, board.chip, directory) for name in ([tool.lower()] if tool else FLASHERS)]
    installed = [flasher for flasher in candidates if flasher.program]
    if not installed:
        advice = " ".join(f"For {flasher.name}, {flasher.install_advice}." for flasher in candidates)
        raise ToolError(f"No flashing tool was found. {advice}")
    # If two tools list a probe, the first has priority.
    flashers_by_probe = {serial: flasher for flasher in reversed(installed) for serial in flasher.list_probes()}
    if probe is None and len(flashers_by_probe) > 1:
        raise ToolError(f"Several probes are connected: {', '.join(sorted(flashers_by_probe))}. Name one with --probe.")
    serial = probe or next(iter(flashers_by_probe), "")
    # A bare ST-Link has no serial port, so only OpenOCD itself can find it.
    may_be_unlisted = bool(probe) and installed[0].name == "openocd"
    if serial not in flashers_by_probe and not (dry_run or may_be_unlisted):
        raise ToolError(
            f"Found no probe{f' {probe!r}' if probe else ''} (connected: {', '.join(flashers_by_probe) or 'none'}). "
            "Check the cable. For USB bootloading, hold BOOT0 high and reset the board."
        )
    flasher = flashers_by_probe.get(serial, installed[0])
    flasher.probe = serial or "PROBE"
    if not re.fullmatch(r"[\w:.][\w:.-]*", flasher.probe):
        raise ToolError(f"probe must be a serial number, as `pyocd list` prints it, got {flasher.probe!r}.")
    return flasher


def _validate_chip(flasher: Flasher) -> None:
    device_id, flash_bytes = flasher.identify_chip()
    if device_id not in (None, flasher.chip.device_id) or flash_bytes != flasher.board.flash_bytes:
        actual = f"{flash_bytes:,} bytes of flash" + (f" and the ID {device_id:#x}" if device_id is not None else "")
        raise ToolError(
            f"The chip has {actual}, but the {flasher.board.title} has {flasher.board.flash_bytes:,} and "
            f"{flasher.chip.device_id:#x}. Nothing was written. Name the right board, or reset this one to restart it."
        )


def _save_backup(flasher: Flasher, directory: Path, overwrite: bool | Callable[[str], bool]) -> Path | None:
    """Return the backup's path, or None for an erased chip. Raise ToolError if the flash must not be overwritten."""
    board = flasher.board
    print_status(f"Reading the {board.title}'s flash with {flasher.name}")
    content = flasher.read_memory(board.flash_origin, board.flash_bytes)
    if not content.strip(b"\xff"):
        return None
    backup_path = write_file_atomically(
        directory / f"{board.name}-{hashlib.sha256(content).hexdigest()[:12]}.bin", content
    )
    warning = (
        "The chip holds firmware that is not Loopwright's. If this is a Crazyflie, which has the Feather's "
        f"chip, writing destroys its bootloader. A copy is in {backup_path}."
    )
    has_signature = _SIGNATURE in content[:_SIGNATURE_SEARCH_BYTES]
    if not (has_signature or (overwrite(warning) if callable(overwrite) else overwrite)):
        raise ToolError(f"{warning} Nothing was written. Reset the board, or replace it with --overwrite.")
    return backup_path


def _program_chip(flasher: Flasher, content: bytes, backup_path: Path | None) -> None:
    print_status(f"Writing and verifying {len(content):,} bytes")
    write_file_atomically(flasher.directory / IMAGE_FILE, content)
    try:
        flasher.run_command(flasher.create_write_command())
        if flasher.read_memory(flasher.board.flash_origin, len(content)) != content:
            raise ToolError("The flash does not read back as it was written.")
    except ToolError as error:
        backup_note = f" Its previous contents are in {backup_path}." if backup_path else ""
        raise ToolError(f"{error} Keep the motor's supply off, and flash again.{backup_note}") from None
    try:
        flasher.run_command(flasher.create_start_command())
    except ToolError as error:
        raise ToolError(f"{error} The firmware is written and verified. Reset the board to start it.") from None
