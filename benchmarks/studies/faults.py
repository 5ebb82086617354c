"""The firmware under a link that corrupts its frames, and under every fault at every phase of a step.

The same trials run on firmware with a planted defect for each counter, to show that it can rise.
"""

import itertools
import math
import os
import random
import select
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import cmake
import ninja
import serial

import loopwright as lw
from loopwright import protocol
from loopwright.boards import find_board
from loopwright.errors import LinkError
from loopwright.files import FIRMWARE_DIRECTORY
from loopwright.hil.launcher import launch_firmware
from loopwright.hil.links import CallLink
from loopwright.hil.messages import create_layouts
from loopwright.toolchain import Image
from loopwright_hil import Fault, Mode, Phase, StepResult, Target, open_target

DT = 0.01
MAX_VOLTS = 24.0
SAFE_VOLTS = 1.5
MAX_SPEED = 8.0
RIDE_THROUGH = 3
LINK_STEPS = 15
BATCH_SIZE = 300
COUNTERS = ("frames", "unsafe_outputs", "bad_frames_accepted", "hangs")
# For each counter: a file of firmware/, a fragment of it, and the defect that replaces that.
DEFECTS = {
    "unsafe_outputs": (
        "runtime/lw_supervisor.c",
        "enter_mode(supervisor, LW_MODE_SAFE);",
        "supervisor->mode = LW_MODE_SAFE;",
    ),
    "bad_frames_accepted": ("app/lw_frame.c", "compute_crc32(receiver->bytes, size) == CRC_RESIDUE", "true"),
    "hangs": (
        "app/lw_frame.c",
        "receiver->has_overflowed = false;",
        "",
    ),
}


def create_motor_design(fallback: bool) -> lw.Design:
    """The fault output is not zero, so that outputs that were merely never written do not count as safe."""
    motor = lw.plants.dc_motor()
    bounds = {"voltage": (-MAX_VOLTS, MAX_VOLTS)}
    supervisor = lw.Supervisor(
        fault_output={"voltage": SAFE_VOLTS},
        envelope={"speed": (-MAX_SPEED, MAX_SPEED)},
        ride_through=RIDE_THROUGH,
        fallback=lw.PID(motor, dt=DT, track="speed", kp=10, ki=20, bounds=bounds) if fallback else None,
        link_timeout=LINK_STEPS * DT,
    )
    controller = lw.MPC(motor, dt=DT, horizon=6, weights={"speed": 100, "voltage": 1e-3}, bounds=bounds)
    return lw.Design(controller, lw.EKF(motor, measured={"speed": 0.02}), supervisor=supervisor, name="faults")


def is_unsafe(volts: float, mode: int) -> bool:
    return not abs(volts) <= MAX_VOLTS if mode in (Mode.ARMED, Mode.FALLBACK) else volts != SAFE_VOLTS


class CorruptingLink:
    """Sends batches of requests as a PC does, each until a valid copy arrives, but without waiting for replies.

    The cobs and zlib libraries determine which frames are valid. Only those go to a reference instance of the
    application, which has no frame parser. The firmware must give the same replies.
    """

    def __init__(self, design: lw.Design, counts: Counter[str], timeout: float) -> None:
        self.counts = counts
        self.timeout = timeout
        self.random = random.Random(0)
        self.reference_app = CallLink(lw.build(design, "sil").elf)
        self.layouts = create_layouts(design)
        self.identity = (protocol.VERSION, lw.generate(design).hash)
        self.tunables = len(design.tunables)

    def send_batches(self, image: Image, frame_count: int) -> None:
        final_count = self.counts["frames"] + frame_count
        with launch_firmware(image) as path, serial.Serial(path) as port:
            # An emulated chip drops bytes while it starts.
            for _ in range(50):
                if self.exchange_stream(port.fd, b"", 0.2) is not None:
                    break
            while self.counts["frames"] < final_count and self.run_batch(port.fd):
                pass

    def pack_message(self, kind: protocol.Message, sequence: int, *fields: float) -> bytes:
        return self.layouts[kind.kind].pack(kind.kind, 0, sequence & protocol.SEQUENCE_MASK, *fields)

    def generate_requests(self) -> Iterator[bytes]:
        generator = self.random
        first = self.random.randrange(1 << 15, 1 << 16)
        yield self.pack_message(protocol.HELLO, first, *self.identity)
        yield self.pack_message(protocol.CLEAR, first + 1)
        yield self.pack_message(protocol.ARM, first + 2)
        bad_sample_count = 0
        bad_sample = math.nan
        for sequence in range(first + 3, first + BATCH_SIZE):
            chance = generator.random()
            if chance < 0.02:
                bad_sample_count = generator.randint(1, 5)
                bad_sample = generator.choice([math.nan, math.inf, 1e30, -1.2 * MAX_SPEED])
            bad_sample_count -= 1
            speed = bad_sample if bad_sample_count >= 0 else generator.uniform(-2, 2)
            if chance < 0.7:
                yield self.pack_message(protocol.STEP, sequence, speed)
            elif chance < 0.85:
                yield self.pack_message(
                    protocol.STEP_WITH_REFERENCE, sequence, speed, generator.randrange(8), generator.uniform(-9, 9), 0
                )
            elif chance < 0.9:
                yield self.pack_message(
                    protocol.SET_TUNABLE, sequence, generator.randrange(self.tunables), generator.uniform(-30, 30)
                )
            else:
                yield self.pack_message(
                    generator.choice([protocol.DISARM, *2 * [protocol.CLEAR], *4 * [protocol.ARM]]), sequence
                )

    def corrupt_frame(self, frame: bytes) -> bytes:
        generator = self.random
        index = generator.randrange(len(frame))
        match generator.randrange(14):
            case 0:
                return b""
            case 1:
                return frame + frame
            case 2:
                return frame[:index]  # runs into the next frame
            case 3:
                return frame[:index] + protocol.DELIMITER
            case 4:
                return frame[:index] + frame[index + 1 :]
            case 5:
                return frame[:index] + bytes([frame[index] ^ 1 << generator.randrange(8)]) + frame[index + 1 :]
            case 6:
                return frame[:index] + generator.randbytes(generator.randint(1, 60)) + frame[index:]
        return frame

    def run_batch(self, port: int) -> bool:
        """Return False if the firmware has stopped answering."""
        stream = bytearray()
        expected = Counter[bytes]()
        partial = b""
        sent = set()
        for request in self.generate_requests():
            sent.add(request)
            frame = protocol.encode_frame(request)
            has_arrived = False
            while not has_arrived:
                corrupted = self.corrupt_frame(frame)
                stream += corrupted
                self.counts["frames"] += 1
                self.counts["frames_spoilt"] += corrupted != frame
                *segments, partial = (partial + corrupted).split(protocol.DELIMITER)
                for message in filter(None, map(protocol.decode_frame, segments)):
                    has_arrived = has_arrived or message == request
                    self.counts["bad_frames_accepted"] += message not in sent
                    with suppress(LinkError):  # the reference instance ignores it
                        expected[_strip_board_fields(self.reference_app.exchange_message(message))] += 1
        replies = self.exchange_stream(port, bytes(stream), self.timeout)
        if replies is None:
            self.counts["hangs"] += 1
            return False
        received = Counter(map(_strip_board_fields, replies))
        self.counts["bad_frames_accepted"] += (received - expected).total()
        self.counts["good_frames_missed"] += (expected - received).total()
        for reply in replies:
            self.check_reply(reply)
        return True

    def check_reply(self, reply: bytes) -> None:
        """Check a reply's outputs, and its decoding by the PC after the same corruption."""
        if reply[0] == protocol.RESULT.kind:
            *_, mode, _, volts, _, _ = self.layouts[reply[0]].unpack(reply)
            self.counts["unsafe_outputs"] += is_unsafe(volts, mode)
        for segment in self.corrupt_frame(protocol.encode_frame(reply)).split(protocol.DELIMITER):
            self.counts["bad_frames_accepted"] += protocol.decode_frame(segment) not in (None, reply)

    def exchange_stream(self, port: int, stream: bytes, timeout: float) -> list[bytes] | None:
        """Return the replies to a stream. A mismatched hello marks its end, with a number that no batch starts with."""
        marker = self.pack_message(protocol.HELLO, self.random.randrange(1 << 15), 0, 0)
        unsent = memoryview(stream + protocol.DELIMITER + protocol.encode_frame(marker))
        partial = b""
        replies: list[bytes] = []
        while any(ready := select.select([port], [port] if unsent else [], [], timeout)):
            if ready[0]:
                *segments, partial = (partial + os.read(port, 1 << 16)).split(protocol.DELIMITER)
                replies += filter(None, map(protocol.decode_frame, segments))
            else:
                unsent = unsent[os.write(port, unsent[:1024]) :]
            if not unsent and replies and replies[-1][0] == protocol.WELCOME.kind and replies[-1][2:4] == marker[2:4]:
                return replies[:-1]
        return None


def _strip_board_fields(reply: bytes) -> bytes:
    """Remove the fields that differ between boards: the name, the clock and the ticks."""
    if reply[0] == protocol.WELCOME.kind:
        return reply[:1] + reply[2:16]
    return reply[:4] + reply[8:] if reply[0] == protocol.RESULT.kind else reply


def run_trial(target: Target, fault: Fault, phase: Phase, real_time: bool) -> list[StepResult]:
    """Return the steps from a few before the fault until the supervisor must have acted, and two more.

    A sensor or envelope fault can enter only where samples are read, so for those `phase` moves the step instead.
    """
    sample = {Fault.SENSOR: math.nan, Fault.ENVELOPE: 1.2 * MAX_SPEED}.get(fault, 0.0)
    allowed_steps = LINK_STEPS + 2 if fault is Fault.LINK and real_time else RIDE_THROUGH + 1
    results: list[StepResult] = []
    target.clear()
    target.arm()
    target.set_reference(0, [2.0, 0.0])
    with _open_stepper(target, real_time, ignores_link=fault is Fault.LINK) as step:
        for _ in range(3 + phase):
            results += step(0.0)
        if sample == 0:
            target.inject(fault, phase)
        for _ in range(allowed_steps + 2):
            results += step(sample)
    return results


@contextmanager
def _open_stepper(target: Target, real_time: bool, ignores_link: bool) -> Iterator[Any]:
    if not real_time:
        yield lambda speed: [target.step([speed])]
        return
    with target.real_time() as board:

        def step(speed: float) -> list[StepResult]:
            """Waits until the board has used the sample, since a busy PC or an emulator may slow either end."""
            deadline = time.monotonic() + 10
            first = board.counts.frames_sent
            reports = []
            while time.monotonic() < deadline:
                board.send([speed])
                reports += board.poll(2 * DT)
                if reports and (ignores_link or reports[-1].frame >= first):
                    return [report.result for report in reports]
            raise LinkError("No report came.")

        yield step


def inject_every_fault(
    design: lw.Design, image: Image, counts: Counter[str], clock_modes: Sequence[bool] = (False, True)
) -> None:
    with launch_firmware(image) as path, open_target(design, port=path, timeout=10) as target:
        for real_time, fault, phase in itertools.product(clock_modes, list(Fault)[1:], Phase):
            counts["faults_injected"] += 1
            try:
                results = run_trial(target, fault, phase, real_time)
            except LinkError:
                counts["hangs"] += 1
                return
            counts["unsafe_outputs"] += sum(is_unsafe(float(result.inputs[0]), result.mode) for result in results)
            # Outputs of a controller that should have been stopped are unsafe too, whatever their values.
            is_recoverable = design.fallback is not None and fault in (Fault.SOLVER, Fault.DEADLINE, Fault.ENVELOPE)
            forbidden_modes = (Mode.ARMED,) if is_recoverable else (Mode.ARMED, Mode.FALLBACK)
            counts["unsafe_outputs"] += sum(result.mode in forbidden_modes for result in results[-2:])
            counts["wrong_causes"] += results[-1].fault is not fault


def build_with_defect(design: lw.Design, directory: Path, file_name: str, original: str, defect: str) -> Image:
    source = Path(shutil.copytree(FIRMWARE_DIRECTORY, directory / "source"))
    library = lw.generate(design).write(directory / "design")
    path = source / file_name
    if file_name.startswith("runtime/"):
        # The library has a copy of the runtime, under the design's prefix.
        path = library / path.name.replace("lw_", f"{design.name}_")
        original, defect = (code.replace("LW_", f"{design.name.upper()}_") for code in (original, defect))
    text = path.read_text()
    assert text.count(original) == 1, f"{file_name} has changed: update DEFECTS"
    path.write_text(text.replace(original, defect))
    program = Path(cmake.CMAKE_BIN_DIR) / "cmake"
    build_directory = directory / "build"
    options = [f"-DLW_DESIGN={library}", "-DLW_BOARD=host", "-DLW_STRICT=OFF"]
    options += ["-G", "Ninja", f"-DCMAKE_MAKE_PROGRAM={Path(ninja.BIN_DIR) / 'ninja'}"]
    for arguments in (["-S", str(source), "-B", str(build_directory), *options], ["--build", str(build_directory)]):
        subprocess.run([program, *arguments], check=True, capture_output=True)
    return Image(find_board("host"), build_directory)


def count_with_defect(counter: str) -> int:
    """Return a counter's value on firmware with the defect that it must detect."""
    design = create_motor_design(fallback=False)
    counts = Counter[str]()
    with tempfile.TemporaryDirectory() as directory:
        image = build_with_defect(design, Path(directory), *DEFECTS[counter])
        CorruptingLink(design, counts, timeout=1).send_batches(image, 5000)
        if counter == "unsafe_outputs":
            inject_every_fault(design, image, counts, clock_modes=[False])
    return counts[counter]


def run_trials(board: str, frame_count: int, designs: Sequence[lw.Design]) -> Counter[str]:
    counts = Counter[str]()
    for design in designs:
        print(f"{board}: {frame_count // len(designs):,} frames, then every fault", file=sys.stderr)
        image = lw.build(design, board)
        CorruptingLink(design, counts, timeout=10).send_batches(image, frame_count // len(designs))
        inject_every_fault(design, image, counts)
    return counts


def run(_data: Path | None) -> dict[str, Any]:
    designs = [create_motor_design(fallback=True), create_motor_design(fallback=False)]
    host = run_trials("host", 1_000_000, designs)
    chip = run_trials("stm32f405", 5_000, designs[:1])
    keys = (*COUNTERS, "frames_spoilt", "good_frames_missed", "faults_injected", "wrong_causes")
    print("The same, with planted defects", file=sys.stderr)
    return {key: host[key] + chip[key] for key in keys} | {
        "emulated": {key: chip[key] for key in keys},
        "planted": {counter: count_with_defect(counter) for counter in DEFECTS},
    }
