"""Runs a design's firmware and talks to it: in this process, as a program, in an emulator, or on a serial port."""

from loopwright.hil.connect import open_target
from loopwright.hil.link_timing import check_baud
from loopwright.hil.messages import State, StepResult
from loopwright.hil.real_time import Counts, RealTime, Report
from loopwright.hil.target import Target
from loopwright.protocol import Fault, Mode, Phase, Status

__all__ = [
    "Counts",
    "Fault",
    "Mode",
    "Phase",
    "RealTime",
    "Report",
    "State",
    "Status",
    "StepResult",
    "Target",
    "check_baud",
    "open_target",
]
