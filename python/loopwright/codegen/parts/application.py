"""firmware/lw_design.h: the struct through which firmware/app uses a design, with a standalone image's wiring."""

import math
from collections.abc import Iterable
from fractions import Fraction

from loopwright.codegen.ir import c_syntax
from loopwright.control.alignment import find_multi_turn_angles
from loopwright.design.specification import Design
from loopwright.design.standalone import ADC_VOLTS, Encoder, Standalone
from loopwright.errors import DesignError
from loopwright.protocol import MAX_CLOCK_PERIOD
from loopwright.signals import get_names

# With these limits, a period's 32,767 counts and a turn together stay within an int32_t.
_MAX_SUBDIVISIONS_PER_COUNT = 2**14
_MAX_SUBDIVISIONS_PER_TURN = 2**30
_MAX_TURNS = 1024
# The library's function for each member of lw_design_t.
_FUNCTIONS = {
    "get_reference": "reference",
    "get_tunable": "tunable",
    "get_estimate": "estimate",
    "get_iterations": "iterations",
    "stop_supervisor": "supervisor_stop",
    **{name: name for name in ("init_runtime", "set_reference", "set_parameters", "set_tunable", "get_fault_output")},
    **{name: name for name in ("arm", "disarm", "clear_fault", "trip", "note_applied")},
    **{name: name for name in ("begin_step", "select_controller", "compute_feedback", "apply_feedback", "end_step")},
}
_CAMERA_FUNCTIONS = {"init_camera": "camera_init", "set_image": "camera_show", "read_camera": "camera_read"}


def generate_design_header(design: Design, prefix: str, banner: str) -> str:
    """Return lw_design.h for a library whose symbols start with `prefix`."""
    period_us, period_fraction = divmod(round(design.dt * 1e6 * 2**32), 2**32)
    constants: dict[str, object] = {
        # A period that the clock cannot span runs only in lock-step.
        "period_us": f"{min(period_us, 2**32 - 1)}u",
        "period_fraction": f"{period_fraction}u",
        "preview_steps": f"{design.preview}u",
        "link_timeout_steps": c_syntax.format_step_count(design.lowered.supervision.link_timeout, design.dt),
        "is_supervised": int(design.supervisor is not None),
    }
    functions = _FUNCTIONS | (_CAMERA_FUNCTIONS if design.camera else {})
    if design.odometers:
        functions["shift_origin"] = "shift_origin"
        constants["origin_units"] = _format_array(odometer.origin_unit for odometer in design.odometers)
        constants["reference_offsets"] = _format_array(
            offset for odometer in design.odometers for offset in odometer.get_offsets(design.references)
        )
    if design.standalone:
        wiring = _compute_wiring(design, design.standalone)
        constants |= {f"wiring.{member}": value for member, value in wiring.items()}
    return c_syntax.render_template(
        "lw_design.h",
        banner=banner,
        name=prefix,
        wired_sensor_count=len(design.sensed) if design.standalone else 0,
        camera_measurement_count=len(design.seen),
        image_bytes=math.prod(design.camera.shape) if design.camera else 0,
        constants=constants,
        functions=functions,
    )


def _format_array(values: Iterable[float]) -> str:
    literals = ", ".join(map(c_syntax.format_float, values))
    return f"(const float[]){{{literals or '0.0f'}}}"


def _compute_wiring(design: Design, wiring: Standalone) -> dict[str, object]:
    """Return the members of lw_wiring_t that are not zero."""
    if design.dt > MAX_CLOCK_PERIOD:
        raise DesignError(f"dt must be at most {MAX_CLOCK_PERIOD:g} s for a board's clock, got {design.dt:g}.")
    sensor_names = get_names(design.sensed)
    reference = [
        wiring.reference.get(signal.name, design.get_default_reference(signal)) for signal in design.references
    ]
    members: dict[str, object] = {
        "speed_index": -1,
        "angle_index": -1,
        "current_index": -1,
        "duty_per_input": c_syntax.format_float((-1 if wiring.bridge.reverse else 1) / wiring.bridge.supply),
        "initial_reference": _format_array(reference),
    }
    if wiring.arm_after is not None:
        members["arms_automatically"] = 1
        members["arming_step"] = c_syntax.format_step_count(wiring.arm_after, design.dt)
    encoder = wiring.encoder
    if encoder:
        members["encoder_sign"] = -1 if encoder.reverse else 1
    if encoder and encoder.speed:
        members |= _compute_speed_constants(design, encoder, sensor_names.index(encoder.speed))
    if encoder and encoder.angle:
        members |= _compute_angle_constants(design, encoder, sensor_names.index(encoder.angle))
    if wiring.current:
        members["current_index"] = sensor_names.index(wiring.current.signal)
        members["current_per_sample"] = c_syntax.format_float(ADC_VOLTS / wiring.current.sensitivity)
        members["zero_current_sample"] = c_syntax.format_float(wiring.current.zero / ADC_VOLTS)
    return members


def _compute_speed_constants(design: Design, encoder: Encoder, sensor_index: int) -> dict[str, object]:
    signal = design.sensed[sensor_index]
    encoder.check_speed(signal, design.dt, design.supervisor.envelope if design.supervisor else {})
    lag = design.dt if encoder.smoothing is None else encoder.smoothing
    return {
        "speed_index": sensor_index,
        "speed_per_count": c_syntax.format_float(
            encoder.get_units_per_turn(signal) / encoder.counts_per_turn / design.dt
        ),
        "speed_filter_gain": c_syntax.format_float(design.dt / (design.dt + lag / 2)),
    }


def _compute_angle_constants(design: Design, encoder: Encoder, sensor_index: int) -> dict[str, object]:
    """The firmware counts the angle in turns that the design ignores, or by which its origin may move."""
    signal = design.sensed[sensor_index]
    model = design.controller.model
    multi_turn = find_multi_turn_angles(model, design.bounds)
    is_angle = signal.name in model.rotations.angles and signal.name not in multi_turn
    is_wrapped = is_angle and (encoder.travel is None or signal.name in design.wrapped_angles)
    turn = math.tau if is_wrapped else encoder.get_units_per_turn(signal)
    members: dict[str, object] = {"angle_index": sensor_index, "is_angle_wrapped": int(is_wrapped)}
    for odometer in design.odometers:
        turn = odometer.period
        members["is_angle_odometer"] = 1
        members["max_turns"] = min(int(odometer.max_distance / turn), _MAX_TURNS)
    counts_per_turn = encoder.counts_per_turn * turn / encoder.get_units_per_turn(signal)
    if counts_per_turn > _MAX_SUBDIVISIONS_PER_TURN:
        raise DesignError(
            f"The encoder gives {counts_per_turn:.3g} counts in a turn of {signal.name!r}, and the limit is "
            f"{_MAX_SUBDIVISIONS_PER_TURN:,}. Check counts_per_turn and travel."
        )
    max_denominator = min(_MAX_SUBDIVISIONS_PER_COUNT, int(_MAX_SUBDIVISIONS_PER_TURN / counts_per_turn))
    ratio = Fraction(counts_per_turn).limit_denominator(max_denominator)
    members["angle_per_turn"] = c_syntax.format_float(turn)
    members["subdivisions_per_turn"] = ratio.numerator
    members["subdivisions_per_count"] = ratio.denominator
    return members
