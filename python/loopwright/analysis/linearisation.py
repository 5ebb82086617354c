"""A model linearised at its operating point, without rounding residue."""

from collections.abc import Sequence

import casadi as ca
import numpy as np

from loopwright.analysis.operating_point import Matrix, compute_jacobians
from loopwright.analysis.residue import compute_jacobian, find_steered_states, remove_residue
from loopwright.errors import DesignError
from loopwright.model import Model

# A discrete model's matrix has rounding errors of about this size.
_ROUNDING_TOLERANCE = 1e-14


class Linearisation:
    """A model near its operating point. `step` is None for continuous time.

    Only the `steered` states, which some input reaches, are regulated. The others, such as disturbances and the
    length of a quaternion, count as known. `free` has their indices in (x, u, p), then the inputs'.

    `rates` is the derivative by (x, u, p) of dx/dt, or of a discrete model's change in a step, and `drift` its value.
    """

    def __init__(self, model: Model, step: ca.Function | None) -> None:
        self.model = model
        self.is_discrete = step is not None
        function = model.dynamics if step is None else step
        point = model.operating_point
        jacobian = np.hstack(compute_jacobians(function, point))
        self.rates = compute_jacobian(model.dynamics, point)
        self.drift = model.dynamics(*point).full().ravel()
        if model.dt is not None:
            identity = np.eye(*self.rates.shape)
            self.rates = np.where(
                np.abs(self.rates - identity) < _ROUNDING_TOLERANCE * identity, 0, self.rates - identity
            )
            self.drift -= point[0]
        state_count = len(model.states)
        input_count = len(model.inputs)
        system = np.s_[:, : state_count + input_count]
        self.rates[system] = remove_residue(self.rates[system], state_count)
        raw_rates = np.hstack(compute_jacobians(model.dynamics, point))
        is_steered_by_residue = find_steered_states(raw_rates[system]) & ~find_steered_states(self.rates[system])
        self.steered = np.flatnonzero(find_steered_states(jacobian[system]) & ~is_steered_by_residue).tolist()
        if not self.steered:
            raise DesignError(f"No input moves model {model.name!r} at its operating point. Set another with nominal.")
        self.free = [*self.steered, *range(state_count, state_count + input_count)]
        self.a, self.b = np.hsplit(jacobian[np.ix_(self.steered, self.free)], [len(self.steered)])

    def compute_signal_jacobian(self, signals: Sequence[str]) -> Matrix:
        """Return the derivative of `signals` by (x, u, p), without rounding residue."""
        jacobian = compute_jacobian(self.model.select(signals), self.model.operating_point)
        state_count = len(self.rates)
        system = np.s_[:, : state_count + len(self.model.inputs)]
        jacobian[system] = remove_residue(np.vstack([self.rates, jacobian])[system], state_count)[state_count:]
        return jacobian

    def compute_free_jacobian(self, signals: Sequence[str]) -> Matrix:
        """Return the signals' derivatives by the steered states, then the inputs."""
        return self.compute_signal_jacobian(signals)[:, self.free]
