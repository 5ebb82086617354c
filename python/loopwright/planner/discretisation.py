"""How the NLP integrates a stage: RK4 substeps, or Radau collocation for stiff dynamics."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import casadi as ca
import numpy as np

from loopwright.model.integrators import MAX_SUBSTEPS, RK4
from loopwright.signals import Array, stack_column

_RADAU_POINTS = ca.collocation_points(4, "radau")
# The largest |eigenvalue| * step of the first attempt. Refinement follows the measured error.
_MAX_EXPLICIT_DECAY = 1.5
_MAX_EXPLICIT_PHASE = 0.6
_MAX_IMPLICIT_PHASE = 3.0
# Collocation is cheaper where stability alone needs more RK4 substeps than this.
_MAX_STABILITY_SUBSTEPS = 12
_MIN_ELEMENT_COUNT = 2


@dataclass(frozen=True)
class Discretisation:
    """`step_count` equal RK4 substeps in each stage or, if `is_implicit`, that many collocation elements."""

    step_count: int = 1
    is_implicit: bool = False

    @property
    def evaluation_count(self) -> int:
        """The evaluations of the dynamics in a stage."""
        return len(self.node_fractions) or RK4().evaluation_count * self.step_count

    @property
    def node_fractions(self) -> Array:
        """The collocation nodes' times, as fractions of the stage."""
        elements = np.arange(self.step_count if self.is_implicit else 0)
        return np.asarray(np.add.outer(elements, _RADAU_POINTS).ravel() / self.step_count)

    def integrate_stage(
        self, rate: Callable[[ca.SX], ca.SX], state: ca.SX, nodes: ca.SX, duration: ca.SX
    ) -> tuple[ca.SX, ca.SX]:
        """Return the final state, and the residuals that determine `nodes`, which has a state in each column."""
        if not self.is_implicit:
            return RK4(self.step_count).advance(rate, state, duration), ca.SX(0, 1)
        derivative_matrix, _, _ = ca.collocation_coeff(_RADAU_POINTS)
        residuals = []
        for element in ca.horzsplit(nodes, len(_RADAU_POINTS)):
            rates = ca.horzcat(*map(rate, ca.horzsplit(element)))
            derivatives = ca.horzcat(state, element) @ derivative_matrix
            residuals.append(ca.vec(derivatives - duration / self.step_count * rates))
            state = element[:, -1]
        return state, stack_column(residuals)


def choose_discretisation(
    eigenvalues: Array, previous: Discretisation | None = None, growth: int = 1
) -> Discretisation:
    """`eigenvalues` are those of the dynamics, each times its stage's duration.

    The result is at least `growth` times as fine as `previous`.
    """
    previous = previous or Discretisation()
    decay = float(np.max(-eigenvalues.real, initial=0))
    # An implicit method damps what it does not resolve, which is right only for a mode that decays within the stage.
    is_persistent = eigenvalues.real > -_MAX_STABILITY_SUBSTEPS
    phase = float(np.max(np.abs(eigenvalues[is_persistent]), initial=0))
    stable_count = math.ceil(decay / _MAX_EXPLICIT_DECAY)
    explicit_count = max(stable_count, math.ceil(phase / _MAX_EXPLICIT_PHASE), growth * previous.step_count)
    if not previous.is_implicit and stable_count <= _MAX_STABILITY_SUBSTEPS and explicit_count <= MAX_SUBSTEPS:
        return Discretisation(explicit_count)
    min_count = min(growth, 2) * previous.step_count if previous.is_implicit else _MIN_ELEMENT_COUNT
    return Discretisation(max(math.ceil(phase / _MAX_IMPLICIT_PHASE), min_count), is_implicit=True)
