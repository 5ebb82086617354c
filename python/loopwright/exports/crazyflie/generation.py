"""Generates the C and the Kbuild file of a Crazyflie app."""

import math
from dataclasses import replace

from loopwright.codegen.bundle import Bundle, generate
from loopwright.codegen.ir import c_syntax
from loopwright.control.flight.airframe import ACCELERATION, BODY
from loopwright.design.specification import Design
from loopwright.exports.crazyflie.platform import (
    BUDGET_TUNABLE,
    MAX_HEADING_ERROR_DEGREES,
    compute_cycle_budget,
    compute_solver_budget,
    find_bound_tunables,
    get_hover_input,
    has_speed_inputs,
    validate_crazyflie_design,
)
from loopwright.signals import get_names

# The design takes over this far above the floor of its supervisor's envelope.
_ENVELOPE_MARGIN_METRES = 0.03

_TARGETS = (*BODY, *ACCELERATION, "yaw")
# The flags of Loopwright's own firmware, so that its stack and cycle figures apply here.
_FLAGS = (
    "-O2 -fno-fast-math -ffp-contract=off -fno-math-errno "
    "-fno-schedule-insns -fno-tree-ter -fno-tree-loop-distribute-patterns"
)


def generate_crazyflie(
    design: Design, stack_bytes: int = 4096, cycle_budget: float | None = None, max_heading_degrees: int = 180
) -> Bundle:
    """Return the design's library, with the controller and a Kbuild file: the `src` directory of a Crazyflie app."""
    validate_crazyflie_design(design)
    bundle = generate(design)
    references = [
        f"target[{signal.name.upper()}]" if signal.name in _TARGETS else c_syntax.format_float(signal.nominal)
        for signal in design.references
    ]
    tunable_names = get_names(design.tunables)
    min_z, _ = (design.supervisor.envelope if design.supervisor else {}).get("z", (-math.inf, math.inf))
    controller = c_syntax.render_template(
        "crazyflie.c",
        package="loopwright.exports.crazyflie",
        name=design.name,
        prefix=design.name.upper(),
        period_ms=round(design.dt * 1000),
        stack_word_count=math.ceil(stack_bytes / 4),
        measurements=", ".join(f"job.measured[{name.upper()}]" for name in get_names(design.measurements)),
        references=", ".join(references) or "0.0f",
        hover_input=c_syntax.format_float(get_hover_input(design)),
        is_speed_input=has_speed_inputs(design),
        is_supervised=design.supervisor is not None,
        bound_tunables=find_bound_tunables(design),
        budget_index=tunable_names.index(BUDGET_TUNABLE) if BUDGET_TUNABLE in tunable_names else None,
        cycle_budget=c_syntax.format_float(compute_solver_budget(design, cycle_budget or compute_cycle_budget(design))),
        max_heading_degrees=max_heading_degrees,
        max_heading_error_degrees=MAX_HEADING_ERROR_DEGREES,
        min_engage_z=c_syntax.format_float(min_z + _ENVELOPE_MARGIN_METRES),
    )
    files = {**bundle.files, f"{design.name}_crazyflie.c": controller}
    objects = "".join(f"obj-y += {name[:-2]}.o\n" for name in files if name.endswith(".c") and "/" not in name)
    return replace(bundle, files=files | {"Kbuild": f"{objects}ccflags-y += {_FLAGS}\n"})
