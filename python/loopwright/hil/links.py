"""The two transports between the PC and the application: a function call, and a serial port."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import cffi
import serial

from loopwright import protocol
from loopwright.errors import LinkError, ToolError

_POLL_SECONDS = 0.01
_SLEEP_SECONDS = 0.0001
# A hello is often lost, to firmware that is still starting; a later request seldom, but it may take long.
_HELLO_RESEND_SECONDS = 0.02
_RESEND_SECONDS = 0.25
BITS_PER_BYTE = 10
# Far beyond any reply. It bounds what a port that never sends a zero can accumulate.
_MAX_FRAME_BYTES = 1 << 16
_MAX_NOTICES = 100_000
HEARTBEAT_MESSAGE = protocol.HEARTBEAT.create_layout({}).pack(protocol.HEARTBEAT.kind, 0, 0)


class Link(Protocol):
    def exchange_message(self, request: bytes) -> bytes:
        """Return the reply to a request, which the firmware has executed exactly once."""


@cache
def _create_ffi() -> cffi.FFI:
    ffi = cffi.FFI()
    ffi.cdef("size_t lw_sil_get_app_size(void);")
    ffi.cdef("size_t lw_sil_exchange_message(void *, const char *, size_t, char *);")
    return ffi


@cache
def _load_library(path: Path) -> Any:
    """cffi keeps every library that it opens, so each is opened once."""
    return _create_ffi().dlopen(str(path))


class CallLink:
    """Calls the application in a shared library. Each link has a separate state."""

    def __init__(self, path: Path) -> None:
        ffi = _create_ffi()
        try:
            self._library = _load_library(path)
        except OSError as error:
            raise ToolError(f"SIL cannot load its library: {error}. Delete {path.parent} to build it again.") from None
        self._app = ffi.new("uint64_t[]", self._library.lw_sil_get_app_size() // 8 + 1)
        self._reply = ffi.new("char[]", _MAX_FRAME_BYTES)
        self._buffer = ffi.buffer(self._reply)
        self._call = self._library.lw_sil_exchange_message

    def exchange_message(self, request: bytes) -> bytes:
        reply: bytes = self._buffer[: self._call(self._app, request, len(request), self._reply)]
        if not reply:
            raise LinkError("SIL ignored a request whose sequence number is stale. Open the target again.")
        return reply


class SerialLink:
    """Frames on a serial port. A request is repeated, with exponential backoff, until its reply or the timeout.

    Frames that answer no request wait in `notices`, each with the time.monotonic() at which it was read.
    """

    def __init__(self, port: serial.SerialBase, label: str, timeout: float) -> None:
        self._port = port
        self._label = label
        self._timeout = timeout
        self._partial_frame = b""
        self._write_lock = threading.Lock()
        self._has_received_bytes = False
        self.notices: deque[tuple[float, bytes]] = deque(maxlen=_MAX_NOTICES)
        self.baud: int = port.baudrate

    def exchange_message(self, request: bytes) -> bytes:
        with self._translate_errors():
            return self._repeat_request(request)

    def post_message(self, message: bytes) -> None:
        """Send a message that gets no reply. It is thread-safe."""
        with self._translate_errors():
            self._write_bytes(protocol.DELIMITER + protocol.encode_frame(message))

    def read_notices(self, timeout: float) -> None:
        """Read what has arrived, waiting up to `timeout` seconds while there are no notices."""
        deadline = time.monotonic() + timeout
        with self._translate_errors():
            while True:
                remaining = 0.0 if self.notices else deadline - time.monotonic()
                if self._port.in_waiting or remaining > _POLL_SECONDS:
                    self._read_replies()
                elif remaining > 0:
                    # A read would block for too long, and changing its timeout reconfigures the port.
                    time.sleep(min(remaining, _SLEEP_SECONDS))
                else:
                    return

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise LinkError(f"Lost the link to {self._label}: {error}. Check that it is still connected.") from None

    def _write_bytes(self, data: bytes) -> None:
        with self._write_lock:
            self._port.write(data)

    def _read_replies(self) -> list[bytes | None]:
        """Return the replies that the next bytes complete, with None for each corrupt frame."""
        received = self._port.read(self._port.in_waiting or 1)
        self._has_received_bytes = self._has_received_bytes or bool(received)
        *frames, self._partial_frame = (self._partial_frame[-_MAX_FRAME_BYTES:] + received).split(protocol.DELIMITER)
        replies: list[bytes | None] = []
        for message in map(protocol.decode_frame, filter(None, frames)):
            if message is not None and message[0] >= protocol.FIRST_NOTICE_KIND:
                self.notices.append((time.monotonic(), message))
            else:
                replies.append(message)
        return replies

    def _repeat_request(self, request: bytes) -> bytes:
        frame = protocol.encode_frame(request)
        is_handshake = request[0] == protocol.HELLO.kind
        resend_interval = _HELLO_RESEND_SECONDS if is_handshake else _RESEND_SECONDS
        resend_interval += len(frame) * BITS_PER_BYTE / self._port.baudrate
        deadline = time.monotonic() + self._timeout
        # A leading zero ends whatever the firmware has received in part.
        prefix = protocol.DELIMITER if is_handshake else b""
        while (now := time.monotonic()) < deadline:
            self._write_bytes(prefix + frame)
            resend = min(now + resend_interval, deadline)
            while time.monotonic() < resend:
                for reply in self._read_replies():
                    if reply is None:
                        resend = min(resend, now + _HELLO_RESEND_SECONDS)
                    elif reply[0] >= protocol.FIRST_REPLY_KIND and reply[2:4] == request[2:4]:
                        return reply
            prefix = protocol.DELIMITER
            resend_interval = min(2 * resend_interval, max(resend_interval, self._timeout / 8))
        raise LinkError(self._describe_timeout(is_handshake))

    def _describe_timeout(self, is_handshake: bool) -> str:
        summary = f"No reply from {self._label} within {self._timeout:g} s"
        if not is_handshake:
            return f"{summary}. The firmware has stopped, the line is broken, or a step needs a longer timeout."
        if self._has_received_bytes:
            return f"{summary}, only other data. Check that it runs Loopwright firmware at {self._port.baudrate} baud."
        return f"{summary}. Check that the board is powered, is wired to this port, and runs Loopwright firmware."


class Heartbeat:
    """Sends a heartbeat five times in each of the firmware's link timeouts, from a thread."""

    def __init__(self, link: SerialLink, link_timeout: float) -> None:
        self._stop_event = threading.Event()
        interval = min(link_timeout / 5, 1.0)
        self._thread = threading.Thread(target=self._send_heartbeats, args=(link, interval), daemon=True)
        self._thread.start()

    def _send_heartbeats(self, link: SerialLink, interval: float) -> None:
        # The next use of the link raises the error again.
        with suppress(LinkError):
            while not self._stop_event.wait(interval):
                link.post_message(HEARTBEAT_MESSAGE)

    def stop_thread(self) -> None:
        self._stop_event.set()
        self._thread.join()


@contextmanager
def open_serial(url: str, baud: int, label: str, timeout: float) -> Iterator[SerialLink]:
    try:
        port = serial.serial_for_url(url, baudrate=baud, timeout=_POLL_SECONDS, write_timeout=timeout, exclusive=True)
    except (OSError, ValueError) as error:
        from serial.tools.list_ports import comports

        port_names = ", ".join(sorted(info.device for info in comports())) or "none"
        raise LinkError(
            f"Cannot open the port {url}: {error}. Check its name, that you may use it, and that no other program "
            f"does. Serial ports on this computer: {port_names}."
        ) from None
    with port:
        # An FTDI adapter otherwise holds received bytes for 16 ms. Only Linux has the mode, and not on every device.
        with suppress(AttributeError, NotImplementedError, ValueError):
            port.set_low_latency_mode(True)
        yield SerialLink(port, label, timeout)
