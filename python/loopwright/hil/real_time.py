"""The PC's side of firmware that runs on its own clock: a HIL image in real time, or a standalone one."""

import time
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from loopwright import protocol
from loopwright.boards import BOARDS
from loopwright.checks import validate_finite
from loopwright.errors import DesignError, LinkError
from loopwright.hil import link_timing
from loopwright.hil.links import HEARTBEAT_MESSAGE, SerialLink
from loopwright.hil.messages import FAULTS, MODES, STATUSES, StepResult, create_idle_result, create_layouts, split_image
from loopwright.hil.session import Session
from loopwright.hil.signal_encoder import SignalEncoder
from loopwright.protocol import MAX_CLOCK_PERIOD, SEQUENCE_MASK, Clock

_UINT32_MAX = 0xFFFF_FFFF
# A `steps_ahead` beyond the preview means that a sensor frame has no reference point.
_NO_POINT = _UINT32_MAX
_RESTART_PROBE_SECONDS = 1.0


class Report(NamedTuple):
    """One step that the board ran on its own clock. Times are in seconds.

    Attributes
    ----------
    result : StepResult
        The step's outputs.
    step : int
        The period's number. A gap is a lost report, or a period that the board skipped.
    time, busy : float
        The step's start on the board's clock, from the first report on, and its duration.
    frame : int
        The number of the newest sensor frame.
    fresh : bool
        Whether that frame was new in this step.
    age : float
        The latency from that frame's arrival to the outputs.
    received : float
        The PC's `time.monotonic()` when the report was read.
    sensed, references : ndarray
        A standalone image's sensors and references, ordered as in the design. Empty for a HIL image.

    Examples
    --------
    >>> from loopwright_hil import open_target
    >>> design = lw.Design(lw.PID(lw.plants.dc_motor(), dt=0.01, track="speed", kp=10))
    >>> with open_target(design, on="host") as target, target.real_time() as board:
    ...     frame = board.send([0.0])
    ...     board.poll(timeout=10)[0].frame
    0
    """

    result: StepResult
    step: int
    time: float
    busy: float
    frame: int
    fresh: bool
    age: float
    received: float
    sensed: NDArray[np.float64]
    references: NDArray[np.float64]


@dataclass
class Counts:
    """The link's and the scheduler's counters, since the start of real time.

    Attributes
    ----------
    frames_sent, frames_lost : int
        Sensor frames, and those that never reached the board intact.
    starved_steps : int
        Steps without a new sensor frame, in which every sample was missing.
    overruns : int
        Steps that missed their deadline, and periods that were skipped.
    overflows : int
        Times that the board's serial queues lost bytes.
    reports, reports_lost : int
        Reports that arrived, and those that never did.

    Examples
    --------
    >>> from loopwright_hil import Counts
    >>> Counts().frames_lost
    0
    """

    frames_sent: int = 0
    frames_lost: int = 0
    starved_steps: int = 0
    overruns: int = 0
    overflows: int = 0
    reports: int = 0
    reports_lost: int = 0


class _ReportHeader(NamedTuple):
    """The fields of a report before its arrays. The board wraps them."""

    kind: int
    status: int
    frame: int
    step: int
    time_us: int
    age_us: int
    busy_us: int
    lost_frames: int
    missed_frames: int
    overruns: int
    overflows: int
    ticks: int
    iterations: int
    mode: int
    fault: int


class RealTime:
    """A real-time session, in which the board steps on its own clock and reports each step.

    `Target.real_time` starts one. The target's other calls still work, and each waits for a round trip. `set_reference`
    does not, unless it looks further ahead than a point in transit: the sensor frames carry the newest point.

    Attributes
    ----------
    counts : Counts
        The counters since the start.
    offset : float
        The seconds from the first frame's arrival to the first step.
    every : int
        The report interval in steps. Standalone firmware takes no frames, and reports as often as the baud rate allows.

    Examples
    --------
    >>> from loopwright_hil import open_target
    >>> design = lw.Design(lw.PID(lw.plants.dc_motor(), dt=0.01, track="speed", kp=10))
    >>> with open_target(design, on="host") as target, target.real_time() as board:
    ...     frame = board.send([0.5])  # once a period; the first frame starts the board's clock
    ...     board.poll(timeout=10)[0].result.inputs
    array([-5.])
    """

    def __init__(self, session: Session, encoder: SignalEncoder, offset: float | None, is_launched: bool) -> None:
        design = session.design
        link = session.link
        if not isinstance(link, SerialLink):
            raise LinkError("SIL has no clock. For real time, use on='host', a board or a port.")
        if design.dt > MAX_CLOCK_PERIOD:
            raise DesignError(
                f"dt must be at most {MAX_CLOCK_PERIOD:g} s for a board's clock, got {design.dt:g}. Use lock-step."
            )
        self.offset = design.dt / 2 if offset is None else validate_finite(offset, "offset", DesignError)
        if not 0 <= self.offset <= design.dt:
            raise DesignError(f"offset must be from 0 to one period ({design.dt:g} s), got {offset!r}.")
        self.every = 1
        if session.is_standalone:
            self.every = link_timing.compute_report_interval(design, link.baud)
        elif offset is None and not is_launched:
            board = BOARDS.get(session.board_name) if session.clock is Clock.CYCLES else None
            link_timing.check_baud(design, link.baud, board)
            self.offset = link_timing.compute_step_offset(design, link.baud, board)
        else:
            # The caller has chosen the latency, or the firmware is on a pseudo-terminal, which adds none.
            link_timing.check_throughput(design, link.baud)
        self.counts = Counts()
        self._session = session
        self._encoder = encoder
        self._link = link
        self._layouts = create_layouts(design, session.is_standalone)
        self._no_point = (_NO_POINT, *[0.0] * len(design.references))
        self._step = -1
        self._time_us = 0
        # The reference point that the sensor frames carry, and the number of the first frame that did.
        self._sent_point: tuple[float, ...] = ()
        self._sent_point_frame = 0
        self._chunks: deque[bytes] = deque()
        self._chunks_per_frame = link_timing.compute_chunks_per_frame(design, link.baud)
        self._start_clock()

    def _start_clock(self) -> None:
        self._session.send_request(protocol.START, round(self.offset * 1e6), self.every)
        self._link.notices.clear()
        self._restart_count = self._session.restart_count
        self._first_frame = self.counts.frames_sent
        self._previous: _ReportHeader | None = None
        self._probe_time = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        if exception_type is None or not issubclass(exception_type, LinkError):
            self.stop()

    def stop(self) -> None:
        """End the reports. A HIL image returns to lock-step, and a standalone one keeps running."""
        self._session.send_request(protocol.STOP)

    def show(self, picture: ArrayLike) -> None:
        """Queue an image, replacing the rest of the last one. Its chunks fill the line behind each sensor frame.

        Before the board's clock has started, it is sent at once.
        """
        if self.counts.frames_sent == self._first_frame:
            self._session.send_image(picture)
            return
        kind = protocol.STREAMED_CHUNK.kind
        image_number = self.counts.frames_sent & SEQUENCE_MASK
        chunks = enumerate(split_image(picture, self._session.design))
        self._chunks = deque(self._layouts[kind].pack(kind, 0, 0, image_number, i, *pixels) for i, pixels in chunks)

    def send(self, measurements: ArrayLike) -> int:
        """Send a sensor frame without waiting, and return its number. A measurement that is NaN is missing."""
        if self._session.is_standalone:
            raise LinkError("Standalone firmware reads its sensors itself, so it takes no sensor frames.")
        numbers = self._encoder.convert_measurements(measurements)
        point = self._encoder.pending_point
        kind = protocol.SENSOR_FRAME.kind
        frame_number = self.counts.frames_sent
        sequence = (frame_number - self._first_frame) & SEQUENCE_MASK
        fields = (*self._encoder.origins, *numbers, *(point or self._no_point))
        self._link.post_message(self._layouts[kind].pack(kind, 0, sequence, *fields))
        if point is not self._sent_point:
            self._sent_point = point
            self._sent_point_frame = frame_number
        for _ in range(min(self._chunks_per_frame, len(self._chunks))):
            self._link.post_message(self._chunks.popleft())
        self.counts.frames_sent += 1
        return frame_number

    def poll(self, timeout: float = 0.0) -> list[Report]:
        """Return the reports that have arrived, oldest first. If there are none, wait up to `timeout` seconds for one.

        After a CPU fault or a hang, it reconnects and returns a report with the fault and the fault output.
        """
        session = self._session
        if session.is_standalone and time.monotonic() - self._probe_time > _RESTART_PROBE_SECONDS:
            # Firmware that has restarted sends nothing until it receives a message.
            self._probe_time = time.monotonic()
            self._link.post_message(HEARTBEAT_MESSAGE)
        self._link.read_notices(timeout)
        reports = []
        has_restarted = False
        while self._link.notices:
            arrival_time, message = self._link.notices.popleft()
            has_restarted |= message[0] == protocol.NOT_CONNECTED.kind
            if message[0] == protocol.REPORT.kind:
                reports += self._decode_report(message, arrival_time)
        if has_restarted and session.restart_count == self._restart_count:
            session.reconnect()
        if session.restart_count != self._restart_count:
            reports.append(self._resume_after_restart())
        return reports

    def _update_counts(self, header: _ReportHeader, previous: _ReportHeader, step_count: int) -> None:
        counts = self.counts
        counts.frames_lost += (header.lost_frames - previous.lost_frames) & SEQUENCE_MASK
        counts.starved_steps += (header.missed_frames - previous.missed_frames) & SEQUENCE_MASK
        counts.overruns += (header.overruns - previous.overruns) & SEQUENCE_MASK
        counts.overflows += (header.overflows - previous.overflows) & SEQUENCE_MASK
        counts.reports += 1
        counts.reports_lost += (step_count - 1) // self.every

    def _infer_predecessor(self, first: _ReportHeader) -> _ReportHeader:
        """A HIL image restarts its counters with its clock, but a standalone one has been counting since power-on."""
        if self._session.is_standalone:
            return first._replace(step=first.step - 1)
        return first._replace(step=-1, frame=-1, lost_frames=0, missed_frames=0, overruns=0)

    def _decode_report(self, message: bytes, arrival_time: float) -> list[Report]:
        """Return one report, or none for a duplicate."""
        fields = self._layouts[protocol.REPORT.kind].unpack(message)
        header_size = len(_ReportHeader._fields)
        header = _ReportHeader(*fields[:header_size])
        previous = self._previous or self._infer_predecessor(header)
        step_count = (header.step - previous.step) & _UINT32_MAX
        if not 0 < step_count <= _UINT32_MAX // 2:
            return []
        self._previous = header
        self._step += step_count
        self._time_us += (header.time_us - previous.time_us) & _UINT32_MAX
        self._update_counts(header, previous, step_count)
        newest_frame = self.counts.frames_sent - 1
        frame_number = newest_frame - ((newest_frame - self._first_frame - header.frame) & SEQUENCE_MASK)
        is_fresh = header.frame != previous.frame
        if self._session.is_standalone:
            frame_number = -1
            is_fresh = True
        if is_fresh and frame_number >= self._sent_point_frame and self._encoder.pending_point is self._sent_point:
            # The point has arrived, so one further ahead can replace it without a round trip that would delay a frame.
            self._encoder.pending_point = ()
        result, sensed, references = self._decode_arrays(header, np.array(fields[header_size:]))
        report = Report(
            result=result,
            step=self._step,
            time=self._time_us / 1e6,
            busy=header.busy_us / 1e6,
            frame=frame_number,
            fresh=is_fresh,
            age=header.age_us / 1e6,
            received=arrival_time,
            sensed=sensed,
            references=references,
        )
        return [report]

    def _decode_arrays(
        self, header: _ReportHeader, values: NDArray[np.float64]
    ) -> tuple[StepResult, NDArray[np.float64], NDArray[np.float64]]:
        """Return the step's result, the sensors and the references, no longer relative to the origins."""
        design = self._session.design
        encoder = self._encoder
        values, origins = np.split(values, [len(values) - len(design.odometers)])
        ends = np.cumsum([len(design.inputs), len(design.estimates), len(design.seen), len(design.sensed)])
        inputs, estimate, seen, sensed, references = np.split(values, ends)
        result = StepResult(
            inputs=inputs,
            estimate=encoder.estimate_frame.convert_to_absolute(estimate, origins),
            status=STATUSES[header.status],
            iterations=header.iterations,
            ticks=header.ticks,
            mode=MODES[header.mode],
            fault=FAULTS[header.fault],
            seen=seen,
        )
        sensed = encoder.sensor_frame.convert_to_absolute(sensed, origins)
        return result, sensed, encoder.reference_frame.convert_to_absolute(references, origins)

    def _resume_after_restart(self) -> Report:
        """Start the board's clock again. The restart counts as one period."""
        design = self._session.design
        state = self._session.get_state()
        self._start_clock()
        period_us = round(design.dt * 1e6)
        self._step += 1
        self._time_us += 2 * period_us
        has_telemetry = self._session.is_standalone
        return Report(
            result=create_idle_result(design, state.mode, state.fault),
            step=self._step,
            time=(self._time_us - period_us) / 1e6,
            busy=0.0,
            frame=self.counts.frames_sent - 1,
            fresh=False,
            age=0.0,
            received=time.monotonic(),
            sensed=np.full(len(design.sensed) * has_telemetry, np.nan),
            references=np.full(len(design.references) * has_telemetry, np.nan),
        )
