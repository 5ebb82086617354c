"""The metadata of a run: the parts of the design, scenario and board that checks, reports and replays need."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from loopwright.model.rotations import Rotations

# (step, "arm", "disarm" or "clear", ""), or (step, injected fault, phase)
Event = tuple[int, str, str]
# (step, {reference name: previewed values from that step on}). The last value also applies to all later steps.
Preview = tuple[int, Mapping[str, tuple[float, ...]]]


@dataclass(frozen=True, kw_only=True)
class Setup:
    design: str
    controller: str
    backend: str
    # Empty for a real plant.
    plant: str
    units: Mapping[str, str]
    bounds: Mapping[str, tuple[float, float]]
    # None if the file format did not record them.
    soft_bounds: tuple[str, ...] | None
    # Each signal's range in the data from which the controller's model was identified.
    training_ranges: Mapping[str, tuple[float, float]]
    # The names of the references, and of the tunables, that were scheduled or set on a bench.
    commanded: tuple[str, ...]
    tuned: tuple[str, ...]
    # The names of the parameters that the controller receives as references.
    previewed: tuple[str, ...]
    rotations: Rotations
    rotation_nominals: Mapping[str, float]
    # The non-zero entries of the tracking cost's matrix, as (row name, column name, weight).
    weights: tuple[tuple[str, str, float], ...]
    # The number of future reference samples that the controller received.
    preview: int
    # The previews that the arrays do not contain: at the end of the run, and where a bench replaced a reference.
    reference_previews: tuple[Preview, ...]
    events: tuple[Event, ...]
    replayed: bool
    # The name of the signal that caused the first fault, or empty.
    fault_signal: str
    # Empty in lock-step.
    link_counts: Mapping[str, int]
    flash_capacity: int | None
    ram_capacity: int | None
    expect: Mapping[str, str]
    # (step, cause) of each supervisor trip that the scenario or the bench provokes.
    injected_faults: tuple[tuple[int, str], ...]
    # None unless the target was the design's board.
    period_cycles: int | None


def list_injected_faults(events: Iterable[Event]) -> tuple[tuple[int, str], ...]:
    """Return (step, cause) of the events that inject a firmware fault. Only those have a phase."""
    return tuple((step, action.lower()) for step, action, phase in events if phase)
