"""The command that trains an image network."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

import loopwright as lw
from loopwright.cli.options import (
    JsonOption,
    OnnxOutputOption,
    split_names,
    validate_onnx_path,
)
from loopwright.cli.output import INTERRUPTED_EXIT_CODE, train_and_save
from loopwright.errors import DataError
from loopwright.files import check_writable


def fit_images(
    context: Context,
    directory: Annotated[Path, Argument(metavar="DIRECTORY", help="The directory of the images.")],
    labels: Annotated[Path, Argument(metavar="LABELS", help="A CSV file: a row for each image, with its file name.")],
    output: OnnxOutputOption,
    classes: Annotated[str | None, Option(metavar="COLUMN", help="The column of class labels.")] = None,
    values: Annotated[str, Option(metavar="X,Y", help="The columns of quantities to regress.")] = "",
    angles: Annotated[str, Option(metavar="A,B", help="The columns of angles to regress.")] = "",
    size: Annotated[
        tuple[int, int] | None,
        Option(metavar="ROWS COLUMNS", help="The camera's resolution, in pixels.  [default: at most 32 each]"),
    ] = None,
    bit_depth: Annotated[
        int | None, Option(help="Bits that the camera uses in 16-bit files.  [default: inferred]")
    ] = None,
    steps: Annotated[int | None, Option(help="Batches to train on.  [default: chosen]")] = None,
    seed: Annotated[int, Option(min=0, help="The same seed gives the same network.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """Train a network on labelled images, and save it as ONNX.

    Ctrl-C keeps the best network so far.
    """
    validate_onnx_path(output)
    if not (classes or values or angles):
        raise DataError("Name the columns to learn with --classes, --values or --angles.")
    check_writable(output)
    train = partial(
        lw.fit_pictures,
        directory,
        labels,
        classes=classes,
        values=split_names(values),
        angles=split_names(angles),
        size=size,
        bit_depth=bit_depth,
        steps=steps,
        seed=seed,
    )
    network, output, is_interrupted = train_and_save(train, output)
    outputs = [signal.name for signal in network.outputs]
    fields = {"network": output, "outputs": outputs, "held_out": network.held_out, "interrupted": is_interrupted}
    context.obj.print_result(fields, f"{network!r}\nWrote {output}, with the outputs {', '.join(outputs)}.")
    raise Exit(INTERRUPTED_EXIT_CODE if is_interrupted else 0)
