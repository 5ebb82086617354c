"""The linear-quadratic regulator at the operating point, for LQR and for MPC's terminal weight."""

from collections.abc import Mapping

import casadi as ca
import numpy as np

from loopwright.analysis.linearisation import Linearisation
from loopwright.analysis.operating_point import Matrix
from loopwright.analysis.steady_state import SteadyState
from loopwright.errors import DesignError
from loopwright.numerics.riccati import solve_continuous_riccati, solve_discrete_riccati
from loopwright.signals import get_names


class Regulator(Linearisation):
    """A linearisation with the Riccati equation and the steady state of its regulator."""

    def solve_riccati(self, a: Matrix, b: Matrix, weight: Matrix) -> tuple[Matrix, Matrix]:
        """Return the Riccati equation's solution P and the gain K, for a weight on (state, input)."""
        advice = (
            "Weight every input and enough states to see each unstable or drifting motion, and check that the inputs "
            "can steer those at the operating point."
        )
        try:
            return (solve_discrete_riccati if self.is_discrete else solve_continuous_riccati)(a, b, weight)
        except np.linalg.LinAlgError:
            raise DesignError(f"The Riccati equation of model {self.model.name!r} has no solution. {advice}") from None

    def compute_targets(self, weights: Mapping[str, float], references: Mapping[str, ca.SX], known: ca.SX) -> ca.SX:
        """Return the steered states and the inputs of the steady state nearest to the references.

        `known` is (x, u, p), of which the parameters and the states that are not steered are read. A weighted state
        keeps its own reference, as in the stages before it.
        """
        model = self.model
        tracked = [name for name, weight in weights.items() if weight > 0 and name not in get_names(model.inputs)]
        steady_state = SteadyState(self, tracked, [np.diag([weights[name] for name in tracked])])
        result = steady_state.compute_target(references, known)
        for index, state in enumerate(self.steered):
            if model.states[state].name in tracked:
                result[index] = references[model.states[state].name]
        return result
