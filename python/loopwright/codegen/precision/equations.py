"""Compares a design's equations and their Jacobians in float32 with float64, at seeded points of the operating range.

That range is what the user declared: nominal values, bounds and the supervisor's envelope. The tolerances are wide,
since a disagreement rejects the design. An error that the rounding of the signals themselves explains is accepted.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import casadi as ca
import numpy as np

from loopwright.codegen.ir.graph import Node
from loopwright.codegen.ir.kernel import Kernel
from loopwright.codegen.ir.networks import NetworkLibrary
from loopwright.codegen.precision.evaluation import evaluate_graph
from loopwright.control.law import Law
from loopwright.control.mpc.specification import MPC
from loopwright.design.specification import Design
from loopwright.errors import DesignError
from loopwright.expressions.affine import is_affine_function
from loopwright.model import Model
from loopwright.signals import Array, Signal, get_names, stack_column

Ranges = Mapping[str, tuple[float, float]]

# The first points are near the nominal values, the next within the ranges, and the last only find each result's scale.
_NOMINAL_POINT_COUNT = 12
_CHECKED_POINT_COUNT = 64
_POINT_COUNT = 80
_NOMINAL_SPREAD = 0.01
# A single point may lie beside a pole.
_MIN_MISMATCH_COUNT = 3
# As a fraction of the result's largest magnitude.
_VALUE_TOLERANCE = 0.05
_DERIVATIVE_TOLERANCE = 0.2
# Two float64 variants perturb each variable by this fraction. Errors up to the margin times the effect are accepted.
_PERTURBATION = 2.0**-22
_PERTURBATION_MARGIN = 8
# In multiples of the nominal value, or of 1: a bound beyond the first is open, and no loop works beyond the second.
_OPEN_BOUND_RATIO = 1e8
_MAX_RESULT_RATIO = 1e15
_MAX_NAMED_VARIABLES = 6


class _Equations(NamedTuple):
    """A function of `signals`, then of `constants`. The C has its Jacobian in the first `derivative_count` of them."""

    function: ca.Function
    labels: list[str]
    signals: Sequence[Signal]
    constants: Sequence[float]
    derivative_count: int


def check_equations(design: Design, envelope: Ranges) -> None:
    ranges = dict(design.bounds)
    for name, (low, high) in envelope.items():
        bound_low, bound_high = ranges.get(name, (low, high))
        ranges[name] = max(low, bound_low), min(high, bound_high)
    with np.errstate(all="ignore"):
        for equations in _list_equations(design):
            _compare_precisions(equations, ranges)


def _list_equations(design: Design) -> Iterator[_Equations]:
    controller = design.controller
    if isinstance(controller, Law):
        yield _describe_law(controller)
    is_native_mpc = isinstance(controller, MPC) and controller.backend == "native"
    used_outputs: dict[Model, set[str]] = {}
    if is_native_mpc or design.delay:
        used_outputs[controller.model] = (
            {*get_names(controller.references), *controller.bounds} if is_native_mpc else set()
        )
    if design.filter:
        used_outputs.setdefault(design.filter.model, set()).update(design.filter.measured)
    for model, outputs in used_outputs.items():
        derivative_count = 0
        if is_native_mpc and model == controller.model:
            derivative_count = len(model.states) + len(model.inputs)
        elif design.filter and model == design.filter.model:
            derivative_count = len(model.states)
        equations = _describe_model(
            model, [name for name in get_names(model.outputs) if name in outputs], derivative_count
        )
        if equations.labels:
            yield equations


def _describe_law(law: Law) -> _Equations:
    labels = [f"the law's {name!r}" for name in (*get_names(law.model.inputs), *law.memory)]
    labels += ["the update of a network's weights"] * (law.function.numel_out(0) - len(labels))
    constants = [*(tunable.nominal for tunable in law.settings.tunables), *law.memory.values()]
    return _Equations(law.function, labels, [*law.observed, *law.references * (law.horizon + 1)], constants, 0)


def _describe_model(model: Model, outputs: list[str], derivative_count: int) -> _Equations:
    symbols = model.create_symbols()
    results = [model.select(outputs)(*symbols)]
    labels = [f"the output {name!r} of model {model.name!r}" for name in outputs]
    # The C has a linear model's discrete matrices instead of its equations.
    if not is_affine_function(model.dynamics):
        results.append(model.dynamics(*symbols))
        labels += [f"the equation of {name!r} in model {model.name!r}" for name in get_names(model.states)]
    function = ca.Function("equations", symbols, [stack_column(results)])
    constants = [signal.nominal for signal in model.parameters]
    return _Equations(function, labels, [*model.states, *model.inputs], constants, derivative_count)


def _compare_precisions(equations: _Equations, ranges: Ranges) -> None:
    points = _draw_points(equations, ranges)
    nodes, entries = _lower_equations(equations)
    actual, coarse, expected, *perturbed = _evaluate_nodes(nodes, points)
    max_nominal = max([1.0, *(abs(signal.nominal) for signal in equations.signals)])
    max_result = min(_MAX_RESULT_RATIO * max_nominal, float(np.finfo(np.float32).max) / 2)
    is_usable = (np.abs(expected) <= max_result).all(axis=1)
    if not is_usable[:_CHECKED_POINT_COUNT].any():
        return
    scales = np.nan_to_num(np.abs(expected), posinf=0).max(axis=0)
    tolerances = _VALUE_TOLERANCE * scales
    # An identity, such as a conservation law, leaves only rounding noise in float64 too.
    is_noise = scales <= _PERTURBATION_MARGIN * np.nan_to_num(np.abs(coarse - expected))[is_usable].max(axis=0)
    tolerances[is_noise] = np.finfo(float).max
    # A derivative's error must also matter to its equation's value across the variable's range.
    spans = np.ptp(points, axis=0)
    for index, (row, column) in enumerate(entries, len(equations.labels)):
        tolerances[index] = max(_DERIVATIVE_TOLERANCE * scales[index], tolerances[row] / spans[column])
    rounding_errors = np.nan_to_num(np.abs(perturbed - expected), nan=np.inf).max(axis=0)
    is_mismatch = ~(np.abs(actual - expected) <= tolerances + _PERTURBATION_MARGIN * rounding_errors)
    is_mismatch &= (is_usable & np.isfinite(perturbed).all(axis=(0, 2)))[:, None]
    is_mismatch[_CHECKED_POINT_COUNT:] = False
    for index in np.flatnonzero(is_mismatch.sum(axis=0) >= _MIN_MISMATCH_COUNT).tolist():
        point = is_mismatch[:, index].argmax()
        row, variable = (index, None) if index < len(equations.labels) else entries[index - len(equations.labels)]
        values = float(actual[point, index]), float(expected[point, index])
        is_overflow = _has_overflow(nodes[index], points[point])
        raise DesignError(_format_mismatch(equations, row, variable, points[point], *values, is_overflow))


def _draw_points(equations: _Equations, ranges: Ranges) -> Array:
    """Return a row of float32 values for each point. Outputs of a law's networks are zero."""
    random = np.random.default_rng(0)
    points = np.zeros((_POINT_COUNT, equations.function.nnz_in()))
    for column, signal in enumerate(equations.signals):
        low, high = ranges.get(signal.name, (-math.inf, math.inf))
        centre = min(max(signal.nominal, low), high)
        max_bound = _OPEN_BOUND_RATIO * max(1.0, abs(signal.nominal))
        ends = [end if abs(end) < max_bound else centre for end in (low, high)]
        values = np.clip(centre * (1 + _NOMINAL_SPREAD * random.uniform(-1, 1, _POINT_COUNT)), low, high)
        is_moved = (random.random(_POINT_COUNT) < 0.6) & (ends[0] < ends[1])
        is_moved[:_NOMINAL_POINT_COUNT] = False
        values = np.where(is_moved, ends[0] + (ends[1] - ends[0]) * random.random(_POINT_COUNT), values)
        radius = 0.5 * abs(centre) or 0.5 * (ends[1] - ends[0]) or 1.0
        values[_CHECKED_POINT_COUNT:] += radius * random.uniform(-1, 1, _POINT_COUNT - _CHECKED_POINT_COUNT)
        points[:, column] = values.astype(np.float32)
    points[:, len(equations.signals) :][:, : len(equations.constants)] = equations.constants
    return points


def _lower_equations(equations: _Equations) -> tuple[Sequence[Node], list[tuple[int, int]]]:
    """Return the nodes of the results and then of the Jacobian's nonzeros, and the row and column of each nonzero."""
    kernel = Kernel(NetworkLibrary())
    variables = kernel.create_symbols([f"variables[{index}]" for index in range(equations.function.nnz_in())])
    offsets = np.cumsum([0, *map(equations.function.nnz_in, range(equations.function.n_in()))]).tolist()
    results = ca.densify(kernel.tape.apply_function(equations.function, *ca.vertsplit(variables, offsets)))
    jacobian = ca.SX(results.numel(), 0)
    if equations.derivative_count:
        jacobian = kernel.tape.compute_jacobian(results, variables[: equations.derivative_count])
    nodes = kernel.lower_expressions([results, *jacobian.nonzeros()])
    return nodes, list(zip(*jacobian.sparsity().get_triplet(), strict=True))


def _evaluate_nodes(nodes: Sequence[Node], points: Array) -> Array:
    """The axes are (variant, point, node)."""
    signs = np.random.default_rng(1).choice([-1, 1], (2, *points.shape))
    variants = np.array([points.astype(np.float32), points, points, *(points * (1 + _PERTURBATION * signs))])
    return evaluate_graph(nodes, {f"variables[{index}]": variants[..., index] for index in range(points.shape[1])})


def _has_overflow(node: Node, point: Array) -> bool:
    """Return whether an intermediate value of `node` overflows. A later division may make the result finite."""
    try:
        with np.errstate(over="raise"):
            _evaluate_nodes([node], point[None])
    except FloatingPointError:
        return True
    return False


def _format_mismatch(
    equations: _Equations, row: int, column: int | None, point: Array, actual: float, expected: float, is_overflow: bool
) -> str:
    symbols = equations.function.sx_in()
    result = equations.function(*symbols)[row]
    variables = zip(equations.signals, ca.vertsplit(ca.vertcat(*symbols)), point, strict=False)
    values = [f"{signal.name} = {value:.6g}" for signal, symbol, value in variables if ca.depends_on(result, symbol)]
    location = f" at {', '.join(values[:_MAX_NAMED_VARIABLES])}" if values else ""
    label = equations.labels[row]
    subject = label if column is None else f"the derivative by {equations.signals[column].name!r} of {label}"
    if is_overflow:
        remedy = (
            "An intermediate value overflows float32's maximum of 3e38: divide each signal by its typical size before "
            "raising it to a power, or clamp the base or lower the exponent"
        )
    elif math.isfinite(actual):
        remedy = (
            "Its terms cancel or underflow: write it without a difference of nearly equal values, and scale its factors"
        )
    else:
        remedy = (
            "An intermediate value is outside float32's range of 1e-38 to 3e38: divide each signal by its typical "
            "size before raising it to a power"
        )
    return (
        f"In float32, {subject} is {actual:.6g}{location}, but in float64 it is {expected:.6g}. {remedy}. If the "
        "signals never have those values, narrow their bounds or correct their nominal values."
    )
