"""Runs a campaign: restores its checkpoint, distributes the remaining runs and collects their outcomes."""

from contextlib import closing
from typing import Any

from loopwright.campaigns.checkpoint import open_checkpoint
from loopwright.campaigns.results import Results
from loopwright.campaigns.specification import CampaignSpecification
from loopwright.campaigns.workers import evaluate_runs, validate_client, validate_counts
from loopwright.files import FilePath
from loopwright.interrupts import dismiss_interrupt, interruptible
from loopwright.progress import Progress, print_status, suppress_progress


class Campaign(CampaignSpecification):
    """A Monte Carlo simulation of one design over randomly drawn scenarios. Every run has different noise.

    Parameters
    ----------
    design : Design
        The design to test.
    scenario : Scenario or callable
        A function from the drawn case to a scenario; or one scenario, whose plant parameters and initial states
        `vary` then names.
    vary : mapping, optional
        For each name, a uniform range ``(low, high)``, a list of choices or a `scipy.stats` distribution.
    measure : mapping, optional
        Metrics, as ``{name: function of a Run}``, where larger is worse. The default is the mean tracking cost and
        the RMS error of each tracked signal.
    fails : mapping, optional
        Failure rules, as ``{cause: predicate of a Run}``. A run also fails if its `result` does. A rule replaces the
        check of the same name, such as "tracking" or "supervisor tripped".
    seed : int
        With a run's number and a value's name, it determines each draw.

    Examples
    --------
    >>> motor = lw.plants.dc_motor()
    >>> design = lw.Design(lw.PID(motor, dt=0.01, track="speed", kp=5, ki=20))
    >>> scenario = lw.Scenario(motor, duration=3, reference={"speed": 1})
    >>> results = lw.Campaign(design, scenario, vary={"load": (0, 0.1)}).run(4, workers=1)
    >>> len(results)
    4
    """

    @interruptible
    def run(
        self,
        runs: int,
        *,
        workers: int | None = None,
        client: Any = None,
        on: str = "sil",
        progress: bool = True,
        checkpoint: FilePath | None = None,
    ) -> Results:
        """Simulate runs 0 to `runs` - 1.

        Ctrl-C ends the campaign early, and the results so far are returned. After an error they are the exception's
        `results`, as they are after Ctrl-C within a design file, which stops the command that loads it.

        Parameters
        ----------
        runs : int
            The number of runs.
        workers : int, optional
            The number of processes. The default is one for each core.
        client : distributed.Client, optional
            A Dask cluster to use instead of `workers`.
        on : str
            The target: "sil", "host" or a board to emulate.
        progress : bool
            Whether to show progress on standard error.
        checkpoint : path, optional
            A file to which each outcome is appended. The campaign resumes after the runs that it already holds.

        Returns
        -------
        Results
            The metrics and failures of the runs.
        """
        run_count, worker_count = validate_counts(runs, workers)
        validate_client(client, worker_count)
        results = Results(self, on)
        try:
            with suppress_progress(not progress):
                self._collect_outcomes(results, run_count, worker_count, client, checkpoint)
        except KeyboardInterrupt as interrupt:
            if not results:
                raise
            results.stopped = f"Interrupted after {len(results):,} of {run_count:,} runs."
            print_status(results.stopped)
            if not dismiss_interrupt():
                vars(interrupt)["results"] = results
                raise
        except Exception as error:
            results.stopped = str(error)
            vars(error)["results"] = results
            raise
        return results

    def _collect_outcomes(
        self, results: Results, run_count: int, worker_count: int | None, client: Any, checkpoint: FilePath | None
    ) -> None:
        # Run 0 is simulated in this process: it shows errors immediately, builds the firmware once for all workers,
        # and identifies the plant in the checkpoint.
        first_outcome, first_run = self.evaluate_run(0, results.on)
        functions = {"scenario": self._scenario, "measure": self._metric_functions, "fails": self._failure_rules}
        with open_checkpoint(checkpoint, results, run_count, first_run, functions) as add_outcome:
            if not results:
                add_outcome(first_outcome)
            numbers = range(len(results), run_count)
            outcomes = evaluate_runs(self, numbers, results.on, first_outcome.step_count, worker_count, client)
            with Progress("Campaign", len(numbers), "run") as progress, closing(outcomes):
                for completed_count, outcome in enumerate(outcomes, 1):
                    add_outcome(outcome)
                    progress.show(completed_count)
