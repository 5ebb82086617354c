"""A closed loop that can be observed and tuned while it runs."""

import math
from functools import cached_property

from loopwright.boards import DEFAULT_BAUD
from loopwright.checks import validate_finite, validate_positive
from loopwright.control.tunables.settings import Tunable
from loopwright.design.specification import Design
from loopwright.errors import DesignError, suggest_name
from loopwright.files import FilePath
from loopwright.hil import Target
from loopwright.results.run import Run
from loopwright.schedules.base import FLOAT32_MAX, find_first_sample
from loopwright.sim.loop.closed_loop import Loop, prepare_scenario
from loopwright.sim.scenario.faults import Inject
from loopwright.sim.scenario.specification import Scenario


class Bench(Loop):
    """An interactive SIL or HIL test bench: `simulate` in increments, with live tuning between them.

    It is connected inside a `with` block, and disarms the target when that ends.

    Parameters
    ----------
    design, scenario, on, port, baud, real_time, save
        As in `simulate`.

    Examples
    --------
    >>> from loopwright.examples.dc_motor import design, scenario
    >>> with lw.Bench(design, scenario) as bench:
    ...     is_running = bench.advance(2)
    ...     bench.set("weight.speed", 20)
    ...     is_running = bench.advance(1)
    >>> assert len(bench.run) == 300
    """

    _is_interactive = True

    def __init__(
        self,
        design: Design,
        scenario: Scenario,
        on: str = "sil",
        port: FilePath | None = None,
        baud: int = DEFAULT_BAUD,
        *,
        real_time: bool = False,
        save: FilePath | None = None,
    ) -> None:
        rig, commands = prepare_scenario(design, scenario)
        super().__init__(design, rig, commands, on, port, baud, real_time, save)

    def __repr__(self) -> str:
        return f"Bench({self.design.name!r}, at {self.time:g} s of {self.duration:g} s)"

    @cached_property
    def settings(self) -> dict[str, Tunable]:
        """The references and the tunables by name, each with its unit, minimum (`least`) and maximum (`most`)."""
        return collect_settings(self.design)

    @property
    def time(self) -> float:
        """The elapsed time of the run, in seconds."""
        return round(self._completed_count * self.design.dt, 12)

    @property
    def duration(self) -> float:
        """The length of the scenario, in seconds."""
        return round(self._step_count * self.design.dt, 12)

    @property
    def run(self) -> Run:
        """The completed steps."""
        return self._final_run or self.recent(math.inf)

    @property
    def state(self) -> str:
        """A description of the supervisor's mode and latched fault, read from the firmware."""
        return self._get_target().state().words

    def recent(self, seconds: float) -> Run:
        """Return the last `seconds` of the run. Its times start at zero."""
        if not self._completed_count:
            raise DesignError("The bench has taken no step yet. Call bench.advance(seconds) first.")
        start = int(max(0, self._completed_count - find_first_sample(seconds, self.design.dt)))
        return self._buffers.create_run(start, self._completed_count)

    def advance(self, seconds: float | None = None) -> bool:
        """Run for `seconds`, rounded up to whole steps, or to the scenario's end. Return whether steps remain."""
        self._get_target()
        step_count: float = self._step_count
        if seconds is not None:
            step_count = max(1, find_first_sample(validate_positive(seconds, "seconds", DesignError), self.design.dt))
        self._run_steps(int(min(self._completed_count + step_count, self._step_count)))
        return self._completed_count < self._step_count

    def get(self, name: str) -> float:
        """Read a tunable from the firmware, or return a reference's value for the next step."""
        if name in self._commands.tunable_specs:
            self._commands.send_tunables(self._completed_count, self._get_target())
            return self._target.tunable(name)
        return self.get_scheduled_value(name)

    def get_scheduled_value(self, name: str) -> float:
        """Return a setting's value for the next step, without a request to the firmware."""
        self._check_name(name)
        return self._commands.get_value(name, self._completed_count)

    def set(self, name: str, value: float) -> None:
        """Replace the schedule of a reference or a tunable. An invalid value raises DesignError and has no effect."""
        self._check_name(name)
        target = self._get_target()
        number = validate_finite(value, name, DesignError)
        if abs(number) > FLOAT32_MAX:
            raise DesignError(f"{name} must be finite in float32, got {value!r}.")
        self._commands.set_value(name, number, self._completed_count, target)
        if self._is_standalone:
            self._commands.send_changes(self._completed_count, target)
        if self._writer:
            self._writer.bind_buffers(self._buffers.create_view(has_all_tunables=True))

    def arm(self) -> None:
        """Reset the controller and enable its outputs. Raises DesignError while a fault is latched."""
        state = self._get_target().state()
        if state.fault:
            raise DesignError(f"The firmware will not arm: it is {state.words}. Fix the cause, and clear the fault.")
        if self._is_standalone:
            self._commands.send_changes(min(self._completed_count, self._step_count - 1), self._target)
        self._send_event("arm")

    def disarm(self) -> None:
        """Stop the controller, and apply the design's fault output."""
        self._send_event("disarm")

    def clear(self) -> None:
        """Clear a latched fault. The firmware stays disarmed."""
        self._send_event("clear")

    def inject(self, fault: str, phase: str = "control") -> None:
        """Inject a firmware fault in the next step. The arguments are those of `lw.Inject`."""
        injection = Inject(fault, self.time, phase)
        self._send_event(injection.fault, injection.phase)

    def _send_event(self, action: str, phase: str = "") -> None:
        self._commands.send_event(action, phase, self._completed_count, self._get_target())

    def _check_name(self, name: str) -> None:
        if name not in self.settings:
            raise DesignError(f"{name!r} is no reference and no tunable. {suggest_name(name, self.settings)}")

    def _get_target(self) -> Target:
        if not self._is_connected:
            raise DesignError("The bench is not connected. Use it inside `with lw.Bench(design, scenario) as bench:`.")
        return self._target


def collect_settings(design: Design) -> dict[str, Tunable]:
    references = {signal.name: Tunable(signal.name, signal.unit, signal.nominal) for signal in design.references}
    return references | {tunable.name: tunable for tunable in design.tunables}
