"""The states that a regulator must not feed back."""

import numpy as np
from numpy.typing import NDArray

from loopwright.analysis.operating_point import Matrix

# A sampled model's matrix has rounding errors of about this size.
_ROUNDING_TOLERANCE = 1e-14


def find_ignored_states(transition: Matrix, weight: Matrix) -> NDArray[np.bool_]:
    """A mask of the pure integrators that affect neither the cost nor another state, such as a speed loop's angle.

    Their exact gain and cost to go are zero. A Riccati solver leaves rounding errors, which the state would multiply
    as it grows. `weight` is on the states, then the inputs.
    """
    state_count = len(transition)
    is_integrator = (np.abs(transition - np.eye(state_count)) < _ROUNDING_TOLERANCE).all(axis=0)
    return is_integrator & (np.diag(weight)[:state_count] == 0)
