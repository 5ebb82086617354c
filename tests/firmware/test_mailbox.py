"""The link changes the design only through the mailbox."""

import subprocess

from firmware.harness import compile_application

import loopwright as lw
from loopwright.files import FIRMWARE_DIRECTORY


def test_messages_take_effect_when_latched_and_in_their_order(tmp_path):
    design = lw.Design(lw.PID(lw.plants.dc_motor(), dt=0.01, track="speed", kp=1))
    program = compile_application(design, "mailbox_rig.c", tmp_path, FIRMWARE_DIRECTORY / "boards/posix/stopwatch.c")
    assert subprocess.check_output(program, text=True, timeout=30).splitlines() == [
        "first_tick 1 1",
        "between_ticks 1 1",
        "second_tick 3 2.5",
        "request_posted 3 2.5",
        # The first request overrides the frame before it, and the second found the mailbox occupied.
        "third_tick 5 5",
    ]
