"""The file format of a board's description, NAME.json: its keys and its versions. CMake reads the same files."""

import json
import re
from pathlib import Path
from typing import Any

from loopwright.boards.board import Board, Chip
from loopwright.errors import DesignError
from loopwright.files import FIRMWARE_DIRECTORY

FORMAT_VERSION = 1
BUILT_IN_DIRECTORY = FIRMWARE_DIRECTORY / "boards"

_COMMON_KEYS = {"title": str, "kind": str}
_CORTEX_M_KEYS = {
    "core": str,
    "core_hz": int,
    "flags": str,
    "flash_origin": str,
    "flash_bytes": int,
    "ram_origin": str,
    "ram_bytes": int,
    "uart_irq": int,
}
_OPTIONAL_KEYS = {"uart_send_irq": int, "qemu": str, "stand_in": str, "chip": dict, "min_core_hz": int}
_KINDS = ("library", "program", "cortex_m")
_FAMILIES = ("stm32f4", "stm32h7", "mps2")
_CORES_WITHOUT_FPU = re.compile(r"cortex-m(0|0plus|1|3|23)\b")


def read_description(path: Path) -> Board:
    try:
        entries = _migrate_entries(json.loads(path.read_text(encoding="utf-8-sig")))
        _validate_entries(entries)
        _validate_path(path, entries.get("family"))
        return _create_board(path, entries)
    except (OSError, KeyError, TypeError, ValueError) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise DesignError(f"{path} is not a valid board description: {cause}. See {BUILT_IN_DIRECTORY}.") from None


def _migrate_entries(entries: dict[str, Any]) -> dict[str, Any]:
    """Return `entries` in the current version of the format. A new version adds its conversion here."""
    if entries["version"] != FORMAT_VERSION:
        raise ValueError(f"version must be {FORMAT_VERSION} in this release of Loopwright, got {entries['version']!r}")
    return entries


def _validate_entries(entries: dict[str, Any]) -> None:
    is_chip = entries["kind"] == "cortex_m"
    expected_types = _COMMON_KEYS | (_CORTEX_M_KEYS if is_chip else {})
    expected_types |= {key: key_type for key, key_type in _OPTIONAL_KEYS.items() if key in entries}
    for key, key_type in expected_types.items():
        if not isinstance(entries[key], key_type):
            raise ValueError(f"{key} must be of type {key_type.__name__}, got {entries[key]!r}")
    if entries["kind"] not in _KINDS:
        raise ValueError(f"kind must be 'cortex_m', got {entries['kind']!r}")
    if "family" in entries and entries["family"] not in _FAMILIES:
        raise ValueError(f"family must be omitted or one of {', '.join(_FAMILIES)}, got {entries['family']!r}")
    if is_chip and not 0 < _get_min_core_hz(entries) <= entries["core_hz"]:
        raise ValueError("min_core_hz must be from 1 to core_hz")


def _validate_path(path: Path, family: str | None) -> None:
    if not re.fullmatch(r"[a-z0-9_-]{1,23}", path.stem):
        raise ValueError("its name must consist of at most 23 lower-case letters, digits, - and _")
    if family != "mps2" and not path.with_suffix(".c").is_file():
        raise ValueError(f"{path.stem}.c must be in the same directory")


def _create_board(path: Path, entries: dict[str, Any]) -> Board:
    return Board(
        name=path.stem,
        title=entries["title"],
        kind=entries["kind"],
        flash_bytes=entries.get("flash_bytes", 0),
        ram_bytes=entries.get("ram_bytes", 0),
        qemu=tuple(entries.get("qemu", "").split()),
        core=entries.get("core", ""),
        core_hz=entries.get("core_hz", 0),
        flash_origin=int(entries.get("flash_origin", "0"), 0),
        chip=_create_chip(entries["chip"]) if entries.get("chip") else None,
        stand_in=entries.get("stand_in", ""),
        path=path.absolute(),
        min_core_hz=_get_min_core_hz(entries),
        uses_fpu=entries["kind"] != "cortex_m" or _is_fpu_enabled(entries["flags"]),
    )


def _create_chip(entries: dict[str, str]) -> Chip:
    return Chip(
        pyocd_target=entries["pyocd"],
        openocd_target=entries["openocd"],
        id_address=int(entries["id_address"], 0),
        device_id=int(entries["id"], 0),
        size_address=int(entries["size_address"], 0),
    )


def _get_min_core_hz(entries: dict[str, Any]) -> int:
    return int(entries.get("min_core_hz", entries.get("core_hz", 0)))


def _is_fpu_enabled(flags: str) -> bool:
    """Return whether ARM GCC emits floating-point instructions under `flags`, in which the last of an option wins."""
    options = dict(re.findall(r"-m([a-z-]+)=(\S+)", re.sub(r"-m(hard|soft)-float", r"-mfloat-abi=\1", flags)))
    if options.get("float-abi", "soft") == "soft":
        return False
    if options.get("fpu", "auto") != "auto":
        return True
    if "arch" in options:
        return "+fp" in options["arch"] or "+mve.fp" in options["arch"]
    cpu, *extensions = options.get("cpu", "").split("+")
    return "nofp" not in extensions and not _CORES_WITHOUT_FPU.match(cpu)
