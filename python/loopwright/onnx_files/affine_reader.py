"""Reads an exported graph with each tensor as an affine function of the inputs and of the activations' units."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from loopwright.errors import ModelError
from loopwright.nn.backends import NUMPY
from loopwright.nn.layers import Shape
from loopwright.nn.layers.activations import LIPSCHITZ_NAMES
from loopwright.nn.network import MAX_FOLDED_OFFSET
from loopwright.numerics.linear_algebra import matmul
from loopwright.onnx_files.node import Node
from loopwright.onnx_files.opsets import list_opsets
from loopwright.onnx_files.reader import GraphReader
from loopwright.signals import Array

FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
_MAX_UNIT_COUNT = 4096
_AFFINE_IN_ALL_ARGUMENTS = {"Add", "Sub", "Sum", "Mean", "Concat"}
_AFFINE_IN_EITHER_FACTOR = {"Mul", "MatMul", "Gemm"}
_AFFINE_IN_FIRST_ARGUMENT = {
    "Div", "Neg", "BatchNormalization", "Scaler", "LinearRegressor", "ReduceSum", "ReduceMean", "Reshape", "Flatten",
    "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "Gather", "ArrayFeatureExtractor", "Expand", "Tile", "Pad",
}  # fmt: skip
# Exporters write the largest float for a bound that is absent.
_MAX_FINITE_BOUND = 1e30


@dataclass(frozen=True)
class AffineTensor:
    """`matrix` has a row for each element. Its columns are the coefficients of 1, the inputs, and the units so far."""

    shape: Shape
    matrix: Array

    def pad_matrix(self, column_count: int) -> Array:
        return np.pad(self.matrix, ((0, 0), (0, column_count - self.matrix.shape[1])))

    def scale_elements(self, factor: Any, offset: Any = 0.0) -> "AffineTensor":
        """Return factor * self + offset."""
        matrix = self.matrix * np.broadcast_to(factor, self.shape).reshape(-1, 1)
        matrix[:, 0] += np.broadcast_to(offset, self.shape).ravel()
        return AffineTensor(self.shape, matrix)

    def __add__(self, other: "AffineTensor") -> "AffineTensor":
        column_count = max(self.matrix.shape[1], other.matrix.shape[1])
        return AffineTensor(self.shape, self.pad_matrix(column_count) + other.pad_matrix(column_count))


@dataclass(frozen=True)
class UnitGroup:
    """activation(argument), which takes the columns from `first_column`. `location` names its node."""

    activation: str
    argument: AffineTensor
    first_column: int
    location: str


class AffineReader(GraphReader):
    """The columns of the inputs are the coefficients of their differences from `input_offset`.

    With `is_dry_run` it follows only the shapes, which rejects an oversized graph before any operator is linearised.
    """

    remedy = (
        f"Loopwright reads dense layers with the activations {', '.join(LIPSCHITZ_NAMES)}, sigmoid, leaky ReLU and "
        "clipping. Build the network from those, and export it for inference. For convolutions, use "
        "lw.load_picture_network."
    )

    def __init__(self, model: onnx.ModelProto, input_offset: Array | None = None, is_dry_run: bool = False) -> None:
        super().__init__(list_opsets(model))
        self._graph = model.graph
        self.input_offset = input_offset
        self.is_dry_run = is_dry_run
        self.unit_groups: list[UnitGroup] = []
        self.input_count = 0
        self.column_count = 1

    def read_outputs(self, input_shapes: Mapping[str, Shape]) -> Array:
        """Return the coefficients of each element of the graph's outputs, in order."""
        inputs = {name: self._create_variables(shape) for name, shape in input_shapes.items()}
        self.input_count = self.column_count - 1
        if self.input_offset is not None:
            for tensor in inputs.values():
                tensor.matrix[:, 0] = matmul(tensor.pad_matrix(self.column_count)[:, 1:], self.input_offset)
        return self._stack_matrices(self.read_graph(self._graph, inputs))

    def find_input_offset(self) -> Array:
        """Return the mean of each normalised input that float32 would lose if it were folded into a bias, else zero."""
        means = np.zeros(self.input_count)
        max_weights = np.zeros(self.input_count)
        for tensor in self.tensors.values():
            if not isinstance(tensor, AffineTensor):
                continue
            matrix = tensor.pad_matrix(self.column_count)
            weights = matrix[:, 1 : 1 + self.input_count]
            max_weights = np.maximum(max_weights, np.abs(weights).max(axis=0, initial=0))
            # The last tensor with one element that depends on an input, and on nothing else, is its normalisation.
            is_elementwise = np.count_nonzero(matrix[:, 1:], axis=1) == 1
            is_used_once = np.count_nonzero(weights, axis=0) == 1
            rows, columns = np.nonzero(weights * is_elementwise[:, None] * is_used_once)
            means[columns] = -matrix[rows, 0] / weights[rows, columns]
        means = means.astype(np.float32).astype(float)
        return np.where(np.isfinite(means) & (np.abs(means) * max_weights > MAX_FOLDED_OFFSET), means, 0)

    def apply_node(self, node: Node, arguments: list[Any]) -> list[Any]:
        operator = node.operator
        variable_indices = [index for index, argument in enumerate(arguments) if isinstance(argument, AffineTensor)]
        is_training = node.attributes.get("training_mode") or (operator == "Dropout" and any(arguments[2:]))
        if is_training or operator.startswith("Random"):
            raise ModelError(f"its {self.location} is random or in training mode. {self.remedy}")
        uses_only_type = operator in ("Shape", "Size") or (operator == "CastLike" and variable_indices == [1])
        if not variable_indices or uses_only_type:
            return _evaluate_at_zero(node, arguments)
        if operator in ("Identity", "Dropout") or _is_float_cast(node, arguments):
            return arguments[:1]
        if _is_affine(operator, variable_indices):
            if self.is_dry_run:
                return self._infer_shapes(node, arguments)
            return self._linearise_node(node, arguments, variable_indices)
        if len(variable_indices) > 1:
            raise ModelError(f"its {self.location} combines two signals. {self.remedy}")
        if variable_indices == [0] or operator in ("Min", "Max"):
            value = arguments.pop(variable_indices[0])
            if result := self._apply_activation(node, value, arguments):
                return [result]
        if operator == "Gelu":
            raise ModelError(f'its {self.location} is not supported with approximate="tanh". Export the exact form.')
        raise ModelError(f"its {self.location} is not supported. {self.remedy}")

    def _infer_shapes(self, node: Node, arguments: list[Any]) -> list[AffineTensor]:
        results = _evaluate_at_zero(node, arguments)
        self._check_size(max(result.size for result in results))
        return [AffineTensor(result.shape, np.zeros((result.size, 1))) for result in results]

    def _linearise_node(self, node: Node, arguments: list[Any], variable_indices: list[int]) -> list[AffineTensor]:
        """Evaluate an affine operator at zero and at each unit vector, so that ONNX interprets its attributes."""
        variables = {node.proto.input[index]: arguments[index] for index in variable_indices}
        points = {name: np.zeros(tensor.shape) for name, tensor in variables.items()}
        arguments = [points.get(name, argument) for name, argument in zip(node.proto.input, arguments, strict=True)]
        offsets = node.evaluate(arguments)
        jacobian_columns: list[list[Array]] = [[] for _ in offsets]
        for point in points.values():
            for element in range(point.size):
                point.flat[element] = 1
                for columns, result, offset in zip(jacobian_columns, node.evaluate(arguments), offsets, strict=True):
                    columns.append((result - offset).ravel())
                point.flat[element] = 0
        # The operator itself maps the constant terms, so that an input's offset cancels its mean exactly.
        for name, tensor in variables.items():
            points[name][...] = tensor.matrix[:, 0].reshape(tensor.shape)
        weights = self._stack_matrices(variables.values())[:, 1:]
        return [
            AffineTensor(constant.shape, np.column_stack([constant.ravel(), matmul(np.column_stack(columns), weights)]))
            for constant, columns in zip(node.evaluate(arguments), jacobian_columns, strict=True)
        ]

    def _apply_activation(self, node: Node, value: AffineTensor, constants: list[Any]) -> AffineTensor | None:
        """Return None if the node is neither an activation nor expressible by tanh or ReLU units."""
        if node.activation and node.activation.is_lipschitz:
            return self._add_units(node.activation.name, value)
        match node.operator, constants:
            case "Sigmoid", []:
                return self._add_units("tanh", value.scale_elements(0.5)).scale_elements(0.5, 0.5)
            case "LeakyRelu", []:
                return self._apply_leaky_relu(value, node.attributes.get("alpha", 0.01))
            case "PRelu", [negative_slope]:
                return self._apply_leaky_relu(value, negative_slope)
            case "Abs", []:
                return self._apply_leaky_relu(value, -1.0)
            case "HardSigmoid", []:
                scaled = value.scale_elements(node.attributes.get("alpha", 0.2), node.attributes.get("beta", 0.5))
                return self._apply_clip(scaled, 0.0, 1.0)
            case "Clip", _:
                return self._apply_clip(value, *constants)
            case "Max", [low]:
                return self._apply_clip(value, low)
            case "Min", [high]:
                return self._apply_clip(value, None, high)
        return None

    def _apply_leaky_relu(self, value: AffineTensor, negative_slope: Any) -> AffineTensor:
        positive_part = self._add_units("relu", value)
        negative_part = self._add_units("relu", value.scale_elements(-1))
        return positive_part + negative_part.scale_elements(-negative_slope)

    def _apply_clip(self, value: AffineTensor, low: Any = None, high: Any = None) -> AffineTensor:
        """Sum ramps that start from the allowed value nearest to zero, so that a distant bound costs no precision."""
        low = -np.inf if low is None else low
        high = np.inf if high is None else high
        start = np.clip(0.0, low, high)
        result = value.scale_elements(0, start)
        is_steep = np.abs(value.matrix[:, 1:]).max(initial=0) > MAX_FOLDED_OFFSET**2
        for sign, end in ((1, high), (-1, low)):
            width = np.abs(end - start)
            if is_steep and np.all(width <= MAX_FOLDED_OFFSET):
                # Two ramps of a huge argument would cancel in float32, so the second one limits the first.
                ramp = self._add_units("relu", value.scale_elements(sign, -sign * start))
                result += self._add_units("relu", ramp.scale_elements(-1, width)).scale_elements(-sign, sign * width)
                continue
            for corner, slope in ((start, sign), (end, -sign)):
                is_used = (end != start) & (np.abs(corner) < _MAX_FINITE_BOUND)
                if np.any(is_used):
                    ramp = self._add_units("relu", value.scale_elements(sign, -sign * np.where(is_used, corner, 0)))
                    result += ramp.scale_elements(slope * is_used)
        return result

    def _add_units(self, activation: str, argument: AffineTensor) -> AffineTensor:
        self.unit_groups.append(UnitGroup(activation, argument, self.column_count, self.location))
        return self._create_variables(argument.shape)

    def _create_variables(self, shape: Shape) -> AffineTensor:
        """Return a tensor whose elements are new columns."""
        size = self._add_columns(shape)
        if self.is_dry_run:
            return AffineTensor(shape, np.zeros((size, 1)))
        return AffineTensor(shape, np.eye(size, self.column_count, self.column_count - size))

    def _add_columns(self, shape: Shape) -> int:
        size = math.prod(shape)
        self._check_size(self.column_count - 1 + size)
        self.column_count += size
        return size

    def _stack_matrices(self, tensors: Iterable[Any]) -> Array:
        matrices = []
        for tensor in tensors:
            affine = tensor if isinstance(tensor, AffineTensor) else AffineTensor(tensor.shape, tensor.reshape(-1, 1))
            matrices.append(affine.pad_matrix(self.column_count))
        return np.vstack(matrices)

    def _check_size(self, size: int) -> None:
        if size > _MAX_UNIT_COUNT:
            raise ModelError(
                f"it exceeds the limit of {_MAX_UNIT_COUNT} inputs and units at {self.location}. Use a smaller network."
            )


def _evaluate_at_zero(node: Node, arguments: list[Any]) -> list[Any]:
    values = [np.zeros(argument.shape) if isinstance(argument, AffineTensor) else argument for argument in arguments]
    # A fused node is no ONNX operator.
    return [np.asarray(node.activation.evaluate(NUMPY, values[0]))] if node.activation else node.evaluate(values)


def _is_affine(operator: str, variable_indices: list[int]) -> bool:
    if operator in _AFFINE_IN_EITHER_FACTOR:
        return variable_indices[:2] != [0, 1]
    return operator in _AFFINE_IN_ALL_ARGUMENTS or (operator in _AFFINE_IN_FIRST_ARGUMENT and variable_indices == [0])


def _is_float_cast(node: Node, arguments: list[Any]) -> bool:
    if node.operator == "CastLike":
        return isinstance(arguments[1], AffineTensor) or arguments[1].dtype.kind == "f"
    return node.operator == "Cast" and node.attributes["to"] in FLOAT_TYPES
