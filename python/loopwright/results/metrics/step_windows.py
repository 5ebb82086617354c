"""Finds the steps of a run's reference, and the window in which the response to each is evaluated."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from loopwright.checks import validate_finite
from loopwright.errors import DesignError
from loopwright.model.rotations import unwrap_angles, wrap_angle
from loopwright.results.metrics.step_response import StepResponse
from loopwright.results.record import RunRecord
from loopwright.schedules.base import find_first_sample
from loopwright.signals import Array

# Beside later steps, an initial error counts as a step if it exceeds this fraction of the largest.
_MIN_INITIAL_STEP_FRACTION = 0.05


@dataclass(frozen=True)
class Step:
    """A step at the sample `start`. Its response begins at `first`, as a preview does, and may end at any of `ends`."""

    size: float
    first: int
    start: int
    ends: list[int]


def compute_worst_metric(
    run: RunRecord, name: str, metric: Callable[[StepResponse], float], at: float | None, until: float | None
) -> float:
    """Return the largest `metric` of the responses to every step of `name`, or to the one `at` a time."""
    values = []
    for step in _find_steps(run, name, at, until):
        response = _extract_response(run, name, step)
        # An event ends the window only if the samples before it show the metric.
        for end in step.ends:
            value = metric(response.truncate(end - step.first))
            if np.isfinite(value):
                break
        values.append(value)
    return np.inf if np.inf in values else float(np.max(values))


def _find_steps(run: RunRecord, name: str, at: float | None, until: float | None) -> list[Step]:
    sizes = _compute_step_sizes(run, name)
    starts = np.flatnonzero(sizes).tolist()
    selected_starts = starts
    if at is not None:
        requested_start = find_first_sample(validate_finite(at, "at", DesignError), run.dt)
        selected_starts = [start for start in starts if start == requested_start]
    if not selected_starts:
        step_times = ", ".join(f"{start * run.dt:g}" for start in starts[:20])
        hint = f"It has steps at {step_times} s." if starts else "Add a step to its reference."
        raise DesignError(f"{name!r} takes no step{'' if at is None else f' at {at:g} s'}. {hint}")
    last_end = len(run)
    event_indices = _find_parameter_jumps(run)
    if until is not None:
        last_end = int(min(find_first_sample(validate_finite(until, "until", DesignError), run.dt), last_end))
        event_indices = event_indices[:0]
    previous_starts = dict(zip(starts, [0, *starts], strict=False))
    next_starts = dict(itertools.pairwise(starts))
    steps = []
    for start in selected_starts:
        end = min(next_starts.get(start, last_end), last_end)
        if end <= start:
            continue
        ends = event_indices[slice(*np.searchsorted(event_indices, [start + 1, end]))].tolist()
        if start in next_starts and start < next_starts[start] - run.setup.preview < end:
            ends.append(next_starts[start] - run.setup.preview)
        first = max(start - run.setup.preview, previous_starts[start])
        steps.append(Step(sizes[start], first, start, [*_decimate_ends(sorted(ends), start), end]))
    if not steps:
        raise DesignError(f"until is {until:g} s, which is not after a step of {name!r}.")
    return steps


def _decimate_ends(ends: list[int], start: int) -> list[int]:
    """Keep ends that lengthen the window by a tenth, so that the work stays proportional to the run's length."""
    kept_ends: list[int] = []
    for end in ends:
        if not kept_ends or end - start > 1.1 * (kept_ends[-1] - start):
            kept_ends.append(end)
    return kept_ends


def _compute_step_sizes(run: RunRecord, name: str) -> Array:
    initial_error = run.error(name)[0]
    reference = run.references[name]
    sizes = np.diff(reference, prepend=reference[0])
    if name in run.setup.rotations.angles:
        sizes = wrap_angle(sizes)
    if not _has_only_jumps(sizes):
        raise DesignError(f"The reference of {name!r} moves at every sample, so it has no steps. Use rms_error.")
    if abs(initial_error) > _MIN_INITIAL_STEP_FRACTION * np.abs(sizes).max():
        sizes[0] = -initial_error
    return sizes


def _find_parameter_jumps(run: RunRecord) -> NDArray[np.intp]:
    changes = [np.diff(values, prepend=values[0]) for values in run.parameters.values()]
    return np.flatnonzero(np.any([change != 0 for change in changes if _has_only_jumps(change)], axis=0))


def _extract_response(run: RunRecord, name: str, step: Step) -> StepResponse:
    window = slice(step.first, step.ends[-1])
    lead_count = step.start - step.first
    # During the preview, the signal is compared with the reference that is to come.
    error = run.select_steps(window.start, window.stop).error(name)
    error[:lead_count] -= step.size
    if name not in run.setup.rotations.angles:
        return StepResponse(error / step.size, lead_count, run.dt)
    error = unwrap_angles(error)
    size = step.size
    error += wrap_angle(error[0], -size) - error[0]
    # A signal that reaches its reference in the opposite direction took a step of the opposite sign.
    final_turns = error[-1] - wrap_angle(error[-1])
    if final_turns * size < 0:
        size += final_turns
        error -= final_turns
    return StepResponse(error / size, lead_count, run.dt)


def _has_only_jumps(changes: Array) -> bool:
    is_moving = changes != 0
    return not (is_moving[1:] & is_moving[:-1]).any()
