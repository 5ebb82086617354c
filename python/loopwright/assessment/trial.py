"""The prediction errors of a learned model and of its linear baseline on one log."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from loopwright.identification.learned import DEFAULT_WARMUP, LearnedModel, compute_rms
from loopwright.logs.log import Log
from loopwright.signals import Array, get_names

MAX_SAMPLE_COUNT = 200_000
_MAX_HORIZON = 50
_SHORT_RUN_COUNT = 200
_ONE_STEP_SAMPLE_COUNT = 1600
_CORRELATION_LAG_COUNT = 50


@dataclass(frozen=True, kw_only=True)
class Trial:
    """`logged` has the inputs and outputs. The next three are indexed by "model" or "linear", and then by output.

    `horizon_rmse` is the RMS error 1, 2, ... steps after the state was set. `one_step_errors` are consecutive.
    """

    source: str
    dt: float
    logged: dict[str, Array]
    free_runs: dict[str, dict[str, Array]]
    free_run_rmse: dict[str, dict[str, float]]
    horizon_rmse: dict[str, dict[str, Array]]
    one_step_errors: dict[str, Array]

    def compute_autocorrelation(self, output_name: str) -> Array:
        """Return the autocorrelation of the one-step errors at lags of 1, 2, ... steps."""
        errors = self.one_step_errors[output_name] - self.one_step_errors[output_name].mean()
        covariances = np.correlate(errors, errors, "full")[len(errors) : len(errors) + _CORRELATION_LAG_COUNT]
        return covariances / (errors @ errors + 1e-300)


def run_trial(model: LearnedModel, log: Log, source: str, warmup: int) -> Trial:
    """Evaluate `model` on up to MAX_SAMPLE_COUNT samples of the log's longest experiment."""
    experiments, dt = model.read_experiments(log, None, warmup + 1, "warmup")
    table = np.hstack(max(experiments, key=lambda experiment: len(experiment[0])))
    if len(experiments) > 1 or len(table) > MAX_SAMPLE_COUNT:
        source += f" ({min(len(table), MAX_SAMPLE_COUNT):,} samples of its longest segment)"
    logged = dict(zip(get_names((*model.inputs, *model.measured)), table[:MAX_SAMPLE_COUNT].T, strict=True))
    frame = pd.DataFrame(logged)
    segment = Log(frame, dt=dt)
    max_warmup = max(1, min(warmup, DEFAULT_WARMUP))
    models = {"model": model} | ({"linear": model.baseline} if model.baseline else {})
    free_runs = {}
    free_run_rmse = {}
    horizon_rmse = {}
    best_warmups = {}
    with np.errstate(all="ignore"):
        for label, predictor in models.items():
            free_runs[label] = predictor.predict(segment, warmup=warmup)
            errors = {name: (values - logged[name])[warmup:] for name, values in free_runs[label].items()}
            free_run_rmse[label] = {name: float(compute_rms(values)) for name, values in errors.items()}
            horizon_rmse[label], best_warmups[label] = _compute_horizon_rmse(predictor, segment, max_warmup)
        start = max(0, (len(frame) - _ONE_STEP_SAMPLE_COUNT) // 2)
        middle = Log(frame[start : start + _ONE_STEP_SAMPLE_COUNT], dt=dt)
        errors = model.errors_ahead(middle, 1, warmup=best_warmups["model"])
    return Trial(
        source=source,
        dt=dt,
        logged=logged,
        free_runs=free_runs,
        free_run_rmse=free_run_rmse,
        horizon_rmse=horizon_rmse,
        one_step_errors={name: values[max_warmup - 1 :, 0] for name, values in errors.items()},
    )


def _compute_horizon_rmse(model: LearnedModel, log: Log, max_warmup: int) -> tuple[dict[str, Array], int]:
    """Return the RMS errors by horizon, and the best warm-up: a long one averages noise, a short one model errors."""
    horizon = min(_MAX_HORIZON, max(1, (len(log) - max_warmup) // 2))
    stride = max(1, len(log) // _SHORT_RUN_COUNT)
    # These runs would warm up on samples from before the log.
    skipped_count = math.ceil(max_warmup / stride)
    rmse_by_warmup = {}
    for warmup in {max(min(max_warmup, 2), max_warmup // divisor) for divisor in (1, 4, 16)}:
        errors = model.errors_ahead(log, horizon, warmup=warmup, every=stride)
        rmse_by_warmup[warmup] = {name: compute_rms(values[skipped_count:]) for name, values in errors.items()}
    best_warmup = min(rmse_by_warmup, key=lambda key: np.log(np.array([*rmse_by_warmup[key].values()]) + 1e-300).mean())
    return rmse_by_warmup[best_warmup], best_warmup
