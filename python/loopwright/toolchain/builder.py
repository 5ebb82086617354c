"""Builds firmware with CMake and Ninja, and caches it by content."""

import hashlib
import json
import os
import subprocess
import tempfile
from functools import cache, lru_cache, partial
from pathlib import Path

import cmake
import ninja

from loopwright.boards import BOARDS, DEFAULT_BAUD, DEFAULT_BOARD, Board, find_board
from loopwright.cache import ensure_entry
from loopwright.checks import validate_integer
from loopwright.codegen.bundle import Bundle, generate
from loopwright.design.specification import Design
from loopwright.errors import DesignError, ToolError
from loopwright.files import FIRMWARE_DIRECTORY, get_cache_directory, write_file_atomically
from loopwright.processes import run_process
from loopwright.toolchain import chip_acados, tools
from loopwright.toolchain.acados import cmake_options
from loopwright.toolchain.image import Image, measure_image

_SIZES_FILE = "sizes.json"
_ERROR_LINE_COUNT = 30
# The result of a build must depend on its cache key alone.
_IGNORED_VARIABLES = ("CFLAGS", "LDFLAGS", "CMAKE_")


def ensure_bundle(source: Design | Bundle) -> Bundle:
    """Return the generated C of a design. A bundle is returned unchanged."""
    if isinstance(source, Design):
        return generate(source)
    if not hasattr(source, "files"):
        raise DesignError(f"source must be an lw.Design or the result of lw.generate, got {type(source).__name__}.")
    return source


def build(
    source: Design | Bundle,
    board: str | Path | Board | None = None,
    *,
    standalone: bool = False,
    baud: int = DEFAULT_BAUD,
    acados: str | Path | None = None,
) -> Image:
    """Compile and link a design's firmware for a board, unless the cache already has it.

    Parameters
    ----------
    source
        A design, or the result of `generate`.
    board
        A board's name, the path of its description, "host" or "sil". By default the design's, or else "stm32f405".
    standalone
        Whether the image drives a real motor instead of a simulated plant.
    baud
        The baud rate of the serial link [bit/s], from 9600 to 1000000.
    acados
        The installation directory of an acados built for the chip. By default LOOPWRIGHT_CHIP_ACADOS.

    Returns
    -------
    Image
        The paths `elf` and `bin`, and for a chip `flash_bytes`, `ram_bytes`, `stack_bytes` and `heap_bytes`.

    Raises
    ------
    LoopwrightError
        If the compiler is missing or fails, or the firmware does not fit the board.

    Examples
    --------
    >>> design = lw.Design(lw.PID(lw.plants.dc_motor(), dt=0.01, track="speed", kp=2))
    >>> image = lw.build(design, "stm32f405")  # doctest: +SKIP
    >>> image.ram_bytes < image.board.ram_bytes  # doctest: +SKIP
    True
    """
    design = source if isinstance(source, Design) else ensure_bundle(source).design
    board = find_board((design.board or DEFAULT_BOARD) if board is None else board)
    if standalone:
        design.check_for_hardware(standalone=True)
    baud = validate_integer(baud, "baud", 1_000_000, minimum=9600)
    uses_acados = design.controller.backend == "acados"
    libraries = chip_acados.find_libraries(board, acados) if uses_acados and board.is_chip else []
    compiler_path = tools.require_tool(tools.ARM_COMPILER if board.is_chip else tools.HOST_COMPILER)
    compiler_identity = _identify_compiler(tools.NEWLIB if board.is_chip else tools.HOST_COMPILER, compiler_path)
    # A new compiler's warnings should fail the project's tests, but not a user's build. acados' C has warnings.
    is_strict = bool(os.environ.get("LOOPWRIGHT_STRICT")) and not uses_acados
    options = [
        f"-DLW_BOARD={board.path}",
        f"-DCMAKE_C_COMPILER={compiler_path}",
        f"-DLW_STRICT={is_strict}",
        f"-DLW_STANDALONE={bool(standalone)}",
        f"-DLW_BAUD={baud}",
    ]
    bundle = ensure_bundle(source)
    if libraries:
        options.append(f"-DACADOS_INSTALL_DIR={libraries[0].parents[1]}")
    elif uses_acados:
        options += cmake_options()
    user_sources = [] if board in BOARDS.values() else [board.path, *sorted(board.path.parent.glob("*.[ch]"))]
    key = _compute_cache_key(bundle, [compiler_identity, *options], [*libraries, *user_sources])
    directory = get_cache_directory() / "firmware" / f"{bundle.name}-{board.name}-{key}"
    ensure_entry(directory, partial(_compile_firmware, bundle, board, options))
    return Image(board, directory, **json.loads((directory / _SIZES_FILE).read_text()))


@cache
def _identify_compiler(tool: tools.Tool, _path: str) -> str:
    """`_path` is only a part of the memoisation key, since PATH can change."""
    return tools.identify_compiler(tool)


def _compute_cache_key(bundle: Bundle, options: list[str], external_paths: list[Path]) -> str:
    external_hashes = [hashlib.sha256(path.read_bytes()).hexdigest() for path in external_paths]
    content = json.dumps([_hash_build_inputs(), options, external_hashes, _hash_files(tuple(bundle.files.items()))])
    return hashlib.sha256(content.encode()).hexdigest()[:20]


@lru_cache(maxsize=16)
def _hash_files(files: tuple[tuple[str, str], ...]) -> str:
    """Python caches a string's hash, so a repeated lookup does not read the texts."""
    return hashlib.sha256(json.dumps(sorted(files)).encode()).hexdigest()


@cache
def _hash_build_inputs() -> str:
    """Hash everything besides the bundle and the compiler that determines an image and its sizes."""
    paths = [FIRMWARE_DIRECTORY / "CMakeLists.txt"]
    paths += [path for name in ("app", "boards", "drivers") for path in (FIRMWARE_DIRECTORY / name).rglob("*")]
    paths += [Path(__file__).with_name(name) for name in ("builder.py", "chip_acados.py", "image.py", "stack.py")]
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sorted(paths) if path.is_file())).hexdigest()


def _compile_firmware(bundle: Bundle, board: Board, options: list[str], directory: Path) -> list[Path]:
    """Build in a temporary tree, copy the products and their sizes to `directory`, and return their paths."""
    with tempfile.TemporaryDirectory(prefix="loopwright-") as scratch_directory:
        design_directory = Path(scratch_directory) / "design"
        bundle.write(design_directory)

        def run_cmake(tree_name: str, *extra_options: str) -> Path:
            tree = Path(scratch_directory) / tree_name
            ninja_path = str(Path(ninja.BIN_DIR) / "ninja")
            setup = [
                str(Path(cmake.CMAKE_BIN_DIR) / "cmake"),
                "-S",
                str(FIRMWARE_DIRECTORY),
                "-B",
                str(tree),
                "-G",
                "Ninja",
            ]
            setup += [f"-DCMAKE_MAKE_PROGRAM={ninja_path}", f"-DLW_DESIGN={design_directory}", "-DLW_LINK_OVERSIZE=ON"]
            for command in ([*setup, *options, *extra_options], [ninja_path, "--quiet", "-C", str(tree)]):
                _run_build_command(command, f"Building {bundle.name!r} for {board.name!r}", directory / "build.log")
            return tree

        heap_bytes = stack_bytes = 0
        if board.is_chip and bundle.design.controller.backend == "acados":
            profiler_tree = run_cmake("profiler", *chip_acados.create_profiler_options(bundle.name))
            heap_bytes, stack_bytes = chip_acados.measure_memory(board, profiler_tree / "firmware.elf")
        image = Image(board, run_cmake("build", f"-DLW_HEAP_BYTES={heap_bytes}"))
        sizes = measure_image(image, _find_objdump(image.directory), heap_bytes, stack_bytes) if board.is_chip else {}
        paths = [
            write_file_atomically(directory / product.name, product.read_bytes(), mode=product.stat().st_mode)
            for product in filter(None, (image.elf, image.bin))
        ]
    return [*paths, write_file_atomically(directory / _SIZES_FILE, json.dumps(sizes))]


def _find_objdump(tree: Path) -> str:
    """Return the objdump that CMake selected for the compiler."""
    return (tree / "CMakeCache.txt").read_text().partition("\nCMAKE_OBJDUMP:FILEPATH=")[2].partition("\n")[0]


def _run_build_command(command: list[str], description: str, log_path: Path) -> None:
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_IGNORED_VARIABLES)}
    process = run_process(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace", env=environment
    )
    if process.returncode != 0:
        write_file_atomically(log_path, process.stdout)
        last_lines = [line[:200] for line in process.stdout.splitlines()[-_ERROR_LINE_COUNT:]]
        raise ToolError("\n".join([f"{description} failed. The full output is in {log_path}; it ends:", *last_lines]))
