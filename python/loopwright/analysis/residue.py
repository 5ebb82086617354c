"""Removes rounding residue from a linearisation, where it would turn an integrator into a lag or couple two loops."""

import casadi as ca
import numpy as np

from loopwright.analysis.equilibration import MIN_WEIGHT, compute_equilibration
from loopwright.analysis.operating_point import Matrix, compute_jacobians, find_reachable
from loopwright.model.definition import Point

# Fractions of the largest entry of a row. Units of 1e-6 to 1e6 give real entries of 1e-12.
_MAX_RESIDUE_FRACTION = 1e-14
_MAX_BRIDGE_FRACTION = 1e-15
# In the units that the other entries imply, a real entry is larger than this.
_MAX_SCALED_RESIDUE = 1e-8
_RELATIVE_SHIFT = 2.0**-44
_MIN_GROWTH = 8


def compute_jacobian(function: ca.Function, point: Point) -> Matrix:
    """Return the derivative by (x, u, p), with zero for entries that only the rounding of `point` causes: sin(pi)."""
    jacobian, near, far = (
        np.hstack(compute_jacobians(function, (point[0] * factor, point[1] * factor, point[2] * factor)))
        for factor in (1, 1 + _RELATIVE_SHIFT, 1 + 2 * _MIN_GROWTH * _RELATIVE_SHIFT)
    )
    # Such an entry grows in proportion to the shift. One at a discontinuity grows only once.
    is_residue = (np.abs(near) > _MIN_GROWTH * np.abs(jacobian)) & (np.abs(far) > _MIN_GROWTH * np.abs(near))
    return np.where(is_residue, 0, jacobian)


def remove_residue(system: Matrix, state_count: int) -> Matrix:
    """Return `system`, which is [A, B] above any [C, D], with zero for tiny entries that units do not explain."""
    system = system.copy()
    magnitudes = np.abs(system)
    row_maxima = magnitudes.max(axis=1, keepdims=True)
    is_tiny = (magnitudes > 0) & (magnitudes < _MAX_RESIDUE_FRACTION * row_maxima)
    # A constant disturbance's row or an integrator's column may be all residue. The fastest mode then sets its scale.
    max_rate = np.abs(np.linalg.eigvals(system[:state_count, :state_count])).max()
    for index in range(state_count):
        if 0 < row_maxima[index, 0] < _MAX_RESIDUE_FRACTION * max_rate:
            is_tiny[index] = magnitudes[index] > 0
    for index in range(state_count):
        lines = (np.s_[index], np.s_[:state_count, index])
        if any(is_tiny[line].any() and is_tiny[line].sum() == np.count_nonzero(magnitudes[line]) for line in lines):
            is_tiny[index, index] = False
            system[index, index] *= magnitudes[index, index] > _MAX_RESIDUE_FRACTION * max_rate
            magnitudes[index, index] = max_rate
    if not is_tiny.any():
        return system
    is_residue = is_tiny & _is_negligible(magnitudes, is_tiny)

    # Units explain any size of a bridge: the only link between two subsystems. It is kept if either depends on it.
    is_bridge = ~_is_negligible(np.where(is_tiny, _MAX_SCALED_RESIDUE**2, 1) * magnitudes, is_tiny)
    others = np.where(is_tiny, 0, magnitudes)
    is_steered = find_steered_states(others[:state_count])
    is_steered_row = np.r_[is_steered, others[state_count:, :state_count][:, is_steered].any(axis=1)]
    is_steered_column = np.r_[is_steered, others[:, state_count:].any(axis=0)]
    is_redundant = np.outer(is_steered_row, is_steered_column)
    is_residue |= is_bridge & is_redundant & (magnitudes < _MAX_BRIDGE_FRACTION * row_maxima)
    # The smallest residue can distort the fit so that the larger is not recognised.
    return remove_residue(np.where(is_residue, 0, system), state_count) if is_residue.any() else system


def find_steered_states(system: Matrix) -> np.ndarray:
    """Return a mask of the states that some input reaches. `system` is [A, B]."""
    a, b = np.hsplit(system, [len(system)])
    return find_reachable(a, b.any(axis=1))


def _is_negligible(magnitudes: Matrix, is_tiny: np.ndarray) -> np.ndarray:
    row_scales, column_scales = compute_equilibration(magnitudes, np.where(is_tiny, MIN_WEIGHT, 1))
    return row_scales[:, None] * magnitudes * column_scales < _MAX_SCALED_RESIDUE
