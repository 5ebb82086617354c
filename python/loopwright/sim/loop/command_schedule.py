"""The commands that the target receives during a run: references, tunables and supervisor events."""

from collections.abc import Iterable

import numpy as np

from loopwright.design.specification import Design
from loopwright.errors import DesignError
from loopwright.hil import Target
from loopwright.results.setup import Event, Preview
from loopwright.schedules.base import tabulate_schedules, warn_unsampled_pulses
from loopwright.signals import Array, get_names
from loopwright.sim.plant.quaternions import complete_quaternions, normalise_quaternions
from loopwright.sim.scenario.faults import Inject, find_fault_step
from loopwright.sim.scenario.specification import Scenario, Schedules

# The references are scanned for changes in chunks, so that setting one on a bench takes constant time.
_SCAN_STEP_COUNT = 1000


class CommandSchedule:
    """Arrays with one row per step, of which only the changes are sent.

    `references` continues for `preview_count` steps after the end. `tunables` has the design's parameters and the
    `tuned_names`. Those and the `commanded_names` are the tunables and references that were scheduled or set.
    """

    def __init__(
        self,
        design: Design,
        references: Array,
        tunables: dict[str, Array],
        preview_count: int,
        commanded_names: Iterable[str],
        tuned_names: Iterable[str],
        events: Iterable[Event],
    ) -> None:
        self.references = references
        self.tunables = tunables
        self.preview_count = preview_count
        self.reference_names = get_names(design.references)
        self.commanded_names = list(commanded_names)
        self.tuned_names = [name for name in tuned_names if name in tunables]
        self.events = list(events)
        self.tunable_specs = {tunable.name: tunable for tunable in design.tunables}
        self._design = design
        self._step_count = len(references) - preview_count
        self._events_by_step: dict[int, list[Event]] = {}
        for event in self.events:
            self._events_by_step.setdefault(event[0], []).append(event)

        self._sent_tunables: dict[str, float] = {}
        self._restart_count = 0
        self._replaced_previews: dict[int, Array] = {}
        # The step at which the complete preview is sent.
        self._resend_step = 0
        self._next_scan_step = 0
        # Indexing bytes is faster than indexing an array.
        self._has_reference_change = bytearray(len(references))
        has_tunable_change = np.zeros(self._step_count + 1, dtype=bool)
        for name, values in tunables.items():
            has_tunable_change[:-1] |= np.diff(values, prepend=self.tunable_specs[name].nominal) != 0
        self._has_tunable_change = has_tunable_change.tobytes()

    def send_changes(self, step: int, target: Target) -> None:
        preview_count = self.preview_count
        if target.restarts != self._restart_count:
            self.send_tunables(step, target)
        if step >= self._next_scan_step:
            self._scan_references(step)
        if step == self._resend_step:
            target.set_reference(0, self.references[step])
            for point in range(1, preview_count):
                if self._has_reference_change[step + point]:
                    target.set_reference(point, self.references[step + point])
        if self._has_reference_change[step + preview_count]:
            target.set_reference(preview_count, self.references[step + preview_count])
        if self._has_tunable_change[step]:
            self.send_tunables(step, target)
        if step in self._events_by_step:
            for _, action, phase in self._events_by_step[step]:
                _send_action(target, action, phase)

    def send_event(self, action: str, phase: str, step: int, target: Target) -> None:
        """Send an unscheduled event, and record it."""
        _send_action(target, action, phase)
        self.events.append((step, action, phase))

    def send_tunables(self, step: int, target: Target) -> None:
        """Send the tunables whose values differ from the firmware's."""
        if target.restarts != self._restart_count:
            self._restart_count = target.restarts
            self._sent_tunables = {}
            self._resend_step = step
        changes = []
        for name in self.tunables:
            spec = self.tunable_specs[name]
            value = self.get_value(name, step)
            previous_value = self._sent_tunables.get(name, spec.nominal)
            if value != previous_value:
                is_narrowing = (value > previous_value) == bool(spec.below)
                changes.append((is_narrowing, name, value))
        # An interval widens before it narrows, so that its bounds never cross.
        for _, name, value in sorted(changes):
            target.set_tunable(name, value)
            self._sent_tunables[name] = value

    def read_tunables(self, target: Target) -> None:
        """Keep the tunables that were set on running firmware before this run."""
        for name, spec in self.tunable_specs.items():
            value = target.tunable(name)
            if not np.isclose(value, spec.nominal, rtol=1e-6, atol=0):
                self._store_tunable(name, value, 0)

    def get_value(self, name: str, step: int) -> float:
        step = min(step, self._step_count - 1)
        if name not in self.tunable_specs:
            return float(self.references[step, self.reference_names.index(name)])
        return float(self.tunables[name][step]) if name in self.tunables else self.tunable_specs[name].nominal

    def set_value(self, name: str, value: float, step: int, target: Target) -> None:
        """Replace the schedule of a reference or a tunable from `step` on."""
        if step >= self._step_count:
            raise DesignError(f"The scenario has ended, so {name} cannot be set. Give it a longer duration.")
        if name in self.tunable_specs:
            self.send_tunables(step, target)
            target.set_tunable(name, value)
            self._store_tunable(name, value, step)
            return
        if name not in self.commanded_names:
            self.commanded_names.append(name)
        rows = self._invalidate_preview(step)
        rows[:, self.reference_names.index(name)] = value
        rotations = self._design.controller.model.rotations
        if name in rotations.components:
            complete_quaternions(rotations, self._design.references, rows, self.commanded_names)

    def list_previews(self, end: int) -> tuple[Preview, ...]:
        """Return the previews that the references of a run of `end` steps do not contain."""
        if not self.preview_count:
            return ()
        rows_by_step = {end: self.references[end : end + self.preview_count]} | self._replaced_previews
        previews = []
        for step, rows in sorted(rows_by_step.items()):
            columns = map(_strip_final_repeats, rows.T.tolist())
            previews.append((step, dict(zip(self.reference_names, columns, strict=True))))
        return tuple(previews)

    def _store_tunable(self, name: str, value: float, step: int) -> None:
        self._sent_tunables[name] = value
        if name not in self.tunables:
            self.tunables[name] = np.full(self._step_count, self.tunable_specs[name].nominal)
        self.tunables[name][step:] = value
        if name not in self.tuned_names:
            self.tuned_names.append(name)

    def _invalidate_preview(self, step: int) -> Array:
        """Return the references from `step` on, for the caller to change. The complete preview is then sent again."""
        self._replaced_previews.setdefault(step, self.references[step : step + self.preview_count].copy())
        self._resend_step = step
        self._next_scan_step = step
        return self.references[step:]

    def _scan_references(self, step: int) -> None:
        self._next_scan_step = step + _SCAN_STEP_COUNT
        start = max(1, step)
        rows = self.references[start - 1 : self._next_scan_step + self.preview_count]
        has_change = (rows[1:] != rows[:-1]).any(axis=1).tobytes()
        self._has_reference_change[start : start + len(has_change)] = has_change


def build_command_schedule(
    design: Design, scenario: Scenario, schedules: Schedules, step_count: int
) -> CommandSchedule:
    dt = design.dt
    preview_count = design.preview if scenario.preview else 0
    # A previewed parameter without a reference follows the plant's.
    forecasts = {
        signal.name: schedules.parameters.get(signal.name, np.array([signal.nominal]))
        for signal in scenario.plant.parameters
        if signal.name in list_previewed_parameters(design)
    }
    references = tabulate_schedules(
        forecasts | dict(schedules.reference), design.references, "reference", step_count + preview_count, dt
    )
    rotations = design.controller.model.rotations
    normalise_quaternions(rotations, design.references, references, schedules.reference, "reference")

    recorded_names = {*get_names(design.parameters), *schedules.tunables}
    recorded_tunables = [tunable for tunable in design.tunables if tunable.name in recorded_names]
    tunable_table = tabulate_schedules(schedules.tunables, recorded_tunables, "tunables", step_count, dt)
    tunables = dict(zip(get_names(recorded_tunables), tunable_table.T, strict=True))
    for role, signals in (("reference", design.references), ("tunables", recorded_tunables)):
        for signal in signals:
            schedule = getattr(schedules, role).get(signal.name)
            warn_unsampled_pulses(schedule, signal, f"{role}[{signal.name!r}]", dt, step_count * dt, "control steps")
    if schedules.tunables:
        check_ranges(design, tunables)

    events = [
        (find_fault_step(fault.time, step_count, dt), fault.fault, fault.phase)
        for fault in scenario.faults
        if isinstance(fault, Inject)
    ]
    return CommandSchedule(design, references, tunables, preview_count, schedules.reference, schedules.tunables, events)


def list_previewed_parameters(design: Design) -> list[str]:
    parameter_names = get_names(design.controller.model.parameters)
    return [name for name in get_names(design.references) if name in parameter_names]


def check_ranges(design: Design, tunables: dict[str, Array]) -> None:
    columns = {tunable.name: tunables.get(tunable.name, np.array([tunable.nominal])) for tunable in design.tunables}
    for tunable in design.tunables:
        column = columns[tunable.name]
        for step in np.flatnonzero((column < tunable.least) | (column > tunable.most)):
            raise DesignError(
                f"tunables[{tunable.name!r}] is {column[step]:g} at {step * design.dt:g} s. It must stay from "
                f"{tunable.least:g} to {tunable.most:g}."
            )
        for step in np.flatnonzero(column > columns.get(tunable.below, np.inf)):
            raise DesignError(
                f"tunables: {tunable.name!r} is above {tunable.below!r} at {step * design.dt:g} s. Keep it below."
            )


def _send_action(target: Target, action: str, phase: str) -> None:
    if phase:
        target.inject(action, phase)
    else:
        {"arm": target.arm, "disarm": target.disarm, "clear": target.clear}[action]()


def _strip_final_repeats(values: list[float]) -> tuple[float, ...]:
    while len(values) > 1 and values[-1] == values[-2]:
        values.pop()
    return tuple(values)
