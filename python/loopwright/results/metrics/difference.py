"""The differences between two runs."""

import math
from typing import NamedTuple

import numpy as np

from loopwright.errors import DesignError
from loopwright.protocol import Fault, Mode
from loopwright.results.record import RunRecord
from loopwright.signals import Array


class Difference(NamedTuple):
    """The largest absolute difference of a signal (`worst`), its `time` in seconds, and the `rms` difference."""

    worst: float
    time: float
    rms: float


def has_same_period(run: RunRecord, other: RunRecord) -> bool:
    return math.isclose(run.dt, other.dt)


def find_mismatches(run: RunRecord, baseline: RunRecord) -> dict[str, str]:
    """Describe how the "length", "mode" and "fault" of `run` differ from the baseline's. No tolerance applies."""
    if not has_same_period(run, baseline):
        return {}
    mismatches = {}
    if len(run) != len(baseline):
        mismatches["length"] = f"{len(run):,} steps instead of {len(baseline):,}"
    step_count = min(len(run), len(baseline))
    for name, codes in (("mode", Mode), ("fault", Fault)):
        actual = getattr(run, name)[:step_count]
        expected = getattr(baseline, name)[:step_count]
        steps = np.flatnonzero(actual != expected)
        if len(steps):
            first = steps[0]
            mismatches[name] = (
                f"{codes(actual[first]).name} instead of {codes(expected[first]).name} at {first * run.dt:g} s; "
                f"differs in {len(steps):,} steps"
            )
    # The file of a killed process does not name the signal.
    actual_signal = run.setup.fault_signal
    expected_signal = baseline.setup.fault_signal
    if actual_signal and expected_signal and actual_signal != expected_signal:
        mismatches.setdefault("fault", f"caused by {actual_signal} instead of {expected_signal}")
    return mismatches


def compare_signals(run: RunRecord, baseline: RunRecord) -> dict[str, Difference]:
    differences = {}
    for name, values in subtract_runs(run, baseline).items():
        step = int(np.argmax(np.abs(values)))
        rms = float(np.sqrt(np.mean(values**2)))
        differences[name] = Difference(float(abs(values[step])), round(step * run.dt, 12), rms)
    return differences


def subtract_runs(run: RunRecord, baseline: RunRecord) -> dict[str, Array]:
    """Return `run` minus `baseline` over their common steps, for each signal that both have in the same unit."""
    if not has_same_period(run, baseline):
        raise DesignError(
            f"The runs must have the same dt, got {run.dt:g} s and {baseline.dt:g} s. Use lw.compare to plot both."
        )
    step_count = min(len(run), len(baseline))
    run = run.select_steps(0, step_count)
    baseline = baseline.select_steps(0, step_count)
    # A replay's plant signals are copies, so only the firmware's outputs can differ.
    is_replay = run.setup.replayed or baseline.setup.replayed
    actual = run.inputs | run.estimates if is_replay else run.signals | run.inputs
    expected = baseline.inputs | baseline.estimates if is_replay else baseline.signals | baseline.inputs
    # An estimate is NaN while the controller is inactive. The inputs show whether both runs agree on that.
    return {
        name: np.nan_to_num(run.align_rotation(actual, name) - run.align_rotation(expected, name))
        for name in actual
        if name in expected and run.get_signal(name) == baseline.get_signal(name)
    }
