"""A connection to one design's firmware: the handshake, numbered requests, and reconnection after a restart."""

import random
from typing import Any, NoReturn

from numpy.typing import ArrayLike

from loopwright import protocol
from loopwright.codegen import Bundle
from loopwright.errors import LinkError
from loopwright.hil.links import Link
from loopwright.hil.messages import FAULTS, MODES, State, create_layouts, split_image
from loopwright.protocol import SEQUENCE_MASK, Clock, ErrorCode, Fault
from loopwright.signals import get_names

_ERROR_DESCRIPTIONS: dict[int, str] = {
    ErrorCode.MALFORMED: "its kind or length is unknown. Build the firmware again",
    ErrorCode.BAD_VALUE: "one of its values is invalid",
    ErrorCode.WRONG_CLOCK_MODE: "the firmware runs on its own clock, and does not step on request. Use real_time()",
}


class Session:
    """`initial_state` is the supervisor's on connecting, and `restart_count` counts the firmware's restarts since."""

    def __init__(self, bundle: Bundle, link: Link, port: str | None) -> None:
        self.design = bundle.design
        self.link = link
        self.layouts = create_layouts(bundle.design)
        self.restart_count = 0
        self.expects_faults = bundle.design.supervisor is not None
        self._bundle = bundle
        self._port = port
        # Replies to an earlier connection may still be on the line.
        self._sequence = random.SystemRandom().randint(0, SEQUENCE_MASK)
        self.board_name, self.clock = self._perform_handshake()
        reply = self.send_request(protocol.GET_STATE)
        self.is_standalone = bool(reply[1])
        self.initial_state = self._decode_state(reply)

    def exchange_message(self, kind: int, *fields: Any) -> bytes:
        """Send the next request and return its reply, even if that is an error."""
        sequence = (self._sequence + 1) & SEQUENCE_MASK
        request = self.layouts[kind].pack(kind, 0, sequence, *fields)
        self._sequence = sequence
        return self.link.exchange_message(request)

    def try_request(self, message: protocol.Message, *fields: Any) -> bytes:
        """Return the reply to a request, even if that is an error. After a restart, reconnect and send it again."""
        reply = self.exchange_message(message.kind, *fields)
        if reply[0] == protocol.ERROR.kind and reply[1] == ErrorCode.NOT_CONNECTED:
            self.reconnect()
            return self.exchange_message(message.kind, *fields)
        return reply

    def send_request(self, message: protocol.Message, *fields: Any) -> bytes:
        """Return the reply to a request, or raise LinkError if the firmware rejects it."""
        reply = self.try_request(message, *fields)
        if reply[0] == protocol.ERROR.kind:
            self.raise_error(reply)
        return reply

    def send_image(self, image: ArrayLike) -> None:
        for index, pixels in enumerate(split_image(image, self.design)):
            self.send_request(protocol.IMAGE_CHUNK, 0, index, *pixels)

    def raise_error(self, reply: bytes) -> NoReturn:
        code = reply[1]
        if code == ErrorCode.FAULT_LATCHED:
            raise LinkError(f"The firmware will not arm: it is {self.get_state().words}. Fix the cause, and clear it.")
        raise LinkError(f"The firmware rejected a request: {_ERROR_DESCRIPTIONS.get(code, f'error code {code}')}.")

    def get_state(self) -> State:
        return self._decode_state(self.send_request(protocol.GET_STATE))

    def reconnect(self) -> State:
        """Connect again to firmware that has restarted. Raise LinkError unless an expected fault was the cause."""
        self._perform_handshake()
        self.restart_count += 1
        reply = self.exchange_message(protocol.GET_STATE.kind)
        if reply[0] != protocol.STATE.kind:
            raise LinkError("The firmware keeps restarting. Check its power.")
        state = self._decode_state(reply)
        if state.fault not in (Fault.CPU, Fault.WATCHDOG):
            raise LinkError("The firmware has restarted and lost the controller's state. Check its power.")
        if not self.expects_faults:
            raise LinkError(f"The controller's state is lost: {state.fault.words}.")
        return state

    def _decode_state(self, reply: bytes) -> State:
        *_, step, signal_index, mode, fault = self.layouts[protocol.STATE.kind].unpack(reply)
        supervisor = self.design.supervisor
        envelope_names = list(supervisor.envelope) if supervisor else []
        signal_names = {Fault.SENSOR: get_names(self.design.sensed), Fault.ENVELOPE: envelope_names}.get(fault, [])
        signal = signal_names[signal_index] if signal_index < len(signal_names) else None
        return State(MODES[mode], FAULTS[fault], step, signal)

    def _perform_handshake(self) -> tuple[str, Clock]:
        """Return the board's name and the unit of its ticks."""
        bundle = self._bundle
        reply = self.send_request(protocol.HELLO, protocol.VERSION, bundle.hash)
        _, clock, _, version, design_hash, board_name = self.layouts[protocol.WELCOME.kind].unpack(reply)
        firmware = f"The firmware on {self._port}" if self._port else "The firmware"
        if version != protocol.VERSION:
            raise LinkError(
                f"{firmware} comes from another version of Loopwright: its protocol version is {version:08x}, "
                f"expected {protocol.VERSION:08x}. Build and load it again."
            )
        if design_hash != bundle.hash:
            raise LinkError(
                f"{firmware} was built from another design: its hash is {design_hash:016x}, and that of "
                f"{bundle.name!r} is {bundle.hash:016x}. Build this design and load it, or run the firmware's design."
            )
        return board_name.rstrip(b"\0").decode(errors="replace"), Clock(clock)
