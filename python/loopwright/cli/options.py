"""The arguments and options that several commands share."""

import csv
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from loopwright.boards import DEFAULT_BOARD, Board, find_board
from loopwright.errors import DataError
from loopwright.examples import EXAMPLES

if TYPE_CHECKING:
    from loopwright.design.specification import Design

DesignArgument = Annotated[
    str, Argument(metavar="DESIGN", help=f"A Python file that defines `design`, or one of: {', '.join(EXAMPLES)}.")
]
BackendOption = Annotated[str | None, Option(help="The MPC back end, native or acados.  [default: the design's]")]
AcadosOption = Annotated[
    Path | None,
    Option(metavar="DIRECTORY", help="An acados built for the chip.  [default: LOOPWRIGHT_CHIP_ACADOS]"),
]
BaudOption = Annotated[int, Option(help="The baud rate of the serial link, in bit/s.")]
ResultsOption = Annotated[
    Path, Option("--output", "-o", metavar="DIRECTORY", help="The parent of the new directory for the results.")
]
OnnxOutputOption = Annotated[Path, Option("--output", "-o", metavar="FILE", help="The ONNX file to write.")]
# `run_commands` handles this option, before anything can print.
JsonOption = Annotated[bool, Option("--json", help="Print one JSON object; all other output goes to standard error.")]


def split_names(text: str) -> list[str]:
    """Split an option such as A,B. A name in double quotes may contain a comma."""
    fields = next(csv.reader([text], skipinitialspace=True), [])
    return [field.strip() for field in fields if field.strip()]


def validate_onnx_path(path: Path) -> None:
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise DataError(f"-o must be an ONNX file such as model.onnx, got '{path}'.")


def select_board(design: "Design", name: str | None, acados_directory: Path | None) -> Board:
    """Return the board `name`, or else the default for `design`, with the value of --acados."""
    from loopwright.toolchain.chip_acados import find_acados_directory

    board = find_board(name or design.board or DEFAULT_BOARD)
    if not name and design.controller.backend == "acados":
        if not (acados_directory or find_acados_directory(board)):
            board = find_board("host")
        elif board.core != "cortex-m7":
            board = find_board("mps2-an500")
    return replace(board, acados_directory=acados_directory)
