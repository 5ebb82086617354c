"""Traces a model's equations to scalar CasADi functions of (x, u, p)."""

import contextlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import casadi as ca

from loopwright.errors import ModelError
from loopwright.expressions.rewriting import rewrite_singular_forms
from loopwright.model.definition import ModelDefinition, ModelSignals
from loopwright.model.equations import convert_to_vector, evaluate_equations
from loopwright.model.importers.casadi_function import call_function
from loopwright.model.rotation_declaration import add_angle_outputs, declare_rotations
from loopwright.primitives.recovery import can_contain_network, convert_to_scalar_graph
from loopwright.signals import Variables, get_names

Equations: TypeAlias = Callable[[Variables], Any] | ca.Function
# A graph with fewer instructions is not searched for an unrolled network.
_MIN_NETWORK_INSTRUCTIONS = 500


def trace_model(
    signals: ModelSignals,
    dynamics: Equations,
    observe: Equations | None,
    angles: Sequence[str],
    quaternions: Sequence[Sequence[str]],
) -> ModelDefinition:
    """Return the traced model. Each output's nominal value is that at the operating point."""
    if bool(signals.outputs) != (observe is not None):
        raise ModelError("outputs names the outputs and observe computes them: give both or neither.")
    traced_dynamics = _trace_equations(signals, dynamics, "dynamics", get_names(signals.states), "state")
    traced_observe = _trace_equations(
        signals, observe or (lambda _: {}), "observe", get_names(signals.outputs), "output"
    )
    values = traced_observe(*signals.operating_point).full().ravel()
    outputs = [replace(output, nominal=float(value)) for output, value in zip(signals.outputs, values, strict=True)]
    rotations = declare_rotations(angles, quaternions, signals.states, outputs)
    fields = signals.get_fields()
    fields["outputs"] = outputs
    return ModelDefinition(
        **fields,
        dynamics=traced_dynamics,
        observe=traced_observe,
        rotations=add_angle_outputs(rotations, traced_observe, signals.states, outputs),
    )


def create_model_function(name: str, symbols: list[ca.SX], result: ca.SX) -> ca.Function:
    """Return the function from `symbols`, which are [x, u, p], to the dense `result`."""
    return ca.Function(name, symbols, [ca.cse(ca.densify(result))], ["x", "u", "p"], ["result"])


def _trace_equations(
    signals: ModelSignals, equations: Equations, function_name: str, result_names: list[str], kind: str
) -> ca.Function:
    symbols = signals.create_symbols()
    if isinstance(equations, ca.Function):
        result = call_function(signals, equations, function_name, symbols)
    elif callable(equations):
        _check_one_argument(equations, function_name)
        result = evaluate_equations(equations, signals.create_variables(symbols), function_name)
    else:
        raise ModelError(f"{function_name} must be a Python function of the variables or a casadi.Function.")
    vector = convert_to_vector(result, function_name, result_names, kind)
    for symbol in ca.symvar(vector):
        if not ca.depends_on(ca.vertcat(*symbols), symbol):
            raise ModelError(
                f"{function_name} uses the symbol {str(symbol)!r}, which is not the model's. Declare it a parameter."
            )
    traced = rewrite_singular_forms(convert_to_scalar_graph(create_model_function(function_name, symbols, vector)))
    is_large = traced.n_instructions() >= _MIN_NETWORK_INSTRUCTIONS
    if is_large and not isinstance(equations, ca.Function) and can_contain_network(traced):
        # Scalar symbols unroll a network written as matrix products. Matrix symbols keep it, where they work.
        with contextlib.suppress(ModelError, RuntimeError, NotImplementedError):
            compact = _trace_on_matrix_symbols(signals, equations, function_name, result_names)
            return min(traced, compact, key=ca.Function.n_instructions)
    return traced


def _trace_on_matrix_symbols(
    signals: ModelSignals, equations: Equations, function_name: str, result_names: list[str]
) -> ca.Function:
    symbols = signals.create_symbols()
    matrix_symbols = [ca.MX.sym("symbol", symbol.numel()) for symbol in symbols]
    result = evaluate_equations(equations, signals.create_variables(matrix_symbols), function_name)
    parts = [result[name] for name in result_names] if isinstance(result, Mapping) else result
    vector = ca.vertcat(*parts) if isinstance(parts, list | tuple) else parts
    scalar_result = call_function(signals, ca.Function(function_name, matrix_symbols, [vector]), function_name, symbols)
    return rewrite_singular_forms(create_model_function(function_name, symbols, scalar_result))


def _check_one_argument(equations: Callable[..., Any], function_name: str) -> None:
    try:
        inspect.signature(equations).bind(None)
    except TypeError:
        raise ModelError(
            f"{function_name} must take one argument, which has every variable by name, as in "
            "lambda v: [v.force - v.speed]."
        ) from None
