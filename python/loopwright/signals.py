"""Named signals with units, and the symbols that stand for them in a user's equations."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from loopwright.checks import ErrorType, is_unordered, validate_finite
from loopwright.errors import DesignError, ModelError, suggest_name

Array = NDArray[np.float64]
SignalSpec = Mapping[str, str] | Sequence[str]
ParameterSpec = Mapping[str, float | tuple[float, str]]
MAX_NAME_LENGTH = 200


@dataclass(frozen=True)
class Signal:
    """A scalar with a name and a unit. `nominal` is its value at the operating point."""

    name: str
    unit: str = ""
    nominal: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not 0 < len(self.name.strip()) <= MAX_NAME_LENGTH:
            raise ModelError(f"A signal's name must be text of 1 to {MAX_NAME_LENGTH} characters, got {self.name!r}.")
        if not isinstance(self.unit, str):
            raise ModelError(
                f'The unit of {self.name!r} must be text such as "rad/s", got {self.unit!r}. '
                "Values at the operating point go in nominal={...}."
            )

    @property
    def label(self) -> str:
        """The name with the unit in brackets."""
        return f"{self.name} [{self.unit}]" if self.unit else self.name


def get_names(signals: Iterable[Signal]) -> list[str]:
    return [signal.name for signal in signals]


def check_names(
    signal_names: Iterable[str],
    parameter_name: str,
    allowed: Iterable[Signal | str],
    description: str,
    error: ErrorType = DesignError,
) -> None:
    """Raise `error` for a name that is not `allowed`. `description` describes such a name, as in "no input"."""
    allowed_names = [entry.name if isinstance(entry, Signal) else entry for entry in allowed]
    for name in signal_names:
        if name not in allowed_names:
            raise error(f"{parameter_name} names {name!r}, which is {description}. {suggest_name(name, allowed_names)}")


def stack_column(entries: Iterable[Any]) -> ca.SX:
    """Return an SX column. Unlike vertcat, this also holds for numbers and for no entries."""
    return ca.vertcat(ca.SX(0, 1), *entries)


def declare_signals(specification: SignalSpec, kind: str) -> list[Signal]:
    """Return the signals of {name: unit} or a list of names."""
    if isinstance(specification, Mapping):
        return [Signal(name, unit) for name, unit in specification.items()]
    if isinstance(specification, str) or not isinstance(specification, Sequence):
        raise ModelError(f'Give the {kind} as {{"name": "unit"}} or as a list of names, got {specification!r}.')
    return [Signal(name) for name in specification]


def declare_parameters(specification: ParameterSpec) -> list[Signal]:
    """Return the signals of {name: default} or {name: (default, unit)}."""
    if not isinstance(specification, Mapping):
        raise ModelError(
            f'Give the parameters as {{"name": default}} or {{"name": (default, "unit")}}, got {specification!r}.'
        )
    signals = []
    for name, entry in specification.items():
        default, unit = entry if isinstance(entry, tuple) and len(entry) == 2 else (entry, "")
        signals.append(Signal(name, unit, validate_finite(default, f"The default of parameter {name!r}", ModelError)))
    return signals


class Variables:
    """The argument of equations: `v.speed`, `v["motor speed"]`, or `v["x", "y", "z"]` for a column vector."""

    def __init__(self, symbols: Mapping[str, ca.SX]) -> None:
        self.__symbols = symbols

    def __getitem__(self, key: str | Sequence[str]) -> ca.SX:
        if is_unordered(key):
            raise ModelError('A vector of variables needs an order. Write v["x", "y"], not a set of names.')
        if not isinstance(key, str | int):
            return ca.vertcat(*(self[name] for name in key))
        if key not in self.__symbols:
            raise ModelError(
                f"The equations use {key!r}, which is none of their variables. {suggest_name(key, self.__symbols)}"
            )
        return self.__symbols[key]

    def __getattr__(self, name: str) -> ca.SX:
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]
