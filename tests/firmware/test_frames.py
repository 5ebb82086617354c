"""The firmware's end of the line, fed raw bytes."""

import random
import struct
import zlib
from contextlib import contextmanager
from dataclasses import replace

import pytest
import serial
from cobs import cobs
from firmware.probe import PREVIEW, Probe

from loopwright import protocol
from loopwright.hil.launcher import launch_firmware
from loopwright.protocol import ErrorCode
from loopwright.toolchain import build


class Line:
    """A client written from the manual, without loopwright.hil."""

    def __init__(self, port):
        self.port = port

    def send_frames(self, *frames):
        self.port.write(b"".join(frames))

    def receive_message(self):
        data = cobs.decode(self.port.read_until(b"\0")[:-1])
        assert data, "no reply"
        assert struct.pack("<I", zlib.crc32(data[:-4])) == data[-4:]
        return data[:-4]

    def send_hello(self, sequence=0, version=protocol.VERSION, design=0x0123456789ABCDEF):
        self.send_frames(b"\0", encode_frame(struct.pack("<BBHIQ", 0x01, 0, sequence, version, design)))
        return self.receive_message()

    def arm_firmware(self, sequence=0):
        """Connect and arm, so that the next request is number `sequence` + 1."""
        self.send_hello((sequence - 1) % 0x10000)
        self.send_frames(encode_frame(struct.pack("<BBH", 0x09, 0, sequence)))
        assert struct.unpack("<BBHIHBB", self.receive_message())[-2:] == (1, 0)

    def receive_result(self):
        """Return the sequence number of a result, and the step count."""
        kind, _, sequence, *_, steps = struct.unpack_from("<BBHIHBBf", self.receive_message())
        assert kind == 0x82
        return sequence, steps


def encode_frame(message):
    return cobs.encode(message + struct.pack("<I", zlib.crc32(message))) + b"\0"


def encode_step(sequence):
    return encode_frame(struct.pack("<BBH2f", 0x02, 0, sequence, 1.5, 0.0))


@contextmanager
def connect_line(board, probe=None):
    with launch_firmware(build(probe or Probe(), board)) as path, serial.Serial(path, timeout=0.1) as port:
        line = Line(port)
        for _ in range(300):  # until it has started
            line.send_frames(b"\0", encode_step(0))
            if port.read(1):
                break
        port.timeout = 30
        line.send_frames(b"\0", encode_step(0xABCD))
        while b"\xcd\xab" not in port.read_until(b"\0"):
            pass
        line.arm_firmware()
        yield line


@pytest.fixture(params=["host", "stm32f405", "mps2-an386"])
def line(request):
    with connect_line(request.param) as line:
        yield line


def test_the_c_header_is_generated_from_the_schema():
    assert protocol.HEADER_FILE.read_text() == protocol.generate_c_header(), "run python -m loopwright.protocol"


def test_the_protocol_version_depends_on_the_wire_layout_and_not_on_names():
    def compute_version_with(**changes):
        value = replace(protocol.VALUE, name="other", fields=(replace(protocol.VALUE.fields[0], **changes),))
        messages = protocol.REQUESTS + protocol.REPLIES
        return protocol.compute_version(value if message is protocol.VALUE else message for message in messages)

    assert compute_version_with(name="renamed") == protocol.VERSION
    for changes in ({"format_code": "I"}, {"length": 2}, {"length": protocol.Size.INPUTS}):
        assert compute_version_with(**changes) != protocol.VERSION


def test_a_repeated_request_gets_the_same_reply_and_no_second_step(line):
    line.send_frames(encode_step(1), encode_step(1), encode_step(1), encode_step(2))
    assert line.receive_message() == line.receive_message() == line.receive_message()
    assert line.receive_result() == (2, 2)


def test_stale_requests_and_echoed_replies_are_ignored(line):
    line.send_frames(
        encode_step(1),
        encode_step(2),
        encode_step(1),
        encode_step(0x8002),
        encode_frame(struct.pack("<BBH", 0x83, 0, 3)),
        encode_step(3),
    )
    assert [line.receive_result() for _ in range(3)] == [(1, 1), (2, 2), (3, 3)]


def test_an_abandoned_request_blocks_no_later_one_and_is_never_executed_after_it(line):
    line.send_frames(encode_step(2), encode_step(1), encode_step(3))
    assert [line.receive_result() for _ in range(2)] == [(2, 1), (3, 2)]


def test_the_sequence_number_wraps(line):
    line.arm_firmware(0xFFFE)
    line.send_frames(encode_step(0xFFFF), encode_step(0), encode_step(1))
    assert [line.receive_result() for _ in range(3)] == [(0xFFFF, 1), (0, 2), (1, 3)]


def test_no_truncated_or_corrupt_frame_is_executed(line):
    frame = encode_step(1)[:-1]
    for length in range(1, len(frame)):
        line.send_frames(frame[:length], b"\0", frame[length:], b"\0")
    for bit in range(8 * len(frame)):
        line.send_frames((int.from_bytes(frame) ^ 1 << bit).to_bytes(len(frame)), b"\0")
    line.send_frames(encode_step(2))
    assert line.receive_result() == (2, 1)


def test_the_line_recovers_from_noise_of_any_length(line):
    generator = random.Random(0)
    for sequence, length in enumerate([1, 5, 30, 300, 3000], 1):
        noise = generator.randbytes(length)
        line.send_frames(noise, b"\0", noise.replace(b"\0", b"\xff"), b"\0", encode_step(sequence))
        assert line.receive_result() == (sequence, sequence)


@pytest.mark.parametrize(
    ("request_bytes", "error_code"),
    [
        (struct.pack("<BBH", 0x7F, 0, 1), ErrorCode.MALFORMED),
        (struct.pack("<BBHf", 0x02, 0, 1, 1.0), ErrorCode.MALFORMED),
        (struct.pack("<BBHIf", 0x04, 0, 1, PREVIEW + 1, 1.0), ErrorCode.BAD_VALUE),
        (struct.pack("<BBH2fIf", 0x03, 0, 1, 1.0, 1.0, 0, float("nan")), ErrorCode.BAD_VALUE),
    ],
)
def test_a_valid_frame_with_an_invalid_request_is_rejected(request_bytes, error_code):
    with connect_line("host") as line:
        line.send_frames(encode_frame(request_bytes), encode_step(2))
        assert line.receive_message() == struct.pack("<BBH", 0x84, error_code, 1)
        assert line.receive_result() == (2, 1)


@pytest.mark.parametrize("mismatch", [{"design": 1}, {"version": 1}])
def test_a_mismatched_handshake_leaves_the_firmware_disconnected(mismatch):
    with connect_line("host") as line:
        assert struct.unpack_from("<IQ", line.send_hello(**mismatch), 4) == (protocol.VERSION, Probe().hash)
        line.send_frames(encode_step(1))
        assert line.receive_message() == struct.pack("<BBH", 0x84, ErrorCode.NOT_CONNECTED, 1)


def test_long_frames_agree_with_the_cobs_library_wherever_their_zeros_lie():
    size = 4 * 130
    generator = random.Random(1)
    with connect_line("host", Probe(measurements=130)) as line:
        for sequence in range(1, size + 1):
            payload = bytearray(generator.choices(range(1, 256), k=size))
            payload[sequence - 1] = 0
            line.send_frames(encode_frame(struct.pack("<BBH", 0x02, 0, sequence) + payload))
            assert line.receive_message()[-size:] == payload
