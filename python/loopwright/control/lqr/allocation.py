"""Control allocation: the steady inputs within their bounds, where free inputs compensate for saturated ones."""

from collections.abc import Sequence

import casadi as ca
import numpy as np

from loopwright.analysis.operating_point import Matrix
from loopwright.control.law import RESERVED_PREFIX
from loopwright.control.ocp import is_open
from loopwright.signals import Variables, stack_column

# Redundant inputs make the Hessian singular. This is added to its unit diagonal, and is far above float32's rounding.
_REGULARISATION = 2.0**-16
_VIOLATION_CODE = f"{RESERVED_PREFIX}violated_bounds"


class Allocation:
    """Minimises (inputs - unbounded)' `hessian` (inputs - unbounded) within the bounds, by an active-set method.

    The active set is in `memory`. It starts as the bounds that the unbounded inputs violate, which is usually right.
    Each step then corrects one entry (Murty's least-index rule), which ends at the optimum.
    """

    def __init__(self, input_names: Sequence[str], hessian: Matrix) -> None:
        self._input_names = input_names
        self._scales = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), 1.0))
        coupling = hessian / np.outer(self._scales, self._scales)
        np.fill_diagonal(coupling, 0)
        self._coupling = ca.sparsify(ca.DM(coupling), 1e-9)
        # -1 at the lower bound, 1 at the upper, and 0 for a free input.
        self._side_names = [f"{RESERVED_PREFIX}active_bound.{name}" for name in input_names]
        self.memory = dict.fromkeys([*self._side_names, _VIOLATION_CODE], 0.0)

    def compute_changes(self, v: Variables, unbounded: ca.SX) -> tuple[ca.SX, dict[str, ca.SX]]:
        """Return what to add to the `unbounded` inputs, and the next values of `memory`."""
        lower, upper = (self._compute_limits(v, side, unbounded) for side in ("low", "high"))
        violated = _find_violations(ca.SX.zeros(len(lower)), lower, upper)
        code = ca.dot(ca.DM(3.0 ** np.arange(len(lower))), violated)
        # The sign changes no value, but keeps the active set out of the law's linearisation.
        sides = ca.if_else(code == v[_VIOLATION_CODE], ca.sign(v[self._side_names]), violated)
        fixed = stack_column(
            (0 if is_open(low) else ca.if_else(side < 0, low, 0))
            + (0 if is_open(high) else ca.if_else(side > 0, high, 0))
            for side, low, high in zip(ca.vertsplit(sides), lower, upper, strict=True)
        )

        is_free = 1 - ca.fabs(sides)
        diagonal = (1 + _REGULARISATION) * ca.SX.eye(len(lower))
        factors = ca.ldl(ca.diag(is_free) @ self._coupling @ ca.diag(is_free) + diagonal, False)
        free = ca.ldl_solve(-is_free * (self._coupling @ fixed), *factors)
        changes = fixed + free
        gradient = (self._coupling + diagonal) @ changes
        proposed = is_free * _find_violations(changes, lower, upper) + sides * (sides * gradient <= 0)
        # One step of iterative refinement takes out the bias of the regularisation.
        changes += ca.ldl_solve(_REGULARISATION * free, *factors)

        memory = {_VIOLATION_CODE: code}
        is_unchanged = ca.SX(1)
        for index, name in enumerate(self._side_names):
            memory[name] = sides[index] + is_unchanged * (proposed[index] - sides[index])
            is_unchanged *= proposed[index] == sides[index]
            changes[index] = ca.fmin(ca.fmax(changes[index], lower[index]), upper[index])
        return changes / self._scales, memory

    def _compute_limits(self, v: Variables, side: str, unbounded: ca.SX) -> list[ca.SX]:
        """Return one side of the bounds on the scaled changes."""
        bounds = [v[f"{name}.{side}"] for name in self._input_names]
        return [
            bound if is_open(bound) else (bound - unbounded[index]) * self._scales[index]
            for index, bound in enumerate(bounds)
        ]


def _find_violations(values: ca.SX, lower: Sequence[ca.SX], upper: Sequence[ca.SX]) -> ca.SX:
    """Return -1 for each of `values` that is below its bounds, 1 for one above, and otherwise 0."""
    return stack_column(
        (0 if is_open(high) else value > high) - (0 if is_open(low) else value < low)
        for value, low, high in zip(ca.vertsplit(values), lower, upper, strict=True)
    )
