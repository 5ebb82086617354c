"""The input bounds and references that a fallback inherits from the controller that it replaces."""

import math

import numpy as np

from loopwright.analysis import operating_point
from loopwright.analysis.operating_point import Matrix
from loopwright.control.controller import Controller
from loopwright.errors import DesignError
from loopwright.model import Model
from loopwright.numerics.linear_algebra import find_null_space, matmul, pseudo_invert
from loopwright.signals import get_names

_RANK_TOLERANCE = 1e-8


def inherit_input_bounds(fallback: Controller, controller: Controller) -> Controller:
    """Return `fallback` with its open input bounds replaced by the controller's, so that its anti-windup acts there."""
    inherited = {}
    for name in get_names(controller.model.inputs):
        low, high = fallback.bounds[name]
        design_low, design_high = controller.bounds[name]
        finite_bounds = (low if math.isfinite(low) else design_low, high if math.isfinite(high) else design_high)
        if max(low, design_low) > min(high, design_high):
            raise DesignError(
                f"The fallback bounds {name!r} to ({low:g}, {high:g}), outside the controller's bounds of "
                f"({design_low:g}, {design_high:g}). Leave out the fallback's bounds."
            )
        if finite_bounds != (low, high):
            inherited[name] = finite_bounds
    return fallback.with_bounds(inherited) if inherited else fallback


def compute_reference_map(fallback: Controller, controller: Controller) -> tuple[Matrix, Matrix]:
    """Return (matrix, offset) such that the fallback's references are matrix @ the controller's + offset.

    A reference that only the fallback has is that signal's value at the equilibrium which the controller's references
    define, in the model linearised at its operating point.
    """
    model = controller.model
    reference_names = get_names(controller.references)
    signals = get_names((*model.states, *model.outputs, *model.inputs))
    matrix = np.zeros((len(fallback.references), len(reference_names)))
    offset = np.zeros(len(fallback.references))
    for row, reference in enumerate(fallback.references):
        if reference.name in reference_names:
            matrix[row, reference_names.index(reference.name)] = 1
        elif reference.name in signals:
            matrix[row], offset[row] = _solve_equilibrium(model, reference.name, controller)
        elif reference.name in get_names((*fallback.model.states, *fallback.model.outputs)):
            raise _create_missing_reference_error(reference.name, reference_names)
        else:
            offset[row] = reference.nominal
    return matrix, offset


def _solve_equilibrium(model: Model, name: str, controller: Controller) -> tuple[Matrix, float]:
    reference_names = get_names(controller.references)
    inputs = get_names(model.inputs)
    weights = np.diag(controller.tracking_weight)
    tracked = [
        reference_name
        for reference_name, weight in zip(reference_names, weights, strict=True)
        if weight > 0 and reference_name in get_names((*model.states, *model.outputs, *model.inputs))
    ]
    # An input's reference is a target only where nothing else is tracked.
    tracked = [reference_name for reference_name in tracked if reference_name not in inputs] or tracked
    point = model.operating_point
    state_count = len(model.states)
    equilibrium_jacobian = np.hstack(operating_point.compute_jacobians(model.dynamics, point)[:2])
    residual = model.dynamics(*point).full().ravel()
    if model.dt is not None:
        equilibrium_jacobian -= np.eye(*equilibrium_jacobian.shape)
        residual -= point[0]
    select = model.select([name, *tracked])
    values = select(*point).full().ravel()
    signals = np.hstack(operating_point.compute_jacobians(select, point)[:2])
    # An integrator that nothing depends on and nobody tracks, such as a turning shaft's angle, need not be at rest.
    is_stationary = np.vstack([equilibrium_jacobian, signals[1:]])[:, :state_count].any(axis=0)
    column_norms = _get_norms(np.vstack([equilibrium_jacobian, signals]), axis=0)
    equilibrium_jacobian = equilibrium_jacobian[is_stationary] / column_norms
    signals = signals / column_norms
    row_norms = _get_norms(equilibrium_jacobian, axis=1)
    equilibrium_jacobian = equilibrium_jacobian / row_norms[:, None]
    values = values - matmul(
        signals, pseudo_invert(equilibrium_jacobian, _RANK_TOLERANCE), residual[is_stationary] / row_norms
    )
    signal_norms = _get_norms(signals, axis=1)
    sensitivities = matmul(signals / signal_norms[:, None], find_null_space(equilibrium_jacobian, _RANK_TOLERANCE))
    sensitivities[np.abs(sensitivities) < _RANK_TOLERANCE] = 0
    gain = matmul(sensitivities[0], pseudo_invert(sensitivities[1:], _RANK_TOLERANCE))
    is_determined = np.allclose(gain @ sensitivities[1:], sensitivities[0], rtol=0, atol=1e-6)
    if not is_determined and name not in inputs:
        raise _create_missing_reference_error(name, reference_names)
    gain = gain * signal_norms[0] / signal_norms[1:]
    row = np.zeros(len(reference_names))
    row[[reference_names.index(reference_name) for reference_name in tracked]] = gain
    terms = np.r_[values[0], -gain * values[1:]]
    offset = terms.sum()
    is_rounding_error = abs(offset) < _RANK_TOLERANCE * (np.abs(terms).sum() + abs(model.signals[name].nominal))
    return row, 0.0 if is_rounding_error else offset


def _get_norms(matrix: Matrix, axis: int) -> Matrix:
    norms = np.sqrt(np.square(matrix).sum(axis=axis))
    return np.where(norms > 0, norms, 1.0)


def _create_missing_reference_error(name: str, reference_names: list[str]) -> DesignError:
    return DesignError(
        f"The fallback tracks {name!r}, but the design has no reference for it, and its references "
        f"{reference_names} do not determine one. Make the fallback track one of those."
    )
