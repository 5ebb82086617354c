"""The closed loop. SIL and HIL differ only in the target that executes each step."""

import gc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from loopwright.boards import DEFAULT_BAUD
from loopwright.design.specification import Design
from loopwright.errors import DesignError, LinkError, SimulationError
from loopwright.files import FilePath, validate_file_suffix
from loopwright.hil import Target, open_target
from loopwright.progress import Progress
from loopwright.results.files.writer import StreamingWriter
from loopwright.results.run import Run
from loopwright.sim.loop.command_schedule import CommandSchedule, build_command_schedule
from loopwright.sim.loop.real_time import RealTimeStepper, WallClockStepper
from loopwright.sim.loop.run_buffers import RunBuffers
from loopwright.sim.loop.validation import check_wiring, count_steps
from loopwright.sim.rig.assembly import SimulatedRig
from loopwright.sim.rig.base import Rig
from loopwright.sim.scenario.specification import Scenario


def simulate(
    design: Design,
    scenario: Scenario,
    on: str = "sil",
    port: FilePath | None = None,
    baud: int = DEFAULT_BAUD,
    *,
    real_time: bool = False,
    save: FilePath | None = None,
) -> Run:
    """Run a design's generated C in closed loop with a simulated plant: software or hardware in the loop (SIL, HIL).

    The target is disarmed however the run ends. If it fails or is interrupted, the exception's `run` attribute has
    the completed steps.

    Parameters
    ----------
    design : Design
        The controller, estimator and supervisor.
    scenario : Scenario
        The plant and the test case.
    on : str
        "sil" for this process, "host" for the host firmware, or the name of a board to emulate.
    port : str or Path, optional
        The serial port or pyserial URL of a board that runs the design's firmware.
    baud : int
        The port's baud rate, in bit/s.
    real_time : bool
        If true, the firmware steps by its timer and the plant follows the wall clock. The default is lock-step.
    save : str or Path, optional
        A CSV file, to which each step is written as it completes.

    Returns
    -------
    Run
        The time series and the result.

    Examples
    --------
    >>> from loopwright.examples.dc_motor import design, scenario
    >>> run = lw.simulate(design, scenario)
    >>> assert run.result
    """
    rig, commands = prepare_scenario(design, scenario)
    return Loop(design, rig, commands, on, port, baud, real_time, save).run_to_end()


def simulate_until_divergence(design: Design, scenario: Scenario, **options: Any) -> Run:
    """Like `simulate`, but return the completed steps if the plant diverges. Their `stopped` has the reason."""
    try:
        return simulate(design, scenario, **options)
    except SimulationError as error:
        if not hasattr(error, "run"):
            raise
        return error.run


def prepare_scenario(design: Design, scenario: Scenario) -> tuple[Rig, CommandSchedule]:
    """Allocate every array before the firmware starts, so that a step only fills one row."""
    check_wiring(design, scenario)
    step_count = count_steps(design, scenario)
    schedules = scenario.fit_schedules(design.dt, design.preview)
    commands = build_command_schedule(design, scenario, schedules, step_count)
    return SimulatedRig(design, scenario, schedules.parameters, step_count), commands


class Loop:
    """A context manager that connects a rig to a target. `on_step` is called with each completed step's index."""

    on_step: Callable[[int], None] | None = None
    _target: Target
    # If true, the streamed file has a column for every tunable, since any may be set later.
    _is_interactive = False
    _is_standalone = False

    def __init__(
        self,
        design: Design,
        rig: Rig,
        commands: CommandSchedule,
        on: str,
        port: FilePath | None,
        baud: int,
        real_time: bool,
        save: FilePath | None,
    ) -> None:
        if str(on).startswith(("/dev/", "COM")):
            raise DesignError(f"{on} is a serial port, not a board to emulate. Give it as port=, or with --port.")
        self.design = design
        self.real_time = real_time
        self._rig = rig
        self._commands = commands
        self._target_arguments = (on, port, baud)
        self._step_count = len(rig.inputs)
        self._completed_count = 0
        self._buffers = RunBuffers(design, rig, commands)
        self._path = None if save is None else validate_file_suffix(save, "csv")
        self._writer: StreamingWriter | None = None
        self._final_run: Run | None = None
        self._is_connected = False

    def __enter__(self) -> Self:
        if self._completed_count or self._is_connected:
            raise DesignError("A bench runs once. Create a new one.")
        self._connection = self._connect_target()
        self._connection.__enter__()
        return self

    def __exit__(self, *exception_info: Any) -> None:
        self._connection.__exit__(*exception_info)

    def get_buffers(self) -> Run:
        """Return a view of all rows, including those that are not filled yet."""
        return self._buffers.create_view()

    def run_to_end(self) -> Run:
        """Connect, run all steps, disconnect, and return the run."""
        with self:
            self._run_steps(self._step_count)
        assert self._final_run is not None
        return self._final_run

    @contextmanager
    def _connect_target(self) -> Iterator[None]:
        try:
            with ExitStack() as stack:
                stack.callback(self._rig.close)
                connection = open_target(self.design, *self._target_arguments, standalone=self._is_standalone)
                target = stack.enter_context(connection)
                if target.standalone and not self._is_standalone:
                    raise LinkError(
                        f"The {target.name} runs a standalone image, which drives a real motor and takes no simulated "
                        "plant. Use `loopwright live --standalone` or lw.StandaloneBench, or flash a HIL image."
                    )
                self._stepper = self._start_target(target)
                if self._stepper:
                    # A full garbage collection takes longer than a control period.
                    gc.freeze()
                    stack.callback(gc.unfreeze)
                self._buffers.set_target(target, self._stepper)
                self._target = target
                self._is_connected = True
                stack.callback(setattr, self, "_is_connected", False)
                yield
        except BaseException as error:
            if self._completed_count:
                self._attach_partial_run(error)
            raise
        if self._completed_count:
            self._finish_run()

    def _start_target(self, target: Target) -> RealTimeStepper | None:
        """Return None for lock-step."""
        return WallClockStepper(target, self._step_count) if self.real_time else None

    def _attach_partial_run(self, error: BaseException) -> None:
        try:
            self._finish_run(stopped=str(error) or "Interrupted.")
        except OSError as save_error:
            error.add_note(f"{self._path} has the completed rows, but could not be finalised: {save_error}")
        vars(error)["run"] = self._final_run
        error.add_note(f"The {self._completed_count:,} steps before this are in the exception's `run`.")

    def _finish_run(self, stopped: str = "") -> None:
        self._final_run = self._buffers.create_run(0, self._completed_count, stopped)
        if self._writer:
            self._writer.close()
        if self._path:
            self._final_run.save(self._path)

    def _run_steps(self, end: int) -> None:
        target = self._target
        stepper = self._stepper
        rig = self._rig
        start = self._completed_count
        with Progress(target.name, end - start) as progress:
            for step in range(start, end):
                self._commands.send_changes(step, target)
                measurements = rig.measure_signals(step)
                if rig.camera:
                    rig.camera.send_image(step, measurements, stepper.board if stepper else target)
                result = stepper.run_step(step, measurements) if stepper else target.step(measurements)
                if rig.camera:
                    measurements[rig.camera.measurement_indices] = result.seen
                rig.apply_inputs(step, result.inputs)
                self._buffers.store_result(step, result)
                self._completed_count = step + 1
                if self._path:
                    self._write_step(self._path, step)
                if self.on_step:
                    self.on_step(step)
                if result.fault:
                    self._buffers.query_fault_signal(target)
                rig.advance_plant(step)
                progress.show(self._completed_count - start)

    def _write_step(self, path: Path, step: int) -> None:
        if self._writer:
            self._writer.write_step(step)
        else:
            self._writer = StreamingWriter(path, self._buffers.create_view(self._is_interactive))
