"""Rejects a regulator that would have to steer a mode which no input moves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loopwright.analysis.equilibration import compute_equilibration, compute_rank, remove_noise
from loopwright.analysis.linearisation import Linearisation
from loopwright.analysis.operating_point import Matrix
from loopwright.errors import DesignError
from loopwright.signals import get_names

_RANK_TOLERANCE = 1e-9
_CANCELLATION_TOLERANCE = 1e-7
# A mode that changes by less than this fraction in a control period neither grows nor decays.
_MIN_GROWTH = 1e-9
# A discrete mode that shrinks to less than this fraction in one step is an algebraic relation between states.
_MAX_DEADBEAT_FACTOR = 1e-6


class Mode(NamedTuple):
    """The rows of `coordinates`, times the state, evolve by `eigenvalue` whatever the inputs do."""

    eigenvalue: complex
    coordinates: np.ndarray


def check_controllable(linear: Linearisation, dt: float, signals: Sequence[str], weight: Matrix) -> None:
    """Raise DesignError for an uncontrollable mode that is unstable, or that `weight` on `signals` asks to steer."""
    model = linear.model
    jacobian = linear.compute_free_jacobian(signals)
    for name, row, diagonal in zip(signals, jacobian, weight.diagonal(), strict=True):
        if diagonal > 0 and not row.any() and name not in model.rotations.components:
            raise DesignError(
                f"{name!r} is weighted, but uncontrollable: no input moves it at the operating point of model "
                f"{model.name!r}. Remove its weight, check its equation, or set another point with nominal={{...}}."
            )

    state_names = np.array(get_names(model.states))
    steered = linear.steered
    unsteered = np.delete(np.arange(len(state_names)), steered)
    rates = linear.rates
    steered_modes = _find_uncontrollable_modes(rates[np.ix_(steered, linear.free)])
    for indices, modes in (
        (unsteered, _find_uncontrollable_modes(rates[np.ix_(unsteered, unsteered)])),
        (steered, steered_modes),
    ):
        for mode in modes:
            growth = abs(1 + mode.eigenvalue) - 1 if model.dt else mode.eigenvalue.real * dt
            if growth > _MIN_GROWTH:
                raise _create_mode_error("unstable", [mode], state_names[indices].tolist())

    modes = [mode for mode in steered_modes if not (model.dt and abs(1 + mode.eigenvalue) < _MAX_DEADBEAT_FACTOR)]
    if modes:
        hidden = np.vstack([mode.coordinates for mode in modes])
        hidden = np.pad(np.vstack([hidden, hidden.conj()]), [(0, 0), (0, len(model.inputs))])
        weighted = weight @ jacobian
        separate_rank = sum(compute_rank(rows, _CANCELLATION_TOLERANCE) for rows in (hidden, weighted))
        if compute_rank(np.vstack([hidden, weighted]), _CANCELLATION_TOLERANCE) < separate_rank:
            raise _create_mode_error("weighted", modes, state_names[steered].tolist())


def check_integrators(rates: Matrix, state_names: Sequence[str], quaternion_names: Sequence[str]) -> None:
    """Raise DesignError if the inputs conserve a combination of the states, other than a quaternion's length.

    `rates` is [A, B] of the states' rates, without the integrators that the cost ignores.
    """
    quaternion_indices = [index for index, name in enumerate(state_names) if name in quaternion_names]
    for mode in _find_uncontrollable_modes(rates, [0.0]):
        coordinates = mode.coordinates.copy()
        coordinates[:, quaternion_indices] = 0
        if coordinates.any():
            raise _create_mode_error("a weighted integrator", [Mode(0, coordinates)], state_names)


def _find_uncontrollable_modes(system: Matrix, eigenvalues: Sequence[float] | None = None) -> list[Mode]:
    """The Popov-Belevitch-Hautus test of `system`, which is [A, B], by default at every eigenvalue."""
    modes = []
    for eigenvalue in eigenvalues or np.unique(np.linalg.eigvals(system[:, : len(system)])):
        shift = eigenvalue * np.eye(*system.shape)
        pencil = np.where(np.abs(system - shift) > _RANK_TOLERANCE * np.abs(shift), system - shift, 0)
        row_scales, column_scales = compute_equilibration(pencil)
        scaled = row_scales[:, None] * pencil * column_scales
        vectors, singular_values, _ = np.linalg.svd(scaled)
        coordinates = remove_noise(vectors[:, singular_values < _RANK_TOLERANCE], _RANK_TOLERANCE).conj().T
        # A mode at the far end of a long chain is also nearly singular, but its terms do not cancel.
        terms = np.abs(coordinates) @ np.abs(scaled)
        cancels = (np.abs(coordinates @ scaled) <= _CANCELLATION_TOLERANCE * terms).all(axis=1)
        if cancels.any():
            modes.append(Mode(eigenvalue, coordinates[cancels] * row_scales))
    return modes


def _create_mode_error(description: str, modes: Sequence[Mode], state_names: Sequence[str]) -> DesignError:
    coordinates = np.vstack([mode.coordinates for mode in modes])
    involved = [repr(name) for index, name in enumerate(state_names) if coordinates[:, index].any()]
    subject = f"The state {involved[0]}" if len(involved) == 1 else f"A combination of {', '.join(involved)}"
    return DesignError(
        f"{subject} is {description}, but uncontrollable: no input moves it at the model's operating point. Check the "
        "inputs' terms in the equations, weight fewer signals, or set another point with nominal={...}."
    )
