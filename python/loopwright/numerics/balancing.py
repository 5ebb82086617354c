"""Frequency-weighted balanced realisations, for stable, integrating and unstable systems alike.

The Gramians are sums over frequencies, weighted by the inverse gain so that a fast mode counts as much as a slow one.
All arithmetic is that of `linear_algebra`, so the result is the same on every CPU. Complex values are pairs of real
arrays, because NumPy fuses complex products on some CPUs.
"""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from loopwright.numerics.linear_algebra import matmul, solve
from loopwright.signals import Array

# The frequencies reach this many octaves beyond the poles.
_MARGIN_OCTAVES = 4
_MAX_POINTS_PER_OCTAVE = 8
# The real part of each frequency over its imaginary part, which keeps it away from undamped poles and zeros.
_DAMPING = 0.0625
# A gain below this fraction of the peak counts as that fraction.
_MIN_GAIN_RATIO = 1e-6
# How many times a realisation may amplify the relative rounding error of its entries before balancing is tried.
_MAX_SENSITIVITY = 100.0
# The fractions of the largest Hankel singular value below which states are dropped, in the order that they are tried.
_TRUNCATION_RATIOS = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8, 1e-10, 1e-12)
_MAX_SWEEPS = 40


class StateSpace(NamedTuple):
    a: Array
    b: Array
    c: Array
    d: Array


class _Response:
    """`states` is (sI - a)^-1 b, `costates` is (sI - a')^-1 c', and `gains` is the transfer function.

    The axes of each are the real and imaginary part, the frequency, and those of the matrix.
    """

    def __init__(self, space: StateSpace, points: Array) -> None:
        self.space = space
        self.states = _apply_resolvent(space.a, space.b, points)
        self.costates = _apply_resolvent(space.a.T, space.c.T, points)
        self.gains = np.array([[matmul(space.c, matrix) for matrix in part] for part in self.states])
        self.gains[0] += space.d

    def compute_sensitivity(self, reference_gains: Array) -> float:
        """The largest relative change of a gain for a relative change of 1 in every entry of the matrices."""
        a, b, c, _ = (np.abs(matrix) for matrix in self.space)
        changes = [
            matmul(costates.T, matmul(a, states) + b) + matmul(c, states)
            for states, costates in zip(_compute_magnitude(self.states), _compute_magnitude(self.costates), strict=True)
        ]
        return float((changes / reference_gains).max())


def balance_if_needed(space: StateSpace, points: Array, tolerances: Array, may_be_redundant: bool) -> StateSpace:
    """A balanced realisation if that is better conditioned or, with `may_be_redundant`, has fewer states.

    Its relative error is within `tolerances` at the `points` of `choose_frequencies`.
    """
    size = len(space.a)
    response = _Response(space, points)
    magnitudes = _compute_magnitude(response.gains)
    output_scales = _replace_zeros(magnitudes.max(axis=(0, 2)))
    input_scales = _replace_zeros((magnitudes / output_scales[:, None]).max(axis=(0, 1)))
    scales = np.outer(output_scales, input_scales)
    scaled = np.maximum(magnitudes / scales, _MIN_GAIN_RATIO)
    reference_gains = scales * np.sqrt(scaled.max(axis=1, keepdims=True) * scaled.max(axis=2, keepdims=True))
    sensitivity = response.compute_sensitivity(reference_gains)
    if sensitivity <= _MAX_SENSITIVITY and not may_be_redundant:
        return space

    weights = np.sqrt(_compute_magnitude(points.T) / scaled.max(axis=(1, 2)))[:, None, None]
    controllability = _compress_factor(weights * response.states / input_scales)
    observability = _compress_factor(weights * response.costates / output_scales)
    left, singular_values, right = _decompose_singular_values(matmul(observability.T, controllability))
    ratios = _TRUNCATION_RATIOS if may_be_redundant else (0.0,)
    for order in sorted({int((singular_values > ratio * singular_values[0]).sum()) for ratio in ratios}):
        roots = np.sqrt(singular_values[:order])
        expansion = matmul(controllability, right[:, :order]) / roots
        projection = matmul(observability, left[:, :order]).T
        projection = solve(matmul(projection, expansion), projection)
        balanced = _Response(_transform(space, projection, expansion), points)
        errors = (_compute_magnitude(balanced.gains - response.gains) / reference_gains).max(axis=(1, 2))
        if not (errors <= tolerances).all():
            continue
        is_smaller = may_be_redundant and order < size
        if is_smaller or (order == size and 2 * balanced.compute_sensitivity(reference_gains) < sensitivity):
            return balanced.space
    return space


def _transform(space: StateSpace, projection: Array, expansion: Array) -> StateSpace:
    """The new states are `projection` times the old ones, scaled to the unit of an output."""
    outputs = matmul(space.c, expansion)
    scale = np.abs(outputs).max()
    dynamics = matmul(projection, space.a, expansion)
    return StateSpace(dynamics, matmul(projection, space.b) * scale, outputs / scale, space.d)


def choose_frequencies(min_rate: float, max_rate: float, state_count: int, is_discrete: bool) -> Array:
    """The real and imaginary parts of values of s, or of z - 1, around the slowest to the fastest pole."""
    exponents = np.arange(math.frexp(min_rate)[1] - _MARGIN_OCTAVES, math.frexp(max_rate)[1] + _MARGIN_OCTAVES)
    count = min(max(2, state_count // 2), _MAX_POINTS_PER_OCTAVE)
    imag = np.ldexp(0.51 + np.arange(count) / count / 2, exponents[:, None]).ravel()
    real = _DAMPING * imag
    if is_discrete:
        divisor = np.square(1 - real / 2) + np.square(imag / 2)
        return np.column_stack([(real - (real * real + imag * imag) / 2) / divisor, imag / divisor])
    return np.column_stack([real, imag])


def _apply_resolvent(matrix: Array, columns: Array, points: Array) -> Array:
    identity = np.eye(len(matrix))
    right_side = np.vstack([columns, np.zeros_like(columns)])
    solutions = []
    for real, imag in points:
        shifted = real * identity - matrix
        embedding = np.block([[shifted, -imag * identity], [imag * identity, shifted]])
        solutions.append(np.vsplit(solve(embedding, right_side), 2))
    return np.array(solutions).swapaxes(0, 1)


def _compute_magnitude(parts: Array) -> Array:
    return np.sqrt(np.square(parts[0]) + np.square(parts[1]))


def _replace_zeros(scales: Array) -> Array:
    return np.where(scales > 0, scales, 1.0)


def _compress_factor(samples: Array) -> Array:
    """A square F for which F F' is the sum of X X' over the matrices X in `samples`."""
    rows = np.moveaxis(samples, 2, -1).reshape(-1, samples.shape[2])
    _, singular_values, right = _decompose_singular_values(rows)
    return right * singular_values


def _decompose_singular_values(matrix: Array) -> tuple[Array, Array, Array]:
    """U, the descending s and V of `matrix` = U diag(s) V', by one-sided Jacobi rotations."""
    row_count, size = matrix.shape
    columns = np.ascontiguousarray(np.hstack([matrix.T, np.eye(size)]))
    for _ in range(_MAX_SWEEPS):
        is_converged = True
        for pair in combinations(columns, 2):
            is_converged &= not _rotate_columns(*pair, row_count)
        if is_converged:
            break
    norms = np.sqrt(np.square(columns[:, :row_count]).sum(axis=1))
    order = np.argsort(-norms, kind="stable")
    columns = columns[order].T
    return columns[:row_count] / _replace_zeros(norms[order]), norms[order], columns[row_count:]


def _rotate_columns(first: Array, second: Array, row_count: int) -> bool:
    """Makes the first `row_count` entries of two vectors orthogonal, in place. Returns whether they changed."""
    first_square = float(np.square(first[:row_count]).sum())
    second_square = float(np.square(second[:row_count]).sum())
    inner_product = float((first[:row_count] * second[:row_count]).sum())
    if abs(inner_product) <= 1e-15 * math.sqrt(first_square) * math.sqrt(second_square):
        return False
    ratio = (second_square - first_square) / (2 * inner_product)
    tangent = math.copysign(1, ratio) / (abs(ratio) + math.sqrt(1 + ratio * ratio))
    cosine = 1 / math.sqrt(1 + tangent * tangent)
    rotated = cosine * (first - tangent * second)
    second[:] = cosine * (second + tangent * first)
    first[:] = rotated
    return tangent != 0
