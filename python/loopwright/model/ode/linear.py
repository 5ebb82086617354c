"""The exact solution of equations that are affine in the state, however stiff or oscillatory they are."""

from functools import lru_cache

import casadi as ca
import numpy as np

from loopwright.expressions.affine import is_affine
from loopwright.model.ode.buffers import create_dense_function
from loopwright.model.ode.switches import SwitchedSystem
from loopwright.numerics.linear_algebra import expm
from loopwright.signals import Array


class LinearPropagator:
    """The state changes by get_gain(duration) @ rate(state, constants). The gain is the integral of exp(matrix t)."""

    def __init__(self, rate: ca.Function, matrix: Array) -> None:
        self.rate = rate
        self._matrix = matrix
        self.get_gain = lru_cache(maxsize=64)(self._compute_gain)

    def _compute_gain(self, duration: float) -> Array:
        size = len(self._matrix)
        augmented = np.zeros((2 * size, 2 * size))
        augmented[:size] = np.hstack([self._matrix, np.eye(size)]) * duration
        with np.errstate(all="ignore"):
            return expm(augmented)[:size, size:].copy()


def create_linear_propagator(system: SwitchedSystem) -> LinearPropagator | None:
    """Return None unless the rate is a constant matrix times the state, plus any function of the constants."""
    rate = create_dense_function("rate", [system.state, system.constants], [system.original_rate])
    if system.switches or rate.find_functions(0) or not is_affine(system.original_rate, system.state):
        return None
    jacobian = ca.jacobian(system.original_rate, system.state)
    if ca.symvar(jacobian):
        return None
    matrix = ca.evalf(jacobian).full()
    return LinearPropagator(rate, matrix) if np.isfinite(matrix).all() else None
