"""The tables by which firmware/runtime supervises a design."""

import math
from collections.abc import Mapping, Sequence

import casadi as ca
import numpy as np

from loopwright.codegen.ir import c_syntax
from loopwright.codegen.ir.kernel import Kernel
from loopwright.codegen.ir.networks import NetworkLibrary
from loopwright.codegen.ir.part import Part, read_firmware_sources
from loopwright.codegen.parts.control_loop import round_range, round_to_float32_within
from loopwright.control.alignment import find_multi_turn_angles
from loopwright.control.tunables.settings import Tunable
from loopwright.design.specification import Design
from loopwright.design.supervisor import Supervisor
from loopwright.model.rotations import compute_bounds_centre, wrap_angle
from loopwright.protocol import Fault
from loopwright.signals import get_names

_MAX_COUNT = 2**32 - 1
# In radians. Float32 resolves no angle beyond this, so such a sample stays implausible and is not wrapped.
_MAX_WRAPPED_ANGLE = 1e6
_FALLBACK_FUNCTIONS = ("prepare_fallback", "run_fallback", "note_fallback_applied", "get_fallback_iterations")


def generate_supervision(design: Design, networks: NetworkLibrary) -> Part:
    supervisor = design.supervisor or Supervisor()
    files = read_firmware_sources("runtime")
    files["lw_state.h"] = c_syntax.render_template(
        "lw_state.h", is_supervised=design.supervisor is not None, has_fallback=design.fallback is not None
    )
    includes = ["lw_math.h", "lw_runtime.h"]
    if design.supervisor:
        files |= read_firmware_sources("runtime/sensor_faults")
        includes.append("lw_sensor_faults.h")
    if design.fallback:
        files |= read_firmware_sources("runtime/fallback") | _generate_fallback_map(design, design.fallback, networks)
        includes.append("lw_fallback.h")
    sections = [
        *_generate_supervisor_config(design, supervisor),
        _generate_runtime_config(design),
        _generate_sample_wrapping(design, supervisor, networks),
    ]
    files |= c_syntax.create_header("lw_supervision.h", "The design, as the runtime uses it.", includes, sections)
    wrapped_angles = design.controller.model.rotations.select(_list_wrapped_samples(design, supervisor)).angles
    return Part(
        files,
        sizes={
            "SUPERVISED": (int(design.supervisor is not None), "whether faults are detected and latched"),
            "SUPERVISED_SENSORS": (len(design.sensed), "measurements, then sensors that only the supervisor reads"),
            "ENVELOPE_ANGLES": (len(wrapped_angles), "measured angles that are wrapped to their envelopes"),
        },
    )


def _generate_runtime_config(design: Design) -> str:
    members: dict[str, object] = {
        "supervisor": "&lw_supervisor_config",
        "deadline_us": f"{min(math.ceil(design.dt * 1e6 - 1e-6), _MAX_COUNT)}u",
    }
    if design.supervisor:
        members["is_supervised"] = "true"
        members["init_monitor"] = "lw_init_sensor_monitor"
        members["restart_monitor"] = "lw_restart_sensor_monitor"
        members["monitor_sensors"] = "lw_detect_sensor_faults"
    if design.supervisor and design.fallback:
        is_envelope_measured = set(design.supervisor.envelope) <= set(get_names(design.measurements))
        members["estimates_in_fallback"] = "true" if design.filter and not is_envelope_measured else "false"
        members |= {name: f"lw_{name}" for name in _FALLBACK_FUNCTIONS}
    return _format_struct("lw_runtime_config", members)


def _format_struct(name: str, members: Mapping[str, object]) -> str:
    initialisers = c_syntax.indent_lines(f".{member} = {value}," for member, value in members.items())
    return f"static const {name}_t {name} = {{\n{initialisers}\n}};"


def _generate_supervisor_config(design: Design, supervisor: Supervisor) -> list[str]:
    inputs = [Tunable(signal.name, signal.unit, 0.0, *design.bounds[signal.name]) for signal in design.inputs]
    ride_through = supervisor.ride_through
    fallback_faults = {Fault[name.upper()] for name in supervisor.fallback_on} if design.fallback else set()
    members = {
        "fault_output": "lw_fault_output",
        "output_ranges": "lw_output_ranges",
        "sensors": "lw_sensor_limits",
        "envelopes": "lw_envelopes",
        "envelope_count": f"{len(supervisor.envelope)}u",
        "max_outside_steps": f"{ride_through}u",
        "max_recovery_steps": c_syntax.format_step_count(
            supervisor.recovery_time + ride_through * design.dt, design.dt
        ),
        "max_unusable_steps": f"{ride_through * design.lowered.control_task.update_steps}u",
        "fallback_faults": f"{sum(1 << fault for fault in fallback_faults)}u",
    }
    return [
        c_syntax.format_table(
            "lw_fault_output", list(map(round_to_float32_within, inputs, design.lowered.supervision.fault_output))
        ),
        c_syntax.format_table("lw_output_ranges", list(map(round_range, inputs))),
        _generate_sensor_limits(design, supervisor),
        _generate_envelopes(design, supervisor),
        _format_struct("lw_supervisor_config", members),
    ]


def _list_wrapped_samples(design: Design, supervisor: Supervisor) -> list[str]:
    """Return the measured rotations that have an envelope, and whose turn count or sign no part of the design uses."""
    rotations = design.controller.model.rotations.select(get_names(design.measurements))
    models = [part.model for part in (design.controller, design.estimator, supervisor.fallback) if part]
    model = design.controller.model
    multi_turn = find_multi_turn_angles(model, design.bounds) + find_multi_turn_angles(model, supervisor.envelope)
    groups = [*((name,) for name in rotations.angles if name not in multi_turn), *rotations.quaternions]
    wrapped_names: list[str] = []
    for group in groups:
        is_rotation_everywhere = all(each.rotations.select(group) for each in models if group[0] in each.signals)
        if is_rotation_everywhere and set(group) & set(supervisor.envelope):
            wrapped_names += group
    return wrapped_names


def _generate_sample_wrapping(design: Design, supervisor: Supervisor, networks: NetworkLibrary) -> str:
    kernel = Kernel(networks)
    kernel.declare_parameter("float *restrict samples")
    kernel.declare_parameter("float *restrict anchors")
    model = design.controller.model
    indices = {name: get_names(design.measurements).index(name) for name in _list_wrapped_samples(design, supervisor)}
    samples = {name: kernel.create_symbols([f"samples[{index}]"]) for name, index in indices.items()}
    nominal = {name: model.signals[name].nominal for name in samples}
    # A quaternion with an incomplete sample keeps its sign, since every comparison with NaN is false.
    wrapped = model.rotations.wrap_to_bounds(samples, supervisor.envelope, nominal)
    # An angle takes the turn of its last sample inside the envelope, so that passing through a narrow gap is a fault.
    for index, name in enumerate(model.rotations.select(samples).angles):
        low, high = supervisor.envelope[name]
        centre = float(compute_bounds_centre(low, high, nominal[name]))
        anchor = kernel.create_symbols([f"anchors[{index}]"])
        wrapped[name] = wrap_angle(samples[name], centre + anchor)
        is_inside = ca.logic_and(wrapped[name] >= low, wrapped[name] <= high)
        is_usable = ca.logic_and(is_inside, ca.fabs(samples[name]) < _MAX_WRAPPED_ANGLE)
        kernel.add_assignment(f"anchors[{index}]", ca.if_else(is_usable, wrapped[name] - centre, anchor))
    for name, sample in samples.items():
        value = ca.if_else(ca.fabs(sample) < _MAX_WRAPPED_ANGLE, wrapped[name], sample)
        if name in supervisor.sensor_ranges:
            low, high = supervisor.sensor_ranges[name]
            value = ca.if_else(ca.logic_and(sample >= low, sample <= high), value, math.inf)
        kernel.add_assignment(f"samples[{indices[name]}]", value)
    return kernel.generate_code(
        "lw_wrap_samples", "Replaces each rotation by the equivalent one nearest to its envelope."
    )


def _generate_sensor_limits(design: Design, supervisor: Supervisor) -> str:
    sensors = get_names(design.sensed)
    required = {*supervisor.envelope, *get_names(design.fallback.measurements)} if design.fallback else set(sensors)
    wrapped_names = _list_wrapped_samples(design, supervisor)
    rows = {}
    for name in sensors:
        sample_steps = design.lowered.control_task.sample_steps.get(name, 1)
        max_missed_samples = sample_steps * (supervisor.ride_through + 1) - 1
        # lw_wrap_samples checks a rotation's sensor range, which applies to the sample before it is wrapped.
        is_checked = name in supervisor.sensor_ranges and name in wrapped_names
        sample_range = (-math.inf, math.inf) if is_checked else supervisor.get_plausible_range(name)
        rows[name] = [*map(c_syntax.format_float, sample_range), f"{max_missed_samples}u", int(name in required)]
    return c_syntax.format_struct_table("lw_sensor_limits", "lw_sensor_limits_t", rows)


def _generate_envelopes(design: Design, supervisor: Supervisor) -> str:
    rows = {}
    for name, bounds in supervisor.envelope.items():
        indices = _find_indices([name], get_names(design.sensed)) + _find_indices([name], get_names(design.estimates))
        rows[name] = [*map(c_syntax.format_float, bounds), *indices]
    return c_syntax.format_struct_table("lw_envelopes", "lw_envelope_t", rows)


def _generate_fallback_map(design: Design, fallback: Design, networks: NetworkLibrary) -> dict[str, str]:
    assert design.lowered.fallback is not None
    tunables = get_names(design.tunables)
    bounds = [f"{name}.{side}" for name in get_names(design.inputs) for side in ("low", "high")]
    first_stage_bounds = [name if name in tunables else f"{name}[0]" for name in bounds]
    shared = {*bounds, *get_names(design.parameters)}
    shared_tunables = [name if name in shared else "" for name in get_names(fallback.tunables)]
    measurement_indices = _find_indices(get_names(fallback.measurements), get_names(design.measurements))
    kernel = Kernel(networks)
    reference = kernel.add_argument("reference", len(design.references), design.references)
    matrix = ca.sparsify(ca.DM(design.lowered.fallback.reference_matrix))
    kernel.add_result("result", matrix @ reference + design.lowered.fallback.reference_offset, fallback.references)
    sections = [
        "/* The design's index of each of the fallback's measurements and tunables, or -1. */",
        c_syntax.format_table("lw_fallback_measurement_indices", measurement_indices, "int"),
        c_syntax.format_table("lw_fallback_tunable_indices", _find_indices(shared_tunables, tunables), "int"),
        "/* The tunables that are each input's low and high bound, or -1. */",
        c_syntax.format_table(
            "lw_bound_tunable_indices", np.reshape(_find_indices(first_stage_bounds, tunables), (-1, 2)), "int"
        ),
        kernel.generate_code("lw_map_fallback_reference", "The fallback's references, from the design's."),
    ]
    return c_syntax.create_header(
        "lw_map_fallback.h", "The fallback's signals, among the design's.", ["lw_math.h"], sections
    )


def _find_indices(requested: Sequence[str], available: Sequence[str]) -> list[int]:
    indices = {name: index for index, name in enumerate(available)}
    return [indices.get(name, -1) for name in requested]
