"""Imports an exported multi-layer perceptron, and verifies its layers against ONNX Runtime."""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import casadi as ca
import numpy as np
import onnx
import onnxruntime

from loopwright.errors import ModelError
from loopwright.files import validate_path
from loopwright.model import Model
from loopwright.model.importers.port_matching import (
    get_element_indices,
    match_arguments,
    match_dynamics_results,
    match_outputs,
)
from loopwright.model.importers.port_names import Port
from loopwright.nn.backends import NUMPY
from loopwright.nn.layers import Shape
from loopwright.nn.layers.activations import get_activation
from loopwright.nn.network import Network
from loopwright.onnx_files import model_file
from loopwright.onnx_files.affine_reader import AffineReader
from loopwright.onnx_files.dense_layout import build_network
from loopwright.onnx_files.network_file import parse_model
from loopwright.onnx_files.opsets import upgrade_model
from loopwright.onnx_files.runtime import get_input_shapes, get_output_ports, load_weights, open_session, prefix_errors
from loopwright.signals import Array, SignalSpec, Variables, declare_signals, get_names

_CHECKED_POINT_COUNT = 32
# The tolerance, as a multiple of the estimated float32 rounding error.
_TOLERANCE_RATIO = 30


@dataclass(frozen=True)
class _ImportedNetwork:
    """network(z) + feedthrough @ (z - input_offset), where z is the concatenation of the file's inputs."""

    network: Network
    feedthrough: Array
    input_ports: list[Port]
    output_ports: list[Port]


def load_network(
    path: str | os.PathLike[str], *, inputs: SignalSpec | None = None, outputs: SignalSpec | None = None
) -> Network:
    """Import a multi-layer perceptron (MLP) from an ONNX file of PyTorch, Keras or scikit-learn.

    The result is verified against ONNX Runtime. Several inputs, or outputs, are concatenated in the file's order.

    Parameters
    ----------
    path : str or path-like
        The ONNX file.
    inputs, outputs : list of str, optional
        Signal names, which are matched to the file's ports. The network takes or returns them in this order.

    Returns
    -------
    Network
        The network, for use in a model's equations or a law.

    Raises
    ------
    ModelError
        If the file has an unsupported node, which is named.

    Examples
    --------
    >>> policy = lw.load_network("policy.onnx", inputs=["angle", "rate"])  # doctest: +SKIP
    """
    imported = _import_network(validate_path(path), separates_feedthrough=False)
    layers = list(imported.network.layers)
    input_offset = imported.network.input_offset
    with prefix_errors(path):
        if inputs is not None:
            signals = _get_unique_names(inputs, "inputs")
            matches = match_arguments(imported.input_ports, {"signals": signals})
            columns = get_element_indices(imported.input_ports, matches, signals)
            layers[0] = replace(layers[0], weight=layers[0].weight[:, columns])
            input_offset = input_offset[columns]
        if outputs is not None:
            signals = _get_unique_names(outputs, "outputs")
            rows = get_element_indices(imported.output_ports, match_outputs(imported.output_ports, signals), signals)
            layers[-1] = replace(layers[-1], weight=layers[-1].weight[rows], bias=layers[-1].bias[rows])
    return Network(layers, input_offset=input_offset)


def load_dynamics(path: Path, states: SignalSpec, inputs: SignalSpec, options: dict[str, Any]) -> Model:
    imported = _import_network(path, separates_feedthrough=True)
    state_names = get_names(declare_signals(states, "states"))
    input_names = get_names(declare_signals(inputs, "inputs"))

    # Model calls this after it has validated the names.
    def compute_dynamics(variables: Variables) -> Any:
        with prefix_errors(path):
            arguments = match_arguments(imported.input_ports, {"states": state_names, "inputs": input_names})
            is_discrete = options.get("dt") is not None
            results = match_dynamics_results(imported.output_ports, state_names, input_names, is_discrete)
        argument = ca.vertcat(*(variables[signals] for signals in arguments))
        feedthrough = ca.sparsify(ca.DM(imported.feedthrough))
        values = imported.network(argument) + feedthrough @ (argument - imported.network.input_offset)
        return values[get_element_indices(imported.output_ports, results, state_names)]

    options.setdefault("name", path.stem)
    return Model(states=states, inputs=inputs, dynamics=compute_dynamics, **options)


def _get_unique_names(signals: SignalSpec, parameter_name: str) -> list[str]:
    signal_names = get_names(declare_signals(signals, parameter_name))
    if len(set(signal_names)) < len(signal_names):
        raise ModelError(f"{parameter_name} must have distinct names, got {signal_names}.")
    return signal_names


def _import_network(path: Path, separates_feedthrough: bool) -> _ImportedNetwork:
    model = parse_model(path)
    if model_file.FORMAT.matches_model(model):
        raise ModelError(f"{path} is a model that fit wrote, which names its own signals. Call lw.load_model(path).")
    with prefix_errors(path):
        load_weights(model, path)
        session = open_session(model)
        input_shapes, batch_size = get_input_shapes(model)
        with np.errstate(all="ignore"):
            reader, outputs = _read_centred_outputs(upgrade_model(model), input_shapes)
        input_columns = slice(1, 1 + reader.input_count)
        feedthrough = outputs[:, input_columns] * separates_feedthrough
        outputs[:, input_columns] -= feedthrough
        input_ports = [Port(name, math.prod(shape)) for name, shape in input_shapes.items()]
        imported = _ImportedNetwork(build_network(reader, outputs), feedthrough, input_ports, [])
        return replace(imported, output_ports=_verify_network(imported, session, input_shapes, batch_size))


def _read_centred_outputs(model: onnx.ModelProto, input_shapes: dict[str, Shape]) -> tuple[AffineReader, Array]:
    """Read the graph in its inputs minus the means that it subtracts from them, where float32 needs that."""
    AffineReader(model, is_dry_run=True).read_outputs(input_shapes)
    reader = AffineReader(model)
    outputs = reader.read_outputs(input_shapes)
    input_offset = reader.find_input_offset()
    if input_offset.any():
        reader = AffineReader(model, input_offset)
        outputs = reader.read_outputs(input_shapes)
    return reader, outputs


def _verify_network(
    imported: _ImportedNetwork, session: onnxruntime.InferenceSession, input_shapes: dict[str, Shape], batch_size: int
) -> list[Port]:
    """Compare the layers with ONNX Runtime, and return the output ports."""
    network = imported.network
    random = np.random.default_rng(0)
    types = {port.name: np.float64 if "double" in port.type else np.float32 for port in session.get_inputs()}
    port_ends = np.cumsum([port.size for port in imported.input_ports])[:-1]
    # The file gives no range for its inputs, so the points lie around where the first layer is not saturated.
    first = network.layers[0]
    centre = network.input_offset + np.linalg.lstsq(first.weight, -first.bias, rcond=1e-6)[0]
    gains = np.linalg.norm(first.weight, axis=0) / math.sqrt(len(first.bias))
    for radius in np.geomspace(0.1, 10, _CHECKED_POINT_COUNT):
        points = centre + radius * random.normal(size=(batch_size, len(centre))) / np.where(gains > 1e-12, gains, 1)
        points = points.astype(np.float32).astype(float)
        feed = {
            name: columns.reshape((-1, *shape[1:]) if shape else ()).astype(types[name])
            for (name, shape), columns in zip(input_shapes.items(), np.split(points, port_ends, axis=1), strict=True)
        }
        try:
            results = session.run(None, feed)
            expected = np.hstack([np.reshape(result, (batch_size, -1))[0] for result in results])
        except Exception as error:  # ONNX Runtime's errors have no common class.
            raise ModelError(f"ONNX Runtime cannot run it ({error}). Export it with a batch of 1.") from None
        actual = network(points[0]).full().ravel() + imported.feedthrough @ (points[0] - network.input_offset)
        tolerances = _TOLERANCE_RATIO * _estimate_rounding_error(imported, points[0])
        if actual.shape != expected.shape or not (np.abs(actual - expected) <= tolerances).all():
            raise ModelError(
                f"its layers give {actual[:4]} where ONNX Runtime gives {expected[:4]}. "
                "Export it for inference, in float32, with a batch of 1."
            )
    return get_output_ports(session, results, batch_size)


def _estimate_rounding_error(imported: _ImportedNetwork, point: Array) -> Array:
    """Return the typical error of each output in float32."""
    epsilon = float(np.finfo(np.float32).eps)
    value = point - imported.network.input_offset
    # ONNX Runtime may fold the offset into a bias.
    error = 2 * epsilon * np.abs(imported.network.input_offset)
    for layer in imported.network.layers:
        propagated_error = np.sqrt(layer.weight**2 @ error**2)
        error = np.hypot(propagated_error, epsilon * (np.abs(layer.weight) @ np.abs(value) + np.abs(layer.bias)))
        value = layer.evaluate_vector(NUMPY, value)
        activation = get_activation(layer.activation)
        if not (activation.is_identity or activation.is_rectifier):
            error += epsilon * np.maximum(1, np.abs(value))
    return error + epsilon * (np.abs(imported.feedthrough) @ np.abs(point))
