"""Operation counts of generated code, from which its cycles are estimated before anything is compiled."""

from collections import Counter
from collections.abc import Mapping, Sequence

import casadi as ca

from loopwright.codegen.ir.graph import FMA, MEMBER, READ, SINCOS, Node, find_differentiated_calls
from loopwright.codegen.ir.tape import Product
from loopwright.design.core import CORTEX_M4F, OperationCounts
from loopwright.nn.network import Network
from loopwright.nn.writers import Operations
from loopwright.primitives.base import CompiledCall
from loopwright.primitives.network import NetworkPrimitive

_OPERATION_NAMES = {FMA: "multiply_add", SINCOS: "sincos", READ: "load", MEMBER: "load", ca.OP_CONST: "constant"}
# An operation that CasADi has has the same name as there.
_OPERATION_NAMES |= {
    getattr(ca, f"OP_{name.upper()}"): name for name in CORTEX_M4F.cycle_costs if hasattr(ca, f"OP_{name.upper()}")
}
# In a kernel with this many nodes, every value spills from the 32 registers to the stack.
_FULL_SPILL_NODE_COUNT = 690


def count_kernel_operations(nodes: Sequence[Node], result_count: int) -> OperationCounts:
    differentiated_calls = find_differentiated_calls(nodes)
    counts = OperationCounts(store=result_count, spill=len(nodes) * min(1, len(nodes) / _FULL_SPILL_NODE_COUNT))
    scalar_operations = []
    for node in nodes:
        if isinstance(node.detail, CompiledCall):
            counts += sum_operations(node.detail.primitive.count_operations(node in differentiated_calls))
        elif isinstance(node.detail, Product):
            multiply_add_count = node.detail.left.numel() * node.detail.right.size2()
            counts += {"matrix_multiply_add": multiply_add_count, "load": len(node.operands)}
        else:
            scalar_operations.append(_OPERATION_NAMES.get(node.operation, "select"))
    return counts + Counter(scalar_operations)


def sum_operations(operations: Operations) -> OperationCounts:
    counts = OperationCounts()
    for name, count in operations:
        counts += {name: count}
    return counts


def estimate_network_cycles(network: Network, is_differentiated: bool) -> float:
    """Return the reference cycles of one call of `network`."""
    return CORTEX_M4F.estimate_cycles(sum_operations(NetworkPrimitive(network).count_operations(is_differentiated)))


def estimate_filter_cycles(kernel_cycles: Mapping[str, float], estimate_count: int, sensor_count: int) -> float:
    """Return the reference cycles of an EKF step."""
    counts = OperationCounts(
        covariance_multiply_add=estimate_count**3,
        overhead=(40 + 20 * sensor_count) * estimate_count**2 + 70 * sensor_count * estimate_count + 250,
    )
    return sum(kernel_cycles.values()) + CORTEX_M4F.estimate_cycles(counts)
