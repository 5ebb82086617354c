"""Exports a design for a Crazyflie, once it is known to fit beside that firmware and to fly the vehicle."""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from loopwright.codegen.bundle import Bundle, generate
from loopwright.control.mpc.specification import MPC
from loopwright.design.specification import Design
from loopwright.errors import DesignError, SizeError
from loopwright.exports.crazyflie.generation import generate_crazyflie
from loopwright.exports.crazyflie.hover import HoverCheck, check_hover
from loopwright.exports.crazyflie.platform import (
    CORE_HZ,
    FREE_CPU_FRACTION,
    compute_cycle_budget,
    convert_cycles_to_seconds,
    validate_crazyflie_design,
)
from loopwright.timing.deadline import Deadline
from loopwright.toolchain import build
from loopwright.toolchain.tools import describe_arm_compiler

_BOARD = "stm32f405"
# Approximately the RAM that Bitcraze's firmware does not use.
FREE_RAM_BYTES = 29_000
# For the task's own frame, a context switch, and another release of GCC.
_STACK_MARGIN_BYTES = 512
# The link's mailbox holds this many sensor frames, and a Crazyflie has no link.
_MAILBOX_FRAME_COUNT = 3
_FLOAT_BYTES = 4
_TIMING_BASIS = f"estimated, with {1 - FREE_CPU_FRACTION:.0%} of the CPU taken by the Crazyflie's own tasks"


@dataclass(frozen=True)
class CrazyflieApp:
    """The sizes are those of Loopwright's own firmware on the same chip, with most of its link: upper bounds.

    `ram_bytes` includes `stack_bytes`, the size of the solver task's stack.
    """

    directory: Path
    bundle: Bundle
    flash_bytes: int
    ram_bytes: int
    stack_bytes: int
    deadline: Deadline
    hover: HoverCheck

    def __repr__(self) -> str:
        return (
            f"Wrote {len(self.bundle.files)} files to {self.directory}.\n"
            f"Fits a Crazyflie: at most {self.flash_bytes:,} B of flash, and {self.ram_bytes:,} B of the about "
            f"{FREE_RAM_BYTES:,} B of RAM that are free "
            f"({self.stack_bytes:,} B of them stack, for {describe_arm_compiler()}).\n"
            f"{self.deadline}\n{self.hover}"
        )


def export_crazyflie(design: Design, directory: str | Path) -> CrazyflieApp:
    """Write a design as an out-of-tree controller for the Crazyflie firmware.

    Parameters
    ----------
    design
        A design on the signals of `lw.plants.quadrotor`, with the native back end and a `dt` in whole milliseconds.
    directory
        The `src` directory of a Crazyflie app.

    Returns
    -------
    CrazyflieApp
        The `directory`, the sizes `flash_bytes`, `ram_bytes` and `stack_bytes`, and the estimated `deadline`.

    Raises
    ------
    LoopwrightError
        If the design is too slow, needs too much RAM, or does not hover a simulated Crazyflie. Nothing is written.

    Examples
    --------
    >>> quadrotor = lw.plants.quadrotor(rotor_lag=0.072)
    >>> design = lw.Design(lw.CascadedPID(quadrotor, dt=0.01))
    >>> app = lw.export_crazyflie(design, "my_app/src")  # doctest: +SKIP
    """
    validate_crazyflie_design(design)
    min_cycles, max_cycles = _estimate_cycle_range(design)
    # Both controllers run in the step in which the fallback takes over.
    required_cycles = min_cycles + (_estimate_cycle_range(design.fallback)[0] if design.fallback else 0)
    if required_cycles > compute_cycle_budget(design):
        raise DesignError(
            f"Does not keep time on a Crazyflie: a step takes {_format_duration(required_cycles)} ({_TIMING_BASIS}), "
            f"and at most {_format_duration(compute_cycle_budget(design))} are allowed at dt={design.dt:g}. Shorten "
            "the horizon, simplify the model, run `loopwright tune`, or lengthen dt."
        )
    image = build(design, _BOARD)
    assert image.flash_bytes
    assert image.ram_bytes
    assert image.stack_bytes
    mailbox_bytes = _MAILBOX_FRAME_COUNT * _FLOAT_BYTES * (len(design.measurements) + len(design.references))
    ram_bytes = image.ram_bytes - mailbox_bytes + _STACK_MARGIN_BYTES
    stack_bytes = image.stack_bytes + _STACK_MARGIN_BYTES
    if ram_bytes > FREE_RAM_BYTES:
        raise SizeError(
            f"The design needs {ram_bytes:,} bytes of RAM, and a Crazyflie's firmware leaves about "
            f"{FREE_RAM_BYTES:,}. Reduce MPC's horizon, or the adaptive law's Gaussians, to "
            f"{0.9 * FREE_RAM_BYTES / ram_bytes:.0%} or less."
        )
    hover = _select_cycle_budget(design, min_cycles, max_cycles)
    message = (
        f"Keeps time: a step takes at most {_format_duration(hover.max_cycles)} of its {1e3 * design.dt:g} ms period "
        f"({_TIMING_BASIS})."
    )
    deadline = Deadline(True, round(hover.max_cycles), round(design.dt * CORE_HZ), message)
    bundle = generate_crazyflie(design, stack_bytes, hover.max_cycles, hover.max_heading_degrees)
    return CrazyflieApp(bundle.write(directory), bundle, image.flash_bytes, ram_bytes, stack_bytes, deadline, hover)


def _estimate_cycle_range(design: Design) -> tuple[int, int]:
    """Return the worst step's cycles with the smallest useful budget, and with the largest that a Crazyflie allows."""
    cycles = generate(design).cycles
    assert cycles is not None
    design_budget = design.controller.budget if isinstance(design.controller, MPC) else math.inf
    max_cycles = max(cycles.min_cycles, min(cycles.compute_worst_cycles(design_budget), compute_cycle_budget(design)))
    return math.ceil(cycles.min_cycles), math.ceil(max_cycles)


def _select_cycle_budget(design: Design, min_cycles: int, max_cycles: int) -> HoverCheck:
    """Return the check for the largest budget with which the design hovers. A smaller one shortens the delay."""
    for cycle_budget in sorted({max_cycles, (min_cycles + max_cycles) // 2} - {min_cycles}, reverse=True):
        with suppress(DesignError):
            return check_hover(design, cycle_budget)
    return check_hover(design, min_cycles)


def _format_duration(cycle_count: float) -> str:
    return f"{1e3 * convert_cycles_to_seconds(cycle_count):.3g} ms"
