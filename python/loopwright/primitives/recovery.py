"""Finds the primitives in CasADi functions, so that a network is compiled as loops instead of being unrolled."""

from collections import Counter
from collections.abc import Callable

import casadi as ca

from loopwright.errors import ModelError
from loopwright.expressions.opaque import Description, read_description
from loopwright.expressions.visitor import list_operands, list_operations
from loopwright.nn import network
from loopwright.nn.network import Network
from loopwright.primitives import root
from loopwright.primitives.base import Primitive
from loopwright.primitives.layer_chains import LayerChain, find_chains, list_nodes
from loopwright.primitives.network import NetworkPrimitive

# Below this many weights, straight-line code is as small as a call and exploits the zeros.
_MIN_WEIGHT_COUNT = 48
_DECODERS: dict[str, Callable[[ca.Function, Description], Primitive]] = {
    network.DESCRIPTION_KIND: lambda function, fields: NetworkPrimitive(network.decode_network(fields), function),
    root.DESCRIPTION_KIND: root.RootPrimitive,
}


def recover_primitive(function: ca.Function) -> Primitive:
    """Return the primitive of a function that a scalar graph calls. Raises ModelError if it is none."""
    description = read_description(function)
    if description:
        return _DECODERS[description.kind](function, description)
    if function.is_a("MXFunction") and function.n_in() == function.n_out() == 1:
        result = function.instruction_MX(function.n_instructions() - 1).dep(0)
        chain = find_chains(list_nodes([result])).get(hash(result))
        if chain and ca.is_equal(chain.source, function.mx_in(0)) and result.numel() == function.numel_out(0):
            return NetworkPrimitive(Network(chain.layers))
    raise _create_unsupported_error(function)


def recover_network(function: ca.Function) -> Network:
    """Return the network of a function that a scalar graph calls. Raises ModelError if it is none."""
    primitive = recover_primitive(function)
    if not isinstance(primitive, NetworkPrimitive):
        raise _create_unsupported_error(function)
    return primitive.network


def convert_to_scalar_graph(function: ca.Function) -> ca.Function:
    """Return `function` as scalar operations, in which each network is one call."""
    if function.is_a("SXFunction"):
        for callee in function.find_functions(0):
            recover_primitive(callee)
        return function
    try:
        if not function.is_a("MXFunction"):
            return function.expand()
        arguments = function.mx_in()
        results = _replace_networks(function.call(arguments, True, False))
        return ca.Function(function.name(), arguments, results).expand()
    except RuntimeError as error:
        raise ModelError(
            f"CasADi function {function.name()!r} has a part that cannot become static C, such as a callback, "
            f"integrator, solver or lookup table ({str(error).strip().splitlines()[-1][-160:]}). "
            "Write that part as explicit equations."
        ) from None


def can_contain_network(function: ca.Function) -> bool:
    """Return whether a scalar graph has an activation and as many products as `to_scalar_graph` needs for a network."""
    counts = Counter(list_operations(function))
    return counts[ca.OP_TANH] + counts[ca.OP_FMAX] > 0 and counts[ca.OP_MUL] >= _MIN_WEIGHT_COUNT // 2


def _create_unsupported_error(function: ca.Function) -> ModelError:
    return ModelError(
        f"The equations call {function.name()!r}, which is neither explicit equations nor a network of dense layers, "
        "so it cannot become static C. Write it with CasADi's elementary functions, as ca.pw_lin if it is a "
        "lookup table, or as an lw.Network."
    )


def _is_network(chain: LayerChain) -> bool:
    is_nonlinear = any(layer.activation != "linear" for layer in chain.layers)
    return is_nonlinear and sum(layer.weight.size for layer in chain.layers) >= _MIN_WEIGHT_COUNT


def _replace_networks(results: list[ca.MX]) -> list[ca.MX]:
    # Each replacement rebuilds the nodes that depend on it, so the search starts again after each.
    while replacement := _find_replacement(list_nodes(results)):
        results = ca.graph_substitute(results, *replacement)
    return results


def _find_replacement(nodes: list[ca.MX]) -> tuple[list[ca.MX], list[ca.MX]] | None:
    chains = find_chains(nodes)
    for node in nodes:
        chain = chains.get(hash(node))
        if chain and _is_network(chain):
            return [node], [ca.reshape(Network(chain.layers)(ca.vec(chain.source)), node.shape)]
        if node.is_output() and node.dep(0).is_call():
            call = node.dep(0)
            function = call.which_function()
            if function.is_a("MXFunction") and not read_description(function):
                results = convert_to_scalar_graph(function).call(list_operands(call))
                return [node], [results[node.which_output()]]
    return None
