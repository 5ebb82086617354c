"""A model's equations from a CasADi function, whose arguments and results are matched to the signals by name."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import casadi as ca
import numpy as np

from loopwright.errors import ModelError
from loopwright.model.definition import ModelSignals
from loopwright.model.importers.function_ports import Argument, Signature, get_result_ports, read_signature
from loopwright.model.importers.implicit_dynamics import solve_residual
from loopwright.model.importers.port_matching import (
    get_element_indices,
    match_arguments,
    match_dynamics_results,
    match_elements,
    match_outputs,
)
from loopwright.model.importers.port_names import (
    ARGUMENT_TEMPLATES,
    Port,
    find_named_signals,
    get_group,
    list_unmatched,
)
from loopwright.primitives.recovery import convert_to_scalar_graph
from loopwright.signals import declare_parameters, declare_signals, get_names, stack_column

_DEFAULT_PREFIXES = {"states": "x", "inputs": "u", "parameters": "p"}


def get_model_arguments(function: ca.Function, options: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of `Model`, with default names for each group of signals that `options` omits."""
    if not isinstance(function, ca.Function) or function.n_in() < 2:
        raise ModelError(f"A model needs a casadi.Function of (x, u) or (x, u, p), got {function!r}.")
    groups: dict[str, list[str]] = {
        group: get_names(declare_signals(options[group], group)) for group in ("states", "inputs") if group in options
    }
    if "parameters" in options:
        groups["parameters"] = get_names(declare_parameters(options["parameters"] or {}))
    with _add_error_context(function, "dynamics"):
        signature = read_signature(function, groups, options.get("dt") is not None)
    defaults: dict[str, Any] = {"dynamics": function, "name": function.name()}
    for group, size in _count_undeclared_signals(signature.signals, groups).items():
        signals = _list_default_names(group, size)
        defaults[group] = dict.fromkeys(signals, 0.0) if group == "parameters" else signals
    return defaults | options


def call_function(model: ModelSignals, function: ca.Function, role: str, symbols: list[ca.SX]) -> ca.SX:
    """Return the `role`, "dynamics" or "observe", of a model whose signals are declared, on its symbols [x, u, p]."""
    groups = {group: get_names(getattr(model, group)) for group in _DEFAULT_PREFIXES}
    variables = model.create_variables(symbols)
    scalar_function = convert_to_scalar_graph(function)
    with _add_error_context(function, role):
        signature = read_signature(function, groups, model.dt is not None)
        matches = _match_signature(signature, groups)
        values = [ca.SX.sym("unknown", function.numel_in(index)) for index in range(function.n_in())]
        arguments = [variables[matches[index]] if index in matches else value for index, value in enumerate(values)]
        shaped = [ca.reshape(argument, function.size_in(index)) for index, argument in enumerate(arguments)]
        results = ca.densify(ca.veccat(*scalar_function.call(shaped)))
        ports = get_result_ports(function)
        if role == "observe":
            if signature.derivatives:
                raise ModelError("it depends on dx/dt. Substitute the dynamics, and give a function of (x, u).")
            outputs = get_names(model.outputs)
            return _select_entries(results, get_element_indices(ports, match_outputs(ports, outputs), outputs))

        states = groups["states"]
        if signature.derivatives:
            solved_states = [name for index in signature.derivatives.values() for name in matches.get(index, [])]
            if sorted(solved_states) != sorted(states):
                raise ModelError(f"it takes the derivatives of {solved_states}, but the states are {states}.")
            unknowns = stack_column(values[index] for index in (*signature.derivatives, *signature.algebraic_indices))
            solution = solve_residual(results, unknowns, ca.vertcat(*symbols), np.concatenate(model.operating_point))
            return _select_entries(solution, [solved_states.index(state) for state in states])
        return _select_entries(results, _get_state_indices(ports, list(matches.values()), groups, model.dt is not None))


@contextmanager
def _add_error_context(function: ca.Function, role: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        sizes = [function.numel_in(index) for index in range(function.n_in())]
        raise ModelError(
            f"Cannot use the function {function.name()!r}, with arguments of sizes {sizes}, as {role}: {error}"
        ) from None


def _count_undeclared_signals(arguments: list[Argument], groups: dict[str, list[str]]) -> dict[str, int]:
    ports = [argument.port for argument in arguments]
    undeclared = [group for group in _DEFAULT_PREFIXES if group not in groups]
    declared = [name for signals in groups.values() for name in signals]
    if len(undeclared) == 1:
        return {undeclared[0]: max(0, sum(port.size for port in ports) - len(declared))}

    matches = find_named_signals(ports, declared, ARGUMENT_TEMPLATES)
    sizes = dict.fromkeys(_DEFAULT_PREFIXES, 0)
    sizes |= {group: len(signals) - len(list_unmatched(signals, matches)) for group, signals in groups.items()}
    unassigned = []
    for port in (port for index, port in enumerate(ports) if index not in matches):
        group = port.group or get_group(port.name)
        # CasADi's integrators call the input p.
        if group is None or (group == "parameters" and len(ports) == 2):
            unassigned.append(port)
        else:
            sizes[group] += port.size
    for port in unassigned:
        incomplete = (group for group, size in sizes.items() if size < (len(groups[group]) if group in groups else 1))
        sizes[next(incomplete, "parameters")] += port.size
    return {group: sizes[group] for group in undeclared}


def _match_signature(signature: Signature, groups: dict[str, list[str]]) -> dict[int, list[str]]:
    """Return the signals of each argument, by its index and in the order of its elements."""
    ports = [argument.port for argument in signature.signals]
    if sum(port.size for port in ports) == len(groups["states"]) + len(groups["inputs"]):
        groups = groups | {"parameters": []}
    matches = {}
    for argument, signals in zip(signature.signals, match_arguments(ports, groups), strict=True):
        if argument.element_names:
            signals = _order_by_element_names(argument.element_names, signals, groups)
        matches[argument.index] = signals
    return matches


def _order_by_element_names(element_names: list[str], signals: list[str], groups: dict[str, list[str]]) -> list[str]:
    """Return the signals of an argument such as vertcat(rate, angle), in the order of its symbols."""
    elements = [Port(name) for name in element_names]
    has_default_names = any(signals == _list_default_names(group, len(signals)) for group in _DEFAULT_PREFIXES)
    if has_default_names and list_unmatched(signals, find_named_signals(elements, signals, ARGUMENT_TEMPLATES)):
        return signals
    for group, declared in groups.items():
        for name in element_names:
            if name in declared and name not in signals:
                raise ModelError(f"its symbol {name!r} is one of the {group}, but its argument receives {signals}.")
    return match_elements(element_names, signals)


def _get_state_indices(
    ports: list[Port], argument_signals: list[list[str]], groups: dict[str, list[str]], is_discrete: bool
) -> list[int]:
    """Return each state's index in the results. Unnamed results are in the order of the state vector."""
    states = groups["states"]

    def get_indices(order: list[str]) -> list[int]:
        return get_element_indices(ports, match_dynamics_results(ports, order, groups["inputs"], is_discrete), states)

    argument_order = [name for signals in argument_signals for name in signals if name in states]
    indices = get_indices(argument_order)
    has_state_vector = any(set(states) <= set(signals) for signals in argument_signals)
    if not has_state_vector and indices != get_indices(states):
        raise ModelError(
            f"it takes the states in the order {argument_order}, so its results may be in that order or in the order "
            f"{states}. Declare the states in the function's order, or name each result after its state."
        )
    return indices


def _list_default_names(group: str, count: int) -> list[str]:
    return [f"{_DEFAULT_PREFIXES[group]}{index}" for index in range(count)]


def _select_entries(vector: ca.SX, indices: list[int]) -> ca.SX:
    return stack_column(vector[index] for index in indices)
