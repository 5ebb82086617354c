"""The command line behind `./run bench`."""

import pkgutil
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks import studies
from loopwright.cli.options import JsonOption
from loopwright.cli.runner import run_commands
from loopwright.errors import DesignError, suggest_name

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
STUDIES = {module.name.replace("_", "-"): module.name for module in pkgutil.iter_modules(studies.__path__)}


@app.command("mpc")
def run_mpc(
    context: typer.Context,
    problems: Annotated[Path | None, typer.Option(help="A module shaped like benchmarks/problems.py.")] = None,
    only: Annotated[list[str] | None, typer.Option(help="Run just this problem.")] = None,
    backend: Annotated[
        str, typer.Option(help="native, on the emulated Cortex-M4F, or acados, on the host.")
    ] = "native",
    converged: Annotated[bool, typer.Option("--converged", help="Also solve each closed loop with IPOPT.")] = False,
    tuned: Annotated[bool, typer.Option("--tuned", help="Select the solver options with `tune`.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Closed-loop cost, instructions and memory on each MPC problem."""
    from benchmarks import mpc

    _print_metrics(context, mpc.run_problems(problems, only or [], backend, converged, tuned))


@app.command("nets")
def run_nets(context: typer.Context, as_json: JsonOption = False) -> None:
    """Instructions and cycles for one call of a network on the emulated Cortex-M4F."""
    from benchmarks import nets

    _print_metrics(context, nets.run())


@app.command("host")
def run_host(context: typer.Context, as_json: JsonOption = False) -> None:
    """Both back ends side by side on this computer, the speed of SIL, and the time to build."""
    from benchmarks import host

    _print_metrics(context, host.run_benchmark())


@app.command("sizes")
def run_sizes(
    context: typer.Context,
    only: Annotated[list[str] | None, typer.Option(help="Time just this command or function.")] = None,
    as_json: JsonOption = False,
) -> None:
    """CPU seconds of the commands and functions, on a typical input and on one ten times as large."""
    from benchmarks import sizes

    _print_metrics(context, sizes.run_benchmark(only or []))


@app.command("horizon")
def run_horizon(context: typer.Context, as_json: JsonOption = False) -> None:
    """How instructions and RAM grow with the horizon."""
    from benchmarks import growth

    _print_metrics(context, growth.measure_horizons())


@app.command("budget")
def run_budget(
    context: typer.Context,
    board: Annotated[str | None, typer.Option(help="An emulated Cortex-M3, M4 or M7.  [default: a Cortex-M4F]")] = None,
    as_json: JsonOption = False,
) -> None:
    """The worst traced step beside its cycle budget."""
    from benchmarks import growth

    _print_metrics(context, growth.measure_budgets(board))


@app.command("acados-on-chip")
def run_acados_on_chip(context: typer.Context, as_json: JsonOption = False) -> None:
    """Memory and instructions of your own acados on a Cortex-M7; docs/guides/boards.md lists the variables."""
    from benchmarks import acados_on_chip

    _print_metrics(context, acados_on_chip.run_benchmark())


@app.command("plot")
def plot_results(context: typer.Context, results: Path, image_path: Path, as_json: JsonOption = False) -> None:
    """Draw the JSON of `mpc --tuned` beside the peers' instruction counts."""
    from benchmarks import peers

    _print_metrics(context, {"picture": peers.plot_comparison(results, image_path)})


@app.command("study")
def run_study(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help=", ".join(STUDIES))],
    data: Annotated[Path | None, typer.Option(help="The directory of the measured data sets.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Run an end-to-end study, and print its metrics."""
    if name not in STUDIES:
        raise DesignError(f"There is no study {name!r}. {suggest_name(name, STUDIES)}")
    _print_metrics(context, import_module(f"benchmarks.studies.{STUDIES[name]}").run(data))


def _print_metrics(context: typer.Context, metrics: dict[str, Any]) -> None:
    context.obj.print_result(metrics, _format_metrics(metrics))


def _format_metrics(metrics: dict[str, Any], indent: str = "") -> str:
    lines = []
    for key, value in metrics.items():
        if isinstance(value, dict):
            lines.append(f"{indent}{key}:\n{_format_metrics(value, indent + '  ')}")
        else:
            lines.append(f"{indent}{key}: {value:.7g}" if isinstance(value, float) else f"{indent}{key}: {value}")
    return "\n".join(lines)


run_commands(app, "./run bench")
