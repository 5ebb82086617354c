"""The public Run: a RunRecord with methods for its metrics, result, files, plots and reports.

The methods import matplotlib and pandas on first use, because a simulation needs neither.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from loopwright.checks import validate_finite
from loopwright.errors import DesignError
from loopwright.files import FilePath
from loopwright.results.checks.evaluation import evaluate_run
from loopwright.results.checks.outcome import Result
from loopwright.results.checks.series import compute_rms
from loopwright.results.files.writer import build_columns, save_run
from loopwright.results.formatting import label_runs
from loopwright.results.metrics.difference import Difference, compare_signals
from loopwright.results.metrics.real_time import compute_real_time_metrics
from loopwright.results.metrics.step_response import StepResponse
from loopwright.results.metrics.step_windows import compute_worst_metric
from loopwright.results.record import RunRecord
from loopwright.results.reports.summary import format_summary
from loopwright.schedules.base import find_first_sample

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class Run(RunRecord):
    """The time series and the result of one closed-loop run, as `simulate`, `replay` and a `Bench` return it.

    Row k of every array holds the state at step k, and the input applied from it. `run["speed"]` is the plant's true
    signal, and `len(run)` the number of steps.

    Attributes
    ----------
    dt : float
        The control period, in seconds.
    signals, inputs, parameters : dict of str to ndarray
        The plant's states and outputs, the controller's commands, and the plant's parameters.
    applied : dict of str to ndarray
        The output of each actuator that has a delay, lag or other imperfection.
    references, measurements, estimates, tunables : dict of str to ndarray
        The controller's signals. A missing sample is NaN, as is an estimate while the controller is inactive.
    timing : dict of str to ndarray
        Each step's latency and lateness in seconds. Empty in lock-step.
    status, mode, fault : ndarray of int
        Each step's `loopwright_hil.Status`, `Mode` and latched `Fault`.
    iterations, ticks : ndarray of int
        Each step's solver iterations, and its execution time in the unit `clock`.
    target, clock : str
        The description of the target, and "nanoseconds", "instructions" or "cycles".
    flash_bytes, ram_bytes : int or None
        The memory use of the image, including the stack, if it was built for a chip.
    stopped : str
        The reason that the run ended early, or empty.

    Examples
    --------
    >>> from loopwright.examples.dc_motor import design, scenario
    >>> run = lw.simulate(design, scenario)
    >>> assert run.result
    >>> rms_error = run.rms_error("speed", start=2)
    """

    @cached_property
    def result(self) -> Result:
        """Pass or fail, with the outcome and the evidence of each check. `assert run.result` prints them."""
        return evaluate_run(self)

    @property
    def real_time(self) -> dict[str, float]:
        """The latency and jitter in seconds, and the counts of losses and overruns. Empty in lock-step."""
        return compute_real_time_metrics(self)

    def rms_error(self, name: str, start: float = 0.0) -> float:
        """Return the root mean square of `error(name)`, from `start` seconds on."""
        start_index = find_first_sample(validate_finite(start, "start", DesignError), self.dt)
        if start_index >= len(self):
            raise DesignError(f"start is {start:g} s, but the run's last step is at {self.time[-1]:g} s.")
        return compute_rms(self.error(name)[int(start_index) :])

    def settling_time(
        self, name: str, band: float = 0.02, *, at: float | None = None, until: float | None = None
    ) -> float:
        """Return the time from a step of the reference until the signal stays within a band around it.

        Parameters
        ----------
        name : str
            A signal that has a reference.
        band : float
            The half-width of the band, as a fraction of the step.
        at : float, optional
            The time of the step, in seconds. By default the result is the worst of all steps.
        until : float, optional
            The end of the response, in seconds. A response also ends at the next step. Once it shows the metric, it
            ends when the next step enters the preview or, without `until`, when a parameter of the plant jumps.

        Returns
        -------
        float
            Seconds; inf if the signal ends outside the band, and NaN if the run is too short to show the metric.
        """
        return compute_worst_metric(self, name, lambda response: response.compute_settling_time(band), at, until)

    def overshoot(self, name: str, *, at: float | None = None, until: float | None = None) -> float:
        """Return the overshoot as a fraction of the step. `at`, `until` and NaN are as in `settling_time`."""
        return compute_worst_metric(self, name, StepResponse.compute_overshoot, at, until)

    def rise_time(self, name: str, *, at: float | None = None, until: float | None = None) -> float:
        """Return the seconds from 10% to 90% of a step, or inf. `at`, `until` and NaN are as in `settling_time`."""
        return compute_worst_metric(self, name, StepResponse.compute_rise_time, at, until)

    def difference(self, other: Run) -> dict[str, Difference]:
        """Return the `worst` difference, its `time` and the `rms` for each signal and input of both runs."""
        return compare_signals(self, other)

    def __repr__(self) -> str:
        return f"{self.result!r}\n{format_summary(self)}"

    def plot(self, path: str | Path | None = None) -> Figure | None:
        """Show the signals and inputs against time, or save them to a PNG, SVG or PDF `path` and return the figure."""
        from loopwright.results.plots.drawing import plot_run

        return plot_run(self, path)

    def report(self, path: str | Path) -> Path:
        """Write a self-contained HTML report, and return its path."""
        return compare([self], path)

    def to_frame(self) -> DataFrame:
        """Return the numeric columns of the CSV file as a pandas DataFrame, under the same headers."""
        from pandas import DataFrame

        return DataFrame(build_columns(self))

    def save(self, path: str | Path) -> Path:
        """Write a CSV file that `Run.load`, `read_log` and spreadsheets read, and return its path."""
        return save_run(self, path)

    @staticmethod
    def load(path: FilePath) -> Run:
        """Read a file that `save` wrote, or the run.csv in a command's output directory."""
        from loopwright.results.files.reader import load_run

        return load_run(path, Run)


def compare(runs: Sequence[Run] | Mapping[str, Run], path: str | Path) -> Path:
    """Write one HTML report of several runs, with each one's difference from the first.

    Parameters
    ----------
    runs : sequence of Run, or mapping of str to Run
        One to eight runs. A mapping's keys are their labels.
    path : str or Path
        The report's file, with the suffix ".html".

    Returns
    -------
    Path
        The file that was written.

    Examples
    --------
    >>> from loopwright.examples.dc_motor import design, scenario
    >>> runs = {f"seed {seed}": lw.simulate(design, scenario.replace(seed=seed)) for seed in (0, 1)}
    >>> path = lw.compare(runs, "seeds.html")  # doctest: +SKIP
    """
    from loopwright.results.reports.page import write_report

    labelled_runs = label_runs(runs)
    return write_report(labelled_runs, [run.result for run in labelled_runs.values()], path)
