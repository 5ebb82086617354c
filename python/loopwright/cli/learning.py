"""The commands that identify a model from logs, and evaluate it."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Context, Option

import loopwright as lw
from loopwright.cli.options import (
    JsonOption,
    OnnxOutputOption,
    ResultsOption,
    split_names,
    validate_onnx_path,
)
from loopwright.cli.output import INTERRUPTED_EXIT_CODE, RUNS_DIRECTORY, create_numbered_directory, train_and_save
from loopwright.errors import DataError
from loopwright.files import check_writable

if TYPE_CHECKING:
    from loopwright.logs.log import Log

WarmupOption = Annotated[int, Option(min=0, help="Samples of a test log that set the state and are not scored.")]
SampleTimeOption = Annotated[float | None, Option(help="The sample time in seconds, for logs without a time column.")]
TimeColumnOption = Annotated[
    str | None, Option("--time", metavar="COLUMN", help="The time column.  [default: detected]")
]
SheetOption = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook that has several tables.")]
MendOption = Annotated[
    bool, Option("--mend", help="Interpolate or drop the blank and unreadable cells of the columns in use.")
]


def _create_log_reader(
    columns: list[str], time: str | None, dt: float | None, sheet: str | None, should_repair: bool
) -> "Callable[[Path], Log]":
    def read_log(path: Path) -> "Log":
        log = lw.read_log(path, time=time, dt=dt, sheet=sheet, columns=columns)
        return log.mend(*columns) if should_repair else log

    return read_log


def fit_model(
    context: Context,
    logs: Annotated[list[Path], Argument(metavar="LOG...", help="CSV, spreadsheet, MATLAB or ULog files.")],
    inputs: Annotated[str, Option(metavar="A,B", help="The columns that drive the plant.")],
    outputs: Annotated[str, Option(metavar="Y,Z", help="The columns to predict.")],
    output: OnnxOutputOption,
    test: Annotated[
        list[Path] | None, Option(metavar="LOG", help="A log for a free-run simulation test; repeatable.")
    ] = None,
    warmup: WarmupOption = 50,
    seed: Annotated[int, Option(min=0, help="The same seed gives the same model.")] = 0,
    structure: Annotated[
        str, Option(help="neural, linear, next_state, difference, window, rnn, gru or rbf.")
    ] = "neural",
    integrates: Annotated[
        list[str] | None, Option(metavar="POSITION=VELOCITY", help="An output that integrates another; repeatable.")
    ] = None,
    hidden_states: Annotated[int | None, Option(help="States beyond the outputs.  [default: chosen]")] = None,
    width: Annotated[int | None, Option(help="Units in the network.  [default: chosen]")] = None,
    layers: Annotated[str | None, Option(metavar="32,32", help="The widths of a deep network.")] = None,
    lags: Annotated[
        int | None, Option(help="Past samples in the input of a window (NARX) network.  [default: chosen]")
    ] = None,
    horizon: Annotated[
        int | None, Option(help="The longest simulation in training, in samples.  [default: chosen]")
    ] = None,
    delay: Annotated[float | None, Option(help="The inputs' dead time in seconds.  [default: chosen]")] = None,
    time_column: TimeColumnOption = None,
    dt: SampleTimeOption = None,
    sheet: SheetOption = None,
    should_repair: MendOption = False,
    as_json: JsonOption = False,
) -> None:
    """Learn a model from logs, and save it as ONNX.

    Ctrl-C keeps the best model so far.
    """
    start_time = time.monotonic()
    validate_onnx_path(output)
    integrator_pairs = [entry.partition("=") for entry in integrates or []]
    if not all(position and velocity for position, _, velocity in integrator_pairs):
        raise DataError("--integrates must have the form POSITION=VELOCITY, such as angle=speed.")
    if layers is not None and not all(units.isdecimal() for units in split_names(layers)):
        raise DataError(f"--layers must be a list of integers, such as 32,32, got {layers!r}.")
    input_names = split_names(inputs)
    output_names = split_names(outputs)
    # An invalid test log or output path must fail before the training.
    check_writable(output)
    read_log = _create_log_reader(input_names + output_names, time_column, dt, sheet, should_repair)
    test_logs = [read_log(path) for path in test or []]
    for log in test_logs:
        if len(log) <= warmup:
            raise DataError(f"{log.source} has no samples left to score after {warmup}. Shorten --warmup.")
        for name in input_names + output_names:
            log[name]  # Raises DataError if the column is missing or invalid.
    train = partial(
        lw.fit,
        [read_log(path) for path in logs],
        inputs=input_names,
        outputs=output_names,
        structure=structure,
        integrates={position.strip(): velocity.strip() for position, _, velocity in integrator_pairs},
        hidden_states=hidden_states,
        width=width,
        layers=None if layers is None else [int(units) for units in split_names(layers)],
        lags=lags,
        delay=delay,
        training=lw.Training(horizon=horizon),
        seed=seed,
    )
    model, output, is_interrupted = train_and_save(train, output)
    scores = [model.score(log, warmup=warmup) for log in test_logs]
    lines = [
        f"RMS error in a free run on {log.source}: {model.format_values(score)}"
        for log, score in zip(test_logs, scores, strict=True)
    ]
    fields = {
        "model": output,
        "validation_rmse": list(model.validation_rmse.values()),
        "test_rmse": [list(score.values()) for score in scores],
        "seconds": time.monotonic() - start_time,
        "interrupted": is_interrupted,
    }
    summary = f"Wrote {output} in {fields['seconds']:.0f} s. `loopwright assess` gives a report on it."
    context.obj.print_result(fields, "\n".join([repr(model), *lines, summary]))
    raise typer.Exit(INTERRUPTED_EXIT_CODE if is_interrupted else 0)


def assess_model(
    context: Context,
    model: Annotated[Path, Argument(metavar="MODEL", help="An ONNX file from `fit`.")],
    logs: Annotated[list[Path], Argument(metavar="LOG...", help="Test logs, preferably not used in training.")],
    warmup: WarmupOption = 50,
    time_column: TimeColumnOption = None,
    dt: SampleTimeOption = None,
    sheet: SheetOption = None,
    should_repair: MendOption = False,
    output: ResultsOption = RUNS_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Report on the accuracy of a learned model.

    The report has its errors beside a linear model's, its training range and its cycles on the chip.
    """
    learned_model = lw.load_model(model)
    columns = [signal.name for signal in (*learned_model.inputs, *learned_model.measured)]
    read_log = _create_log_reader(columns, time_column, dt, sheet, should_repair)
    assessment = lw.assess(learned_model, [read_log(path) for path in logs], warmup=warmup)
    report = assessment.report(create_numbered_directory(output, model.stem) / "report.html")
    tables = {
        "errors": assessment.errors.to_dict("index"),
        "ranges": assessment.ranges.to_dict("index"),
        "chip": assessment.chip,
    }
    context.obj.print_result(tables | {"report": report}, f"{assessment}\nReport: {report}")
