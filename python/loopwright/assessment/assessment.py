"""A learned model's errors on logs, beside those of the best linear model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from loopwright.assessment.chip import describe_chip_cost
from loopwright.assessment.trial import Trial, run_trial
from loopwright.checks import validate_integer
from loopwright.errors import DataError
from loopwright.files import validate_file_suffix, write_file_atomically
from loopwright.identification.learned import DEFAULT_WARMUP, LearnedModel
from loopwright.logs.sources import LogLike, ensure_log
from loopwright.signals import get_names

MAX_LOGS = 16


@dataclass(frozen=True, repr=False)
class Assessment:
    """The validation of a learned model. `chip` is its estimated cost on a microcontroller, as text."""

    model: LearnedModel
    trials: list[Trial]
    chip: dict[str, str]

    @property
    def errors(self) -> pd.DataFrame:
        """The RMS errors of a free run and at the shortest and longest horizon, in each output's unit."""
        rows = {}
        for trial in self.trials:
            prefix = f"{trial.source}: " if len(self.trials) > 1 else ""
            for signal in self.model.measured:
                row = {f"free run, {label}": rmse[signal.name] for label, rmse in trial.free_run_rmse.items()}
                for horizon in (1, len(trial.horizon_rmse["model"][signal.name])):
                    for label, rmse in trial.horizon_rmse.items():
                        row[f"{horizon} ahead, {label}"] = rmse[signal.name][horizon - 1]
                rows[prefix + signal.label] = row
        return pd.DataFrame.from_dict(rows, orient="index")

    @property
    def ranges(self) -> pd.DataFrame:
        """Each signal's range in training and in the assessed logs."""
        rows = {}
        for name, (low, high) in self.model.covered.items():
            values = np.concatenate([trial.logged[name] for trial in self.trials])
            rows[self.model.signals[name].label] = {
                "trained from": low,
                "trained to": high,
                "assessed from": values.min(),
                "assessed to": values.max(),
                "% outside": 100 * np.mean((values < low) | (values > high)),
            }
        return pd.DataFrame.from_dict(rows, orient="index")

    def __repr__(self) -> str:
        errors, ranges = (table.to_string(float_format="{:.4g}".format) for table in (self.errors, self.ranges))
        costs = "\n".join(f"{label}: {text}" for label, text in self.chip.items())
        return f"RMS errors of {self.model.name!r}\n{errors}\n\n{ranges}\n\n{costs}"

    def report(self, path: str | Path) -> Path:
        """Write a self-contained HTML report."""
        # These import Matplotlib.
        from loopwright.assessment.plots import draw_trials
        from loopwright.results.reports.page import render_template

        page = render_template(
            "model.html.jinja",
            title=self.model.name,
            assessment=self,
            tables={"RMS errors": self.errors, "Range of the data": self.ranges},
            plots=draw_trials(self.trials, self.model.measured),
        )
        return write_file_atomically(validate_file_suffix(path, "html"), page)


def assess(
    model: LearnedModel, logs: LogLike | Sequence[LogLike], *, warmup: int = DEFAULT_WARMUP, dt: float | None = None
) -> Assessment:
    """Validate a learned model on logs, and compare it with the best linear model.

    Parameters
    ----------
    model : LearnedModel
        A model from `fit` or `load_model`.
    logs : log or sequence of logs
        Up to 16 logs, preferably ones that the model was not trained on.
    warmup : int
        The number of samples that set a run's initial state.
    dt : float, optional
        The sample time of logs without a time column, in s.

    Returns
    -------
    Assessment
        The tables `errors` and `ranges`, the estimated cost `chip`, and `report(path)` for an HTML file.

    Examples
    --------
    >>> lw.assess(lw.load_model("motor.onnx"), "another run.csv").report("motor.html")  # doctest: +SKIP
    """
    if not isinstance(model, LearnedModel):
        raise DataError(f"assess takes a model from lw.fit or lw.load_model, got {type(model).__name__}.")
    warmup = validate_integer(warmup, "warmup", minimum=0, error=DataError)
    sources = logs if isinstance(logs, list | tuple) else [logs]
    if not 1 <= len(sources) <= MAX_LOGS:
        raise DataError(f"assess takes from 1 to {MAX_LOGS} logs, got {len(sources)}.")
    trials = []
    for number, source in enumerate(sources, 1):
        log = ensure_log(source, dt, get_names((*model.inputs, *model.measured)))
        trials.append(run_trial(model, log, f"{number}. {log.source}" if len(sources) > 1 else log.source, warmup))
    return Assessment(model, trials, describe_chip_cost(model))
