"""A grey box in training: the user's equations between standardised signals, plus a residual network."""

import math
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple, Self

import casadi as ca
import equinox as eqx
import numpy as np

from loopwright.errors import DataError
from loopwright.identification.dataset import Dataset, Mask, Segments
from loopwright.identification.equations.algebra import Algebra, CasadiAlgebra
from loopwright.identification.equations.base import (
    Blocks,
    BlockShapes,
    Candidate,
    Equations,
    Estimate,
    build_selection_matrix,
    get_layer_shapes,
    get_layers,
)
from loopwright.identification.equations.observer import STATE_LIMIT, observe_segments
from loopwright.identification.grey_box import GreyBox
from loopwright.identification.task import Task
from loopwright.learn.dense import initialise_matrices
from loopwright.model import RK4, Integrator, Model
from loopwright.signals import Array, Signal, Variables, get_names, stack_column

_MAX_SUBSTEPS = 64
_SAMPLE_POINT_COUNT = 256


class Scaling(NamedTuple):
    mean: Any
    scale: Any

    def standardise_values(self, values: Any) -> Any:
        return (values - self.mean) / self.scale

    def restore_units(self, values: Any) -> Any:
        return self.mean + self.scale * values


class GreyBoxFunctions:
    """The parts of a GreyBox as CasADi functions. `dynamics` takes (x, u, p, residual).

    `folded_dynamics` is the same with the known parameters as constants, which leaves JAX less to compile.
    `parameters` gives p from the unconstrained weights of the unknown parameters and their scales.
    """

    def __init__(self, box: GreyBox, measured_names: list[str]) -> None:
        self.model = model = box.model
        self.outputs = model.select(measured_names)
        self.features = model.select(box.features)
        x, u, p = model.create_symbols()
        residual = ca.SX.sym("residual", len(box.residual))
        residuals = dict(zip(box.residual, residual.nonzeros(), strict=True))
        parameter_residual = stack_column(residuals.get(name, 0) for name in get_names(model.parameters))
        state_residual = stack_column(residuals.get(name, 0) for name in get_names(model.states))
        dynamics = ca.densify(model.dynamics(x, u, p + parameter_residual) + state_residual)
        self.dynamics = ca.Function("dynamics", [x, u, p, residual], [dynamics])
        values = {signal.name: ca.SX(signal.nominal) for signal in model.parameters}
        folded_p = stack_column(p[index] if name in box.unknown else values[name] for index, name in enumerate(values))
        folded_dynamics = ca.cse(self.dynamics(x, u, folded_p, residual))
        self.folded_dynamics = ca.Function("folded_dynamics", [x, u, p, residual], [folded_dynamics])

        weights = ca.SX.sym("weights", len(box.unknown))
        scale = ca.SX.sym("scale", len(box.unknown))
        for index, (name, bounds) in enumerate(box.unknown.items()):
            guess = model.signals[name].nominal
            if bounds is None:
                # Linear near the guess, so that the sign may change, and logarithmic far from it.
                values[name] = guess + scale[index] * ca.sinh(weights[index])
            else:
                centre = np.mean(bounds)
                radius = np.ptp(bounds) / 2
                values[name] = centre + radius * ca.tanh(weights[index] + math.atanh((guess - centre) / radius))
        self.parameters = ca.Function("parameters", [weights, scale], [stack_column(values.values())])


class GreyBoxEquations(Equations):
    """Each hidden state is a first-order lag of a network output, with its rate per sample in `hidden_rates`.

    Without `widths` there is no network, and the residual is zero.
    """

    functions: GreyBoxFunctions = eqx.field(static=True)
    dt: float = eqx.field(static=True)
    state_scaling: Scaling
    input_scaling: Scaling
    output_scaling: Scaling
    feature_scaling: Scaling
    unknown_scale: Any
    residual_scale: Any
    hidden_rates: Any
    widths: tuple[int, ...] = eqx.field(static=True, default=())

    @property
    def block_shapes(self) -> BlockShapes:
        shapes = {"unknown": (len(self.unknown_scale), 1)}
        if self.widths:
            column_count = len(self.feature_scaling.mean) + len(self.hidden_rates)
            row_count = len(self.residual_scale) + len(self.hidden_rates)
            shapes["bypass"] = (row_count, column_count + 1)
            shapes |= get_layer_shapes("state", [column_count, *self.widths, row_count])
        return shapes

    def compute_parameters(self, algebra: Algebra, blocks: Blocks) -> Any:
        return algebra.call_function(self.functions.parameters, blocks["unknown"][:, 0], self.unknown_scale)

    def evaluate_unscaled(
        self, algebra: Algebra, blocks: Blocks, x: Any, hidden: Any, u: Any, p: Any
    ) -> tuple[Any, Any]:
        """Return the user's state equation in its own units, and the hidden states' change per sample."""
        residual_count = len(self.residual_scale)
        dynamics = self.functions.dynamics if algebra is CasadiAlgebra else self.functions.folded_dynamics
        if not self.widths:
            return algebra.call_function(dynamics, x, u, p, np.zeros(residual_count)), hidden
        features = self.feature_scaling.standardise_values(algebra.call_function(self.functions.features, x, u, p))
        w = algebra.join_vectors(features, hidden)
        bypass = algebra.apply_layer(blocks["bypass"], "linear", w)
        output = bypass + algebra.apply_network(get_layers(blocks, "state"), "tanh", w)
        result = algebra.call_function(dynamics, x, u, p, self.residual_scale * output[:residual_count])
        return result, self.hidden_rates * (output[residual_count:] - hidden) if len(self.hidden_rates) else hidden

    def evaluate_state_equation(self, algebra: Algebra, blocks: Blocks, x: Any, u: Any) -> Any:
        states, hidden, inputs = self._restore_units(x, u)
        p = self.compute_parameters(algebra, blocks)
        result, hidden_change = self.evaluate_unscaled(algebra, blocks, states, hidden, inputs, p)
        if self.integrator is None:
            return algebra.join_vectors(self.state_scaling.standardise_values(result), hidden + hidden_change)
        return algebra.join_vectors(result * (self.dt / self.state_scaling.scale), hidden_change)

    def evaluate_output_equation(self, algebra: Algebra, blocks: Blocks, x: Any, u: Any) -> Any:
        states, _, inputs = self._restore_units(x, u)
        y = algebra.call_function(self.functions.outputs, states, inputs, self.compute_parameters(algebra, blocks))
        return self.output_scaling.standardise_values(y)

    def _restore_units(self, x: Any, u: Any) -> tuple[Any, Any, Any]:
        """Return the user's states, the hidden states and the inputs."""
        nx = len(self.state_scaling.mean)
        return self.state_scaling.restore_units(x[:nx]), x[nx:], self.input_scaling.restore_units(u)


@dataclass(frozen=True, kw_only=True)
class GreyBoxCandidate(Candidate):
    """Until `add_network` is called, any network is zero and is not trained."""

    equations: GreyBoxEquations
    has_network: bool = False

    @property
    def trainable_mask(self) -> Mask:
        return super().trainable_mask if self.has_network else self.equations.join_blocks({"unknown": 1.0}) > 0

    @property
    def decay_factors(self) -> Array:
        return super().decay_factors + self.equations.join_blocks({"bypass": 1.0})

    @property
    def state_signals(self) -> list[Signal]:
        model = self.equations.functions.model
        hidden_signals = self.generate_hidden_signals(list(model.signals.values()))
        return [*model.states, *islice(hidden_signals, len(self.equations.hidden_rates))]

    def perturb_unknowns(self, random: np.random.Generator, fraction: float) -> Self:
        """Return the candidate with each unknown parameter moved by up to about `fraction` of its size."""
        unknown = self.blocks["unknown"]
        unknown = unknown + fraction * random.uniform(-1, 1, unknown.shape)
        return self.replace_weights(self.equations.join_blocks(self.blocks | {"unknown": unknown}))

    def add_network(
        self, random: np.random.Generator, widths: tuple[int, ...], time_constant_range: tuple[int, int]
    ) -> Self:
        """Return the candidate with the task's hidden states and random layers, whose residual is still zero."""
        hidden_count = self.task.hidden_states or 0
        equations = replace(
            self.equations,
            state_count=self.equations.state_count + hidden_count,
            widths=widths,
            hidden_rates=1 / np.geomspace(*time_constant_range, hidden_count),
        )
        row_count, column_count = equations.block_shapes["bypass"]
        layers = initialise_matrices([column_count - 1, *widths, row_count], "tanh", random)
        layers[0][:, :-1] *= 0.5
        layers[-1][: len(equations.residual_scale)] = 0
        weights = equations.join_blocks(self.blocks | {f"state{i}": matrix for i, matrix in enumerate(layers)})
        return replace(
            self,
            equations=equations,
            estimate=Estimate(weights, np.pad(self.estimate.states, ((0, 0), (0, 0), (0, hidden_count)))),
            mean=np.r_[self.mean, np.zeros(hidden_count)],
            scale=np.r_[self.scale, np.ones(hidden_count)],
            has_network=True,
        )

    def build_model(self, dataset: Dataset) -> Model:
        equations = self.equations
        model = equations.functions.model
        hidden_signals = self.state_signals[len(model.states) :]

        def get_columns(v: Variables, *groups: Any) -> list[ca.SX]:
            return [ca.vertcat(ca.SX(0, 1), v[get_names(signals)]) for signals in groups]

        def compute_dynamics(v: Variables) -> list[ca.SX]:
            x, hidden, u, p = get_columns(v, model.states, hidden_signals, model.inputs, model.parameters)
            result, hidden_change = equations.evaluate_unscaled(CasadiAlgebra, self.blocks, x, hidden, u, p)
            return [result, hidden + hidden_change if model.dt else hidden_change / equations.dt]

        def compute_outputs(v: Variables) -> ca.SX:
            return model.observe(*get_columns(v, model.states, model.inputs, model.parameters))

        values = equations.compute_parameters(CasadiAlgebra, self.blocks).nonzeros()
        parameters = [replace(signal, nominal=value) for signal, value in zip(model.parameters, values, strict=True)]
        extended = model.with_equations(compute_dynamics, compute_outputs, states=hidden_signals)
        return extended.replace(parameters=tuple(parameters), delay=self.task.delay)


def create_grey_box_candidate(
    box: GreyBox, task: Task, dataset: Dataset, segments: Segments, widths: tuple[int, ...]
) -> GreyBoxCandidate:
    """Return the candidate at the initial guesses.

    Its scales come from a simulation in which the measured states are reset to the log at every sample.
    """
    model = box.model
    functions = GreyBoxFunctions(box, get_names(task.outputs))
    selection = build_selection_matrix(model.states, task)
    is_measured = selection.any(axis=1)
    nominal_states, _, guesses = model.operating_point
    u = dataset.u[segments.rows]
    y = dataset.y[segments.rows]
    input_scaling = Scaling(dataset.input_mean, dataset.input_scale)
    scaling = Scaling(
        np.where(is_measured, selection @ dataset.output_mean, nominal_states),
        np.where(is_measured, selection @ dataset.output_scale, np.maximum(np.abs(nominal_states), 1)),
    )
    sample_indices = np.flatnonzero(segments.mask)[:: math.ceil(segments.mask.sum() / _SAMPLE_POINT_COUNT)]

    def sample_points(values: Array, scaling: Scaling) -> Array:
        return scaling.restore_units(values.reshape(-1, values.shape[-1])[sample_indices]).T

    input_points = sample_points(u, input_scaling)
    equations = GreyBoxEquations(
        state_count=len(model.states),
        input_count=len(task.inputs),
        output_count=len(task.outputs),
        integrator=_choose_integrator(box, sample_points(y @ selection.T, scaling), input_points, task.dt),
        functions=functions,
        dt=task.dt,
        state_scaling=scaling,
        input_scaling=input_scaling,
        output_scaling=Scaling(dataset.output_mean, dataset.output_scale),
        feature_scaling=Scaling(np.zeros(len(box.features)), np.ones(len(box.features))),
        unknown_scale=np.ones(len(box.unknown)),
        residual_scale=np.ones(len(box.residual)),
        hidden_rates=np.zeros(0),
    )
    states, _ = observe_segments(equations, equations.join_blocks({}), selection, selection, u, y)
    if not np.abs(states).max() < STATE_LIMIT:
        raise DataError(
            f"The equations of {model.name!r} diverge or give NaN on this log with the initial guesses. Check the "
            "guesses, the units, and the nominal values of the states that are not logged."
        )
    deviation = np.where(is_measured, 1, states[segments.mask].std(axis=0))
    correction = Scaling(
        np.where(is_measured, 0, states[segments.mask].mean(axis=0)), np.where(deviation > 1e-9, deviation, 1)
    )
    states = correction.standardise_values(states)
    scaling = Scaling(scaling.restore_units(correction.mean), scaling.scale * correction.scale)
    points = (sample_points(states, scaling), input_points, guesses)
    typical_change = scaling.scale * (np.sqrt(np.mean(np.diff(states, axis=1) ** 2, axis=(0, 1))) + 1e-3)
    typical_dynamics = typical_change if model.dt else typical_change / task.dt
    parameter_scale, residual_scale = _compute_scales(functions, points, typical_dynamics, dataset.output_scale)
    parameter_scale = np.where(guesses != 0, np.abs(guesses), parameter_scale)
    features = functions.features(*points).full()
    feature_scale = np.where(np.ptp(features, axis=1) > 0, features.std(axis=1), 1)
    equations = replace(
        equations,
        state_scaling=scaling,
        feature_scaling=Scaling(features.mean(axis=1), feature_scale),
        unknown_scale=parameter_scale[[get_names(model.parameters).index(name) for name in box.unknown]],
        residual_scale=residual_scale,
        widths=widths,
    )
    estimate = Estimate(equations.join_blocks({}), states)
    return GreyBoxCandidate(task=task, equations=equations, estimate=estimate, mean=scaling.mean, scale=scaling.scale)


def _choose_integrator(box: GreyBox, states: Array, inputs: Array, dt: float) -> Integrator | None:
    """Return RK4 with the substeps that the fastest mode needs, and a margin because the guesses will change."""
    model = box.model
    if box.integrator or model.dt:
        return box.integrator
    x, u, p = model.create_symbols()
    jacobian = ca.Function("jacobian", [x, u, p], [ca.jacobian(model.dynamics(x, u, p), x)])
    matrices = jacobian(states, inputs, model.operating_point[2]).full().reshape(x.numel(), -1, x.numel())
    poles = np.linalg.eigvals(np.nan_to_num(matrices.swapaxes(0, 1), posinf=0, neginf=0))
    max_pole = np.percentile(np.abs(poles).max(axis=1), 98)
    if max_pole * dt > _MAX_SUBSTEPS:
        raise DataError(
            f"Model {model.name!r} has a time constant of {1 / max_pole:.2g} s, which a log with a step of {dt:g} s "
            "cannot resolve. Treat that state as quasi-static, or check the initial guesses."
        )
    return RK4(max(1, math.ceil(max_pole * dt)))


def _compute_scales(
    functions: GreyBoxFunctions, points: tuple, typical_dynamics: Array, output_scale: Array
) -> list[Array]:
    """Return, for the parameters and for the residuals, the change that has a typical effect on a state or output."""
    symbols = functions.dynamics.sx_in()
    x, u, p, residual = symbols
    effects = ca.vertcat(functions.dynamics(*symbols) / typical_dynamics, functions.outputs(x, u, p) / output_scale)
    variables = ca.vertcat(p, residual)
    jacobians = ca.Function("jacobian", symbols, [ca.vec(ca.jacobian(effects, variables))])(*points, 0).full()
    sensitivities = np.sqrt(np.mean(np.nan_to_num(jacobians) ** 2, axis=1)).reshape(variables.numel(), -1).max(axis=1)
    return np.split(1 / np.where(sensitivities > 0, sensitivities, 1), [p.numel()])
