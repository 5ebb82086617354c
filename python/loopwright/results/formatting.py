"""Labels and units that the summary, the plots and the report have in common."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from loopwright.errors import DesignError
from loopwright.results.record import RunRecord

# Each run of a plot has one colour of the palette.
MAX_RUN_COUNT = 8
AnyRun = TypeVar("AnyRun", bound=RunRecord)


def format_title(run: RunRecord) -> str:
    """Return the controller and the target, such as "native MPC, software in the loop"."""
    controller = run.setup.controller
    parts = [f"{run.setup.backend} MPC" if controller == "MPC" else controller, run.target]
    if run.setup.replayed:
        parts.append("replayed")
    if run.timing:
        parts.append("in real time")
    return ", ".join(parts)


def label_runs(runs: Sequence[AnyRun] | Mapping[str, AnyRun]) -> dict[str, AnyRun]:
    """Validate `runs`, and return them by unique labels."""
    values = list(runs.values()) if isinstance(runs, Mapping) else runs
    has_valid_length = isinstance(values, Sequence) and 0 < len(values) <= MAX_RUN_COUNT
    if not (has_valid_length and all(isinstance(run, RunRecord) for run in values)):
        raise DesignError(f"runs must be 1 to {MAX_RUN_COUNT} runs, as a list or as {{label: run}}.")
    if isinstance(runs, Mapping):
        return {str(label): run for label, run in runs.items()}
    has_several_designs = len({run.setup.design for run in runs}) > 1
    labels = [f"{run.setup.design}: {format_title(run)}" if has_several_designs else format_title(run) for run in runs]
    if len(set(labels)) < len(labels):
        labels = [f"{number}. {label}" for number, label in enumerate(labels, 1)]
    return dict(zip(labels, runs, strict=True))


def choose_time_unit(seconds: float) -> tuple[float, str]:
    """Return the factor from seconds to the most readable unit, and its symbol."""
    if 0 < seconds < 1e-3:
        return 1e6, "µs"
    if 0 < seconds < 0.1:
        return 1e3, "ms"
    return 1.0, "s"


def scale_ticks(run: RunRecord) -> tuple[np.ndarray, str]:
    """Return each step's execution time in the most readable unit, and that unit."""
    return (run.ticks / 1000, "µs") if run.clock == "nanoseconds" else (run.ticks, run.clock)
