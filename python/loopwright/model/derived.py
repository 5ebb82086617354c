"""Models derived from another one, with more outputs, parameters or disturbances, or with fewer parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

import casadi as ca

from loopwright.checks import convert_to_name_list
from loopwright.errors import ModelError, suggest_name
from loopwright.model.definition import ModelDefinition, ModelSignals
from loopwright.model.disturbances import Constant, Disturbance, check_disturbance
from loopwright.model.tracing import Equations, trace_model
from loopwright.signals import ParameterSpec, Signal, Variables, declare_parameters, get_names, stack_column


def add_outputs(model: ModelDefinition, outputs: Mapping[str, Any], parameters: ParameterSpec) -> ModelDefinition:
    entries = {name: entry if isinstance(entry, tuple) else ("", entry) for name, entry in outputs.items()}
    for name, entry in entries.items():
        if len(entry) != 2 or not callable(entry[1]):
            raise ModelError(f"Give the output {name!r} as a function of the variables, or as (unit, function).")
    new_parameters = declare_parameters(parameters)
    variable_names = get_names((*model.states, *model.inputs, *model.parameters, *new_parameters))

    def compute_dynamics(v: Variables) -> ca.SX:
        return model.dynamics(*_get_arguments(model, v))

    def compute_outputs(v: Variables) -> list[ca.SX]:
        old_outputs = model.observe(*_get_arguments(model, v))
        values = {name: v[name] for name in variable_names}
        values |= {signal.name: old_outputs[index] for index, signal in enumerate(model.outputs)}
        return [old_outputs, *(function(Variables(values)) for _, function in entries.values())]

    new_outputs = [Signal(name, unit) for name, (unit, _) in entries.items()]
    return replace_equations(model, compute_dynamics, compute_outputs, parameters=new_parameters, outputs=new_outputs)


def add_disturbance(model: ModelDefinition, signal_name: str, kind: Disturbance) -> ModelDefinition:
    check_disturbance(kind)
    if signal_name not in model.signals:
        raise ModelError(
            f"Model {model.name!r} has no signal {signal_name!r} to disturb. {suggest_name(signal_name, model.signals)}"
        )
    unit = model.signals[signal_name].unit
    if unit and signal_name in get_names(model.states) and model.dt is None:
        unit += "/s"
    new_signals = kind.declare_states(f"{signal_name}_disturbance", unit)
    # A parameter costs the solver less than a state that never changes.
    is_parameter = isinstance(kind, Constant)
    matrix = ca.sparsify(ca.DM(kind.matrix if model.dt is None else kind.compute_transition(model.dt)))

    def apply_disturbance(v: Variables, values: ca.SX, group: Sequence[Signal]) -> ca.SX:
        disturbance = v[new_signals[0].name]
        return ca.vertcat(
            *(values[row] + (name == signal_name) * disturbance for row, name in enumerate(get_names(group)))
        )

    def get_disturbed_arguments(v: Variables) -> list[ca.SX]:
        x, u, p = _get_arguments(model, v)
        return [x, apply_disturbance(v, u, model.inputs), apply_disturbance(v, p, model.parameters)]

    def compute_dynamics(v: Variables) -> list[ca.SX]:
        result = apply_disturbance(v, model.dynamics(*get_disturbed_arguments(v)), model.states)
        return [result] if is_parameter else [result, matrix @ v[get_names(new_signals)]]

    def compute_outputs(v: Variables) -> ca.SX:
        return apply_disturbance(v, model.observe(*get_disturbed_arguments(v)), model.outputs)

    return replace_equations(
        model,
        compute_dynamics,
        compute_outputs,
        states=[] if is_parameter else new_signals,
        parameters=new_signals if is_parameter else [],
        disturbances=get_names(new_signals),
    )


def inline_parameters(model: ModelDefinition, keep: Sequence[str]) -> ModelDefinition:
    keep = convert_to_name_list(keep, "keep", ModelError)
    parameter_names = get_names(model.parameters)
    for name in keep:
        if name not in parameter_names:
            raise ModelError(
                f"Model {model.name!r} has no parameter {name!r} to keep. {suggest_name(name, parameter_names)}"
            )
    inlined_names = [name for name in parameter_names if name not in (*keep, *model.disturbances)]

    def get_arguments(v: Variables) -> list[ca.SX]:
        values = [signal.nominal if signal.name in inlined_names else v[signal.name] for signal in model.parameters]
        return [v[get_names(model.states)], v[get_names(model.inputs)], stack_column(values)]

    return replace_equations(
        model,
        lambda v: model.dynamics(*get_arguments(v)),
        lambda v: model.observe(*get_arguments(v)),
        removed_parameters=inlined_names,
    )


def replace_equations(
    model: ModelDefinition,
    dynamics: Equations,
    observe: Equations,
    *,
    states: Sequence[Signal] = (),
    parameters: Sequence[Signal] = (),
    outputs: Sequence[Signal] = (),
    disturbances: Sequence[str] = (),
    removed_parameters: Sequence[str] = (),
) -> ModelDefinition:
    """Return `model` with other equations, and with the specified signals after its own."""
    for signal in (*states, *parameters, *outputs):
        if signal.name in model.signals:
            raise ModelError(f"Model {model.name!r} already has a signal {signal.name!r}. Choose another name.")
    signals = ModelSignals(
        name=model.name,
        dt=model.dt,
        delay=model.delay,
        states=(*model.states, *states),
        inputs=model.inputs,
        parameters=[signal for signal in (*model.parameters, *parameters) if signal.name not in removed_parameters],
        outputs=(*model.outputs, *outputs),
    )
    rotations = model.rotations
    traced = trace_model(
        signals, dynamics, observe if signals.outputs else None, rotations.angles, rotations.quaternions
    )
    # A new output keeps a nominal value of zero, which is its default reference.
    fields: dict[str, Any] = {
        "outputs": signals.outputs,
        "disturbances": (*model.disturbances, *disturbances),
        "covered": model.covered,
    }
    return ModelDefinition(**traced.get_fields() | fields)


def _get_arguments(model: ModelDefinition, v: Variables) -> list[ca.SX]:
    return [v[get_names(group)] for group in (model.states, model.inputs, model.parameters)]
