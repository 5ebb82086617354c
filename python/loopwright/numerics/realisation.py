"""State-space matrices for a transfer function, in coordinates that keep its response when rounded to float32.

Each denominator becomes a cascade of first- and second-order lags of unit gain, fastest first. The poles are then
entries of the matrix, so integrators, dead times and the relative degree are exact. `balancing` replaces the cascades
where they duplicate a pole or are ill-conditioned.
"""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from loopwright.errors import ModelError
from loopwright.numerics.balancing import StateSpace, balance_if_needed, choose_frequencies
from loopwright.numerics.polynomials import Polynomial, Root, divide_by_root, expand_roots, extend_precision, find_roots
from loopwright.signals import Array

# A pole this much slower than the fastest is scaled as an integrator: it is often one, with a rounding error.
_MIN_RATE_RATIO = 1e-6
_SAME_POLE_TOLERANCE = 1e-3
# The relative error of coefficients that a library computed in float64, as by converting from state space.
_COEFFICIENT_ERROR = 1e-13
# Balancing may change the response as much as that error does, within these limits.
_MIN_TOLERANCE = 1e-6
_MAX_TOLERANCE = 0.02
# An entry below this fraction of its neighbours is the error of the root finder, as at a repeated or undamped pole.
_MAX_RESIDUE_FRACTION = 1e-16


class _Entry(NamedTuple):
    """The transfer function from one input to one output. Its denominator is monic."""

    numerator: Polynomial
    poles: tuple[Root, ...]


def realise_transfer_function(system: Any) -> StateSpace:
    """`system` is a TransferFunction of python-control or scipy.signal, or a ZerosPolesGain."""
    is_discrete = bool(system.dt)
    # The pole of an integrator. The matrices hold the poles' distances from it until the end.
    origin = Decimal(is_discrete)
    with extend_precision():
        entries = _read_entries(system, is_discrete)
        direct = np.zeros((len(entries), len(entries[0])))
        # The outputs with the same poles from the same input share states.
        groups: dict[tuple[int, tuple[Root, ...]], dict[int, Polynomial]] = defaultdict(dict)
        for row, column in np.ndindex(direct.shape):
            numerator, poles = entries[row][column]
            if any(numerator):
                groups[column, poles][row] = numerator
        pole_groups = [[complex(pole.real - origin, pole.imag) for pole in poles] for _, poles in groups]
        rates = [_compute_rate(pole, origin) for _, poles in groups for pole in poles]
        if not rates:
            raise ModelError("The system is a static gain, and a model needs at least one state. Give it a pole.")
        min_rate = _MIN_RATE_RATIO * max(rates)
        significant_rates = [rate for rate in rates if rate > min_rate] or [float(system.dt or 1)]
        cascades = []
        for (column, poles), numerators in groups.items():
            cascade = _Cascade(poles, origin, min_rate, min(significant_rates))
            cascades.append(cascade.connect(column, numerators, direct.shape))
    space = StateSpace(
        block_diag(*(cascade.a for cascade in cascades)),
        np.vstack([cascade.b for cascade in cascades]),
        np.hstack([cascade.c for cascade in cascades]),
        sum((cascade.d for cascade in cascades), direct),
    )
    if not all(np.isfinite(matrix).all() for matrix in space):
        raise ModelError("The system's gain is beyond the range of float64. Use other units.")
    points = choose_frequencies(min(significant_rates), max(significant_rates), len(space.a), is_discrete)
    coefficient_errors = np.max([_estimate_coefficient_error(poles, points, is_discrete) for poles in pole_groups], 0)
    tolerances = np.clip(coefficient_errors, _MIN_TOLERANCE, _MAX_TOLERANCE)
    space = balance_if_needed(space, points, tolerances, _has_common_pole(pole_groups, min_rate))
    return space._replace(a=space.a + is_discrete * np.eye(len(space.a)))


class _Cascade:
    """Lags in series. A pair of poles has two states, of which the second is its output."""

    def __init__(self, poles: Sequence[Root], origin: Decimal, min_rate: float, integrator_rate: float) -> None:
        self._poles = sorted(poles, key=lambda pole: -_compute_rate(pole, origin))
        rates = (_compute_rate(pole, origin) for pole in self._poles)
        self._rates = [Decimal(max(rate, min_rate) if rate else integrator_rate) for rate in rates]
        blocks = []
        for pole, rate in zip(self._poles, self._rates, strict=True):
            diagonal = pole.real - origin
            block = [[diagonal, -(pole.imag**2) / rate], [0, diagonal]] if pole.imag else [[diagonal]]
            blocks.append(_remove_residue(np.array(block, dtype=float), float(rate)))
        self._state_rates = [rate for rate, block in zip(self._rates, blocks, strict=True) for _ in block]
        self._matrix = block_diag(np.zeros((0, 0)), *blocks)
        for index, rate in enumerate(self._state_rates[1:]):
            self._matrix[index + 1, index] = rate

    def connect(self, column: int, numerators: dict[int, Polynomial], shape: tuple[int, ...]) -> StateSpace:
        """The system from input `column` to the rows of `numerators`, with its states in the unit of an output."""
        size = len(self._matrix)
        space = StateSpace(self._matrix, np.zeros((size, shape[1])), np.zeros((shape[0], size)), np.zeros(shape))
        for row, numerator in numerators.items():
            weights, space.d[row, column] = self._expand_numerator(numerator)
            space.c[row] = _remove_residue(np.array(weights), np.abs(weights).max(initial=0))
        if size:
            scale = space.c.flat[np.abs(space.c).argmax()] or 1.0
            space.b[0, column] = float(self._state_rates[0]) * scale
            space.c[:] /= scale
        return space

    def _expand_numerator(self, numerator: Polynomial) -> tuple[list[float], float]:
        """The weights of the states and of the input, by division with remainder from the last lag to the first."""
        gain = Decimal(1)
        for rate in self._state_rates:
            gain *= rate
        weights = []
        for pole, rate in zip(reversed(self._poles), reversed(self._rates), strict=True):
            numerator, remainder = divide_by_root(numerator, pole)
            if pole.imag:
                remainder = [remainder[1] + remainder[0] * pole.real, remainder[0] * rate]
            weights += [float(coefficient / gain) for coefficient in remainder]
            gain /= rate ** len(remainder)
        if any(numerator[:-1]):
            raise ModelError(
                "The system has no state-space form, because it has more zeros than poles. Add a fast pole for each."
            )
        return weights[::-1], float(numerator[-1]) if numerator else 0.0


def _remove_residue(values: Array, scale: float) -> Array:
    return np.where(np.abs(values) < _MAX_RESIDUE_FRACTION * scale, 0, values)


def _compute_rate(pole: Root, origin: Decimal) -> float:
    return float(((pole.real - origin) ** 2 + pole.imag**2).sqrt())


def _estimate_coefficient_error(poles: list[complex], points: Array, is_discrete: bool) -> Array:
    """The relative error that rounded coefficients give the response at `points`. `poles` are less the origin."""
    frequencies = points[:, 0] + 1j * points[:, 1]
    errors = np.full(len(points), _COEFFICIENT_ERROR)
    for pole in poles + [pole.conjugate() for pole in poles if pole.imag]:
        errors *= (np.abs(frequencies + is_discrete) + abs(pole + is_discrete)) / np.abs(frequencies - pole)
    return errors


def _has_common_pole(pole_groups: list[list[complex]], min_rate: float) -> bool:
    pairs = (pair for groups in combinations(pole_groups, 2) for pair in product(*groups))
    return any(abs(first - second) <= _SAME_POLE_TOLERANCE * abs(first) + min_rate for first, second in pairs)


def _read_entries(system: Any, is_discrete: bool) -> list[list[_Entry]]:
    """One row for each output."""
    if hasattr(system, "gain"):
        gain = _read_numbers(system.gain, "gain")[0]
        numerator = expand_roots(_read_roots(system.zeros, "zeros"), gain)
        return [[_Entry(numerator, _read_roots(system.poles, "poles"))]]
    if isinstance(system.den, np.ndarray) and system.den.dtype != object:
        rows = [[(numerator, system.den)] for numerator in np.atleast_2d(system.num)]
    else:
        rows = [list(zip(*row, strict=True)) for row in zip(system.num, system.den, strict=True)]
    return [[_read_entry(numerator, denominator, is_discrete) for numerator, denominator in row] for row in rows]


def _read_entry(numerator: Any, denominator: Any, is_discrete: bool) -> _Entry:
    coefficients = _read_numbers(np.trim_zeros(denominator, "f"), "denominator")
    normalised = [coefficient / coefficients[0] for coefficient in _read_numbers(numerator, "numerator")]
    return _Entry(normalised, tuple(find_roots(coefficients, is_discrete)))


def _read_numbers(values: Any, parameter_name: str) -> list[Decimal]:
    array = np.real_if_close(np.ravel(values))
    if np.iscomplexobj(array) or not array.size or not np.isfinite(array).all():
        raise ModelError(f"The system's {parameter_name} must be real and finite, got {values}.")
    return [Decimal(float(value)) for value in array]


def _read_roots(values: Any, parameter_name: str) -> tuple[Root, ...]:
    roots = np.asarray(values, dtype=complex)
    if roots.ndim != 1 or not np.isfinite(roots).all():
        raise ModelError(f"The system's {parameter_name} must be a list of finite numbers, got {values}.")
    # Filter design leaves rounding errors in the imaginary parts of real roots.
    roots = np.where(np.abs(roots.imag) <= 1e-12 * np.abs(roots.real), roots.real, roots)
    upper = roots[roots.imag > 0]
    conjugates = roots[roots.imag < 0].conj()
    if len(upper) != len(conjugates) or not all(np.isclose(conjugates, root, 1e-6, 0).any() for root in upper):
        raise ModelError(f"The system's complex {parameter_name} must be conjugate pairs, got {values}.")
    return tuple(Root(Decimal(root.real), Decimal(root.imag)) for root in roots[roots.imag >= 0].tolist())
