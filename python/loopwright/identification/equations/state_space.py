"""A linear state-space model plus optional state and output networks, in continuous or discrete time."""

import math
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any, Self

import equinox as eqx
import numpy as np

from loopwright.identification.dataset import Mask
from loopwright.identification.equations.algebra import Algebra
from loopwright.identification.equations.base import (
    Blocks,
    BlockShapes,
    Candidate,
    Equations,
    Estimate,
    get_layer_shapes,
    get_layers,
)
from loopwright.identification.equations.subspace import LinearEstimate
from loopwright.identification.task import Parameterisation, Task
from loopwright.learn.dense import initialise_matrices
from loopwright.model import RK4
from loopwright.signals import Array, Signal

# A Gaussian is the exponential of an affine function of the inputs and their squares.
GAUSSIAN_ACTIVATION = "exp"
_MAX_POLE_PER_SUBSTEP = 1.6
_MAX_SUBSTEPS = 3
_MIN_OUTPUT_UNIT_COUNT = 8
_SIGN_UNIT_GAINS = (30.0, 5.0)
# The slope of an output beyond saturation. Without it, neither training nor MPC has a gradient there.
_SATURATION_SLOPE = 0.01


class StateSpaceEquations(Equations):
    """With w = [x, u], the state equation is fixed_matrix [w, 1] + scaling_matrix (linear [w, 1] + state network(w)).

    An output is its state + feedthrough u + output network(w), clipped to any `saturation_limits`.
    """

    fixed_matrix: Any
    scaling_matrix: Any
    widths: tuple[int, ...] = eqx.field(static=True, default=())
    activation: str = eqx.field(static=True, default="tanh")
    output_unit_count: int = eqx.field(static=True, default=0)
    saturation_limits: Any = None

    @property
    def block_shapes(self) -> BlockShapes:
        variable_count = self.state_count + self.input_count
        feature_count = 2 * variable_count if self.activation == GAUSSIAN_ACTIVATION else variable_count
        trained_row_count = self.scaling_matrix.shape[1]
        output_widths = [self.output_unit_count] if self.output_unit_count else []
        return {
            "linear": (trained_row_count, variable_count + 1),
            "feedthrough": (self.output_count, self.input_count),
            **get_layer_shapes("state", [feature_count, *self.widths, trained_row_count]),
            **get_layer_shapes("output", [variable_count, *output_widths, self.output_count]),
        }

    def compute_affine_part(self, blocks: Blocks) -> Any:
        return self.fixed_matrix + self.scaling_matrix @ blocks["linear"]

    def evaluate_state_equation(self, algebra: Algebra, blocks: Blocks, x: Any, u: Any) -> Any:
        w = algebra.join_vectors(x, u)
        result = algebra.apply_affine(self.compute_affine_part(blocks), w)
        if not self.widths:
            return result
        features = algebra.join_vectors(w, w * w) if self.activation == GAUSSIAN_ACTIVATION else w
        network_output = algebra.apply_network(get_layers(blocks, "state"), self.activation, features)
        return result + algebra.apply_matrix(self.scaling_matrix, network_output)

    def evaluate_output_equation(self, algebra: Algebra, blocks: Blocks, x: Any, u: Any) -> Any:
        y = x[: self.output_count] + algebra.apply_matrix(blocks["feedthrough"], u)
        if self.output_unit_count:
            y = y + algebra.apply_network(get_layers(blocks, "output"), "tanh", algebra.join_vectors(x, u))
        if self.saturation_limits is None:
            return y
        return _SATURATION_SLOPE * y + (1 - _SATURATION_SLOPE) * algebra.clip_vector(y, *self.saturation_limits)


@dataclass(frozen=True, kw_only=True)
class StateSpaceCandidate(Candidate):
    """With `uses_positions` the dynamics depend on positions. With `is_input_nonlinear` the network has the inputs."""

    equations: StateSpaceEquations
    has_feedthrough: bool = False
    uses_positions: bool = False
    is_input_nonlinear: bool = False

    @classmethod
    def create_linear(cls, task: Task, estimate: LinearEstimate) -> Self:
        state_count = len(estimate.change_rms)
        positions = list(task.velocity_indices)
        trained_rows = [row for row in range(state_count) if row not in positions]
        identity = np.eye(*estimate.derivative_matrix.shape)
        fixed_matrix = np.zeros_like(identity)
        fixed_matrix[positions] = estimate.derivative_matrix[positions]
        row_scale = estimate.change_rms
        integrator = None
        match task.parameterisation:
            case Parameterisation.DERIVATIVE:
                matrix = estimate.derivative_matrix
                max_pole = np.abs(np.linalg.eigvals(matrix[:, :state_count])).max()
                integrator = RK4(int(np.clip(math.ceil(max_pole / _MAX_POLE_PER_SUBSTEP), 1, _MAX_SUBSTEPS)))
            case Parameterisation.NEXT_STATE:
                matrix = estimate.difference_matrix + identity
                row_scale = np.ones(state_count)
                fixed_matrix[positions, positions] = 1
            case Parameterisation.DIFFERENCE:
                matrix = estimate.difference_matrix
                fixed_matrix += identity
        scaling_matrix = np.diag(row_scale)[:, trained_rows]
        if integrator is None:
            # A position integrates its velocity by the trapezoidal rule.
            for position, velocity in task.velocity_indices.items():
                half_gain = estimate.derivative_matrix[position, velocity] / 2
                fixed_matrix[position] += half_gain * (fixed_matrix[velocity] - identity[velocity])
                scaling_matrix[position] += half_gain * scaling_matrix[velocity]
        equations = StateSpaceEquations(
            state_count, len(task.inputs), len(task.outputs), integrator, fixed_matrix, scaling_matrix
        )
        blocks = {"linear": (matrix / row_scale[:, None])[trained_rows], "feedthrough": estimate.feedthrough}
        return cls(
            task=task,
            equations=equations,
            estimate=Estimate(equations.join_blocks(blocks), estimate.states),
            mean=estimate.mean,
            scale=estimate.scale,
        )

    @property
    def hidden_state_count(self) -> int:
        return self.equations.state_count - len(self.task.named_states)

    @property
    def growth_rate(self) -> float:
        """The largest real part of the poles of a continuous linear part, per sample."""
        matrix = self.equations.compute_affine_part(self.blocks)
        return float(np.linalg.eigvals(matrix[:, : self.equations.state_count]).real.max())

    @property
    def network_input_mask(self) -> Mask:
        """Which of the states and inputs the state network depends on."""
        mask = np.repeat([True, self.is_input_nonlinear], [self.equations.state_count, self.equations.input_count])
        mask[self.task.pure_positions] = self.uses_positions
        return mask

    @property
    def trainable_mask(self) -> Mask:
        mask = super().trainable_mask
        equations = self.equations
        outputs = self.task.non_kinematic_outputs
        blocks = equations.split_weights(mask)
        blocks["linear"][:, self.task.pure_positions] = self.uses_positions
        blocks["feedthrough"][:] = False
        blocks["feedthrough"][outputs] = self.has_feedthrough
        if layers := get_layers(blocks, "state"):
            is_gaussian = equations.activation == GAUSSIAN_ACTIVATION
            layers[0][:] = False if is_gaussian else np.r_[self.network_input_mask, True]
            layers[-1][:, -1] = False
        if equations.output_unit_count:
            # Each unit is a static nonlinearity from one output's state to that output, like a sensor's curve.
            unit_outputs = np.resize(outputs, equations.output_unit_count)
            blocks["output0"][:, : equations.state_count] = unit_outputs[:, None] == np.arange(equations.state_count)
            blocks["output0"][:, equations.state_count : -1] = self.has_feedthrough and self.is_input_nonlinear
            blocks["output1"][:] = np.arange(equations.output_count)[:, None] == np.r_[unit_outputs, -1]
        return mask

    @property
    def state_signals(self) -> list[Signal]:
        equations = self.equations
        states = list(self.task.named_states)
        hidden_signals = self.generate_hidden_signals()
        if self.has_feedthrough or equations.output_unit_count or equations.saturation_limits is not None:
            for index in self.task.non_kinematic_outputs:
                states[index] = replace(next(hidden_signals), unit=states[index].unit)
        return [*states, *islice(hidden_signals, self.hidden_state_count)]

    @property
    def decay_factors(self) -> Array:
        return super().decay_factors + self.equations.join_blocks({"linear": bool(self.equations.widths)})

    def make_prior(self, saturation_limits: tuple[Array, Array] | None, *, is_input_nonlinear: bool = False) -> Self:
        """Return this linear model as the fixed part of another, towards which weight decay then regularises it.

        An unregularised linear part can become unstable behind a network that cancels it only within the log's range.
        """
        fixed_matrix = self.equations.compute_affine_part(self.blocks)
        equations = replace(self.equations, fixed_matrix=fixed_matrix, saturation_limits=saturation_limits)
        prior = replace(self, equations=equations, is_input_nonlinear=is_input_nonlinear)
        return prior.replace_weights(equations.join_blocks({"feedthrough": self.blocks["feedthrough"]}))

    def add_units(
        self, random: np.random.Generator, *, state_unit_count: int = 0, has_output_network: bool = False
    ) -> Self:
        """Return the same function with more hidden units, whose output weights are zero."""
        old_width = sum(self.equations.widths)
        width = old_width + state_unit_count
        output_unit_count = 0
        if has_output_network:
            output_unit_count = max(_MIN_OUTPUT_UNIT_COUNT, 3 * len(self.task.non_kinematic_outputs))
        result = self.resize_blocks(
            widths=(width,) if width else (), output_unit_count=self.equations.output_unit_count + output_unit_count
        )
        masks = result.equations.split_weights(result.trainable_mask)
        for name, unit_count in (("state0", state_unit_count), ("output0", output_unit_count)):
            if unit_count:
                units = result.blocks[name][-unit_count:]
                mask = masks[name][-unit_count:]
                units[:] = mask * random.normal(size=units.shape) / np.sqrt(mask.sum(axis=1, keepdims=True))
                units[:, -1] = random.uniform(-1.5, 1.5, unit_count)
        if state_unit_count:
            self._initialise_sign_units(result.blocks["state0"][old_width : state_unit_count // 2])
        return result

    def add_layers(self, random: np.random.Generator, widths: tuple[int, ...], activation: str = "tanh") -> Self:
        """Return this linear model with a state network whose output weights are zero."""
        result = self.resize_blocks(widths=widths, activation=activation)
        hidden_layers = initialise_matrices([len(self.network_input_mask), *widths], activation, random)
        # Small input weights start a deep network smooth, and keep irrelevant signals out of it.
        hidden_layers[0][:, :-1] *= self.network_input_mask * (0.3 if len(widths) > 1 else 1)
        for block, matrix in zip(get_layers(result.blocks, "state"), hidden_layers, strict=False):
            block[:] = matrix
        return result

    def resize_blocks(self, **changes: Any) -> Self:
        """Apply `changes` to the equations. The old weights fill the top left of larger blocks, with biases last."""
        equations = replace(self.equations, **changes)
        result = replace(self, equations=equations).replace_weights(equations.join_blocks({}))
        for name, old_block in self.blocks.items():
            block = result.blocks[name][: len(old_block)]
            block[:, : old_block.shape[1] - 1] = old_block[:, :-1]
            block[:, -1] = old_block[:, -1]
        return result

    def _initialise_sign_units(self, units: Array) -> None:
        """Overwrite some of `units` with smooth sign functions of a state, as friction is of a speed."""
        zeros = (-self.mean / self.scale)[: len(self.task.named_states)]
        states = [index for index, zero in enumerate(zeros) if abs(zero) < 2 and index not in self.task.pure_positions]
        for unit, (gain, state) in zip(units, product(_SIGN_UNIT_GAINS, states), strict=False):
            unit[:] = 0
            unit[state] = gain
            unit[-1] = -gain * zeros[state]
