"""Equality and hashing of immutable objects by their content."""

import hashlib
from collections.abc import Hashable, Mapping
from dataclasses import is_dataclass
from enum import Enum
from functools import cached_property
from types import MethodType
from typing import Any

import casadi as ca
import numpy as np

from loopwright.immutable import Immutable


class Specification(Immutable):
    """An immutable object that equals another of the same type and content, and so can be the key of a cache.

    Equal specifications compute the same. The converse need not hold: equations are compared by their traced graphs,
    an attribute of an unknown type by its own equality, and a user's subclass that overrides a member by identity.
    """

    def get_content(self) -> dict[str, Any]:
        """Return the attributes that equality and the hash cover."""
        return _get_attributes(self)

    @cached_property
    def _content_key(self) -> tuple[Hashable, int]:
        key = _KeyBuilder().build_key(self)
        return key, hash(key)

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return other is self or other._content_key == self._content_key

    def __hash__(self) -> int:
        return self._content_key[1]

    def __getstate__(self) -> dict[str, Any]:
        """Omit the key, whose hash is valid only in this process."""
        return {name: value for name, value in vars(self).items() if name != "_content_key"}


class _Identity:
    """Compares an unhashable object by identity."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


class _KeyBuilder:
    """Converts the content of one specification to nested tuples."""

    def __init__(self) -> None:
        self._expressions: list[ca.SX] = []
        self._ancestor_ids: list[int] = []

    def build_key(self, specification: Specification) -> Hashable:
        attributes = self._convert_object(specification, specification.get_content())
        # Expressions share symbols whose names are not unique, so they are serialised together.
        entries = ca.vertcat(ca.SX(0, 1), *map(ca.vec, self._expressions))
        return attributes, _compute_digest(ca.Function("content", ca.symvar(entries), [entries]))

    def _convert_object(self, value: object, attributes: Mapping[str, Any]) -> tuple[type, Hashable]:
        if _has_user_override(type(value)):
            return type(value), _Identity(value)
        self._ancestor_ids.append(id(value))
        key = self._convert_value(attributes)
        self._ancestor_ids.pop()
        return type(value), key

    def _convert_value(self, value: Any) -> Hashable:
        if id(value) in self._ancestor_ids:
            return "ancestor", self._ancestor_ids.index(id(value))
        match value:
            case Specification() | Enum() | type():
                return value
            case float() if not value.is_integer() or value == 0:
                # Unlike the number, this makes NaN equal to itself and -0.0 different from 0.0.
                return "float", value.hex()
            case Mapping():
                return "mapping", tuple(map(self._convert_value, value.items()))
            case list() | tuple():
                return "sequence", tuple(map(self._convert_value, value))
            case np.ndarray() if not value.dtype.hasobject:
                return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).digest()
            case ca.DM() | ca.SX():
                self._expressions.append(ca.SX(value))
                return "expression", value.shape
            case ca.Function():
                return _compute_digest(value)
            case MethodType():
                return value.__func__, self._convert_value(value.__self__)
        is_structured = is_dataclass(value) or type(value).__module__.startswith("loopwright.")
        if is_structured and hasattr(value, "__dict__"):
            return self._convert_object(value, _get_attributes(value))
        return value if isinstance(value, Hashable) and not isinstance(value, ca.MX) else _Identity(value)


def _has_user_override(value_type: type) -> bool:
    """Whether a user's subclass replaces a public member. That runs after construction, and may read anything."""
    own_classes = [base for base in value_type.__mro__ if base.__module__.startswith("loopwright.")]
    own_names = {name for base in own_classes for name in vars(base) if not name.startswith("_")}
    user_names = {name for base in value_type.__mro__ if base not in own_classes for name in vars(base)}
    return bool(own_names & user_names)


def _get_attributes(value: object) -> dict[str, Any]:
    """Return the instance attributes without cached properties, which depend on what was read so far."""
    value_type = type(value)
    return {
        name: attribute
        for name, attribute in vars(value).items()
        if not isinstance(getattr(value_type, name, None), cached_property)
    }


def _compute_digest(function: ca.Function) -> Hashable:
    try:
        return hashlib.sha256(function.serialize().encode()).digest()
    except RuntimeError:
        # A function that calls Python cannot be serialised.
        return _Identity(function)
