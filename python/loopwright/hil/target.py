"""A running controller, with the same interface wherever it runs."""

import struct
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from loopwright import protocol
from loopwright.boards import BOARDS
from loopwright.checks import validate_finite
from loopwright.codegen import Bundle
from loopwright.codegen.parts.control_loop import round_to_float32_within
from loopwright.control.tunables.settings import Tunable
from loopwright.errors import DesignError, LinkError, suggest_name
from loopwright.hil.links import Heartbeat, Link, SerialLink
from loopwright.hil.messages import (
    FAULTS,
    FLOAT32_MAX,
    MODES,
    STATUSES,
    State,
    StepResult,
    convert_to_float32,
    create_idle_result,
    validate_finite_values,
)
from loopwright.hil.real_time import RealTime
from loopwright.hil.session import Session
from loopwright.hil.signal_encoder import SignalEncoder
from loopwright.protocol import Clock, ErrorCode, Fault, Phase
from loopwright.toolchain import Image

_INJECTABLE_FAULTS = (Fault.NONE, Fault.SOLVER, Fault.DEADLINE, Fault.LINK, Fault.CPU, Fault.WATCHDOG)
_Choice = TypeVar("_Choice", Fault, Phase)


class Target:
    """The running firmware of one design. `open_target` creates one.

    Connecting resets and disarms a HIL image, and does not disturb a standalone one.

    Parameters
    ----------
    bundle : Bundle
        The design's generated code, whose hash the firmware must have.
    link : Link
        The transport to the firmware.
    image : Image, optional
        The firmware, if this process started it.
    port : str, optional
        The serial port, for messages.

    Attributes
    ----------
    design : Design
        The design that the firmware runs.
    name, board : str
        A description of the target, and the board's name.
    clock : str
        The unit of a step's ticks: "instructions", "cycles" or "nanoseconds".
    standalone : bool
        Whether the firmware reads and drives a motor itself.
    found : State
        The supervisor's state on connecting, with any fault that was latched before.

    Examples
    --------
    >>> from loopwright_hil import open_target
    >>> pid = lw.PID(lw.plants.dc_motor(), dt=0.01, track="speed", kp=10)
    >>> with open_target(lw.Design(pid)) as target:
    ...     target.set_reference(0, [1.0])
    ...     target.step([0.5]).inputs
    array([5.])
    """

    def __init__(self, bundle: Bundle, link: Link, image: Image | None = None, port: str | None = None) -> None:
        design = bundle.design
        self.design = design
        self.image = image
        self.link = link
        self.session = Session(bundle, link, port)
        self.encoder = SignalEncoder(self.session)
        self.board = self.session.board_name
        self.standalone = self.session.is_standalone
        self.found = self.session.initial_state
        self.clock = self.session.clock.name.lower()
        known_board = image.board if image else BOARDS.get(self.board)
        qualifier = "emulated " if self.session.clock is Clock.INSTRUCTIONS else ""
        location = f" on {port}" if port else ""
        self.name = f"{qualifier}{known_board.title if known_board else self.board}{location}"
        # These are read in every step, where the design's properties would be slow.
        self._preview = design.preview
        self._references = design.references
        self._estimate_slice = slice(len(design.inputs), len(design.inputs) + len(design.estimates))
        self._result_layout = self.session.layouts[protocol.RESULT.kind]
        self._tunables = {tunable.name: (index, tunable) for index, tunable in enumerate(design.tunables)}
        self._heartbeat: Heartbeat | None = None
        self._has_changed_mode = False

    def __repr__(self) -> str:
        return f"Target({self.design.name!r}, {self.name})"

    @property
    def restarts(self) -> int:
        """The number of times that the firmware has restarted since connecting."""
        return self.session.restart_count

    def state(self) -> State:
        """Return the supervisor's mode, and the latched fault with its step and signal."""
        return self.session.get_state()

    def arm(self) -> None:
        """Reset and start the controller. References and tunables keep their values.

        Raises LinkError, naming the fault, while one is latched. From now on, standalone firmware needs a heartbeat
        from this process, which a thread sends until `close`.
        """
        if self.standalone and self._heartbeat is None and isinstance(self.link, SerialLink):
            self._heartbeat = Heartbeat(self.link, self.design.lowered.supervision.link_timeout)
        self._has_changed_mode = True
        self.session.send_request(protocol.ARM)

    def disarm(self) -> None:
        """Select the fault output, and disable a motor's driver. A latched fault stays."""
        self._has_changed_mode = True
        if self.session.exchange_message(protocol.DISARM.kind)[0] == protocol.ERROR.kind:
            # It has restarted. Whatever the cause, an image that arms itself may be running again.
            try:
                self.session.reconnect()
            finally:
                self.session.send_request(protocol.DISARM)

    def clear(self) -> None:
        """Clear a latched fault, which leaves the firmware disarmed. Without one it does nothing."""
        self.session.send_request(protocol.CLEAR)

    def close(self) -> None:
        """Disarm firmware that this target has armed or disarmed, and end its reports. `open_target` calls it.

        Raises LinkError if the firmware does not acknowledge that.
        """
        if self._heartbeat is not None:
            heartbeat = self._heartbeat
            self._heartbeat = None
            heartbeat.stop_thread()
        # Firmware that this process started ends with the connection.
        if self._has_changed_mode and self.image is None:
            self.disarm()
            self._has_changed_mode = False
            self.session.send_request(protocol.STOP)

    def inject(self, fault: Fault | str, phase: Phase | str = Phase.CONTROL) -> None:
        """Inject a fault at a phase ("sense", "control" or "output") of the next step. "none" cancels it.

        "deadline" stalls the step past its period. "link" makes the firmware drop frames until it times out. In
        lock-step, which has no clock, both trip at once. "solver" fails each solve until the supervisor trips. "cpu"
        executes an illegal instruction and "watchdog" hangs: the firmware restarts, loses its references and tunables,
        and is reconnected, disarmed with the fault latched. For a sensor or envelope fault, send such measurements.
        """
        if self.standalone:
            raise LinkError("Standalone firmware drives a real motor, so it has no fault injection. Use a HIL image.")
        fault_code = _parse_choice(fault, _INJECTABLE_FAULTS, "fault")
        self.session.send_request(protocol.INJECT, fault_code, _parse_choice(phase, tuple(Phase), "phase"))
        self.session.expects_faults = True

    def real_time(self, offset: float | None = None) -> RealTime:
        """Run on the board's clock, until the result is stopped or its `with` block ends. See `RealTime`.

        The first step comes `offset` seconds after the first sensor frame: by default, as late as lets each
        report return within its period. Raises LinkError beforehand if the baud rate does not allow that.
        """
        return RealTime(self.session, self.encoder, offset, is_launched=self.image is not None)

    def set_reference(self, ahead: int, values: ArrayLike) -> None:
        """Set the references from `ahead` steps on. Each step shifts the preview and holds its last point."""
        if not (isinstance(ahead, int | np.integer) and 0 <= ahead <= self._preview):
            raise DesignError(f"ahead must be an integer number of steps from 0 to {self._preview}, got {ahead!r}.")
        numbers = validate_finite_values(values, self._references, "reference")
        if numbers:
            self.encoder.set_reference(ahead, numbers)

    def set_parameters(self, values: ArrayLike) -> None:
        """Set all of `design.parameters`."""
        numbers = validate_finite_values(values, self.design.parameters, "parameter")
        if numbers:
            self.session.send_request(protocol.SET_PARAMETERS, *numbers)

    def tunable(self, name: str) -> float:
        """Return the firmware's current value of one of `design.tunables`."""
        index, _ = self._find_tunable(name)
        reply = self.session.send_request(protocol.GET_TUNABLE, index)
        value: float = self.session.layouts[protocol.VALUE.kind].unpack(reply)[-1]
        return value

    def set_tunable(self, name: str, value: float) -> None:
        """Set one parameter, weight, bound or gain, and return once the firmware has acknowledged it.

        A value out of range, or one that would make two bounds cross, raises DesignError and changes nothing.
        """
        index, tunable = self._find_tunable(name)
        number = validate_finite(value, name, DesignError)
        if abs(number) > FLOAT32_MAX:
            raise DesignError(f"{name} must be finite in float32, got {value!r}.")
        if not tunable.least <= number <= tunable.most:
            raise DesignError(
                f"{name} can be set from {tunable.least:g} to {tunable.most:g}, not to {number:g}. "
                "For a wider range, change the design and build it again."
            )
        reply = self.session.try_request(protocol.SET_TUNABLE, index, round_to_float32_within(tunable, number))
        if reply[0] != protocol.ERROR.kind:
            return
        paired_names = [each.name for each in self.design.tunables if each.name == tunable.below or each.below == name]
        if reply[1] == ErrorCode.BAD_VALUE and paired_names:
            limits = " and ".join(f"{other}, which is {self.tunable(other):g}" for other in paired_names)
            raise DesignError(f"{name} cannot be {number:g}: it would cross {limits}. Change that one first.")
        self.session.raise_error(reply)

    def show(self, picture: ArrayLike) -> None:
        """Send the camera an image for the next step: integers from 0 to 255, or fractions from 0 to 1."""
        self.session.send_image(picture)

    def step(self, measurements: ArrayLike) -> StepResult:
        """Run one control period in lock-step. A measurement that is NaN is a missing sample."""
        encoder = self.encoder
        numbers: Any = measurements
        if encoder.has_unbounded_signals:
            numbers = encoder.convert_measurements(measurements)
        elif isinstance(measurements, np.ndarray):
            numbers = measurements.tolist()
        kind = protocol.STEP_WITH_REFERENCE.kind if encoder.pending_point else protocol.STEP.kind
        try:
            reply = self.session.exchange_message(kind, *encoder.origins, *numbers, *encoder.pending_point)
        except (struct.error, OverflowError, TypeError):
            numbers = convert_to_float32(numbers, self.design.measurements, "measurement")
            reply = self.session.exchange_message(kind, *encoder.origins, *numbers, *encoder.pending_point)
        encoder.pending_point = ()
        if reply[0] == protocol.RESULT.kind:
            return self._decode_result(reply)
        if reply[1] != ErrorCode.NOT_CONNECTED:
            self.session.raise_error(reply)
        state = self.session.reconnect()
        return create_idle_result(self.design, state.mode, state.fault)

    def _decode_result(self, reply: bytes) -> StepResult:
        _, status, _, ticks, iterations, mode, fault, *numbers = self._result_layout.unpack(reply)
        values = np.array(numbers)
        inputs = values[: self._estimate_slice.start]
        estimate = values[self._estimate_slice]
        seen = values[self._estimate_slice.stop :]
        if self.encoder.origins:
            estimate = self.encoder.estimate_frame.convert_to_absolute(estimate, self.encoder.origins)
        return StepResult(inputs, estimate, STATUSES[status], iterations, ticks, MODES[mode], FAULTS[fault], seen)

    def _find_tunable(self, name: str) -> tuple[int, Tunable]:
        if not isinstance(name, str) or name not in self._tunables:
            raise DesignError(f"The design has no tunable {name!r}. {suggest_name(name, self._tunables)}")
        return self._tunables[name]


def _parse_choice(value: _Choice | str, choices: Sequence[_Choice], parameter_name: str) -> _Choice:
    by_name = {choice.name.lower(): choice for choice in choices}
    name = str(getattr(value, "name", value)).lower()
    if name not in by_name:
        raise DesignError(f"{name!r} is not a {parameter_name} that can be injected. {suggest_name(name, by_name)}")
    return by_name[name]
