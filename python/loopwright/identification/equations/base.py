"""What the trainer needs of any structure: its equations on standardised signals, and a model in training."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice, pairwise
from typing import Any, Self

import casadi as ca
import equinox as eqx
import jax
import numpy as np

from loopwright.expressions.affine import extract_affine_coefficients, is_affine
from loopwright.identification.dataset import Dataset, Mask
from loopwright.identification.equations.algebra import Algebra, CasadiAlgebra, JaxAlgebra
from loopwright.identification.task import Task
from loopwright.model import Integrator, Model
from loopwright.signals import Array, Signal, get_names

# The weight matrices by name. The layers of a network are numbered, as in "state0" and "state1".
Blocks = dict[str, Any]
BlockShapes = dict[str, tuple[int, int]]


class Equations(eqx.Module):
    """A state and an output equation, with time in samples. Instances that differ only in arrays share compiled code.

    `integrator` is None for discrete equations, whose state equation gives the next state instead of the derivative.
    """

    state_count: int = eqx.field(static=True)
    input_count: int = eqx.field(static=True)
    output_count: int = eqx.field(static=True)
    integrator: Integrator | None = eqx.field(static=True)

    @property
    @abstractmethod
    def block_shapes(self) -> BlockShapes:
        """The name and shape of each weight matrix, in the order of the flat weights."""

    @abstractmethod
    def evaluate_state_equation(self, algebra: Algebra, blocks: Blocks, x: Any, u: Any) -> Any: ...

    @abstractmethod
    def evaluate_output_equation(self, algebra: Algebra, blocks: Blocks, x: Any, u: Any) -> Any: ...

    def split_weights(self, weights: Any) -> Blocks:
        """Return views of the flat `weights`."""
        blocks = {}
        start = 0
        for name, shape in self.block_shapes.items():
            blocks[name] = weights[start : start + math.prod(shape)].reshape(shape)
            start += math.prod(shape)
        return blocks

    def join_blocks(self, blocks: Mapping[str, Any]) -> Array:
        """Return flat weights. Each block is broadcast to its shape, and a missing one is zero."""
        shapes = self.block_shapes
        return np.concatenate([np.broadcast_to(blocks.get(name, 0.0), shapes[name]).ravel() for name in shapes])

    def advance_state(self, blocks: Blocks, x: jax.Array, u: jax.Array) -> jax.Array:
        def evaluate_state_equation(state: jax.Array) -> jax.Array:
            return self.evaluate_state_equation(JaxAlgebra, blocks, state, u)

        if self.integrator is None:
            return evaluate_state_equation(x)
        substep_count = self.integrator.substeps
        method = replace(self.integrator, substeps=1)

        def advance_substep(_: int, state: jax.Array) -> jax.Array:
            return method.advance(evaluate_state_equation, state, 1 / substep_count)

        return jax.lax.fori_loop(0, substep_count, advance_substep, x, unroll=substep_count <= 3)

    def __call__(self, weights: jax.Array, x: jax.Array, u: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the next state and the current outputs."""
        blocks = self.split_weights(weights)
        return self.advance_state(blocks, x, u), self.evaluate_output_equation(JaxAlgebra, blocks, x, u)


def get_layer_shapes(network_name: str, sizes: Sequence[int]) -> BlockShapes:
    """Return the blocks of a network. There are none unless it has a hidden layer."""
    if len(sizes) <= 2:
        return {}
    return {f"{network_name}{i}": (rows, columns + 1) for i, (columns, rows) in enumerate(pairwise(sizes))}


def get_layers(blocks: Blocks, network_name: str) -> list[Any]:
    return [matrix for name, matrix in blocks.items() if name.rstrip("0123456789") == network_name]


@dataclass(frozen=True)
class Estimate:
    """The flat weights, and the state at every sample of every segment."""

    weights: Array
    states: Array


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A model in training. A state's value in the log's units is `mean` + `scale` * state.

    `encoder`, if Adam trained one, is the observer gain by which output errors correct the state during a warm-up.
    """

    task: Task
    equations: Any
    estimate: Estimate
    mean: Array
    scale: Array
    encoder: Array | None = None

    @property
    def blocks(self) -> Blocks:
        """Views of the weights."""
        return self.equations.split_weights(self.estimate.weights)

    @property
    def trainable_mask(self) -> Mask:
        return np.ones(len(self.estimate.weights), dtype=bool)

    @property
    def decay_factors(self) -> Array:
        """The relative decay of each weight: 1 in the layers of a network, and 0 elsewhere."""
        return self.equations.join_blocks({name: 1.0 for name in self.equations.block_shapes if name[-1].isdigit()})

    @property
    def state_signals(self) -> list[Signal]:
        return list(islice(self.generate_hidden_signals(), self.equations.state_count))

    @property
    def selection_matrix(self) -> Array:
        return build_selection_matrix(self.state_signals, self.task)

    def replace_weights(self, weights: Array) -> Self:
        return replace(self, estimate=replace(self.estimate, weights=weights))

    def generate_hidden_signals(self, reserved: Sequence[Signal] = ()) -> Iterator[Signal]:
        """Yield hidden1, hidden2 and so on, except the names of the task's signals and of `reserved`."""
        used_names = set(get_names((*self.task.named_states, *self.task.inputs, *reserved)))
        return (Signal(f"hidden{number}") for number in count(1) if f"hidden{number}" not in used_names)

    def build_model(self, dataset: Dataset) -> Model:
        """Return the equations in the log's units."""
        task = self.task
        equations = self.equations
        is_discrete = equations.integrator is None
        states = self.state_signals
        variable_names = get_names([*states, *task.inputs])
        mean = np.r_[self.mean, dataset.input_mean]
        scale = np.r_[self.scale, dataset.input_scale]
        # Zero is the safest default initial state and reference, wherever the log is centred near it.
        nominal = np.where(np.abs(mean) < 0.5 * scale, 0, mean).astype(np.float32).astype(float)
        deviation = ca.SX.sym("deviation", len(mean))
        x, u = ca.vertsplit((deviation + (nominal - mean)) / scale, [0, equations.state_count, len(mean)])
        dynamics = self.scale * equations.evaluate_state_equation(CasadiAlgebra, self.blocks, x, u)
        dynamics = dynamics + self.mean if is_discrete else dynamics / task.dt
        scaled_outputs = equations.evaluate_output_equation(CasadiAlgebra, self.blocks, x, u)
        y = dataset.output_mean + dataset.output_scale * scaled_outputs
        outputs = {index: signal for index, signal in enumerate(task.outputs) if signal.name not in get_names(states)}

        def create_equations(rows: list[ca.SX]) -> Any:
            function = ca.Function("rows", [deviation], [ca.vertcat(*(_fold_scaling(row, deviation) for row in rows))])
            return lambda v: function(v[variable_names] - nominal)

        return Model(
            states={signal.name: signal.unit for signal in states},
            inputs={signal.name: signal.unit for signal in task.inputs},
            outputs={signal.name: signal.unit for signal in outputs.values()},
            nominal=dict(zip(variable_names, nominal, strict=True)),
            dynamics=create_equations(ca.vertsplit(dynamics)),
            observe=create_equations([y[index] for index in outputs]) if outputs else None,
            dt=task.dt if is_discrete else None,
            delay=task.delay,
        )


def build_selection_matrix(states: Sequence[Signal], task: Task) -> Array:
    """Return the matrix that copies each output to the state of the same name."""
    return np.array([[state.name == output.name for output in task.outputs] for state in states], dtype=float)


def _fold_scaling(row: ca.SX, variables: ca.SX) -> ca.SX:
    """Return an affine `row` as one sum of products, in which scaling and unscaling have cancelled."""
    if ca.Function("row", [variables], [row]).find_functions(0) or not is_affine(row, variables):
        return row
    matrix, offset = extract_affine_coefficients(row, variables)
    rounded_matrix = matrix.astype(np.float32).astype(float)
    return CasadiAlgebra.apply_matrix(rounded_matrix, variables) + (abs(offset) > 1e-15) * offset
