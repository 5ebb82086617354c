"""The optimal control problem (OCP) in the standard form that every back end solves."""

from collections.abc import Sequence
from dataclasses import dataclass

import casadi as ca
import numpy as np

from loopwright.control.alignment import Alignment
from loopwright.control.tunables.settings import Settings
from loopwright.control.tunables.weights import WeightBlock
from loopwright.model import Model
from loopwright.signals import get_names, stack_column


def is_open(side: ca.SX) -> bool:
    """Return whether a side of a bound is infinite."""
    return bool(side.is_constant() and np.isinf(float(side)))


@dataclass(frozen=True, eq=False)
class Cost:
    """r' W r / 2 + c' r, where r is the OCP's residual, W the sum of the `blocks`, and c the linear coefficients."""

    blocks: tuple[WeightBlock, ...]
    linear_coefficients: ca.SX

    @property
    def weight(self) -> ca.SX:
        total = ca.SX(self.linear_coefficients.size1(), self.linear_coefficients.size1())
        for block in self.blocks:
            total[block.rows, block.rows] += ca.sparsify(ca.DM(block.matrix)) * block.scale
        return total


@dataclass(frozen=True, eq=False)
class PathConstraint:
    """A path constraint low <= value <= high, from its first to its last stage. An open side is an infinite constant.

    `penalty` is the L1 cost per unit of violation per stage. That of a hard constraint outweighs all other costs.
    `size` is the scale of `value`, and `side_sizes` scale the tolerances of the low and the high side.
    `sensitivity` is the change of `value` per unit of its multiplier, which is zero before `first_reachable_stage`.
    """

    label: str
    value: ca.SX
    low: ca.SX
    high: ca.SX
    first_stage: int
    last_stage: int
    is_hard: bool
    penalty: float
    size: float
    sensitivity: float = 0.0
    first_reachable_stage: int = 0
    has_user_penalty: bool = False
    side_sizes: tuple[float, float] = (0.0, 0.0)


@dataclass(frozen=True, eq=False)
class Ocp:
    """Minimise the `stage` cost at stages 0 to N - 1, the `terminal` cost at N and the path constraints' penalties,
    subject to x[k + 1] = next_state and input_low <= u[k] <= input_high. Nothing is scaled by dt.

    The expressions are in the symbols x, u and `data`. A stage's data are its `reference`, the settings' `shared`
    and `staged` symbols, and `fixed`, which has the values `fixed_values[k]`. Stage k lies `steps[k]` steps ahead.
    Neither the terminal cost nor a constraint at stage N depends on u.

    `input_guess` is an initial guess of u, and `state_reference` has each state's reference, or zero if it has none.

    x and u need not be the model's. `initial_state` computes x from the model's state and the last input applied.
    `applied_input` is the model's input as an expression, and `solver_input` is the inverse function. `clip_input`
    maps (u, the last input applied, data) to a model input within the rate bounds. The state and the references
    must have passed through `alignment`, as in `align_rotations`.
    """

    model: Model
    steps: tuple[int, ...]
    x: ca.SX
    u: ca.SX
    state_names: tuple[str, ...]
    input_names: tuple[str, ...]
    reference: ca.SX
    reference_names: tuple[str, ...]
    nominal_reference: np.ndarray
    settings: Settings
    fixed: ca.SX
    fixed_values: np.ndarray
    next_state: ca.SX
    residual: ca.SX
    stage: Cost
    terminal: Cost
    input_low: ca.SX
    input_high: ca.SX
    path_constraints: tuple[PathConstraint, ...]
    input_guess: ca.SX
    state_reference: ca.SX
    initial_state: ca.Function
    applied_input: ca.SX
    solver_input: ca.Function
    clip_input: ca.Function
    alignment: Alignment

    @property
    def horizon(self) -> int:
        return len(self.steps) - 1

    @property
    def data(self) -> ca.SX:
        return ca.vertcat(self.reference, self.settings.shared, self.settings.staged, self.fixed)

    @property
    def constraint_values(self) -> ca.SX:
        return stack_column(constraint.value for constraint in self.path_constraints)

    def create_function(self, *results: ca.SX) -> ca.Function:
        """Return the function from (x, u, data) to `results`."""
        return ca.Function("stage", [self.x, self.u, self.data], [ca.SX(result) for result in results])

    def align_rotations(self, state: ca.SX, references: Sequence[ca.SX], shared: ca.SX) -> tuple[ca.SX, list[ca.SX]]:
        """Return the model's state and consecutive steps' references as the firmware gives them to the solver.

        The arguments are vectors of numbers or symbols. `shared` has the values of the shared settings.
        """
        alignment = self.alignment.substitute(self.settings.shared, shared)
        anchors = dict(zip(get_names(self.model.states), ca.SX(state).elements(), strict=True))
        anchors = alignment.wrap_signals(self.model.rotations.normalise_quaternions(anchors))
        aligned_state = stack_column(anchors.values())
        aligned_references = []
        for reference in references:
            row = dict(zip(self.reference_names, ca.SX(reference).elements(), strict=True))
            anchors = alignment.align_references(row, anchors)
            aligned_references.append(stack_column(anchors.values()))
        return aligned_state, aligned_references

    def get_default_data(self, stage: int, reference: np.ndarray | None = None) -> np.ndarray:
        """Return the data of `stage` with the initial settings. `reference` defaults to the nominal references."""
        if reference is None:
            reference = self.nominal_reference
        return np.concatenate([reference, self.settings.get_defaults(stage), self.fixed_values[stage]])
