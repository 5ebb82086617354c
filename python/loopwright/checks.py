"""Argument validation. Each function returns the value as a built-in type, or raises an error that names it."""

import copy
import math
from collections.abc import Collection, Iterable, Iterator, KeysView, Mapping, Set
from numbers import Integral, Number
from typing import Any

from loopwright.errors import DesignError, LoopwrightError
from loopwright.immutable import freeze

ErrorType = type[LoopwrightError]


def validate_finite(value: Any, parameter_name: str, error: ErrorType) -> float:
    """Return `value` as a finite float, or raise `error`."""
    try:
        number = math.nan if isinstance(value, str) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise error(f"{parameter_name} must be a finite number, got {value!r}.")
    return number


def validate_positive(value: Any, parameter_name: str, error: ErrorType) -> float:
    """Return `value` as a finite float greater than 0, or raise `error`."""
    number = validate_finite(value, parameter_name, error)
    if number <= 0:
        raise error(f"{parameter_name} must be greater than 0, got {value!r}.")
    return number


def validate_integer(
    value: object, parameter_name: str, maximum: float = math.inf, *, minimum: int = 1, error: ErrorType = DesignError
) -> int:
    """Return `value` as an int from `minimum` to `maximum`, or raise `error`."""
    if not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        allowed_range = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
        raise error(f"{parameter_name} must be an integer {allowed_range}, got {value!r}.")
    return int(value)


def validate_seed(value: object, error: ErrorType = DesignError) -> int:
    return validate_integer(value, "seed", minimum=0, error=error)


def convert_to_name_list(value: Any, parameter_name: str, error: ErrorType) -> list[Any]:
    """Convert None, one name or several to a list. A set is sorted, since its order depends on the hash seed."""
    if value is None:
        return []
    if isinstance(value, str):
        return [value]
    if not isinstance(value, Iterable):
        raise error(f"{parameter_name} must be a name or a list of names, got {value!r}.")
    return sorted(value, key=str) if is_unordered(value) else list(value)


def is_unordered(value: object) -> bool:
    return isinstance(value, Set) and not isinstance(value, KeysView)


def to_ordered_list(value: Any) -> list[Any]:
    """Return the items of `value`. Raises TypeError for a set, mapping or string, whose items are not a sequence."""
    if is_unordered(value) or isinstance(value, Mapping | str | bytes | bytearray):
        raise TypeError(f"Expected a sequence, got {type(value).__name__}.")
    return list(value)


def copy_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return a read-only deep copy of a constructor's arguments, from which the object can be constructed again."""
    frozen: dict[str, Any] = freeze(_copy_containers(arguments))
    return frozen


def _copy_containers(value: Any) -> Any:
    """Convert each container to a built-in type, and copy arrays of any library. This consumes iterators."""
    if isinstance(value, Mapping):
        return {key: _copy_containers(item) for key, item in value.items()}
    if isinstance(value, str | bytes | bytearray | Number | type) or callable(value):
        return value
    if hasattr(value, "__array__"):
        return copy.deepcopy(value)
    if is_unordered(value):
        return frozenset(value)
    if isinstance(value, Collection | Iterator):
        items = map(_copy_containers, value)
        return tuple(items) if isinstance(value, tuple) else list(items)
    return value


def validate_mapping(value: Any, parameter_name: str) -> Mapping[str, Any]:
    """Return the mapping `value`, or an empty one for None."""
    if value is not None and not isinstance(value, Mapping):
        raise DesignError(f'{parameter_name} must be a mapping by name, as {{"name": value}}, got {value!r:.80}.')
    return value or {}
