"""The messages between a PC and the firmware: the one schema from which both ends are generated.

`python -m loopwright.protocol` rewrites the C end, firmware/app/lw_messages.h.
"""

import struct
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum

from cobs import cobs

from loopwright.files import FIRMWARE_DIRECTORY, write_file_atomically

HEADER_FILE = FIRMWARE_DIRECTORY / "app" / "lw_messages.h"
DELIMITER = b"\0"
SEQUENCE_MASK = 0xFFFF
CRC_BYTES = 4
MAX_COBS_BLOCK_BYTES = 254
FIRST_REPLY_KIND = 0x80
FIRST_NOTICE_KIND = 0xC0
# In seconds. A board compares times within half the range of its 32-bit count of microseconds.
MAX_CLOCK_PERIOD = 1000.0
# An image is sent in chunks of this many pixels, so that in real time it never delays a sensor frame for long.
CHUNK_PIXELS = 64
_C_TYPES = {"B": "uint8_t", "H": "uint16_t", "I": "uint32_t", "Q": "uint64_t", "f": "float", "s": "char"}


class Status(IntEnum):
    """The result code of a control step. The inputs are finite and within their bounds in every case.

    A message carries it as an opaque byte, so a new status does not change the protocol's version.

    Attributes
    ----------
    SOLVED
        The controller computed the inputs from this step's measurements.
    CAPPED
        The solver reached its iteration or cycle limit. The inputs are its best iterate.
    BAD_MEASUREMENT
        There was no valid measurement.
    FAILED
        The model or the cost is not finite at this state. The controller resets in the next step.
    INFEASIBLE
        The hard constraints are infeasible. The inputs minimise their violation.
    HANDED_OVER
        An imitating network is out of its training range. The inputs are its fallback's.
    UNTRAINED
        The same without a fallback. The inputs are the network's extrapolation.
    IDLE
        No controller ran. The inputs are the fault output.

    Examples
    --------
    >>> from loopwright_hil import Status
    >>> Status.SOLVED.words
    'solved'
    """

    SOLVED = 0
    CAPPED = 1
    BAD_MEASUREMENT = 2
    FAILED = 3
    INFEASIBLE = 4
    HANDED_OVER = 5
    UNTRAINED = 6
    IDLE = 7

    @property
    def words(self) -> str:
        """A description of the status."""
        return _STATUS_DESCRIPTIONS[self]


_STATUS_DESCRIPTIONS = {
    Status.SOLVED: "solved",
    Status.CAPPED: "stopped at the iteration cap",
    Status.BAD_MEASUREMENT: "bad measurement",
    Status.FAILED: "the solver failed",
    Status.INFEASIBLE: "the hard limits could not all hold",
    Status.HANDED_OVER: "the network handed over to its fallback",
    Status.UNTRAINED: "the network was outside its trained range",
    Status.IDLE: "no controller ran",
}


class Mode(IntEnum):
    """The state of the supervisor's state machine, which selects the source of the outputs.

    Attributes
    ----------
    DISARMED
        The actuators are disabled.
    ARMED
        The design's controller sets the outputs.
    FALLBACK
        The fallback controller sets the outputs.
    SAFE
        The outputs are the fault output.

    Examples
    --------
    >>> from loopwright_hil import Mode
    >>> Mode.FALLBACK.words
    'on the fallback controller'
    """

    DISARMED = 0
    ARMED = 1
    FALLBACK = 2
    SAFE = 3

    @property
    def words(self) -> str:
        """A description of the mode."""
        return ("disarmed", "armed", "on the fallback controller", "stopped at the fault output")[self]


class Fault(IntEnum):
    """The code of the first fault. It stays latched until it is cleared.

    The members are NONE, SENSOR, SOLVER, DEADLINE, LINK, ENVELOPE, CPU and WATCHDOG.

    Examples
    --------
    >>> from loopwright_hil import Fault
    >>> Fault.DEADLINE.words
    'a step missed its deadline'
    """

    NONE = 0
    SENSOR = 1
    SOLVER = 2
    DEADLINE = 3
    LINK = 4
    ENVELOPE = 5
    CPU = 6
    WATCHDOG = 7

    @property
    def words(self) -> str:
        """A description of the fault."""
        return _FAULT_DESCRIPTIONS[self]


_FAULT_DESCRIPTIONS = {
    Fault.NONE: "no fault",
    Fault.SENSOR: "a sensor was stuck or reversed, or its samples were missing or out of range",
    Fault.SOLVER: "the controller gave no usable input",
    Fault.DEADLINE: "a step missed its deadline",
    Fault.LINK: "the link to the PC was lost",
    Fault.ENVELOPE: "the plant left its envelope",
    Fault.CPU: "a CPU fault restarted the firmware",
    Fault.WATCHDOG: "the firmware hung, and its watchdog restarted it",
}


class Phase(IntEnum):
    """The point in a step at which an injected fault is triggered.

    Attributes
    ----------
    SENSE
        After the sensors are read.
    CONTROL
        After the controller has run.
    OUTPUT
        After the outputs are written.

    Examples
    --------
    >>> from loopwright_hil import Phase
    >>> Phase["CONTROL"].value
    1
    """

    SENSE = 0
    CONTROL = 1
    OUTPUT = 2


class ErrorCode(IntEnum):
    """The reason for which the firmware rejected a request."""

    NOT_CONNECTED = 1
    MALFORMED = 2
    BAD_VALUE = 3
    FAULT_LATCHED = 4
    WRONG_CLOCK_MODE = 5


class Clock(IntEnum):
    """The unit of a step's ticks."""

    NANOSECONDS = 0
    CYCLES = 1
    INSTRUCTIONS = 2


class Size(IntEnum):
    """An array length that depends on the design. In C it is the macro of the same name after `LW_`."""

    ODOMETERS = 0
    MEASUREMENTS = 1
    REFERENCES = 2
    PARAMETERS = 3
    INPUTS = 4
    ESTIMATES = 5
    CAMERA_MEASUREMENTS = 6
    TELEMETRY_VALUES = 7
    CHUNK_BYTES = 8


@dataclass(frozen=True)
class Field:
    """`format_code` is a format character of `struct`."""

    name: str
    format_code: str
    length: int | Size = 1


HEADER = (Field("kind", "B"), Field("code", "B"), Field("sequence", "H"))


@dataclass(frozen=True)
class Message:
    """A header, then `fields`. They are ordered so that C needs no padding between them."""

    name: str
    kind: int
    fields: tuple[Field, ...] = ()

    def create_layout(self, sizes: Mapping[Size, int]) -> struct.Struct:
        layout = "<"
        for field in HEADER + self.fields:
            length = sizes[field.length] if isinstance(field.length, Size) else field.length
            layout += f"{length}{field.format_code}"
        return struct.Struct(layout)


_IDENTITY = (Field("protocol_version", "I"), Field("design_hash", "Q"))
# The odometers' measurements, references and estimates in a message are relative to these.
_ORIGINS = Field("origins", "f", Size.ODOMETERS)
_MEASUREMENTS = Field("measurements", "f", Size.MEASUREMENTS)
_REFERENCE_POINT = (Field("steps_ahead", "I"), Field("reference", "f", Size.REFERENCES))
_STEP_RESULT = (
    Field("ticks", "I"),
    Field("iterations", "H"),
    Field("mode", "B"),
    Field("fault", "B"),
    Field("inputs", "f", Size.INPUTS),
    Field("estimate", "f", Size.ESTIMATES),
    Field("camera_measurements", "f", Size.CAMERA_MEASUREMENTS),
)
_CHUNK = (Field("image_number", "H"), Field("chunk_index", "H"), Field("pixels", "B", Size.CHUNK_BYTES))
_TIMING = (Field("step", "I"), Field("time_us", "I"), Field("age_us", "I"), Field("busy_us", "I"))
_COUNTERS = tuple(Field(name, "H") for name in ("lost_frames", "missed_frames", "overruns", "overflows"))
_STATE = (Field("step", "I"), Field("fault_signal_index", "H"), Field("mode", "B"), Field("fault", "B"))
_TELEMETRY = Field("telemetry", "f", Size.TELEMETRY_VALUES)

# HELLO and WELCOME keep their layout in every version, so that each end can detect that the other's differs.
HELLO = Message("hello", 0x01, _IDENTITY)
STEP = Message("step", 0x02, (_ORIGINS, _MEASUREMENTS))
STEP_WITH_REFERENCE = Message("step_with_reference", 0x03, (_ORIGINS, _MEASUREMENTS, *_REFERENCE_POINT))
SET_REFERENCE = Message("set_reference", 0x04, (_ORIGINS, *_REFERENCE_POINT))
SET_PARAMETERS = Message("set_parameters", 0x05, (Field("values", "f", Size.PARAMETERS),))
SET_TUNABLE = Message("set_tunable", 0x06, (Field("index", "I"), Field("value", "f")))
GET_TUNABLE = Message("get_tunable", 0x07, (Field("index", "I"),))
GET_STATE = Message("get_state", 0x08)
ARM = Message("arm", 0x09)
DISARM = Message("disarm", 0x0A)
CLEAR = Message("clear", 0x0B)
START = Message("start", 0x0C, (Field("offset_us", "I"), Field("report_interval", "I")))
STOP = Message("stop", 0x0D)
INJECT = Message("inject", 0x0E, (Field("fault", "B"), Field("phase", "B")))
IMAGE_CHUNK = Message("image_chunk", 0x0F, _CHUNK)
# These three are sent once and never acknowledged, since a late one is of no use.
SENSOR_FRAME = Message("sensor_frame", 0x40, (_ORIGINS, _MEASUREMENTS, *_REFERENCE_POINT))
HEARTBEAT = Message("heartbeat", 0x41)
STREAMED_CHUNK = Message("streamed_chunk", 0x42, _CHUNK)

WELCOME = Message("welcome", 0x81, (*_IDENTITY, Field("board_name", "s", 24)))
RESULT = Message("result", 0x82, _STEP_RESULT)
ACK = Message("ack", 0x83)
ERROR = Message("error", 0x84)
VALUE = Message("value", 0x85, (Field("value", "f"),))
STATE = Message("state", 0x86, _STATE)
# These two are notices, which answer no request.
REPORT = Message("report", 0xC0, (*_TIMING, *_COUNTERS, *_STEP_RESULT, _TELEMETRY, _ORIGINS))
NOT_CONNECTED = Message("not_connected", 0xC1)

REQUESTS = (
    *(HELLO, STEP, STEP_WITH_REFERENCE, SET_REFERENCE, SET_PARAMETERS, SET_TUNABLE, GET_TUNABLE, GET_STATE),
    *(ARM, DISARM, CLEAR, START, STOP, INJECT, IMAGE_CHUNK, SENSOR_FRAME, HEARTBEAT, STREAMED_CHUNK),
)
REPLIES = (WELCOME, RESULT, ACK, ERROR, VALUE, STATE, REPORT, NOT_CONNECTED)
_WIRE_ENUMS = {"mode": Mode, "fault": Fault, "phase": Phase, "error": ErrorCode, "clock": Clock}


def compute_version(messages: Iterable[Message]) -> int:
    """Return the CRC-32 of the kinds, the fields' types and lengths, and the codes' values. No name enters it."""
    distinct_sizes = {size: 1000 + size for size in Size}
    layouts = sorted((message.kind, message.create_layout(distinct_sizes).format) for message in messages)
    codes = [sorted(map(int, enum)) for enum in _WIRE_ENUMS.values()]
    return zlib.crc32(repr((layouts, codes, CHUNK_PIXELS)).encode())


VERSION = compute_version(REQUESTS + REPLIES)


def get_framed_size(size: int) -> int:
    """Return the maximum number of bytes that a message of `size` bytes takes on the wire."""
    return size + CRC_BYTES + (size + CRC_BYTES) // MAX_COBS_BLOCK_BYTES + 2


def encode_frame(message: bytes) -> bytes:
    """Return `message` with its CRC-32, COBS-encoded and followed by the delimiter."""
    return cobs.encode(message + _compute_crc(message)) + DELIMITER


def decode_frame(encoded: bytes) -> bytes | None:
    """Return the message in the bytes between two delimiters, or None if they are corrupt."""
    try:
        decoded: bytes = cobs.decode(encoded)
    except cobs.DecodeError:
        return None
    message = decoded[:-CRC_BYTES]
    has_header = len(message) >= 4
    return message if has_header and _compute_crc(message) == decoded[-CRC_BYTES:] else None


def _compute_crc(message: bytes) -> bytes:
    return zlib.crc32(message).to_bytes(CRC_BYTES, "little")


def _format_struct(name: str, fields: tuple[Field, ...]) -> str:
    members = ""
    byte_counts = []
    for field in fields:
        length = f"LW_{field.length.name}" if isinstance(field.length, Size) else str(field.length)
        subscript = "" if length == "1" else f"[{length}]"
        members += f"    {_C_TYPES[field.format_code]} {field.name}{subscript};\n"
        width = struct.calcsize("<" + field.format_code)
        byte_counts.append(f"{width} * {length}" if subscript else str(width))
    return (
        f"__extension__ typedef struct {{\n{members}}} lw_{name}_t;\n"
        f'_Static_assert(sizeof(lw_{name}_t) == {" + ".join(byte_counts)}, "padding");'
    )


def _format_enum(name: str, values: Mapping[str, int]) -> str:
    members = "".join(f"    LW_{name.upper()}_{key.upper()} = 0x{value:02x},\n" for key, value in values.items())
    return f"typedef enum {{\n{members}}} lw_{name}_t;"


def _format_union(name: str, messages: Iterable[Message]) -> str:
    members = "".join(f"    lw_{message.name}_message_t {message.name};\n" for message in messages)
    return f"typedef union {{\n    lw_header_t header;\n{members}}} lw_{name}_t;"


def generate_c_header() -> str:
    """Return the text of HEADER_FILE."""
    messages = REQUESTS + REPLIES
    constants = {
        "PROTOCOL_VERSION": f"0x{VERSION:08x}u",
        "FIRST_REPLY_KIND": f"0x{FIRST_REPLY_KIND:02x}",
        "CRC_BYTES": f"{CRC_BYTES}u",
        "MAX_COBS_BLOCK_BYTES": f"{MAX_COBS_BLOCK_BYTES}u",
        "CHUNK_PIXELS": CHUNK_PIXELS,
        "CHUNK_BYTES": "(LW_IMAGE_BYTES > 0 ? LW_CHUNK_PIXELS : 0)",
    }
    sections = [
        "/* Generated from loopwright/protocol.py by `python -m loopwright.protocol`. Regenerate to change.\n"
        " * An array has length 0, and takes no bytes, where the design has no such signal. */\n"
        "#ifndef LW_MESSAGES_H\n#define LW_MESSAGES_H",
        "#include <stdint.h>",
        '#include "lw_design.h"',
        "\n".join(f"#define LW_{name} {value}" for name, value in constants.items()),
        _format_enum("kind", {message.name: message.kind for message in messages}),
        *(_format_enum(name, enum.__members__) for name, enum in _WIRE_ENUMS.items()),
        _format_struct("header", HEADER),
        *(_format_struct(f"{message.name}_message", HEADER + message.fields) for message in messages),
        _format_union("request", REQUESTS),
        _format_union("reply", REPLIES),
        "#endif\n",
    ]
    return "\n\n".join(sections)


if __name__ == "__main__":
    write_file_atomically(HEADER_FILE, generate_c_header())
