"""A bench for firmware that drives a real motor."""

from collections.abc import Mapping

import numpy as np

from loopwright.boards import DEFAULT_BAUD
from loopwright.design.specification import Design, check_design
from loopwright.files import FilePath
from loopwright.hil import Target
from loopwright.schedules.base import Schedule
from loopwright.signals import check_names
from loopwright.sim.bench.interactive import Bench
from loopwright.sim.loop.closed_loop import Loop
from loopwright.sim.loop.command_schedule import build_command_schedule
from loopwright.sim.loop.real_time import RealTimeStepper, StandaloneStepper
from loopwright.sim.loop.validation import count_steps
from loopwright.sim.rig.base import PassiveRig
from loopwright.sim.scenario.specification import Scenario


class StandaloneBench(Bench):
    """A `Bench` for a standalone image, which drives a real motor: telemetry and live tuning, with no simulated plant.

    It disarms the motor when it connects and when it disconnects. `arm()` starts the controller.

    Parameters
    ----------
    design : Design
        The design of the image, with its `standalone` wiring.
    on, port, baud, save
        As in `simulate`.
    duration : float
        The maximum length of the recording, in seconds.
    reference : mapping of str to schedule, optional
        The setpoints. The others are zero, or the fault output for an input.

    Examples
    --------
    >>> design = lw.load_design("design.py")  # doctest: +SKIP
    >>> with lw.StandaloneBench(design, port="/dev/ttyACM0", duration=60) as bench:  # doctest: +SKIP
    ...     bench.set("speed", 1.5)
    ...     bench.arm()
    ...     bench.advance(5)
    """

    _is_standalone = True

    def __init__(
        self,
        design: Design,
        on: str = "sil",
        port: FilePath | None = None,
        baud: int = DEFAULT_BAUD,
        *,
        duration: float,
        reference: Mapping[str, Schedule] | None = None,
        save: FilePath | None = None,
    ) -> None:
        check_design(design)
        scenario = Scenario(design.controller.model, duration=duration, reference=reference, preview=False)
        check_names(scenario.reference, "reference", design.references, "not among the controller's references")
        step_count = count_steps(design, scenario)
        signals = {signal: np.zeros(step_count) for signal in design.sensed}
        rig = PassiveRig(design, "", signals, {}, np.zeros((step_count, len(design.measurements))))
        schedules = scenario.fit_schedules(design.dt, design.preview)
        commands = build_command_schedule(design, scenario, schedules, step_count)
        for column, signal in enumerate(design.references):
            if signal.name not in scenario.reference:
                commands.references[:, column] = design.get_default_reference(signal)
        Loop.__init__(self, design, rig, commands, on, port, baud, real_time=True, save=save)

    def _start_target(self, target: Target) -> RealTimeStepper:
        self._commands.send_event("disarm", "", 0, target)
        self._commands.read_tunables(target)
        return StandaloneStepper(target, self._rig.signals)
