"""Makes a linearisation at the nominal attitude hold at every heading, for a model that is the same at all of them.

A multirotor's gain from a position error to its tilt rotates with its heading. So the states that are vectors in the
world frame are rotated back to the nominal heading before they meet that gain.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations

import casadi as ca
import numpy as np

from loopwright.analysis.operating_point import Matrix, compute_jacobians
from loopwright.model import Model
from loopwright.model.rotations import conjugate_quaternion, multiply_quaternions
from loopwright.signals import get_names

# The symmetry's generator has an unknown for each pair of states.
_MAX_STATE_COUNT = 32
_MAX_RESIDUAL = 1e-6
# Keeps the heading defined, as zero, for a reference that is upside down.
_MIN_SQUARED_NORM = 1e-12


def compute_state_deviations(
    model: Model, state: Mapping[str, ca.SX], target: Mapping[str, ca.SX], weighted_names: Collection[str]
) -> dict[str, ca.SX]:
    """Return `state` - `target` for each name in `target`, in the coordinates of the operating point's linearisation.

    A quaternion in `target` needs all four components. Angles must be aligned already.
    """
    nominal = {signal.name: signal.nominal for signal in model.states}
    rotations = model.rotations.select(target)
    components = {name: target[name] for name in rotations.components}
    deviations = {name: state[name] - value for name, value in target.items()}
    deviations |= rotations.compute_deviations(state, components, nominal)
    for group in rotations.quaternions:
        axis_index, pairs = _find_symmetry(model, group)
        # A cost on one coordinate of a pair is not the same at every heading.
        if any(len(set(pair) & set(known)) == 1 for pair in pairs for known in (target, weighted_names)):
            continue
        inverse_target = conjugate_quaternion([target[name] for name in group])
        rotation = multiply_quaternions([nominal[name] for name in group], inverse_target)
        scalar = rotation[0]
        axial = rotation[axis_index]
        squared_norm = scalar**2 + axial**2 + _MIN_SQUARED_NORM
        cosine = 1 - 2 * axial**2 / squared_norm
        sine = 2 * scalar * axial / squared_norm
        for first, second in (pair for pair in pairs if pair[0] in target):
            x = deviations[first]
            y = deviations[second]
            deviations[first] = cosine * x - sine * y
            deviations[second] = sine * x + cosine * y
    return deviations


def _find_symmetry(model: Model, group: Sequence[str]) -> tuple[int, list[tuple[str, str]]]:
    """Return the quaternion's component along a world axis of symmetry, and the (x, y) pairs that rotate about it."""
    state_names = get_names(model.states)
    if len(state_names) > _MAX_STATE_COUNT:
        return 1, []
    indices = [state_names.index(name) for name in group]
    candidates = list(combinations(sorted(set(range(len(state_names))) - set(indices)), 2))
    generators = np.zeros((1 + len(candidates), len(state_names), len(state_names)))
    for generator, (first, second) in zip(generators[1:], candidates, strict=True):
        generator[second, first] = 1
        generator[first, second] = -1
    for axis_index in (3, 2, 1):
        generators[0][np.ix_(indices, indices)] = multiply_quaternions(np.eye(4)[axis_index] / 2, np.eye(4))
        defects = _compute_defects(model, indices, generators)
        # Rounding to integers makes the result independent of the PC's BLAS.
        signs = np.round(np.linalg.lstsq(defects[:, 1:], -defects[:, 0], rcond=_MAX_RESIDUAL**2)[0])
        pairs = [pair[:: int(sign)] for pair, sign in zip(candidates, signs, strict=True) if abs(sign) == 1]
        is_disjoint = len({index for pair in pairs for index in pair}) == 2 * np.count_nonzero(signs)
        if is_disjoint and np.abs(defects @ np.r_[1, signs]).max() < _MAX_RESIDUAL:
            return axis_index, [(state_names[first], state_names[second]) for first, second in pairs]
    return 1, []


def _compute_defects(model: Model, quaternion_indices: list[int], generators: Matrix) -> Matrix:
    """Return a column of J G x - G f for each generator G, at random states. It vanishes if G is a symmetry of f."""
    random = np.random.default_rng(0)
    nominal_state, inputs, parameters = model.operating_point
    blocks = []
    for _ in range(len(nominal_state)):
        state = nominal_state + random.uniform(-1, 1, len(nominal_state))
        state[quaternion_indices] /= np.linalg.norm(state[quaternion_indices])
        point = (state, inputs, parameters)
        jacobian = compute_jacobians(model.dynamics, point)[0]
        blocks.append(jacobian @ (generators @ state).T - (generators @ model.dynamics(*point).full().ravel()).T)
    defects = np.vstack(blocks)
    return defects[np.isfinite(defects).all(axis=1)] if np.isfinite(defects).any() else np.ones_like(defects)
