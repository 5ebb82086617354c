"""Follows firmware that steps by its own timer. The run gets one row for each of its periods."""

import math
from abc import ABC, abstractmethod
from collections import deque
from time import monotonic, sleep

import numpy as np

from loopwright.errors import LinkError
from loopwright.hil import Report, StepResult, Target
from loopwright.hil.messages import create_idle_result
from loopwright.protocol import Fault, Mode
from loopwright.signals import Array

_MIN_TIMEOUT_SECONDS = 3.0
# Each step corrects this fraction of the phase error between the two clocks.
_PHASE_GAIN = 0.4
_TRACKED_FRAME_COUNT = 8


class RealTimeStepper(ABC):
    """`timing` has an array for each of `timing_names`, with each step's time in seconds, or NaN if it is unknown."""

    def __init__(self, target: Target, step_count: int, *timing_names: str) -> None:
        self._target = target
        self._dt = target.design.dt
        self.board = target.real_time()
        self.timing = {name: np.full(step_count, np.nan) for name in timing_names}
        self._result = create_idle_result(target.design, Mode.ARMED, Fault.NONE)
        self._timeout = _MIN_TIMEOUT_SECONDS + 3 * self.board.every * self._dt
        self._last_report_time = math.nan

    @abstractmethod
    def run_step(self, step: int, measurements: Array) -> StepResult:
        """Wait for the period `step`, and return the latest result."""

    def _poll_reports(self, timeout: float) -> list[Report]:
        reports = self.board.poll(timeout)
        if reports or math.isnan(self._last_report_time):
            self._last_report_time = monotonic()
        elif monotonic() - self._last_report_time > self._timeout:
            raise LinkError(
                f"No report from the {self._target.name} for {self._timeout:.0f} s. The link is broken, or the "
                "firmware has stopped."
            )
        return reports


class WallClockStepper(RealTimeStepper):
    """The simulated plant follows the wall clock. An input that misses its period acts from the next one."""

    def __init__(self, target: Target, step_count: int) -> None:
        super().__init__(target, step_count, "latency", "lateness", "wall clock")
        self._start_time = math.nan
        self._due_time = math.nan
        # Of the newest sensor frames, oldest first.
        self._frame_lateness = deque[float](maxlen=_TRACKED_FRAME_COUNT)

    def run_step(self, step: int, measurements: Array) -> StepResult:
        if not step:
            self._start_time = self._due_time = monotonic()
        sleep(max(0.0, self._due_time - monotonic()))
        send_time = monotonic()
        deadline = self._due_time + self._dt
        self.timing["lateness"][step] = send_time - self._due_time
        self.timing["wall clock"][step] = send_time - self._start_time
        self._due_time = deadline
        # A frame is stale after its period. The plant then catches up under the previous input.
        if send_time >= deadline:
            return self._result
        frame = self.board.send(measurements)
        self._frame_lateness.append(self.timing["lateness"][step])
        while True:
            reports = self._poll_reports(max(0.0, deadline - monotonic()))
            self._process_reports(reports, step, frame, send_time)
            if not math.isnan(self.timing["latency"][step]) or monotonic() >= deadline:
                return self._result

    def _process_reports(self, reports: list[Report], step: int, frame: int, send_time: float) -> None:
        for report in reports:
            self._result = report.result
            if report.fresh and report.frame == frame:
                self.timing["latency"][step] = report.received - send_time
            if report.fresh and report is reports[-1] and frame - report.frame < len(self._frame_lateness):
                self._correct_phase(report.age - report.busy + self._frame_lateness[report.frame - frame - 1])

    def _correct_phase(self, lead_time: float) -> None:
        """Adjust the PC's clock so that a punctual frame's `lead_time` before the board's step becomes the offset."""
        # A frame that just missed its step waits almost a period for the next, but it was late and not early.
        phase_error = math.remainder(lead_time - self.board.offset, self._dt)
        # One delayed frame must not move the clock by more than the slack that the next report has.
        self._due_time += _PHASE_GAIN * min(max(phase_error, -self.board.offset), self.board.offset)


class StandaloneStepper(RealTimeStepper):
    """Stores the readings of standalone firmware in `signals`. A period without a report repeats the previous row."""

    def __init__(self, target: Target, signals: Array) -> None:
        super().__init__(target, len(signals), "busy")
        self._signals = signals
        self._pending_reports = deque[Report]()

    def run_step(self, step: int, measurements: Array) -> StepResult:
        while not self._pending_reports:
            self._pending_reports += self._poll_reports(0.05)
        row = self._signals[step]
        row[:] = self._signals[step - 1] if step else 0
        measurements[:] = np.nan
        if self._pending_reports[0].step <= step:
            report = self._pending_reports.popleft()
            self._result = report.result
            self.timing["busy"][step] = report.busy
            measurements[:] = report.sensed[: len(measurements)]
            np.copyto(row, report.sensed, where=np.isfinite(report.sensed))
        return self._result
