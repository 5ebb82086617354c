"""Replays a recorded run's measurements and commands through firmware, in open loop."""

import numpy as np

from loopwright.boards import DEFAULT_BAUD
from loopwright.design.specification import Design, check_design
from loopwright.errors import DesignError, suggest_name
from loopwright.files import FilePath, validate_path
from loopwright.hil import Target
from loopwright.results.run import Run
from loopwright.signals import get_names
from loopwright.sim.loop.closed_loop import Loop
from loopwright.sim.loop.command_schedule import CommandSchedule, check_ranges
from loopwright.sim.loop.validation import check_units
from loopwright.sim.rig.base import PassiveRig, stack_columns


def replay(
    design: Design,
    recording: Run | FilePath,
    on: str = "sil",
    port: FilePath | None = None,
    baud: int = DEFAULT_BAUD,
    *,
    save: FilePath | None = None,
) -> Run:
    """Send a run's measurements, references, tunables and events to a design's firmware, for regression testing.

    The loop is open: the plant's signals are copied from the recording.

    Parameters
    ----------
    design : Design
        It needs the recording's period, and no sensor or input that the recording does not have.
    recording : Run, str or Path
        A run, its CSV file, or a command's output directory.
    on, port, baud, save
        As in `simulate`.

    Returns
    -------
    Run
        The firmware's inputs and estimates. `difference(recording)` compares them with the recorded ones.

    Examples
    --------
    >>> from loopwright.examples.dc_motor import design, scenario
    >>> run = lw.simulate(design, scenario)
    >>> assert lw.replay(design, run).difference(run)["voltage"].worst == 0
    """
    check_design(design)
    if save is not None and not isinstance(recording, Run):
        source = validate_path(recording).resolve()
        if validate_path(save).resolve() in (source, source / "run.csv"):
            raise DesignError(f"Saving to {save} would replace the recording. Choose another file for the replay.")
    run = recording if isinstance(recording, Run) else Run.load(recording)
    _check_recording(design, run)
    rig = _ReplayRig(design, run)
    return Loop(design, rig, _ReplaySchedule(design, run), on, port, baud, real_time=False, save=save).run_to_end()


def _check_recording(design: Design, run: Run) -> None:
    if not np.isclose(design.dt, run.dt, rtol=1e-9, atol=0):
        raise DesignError(f"The design's dt is {design.dt:g} s, and the recording's {run.dt:g} s. Use one period.")
    for verb, required, recorded in (
        ("measures", design.measurements, run.measurements),
        ("drives", design.inputs, run.inputs),
    ):
        for name in get_names(required):
            if name not in recorded:
                raise DesignError(
                    f"The design {verb} {name!r}, and the recorded one did not. {suggest_name(name, recorded)}"
                )
    check_units(design, run.setup.units, "the recording")


class _ReplayRig(PassiveRig):
    is_replay = True

    def __init__(self, design: Design, run: Run) -> None:
        signals = {run.get_signal(name): values for name, values in run.signals.items()}
        parameters = {run.get_signal(name): values for name, values in run.parameters.items()}
        measurements = stack_columns([run.measurements[name] for name in get_names(design.measurements)], len(run))
        super().__init__(design, run.setup.plant, signals, parameters, measurements)
        self.expect = {name: outcome for name, outcome in run.setup.expect.items() if name == "faults"}
        self.failure_steps = tuple(step for step, cause in run.setup.injected_faults if cause == "sensor")


class _ReplaySchedule(CommandSchedule):
    """Sends each preview that the recorded controller received, until the step at which it was replaced."""

    def __init__(self, design: Design, run: Run) -> None:
        preview_count = design.preview if run.setup.preview else 0
        columns = [run.references.get(signal.name, np.full(len(run), signal.nominal)) for signal in design.references]
        self._recorded_references = np.pad(stack_columns(columns, len(run)), ((0, preview_count), (0, 0)), mode="edge")
        self._recorded_previews = dict(run.setup.reference_previews)
        # A tunable that the recording never set keeps the value of this design, which may differ.
        tuned_names = [name for name, values in run.tunables.items() if name in run.setup.tuned or np.ptp(values)]
        tunables = {signal.name: np.full(len(run), signal.nominal) for signal in design.parameters}
        tunables |= {name: run.tunables[name] for name in get_names(design.tunables) if name in tuned_names}
        check_ranges(design, tunables)
        commanded_names = [name for name in run.setup.commanded if name in get_names(design.references)]
        references = self._recorded_references.copy()
        super().__init__(design, references, tunables, preview_count, commanded_names, tuned_names, run.setup.events)
        self._load_next_preview(0)

    def send_changes(self, step: int, target: Target) -> None:
        if step and step in self._recorded_previews:
            rows = self._invalidate_preview(step)
            rows[: self.preview_count] = self._recorded_references[step : step + self.preview_count]
            self._load_next_preview(step)
        super().send_changes(step, target)

    def _load_next_preview(self, step: int) -> None:
        """Write the first recorded preview after `step` into `references`."""
        start = min((start for start in self._recorded_previews if start > step), default=None)
        if start is None:
            return
        for column, name in enumerate(self.reference_names):
            if values := self._recorded_previews[start].get(name):
                padded_values = np.pad(values, (0, self.preview_count), mode="edge")
                self.references[start : start + self.preview_count, column] = padded_values[: self.preview_count]
