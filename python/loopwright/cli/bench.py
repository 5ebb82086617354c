"""The commands that run a closed loop, and those that compare saved runs."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Context, Option

import loopwright as lw
from loopwright import design_file
from loopwright.boards import DEFAULT_BAUD, DEFAULT_BOARD
from loopwright.cli.options import (
    AcadosOption,
    BackendOption,
    BaudOption,
    DesignArgument,
    JsonOption,
    ResultsOption,
    select_board,
)
from loopwright.cli.output import RUNS_DIRECTORY, create_numbered_directory
from loopwright.errors import DesignError
from loopwright.progress import print_status

OnOption = Annotated[
    str | None,
    Option(metavar="BOARD", help=f"A board to emulate, host or sil.  [default: the design's, or {DEFAULT_BOARD}]"),
]
PortOption = Annotated[
    str | None, Option(help="The serial port or pyserial URL of a board that already runs the firmware.")
]
RealTimeOption = Annotated[
    bool, Option("--real-time", help="Run the plant on the wall clock, and the board on its timer.")
]
SetOption = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Hold a reference or tunable at VALUE, in its own unit; repeatable."),
]
DurationOption = Annotated[
    float | None, Option(metavar="SECONDS", help="The run's duration.  [default: the scenario's]")
]
ToleranceOption = Annotated[
    float | None,
    Option(
        min=0, help="Fail if a signal differs by more than this fraction of its range, or the fault, mode or length."
    ),
]
# Without --duration, a live run lasts an hour or this many steps, unless its scenario is longer.
_MAX_LIVE_SECONDS = 3600
_MAX_LIVE_STEPS = 360_000


def run_sil(
    context: Context,
    source: DesignArgument,
    backend: BackendOption = None,
    assignments: SetOption = None,
    duration: DurationOption = None,
    output: ResultsOption = RUNS_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Run the design's C on this computer, against its scenario.

    Exits with 1 if the run's result is a failure.
    """
    from loopwright.cli.runs import override_scenario, run_and_exit

    file = design_file.load_design_file(source)
    design = file.get_design(backend)
    scenario = override_scenario(design, file.get_scenario(), assignments, duration)
    run_and_exit(design, output, partial(lw.simulate, design, scenario), context.obj)


def run_hil(
    context: Context,
    source: DesignArgument,
    on: OnOption = None,
    port: PortOption = None,
    baud: BaudOption = DEFAULT_BAUD,
    real_time: RealTimeOption = False,
    backend: BackendOption = None,
    acados: AcadosOption = None,
    assignments: SetOption = None,
    duration: DurationOption = None,
    output: ResultsOption = RUNS_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Run the firmware over a serial link, against the scenario.

    Exits with 1 if the run's result is a failure.
    """
    from loopwright.cli.runs import override_scenario, run_and_exit

    file = design_file.load_design_file(source)
    design = file.get_design(backend)
    scenario = override_scenario(design, file.get_scenario(), assignments, duration)
    target_options = _select_target(design, on, port, baud, acados)
    start_run = partial(lw.simulate, design, scenario, real_time=real_time, **target_options)
    run_and_exit(design, output, start_run, context.obj)


def run_live(
    context: Context,
    source: DesignArgument,
    on: OnOption = None,
    port: PortOption = None,
    baud: BaudOption = DEFAULT_BAUD,
    real_time: RealTimeOption = False,
    standalone: Annotated[
        bool, Option("--standalone", help="The image drives a real motor; no scenario is used.")
    ] = False,
    backend: BackendOption = None,
    acados: AcadosOption = None,
    assignments: SetOption = None,
    duration: DurationOption = None,
    output: ResultsOption = RUNS_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Watch a run, and set gains and references as it goes.

    Type `list`, NAME, NAME = VALUE, `arm`, `disarm`, `clear` or `quit`. The same commands can be piped in, with
    `wait SECONDS` between them.
    """
    from loopwright.cli.runs import override_scenario, run_and_save
    from loopwright.sim.bench.console import Console, parse_assignment, read_script
    from loopwright.sim.bench.live import run_live_view

    file = design_file.load_design_file(source)
    design = file.get_design(backend)
    is_interactive = sys.stdin.isatty()
    target_options = _select_target(design, on, port, baud, acados)
    max_duration = min(_MAX_LIVE_SECONDS, _MAX_LIVE_STEPS * design.dt)
    # A script is read first, so that a slow pipe cannot stall a board that runs in real time.
    script = [] if is_interactive else read_script(sys.stdin)
    connect: Callable[..., lw.Bench]
    if standalone:
        connect = partial(
            lw.StandaloneBench, design, duration=max_duration if duration is None else duration, **target_options
        )
        # A real motor must stop even if the script does not end with `quit`.
        script.append("quit")
    else:
        if duration is None and is_interactive:
            duration = max(file.get_scenario().duration, max_duration)
        scenario = override_scenario(design, file.get_scenario(), assignments, duration)
        connect = partial(lw.Bench, design, scenario, real_time=real_time, **target_options)

    def start_run(save: Path) -> "lw.Run":
        with connect(save=save) as bench:
            if standalone:
                for name, value in map(parse_assignment, assignments or []):
                    bench.set(name, value)
            if is_interactive:
                run_live_view(bench)
            else:
                for response in Console(bench).execute_script(script):
                    print_status(response)
            if not bench.time:
                bench.advance(design.dt)
        return bench.run

    _, fields, text = run_and_save(design, output, start_run)
    context.obj.print_result(fields, text)


def record_log(
    context: Context,
    source: DesignArgument,
    output: Annotated[Path, Option("--output", "-o", help="The new CSV file.")],
    on: OnOption = None,
    port: PortOption = None,
    baud: BaudOption = DEFAULT_BAUD,
    standalone: Annotated[
        bool, Option("--standalone", help="Arm a real motor, and send it the scenario's references.")
    ] = False,
    duration: DurationOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a scenario, and save a log for `fit`.

    The log has the inputs that the firmware applied and its measurements. To excite a plant, use a design with
    lw.OpenLoop, and lw.prbs, lw.chirp or lw.multisine as the reference.
    """
    from loopwright.cli.runs import override_scenario

    file = design_file.load_design_file(source)
    design = file.get_design(None)
    scenario = override_scenario(design, file.get_scenario(), None, duration)
    target_options = _select_target(design, on, port, baud, None)
    log = lw.record(design, scenario, standalone=standalone, save=output, **target_options)
    text = f"Wrote {len(log):,} rows of {', '.join(log.columns)} to {output}."
    context.obj.print_result({"log": output, "rows": len(log), "columns": list(log.columns)}, text)


def list_settings(
    context: Context, source: DesignArgument, backend: BackendOption = None, as_json: JsonOption = False
) -> None:
    """List the references, weights, gains and limits to set."""
    from loopwright.sim.bench.console import describe_setting
    from loopwright.sim.bench.interactive import collect_settings

    settings = collect_settings(design_file.load_design_file(source).get_design(backend)).values()
    fields = {
        setting.name: {
            "value": setting.nominal,
            "unit": setting.unit,
            "least": setting.least,
            "most": setting.most,
        }
        for setting in settings
    }
    lines = [describe_setting(setting, setting.nominal) for setting in settings]
    context.obj.print_result({"settings": fields}, "\n".join(lines))


def replay_run(
    context: Context,
    source: DesignArgument,
    run_path: Annotated[
        Path, Argument(metavar="RUN", help="A saved run: its run.csv, or the directory that contains it.")
    ],
    on: OnOption = None,
    port: PortOption = None,
    baud: BaudOption = DEFAULT_BAUD,
    backend: BackendOption = None,
    acados: AcadosOption = None,
    tolerance: ToleranceOption = None,
    output: ResultsOption = RUNS_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Replay a saved run's measurements on new firmware.

    Its control inputs are compared with the recorded ones. Exits with 1 on a different fault or mode.
    """
    from loopwright.cli.runs import evaluate_difference, run_and_save

    design = design_file.load_design_file(source).get_design(backend)
    baseline = lw.Run.load(run_path)
    start_run = partial(lw.replay, design, baseline, **_select_target(design, on, port, baud, acados))
    run, result, text = run_and_save(design, output, start_run, baseline=baseline)
    evaluation, lines = evaluate_difference(run, baseline, tolerance)
    context.obj.print_result(result | evaluation, "\n".join([text, "Difference from the recording:", *lines]))
    raise typer.Exit(bool(evaluation["beyond_tolerance"] or evaluation["mismatches"]))


def compare_runs(
    context: Context,
    paths: Annotated[list[Path], Argument(metavar="RUN...", help="One to eight saved runs.")],
    tolerance: ToleranceOption = None,
    output: ResultsOption = RUNS_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Report on saved runs, and how each differs from the first."""
    from loopwright.cli.runs import collect_metrics, evaluate_difference
    from loopwright.results.formatting import MAX_RUN_COUNT
    from loopwright.results.metrics.difference import has_same_period

    if len(paths) > MAX_RUN_COUNT:
        raise DesignError(f"A report takes up to {MAX_RUN_COUNT} runs, got {len(paths)}.")
    runs = [lw.Run.load(path) for path in paths]
    results = [collect_metrics(run) for run in runs]
    lines = [f"{path}:\n{run}\n" for path, run in zip(paths, runs, strict=True)]
    for path, run, result in zip(paths[1:], runs[1:], results[1:], strict=True):
        if tolerance is not None or has_same_period(run, runs[0]):
            evaluation, difference_lines = evaluate_difference(run, runs[0], tolerance)
            result |= evaluation
            lines += [f"Difference of {path} from {paths[0]}:", *difference_lines]
    labels = [f"{number}. {path}" for number, path in enumerate(paths, 1)]
    directory = create_numbered_directory(output, "comparison")
    report = lw.compare(dict(zip(labels, runs, strict=True)), directory / "report.html")
    context.obj.print_result({"runs": results, "report": report}, "\n".join([*lines, f"Report: {report}"]))
    has_difference = any(result.get("beyond_tolerance") or result.get("mismatches") for result in results)
    raise typer.Exit(tolerance is not None and has_difference)


def _select_target(
    design: "lw.Design", on: str | None, port: str | None, baud: int, acados: Path | None
) -> dict[str, Any]:
    """Return the keyword arguments `on`, `port` and `baud` of `lw.simulate`."""
    if port is not None:
        # With a port, "sil" accepts whichever board responds.
        return {"on": on or "sil", "port": port, "baud": baud}
    # Only --acados needs a Board; `lw.simulate` diagnoses an `on` that is a serial port.
    board = select_board(design, on, acados) if acados or not on else on
    return {"on": board, "port": None, "baud": baud}
