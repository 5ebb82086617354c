"""The ports of a CasADi function: their names, and which arguments are not signals of the model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import casadi as ca

from loopwright.errors import ModelError
from loopwright.model.importers.port_matching import is_rate_name
from loopwright.model.importers.port_names import (
    ARGUMENT_TEMPLATES,
    DERIVATIVE_TEMPLATES,
    NEXT_TEMPLATES,
    STATE_NAMES,
    Port,
    find_named_signals,
    get_group,
    is_name_variant,
)
from loopwright.primitives.recovery import convert_to_scalar_graph


@dataclass(frozen=True)
class Argument:
    """The argument at `index`. `element_names` has the name of each element's symbol, or is empty."""

    index: int
    port: Port
    element_names: list[str]


@dataclass(frozen=True)
class Signature:
    """`derivatives` maps each unknown dx/dt or next state of an implicit function to the index of its state."""

    signals: list[Argument]
    derivatives: dict[int, int]
    algebraic_indices: list[int]


def get_result_ports(function: ca.Function) -> list[Port]:
    return [Port(function.name_out(index), function.numel_out(index)) for index in range(function.n_out())]


def read_signature(function: ca.Function, groups: dict[str, list[str]], is_discrete: bool) -> Signature:
    """Classify the arguments. `groups` has the declared signals, whose names take precedence over conventions."""
    arguments = _read_arguments(function, groups)
    declared = [name for names in groups.values() for name in names]
    candidates = [argument for argument in arguments if argument.port.name not in declared]
    rates = _find_derivatives(candidates, arguments, DERIVATIVE_TEMPLATES, groups.get("states"))
    next_states = _find_derivatives(candidates, arguments, NEXT_TEMPLATES, groups.get("states"))
    if is_discrete and rates:
        raise ModelError(f"it takes the derivative {function.name_in(min(rates))!r}, so it is continuous. Omit dt.")
    if next_states and not is_discrete:
        raise ModelError(f"it takes the next state {function.name_in(min(next_states))!r}. Give dt in seconds.")
    derivatives = rates | next_states
    algebraic = [argument.index for argument in candidates if derivatives and argument.port.name == "z"]
    results = get_result_ports(function)
    is_implicit = any(_has_effect(function, index) for index in derivatives)
    if is_implicit and rates and all(is_rate_name(port.name, groups.get("states", [])) for port in results):
        raise ModelError(
            f"it takes a derivative, {function.name_in(min(derivatives))!r}, and returns one, {results[0].name!r}. "
            "Give a first-order function, whose states include the velocities, or return a residual."
        )
    if not is_implicit and all(is_name_variant(port.name, ["f_impl"]) for port in results):
        raise ModelError(f"it returns the residual {results[0].name!r}, but no argument is dx/dt. Name that 'xdot'.")

    excluded = {*derivatives, *algebraic}
    for argument in candidates:
        if argument.port in (Port("t"), Port("time")) and len(arguments) - len(excluded) > 2:
            if _has_effect(function, argument.index):
                raise ModelError(
                    f"it depends on the time {argument.port.name!r}, and a model is time-invariant. Make time a state "
                    f"whose derivative is 1, or declare parameters={{{argument.port.name!r}: 0}}."
                )
            excluded.add(argument.index)
    signals = [argument for argument in arguments if argument.index not in excluded]
    signals = _remove_ambiguous_names(function, signals, declared)
    return Signature(signals, derivatives if is_implicit else {}, algebraic)


def _read_arguments(function: ca.Function, groups: dict[str, list[str]]) -> list[Argument]:
    """An argument with CasADi's default name, such as i0, takes the name of its symbol. Empty ones are omitted."""
    arguments = []
    for index in range(function.n_in()):
        symbol_name, element_names = _get_symbol_names(function, index)
        name = symbol_name if _is_unnamed(function, index) and symbol_name else function.name_in(index)
        elements = [Port(element_name) for element_name in element_names]
        named = [group for group, names in groups.items() if find_named_signals(elements, names, ARGUMENT_TEMPLATES)]
        group = named[0] if len(named) == 1 and len(elements) > 1 and not get_group(name) else None
        if any(
            is_name_variant(result, [name], DERIVATIVE_TEMPLATES + NEXT_TEMPLATES) for result in function.name_out()
        ):
            group = "states"
        if size := function.numel_in(index):
            arguments.append(Argument(index, Port(name, size, group), element_names))
    return arguments


def _remove_ambiguous_names(function: ca.Function, arguments: list[Argument], declared: list[str]) -> list[Argument]:
    """The symbols x and u together are a convention. Alone, x may be a valve's position and u a speed."""
    if {"states", "inputs"} <= {argument.port.group or get_group(argument.port.name) for argument in arguments}:
        return arguments
    result = []
    for argument in arguments:
        is_ambiguous = get_group(argument.port.name) and argument.port.name not in declared
        name = function.name_in(argument.index) if is_ambiguous else argument.port.name
        result.append(replace(argument, port=argument.port._replace(name=name)))
    return result


def _is_unnamed(function: ca.Function, index: int) -> bool:
    return bool(function.name_in(index) == f"i{index}")


def _get_symbol_names(function: ca.Function, index: int) -> tuple[str, list[str]]:
    """Return the name of an argument that is one symbol, or else the names of the scalar symbols that it joins."""
    if function.is_a("SXFunction"):
        names = [symbol.name() for symbol in function.sx_in(index).nonzeros()]
    elif function.is_a("MXFunction") and function.numel_in(index):
        names = [symbol.name() for symbol in function.mx_in(index).primitives()]
    else:
        return "", []
    if len(names) == 1:
        return names[0], []
    # SX.sym("x", 2) is the symbols x_0 and x_1.
    stem = re.sub(r"_0$", "", names[0]) if names else ""
    if names == [f"{stem}_{number}" for number in range(len(names))]:
        return stem, []
    return "", names if len(names) == function.numel_in(index) else []


def _find_derivatives(
    candidates: Sequence[Argument], arguments: Sequence[Argument], templates: Sequence[str], states: list[str] | None
) -> dict[int, int]:
    if len(arguments) < 3:
        return {}
    derivatives = {
        candidate.index: state.index
        for candidate in candidates
        for state in arguments
        if _is_derivative(candidate, state, templates)
    }
    # In (x, xdot, u) with two states, xdot is the second state.
    size = sum(candidate.port.size for candidate in candidates if candidate.index in derivatives)
    return derivatives if states is None or size == len(states) else {}


def _is_derivative(candidate: Argument, state: Argument, templates: Sequence[str]) -> bool:
    if candidate is state or candidate.port.size != state.port.size:
        return False
    # Elsewhere than right after the state, dx is as likely a parameter.
    if templates == DERIVATIVE_TEMPLATES and candidate.index == state.index + 1:
        templates = (*templates, "d{}")
    is_state_vector = (state.port.group or get_group(state.port.name)) == "states"
    if is_name_variant(candidate.port.name, [state.port.name, *(STATE_NAMES if is_state_vector else ())], templates):
        return True
    pairs = list(zip(candidate.element_names, state.element_names, strict=False))
    return bool(pairs) and all(is_name_variant(name, [state_name], templates) for name, state_name in pairs)


def _has_effect(function: ca.Function, index: int) -> bool:
    scalar_function = function if function.is_a("SXFunction") else convert_to_scalar_graph(function)
    symbols = scalar_function.sx_in()
    return bool(ca.depends_on(ca.veccat(*scalar_function.call(symbols)), symbols[index]))
