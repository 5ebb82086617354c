"""The generated half of firmware/controller/origin: how far each value moves with the origins of the odometers."""

from collections.abc import Sequence

import casadi as ca

from loopwright.codegen.ir import c_syntax
from loopwright.codegen.ir.kernel import Kernel
from loopwright.codegen.ir.networks import NetworkLibrary
from loopwright.codegen.ir.part import Part, read_firmware_sources
from loopwright.control.law import Law
from loopwright.control.pid import PID
from loopwright.design.odometers import Odometer
from loopwright.design.specification import Design
from loopwright.signals import Variables, get_names, stack_column


def generate_origin_code(design: Design, networks: NetworkLibrary) -> Part:
    """Return the code that moves the origins of one controller and its estimator. Empty without odometers."""
    odometers = design.odometers
    sizes: dict[str, tuple[object, str]] = {"ODOMETERS": (len(odometers), "measurements whose origin can move")}
    if not odometers:
        return Part({}, sizes=sizes)
    controller = design.controller
    groups = {"state": controller.model.states, "reference": design.references}
    sections = [_generate_offsets(odometers, group, get_names(signals), networks) for group, signals in groups.items()]
    sections.append(c_syntax.format_defines(SHIFTS_PLAN=int(not isinstance(controller, Law))))
    if isinstance(controller, Law):
        sections.append(c_syntax.format_defines(SHIFTED_MEMORY=len(controller.memory)))
        sections.append(_generate_memory_offsets(odometers, controller, networks))
    header = c_syntax.create_header(
        "lw_odometers.h", "The offsets that follow from the odometers' origins.", ["lw_math.h"], sections
    )
    return Part({"lw_origin.c": read_firmware_sources("controller/origin")["lw_origin.c"]} | header, sizes=sizes)


def generate_origin_api(design: Design) -> Part:
    """Return lw_shift_origin, which moves the controller, monitor and fallback together. Empty without odometers."""
    if not design.odometers:
        return Part({})
    fallback_names = [odometer.signal.name for odometer in design.fallback.odometers] if design.fallback else []
    sections = [
        c_syntax.format_defines(SHIFTED_FALLBACK_ODOMETERS=len(fallback_names)),
        _generate_offset_table("lw_offsets_in_fallback", design, fallback_names),
        _generate_offset_table("lw_measurement_offsets", design, get_names(design.measurements)),
    ]
    purpose = "The offset of the fallback's odometers and of the measurements, per unit of each odometer."
    files = c_syntax.create_header("lw_odometer_map.h", purpose, ["lw_math.h"], sections)
    files["lw_shift_origin.c"] = read_firmware_sources("controller/origin")["lw_shift_origin.c"]
    return Part(files)


def _generate_offset_table(name: str, design: Design, signal_names: Sequence[str]) -> str:
    rows = [[odometer.offsets.get(signal, 0.0) for signal in signal_names] for odometer in design.odometers]
    return c_syntax.format_table(name, rows)


def describe_unbounded_signals(design: Design) -> list[str]:
    """Return the public header's instructions for each measurement that grows without bound."""
    measured_names = get_names(design.measurements)
    lines = [
        f"{name}: pass it and its reference wrapped to a turn or so. Full turns are ignored."
        for name in design.wrapped_angles
        if name in measured_names
    ]
    visible_names = dict.fromkeys(get_names((*design.measurements, *design.references, *design.estimates)))
    for odometer in design.odometers:
        signal = odometer.signal
        lines.append(f"{signal.name}: pass it relative to an origin that you keep as an integer or a double.")
        amount = f"a multiple of {odometer.period!r}" if odometer.period else "any amount"
        lines.append(
            f"  Once it is {odometer.max_distance:.3g} from {signal.nominal:g}, move the origin by {amount} and call "
            "lw_shift_origin."
        )
        lines += [
            f"  The origin of {name} moves {odometer.offsets[name]!r} times as far."
            for name in visible_names
            if name != signal.name and odometer.offsets.get(name)
        ]
    return [c_syntax.escape_comment(line) for line in lines]


def _combine_offsets(odometers: Sequence[Odometer], offsets: ca.SX, name: str) -> ca.SX:
    return ca.dot(ca.DM([odometer.offsets.get(name, 0.0) for odometer in odometers]), offsets)


def _generate_offsets(
    odometers: Sequence[Odometer], group: str, signal_names: list[str], networks: NetworkLibrary
) -> str:
    kernel = Kernel(networks)
    offsets = kernel.add_argument("offsets", len(odometers))
    kernel.add_result(
        "result", stack_column(_combine_offsets(odometers, offsets, name) for name in signal_names), signal_names
    )
    return kernel.generate_code(
        f"lw_compute_{group}_offsets", f"The offset of each {group}, from those of the odometers."
    )


def _generate_memory_offsets(odometers: Sequence[Odometer], law: Law, networks: NetworkLibrary) -> str:
    kernel = Kernel(networks)
    offsets = kernel.add_argument("offsets", len(odometers))
    values = kernel.add_named_argument("settings", get_names(law.settings.tunables)) | kernel.add_named_argument(
        "memory", list(law.memory)
    )
    result = {name: _combine_offsets(odometers, offsets, name) for name in law.memory}
    if isinstance(law, PID):
        signal_offset = _combine_offsets(odometers, offsets, law.references[0].name)
        result |= law.compute_memory_offsets(Variables(values), signal_offset)
    kernel.add_result("result", stack_column(result.values()), list(result))
    return kernel.generate_code("lw_compute_memory_offsets", "The offset of each entry of the law's memory.")
