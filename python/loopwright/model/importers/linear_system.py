"""The arguments of a linear Model, from matrices or from a python-control or scipy.signal system."""

from types import SimpleNamespace
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from loopwright.errors import ModelError
from loopwright.model.importers.casadi_function import get_model_arguments
from loopwright.model.importers.system_labels import order_by_labels
from loopwright.numerics.realisation import realise_transfer_function
from loopwright.signals import Array


def convert_matrices(
    a: ArrayLike, b: ArrayLike, c: ArrayLike | None, d: ArrayLike, options: dict[str, Any]
) -> dict[str, Any]:
    state_matrix = _parse_matrix(a, "a")
    input_matrix = _parse_matrix(b, "b")
    if np.ndim(b) == 1:
        input_matrix = input_matrix.T
    state_count = len(state_matrix)
    input_count = input_matrix.shape[1]
    output_matrix = np.zeros((0, state_count)) if c is None else _parse_matrix(c, "c")
    output_count = len(output_matrix)
    feedthrough = _parse_matrix(d, "d")
    if feedthrough.size == 1:
        feedthrough = np.full((output_count, input_count), feedthrough.item())
    shapes = [state_matrix.shape, input_matrix.shape, output_matrix.shape, feedthrough.shape]
    expected = [(rows, columns) for rows in (state_count, output_count) for columns in (state_count, input_count)]
    if shapes != expected:
        raise ModelError(f"a, b, c and d have the shapes {shapes}, but {state_count} states need {expected}.")
    if output_count:
        output_names = [f"y{index}" for index in range(output_count)]
        options = {"outputs": output_names, "observe": _create_linear_function(output_matrix, feedthrough)} | options
    return get_model_arguments(_create_linear_function(state_matrix, input_matrix), options)


def convert_system(system: Any, options: dict[str, Any]) -> dict[str, Any]:
    if not hasattr(system, "dt") or not any(hasattr(system, name) for name in ("A", "den", "gain")):
        raise ModelError(f"Expected a linear system of python-control or scipy.signal, got {type(system).__name__}.")
    if system.dt is True and "dt" not in options:
        raise ModelError("The system is discrete, but has no sample time. Give dt in seconds.")
    state_space = order_by_labels(system if hasattr(system, "A") else _convert_to_state_space(system), options)
    arguments: dict[str, Any] = {"dt": system.dt or None}
    for kind in ("state", "input", "output"):
        if hasattr(state_space, f"{kind}_labels"):
            arguments[f"{kind}s"] = getattr(state_space, f"{kind}_labels")
    arguments |= options
    outputs = arguments.get("outputs", ())
    redundant_rows = _find_state_outputs(state_space, list(arguments.get("states", ())), list(outputs))
    if redundant_rows:
        units = outputs if isinstance(outputs, dict) else {}
        output_names = [name for row, name in enumerate(outputs) if row not in redundant_rows]
        arguments["outputs"] = {name: units.get(name, "") for name in output_names}
    c = np.delete(state_space.C, redundant_rows, axis=0)
    d = np.delete(state_space.D, redundant_rows, axis=0)
    return convert_matrices(state_space.A, state_space.B, c, d, arguments)


def _find_state_outputs(system: Any, state_names: list[str], output_names: list[str]) -> list[int]:
    """Return the rows of the outputs that have a state's name and value, and so need no signal of their own."""
    rows = np.hstack([system.C, system.D])
    identity = np.eye(len(system.A), rows.shape[1])
    return [
        row
        for row, name in enumerate(output_names)
        if name in state_names and (rows[row] == identity[state_names.index(name)]).all()
    ]


def _create_linear_function(state_matrix: Array, input_matrix: Array) -> ca.Function:
    x = ca.SX.sym("symbol", state_matrix.shape[1])
    u = ca.SX.sym("symbol", input_matrix.shape[1])
    matrix = ca.sparsify(ca.DM(np.hstack([state_matrix, input_matrix])))
    return ca.Function("linear", [x, u], [matrix @ ca.vertcat(x, u)])


def _convert_to_state_space(system: Any) -> Any:
    """The libraries' own conversions give a companion form, whose poles move when it is rounded to float32."""
    a, b, c, d = realise_transfer_function(system)
    if not hasattr(system, "input_labels"):
        return SimpleNamespace(A=a, B=b, C=c, D=d)
    import control  # installed, since `system` is one of its objects

    labels = {"inputs": system.input_labels, "outputs": system.output_labels}
    return control.StateSpace(a, b, c, d, dt=system.dt, remove_useless_states=False, **labels)


def _parse_matrix(value: ArrayLike, parameter_name: str) -> Array:
    try:
        matrix = np.atleast_2d(np.array(value, dtype=float))
    except (TypeError, ValueError):
        raise ModelError(f"{parameter_name} must be a matrix of numbers, with rows of equal length.") from None
    if matrix.ndim != 2 or not np.isfinite(matrix).all():
        raise ModelError(f"{parameter_name} must be a matrix of finite numbers.")
    return matrix
