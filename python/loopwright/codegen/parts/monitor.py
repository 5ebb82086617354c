"""The generated half of firmware/monitor: each sensor's thresholds, and its measured and predicted response."""

import math
from dataclasses import astuple

import numpy as np

from loopwright.codegen.ir import c_syntax
from loopwright.codegen.ir.kernel import Kernel
from loopwright.codegen.ir.networks import NetworkLibrary
from loopwright.codegen.ir.part import Part, read_firmware_sources
from loopwright.design.specification import Design
from loopwright.design.supervisor import Supervisor
from loopwright.model import Model
from loopwright.monitor.detection import create_sensor_monitor
from loopwright.monitor.observer import WAIT_COUNT, WAIT_RATIO
from loopwright.signals import get_names, stack_column

_CYCLES_PER_SENSOR = 800
_ARGUMENTS = ("memory", "increments", "previous", "estimate", "inputs", "parameters")


def generate_monitor(design: Design, supervisor: Supervisor, networks: NetworkLibrary) -> Part:
    monitor = create_sensor_monitor(design, supervisor)
    rows = {name: list(map(_format_member, astuple(check))) for name, check in monitor.checks.items()}
    kernel = Kernel(networks)
    arguments = [kernel.add_argument(name, monitor.step.numel_in(index)) for index, name in enumerate(_ARGUMENTS)]
    kernel.add_result("results", kernel.tape.apply_function(monitor.step, *arguments))
    responses = kernel.generate_code("lw_update_responses", "The next memory, then each sensor's response_t.")
    parts = [
        c_syntax.format_defines(REFERENCE_FORGETTING=c_syntax.format_float(monitor.reference_forgetting)),
        c_syntax.format_struct_table("lw_sensor_checks", "lw_sensor_check_t", rows),
        _generate_increments(design, monitor.model, networks),
        _generate_errors(design, monitor.model, networks),
        responses,
    ]
    includes = ["lw_math.h", "lw_monitor.h", *networks.headers]
    memory_size = monitor.step.numel_in(0)
    return Part(
        read_firmware_sources("monitor")
        | c_syntax.create_header("lw_responses.h", "How the sensors should respond.", includes, parts),
        cycles=responses.cycles + 10 * memory_size + _CYCLES_PER_SENSOR * len(rows) + 40 * len(design.references),
        sizes={
            "MONITOR_MEMORY": (memory_size, "values that the sensors' observers keep"),
            "WAIT_COUNT": (WAIT_COUNT, "times at which a sensor at rest is compared with the model"),
            "WAIT_RATIO": (f"{WAIT_RATIO}u", "from one of them to the next"),
        },
    )


def _format_member(value: float | np.ndarray) -> str:
    if isinstance(value, np.ndarray):
        return f"{{{', '.join(map(c_syntax.format_float, value))}}}"
    return c_syntax.format_float(value) if isinstance(value, float) else str(min(int(value), 2**31 - 1))


def _generate_increments(design: Design, model: Model, networks: NetworkLibrary) -> str:
    kernel = Kernel(networks)
    measured = get_names(design.measurements)
    samples = kernel.add_named_argument("samples", measured)
    previous = kernel.add_named_argument("previous", measured)
    nearest = model.rotations.wrap_to_nearest(samples, previous)
    kernel.add_result("increments", stack_column(nearest[name] - previous[name] for name in measured))
    return kernel.generate_code("lw_compute_increments", "Each sensor's change, the short way round.")


def _generate_errors(design: Design, model: Model, networks: NetworkLibrary) -> str:
    kernel = Kernel(networks)
    references = kernel.add_named_argument("references", get_names(design.references))
    samples = kernel.add_named_argument("samples", get_names(design.measurements))
    known = kernel.add_named_argument("estimate", get_names(design.estimates)) | samples
    plant_signals = get_names((*model.states, *model.outputs))
    known = {name: known.get(name, value) for name, value in references.items() if name in plant_signals}
    nearest = model.rotations.wrap_to_nearest({name: references[name] for name in known}, known)
    kernel.add_result(
        "errors", stack_column(nearest[name] - known[name] if name in known else math.inf for name in references)
    )
    doc = "Each reference less its signal: zero if that is unknown, and infinite if it is no signal of the plant."
    return kernel.generate_code("lw_compute_errors", doc)
