"""Describes the user's functions as built-in values, to detect a change to their code or their numbers."""

import functools
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd


def describe_value(value: Any, visited: dict[int, Any] | None = None) -> Any:
    """Follow containers and the user's own functions, modules and objects. A library's object gives its type."""
    if value is None or isinstance(value, str | int | float | np.number):
        return value
    visited = {} if visited is None else visited
    if id(value) in visited:
        return None
    # Holding the value keeps its id from being reused.
    visited[id(value)] = value
    parts = _get_parts(value)
    return type(value).__name__ if parts is None else [describe_value(part, visited) for part in parts]


def _get_parts(value: Any) -> list[Any] | None:
    match value:
        case np.ndarray() | pd.DataFrame() | pd.Series():
            return [repr(np.asarray(value).tolist())]
        case Mapping():
            return [[key, item] for key, item in value.items()]
        case list() | tuple():
            return list(value)
        case CodeType():
            return [value.co_code.hex(), *value.co_names, *value.co_consts]
        case functools.partial():
            return [value.func, value.args, value.keywords]
        case MethodType():
            return [value.__func__, value.__self__]
        case FunctionType() if not _is_library(value.__module__):
            global_values = [value.__globals__.get(name) for name in _list_names(value.__code__)]
            closure_values = [cell.cell_contents for cell in value.__closure__ or ()]
            return [value.__code__, value.__defaults__, value.__kwdefaults__, *global_values, *closure_values]
        case ModuleType() if not _is_library(value.__name__):
            return _get_attributes(value)
        case type() if not _is_library(value.__module__):
            return _get_attributes(value)
    if isinstance(value, SimpleNamespace) or not _is_library(type(value).__module__):
        return [type(value), *_get_attributes(value)]
    return None


def _get_attributes(value: Any) -> list[Any]:
    attributes = getattr(value, "__dict__", {})
    return [[name, item] for name, item in attributes.items() if name == "__call__" or not name.startswith("__")]


def _list_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)


def _is_library(module_name: str | None) -> bool:
    package_name = str(module_name).partition(".")[0]
    path = getattr(sys.modules.get(package_name), "__file__", None) or ""
    is_installed = "site-packages" in path or "dist-packages" in path or package_name.startswith("loopwright")
    return package_name != "__main__" and (is_installed or package_name in sys.stdlib_module_names)
