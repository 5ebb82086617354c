"""Specifications that copy their arguments and never change, so that what was checked is what runs."""

import inspect
from collections.abc import Callable
from typing import Any, NoReturn, Self

import numpy as np


def _reject_mutation(self: object, *_: object, **__: object) -> NoReturn:
    raise TypeError("This value belongs to a specification and is read-only. Construct a new specification instead.")


class FrozenDict(dict[Any, Any]):
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _reject_mutation

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


class FrozenList(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _reject_mutation
    append = clear = extend = insert = pop = remove = reverse = sort = _reject_mutation

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (list(self),)


def freeze(value: Any) -> Any:
    """Return a read-only deep copy of nested dictionaries, lists, tuples and arrays. Other objects are not copied."""
    if isinstance(value, dict):
        return FrozenDict({key: freeze(item) for key, item in value.items()})
    if isinstance(value, list):
        return FrozenList(map(freeze, value))
    if type(value) is tuple:
        return tuple(map(freeze, value))
    if isinstance(value, np.ndarray):
        array = value.copy()
        array.flags.writeable = False
        return array
    return value


def _freeze_attributes(instance: object) -> None:
    attributes = vars(instance)
    attributes.update({name: freeze(value) for name, value in attributes.items() if not name.startswith("_")})
    attributes["_is_frozen"] = True


class _FreezeAfterInit(type):
    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        instance = super().__call__(*arguments, **keywords)
        _freeze_attributes(instance)
        return instance

    @property
    def __signature__(cls) -> inspect.Signature:
        """`help` and editors would otherwise show the signature of `__call__`."""
        signature = inspect.signature(cls.__init__)  # type: ignore[misc]
        return signature.replace(parameters=list(signature.parameters.values())[1:])


class Immutable(metaclass=_FreezeAfterInit):
    """Once the outermost `__init__` returns, public attributes are frozen copies and no attribute can be assigned."""

    _is_frozen = False

    def __setattr__(self, name: str, value: object) -> None:
        self._check_mutable(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._check_mutable(name)
        super().__delattr__(name)

    def _check_mutable(self, name: str) -> None:
        if self._is_frozen:
            class_name = type(self).__name__
            raise AttributeError(f"{class_name} is immutable, so {name!r} cannot change. Construct a new {class_name}.")

    @classmethod
    def _create(cls, initialize: Callable[..., None], *arguments: Any, **keywords: Any) -> Self:
        """Construct an instance with the method `initialize` in place of `__init__`."""
        instance = cls.__new__(cls)
        initialize(instance, *arguments, **keywords)
        _freeze_attributes(instance)
        return instance
