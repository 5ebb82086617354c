"""Evaluates a kernel's graph at many points at once, in float32 and in float64 side by side.

Every value has the axes (variant, point). After each operation, variant 0 is rounded to float32 and variant 1 to 45
bits, which shows the error of float64 itself. The other variants stay in float64.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import casadi as ca
import numpy as np
from scipy import special

from loopwright.codegen.ir.graph import (
    FMA,
    JACOBIAN_SUFFIX,
    MEMBER,
    READ,
    SINCOS,
    VALUE_SUFFIX,
    Node,
    find_differentiated_calls,
    sort_topologically,
)
from loopwright.codegen.ir.tape import Product
from loopwright.nn.backends import NUMPY
from loopwright.nn.layers.activations import get_activation
from loopwright.nn.network import Network
from loopwright.primitives.base import CompiledCall
from loopwright.primitives.recovery import recover_network
from loopwright.signals import Array

_NUMPY_FUNCTION_NAMES = (
    "exp expm1 log log1p sqrt tan asin acos atan sinh cosh tanh asinh acosh atanh atan2 hypot fmod pow fabs"
)
# Rounding may decide a tie either way, so every variant follows the float32 variant through these.
_DECISIONS: dict[int, Callable[..., Any]] = {
    ca.OP_LT: np.less,
    ca.OP_LE: np.less_equal,
    ca.OP_EQ: np.equal,
    ca.OP_NE: np.not_equal,
    ca.OP_NOT: np.logical_not,
    ca.OP_AND: np.logical_and,
    ca.OP_OR: np.logical_or,
    ca.OP_SIGN: np.sign,
    ca.OP_FLOOR: np.floor,
    ca.OP_CEIL: np.ceil,
}
_OPERATIONS: dict[int, Callable[..., Any]] = {
    **{getattr(ca, f"OP_{name.upper()}"): getattr(np, name) for name in _NUMPY_FUNCTION_NAMES.split()},
    ca.OP_ADD: np.add,
    ca.OP_SUB: np.subtract,
    ca.OP_MUL: np.multiply,
    ca.OP_DIV: np.divide,
    ca.OP_NEG: np.negative,
    ca.OP_CONSTPOW: np.pow,
    ca.OP_COPYSIGN: np.copysign,
    ca.OP_ERF: special.erf,
    ca.OP_FMIN: lambda a, b: np.where(b < a, b, a),
    ca.OP_FMAX: lambda a, b: np.where(b > a, b, a),
    ca.OP_REMAINDER: lambda a, b: a - b * np.rint(a / b),
    ca.OP_IF_ELSE_ZERO: lambda condition, a: np.where(condition != 0, a, 0.0),
    FMA: lambda addend, a, b: addend + a * b,
}


def evaluate_graph(results: Sequence[Node], arguments: Mapping[str, Array]) -> Array:
    """The axes are (variant, point, result). `arguments` has the value of each READ by its C expression."""
    shape = next(iter(arguments.values())).shape
    nodes = sort_topologically(results)
    differentiated = find_differentiated_calls(nodes)
    values: dict[Node, Any] = {}
    for node in nodes:
        operands = [values[operand] for operand in node.operands]
        if node.constant is not None:
            values[node] = _round_variants(np.full(shape, node.constant))
        elif node.operation == READ:
            values[node] = arguments[str(node.detail)]
        elif node.operation == MEMBER:
            values[node] = _round_variants(operands[0][node.detail])
        elif node.operation == SINCOS:
            values[node] = {".sine": np.sin(operands[0]), ".cosine": np.cos(operands[0])}
        elif isinstance(node.detail, CompiledCall):
            network = recover_network(node.detail.primitive.function)
            values[node] = _evaluate_network(network, np.stack(operands, -1), node in differentiated)
        elif isinstance(node.detail, Product):
            values[node] = _evaluate_product(node.detail, np.stack(operands, -1))
        elif node.operation in _DECISIONS:
            decisions = _DECISIONS[node.operation](*operands).astype(float)
            values[node] = np.where(np.isfinite(operands[0][0] + operands[-1][0]), decisions[0], decisions)
        else:
            values[node] = _round_variants(_OPERATIONS[node.operation](*operands))
    return np.stack([values[result] for result in results], -1)


def _round_variants(values: Array) -> Array:
    values[0] = values[0].astype(np.float32)
    # Veltkamp's splitting, which drops 8 bits.
    scaled = values[1] * 257
    values[1] = scaled - (scaled - values[1])
    return values


def _name_members(prefix: str, values: Array) -> dict[str, Array]:
    entries = values.reshape(*values.shape[:2], -1)
    return {f"{prefix}[{index}]": entries[..., index] for index in range(entries.shape[2])}


def _evaluate_network(network: Network, values: Array, is_differentiated: bool) -> dict[str, Array]:
    derivatives = []
    for layer in network.layers:
        sums = values @ layer.weight.T + layer.bias
        sums[0] = values[0] @ layer.weight.T.astype(np.float32) + layer.bias.astype(np.float32)
        sums = _round_variants(sums)
        activation = get_activation(layer.activation)
        # Every variant takes the float32 variant's side of a rectifier's discontinuity.
        derivative_point = np.broadcast_to(sums[0], sums.shape) if activation.is_rectifier else sums
        derivatives.append(activation.compute_derivative(derivative_point))
        values = _round_variants(activation.evaluate(NUMPY, sums))
    members = _name_members(VALUE_SUFFIX, values)
    if not is_differentiated:
        return members
    jacobian = np.eye(network.sizes[-1])
    for layer, derivative in zip(reversed(network.layers), reversed(derivatives), strict=True):
        jacobian = np.tensordot(jacobian * derivative[..., None, :], layer.weight, 1)
    return members | _name_members(JACOBIAN_SUFFIX, jacobian)


def _evaluate_product(product: Product, entries: Array) -> dict[str, Array]:
    left, right = np.split(entries, [product.left.numel()], axis=-1)
    batch = entries.shape[:2]
    return _name_members("", left.reshape(*batch, *product.left.shape) @ right.reshape(*batch, *product.right.shape))
