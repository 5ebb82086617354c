"""Records a log for system identification: the firmware's inputs and measurements."""

from collections.abc import Callable
from contextlib import ExitStack

import numpy as np
import pandas as pd

from loopwright.boards import DEFAULT_BAUD
from loopwright.design.specification import Design
from loopwright.errors import DesignError
from loopwright.files import FilePath, validate_file_suffix
from loopwright.logs.missing_samples import ALLOWS_MISSING_SAMPLES
from loopwright.progress import print_status
from loopwright.results.run import Run
from loopwright.signals import Array
from loopwright.sim.bench.interactive import Bench
from loopwright.sim.bench.log_writer import LogWriter
from loopwright.sim.bench.standalone import StandaloneBench
from loopwright.sim.loop.validation import check_scenario
from loopwright.sim.scenario.specification import Scenario

_TIME_LABEL = "time [s]"


def record(
    design: Design,
    scenario: Scenario,
    on: str = "sil",
    port: FilePath | None = None,
    baud: int = DEFAULT_BAUD,
    *,
    standalone: bool = False,
    save: FilePath | None = None,
) -> pd.DataFrame:
    """Run an excitation experiment through the firmware, and log its inputs and measurements for identification.

    Parameters
    ----------
    design : Design
        Typically an `OpenLoop` controller, whose references are the inputs.
    scenario : Scenario
        The plant and the excitation.
    on, port, baud
        As in `simulate`.
    standalone : bool
        If true, a standalone image drives a real motor with the scenario's references, for its duration.
    save : str or Path, optional
        A new CSV file, to which each step is written as it completes.

    Returns
    -------
    pandas.DataFrame
        The time in seconds, the inputs and the measurements, with units in the headers. A missing sample is NaN.
        Steps that a standalone image did not report are omitted.

    Examples
    --------
    >>> motor = lw.plants.dc_motor()
    >>> design = lw.Design(lw.OpenLoop(motor, dt=0.02, bounds={"voltage": (-10, 10)}))
    >>> log = lw.record(design, lw.Scenario(motor, duration=4, reference={"voltage": lw.prbs(8, hold=0.1)}))
    """
    path = None if save is None else validate_file_suffix(save, "csv")
    check_scenario(scenario)
    bench = (
        StandaloneBench(design, on, port, baud, duration=scenario.duration, reference=scenario.reference)
        if standalone
        else Bench(design, scenario, on, port, baud)
    )
    allows_missing = not standalone and bool(
        scenario.sample_time or scenario.dropout or scenario.faults or design.camera
    )
    with ExitStack() as stack:
        writer = stack.enter_context(LogWriter(path, allows_missing)) if path else None
        try:
            with bench:
                if writer:
                    bench.on_step = _create_step_observer(bench.get_buffers(), writer, standalone)
                if standalone:
                    bench.arm()
                bench.advance()
        except BaseException:
            if writer and writer.row_count:
                print_status(f"The first {writer.row_count:,} steps are saved in {save}.")
            raise
    run = bench.run
    if run.first_fault:
        hint = f"{save} has the log." if save is not None else "Give save= to keep such a log."
        raise DesignError(
            f"The supervisor tripped {run.first_fault}, and ended the excitation. Reduce its amplitude. {hint}"
        )
    log = pd.DataFrame({_TIME_LABEL: run.time} | _get_columns(run))
    if standalone:
        log = log[np.isfinite(run.timing["busy"])]
    log.attrs[ALLOWS_MISSING_SAMPLES] = allows_missing
    return log


def _get_columns(run: Run) -> dict[str, Array]:
    return {run.get_signal(name).label: values for name, values in (run.inputs | run.measurements).items()}


def _create_step_observer(buffers: Run, writer: LogWriter, standalone: bool) -> Callable[[int], None]:
    """Write the header, and return the function that writes one step of `buffers`."""
    columns = _get_columns(buffers)
    writer.write_header([_TIME_LABEL, *columns])

    def write_step(step: int) -> None:
        if not standalone or np.isfinite(buffers.timing["busy"][step]):
            writer.write_row([round(step * buffers.dt, 12), *(values.item(step) for values in columns.values())])

    return write_step
