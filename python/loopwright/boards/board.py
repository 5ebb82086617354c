"""The specification of a board."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Chip:
    """A microcontroller's target names in pyOCD and OpenOCD, and its device ID and flash size registers."""

    pyocd_target: str
    openocd_target: str
    id_address: int
    device_id: int
    size_address: int


@dataclass(frozen=True)
class Board:
    """A platform for the firmware. `kind` is "library" (SIL), "program" (on the host) or "cortex_m".

    `min_core_hz` is the clock of the chip's slowest revision. `uses_fpu` is False if floats are computed in software.
    `stand_in` names the board to emulate if QEMU has no model of this one. `acados_directory` is the installation of
    an acados built for the chip; it comes from the command line, not from the description at `path`.
    """

    name: str
    title: str
    kind: str
    flash_bytes: int = 0
    ram_bytes: int = 0
    qemu: tuple[str, ...] = ()
    core: str = ""
    core_hz: int = 0
    flash_origin: int = 0
    chip: Chip | None = None
    stand_in: str = ""
    path: Path = field(default=Path(), repr=False)
    min_core_hz: int = 0
    uses_fpu: bool = True
    acados_directory: Path | None = field(default=None, repr=False, compare=False)

    @property
    def is_chip(self) -> bool:
        return self.kind == "cortex_m"
