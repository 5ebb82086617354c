"""Runs a design's firmware and talks to it: in this process, as a program, in an emulator, or on a serial port."""

from loopwright.hil import (
    Counts,
    Fault,
    Mode,
    Phase,
    RealTime,
    Report,
    State,
    Status,
    StepResult,
    Target,
    check_baud,
    open_target,
)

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
