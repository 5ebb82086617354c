"""Opens an exported file in ONNX Runtime, whose results an imported network must match."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from loopwright.errors import ModelError
from loopwright.model.importers.port_names import Port
from loopwright.onnx_files.affine_reader import FLOAT_TYPES
from loopwright.onnx_files.network_file import MAX_FILE_BYTES
from loopwright.onnx_files.opsets import get_opset, upgrade_model

_MIN_RUNTIME_OPSET = 7


@contextmanager
def prefix_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Start the message of a ModelError with the file that could not be loaded."""
    try:
        yield
    except ModelError as error:
        raise ModelError(f"Cannot load {path}: {error}") from None


def load_weights(model: onnx.ModelProto, path: Path) -> None:
    """Load the tensors that are stored beside the file. The limit on a file's size includes them."""
    byte_count = sum(4 * math.prod(tensor.dims) for tensor in model.graph.initializer)
    if byte_count > MAX_FILE_BYTES:
        raise ModelError(
            f"its weights take {byte_count >> 20} MB, and the limit is {MAX_FILE_BYTES >> 20} MB. Reduce the network."
        )
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(
            f"its weights are in another file, which is missing or damaged ({error}). Keep both in one directory."
        ) from None


def open_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    if get_opset(model) < _MIN_RUNTIME_OPSET:
        model = upgrade_model(model)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:  # ONNX Runtime's errors have no common class.
        raise ModelError(f"ONNX Runtime rejects it ({error}). Export it again, in float32.") from None


def get_output_ports(
    session: onnxruntime.InferenceSession, results: Sequence[np.ndarray], batch_size: int
) -> list[Port]:
    """Return the ports that gave `results`. A file need not declare their sizes."""
    pairs = zip(session.get_outputs(), results, strict=False)
    return [Port(port.name, np.size(result) // batch_size) for port, result in pairs]


def get_input_shapes(model: onnx.ModelProto) -> tuple[dict[str, tuple[int, ...]], int]:
    """Return each input's shape for one sample, and the file's batch size."""
    initializer_names = {tensor.name for tensor in model.graph.initializer}
    shapes = {}
    batch_size = 1
    for port in model.graph.input:
        if port.name in initializer_names:
            continue
        tensor_type = port.type.tensor_type
        sizes = [axis.dim_value for axis in tensor_type.shape.dim]
        if tensor_type.elem_type not in FLOAT_TYPES or any(size <= 0 for size in sizes[1:]):
            raise ModelError(f"its input {port.name!r} is not float32 or float64 of a fixed size. Export it as such.")
        if port.name.endswith(("/Sub/y:0", "/Sqrt/x:0")):
            raise ModelError(
                f"Keras exported a Normalization layer's statistics as inputs ({port.name!r}). "
                "Replace that layer by Rescaling(list(1 / std), list(-mean / std)), and export it again."
            )
        if len(sizes) > 1:
            batch_size = max(batch_size, sizes[0])
            sizes[0] = 1
        shapes[port.name] = tuple(max(size, 1) for size in sizes)
    if not shapes:
        raise ModelError("it has no inputs. Export it again.")
    return shapes, batch_size
