"""Random ONNX graphs, with each operator written as the operator changelog specifies for the graph's opset."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

FIRST_OPSET = 7


class Graph:
    """`value` names the latest tensor, whose shape is `shape`."""

    def __init__(self, opset: int, random: np.random.Generator, value: str, shape: tuple[int, ...]) -> None:
        self.opset = opset
        self.random = random
        self.value = value
        self.shape = shape
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add_constant(self, values: Any, dtype: type = np.float32) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype=dtype), name))
        return name

    def add_weights(self, *shape: int, scale: float = 1.0) -> str:
        return self.add_constant(scale * self.random.normal(size=shape))

    def add_node(self, operator: str, *inputs: str, output_count: int = 1, **attributes: Any) -> list[str]:
        outputs = [f"value{len(self.nodes)}_{index}" for index in range(output_count)]
        self.nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        self.value = outputs[0]
        return outputs

    def apply_operator(self, operator: str, *inputs: str, **attributes: Any) -> list[str]:
        return self.add_node(operator, self.value, *inputs, **attributes)

    def apply_versioned_operator(
        self, operator: str, opset: int, moved: dict[str, Any], **attributes: Any
    ) -> list[str]:
        """The arguments in `moved` are attributes before `opset`, and inputs from then on."""
        if self.opset < opset:
            return self.apply_operator(operator, **{k: v for k, v in moved.items() if v is not None}, **attributes)
        inputs = [
            "" if value is None else self.add_constant(value, np.float32 if isinstance(value, float) else np.int64)
            for value in moved.values()
        ]
        return self.apply_operator(operator, *inputs, **attributes)

    def add_reshape(self, *shape: int) -> None:
        self.apply_operator("Reshape", self.add_constant([-1, *shape], np.int64))
        self.shape = shape

    def save_model(self, path: Path, inputs: dict[str, tuple[int, ...]], outputs: dict[str, str]) -> Path:
        """`outputs` maps each port's name to its tensor."""
        batch: int | str = "batch" if self.random.integers(2) else 1
        input_ports = [helper.make_tensor_value_info(n, TensorProto.FLOAT, [batch, *s]) for n, s in inputs.items()]
        opsets = [helper.make_opsetid("", self.opset)]
        ir_version = helper.find_min_ir_version_for(opsets)
        if ir_version < 4:
            input_ports += [helper.make_tensor_value_info(c.name, c.data_type, c.dims) for c in self.constants]
        nodes = self.nodes + [helper.make_node("Identity", [value], [name]) for name, value in outputs.items()]
        output_ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(nodes, "graph", input_ports, output_ports, self.constants)
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=ir_version), path)
        return path


def run_file(path: Path, feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    results = session.run(None, {name: value.astype(np.float32)[None] for name, value in feed.items()})
    return {port.name: result.ravel() for port, result in zip(session.get_outputs(), results, strict=True)}


def add_dense(graph: Graph, size: int = 6) -> None:
    (input_size,) = graph.shape
    is_transposed = int(graph.random.integers(2))
    weight = graph.add_weights(*(input_size, size)[:: 1 - 2 * is_transposed], scale=input_size**-0.5)
    has_bias = graph.opset < 11 or graph.random.random() < 0.7
    graph.apply_operator(
        "Gemm", weight, *[graph.add_weights(size)] * has_bias, alpha=0.8, beta=-0.5, transB=is_transposed
    )
    graph.shape = (size,)


def add_batch_normalization(graph: Graph) -> None:
    size = graph.shape[0]
    attributes: dict[str, Any] = {"epsilon": 0.01, "momentum": 0.9} if graph.random.random() < 0.7 else {}
    if graph.opset < 9:
        attributes["spatial"] = 1 if len(graph.shape) > 1 else int(graph.random.integers(2))
    statistics = [graph.add_weights(size) for _ in range(3)] + [graph.add_constant(graph.random.uniform(0.5, 2, size))]
    graph.apply_operator("BatchNormalization", *statistics, **attributes)


def add_clip(graph: Graph) -> None:
    low, high = [(-0.4, 0.7), (None, 0.7), (-0.4, None)][graph.random.integers(3)]
    graph.apply_versioned_operator("Clip", 11, {"min": low, "max": high})


def add_dropout(graph: Graph) -> None:
    graph.apply_versioned_operator("Dropout", 12, {"ratio": 0.3}, output_count=int(graph.random.integers(1, 3)))


def add_squeeze(graph: Graph) -> None:
    axes = [-1 if graph.opset >= 11 else 2]
    graph.apply_versioned_operator("Unsqueeze", 13, {"axes": axes})
    graph.apply_versioned_operator("Squeeze", 13, {"axes": axes})


def add_slice(graph: Graph) -> None:
    graph.apply_versioned_operator("Slice", 10, {"starts": [1], "ends": [2**31 - 1], "axes": [1]})
    graph.shape = (graph.shape[0] - 1,)


def add_split(graph: Graph) -> None:
    if graph.random.random() < 0.5:
        parts = graph.apply_versioned_operator("Split", 13, {"split": [2, graph.shape[0] - 2]}, axis=1, output_count=2)
    else:
        parts = graph.apply_operator(
            "Split", axis=1, output_count=2, **({"num_outputs": 2} if graph.opset >= 18 else {})
        )
    graph.add_node("Concat", *parts[::-1], axis=1)


def add_pad(graph: Graph) -> None:
    mode = str(graph.random.choice(["constant", "edge", "reflect"]))
    graph.apply_versioned_operator("Pad", 11, {"pads": [0, 1, 0, 2], "value": 0.5}, mode=mode)
    graph.shape = (graph.shape[0] + 3,)


def add_reduction(graph: Graph) -> None:
    operator, opset = [("ReduceSum", 13), ("ReduceMean", 18)][graph.random.integers(2)]
    graph.add_reshape(3, 2)
    graph.apply_versioned_operator(operator, opset, {"axes": [2]}, keepdims=0)
    graph.shape = (3,)


def add_activation(graph: Graph) -> None:
    operator = str(graph.random.choice(["Tanh", "Sigmoid", "Relu", "LeakyRelu"]))
    graph.apply_operator(operator, **({"alpha": 0.2} if operator == "LeakyRelu" else {}))


def add_elementwise(graph: Graph) -> None:
    operator = str(graph.random.choice(["PRelu", "Add", "Sub", "Mul", "HardSigmoid", "Abs", "Neg"]))
    graph.apply_operator(operator, *[graph.add_weights(*graph.shape)] * (operator in ("PRelu", "Add", "Sub", "Mul")))


def add_cast(graph: Graph) -> None:
    reference = graph.add_constant(0)
    graph.apply_operator("Cast", to=TensorProto.DOUBLE)
    if graph.opset >= 15:
        graph.apply_operator("CastLike", reference)
    else:
        graph.apply_operator("Cast", to=TensorProto.FLOAT)


def add_convolution(graph: Graph) -> None:
    channels, rows, columns = graph.shape
    graph.apply_operator("Conv", graph.add_weights(3, channels, 3, 3, scale=0.4), graph.add_weights(3), pads=[1] * 4)
    graph.shape = (3, rows, columns)


def add_image_pad(graph: Graph) -> None:
    channels, rows, columns = graph.shape
    if graph.opset >= 18 and graph.random.random() < 0.5:
        graph.apply_versioned_operator("Pad", 11, {"pads": [0, 1, 2, 1], "value": 0.5, "axes": [-1, 2]})
    else:
        graph.apply_versioned_operator("Pad", 11, {"pads": [0, 0, 1, 0, 0, 0, 1, 2], "value": 0.5})
    graph.shape = (channels, rows + 2, columns + 2)


def add_pooling(graph: Graph) -> None:
    channels, rows, columns = graph.shape
    graph.apply_operator(str(graph.random.choice(["MaxPool", "AveragePool"])), kernel_shape=[2, 2], strides=[2, 2])
    graph.shape = (channels, rows // 2, columns // 2)


def add_relu6(graph: Graph) -> None:
    graph.apply_versioned_operator("Clip", 11, {"min": 0.0, "max": 0.6})


def add_flatten(graph: Graph) -> None:
    """Flatten an image, in half of the cases after global pooling."""
    if graph.random.random() < 0.5:
        graph.apply_versioned_operator(str(graph.random.choice(["ReduceMean", "ReduceMax"])), 18, {"axes": [2, 3]})
        graph.shape = graph.shape[:1]
    graph.apply_operator("Flatten")
    graph.shape = (math.prod(graph.shape),)


# Each takes the 6 values that `add_dense` gives.
VECTOR_OPERATORS = [
    add_batch_normalization,
    add_clip,
    add_dropout,
    add_squeeze,
    add_slice,
    add_split,
    add_pad,
    add_reduction,
    add_activation,
    add_elementwise,
    add_cast,
]
IMAGE_OPERATORS = [add_batch_normalization, add_relu6, add_dropout, add_image_pad, add_pooling, add_activation]
