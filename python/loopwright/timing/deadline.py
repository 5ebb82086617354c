"""Whether a design meets its deadline on a board, from the solver's budget and before anything runs."""

from dataclasses import dataclass
from pathlib import Path

from loopwright.boards import Board, find_board
from loopwright.codegen import generate
from loopwright.codegen.ir.part import StepCycles
from loopwright.control.mpc.specification import MPC
from loopwright.design.budget import (
    compute_min_period,
    describe_core,
    estimate_overhead_seconds,
    estimate_step_seconds,
    get_cycle_ratio,
)
from loopwright.design.specification import Design
from loopwright.errors import DesignError


@dataclass(frozen=True)
class Deadline:
    """The estimated cycles of the worst step, and those of the period, on a board.

    `keeps_time` is whether the step meets its deadline, or None if it has no bound. `message` explains the result.
    """

    keeps_time: bool | None
    max_cycles: int | None
    period_cycles: int
    message: str

    def __repr__(self) -> str:
        return self.message


def check_deadline(design: Design, board: str | Path | None = None) -> Deadline:
    """Check, from the worst-case execution time estimate, whether every step fits the control period.

    A step must leave part of the period to the link. Nothing is compiled or run.

    Parameters
    ----------
    design : Design
        The design to check.
    board : str or Path, optional
        A microcontroller board, by name or by the path of its description. Defaults to the design's.

    Returns
    -------
    Deadline
        Has `keeps_time`, and `max_cycles` and `period_cycles` in the board's cycles. Printing it gives advice.

    Examples
    --------
    >>> pid = lw.PID(lw.plants.dc_motor(), dt=0.01, track="speed", kp=1)
    >>> lw.check_deadline(lw.Design(pid), "stm32f405").keeps_time
    True
    """
    bounds = generate(design).cycles
    chip = design.board if board is None else find_board(board)
    if chip is None:
        raise DesignError("Name a board, here or in the design, such as board='stm32f405'.")
    if not chip.is_chip:
        raise DesignError(f"board must be a microcontroller board such as 'stm32f405', got {chip.name!r}.")
    period_cycles = round(design.dt * chip.min_core_hz)
    if bounds is None:
        message = "Nothing bounds a step of acados. Measure it with `hil`, or use native."
        return Deadline(None, None, period_cycles, message)
    if design.fused and not describe_core(chip, design.fused).has_fused_multiply_add:
        message = (
            f"The {chip.title} computes floats in software, which has no float32 fused multiply-add. Give the design "
            "this board, or fused=False."
        )
        return Deadline(None, None, period_cycles, message)
    return _evaluate_bounds(design, chip, bounds, period_cycles)


def _evaluate_bounds(design: Design, chip: Board, bounds: StepCycles, period_cycles: int) -> Deadline:
    controller = design.controller
    ratio = get_cycle_ratio(chip, design.fused)
    fallback_bounds = generate(design.fallback).cycles if design.fallback else None
    fallback_cycles = fallback_bounds.min_cycles if fallback_bounds else 0
    overhead_seconds = estimate_overhead_seconds(chip, design.standalone)

    def compute_required_period(cycles: float, scale: float = 1) -> float:
        # A budget is rounded to an integer, so one cycle more than the period allows still fits.
        controller_seconds = scale * estimate_step_seconds(chip, cycles - 1, design.fused)
        fallback_seconds = scale * estimate_step_seconds(chip, fallback_cycles, design.fused)
        return compute_min_period(controller_seconds, fallback_seconds + overhead_seconds)

    def format_step_time(cycles: float) -> str:
        seconds = estimate_step_seconds(chip, cycles + fallback_cycles, design.fused) + overhead_seconds
        return f"{1e3 * seconds:.3g} ms"

    budget = controller.budget if isinstance(controller, MPC) else bounds.max_cycles
    worst_cycles = bounds.compute_worst_cycles(budget)
    period = f"{1e3 * design.dt:.3g} ms"
    basis = f"at {chip.min_core_hz / 1e6:g} MHz, {ratio.basis}"
    keeps_time = compute_required_period(worst_cycles) <= design.dt
    if keeps_time:
        message = f"Keeps time: a step takes at most {format_step_time(worst_cycles)} of its {period} period ({basis})."
        if bounds.retuned_cycles and compute_required_period(bounds.retuned_cycles) > design.dt:
            message += (
                f" Changing a weight while it runs would raise that to {format_step_time(bounds.retuned_cycles)}, "
                "which is too long."
            )
    elif (min_period := compute_required_period(bounds.min_cycles)) > design.dt:
        is_certain = compute_required_period(bounds.min_cycles, ratio.low / ratio.high) > design.dt
        remedy = "Run `loopwright tune`, shorten the horizon" if isinstance(controller, MPC) else "Simplify the model"
        message = (
            f"{'Does not' if is_certain else 'May not'} keep time: even the shortest step takes up to "
            f"{format_step_time(bounds.min_cycles)} ({basis}), and must leave a margin in its {period} period. "
            f"{remedy}, lengthen dt to {1.005 * min_period:.3g} s or more, or choose a faster board."
        )
    else:
        message = (
            f"May not keep time: the solver can run for {format_step_time(worst_cycles)} ({basis}), and the period "
            f"is {period}. Give the design board={chip.name!r}, and its MPC no larger budget, so that it stops in "
            "time; or run `loopwright tune`."
        )
    return Deadline(keeps_time, round((worst_cycles + fallback_cycles) * ratio.high), period_cycles, message)
