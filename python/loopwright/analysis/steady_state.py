"""The steady state of a linearised model that comes nearest to the references."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import casadi as ca
import numpy as np

from loopwright.analysis.equilibration import compute_equilibration, multiply_without_noise, remove_noise
from loopwright.analysis.linearisation import Linearisation
from loopwright.analysis.operating_point import Matrix, find_reachable
from loopwright.numerics.linear_algebra import factor_semidefinite, find_null_space, matmul, pseudo_invert, solve
from loopwright.signals import stack_column

_RANK_TOLERANCE = 1e-10
# With an input on a bound, the balance and the first weight count this many times as much as the later weights.
_PRIORITY_FACTOR = 64
# The static response is taken at this fraction of a typical rate, where an integrator's is still finite.
_FREQUENCY_FRACTION = 2.0**-20


class InputResponse(NamedTuple):
    """The derivative of the steered `states` by the steady inputs, and the `hessian` of the cost by those.

    `redundancy` projects inputs on the part that moves no weighted signal. What remains has the least weight.
    """

    states: Matrix
    hessian: Matrix
    redundancy: Matrix


class SteadyState:
    """`weights` are matrices on the errors of `signals`. Each is minimised as far as those before it allow.

    Any freedom that is left minimises `input_weight` on the inputs' distances from their nominal values. Integrators
    that no weight depends on, such as a speed loop's angle, need not come to rest: they may drift.
    """

    def __init__(
        self,
        linear: Linearisation,
        signals: Sequence[str],
        weights: Sequence[Matrix],
        input_weight: Matrix | None = None,
    ) -> None:
        self._linear = linear
        self.signals = list(signals)
        state_count, input_count = linear.b.shape
        self._known_indices = [index for index in range(linear.rates.shape[1]) if index not in linear.free]
        jacobian = linear.compute_signal_jacobian(signals)
        roots = [factor_semidefinite(weight).T for weight in weights]
        fits = [multiply_without_noise(root, jacobian, _RANK_TOLERANCE) for root in roots]
        rates = linear.rates[linear.steered]
        self._drift_basis = _find_drift_basis(rates[:, linear.steered], np.vstack(fits)[:, linear.steered])

        # The unknowns are the steered states, the inputs, and the rates along the drift basis.
        drift_count = self._drift_basis.shape[1]
        self._input_indices = np.arange(state_count, state_count + input_count)
        self._levels = [np.hstack([rates[:, linear.free], -self._drift_basis])]
        self._levels += [np.pad(fit[:, linear.free], [(0, 0), (0, drift_count)]) for fit in fits]
        # The columns of each right side stand for the known values, the references and a constant.
        drift = linear.drift[linear.steered]
        right_sides = [-np.column_stack([rates[:, self._known_indices], np.zeros((state_count, len(signals))), drift])]
        for fit, root in zip(fits, roots, strict=True):
            right_sides.append(np.column_stack([-fit[:, self._known_indices], root, np.zeros(len(root))]))
        input_root = np.zeros((0, input_count)) if input_weight is None else factor_semidefinite(input_weight).T
        effort = np.pad(input_root, [(0, 0), (state_count, drift_count)])
        right_sides.append(np.zeros((len(effort), right_sides[0].shape[1])))
        self._effort = effort
        self._magnitudes = np.pad(_estimate_static_response(rates[:, linear.free]), [(0, drift_count), (0, 0)])
        self._solution = _solve_by_priority([*self._levels, effort], right_sides, self._magnitudes)[: len(linear.free)]

    @property
    def reference_gain(self) -> Matrix:
        """The derivative of the steered states and the inputs by the references."""
        return self._solution[:, len(self._known_indices) : -1]

    @property
    def constant(self) -> Matrix:
        """The steered states and the inputs, when all known values and references are nominal."""
        return np.concatenate(self._linear.model.operating_point)[self._linear.free] + self._solution[:, -1]

    def compute_target(self, references: Mapping[str, ca.SX], known: ca.SX) -> ca.SX:
        """Return the steered states, then the inputs. Of `known`, which is (x, u, p), only the others are read."""
        model = self._linear.model
        nominal = np.concatenate(model.operating_point)
        changes = ca.vertcat(
            *(known[index] - nominal[index] for index in self._known_indices),
            stack_column(references[name] for name in self.signals)
            - model.select(self.signals)(*model.operating_point),
        )
        return self.constant + ca.sparsify(ca.DM(self._solution[:, :-1])) @ changes

    def compute_projection(self) -> tuple[list[int], Matrix]:
        """Return the steered states that remain without the drift, and the map from all steered states to those.

        The map subtracts the drift that makes the other states zero.
        """
        basis = self._drift_basis
        is_pivot = (basis != 0) & (np.count_nonzero(basis, axis=1) == 1)[:, None]
        pivots = is_pivot.argmax(axis=0)
        projection = np.eye(len(basis))
        projection[:, pivots] -= basis / basis[pivots, np.arange(len(pivots))]
        kept = [index for index in range(len(basis)) if index not in pivots]
        return kept, projection[kept]

    def find_direct_references(self, input_response: Matrix | None) -> list[str]:
        """Return the steered states whose target is simply their own reference.

        Either the steady state always meets that reference, or the state is nominal in every steady state, as a
        velocity is. The reference of such a state describes a motion, and is feedforward for it.
        `input_response` is `states` of `compute_input_response`, if bounds can change the steady inputs.
        """
        direct = []
        for index, state_index in enumerate(self._linear.steered):
            name = self._linear.model.states[state_index].name
            if name not in self.signals:
                continue
            column = len(self._known_indices) + self.signals.index(name)
            row = self._solution[index, :-1]
            is_met = abs(row[column] - 1) < _RANK_TOLERANCE and np.count_nonzero(row) == 1
            if (is_met or not self._solution[index].any()) and (
                input_response is None or not input_response[index].any()
            ):
                direct.append(name)
        return direct

    def compute_motions(self, direct_names: Sequence[str]) -> dict[str, Matrix]:
        """Return, for each rate among `direct_names`, the steered states and the inputs that sustain one unit of it.

        They are the offsets from a steady state whose references are ramps.
        """
        linear = self._linear
        state_names = [linear.model.states[index].name for index in linear.steered]
        state_count = len(state_names)
        ramps = self.reference_gain[:state_count]
        constant_indices = [index for index in map(state_names.index, direct_names) if not ramps[index].any()]
        is_moving = ramps.any(axis=1)
        is_tracked = is_moving & np.isin(state_names, self.signals)
        balance, *fits = self._levels
        # The rates of tracked states come first.
        rate_indices = [i for rows in (is_tracked, is_moving) for i in constant_indices if balance[rows, i].any()]
        if not rate_indices:
            return {}
        is_fitted = ~np.isin(np.arange(balance.shape[1]), constant_indices)
        levels = [balance, *(fit * is_fitted for fit in fits), self._effort]
        right_sides = [ramps, *(np.zeros((len(level), ramps.shape[1])) for level in levels[1:])]
        motions = _solve_by_priority(levels, right_sides, self._magnitudes)[: len(linear.free)]

        # Gauss-Jordan elimination on the columns gives each independent rate a column of its own.
        columns: dict[str, int] = {}
        for index in rate_indices:
            candidates = np.abs(motions[index])
            candidates[list(columns.values())] = 0
            if candidates.any():
                column = columns[state_names[index]] = int(candidates.argmax())
                elimination = np.eye(len(candidates))
                elimination[column] = -motions[index] / motions[index, column]
                elimination[column, column] = 1 / motions[index, column]
                motions = multiply_without_noise(motions, elimination, _RANK_TOLERANCE)
        return {name: motions[:, column] for name, column in columns.items()}

    def compute_input_response(self, input_scales: Matrix) -> InputResponse:
        """`input_scales` times the inputs must be comparable with each other."""
        levels = [np.delete(level, self._input_indices, axis=1) for level in self._levels]
        magnitudes = np.delete(self._magnitudes, self._input_indices, axis=0)
        response = _solve_by_priority(levels, [-level[:, self._input_indices] for level in self._levels], magnitudes)
        state_count = len(self._linear.steered)
        changes = np.insert(response, state_count, np.eye(len(input_scales)), axis=0) / input_scales
        *priority, fit = (multiply_without_noise(level, changes, 1e3 * _RANK_TOLERANCE) for level in self._levels)
        constraints = np.vstack(priority)
        constraints = constraints[constraints.any(axis=1)]
        constraints /= np.abs(constraints).max(axis=1, keepdims=True)
        free_directions = find_null_space(constraints, 1e3 * _RANK_TOLERANCE)
        projection = np.eye(len(input_scales)) - matmul(free_directions, free_directions.T)
        projection[np.abs(projection) < 1e-14] = 0
        hessian = matmul(fit.T, fit)
        hessian = hessian / (hessian.max() or 1) + _PRIORITY_FACTOR * projection

        effects = np.vstack([constraints, fit[fit.any(axis=1)]])
        redundant = find_null_space(effects / np.abs(effects).max(axis=1, keepdims=True), 1e3 * _RANK_TOLERANCE)
        redundant = remove_noise(redundant, _RANK_TOLERANCE) / input_scales[:, None]
        effort = self._effort[:, self._input_indices]
        redundancy = np.zeros_like(hessian)
        if redundant.size:
            redundancy = matmul(redundant, pseudo_invert(matmul(effort, redundant)), effort)
        return InputResponse(response[:state_count], hessian * np.outer(input_scales, input_scales), redundancy)


def _estimate_static_response(system: Matrix) -> Matrix:
    """Return the magnitudes of the states and inputs (rows) that each input (column) causes. `system` is [A, B]."""
    # The perturbation prevents exact cancellations.
    a, b = np.hsplit(system * np.random.default_rng(0).uniform(0.99, 1.01, system.shape), [len(system)])
    decay_rates = np.abs(a.diagonal()[a.diagonal() != 0])
    frequency = _FREQUENCY_FRACTION * (np.median(decay_rates) if len(decay_rates) else 1)
    return np.vstack([np.abs(solve(frequency * np.eye(len(a)) - a, b)), np.eye(b.shape[1])])


def _find_drift_basis(rates: Matrix, fit: Matrix) -> Matrix:
    """Return columns that span the chains of integrators of `rates` on which `fit` does not depend."""
    state_count = len(rates)
    basis = np.zeros((state_count, 0))
    while True:
        # These states are not weighted, and move only along the basis so far.
        matrix = np.block([[rates, -basis], [fit, np.zeros((len(fit), basis.shape[1]))]])
        row_scales, column_scales = compute_equilibration(matrix)
        null_space = find_null_space(row_scales[:, None] * matrix * column_scales, _RANK_TOLERANCE)
        if null_space.shape[1] <= basis.shape[1]:
            return basis
        basis = column_scales[:state_count, None] * _reduce_columns(null_space[:state_count])


def _reduce_columns(basis: Matrix) -> Matrix:
    """Return the reduced column echelon form, by full pivoting: each column has a row in which it alone is nonzero."""
    result = basis.copy()
    for index in range(basis.shape[1]):
        row, offset = divmod(int(np.abs(result[:, index:]).argmax()), basis.shape[1] - index)
        result[:, [index, index + offset]] = result[:, [index + offset, index]]
        pivot_column = result[:, index] / result[row, index]
        result -= np.outer(pivot_column, result[row])
        result[:, index] = pivot_column
    return remove_noise(result, _RANK_TOLERANCE)


def _solve_by_priority(levels: Sequence[Matrix], right_sides: Sequence[Matrix], magnitudes: Matrix) -> Matrix:
    """Lexicographic least squares, whatever the units. The first level is a constraint, so its rows are rescaled."""
    row_scales, column_scales = _compute_scales(levels, magnitudes)
    solution = np.zeros((len(column_scales), right_sides[0].shape[1]))
    freedom = np.eye(len(column_scales))
    for index, (level, right_side) in enumerate(zip(levels, right_sides, strict=True)):
        scales = row_scales[: len(level), None] if index == 0 else 1.0
        scaled = scales * level * column_scales
        reachable = matmul(scaled, freedom)
        reachable[np.abs(reachable) < _RANK_TOLERANCE * np.abs(scaled).max(axis=1, keepdims=True, initial=0)] = 0
        if not reachable.any():
            continue
        residual = scales * right_side - matmul(scaled, solution)
        solution += matmul(freedom, pseudo_invert(reachable, _RANK_TOLERANCE), residual)
        freedom = matmul(freedom, find_null_space(reachable, _RANK_TOLERANCE))
    return column_scales[:, None] * remove_noise(solution, _RANK_TOLERANCE)


def _compute_scales(levels: Sequence[Matrix], magnitudes: Matrix) -> tuple[Matrix, Matrix]:
    """Return the scales of the stacked rows, and those of the unknowns.

    Each column of `magnitudes` has typical values of the unknowns. An entry whose term is small in its row for all of
    those, such as a weak backflow, has little influence on the scaling.
    """
    matrix = np.vstack(levels)
    terms = np.abs(matrix)[:, :, None] * magnitudes
    fractions = (terms / np.maximum(terms.max(axis=1, keepdims=True), np.finfo(float).tiny)).max(axis=2)
    row_scales, column_scales = compute_equilibration(matrix, fractions**2)

    # Only the cost relates the scales of subsystems that are not coupled.
    is_coupled = (matrix != 0).T @ (matrix != 0)
    cost_scales = (np.abs(np.vstack(levels[1:])) * column_scales).max(axis=0, initial=0)
    shifts = np.array([cost_scales[find_reachable(is_coupled, row)].max(initial=0) or 1 for row in is_coupled])
    column_scales /= shifts
    row_scales *= shifts[np.abs(matrix).argmax(axis=1)]
    return row_scales, column_scales
