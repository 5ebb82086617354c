"""A learned model as an ONNX file: a float32 graph (x, u) -> (dxdt or next, y), described in its metadata."""

from collections.abc import Sequence
from typing import Any

import casadi as ca
import numpy as np
import onnx

from loopwright.model import Model
from loopwright.onnx_files.network_file import NetworkFormat
from loopwright.onnx_files.scalar_graph import ScalarGraphWriter
from loopwright.onnx_files.symbolic_reader import read_expressions
from loopwright.signals import Signal, get_names

FORMAT = NetworkFormat("fitted model", 1)


def encode_model(model: Model, measured: list[str]) -> tuple[onnx.GraphProto, dict[str, Any]]:
    """Return the graph and the description. Outputs that are not in `measured`, if any, are the port "unlogged"."""
    writer = ScalarGraphWriter()
    state_labels = [signal.label for signal in model.states]
    arguments = [
        writer.add_input("x", state_labels),
        writer.add_input("u", [signal.label for signal in model.inputs]),
        [
            writer.builder.add_initializer(np.array(signal.nominal, np.float32), _get_initializer_name(signal))
            for signal in model.parameters
        ],
    ]
    dynamics_port = "dxdt" if model.dt is None else "next"
    writer.add_output(dynamics_port, writer.visit_function(model.dynamics, arguments), state_labels)
    for port, signal_names in _group_outputs(model.outputs, measured).items():
        labels = [model.signals[name].label for name in signal_names]
        writer.add_output(port, writer.visit_function(model.select(signal_names), arguments), labels)
    description = {
        "states": _encode_signals(model.states),
        "inputs": _encode_signals(model.inputs),
        "parameters": _encode_signals(model.parameters),
        "outputs": _encode_signals(model.outputs),
        "name": model.name,
        "dt": model.dt,
        "delay": model.delay,
        "disturbances": model.disturbances,
        "angles": model.rotations.angles,
        "quaternions": model.rotations.quaternions,
    }
    return writer.builder.build_graph("state_space"), description


def decode_model(graph: onnx.GraphProto, description: dict[str, Any], measured: list[str]) -> Model:
    states = _decode_signals(description["states"])
    inputs = _decode_signals(description["inputs"])
    parameters = _decode_signals(description["parameters"])
    outputs = _decode_signals(description["outputs"])
    symbols = [ca.SX.sym("symbol", len(group)) for group in (states, inputs, parameters)]
    constants = {_get_initializer_name(signal): symbols[2][index] for index, signal in enumerate(parameters)}
    ports = read_expressions(graph, {"x": symbols[0], "u": symbols[1], **constants})
    expressions: dict[str, ca.SX] = {}
    for port, signal_names in _group_outputs(outputs, measured).items():
        expressions |= dict(zip(signal_names, ca.vertsplit(ports[port]), strict=True))
    output_column = ca.vertcat(*(expressions[signal.name] for signal in outputs))
    model = Model(
        states={signal.name: signal.unit for signal in states},
        inputs={signal.name: signal.unit for signal in inputs},
        parameters={signal.name: (signal.nominal, signal.unit) for signal in parameters},
        outputs={signal.name: signal.unit for signal in outputs},
        nominal={signal.name: signal.nominal for signal in (*states, *inputs)},
        dynamics=ca.Function("dynamics", symbols, [ports[graph.output[0].name]]),
        observe=ca.Function("observe", symbols, [output_column]) if outputs else None,
        name=description["name"],
        dt=description["dt"],
        delay=description["delay"],
        angles=description["angles"],
        quaternions=description["quaternions"],
    )
    return model.replace(disturbances=tuple(description["disturbances"]))


def _encode_signals(signals: Sequence[Signal]) -> list[dict[str, Any]]:
    return [{"name": signal.name, "unit": signal.unit, "nominal": signal.nominal} for signal in signals]


def _decode_signals(entries: Sequence[dict[str, Any]]) -> list[Signal]:
    return [Signal(entry["name"], entry["unit"], entry["nominal"]) for entry in entries]


def _group_outputs(outputs: Sequence[Signal], measured: list[str]) -> dict[str, list[str]]:
    """Return the signals of each output port other than the dynamics."""
    unlogged = [name for name in get_names(outputs) if name not in measured]
    return {"y": measured, "unlogged": unlogged} if unlogged else {"y": measured}


def _get_initializer_name(parameter: Signal) -> str:
    return f"parameter {parameter.name}"
