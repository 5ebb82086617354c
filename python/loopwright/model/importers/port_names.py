"""Compares the names of an imported function's ports with a model's signal names. `port_matching` applies the rules."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

# Each template is a variant of a name, as `normalize_name` returns it, in one role.
ARGUMENT_TEMPLATES = ("{}", "{}k", "{}t", "{}in", "{}input", "in{}", "input{}", "current{}", "{}vec", "{}vector")
OUTPUT_TEMPLATES = ("{}", "{}out", "{}output", "out{}", "output{}", "{}pred", "pred{}", "predicted{}", "{}hat")
DERIVATIVE_TEMPLATES = ("{}dot", "dot{}", "d{}dt", "{}derivative", "{}deriv")
INCREMENT_TEMPLATES = ("d{}", "delta{}", "{}delta")
NEXT_TEMPLATES = ("{}next", "next{}", "{}new", "new{}", "{}plus", "{}kp1")

STATE_NAMES = ("x", "state", "states", "obs", "observation")
_INPUT_NAMES = ("u", "action", "actions", "act", "control", "controls", "ctrl")
_PARAMETER_NAMES = ("p", "par", "param", "params", "parameter", "parameters")
# TensorFlow's "serving_default_angle:0", TorchScript's "angle.1", and a unit as in "angle [rad]".
_DECORATION = re.compile(r"^serving_default_|:\d+$|\.\d+$|\s\[.*\]$")

# The signals of each port, by the port's index.
Matches = dict[int, list[str]]


class Port(NamedTuple):
    """An argument or result with `size` elements. `group` is the group of its signals, if its name does not give it."""

    name: str
    size: int = 1
    group: str | None = None


def normalize_name(name: str) -> str:
    """Return the letters and digits of `name` in lower case, without an exporter's prefix or suffix."""
    return re.sub(r"[\W_]", "", _DECORATION.sub("", name)).casefold()


def split_number(name: str) -> tuple[str, int]:
    """Return the normalized name without its trailing number, and that number or -1."""
    normalized = normalize_name(name)
    stem = normalized.rstrip("0123456789")
    return stem, int(normalized[len(stem) :] or -1)


def is_name_variant(name: str, base_names: Iterable[str], templates: Sequence[str] = ("{}",)) -> bool:
    stems = map(normalize_name, base_names)
    return normalize_name(name) in {template.format(stem) for stem in stems for template in templates}


def get_group(name: str) -> str | None:
    """Return "states", "inputs" or "parameters" for a conventional name such as x, u_k, u1 or p, else None."""
    stem, _ = split_number(name)
    if is_name_variant(stem, STATE_NAMES, ARGUMENT_TEMPLATES):
        return "states"
    if is_name_variant(stem, _INPUT_NAMES, ARGUMENT_TEMPLATES):
        return "inputs"
    # Not p1 or p_in, which are usually pressures.
    return "parameters" if is_name_variant(name, _PARAMETER_NAMES) else None


def find_named_signals(ports: Sequence[Port], signals: Sequence[str], templates: Sequence[str]) -> Matches:
    """Match the ports that are named after signals. A vector such as "force" matches force_x and force_y."""
    matches: Matches = {}
    if "{}" in templates:
        exact_indices = {port.name: index for index, port in enumerate(ports) if port.size == 1}
        matches = {index: [name] for name, index in exact_indices.items() if name in signals}
    for template in templates:
        for index, port in enumerate(ports):
            if index in matches:
                continue
            candidates = [
                signal
                for signal in list_unmatched(signals, matches)
                if is_name_variant(port.name, [signal if port.size == 1 else _remove_last_word(signal)], [template])
            ]
            if candidates and len(candidates) == port.size:
                matches[index] = candidates
    return matches | _match_renumbered(ports, signals, matches)


def list_unmatched(signals: Sequence[str], matches: Mapping[int, Sequence[str]]) -> list[str]:
    matched = {signal for port_signals in matches.values() for signal in port_signals}
    return [signal for signal in signals if signal not in matched]


def _remove_last_word(name: str) -> str:
    return re.sub(r"[\W_][^\W_]+\]?$|\d+$", "", name)


def _match_renumbered(ports: Sequence[Port], signals: Sequence[str], matches: Matches) -> Matches:
    """The ports x1 and x2 are the signals x0 and x1, although the name x1 occurs in both."""
    port_numbers = {index: split_number(port.name) for index, port in enumerate(ports) if port.size == 1}
    signal_numbers = {signal: split_number(signal) for signal in signals}
    renumbered: Matches = {}
    for stem in {signal_numbers[signal][0] for signal in list_unmatched(signals, matches)}:
        indices = sorted((number, key) for key, (other, number) in port_numbers.items() if other == stem)
        names = sorted((number, key) for key, (other, number) in signal_numbers.items() if other == stem)
        if len(indices) == len(names) and min(indices[0][0], names[0][0]) >= 0:
            renumbered |= {index: [name] for (_, index), (_, name) in zip(indices, names, strict=True)}
    return renumbered
