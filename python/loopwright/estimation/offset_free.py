"""Chooses the constant disturbances that a filter must estimate so that its steady-state estimate has no bias.

An integral of a biased estimate leaves an offset. The bias vanishes once the disturbances can explain any constant
innovation, which is the rank condition of offset-free control.
"""

import numpy as np

from loopwright.analysis.equilibration import compute_rank
from loopwright.analysis.operating_point import Matrix, compute_jacobians, discretise_jacobian, find_reachable
from loopwright.estimation.noise_model import LinearSystem
from loopwright.model import Model
from loopwright.signals import get_names

_RANK_TOLERANCE = 1e-9


def compute_state_effects(model: Model, dt: float) -> Matrix:
    """Column i is what a unit disturbance in state i's equation adds to the states over one period."""
    if model.dt is not None:
        return np.eye(len(model.states))
    return discretise_jacobian(compute_jacobians(model.dynamics, model.operating_point)[0], dt)[1]


def choose_disturbed_signals(model: Model, dt: float, system: LinearSystem) -> list[str]:
    """Return the inputs, then the states whose equations, get a disturbance. `system` is the filter's own."""
    a, b, c = system
    matrix = np.vstack([a - np.eye(len(a)), c])
    candidates = dict(zip(get_names(model.inputs), b.T, strict=True))
    effects = np.pad(compute_state_effects(model, dt), [(0, len(a) - len(model.states)), (0, 0)])
    excluded = {*model.disturbances, *model.rotations.components}
    for index in _sort_states_from_inputs(model):
        if model.states[index].name not in excluded:
            candidates[model.states[index].name] = effects[:, index]
    chosen: list[str] = []
    rank = compute_rank(matrix, _RANK_TOLERANCE)
    for name, direction in candidates.items():
        extended = np.column_stack([matrix, np.r_[direction, np.zeros(len(c))]])
        if len(chosen) < len(c) and compute_rank(extended, _RANK_TOLERANCE) > rank and _is_observed(system, direction):
            chosen.append(name)
            matrix = extended
            rank += 1
    return chosen


def _is_observed(system: LinearSystem, direction: Matrix) -> bool:
    return bool(system.c[:, find_reachable(system.a, direction != 0)].any())


def _sort_states_from_inputs(model: Model) -> list[int]:
    """Those that the inputs reach first come first: a load acts on a speed's equation, and not on its position's."""
    by_state, by_input, _ = compute_jacobians(model.dynamics, model.operating_point)
    is_reached = by_input.any(axis=1)
    distances = np.zeros(len(by_state))
    for _ in by_state:
        distances += ~is_reached
        is_reached = is_reached | by_state[:, is_reached].any(axis=1)
    return np.argsort(distances, kind="stable").tolist()
