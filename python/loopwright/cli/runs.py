"""Runs a closed loop for a command, and saves its data however it ends."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import typer

from loopwright.cli.output import Output, create_numbered_directory
from loopwright.design.specification import Design
from loopwright.errors import DesignError, SimulationError, suggest_name
from loopwright.progress import print_status
from loopwright.results.metrics.difference import find_mismatches
from loopwright.results.reports.summary import compute_step_metrics, describe_differences
from loopwright.results.run import Run, compare
from loopwright.signals import get_names
from loopwright.sim.bench.console import parse_assignment
from loopwright.sim.bench.interactive import collect_settings
from loopwright.sim.scenario.specification import Scenario


def override_scenario(
    design: Design, scenario: Scenario, assignments: list[str] | None, duration: float | None
) -> Scenario:
    """Return `scenario` with the options --set and --duration applied."""
    reference = dict[str, Any](scenario.reference)
    tunables = dict[str, Any](scenario.tunables)
    settings = collect_settings(design)
    for name, value in map(parse_assignment, assignments or []):
        if name not in settings:
            raise DesignError(
                f"--set names {name!r}, which is neither a reference nor a tunable. {suggest_name(name, settings)}"
            )
        schedules = tunables if name in get_names(design.tunables) else reference
        schedules[name] = value
    return scenario.replace(
        reference=reference, tunables=tunables, duration=scenario.duration if duration is None else duration
    )


def run_and_save(
    design: Design, parent: Path, start_run: Callable[..., Run], baseline: Run | None = None
) -> tuple[Run, dict[str, Any], str]:
    """Call `start_run(save=path)` and write the report. Return the run, its JSON fields and its text."""
    # Created first, so that an unwritable directory fails before a long run.
    directory = create_numbered_directory(parent, design.name)
    csv_path = directory / "run.csv"
    report_path = directory / "report.html"
    try:
        run = start_run(save=csv_path)
    except (Exception, KeyboardInterrupt) as error:
        partial_run = getattr(error, "run", None)
        if partial_run and csv_path.exists():
            with suppress(OSError):
                partial_run.report(report_path)
            print_status(f"The first {len(partial_run):,} steps are saved in {directory}.")
        else:
            with suppress(OSError):
                directory.rmdir()
        raise
    compare([baseline, run] if baseline else [run], report_path)
    fields = collect_metrics(run) | {"csv": csv_path, "report": report_path}
    return run, fields, f"{run}\nData:   {csv_path}\nReport: {report_path}"


def run_and_exit(design: Design, parent: Path, start_run: Callable[..., Run], output: Output) -> NoReturn:
    """Run, save and report, then exit with 1 if the result is a failure. A plant that diverges has a result too."""

    def run_until_stopped(save: Path) -> Run:
        try:
            return start_run(save=save)
        except SimulationError as error:
            if not hasattr(error, "run") or not save.exists():
                raise
            return error.run

    run, fields, text = run_and_save(design, parent, run_until_stopped)
    if run.stopped and not run.result.passed:
        print_status(f"The first {len(run):,} steps are saved in {fields['csv'].parent}.")
        print_status(f"Error: {run.stopped}")
        fields["error"] = run.stopped
    output.print_result(fields, text)
    raise typer.Exit(0 if run.result.passed else 1)


def evaluate_difference(run: Run, baseline: Run, tolerance: float | None) -> tuple[dict[str, Any], list[str]]:
    """Return the JSON fields and the lines that describe how `run` differs from `baseline`.

    `tolerance` is a fraction of a signal's range: that between its bounds, or else that in `baseline`.
    """
    signal_differences = run.difference(baseline)
    exceeding_names = []
    if tolerance is not None:
        if not signal_differences:
            raise DesignError(
                "The runs have no signal in common, so --tolerance cannot apply. Compare them without it."
            )
        for name, difference in signal_differences.items():
            low, high = baseline.setup.bounds.get(name, (0, np.inf))
            signal_range = high - low if high - low < np.inf else np.ptp(baseline[name])
            if not difference.worst <= tolerance * signal_range:
                exceeding_names.append(name)
    width = max(map(len, signal_differences), default=0)
    lines = []
    for name, description in describe_differences(run, baseline).items():
        suffix = ", beyond the tolerance" if name in exceeding_names else ""
        lines.append(f"  {name:{width}}  {description}{suffix}")
    mismatches = find_mismatches(run, baseline)
    lines += [f"  The {name} differs: {description}." for name, description in mismatches.items()]
    difference_fields = {name: difference._asdict() for name, difference in signal_differences.items()}
    return {"difference": difference_fields, "beyond_tolerance": exceeding_names, "mismatches": mismatches}, lines


def collect_metrics(run: Run) -> dict[str, Any]:
    """Return the JSON fields of a run."""
    responses = {name: compute_step_metrics(run, name) for name in run.setup.commanded if name in run.tracked}
    return {
        "result": run.result.to_dict(),
        "target": run.target,
        "backend": run.setup.backend,
        "steps": len(run),
        "rms_error": {name: run.rms_error(name) for name in run.tracked},
        "step_response": {name: response for name, response in responses.items() if response},
        "beyond_data": {name: float(excess.max()) for name, excess in run.beyond_data.items()},
        "statuses": run.statuses,
        "modes": run.modes,
        "first_fault": run.first_fault and run.first_fault._asdict(),
        "real_time": run.real_time or None,
        "clock": run.clock,
        "mean_ticks": float(run.ticks.mean()),
        "max_ticks": int(run.ticks.max()),
        "flash_bytes": run.flash_bytes,
        "ram_bytes": run.ram_bytes,
    }
