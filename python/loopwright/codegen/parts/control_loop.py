"""Tables and kernels for firmware/controller/loop: defaults, tunables, input bounds and delay compensation."""

from collections.abc import Sequence

import casadi as ca
import numpy as np

from loopwright.analysis.operating_point import choose_stable_integrator
from loopwright.codegen.ir import c_syntax
from loopwright.codegen.ir.kernel import Kernel, get_kernel_cycles
from loopwright.codegen.ir.networks import NetworkLibrary
from loopwright.codegen.ir.part import Part, read_firmware_sources
from loopwright.control.pid import PID
from loopwright.control.tunables.settings import Tunable
from loopwright.design.specification import Design
from loopwright.model import Model
from loopwright.signals import Signal, get_names

_TUNABLE_TYPE = """/* The value stays between the settings at `lower_slot` and `upper_slot`, where those are not -1. */
typedef struct {
    int32_t slot, lower_slot, upper_slot;
    float min_value, max_value;
} lw_tunable_t;"""


def generate_control_loop(design: Design, networks: NetworkLibrary) -> Part:
    model = design.controller.model
    delay = design.delay
    settings = design.lowered.layout.settings
    corrects_prediction = design.lowered.control_task.corrects_prediction
    sections = [
        c_syntax.format_table("lw_default_input", design.lowered.supervision.fault_output),
        c_syntax.format_table("lw_default_reference", [signal.nominal for signal in design.references]),
        c_syntax.format_table(
            "lw_default_settings", [round_to_float32_within(tunable) for tunable in settings.entries]
        ),
        c_syntax.format_table("lw_previewed_slots", settings.previewed_indices, "int"),
        c_syntax.format_table("lw_estimated_slots", settings.estimated_indices, "int"),
        _TUNABLE_TYPE,
        _generate_tunable_table(design),
        _generate_input_clamp(design, networks),
    ]
    if design.filter or delay:
        observed = design.controller.observed
        kernel = _trace_model_function(model, model.select(get_names(observed)), observed, networks)
        sections.append(kernel.generate_code("lw_compute_observed", "The signals that the law observes."))
    if delay:
        sections += _generate_predictors(design, networks)
    if corrects_prediction:
        sections.append(_generate_prediction_correction(design, networks))
    header = c_syntax.create_header(
        "lw_loop.h", "Defaults, tunables and bounds.", ["lw_math.h", *networks.headers], sections
    )
    math_files = read_firmware_sources("numerics/math")
    if not design.fused:
        math_files = {name: f"#define LW_UNFUSED 1\n{text}" for name, text in math_files.items()}
    kernel_cycles = get_kernel_cycles(sections)
    copied_values = (design.preview + 3) * (len(design.references) + 1) + (delay.steps + 4) * len(model.inputs)
    return Part(
        math_files | read_firmware_sources("controller/loop") | header,
        cycles=sum(kernel_cycles.values())
        + delay.steps * kernel_cycles.get("predict_period", 0)
        + 5 * copied_values
        + (12 + 12 * corrects_prediction) * len(model.states)
        + 250,
        sizes=_collect_sizes(design),
    )


def _collect_sizes(design: Design) -> dict[str, tuple[object, str]]:
    controller = design.controller
    delay = design.delay
    task = design.lowered.control_task
    settings = design.lowered.layout.settings
    ride_through_steps = design.lowered.supervision.ride_through_steps
    return {
        "MEASUREMENTS": (len(design.measurements), "measurements of a step"),
        "INPUTS": (len(design.inputs), "plant inputs that a step computes"),
        "REFERENCES": (len(design.references), "references"),
        "PARAMETERS": (len(design.parameters), "parameters that can be set"),
        "ESTIMATES": (len(design.estimates), "estimates"),
        "TUNABLES": (len(design.tunables), "tunables"),
        "PREVIEW": (design.preview, "steps ahead for which references are stored"),
        "LAW_PREVIEW": (controller.horizon, "of those, the steps after the delay"),
        "STATES": (len(controller.model.states), "states of the model"),
        "OBSERVED": (len(controller.observed), "signals that the law observes"),
        "NR": (len(design.references), "references, with the previewed parameters"),
        "PREVIEWED": (len(settings.previewed_indices), "previewed parameters"),
        "ESTIMATED": (len(settings.estimated_indices), "estimated parameters"),
        "SETTINGS": (len(settings.entries), "parameters, weights, bounds and gains"),
        "OPEN_LOOP": (int(not controller.uses_measurements), "whether the law ignores its measurements"),
        "DELAYED": (int(bool(delay)), "whether there is a delay to compensate"),
        "DELAY_STEPS": (delay.steps, "its integer number of periods"),
        "PREDICTIONS": ((delay.steps + 2) * task.corrects_prediction, "past predictions that are stored"),
        "INPUT_HISTORY": (delay.steps + 1 + bool(delay.remainder), "past inputs that are stored"),
        "SAMPLE_INTERVAL": (f"{task.update_steps}u", "steps between updates of the measured or estimated state"),
        "RIDE_THROUGH_STEPS": (f"{ride_through_steps}u", "unusable steps before the fault output"),
    }


def round_to_float32_within(tunable: Tunable, value: float | None = None) -> np.float32:
    """Round `value`, by default the nominal one, into the tunable's range, so that no input exceeds its bound."""
    exact = tunable.nominal if value is None else value
    c_syntax.format_float(exact)  # raises DesignError if float32 cannot hold it
    rounded = np.float32(exact)
    if tunable.least <= float(rounded) <= tunable.most or tunable.least == tunable.most:
        return rounded
    return np.nextafter(rounded, np.float32(np.inf if float(rounded) < tunable.least else -np.inf))


def round_range(tunable: Tunable) -> list[np.float32]:
    """Return the ends of the tunable's range, rounded inwards."""
    return [round_to_float32_within(tunable, tunable.least), round_to_float32_within(tunable, tunable.most)]


def _generate_tunable_table(design: Design) -> str:
    slots = {tunable.name: slot for slot, tunable in enumerate(design.lowered.layout.settings.entries)}
    lower_slots = {tunable.below: slots[tunable.name] for tunable in design.tunables}
    rows = {}
    for tunable in design.tunables:
        indices = [slots[tunable.name], lower_slots.get(tunable.name, -1), slots.get(tunable.below, -1)]
        rows[tunable.name] = [*indices, *map(c_syntax.format_float, round_range(tunable))]
    return c_syntax.format_struct_table("lw_tunables", "lw_tunable_t", rows)


def _find_undriven_inputs(design: Design) -> list[int]:
    """Return the inputs that a PID, or a network that imitates one, does not drive. They stay at the fault output."""
    law = getattr(design.controller, "teacher", design.controller)
    if not isinstance(law, PID):
        return []
    result = law.function(*law.function.sx_in())
    return [index for index in range(len(design.inputs)) if result[index].is_constant()]


def _generate_input_clamp(design: Design, networks: NetworkLibrary) -> str:
    kernel = Kernel(networks)
    controller = design.controller
    requested = ca.SX(kernel.add_argument("requested", len(design.inputs), design.inputs))
    for index in _find_undriven_inputs(design):
        requested[index] = design.lowered.supervision.fault_output[index]
    symbols = ca.vertcat(controller.settings.shared, controller.settings.staged)
    settings = kernel.add_argument(
        "settings", symbols.numel(), design.lowered.layout.settings.entries[: symbols.numel()]
    )
    low, high = ca.Function("bounds", [symbols], controller.input_bounds)(settings)
    kernel.add_result("input", ca.fmin(ca.fmax(requested, low), high), design.inputs)
    return kernel.generate_code("lw_clamp_input", "Clamps an input to its current bounds.")


def _generate_predictors(design: Design, networks: NetworkLibrary) -> list[str]:
    model = design.controller.model
    fraction = design.delay.remainder
    integrator = getattr(design.controller, "integrator", None) or choose_stable_integrator(model, design.dt, None)
    fraction_step = model.step(fraction, integrator) if fraction else model.select(get_names(model.states))
    fraction_kernel = _trace_model_function(model, fraction_step, model.states, networks)
    period_kernel = _trace_model_function(model, model.step(design.dt, integrator), model.states, networks)
    return [
        fraction_kernel.generate_code("lw_predict_fraction", "The state after the delay's fraction of a period."),
        period_kernel.generate_code("lw_predict_period", "The state after one period."),
    ]


def _generate_prediction_correction(design: Design, networks: NetworkLibrary) -> str:
    """Unlike a Smith predictor's, the predictions start from the measured state, so the plant may be unstable."""
    kernel = Kernel(networks)
    model = design.controller.model
    fraction = design.delay.remainder / design.dt
    state_names = get_names(model.states)
    state = kernel.add_named_argument("state", state_names)
    predicted = kernel.add_named_argument("predicted", state_names)
    newer = model.rotations.wrap_to_nearest(kernel.add_named_argument("newer", state_names), state)
    older = model.rotations.wrap_to_nearest(kernel.add_named_argument("older", state_names), state)
    corrected = {}
    for name in state_names:
        error = state[name] - newer[name] - fraction * (older[name] - newer[name])
        corrected[name] = predicted[name] + error
    kernel.add_result("result", ca.vertcat(*model.rotations.normalise_quaternions(corrected).values()), model.states)
    return kernel.generate_code(
        "lw_add_prediction_error", "A prediction, plus the error of those made for the current time."
    )


def _trace_model_function(
    model: Model, function: ca.Function, results: Sequence[Signal], networks: NetworkLibrary
) -> Kernel:
    kernel = Kernel(networks)
    groups = {"state": model.states, "input": model.inputs, "parameters": model.parameters}
    arguments = [kernel.add_argument(name, len(signals), signals) for name, signals in groups.items()]
    kernel.add_result("result", kernel.tape.apply_function(function, *arguments), results)
    return kernel
