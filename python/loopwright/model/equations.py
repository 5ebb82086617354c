"""Evaluation of a user's Python equations on symbols, with errors that name the function and the signal."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import casadi as ca

from loopwright.errors import LoopwrightError, ModelError, suggest_name
from loopwright.expressions.visitor import list_operations
from loopwright.signals import Variables, stack_column

_CASADI_SOURCE_LOCATION = re.compile(r"^\S+\.[ch]pp:\d+: ")


def evaluate_equations(equations: Callable[[Variables], Any], variables: Variables, function_name: str) -> Any:
    try:
        return equations(variables)
    except LoopwrightError:
        raise
    except (RuntimeError, TypeError, NotImplementedError) as error:
        last_line = str(error).strip().rpartition("\n")[2]
        cause = _CASADI_SOURCE_LOCATION.sub("", last_line).rstrip(".")
        raise ModelError(
            f"{function_name} could not be evaluated on symbols: {cause}. Use CasADi's functions (ca.sin, ca.fmax, "
            "ca.if_else) instead of math's and of Python's `max` and `if`, and ** for a power."
        ) from error


def convert_to_vector(result: Any, function_name: str, expected_names: list[str], kind: str) -> ca.SX:
    """Return a function's `result`, {name: expression} or a vector, as a column in the order of `expected_names`.

    `kind` describes an entry in error messages, such as "state".
    """
    if isinstance(result, Mapping):
        result = _order_by_names(result, function_name, expected_names, kind)
    parts = result if isinstance(result, list | tuple) else [result]
    try:
        vector = stack_column(ca.vec(ca.SX(part)) for part in parts)
    except (NotImplementedError, RuntimeError):
        raise ModelError(
            f"{function_name} must return {{name: expression}} or a CasADi SX vector, got {result!r}."
        ) from None
    if vector.numel() != len(expected_names):
        raise ModelError(
            f"{function_name} returns {vector.numel()} values, but the model has {len(expected_names)} {kind}s "
            f"({', '.join(expected_names)}). Return one scalar per {kind}."
        )
    if _has_nan(vector):
        entries = dict(zip(expected_names, ca.vertsplit(ca.densify(vector)), strict=True))
        name = next(name for name, entry in entries.items() if _has_nan(entry))
        raise ModelError(
            f"{function_name} gives NaN for {name!r}. The functions of Python's math module return NaN for a symbol: "
            "use CasADi's (ca.sin, ca.exp)."
        )
    return vector


def _order_by_names(result: Mapping[str, Any], function_name: str, expected_names: list[str], kind: str) -> list[Any]:
    for name in result:
        if name not in expected_names:
            raise ModelError(
                f"{function_name} returns {name!r}, which is no {kind} of the model. "
                f"{suggest_name(name, expected_names)}"
            )
    for name in expected_names:
        if name not in result:
            raise ModelError(f"{function_name} returns nothing for {kind} {name!r}. Return one expression per {kind}.")
    return [result[name] for name in expected_names]


def _has_nan(expression: ca.SX) -> bool:
    graph = ca.Function("graph", ca.symvar(expression), [expression])
    constant_indices = [index for index, operation in enumerate(list_operations(graph)) if operation == ca.OP_CONST]
    return any(math.isnan(graph.instruction_constant(index)) for index in constant_indices)
