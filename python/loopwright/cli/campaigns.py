"""The command that runs a campaign, or replays one of its runs."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Context, Option

from loopwright import design_file
from loopwright.cli.options import DesignArgument, JsonOption, ResultsOption
from loopwright.cli.output import RUNS_DIRECTORY, Output, create_numbered_directory
from loopwright.errors import DesignError
from loopwright.progress import print_status

_CONNECT_TIMEOUT_SECONDS = 10
_DEFAULT_RUN_COUNT = 100
_CHECKPOINT_NAME = "checkpoint.jsonl"


def run_campaign(
    context: Context,
    source: DesignArgument,
    runs: Annotated[int | None, Option(min=1, help="How many runs to draw.  [default: 100]")] = None,
    workers: Annotated[int | None, Option(min=1, help="Processes to use.  [default: one for each core]")] = None,
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler to use instead.")] = None,
    on: Annotated[str, Option(metavar="BOARD", help="A board to emulate, host or sil.")] = "sil",
    max_failures: Annotated[int | None, Option(min=0, help="Fail if more runs than this fail.")] = None,
    replay: Annotated[int | None, Option(min=0, metavar="NUMBER", help="Simulate only this run, and save it.")] = None,
    resume: Annotated[Path | None, Option(metavar="DIRECTORY", help="Continue the campaign saved there.")] = None,
    output: ResultsOption = RUNS_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Run a Monte Carlo campaign over sampled plants.

    It runs the file's `campaign`, and reports the statistics of its metrics, and its failures.
    """
    from loopwright.campaigns.checkpoint import read_run_count
    from loopwright.campaigns.workers import validate_counts

    saved_run_count = read_run_count(resume / _CHECKPOINT_NAME) if resume else None
    run_count = runs or saved_run_count or _DEFAULT_RUN_COUNT
    # Validate before loading the design file, which may train a network.
    validate_counts(run_count, workers)
    campaign = design_file.load_design_file(source).get_campaign()
    if replay is not None:
        _replay_run(context.obj, campaign, replay, on, output)
        return
    # Create the directory first, so that a long campaign cannot fail for lack of it.
    output_directory = resume or create_numbered_directory(output, f"{campaign.design.name}-campaign")
    try:
        with _connect_cluster(cluster) as client:
            checkpoint = output_directory / _CHECKPOINT_NAME
            results = campaign.run(run_count, workers=workers, client=client, on=on, checkpoint=checkpoint)
    except (Exception, KeyboardInterrupt) as error:
        partial_results = getattr(error, "results", None)
        if partial_results and isinstance(error, KeyboardInterrupt):
            _save_and_print(context.obj, partial_results, output_directory)
        else:
            _save_after_error(partial_results, output_directory, getattr(error, "__notes__", []))
        raise
    _save_and_print(context.obj, results, output_directory)
    raise typer.Exit(max_failures is not None and results.failed > max_failures)


def _replay_run(output: Output, campaign: Any, number: int, on: str, parent_directory: Path) -> None:
    from loopwright.campaigns.draws import tabulate_draws
    from loopwright.cli.runs import run_and_save

    _, fields, message = run_and_save(campaign.design, parent_directory, partial(campaign.replay, number, on=on))
    case = campaign.case(number)
    output.print_result(fields | {"drawn": tabulate_draws(case)}, f"Run {number}: {case}.\n{message}")


def _save_and_print(output: Output, results: Any, output_directory: Path) -> None:
    csv_path = results.save(output_directory / "runs.csv")
    report_path = results.report(output_directory / "report.html")
    fields = {
        "runs": len(results),
        "failed": results.failed,
        "causes": dict(results.causes),
        "failure_bound": results.failure_bound,
        "spread": results.spread.to_dict("index"),
        "worst": results.worst(),
        "csv": csv_path,
        "report": report_path,
    }
    message = f"{results}\nAdd --replay {results.worst()} to see it.\nData:   {csv_path}\nReport: {report_path}"
    if results.stopped:
        message += f"\nAdd --resume {output_directory} to continue."
    output.print_result(fields, message)


def _save_after_error(results: Any, output_directory: Path, notes: list[str]) -> None:
    for note in notes:
        print_status(note)
    with suppress(OSError):
        if results:
            print_status(f"The first {len(results):,} runs are saved in {results.save(output_directory / 'runs.csv')}.")
        else:
            output_directory.rmdir()


@contextmanager
def _connect_cluster(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise DesignError('--cluster needs Dask. Install it with: pip install ".[dask]"') from None
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise DesignError(f"No Dask scheduler responds at {address} ({error}). Give one as tcp://HOST:PORT.") from None
    with client:
        yield client
