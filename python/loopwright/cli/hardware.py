"""The commands that generate, build and flash firmware."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Context, Option

import loopwright as lw
from loopwright import design_file
from loopwright.boards import DEFAULT_BAUD, DEFAULT_BOARD
from loopwright.cli.options import (
    AcadosOption,
    BackendOption,
    BaudOption,
    DesignArgument,
    JsonOption,
    select_board,
)
from loopwright.files import write_files_atomically
from loopwright.toolchain.tools import describe_arm_compiler

StandaloneOption = Annotated[bool, Option("--standalone", help="Read and drive a real motor, not a simulated plant.")]


def generate_library(
    context: Context,
    source: DesignArgument,
    backend: BackendOption = None,
    output: Annotated[Path | None, Option("--output", "-o", help="The directory.  [default: c_generated/NAME]")] = None,
    crazyflie: Annotated[bool, Option("--crazyflie", help="Add a Crazyflie's out-of-tree controller.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Write the design as a self-contained C library."""
    design = design_file.load_design_file(source).get_design(backend)
    directory = output or Path("c_generated") / design.name
    crazyflie_app = lw.export_crazyflie(design, directory) if crazyflie else None
    bundle = crazyflie_app.bundle if crazyflie_app else lw.generate(design)
    directory = crazyflie_app.directory if crazyflie_app else bundle.write(directory)
    fields = {"directory": directory, "hash": f"{bundle.hash:016x}", "files": list(bundle.files)}
    text = f"Wrote {len(bundle.files)} files. Start at {directory / bundle.name}_controller.h."
    context.obj.print_result(fields, repr(crazyflie_app) if crazyflie_app else text)


def build_firmware(
    context: Context,
    source: DesignArgument,
    board: Annotated[
        str | None,
        Option(help=f"A board's name or description file, or host.  [default: the design's, or {DEFAULT_BOARD}]"),
    ] = None,
    backend: BackendOption = None,
    output: Annotated[Path, Option("--output", "-o", help="The directory for the image.")] = Path("build"),
    standalone: StandaloneOption = False,
    baud: BaudOption = DEFAULT_BAUD,
    acados: AcadosOption = None,
    as_json: JsonOption = False,
) -> None:
    """Build the firmware, and check its flash, RAM and deadline."""
    design = design_file.load_design_file(source).get_design(backend)
    image = lw.build(design, select_board(design, board, acados), standalone=standalone, baud=baud)
    stem = f"{design.name}-{image.board.name}{'-standalone' if standalone else ''}"
    cached_paths = {kind: path for kind, path in (("elf", image.elf), ("bin", image.bin)) if path is not None}
    output_paths = {kind: output / f"{stem}{path.suffix}" for kind, path in cached_paths.items()}
    contents = {output_paths[kind]: path.read_bytes() for kind, path in cached_paths.items()}
    write_files_atomically(contents, mode=image.elf.stat().st_mode)
    lines = [f"Wrote {' and '.join(map(str, output_paths.values()))} ({image.board.title})."]
    deadline = None
    if image.board.is_chip:
        deadline = lw.check_deadline(design, image.board.path)
        heap_text = f" and {image.heap_bytes:,} heap" if image.heap_bytes else ""
        lines += [
            f"  flash  {image.flash_bytes:,} of {image.board.flash_bytes:,} bytes",
            f"  RAM    {image.ram_bytes:,} of {image.board.ram_bytes:,} bytes, {image.stack_bytes:,} of them stack"
            f"{heap_text} ({describe_arm_compiler()})",
        ]
    if deadline is not None:
        lines.append(f"  time   {deadline}")
    fields = {
        "board": image.board.name,
        "bin": output_paths.get("bin"),
        "elf": output_paths["elf"],
        "flash_bytes": image.flash_bytes,
        "ram_bytes": image.ram_bytes,
        "stack_bytes": image.stack_bytes,
        "heap_bytes": image.heap_bytes,
        "keeps_time": deadline.keeps_time if deadline is not None else None,
        "max_cycles": deadline.max_cycles if deadline is not None else None,
        "period_cycles": deadline.period_cycles if deadline is not None else None,
    }
    context.obj.print_result(fields, "\n".join(lines))


def flash_firmware(
    context: Context,
    source: DesignArgument,
    board: Annotated[str | None, Option(help="The board that is connected.  [default: the design's]")] = None,
    tool: Annotated[
        str | None, Option(help="pyocd, openocd or dfu-util.  [default: the first that finds a probe]")
    ] = None,
    probe: Annotated[str | None, Option(help="The probe's serial number, if there are several.")] = None,
    backups: Annotated[Path, Option(help="The directory for the backup of the flash.")] = Path("backups"),
    overwrite: Annotated[bool, Option("--overwrite", help="Replace other firmware without asking.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the commands, and do not access the chip.")] = False,
    standalone: StandaloneOption = False,
    baud: BaudOption = DEFAULT_BAUD,
    backend: BackendOption = None,
    acados: AcadosOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the firmware to a board.

    Builds the image, saves a backup of the flash, then writes, verifies and starts the firmware.
    """
    from loopwright import toolchain

    def confirm_overwrite(warning: str) -> bool:
        return overwrite or (sys.stdin.isatty() and typer.confirm(f"{warning} Replace it?", err=True))

    design = design_file.load_design_file(source).get_design(backend)
    flash_result = toolchain.flash(
        design,
        board,
        tool=tool,
        probe=probe,
        backups=backups,
        overwrite=confirm_overwrite,
        dry_run=dry_run,
        standalone=standalone,
        baud=baud,
        acados=acados,
    )
    text = f"Wrote, verified and started {design.name}."
    if flash_result.backup:
        text += f" The old flash is in {flash_result.backup}."
    if dry_run:
        text = "\n  ".join(
            ["After checking the chip, these would save, write, verify and start it:", *flash_result.commands]
        )
    context.obj.print_result(asdict(flash_result) | {"dry_run": dry_run}, text)
