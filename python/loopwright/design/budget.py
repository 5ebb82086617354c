"""Converts between time on a board and reference cycles, the Cortex-M4F cycles in which every step is estimated."""

import re
from typing import NamedTuple

from loopwright.boards import Board
from loopwright.design.core import CORTEX_M4F, Core
from loopwright.design.standalone import Standalone

# The remainder of a period is for the link, the supervisor and the error of the estimate.
_CONTROLLER_FRACTION = 0.8
# With the fallback and the firmware's own work.
_STEP_FRACTION = 0.95
_SCHEDULER_CYCLES = 1000
# The current's ADC averages over one period of the 20 kHz PWM.
_CURRENT_SAMPLE_SECONDS = 50e-6
_THUMB_1_CORES = re.compile(r"cortex-m(0|0plus|1|23)\b")


class CycleRatio(NamedTuple):
    """A board's cycles per reference cycle lie from `low` to `high`. `basis` qualifies the estimate in messages."""

    low: float
    high: float
    basis: str


def get_cycle_ratio(board: Board, fused: bool) -> CycleRatio:
    """Return the range for the board's core. `./run bench budget --board` shows the traced ratios behind it."""
    if not board.uses_fpu and _THUMB_1_CORES.match(board.core):
        return CycleRatio(4, 128, "assumed for software floating point in Thumb-1")
    if not board.uses_fpu:
        return CycleRatio(4, 32, "estimated for software floating point")
    if board.core == "cortex-m4":
        return CycleRatio(1, 1, "estimated")
    if board.core == "cortex-m7":
        # A separate add waits for its multiply.
        return CycleRatio(0.25, 1.25 if fused else 2, "estimated for a Cortex-M7")
    return CycleRatio(0.25, 2, f"assumed for a {board.core}, whose timings are not modelled")


def describe_core(board: Board, fused: bool) -> Core:
    """Return the board's core. Only the Cortex-M4F is measured by operation, so the others are scaled from it."""
    ratio = get_cycle_ratio(board, fused).high
    cycle_costs = {name: ratio * cycles for name, cycles in CORTEX_M4F.cycle_costs.items()}
    return Core(cycle_costs, has_fused_multiply_add=board.uses_fpu)


def should_fuse(board: Board | None) -> bool:
    """A Cortex-M4 takes fewer cycles to multiply and add separately, and without an FPU `fmaf` needs doubles."""
    return board is None or (board.uses_fpu and board.core != "cortex-m4")


def estimate_step_seconds(board: Board, reference_cycles: float, fused: bool) -> float:
    """Return the longest time that `reference_cycles` take on the board."""
    return describe_core(board, fused).estimate_cycles({"overhead": reference_cycles}) / board.min_core_hz


def estimate_overhead_seconds(board: Board, standalone: Standalone | None) -> float:
    """Return the time that the firmware spends in each period outside the generated library."""
    has_current_sensor = standalone is not None and standalone.current is not None
    return _SCHEDULER_CYCLES / board.min_core_hz + _CURRENT_SAMPLE_SECONDS * has_current_sensor


def compute_min_period(controller_seconds: float, other_seconds: float) -> float:
    """Return the shortest period for a controller's step and `other_seconds` of fallback and overhead."""
    return max(controller_seconds / _CONTROLLER_FRACTION, (controller_seconds + other_seconds) / _STEP_FRACTION)


def compute_cycle_budget(board: Board, dt: float, standalone: Standalone | None, fused: bool = True) -> int:
    """Return the reference cycles that a controller may take in a period of `dt` seconds."""
    seconds = min(_CONTROLLER_FRACTION * dt, _STEP_FRACTION * dt - estimate_overhead_seconds(board, standalone))
    return max(1, round(seconds / estimate_step_seconds(board, 1, fused)))
