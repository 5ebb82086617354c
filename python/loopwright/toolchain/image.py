"""A built firmware image, and its flash and RAM usage."""

import re
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from loopwright.boards import Board
from loopwright.errors import SizeError, ToolError
from loopwright.toolchain.stack import compute_max_stack

_RESET_RECORD_BYTES = 8
_LINKED_FILE_NAMES = {"library": "firmware.so", "program": "firmware", "cortex_m": "firmware.elf"}
_ALLOCATOR = r"_?(malloc|calloc|realloc|free|memalign|aligned_alloc|sbrk)(_r)?"
# The run-time routines of the ARM EABI, and libgcc's own names for them.
_SOFTWARE_DOUBLE = r"__aeabi_(c?d(add|r?sub|mul|div|neg|r?cmp\w*|2\w+)|\w+2d)|__[a-z]+df[a-z]*\d?"
_FORBIDDEN = re.compile(f"{_ALLOCATOR}|{_SOFTWARE_DOUBLE}")


@dataclass(frozen=True)
class Image:
    """Firmware in the build cache. Sizes are known for chips only; `ram_bytes` includes stack and heap.

    `stack_bytes` is the worst case for the installed ARM GCC at -O2.
    """

    board: Board
    directory: Path
    flash_bytes: int | None = None
    ram_bytes: int | None = None
    stack_bytes: int | None = None
    heap_bytes: int | None = None

    @property
    def elf(self) -> Path:
        """The linked file: a chip's ELF, the host program, or the library that SIL loads."""
        return self.directory / _LINKED_FILE_NAMES[self.board.kind]

    @property
    def bin(self) -> Path | None:
        """The raw contents of a chip's flash from its origin, or None for a host build."""
        return self.directory / "firmware.bin" if self.board.is_chip else None

    def __repr__(self) -> str:
        sizes = f"; flash {self.flash_bytes:,} B, RAM {self.ram_bytes:,} B" if self.board.is_chip else ""
        return f"Image({self.board.name!r}{sizes})"


def find_forbidden_symbols(elf: Path) -> list[str]:
    """Return the allocator and software-double routines that an image contains."""
    with elf.open("rb") as file:
        symbols = next(ELFFile(file).iter_sections("SHT_SYMTAB"))
        assert isinstance(symbols, SymbolTableSection)
        return sorted({symbol.name for symbol in symbols.iter_symbols() if _FORBIDDEN.fullmatch(symbol.name)})


def measure_image(image: Image, objdump: str, heap_bytes: int = 0, measured_stack_bytes: int = 0) -> dict[str, int]:
    """Return the sizes of an image in its build tree. Raise unless it is static, float32 and fits its board.

    Only acados has a heap, and its stack is measured and not analysed.
    """
    if not heap_bytes:
        _validate_symbols(image)
    with image.elf.open("rb") as file:
        elf = ELFFile(file)
        segments = [segment for segment in elf.iter_segments("PT_LOAD") if segment["p_filesz"]]
        flash_bytes = _compute_span([(segment["p_paddr"], segment["p_filesz"]) for segment in segments])
        sections = {section.name: section for section in elf.iter_sections()}
        ram_sections = [sections[name] for name in (".data", ".bss") if name in sections]
        static_bytes = _compute_span([(section["sh_addr"], section["sh_size"]) for section in ram_sections])
        _, reset_vector, _, fault_vector, *vectors = _unpack_uint32(sections[".vectors"].data())
        contents = [sections[name].data() for name in (".text", ".rodata", ".data") if name in sections]
        port_entries = set(_unpack_uint32(sections[".port"].data())) if ".port" in sections else set()
    command = [objdump, "--disassemble", "--no-show-raw-insn", "--section=.text", str(image.elf)]
    disassembly = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True).stdout
    # A vector is its handler's address plus the Thumb bit.
    stack_bytes = measured_stack_bytes or compute_max_stack(
        disassembly,
        call_graphs=image.directory.rglob("*.ci"),
        reset_address=reset_vector - 1,
        fault_address=fault_vector - 1,
        handler_addresses={vector - 1 for vector in vectors if vector},
        constants={value for content in contents for value in _unpack_uint32(content)},
        port_entries=port_entries,
    )
    ram_bytes = static_bytes + stack_bytes + _RESET_RECORD_BYTES
    has_camera = "_camera_read>:" in disassembly
    _validate_sizes(image.board, flash_bytes, ram_bytes, stack_bytes, heap_bytes, has_camera)
    return {"flash_bytes": flash_bytes, "ram_bytes": ram_bytes, "stack_bytes": stack_bytes, "heap_bytes": heap_bytes}


def _unpack_uint32(content: bytes) -> tuple[int, ...]:
    return struct.unpack_from(f"<{len(content) // 4}I", content)


def _compute_span(regions: list[tuple[int, int]]) -> int:
    """Return the bytes from the start of the first to the end of the last of `regions`, each (address, size)."""
    return max(address + size for address, size in regions) - min(address for address, _ in regions)


def _validate_symbols(image: Image) -> None:
    if symbols := find_forbidden_symbols(image.elf):
        advice = "Replace the function in the model that needs them."
        if not image.board.uses_fpu:
            advice = "Without an FPU a fused multiply-add needs them, so give the design this board, or fused=False."
        raise ToolError(
            f"The firmware links {', '.join(symbols[:4])}, but must use neither a heap nor double precision, which "
            f"the {image.board.title} would compute in software. {advice}"
        )


def _validate_sizes(
    board: Board, flash_bytes: int, ram_bytes: int, stack_bytes: int, heap_bytes: int, has_camera: bool
) -> None:
    messages = []
    if ram_bytes > board.ram_bytes:
        breakdown = f"{stack_bytes:,} of them stack" + (f", {heap_bytes:,} heap" if heap_bytes else "")
        advice = (
            f"RAM grows with the horizon: reduce it to {board.ram_bytes / ram_bytes:.0%} or less, with a longer dt "
            "for the same prediction time, or use fewer states or inputs."
        )
        if has_camera:
            advice = (
                "The camera's largest layer takes 4 bytes for each input and output value: use smaller images, fewer "
                "filters in the first layer or a longer stride. With MPC, a shorter horizon helps too."
            )
        messages.append(f"It needs {ram_bytes:,} bytes of RAM ({breakdown}), of {board.ram_bytes:,}. {advice}")
    if flash_bytes > board.flash_bytes:
        messages.append(
            f"It needs {flash_bytes:,} bytes of flash, of {board.flash_bytes:,}. Use a smaller network (each "
            "weight takes 4 bytes), simpler equations, or an integrator with fewer stages."
        )
    if messages:
        raise SizeError(f"The firmware does not fit the {board.title}. {' '.join(messages)}")
