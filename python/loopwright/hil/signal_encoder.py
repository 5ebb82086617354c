"""Prepares references and measurements for the link: relative to the origins, and with few round trips."""

from collections.abc import Sequence

from numpy.typing import ArrayLike

from loopwright import protocol
from loopwright.hil.messages import convert_to_float64
from loopwright.hil.origins import OriginTracker, ReferenceHistory, SignalFrame
from loopwright.hil.session import Session


class SignalEncoder:
    """`pending_point` is the newest reference point, (steps_ahead, *values). It is sent with the next measurements.

    `origins` has one entry for each odometer. The values in a message, and in `pending_point`, are relative to them.
    """

    def __init__(self, session: Session) -> None:
        design = session.design
        self.pending_point: tuple[float, ...] = ()
        self.origins = (0.0,) * len(design.odometers)
        self.has_unbounded_signals = bool(design.odometers or design.wrapped_angles)
        self.sensor_frame = SignalFrame(design, design.sensed)
        self.reference_frame = SignalFrame(design, design.references)
        self.estimate_frame = SignalFrame(design, design.estimates)
        self._measurement_frame = SignalFrame(design, design.measurements)
        self._session = session
        self._trackers = [OriginTracker(odometer) for odometer in design.odometers]
        self._odometer_indices = [design.measurements.index(odometer.signal) for odometer in design.odometers]
        self._history = ReferenceHistory()
        self._restart_count = session.restart_count

    def set_reference(self, steps_ahead: int, values: Sequence[float]) -> None:
        if self._session.is_standalone:
            self._set_standalone_reference(steps_ahead, values)
            return
        if self.has_unbounded_signals:
            self._get_history().add_point(steps_ahead, values)
            values = self.reference_frame.convert_to_relative(values, self.origins)
        if self.pending_point and self.pending_point[0] < steps_ahead:
            self._session.send_request(protocol.SET_REFERENCE, *self.origins, *self.pending_point)
        self.pending_point = (steps_ahead, *values)

    def convert_measurements(self, measurements: ArrayLike) -> list[float]:
        """Return one step's measurements as the link carries them, after moving `origins` if they are far away."""
        numbers = convert_to_float64(measurements, self._session.design.measurements, "measurement")
        is_starting = False
        has_moved = False
        for index, tracker in zip(self._odometer_indices, self._trackers, strict=True):
            was_starting = tracker.is_starting
            if tracker.add_sample(numbers[index]):
                has_moved = True
                is_starting |= was_starting
        if has_moved:
            self._move_origins(resend_preview=is_starting)
        self._get_history().advance_step()
        return self._measurement_frame.convert_to_relative(numbers, self.origins)

    def _get_history(self) -> ReferenceHistory:
        """A restart of the firmware erases its preview."""
        if self._restart_count != self._session.restart_count:
            self._restart_count = self._session.restart_count
            self._history = ReferenceHistory()
        return self._history

    def _set_standalone_reference(self, steps_ahead: int, values: Sequence[float]) -> None:
        """The firmware tracks its origin itself, so the message's origin only has to be near the reference."""
        design = self._session.design
        for odometer, tracker in zip(design.odometers, self._trackers, strict=True):
            for value, offset in zip(values, odometer.get_offsets(design.references), strict=True):
                if offset:
                    tracker.move_to(value / offset)
        self.origins = tuple(tracker.origin for tracker in self._trackers)
        relative_values = self.reference_frame.convert_to_relative(values, self.origins)
        self._session.send_request(protocol.SET_REFERENCE, *self.origins, steps_ahead, *relative_values)

    def _move_origins(self, resend_preview: bool) -> None:
        """References that were sent far from the old origins were rounded, so they are sent again.

        That costs a round trip for each point but the last, and so is done for the full preview only at the start.
        """
        self.origins = tuple(tracker.origin for tracker in self._trackers)
        points = self._get_history().list_points()
        self.pending_point = ()
        for steps_ahead, values in points if resend_preview else points[-1:]:
            self.set_reference(steps_ahead, values)
