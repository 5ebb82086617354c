"""Loads an image network from an ONNX file, and verifies an exported one against ONNX Runtime."""

import math
import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from loopwright.checks import validate_finite
from loopwright.errors import ModelError
from loopwright.files import validate_path
from loopwright.model.importers.port_matching import match_outputs
from loopwright.model.importers.port_names import Port
from loopwright.nn.image_network import PictureNetwork, validate_image_shape
from loopwright.nn.layers import Shape
from loopwright.onnx_files.image_file import read_image_network
from loopwright.onnx_files.image_reader import ImageReader
from loopwright.onnx_files.network_file import has_description, parse_model
from loopwright.onnx_files.opsets import upgrade_model
from loopwright.onnx_files.runtime import get_input_shapes, get_output_ports, load_weights, open_session, prefix_errors
from loopwright.signals import SignalSpec, declare_signals, get_names

_CHECKED_IMAGE_COUNT = 8
# Relative to the largest output. Float32 rounding errors are far below it, and those of a misread layer far above.
_TOLERANCE = 2e-4


def load_picture_network(
    path: str | os.PathLike[str], outputs: SignalSpec | None = None, *, white: float | None = None
) -> PictureNetwork:
    """Load a convolutional neural network (CNN) from an ONNX file of Loopwright, PyTorch or Keras.

    An exported network is verified against ONNX Runtime. Its inputs other than the image are a GRU's hidden state, and
    so are as many of its last outputs.

    Parameters
    ----------
    path : str or path-like
        The ONNX file.
    outputs : list of str or dict, optional
        The names of the outputs, or {name: unit}. They are matched to the file's ports by name, or else in order.
    white : float, optional
        An exported network's input for a white pixel. By default it is 255 if the network starts by scaling its input
        down tenfold or more, and otherwise 1.

    Returns
    -------
    PictureNetwork
        The network, which takes pixels from 0 to 1.

    Examples
    --------
    >>> network = lw.PictureNetwork((2, 2), [lw.Pooling(2, "mean")], ["brightness"])
    >>> lw.load_picture_network(lw.save_picture_network(network, "brightness.onnx"))
    PictureNetwork(2x2x1 > 1x1x1)
    """
    model = parse_model(validate_path(path))
    if has_description(model):
        network = read_image_network(validate_path(path))
        ports = [Port(signal.name) for signal in network.outputs]
    else:
        with prefix_errors(path):
            network, ports = _import_network(model, validate_path(path), white)
    with prefix_errors(path):
        return network if outputs is None else _rename_outputs(network, ports, outputs)


def _import_network(model: onnx.ModelProto, path: Path, white: float | None) -> tuple[PictureNetwork, list[Port]]:
    if white is not None and validate_finite(white, "white", ModelError) <= 0:
        raise ModelError(f"white must be greater than 0, such as 1 or 255, got {white!r}.")
    load_weights(model, path)
    session = open_session(model)
    input_shapes, batch_size = get_input_shapes(model)
    image_port = max(input_shapes, key=lambda name: sum(size > 1 for size in input_shapes[name]))
    image_shape, pixel_indices = _infer_layout(image_port, input_shapes.pop(image_port))
    states = {name: np.zeros(shape, np.float32) for name, shape in input_shapes.items()}
    if batch_size > 1 or len(states) >= len(model.graph.output):
        raise ModelError(
            "it takes more than one image. Export it with a batch of 1, and with no other input than a GRU's hidden "
            "state, whose next value must be the last output."
        )
    upgraded = upgrade_model(model)
    del upgraded.graph.output[len(upgraded.graph.output) - len(states) :]
    with np.errstate(all="ignore"):
        ImageReader(upgraded, image_shape, white, is_dry_run=True).read_layers(image_port, pixel_indices, states)
        reader = ImageReader(upgraded, image_shape, white)
        layers = reader.read_layers(image_port, pixel_indices, states)
    network = PictureNetwork(image_shape, layers)
    return network, _verify_network(network, session, image_port, pixel_indices, reader.white_level or 1, states)


def _rename_outputs(network: PictureNetwork, ports: list[Port], outputs: SignalSpec) -> PictureNetwork:
    """The outputs stay in the file's order, each under the name that matches its port."""
    signals = declare_signals(outputs, "outputs")
    if len(set(get_names(signals))) == len(signals) == len(network.outputs):
        units = {signal.name: signal.unit for signal in signals}
        outputs = {name: units[name] for port_names in match_outputs(ports, list(units)) for name in port_names}
    held_out = network.held_out
    if held_out and len(signals) == len(network.outputs):
        new_names = dict(zip(get_names(network.outputs), get_names(declare_signals(outputs, "outputs")), strict=True))
        errors = held_out.get("rmse", {})
        held_out = held_out | {"rmse": {new_names.get(name, name): error for name, error in errors.items()}}
    return PictureNetwork(
        network.shape,
        network.layers,
        outputs,
        image_statistics=network.image_statistics,
        bit_depth=network.bit_depth,
        held_out=held_out,
    )


def _infer_layout(port: str, input_shape: Shape) -> tuple[Shape, np.ndarray]:
    """Return the image's shape, and the index in it of each input element. The channels are the shorter end axis."""
    extents = [size for size in input_shape if size > 1]
    if len(extents) not in (2, 3):
        raise ModelError(
            f"its input {port!r} of shape {input_shape} is not one image. For a vector, use lw.load_network."
        )
    is_channels_first = len(extents) == 3 and extents[0] <= extents[2]
    image_shape = validate_image_shape((*extents[1:], extents[0]) if is_channels_first else extents)
    indices = np.arange(math.prod(image_shape)).reshape(image_shape)
    return image_shape, (indices.transpose(2, 0, 1) if is_channels_first else indices).reshape(input_shape)


def _verify_network(
    network: PictureNetwork,
    session: onnxruntime.InferenceSession,
    image_port: str,
    pixel_indices: np.ndarray,
    white_level: float,
    states: dict[str, np.ndarray],
) -> list[Port]:
    """Compare the network with ONNX Runtime, and return the output ports that are not hidden states."""
    brightnesses = np.linspace(1, 0.1, _CHECKED_IMAGE_COUNT).reshape(-1, 1, 1, 1)
    images = np.random.default_rng(0).random((_CHECKED_IMAGE_COUNT, *network.shape)) * brightnesses
    # A GRU whose state is not an input of the file starts from zero for each image.
    sequences = np.split(images, _CHECKED_IMAGE_COUNT if network.is_recurrent and not states else 1)
    outputs = np.vstack([network.evaluate_batch(sequence) for sequence in sequences])
    tolerance = _TOLERANCE * np.abs(outputs).max()
    for image, actual in zip(images, outputs, strict=True):
        pixels = (white_level * image.ravel()[pixel_indices]).astype(np.float32)
        try:
            results = session.run(None, {image_port: pixels, **states})
        except Exception as error:  # ONNX Runtime's errors have no common class.
            raise ModelError(f"ONNX Runtime cannot run it ({error}). Export it in float32, for one image.") from None
        output_count = len(results) - len(states)
        expected = np.concatenate([np.ravel(result) for result in results[:output_count]])
        states = dict(zip(states, results[output_count:], strict=True))
        if expected.shape != actual.shape or not np.abs(expected - actual).max() <= tolerance:
            raise ModelError(
                f"its layers give {actual[:4]} where ONNX Runtime gives {expected[:4]}. Export it for inference, in "
                "float32, with a batch of 1 and any hidden state as the last output."
            )
    return get_output_ports(session, results[:output_count], batch_size=1)
