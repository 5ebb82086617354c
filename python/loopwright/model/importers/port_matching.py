"""Assigns a model's signals to the ports of an imported function: by name, and by position where no name disagrees."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice

from loopwright.errors import ModelError
from loopwright.model.importers.port_names import (
    ARGUMENT_TEMPLATES,
    DERIVATIVE_TEMPLATES,
    INCREMENT_TEMPLATES,
    NEXT_TEMPLATES,
    OUTPUT_TEMPLATES,
    STATE_NAMES,
    Matches,
    Port,
    find_named_signals,
    get_group,
    is_name_variant,
    list_unmatched,
    normalize_name,
    split_number,
)

_RATE_TEMPLATES = DERIVATIVE_TEMPLATES + INCREMENT_TEMPLATES
# Names of a result that holds every signal. "ode" and "xf" are CasADi's, and "f_expl" is acados'.
_RATE_NAMES = ("ode", "f_expl", "derivative", "derivatives", "delta")
_NEXT_NAMES = ("next", "xf")
_OUTPUT_NAMES = ("y", "h", "output", "outputs", "measurement", "measurements")
_ACCELERATION_NAMES = ("acceleration", "accel", "acc")


def match_arguments(ports: Sequence[Port], groups: Mapping[str, Sequence[str]]) -> list[list[str]]:
    """Return the signals of each port. `groups` has the names of the "states", "inputs" and "parameters"."""
    signals = list(chain(*groups.values()))
    _check_size(ports, signals, "takes")
    group_of = {signal: group for group, names in groups.items() for signal in names}
    matches = find_named_signals(ports, signals, ARGUMENT_TEMPLATES)
    conventional_groups = [port.group or get_group(port.name) for port in ports]
    port_groups = [group if groups.get(group or "") else None for group in conventional_groups]
    if len(set(port_groups)) == 1:
        # Exporters call their only input x, and their features x0, x1, ..., whatever these hold.
        if common_group := port_groups[0]:
            groups = {common_group: signals}
            group_of = dict.fromkeys(signals, common_group)
    elif len(matches) < len(ports) and _has_group_sizes(ports, port_groups, groups):
        # In f(x, u), u is the input even if a state is called u.
        matches = {index: names for index, names in matches.items() if group_of[names[0]] == port_groups[index]}

    for group, names in groups.items():
        indices = [index for index, other in enumerate(port_groups) if other == group and index not in matches]
        indices.sort(key=lambda index: split_number(ports[index].name)[1])
        unmatched = list_unmatched(names, matches)
        if sum(ports[index].size for index in indices) == len(unmatched):
            matches |= _assign_in_order(unmatched, ports, indices)

    result = _match_remaining(ports, signals, matches)
    for index in sorted(set(range(len(ports))) - set(matches)):
        actual_groups = {group_of[signal] for signal in result[index]}
        contradicts_name = port_groups[index] is not None and actual_groups != {port_groups[index]}
        # Two ports are the states and the inputs. One port, or each of many, may hold any consecutive signals.
        splits_group = len(actual_groups) > 1 and 1 < len(ports) <= len(set(group_of.values()))
        if contradicts_name or splits_group:
            raise _make_mismatch_error(ports, signals, f"{ports[index].name!r} would receive {result[index]}")
    return result


def match_elements(element_names: Sequence[str], signals: Sequence[str]) -> list[str]:
    """Return the signal of each named element of one vector."""
    ports = [Port(name) for name in element_names]
    matches = find_named_signals(ports, signals, ARGUMENT_TEMPLATES)
    return [signal for (signal,) in _match_results(ports, signals, matches)]


def match_outputs(ports: Sequence[Port], signals: Sequence[str]) -> list[list[str]]:
    """Return the signals of each port. A port that the names show to be none of the signals gets an empty list."""
    matches = _find_whole_vector(ports, signals, [is_name_variant(port.name, _OUTPUT_NAMES) for port in ports])
    named = find_named_signals(ports, signals, OUTPUT_TEMPLATES)
    return _match_results(ports, signals, named or matches)


def match_dynamics_results(
    ports: Sequence[Port], states: Sequence[str], inputs: Sequence[str], is_discrete: bool
) -> list[list[str]]:
    """As `match_outputs`, for the states' derivatives or, if `is_discrete`, their next values."""
    is_rate = [is_rate_name(port.name, states) for port in ports]
    is_next = [_is_next_name(port.name, states) for port in ports]
    matches = find_named_signals(ports, states, OUTPUT_TEMPLATES)
    if list_unmatched(states, matches) or any(is_next if is_discrete else is_rate):
        if is_discrete:
            matches = find_named_signals(ports, states, NEXT_TEMPLATES + OUTPUT_TEMPLATES)
        else:
            matches = _find_derivatives(ports, states, matches)
        if list_unmatched(states, matches):
            matches = _find_whole_vector(ports, states, is_next if is_discrete else is_rate) or matches
    result = _match_results(ports, states, matches)

    used = [index for index, names in enumerate(result) if names]
    used_names = [ports[index].name for index in used]
    if all(is_name_variant(ports[index].name, result[index]) for index in used):
        return result
    if is_discrete and len(used) > 1 and any(name in inputs for name in used_names):
        raise _make_mismatch_error(ports, states, "a result is named after an input")
    if is_discrete and all(is_rate[index] for index in used):
        raise ModelError(
            f"the results {used_names} are named as derivatives or increments, but with dt they must be the next "
            "state. Omit dt for dx/dt, or return the next state under another name."
        )
    if not is_discrete and all(is_next[index] for index in used):
        raise ModelError(
            f"the results {used_names} are named as the next state, but without dt they must be dx/dt. "
            "Give dt, the sample time in seconds."
        )
    return result


def is_rate_name(name: str, states: Sequence[str]) -> bool:
    """Whether `name` is that of a derivative or increment, such as xdot, d_angle or acceleration."""
    return (
        is_name_variant(name, [*STATE_NAMES, *states], _RATE_TEMPLATES)
        or is_name_variant(name, _RATE_NAMES + _ACCELERATION_NAMES)
        or normalize_name(name).endswith("ddot")
    )


def get_element_indices(ports: Sequence[Port], matches: Sequence[Sequence[str]], signals: Sequence[str]) -> list[int]:
    """Return the index of each signal in the concatenation of all ports."""
    indices: dict[str, int] = {}
    start = 0
    for port, names in zip(ports, matches, strict=True):
        indices |= {name: start + offset for offset, name in enumerate(names)}
        start += port.size
    return [indices[signal] for signal in signals]


def _is_next_name(name: str, states: Sequence[str]) -> bool:
    return is_name_variant(name, [*STATE_NAMES, *states], NEXT_TEMPLATES) or is_name_variant(name, _NEXT_NAMES)


def _find_derivatives(ports: Sequence[Port], states: Sequence[str], value_matches: Matches) -> Matches:
    """A result named "rate" is the derivative of the state "rate" in (angle, rate), but not in (rate, acceleration)."""
    matches = find_named_signals(ports, states, _RATE_TEMPLATES)
    if not list_unmatched(states, matches):
        return matches
    if not list_unmatched(states, value_matches):
        return value_matches
    if not value_matches:
        return matches
    has_derivative_name = any(is_rate_name(port.name, states) for port in ports)
    result = _match_results(ports, states, matches)
    for index, names in value_matches.items():
        is_same_state = result[index] == names
        if index not in matches and is_same_state == has_derivative_name:
            reason = f"{ports[index].name!r} may be the value or the derivative of that state"
            raise _make_mismatch_error(ports, [f"{state}_dot" for state in states], reason)
    return matches


def _find_whole_vector(ports: Sequence[Port], signals: Sequence[str], is_candidate: Sequence[bool]) -> Matches:
    indices = [index for index, port in enumerate(ports) if is_candidate[index] and port.size == len(signals)]
    return {indices[0]: list(signals)} if len(indices) == 1 else {}


def _match_results(ports: Sequence[Port], signals: Sequence[str], matches: Matches) -> list[list[str]]:
    if not list_unmatched(signals, matches):
        return [matches.get(index, []) for index in range(len(ports))]
    _check_size(ports, signals, "returns")
    return _match_remaining(ports, signals, matches)


def _match_remaining(ports: Sequence[Port], signals: Sequence[str], matches: Matches) -> list[list[str]]:
    """One remaining port gets the remaining signals. Several get them in order, if the named ports are in order."""
    remaining = [index for index in range(len(ports)) if index not in matches]
    positional = _assign_in_order(signals, ports, range(len(ports)))
    if len(remaining) > 1 and any(positional[index] != names for index, names in matches.items()):
        unknown_names = [ports[index].name for index in remaining]
        raise _make_mismatch_error(ports, signals, f"their order differs, and {unknown_names} match no signal")
    complete = matches | _assign_in_order(list_unmatched(signals, matches), ports, remaining)
    return [complete[index] for index in range(len(ports))]


def _assign_in_order(signals: Sequence[str], ports: Sequence[Port], indices: Iterable[int]) -> Matches:
    iterator = iter(signals)
    return {index: list(islice(iterator, ports[index].size)) for index in indices}


def _has_group_sizes(
    ports: Sequence[Port], port_groups: Sequence[str | None], groups: Mapping[str, Sequence[str]]
) -> bool:
    return all(
        len(names) == sum(port.size for port, other in zip(ports, port_groups, strict=True) if other == group)
        for group, names in groups.items()
    )


def _check_size(ports: Sequence[Port], signals: Sequence[str], verb: str) -> None:
    if (size := sum(port.size for port in ports)) != len(signals):
        raise ModelError(
            f"it {verb} {size} values ({_describe_ports(ports)}), but the signals are the {len(signals)} in "
            f"{list(signals)}. Give one name for each value."
        )


def _make_mismatch_error(ports: Sequence[Port], signals: Sequence[str], reason: str) -> ModelError:
    return ModelError(
        f"its ports ({_describe_ports(ports)}) do not match the signals {list(signals)}: {reason}. "
        "Use the same names for the ports and the signals."
    )


def _describe_ports(ports: Sequence[Port]) -> str:
    return ", ".join(f"{port.size} in {port.name!r}" for port in ports)
