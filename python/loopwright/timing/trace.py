"""Runs a design on an emulated Cortex-M, and estimates each step's cycles from what it executes."""

import re
import struct
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from loopwright.design.specification import Design
from loopwright.errors import SizeError, ToolError
from loopwright.hil.launcher import launch_firmware
from loopwright.results.run import Run
from loopwright.sim.loop.closed_loop import simulate
from loopwright.sim.scenario.specification import Scenario
from loopwright.timing import cortex_m4, cortex_m7
from loopwright.timing.qemu_plugin import build_plugin
from loopwright.toolchain import Image, build, tools

# The STM32F405 at 168 MHz and 3.3 V.
CORE_HZ = 168_000_000
_WAIT_STATES = 5
# The first pattern that matches the name of a function, less the design's prefix, says which part it belongs to.
_PART_PATTERNS = {
    "network": r"nn_|network\d|multiply_|camera_",
    "estimator": r"ekf_|transition|sense|process_sample|apply_measurement_update",
    "model": r"linearise|compute_next_state|predict_(fraction|period)|sincos|\w+f$"
    r"|(a?(sin|cos|tan)h?|atan2|erf|exp|expm1|log|log1p|pow|hypot|floor|ceil|fmod|remainder)($|\.)",
    "factorisation": r"mpc_sweep_riccati|pull_back_(quadratic|inputs)|set_active_gains|extend_factor",
    "solver": "",
}
_LINK_FUNCTION = re.compile(
    r"lw_(frame|app|link|port|latch|handle_link|board_run_app|board_send)|send_(block|bytes)|post_message|uart"
)
_LINK_PREFIX = "link "
_STOPWATCH_FUNCTIONS = ("lw_board_start_stopwatch", "lw_board_stop_stopwatch")


class PipelineModel(NamedTuple):
    """The cycles after a taken branch and after a cache miss, and the caches."""

    refill_cycles: int
    wait_states: int
    line_bytes: int
    code_line_count: int
    data_line_count: int
    has_prefetch: bool
    is_ram_cached: bool


# ARM gives 1 to 3 cycles for a refill.
_STM32F4 = PipelineModel(2, _WAIT_STATES, 16, 64, 8, has_prefetch=True, is_ram_cached=False)
# Assumes that one taken branch in three is mispredicted, at 8 cycles, and that a miss takes 12 half-rate bus cycles.
_STM32H7 = PipelineModel(3, 24, 32, 512, 512, has_prefetch=False, is_ram_cached=True)


class ExecutionCost(NamedTuple):
    instructions: int
    cycles: int


@dataclass(frozen=True, eq=False)
class Profile:
    """Estimated cycles of each step by part. "link" is the work on the step's frames, and is not in `cycles`."""

    run: Run
    image: Image
    parts: dict[str, np.ndarray]
    core_hz: int = CORE_HZ

    @property
    def cycles(self) -> np.ndarray:
        """The estimated cycles of each step."""
        return np.sum([cycles for part, cycles in self.parts.items() if part != "link"], axis=0)

    @property
    def worst(self) -> dict[str, int]:
        """The cycles of each part in the slowest step."""
        return {part: int(cycles[self.cycles.argmax()]) for part, cycles in self.parts.items()}

    def __repr__(self) -> str:
        max_cycles = int(self.cycles.max())
        summary = (
            f"Worst step: about {max_cycles:,} cycles (estimated), {1e3 * max_cycles / self.core_hz:.3g} ms on a "
            f"Cortex-M4F at {self.core_hz / 1e6:g} MHz; "
            f"{self.run.ticks.max():,} instructions (emulated). Mean: {self.cycles.mean():,.0f} cycles."
        )
        return "\n".join([summary, *(f"  {part:14}{cycles:12,}" for part, cycles in self.worst.items() if cycles)])


def profile(design: Design, scenario: Scenario) -> Profile:
    """Run a closed loop on an emulated Cortex-M4F, and estimate each step's cycles from its instruction trace.

    It runs on the emulated STM32F405, or on a board with 4 MB of RAM if the design is too large for that.

    Parameters
    ----------
    design : Design
        The design to profile.
    scenario : Scenario
        The closed-loop run.

    Returns
    -------
    Profile
        Has the `cycles` of each step, the `worst` step's cycles by part, the `run` and the firmware `image`.

    Examples
    --------
    >>> motor = lw.plants.dc_motor()
    >>> design = lw.Design(lw.PID(motor, dt=0.01, track="speed", kp=1))
    >>> max_cycles = lw.profile(design, lw.Scenario(motor, duration=0.1)).cycles.max()  # doctest: +SKIP
    """
    run, image, steps = trace_steps(design, scenario)
    parts = {part: np.zeros(len(run), dtype=np.int64) for part in [*_PART_PATTERNS, "link"]}
    for step_index, costs in enumerate(steps):
        for function_name, cost in costs.items():
            if part := classify_function(function_name, design.name):
                parts[part][step_index] += cost.cycles
    board = design.board
    core_hz = board.core_hz if board and board.core == "cortex-m4" and board.uses_fpu else CORE_HZ
    return Profile(run, image, parts, core_hz)


def _build_cortex_m4f_image(design: Design) -> Image:
    try:
        return build(design, "stm32f405")
    except SizeError:
        return build(design, "mps2-an386")


def trace_steps(
    design: Design, scenario: Scenario, board: str | Path | None = None
) -> tuple[Run, Image, list[dict[str, ExecutionCost]]]:
    """Return the run, its image, and each step's cost by function. What runs between steps has the prefix "link ".

    `board` is an emulated Cortex-M3, M4 or M7, and by default a Cortex-M4F.
    """
    image = _build_cortex_m4f_image(design) if board is None else build(design, board)
    with tempfile.TemporaryDirectory(prefix="loopwright-") as directory:
        table_path = Path(directory) / "costs"
        report_path = Path(directory) / "report"
        function_names = _write_cost_table(image, table_path)
        plugin, table, report = (str(path).replace(",", ",,") for path in (build_plugin(), table_path, report_path))
        qemu_options = (*image.board.qemu, "-plugin", f"{plugin},costs={table},report={report}")
        with launch_firmware(replace(image, board=replace(image.board, qemu=qemu_options))) as port:
            run = simulate(design, scenario, port=port)
        lines = report_path.read_text().splitlines()
    # The lines alternate: up to the stopwatch's start, then up to its stop. The first includes the start-up.
    # A camera is timed separately, before the controller.
    lines_per_step = 4 if design.camera else 2
    if len(lines) != lines_per_step * len(run):
        step_count = len(lines) / lines_per_step
        raise ToolError(f"QEMU's plugin reported {step_count:g} steps of {len(run)}. Use QEMU 7 to 11.")
    steps = []
    for start in range(0, len(lines), lines_per_step):
        end = start + lines_per_step
        # Nothing is reported after the last step, so it takes the link's work from before it.
        link_line = lines[end if end < len(lines) else start]
        link_costs = _sum_costs([link_line], function_names)
        step_costs = _sum_costs(lines[start + 1 : end : 2], function_names)
        steps.append({_LINK_PREFIX + name: cost for name, cost in link_costs.items()} | step_costs)
    return run, image, steps


def _sum_costs(report_lines: list[str], function_names: list[str]) -> dict[str, ExecutionCost]:
    costs: dict[str, ExecutionCost] = {}
    for entry in " ".join(report_lines).split():
        function_index, instructions, cycles = map(int, entry.split(":"))
        name = function_names[function_index]
        total = costs.get(name, ExecutionCost(0, 0))
        costs[name] = ExecutionCost(total.instructions + instructions, total.cycles + cycles)
    return costs


def trace_worst_step(design: Design, scenario: Scenario, board: str | Path | None) -> int:
    """Return the estimated cycles of the slowest step on an emulated `board`, without the link's."""
    _, _, steps = trace_steps(design, scenario, board)
    return max(sum(cost.cycles for name, cost in step.items() if not name.startswith(_LINK_PREFIX)) for step in steps)


def classify_function(function_name: str, design_name: str) -> str | None:
    """Return the part of a profile that a traced function belongs to, or None for idle time."""
    if function_name.startswith(_LINK_PREFIX):
        return "link" if _LINK_FUNCTION.match(function_name.removeprefix(_LINK_PREFIX)) else None
    name = function_name.removeprefix(f"{design_name}_")
    return next(part for part, pattern in _PART_PATTERNS.items() if re.match(pattern, name))


def _write_cost_table(image: Image, path: Path) -> list[str]:
    """Write the table that qemu_plugin.c reads. Return the function names in the order of its indices."""
    compiler = Path(tools.require_tool(tools.ARM_COMPILER))
    objdump = compiler.with_name(compiler.name.replace("gcc", "objdump"))
    disassembly = subprocess.run([objdump, "-d", image.elf], capture_output=True, text=True, check=True).stdout
    is_cortex_m7 = image.board.core == "cortex-m7"
    pipeline = _STM32H7 if is_cortex_m7 else _STM32F4
    costs = list((cortex_m7 if is_cortex_m7 else cortex_m4).estimate_cycles(disassembly))
    function_indices: dict[str, int] = {}
    origin = costs[0].address & ~0xFFFFF
    table = np.zeros((image.flash_bytes or 0) // 2 + 8, dtype="u1,u1,i1,u1,<u4")
    for cost in costs:
        ends_interval = cost.function in _STOPWATCH_FUNCTIONS and cost.function not in function_indices
        function_index = function_indices.setdefault(cost.function, len(function_indices))
        table[(cost.address - origin) // 2] = cost.size, cost.cycles, cost.stall_cycles, ends_interval, function_index
    path.write_bytes(struct.pack("<9Q", origin, len(table), *pipeline) + table.tobytes())
    return list(function_indices)
