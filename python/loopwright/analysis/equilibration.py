"""Row and column scales that make a rank decision independent of the signals' units."""

import numpy as np

from loopwright.analysis.operating_point import Matrix
from loopwright.numerics.linear_algebra import matmul, solve

_RUIZ_PASSES = 30
# Removes the freedom of scaling all rows up and all columns down.
_REGULARISATION = 1e-9
# An entry with this weight sets only the scales that no other entry does.
MIN_WEIGHT = 1e-4


def compute_equilibration(matrix: Matrix, weights: Matrix | float = 1.0) -> tuple[Matrix, Matrix]:
    """Return (row scales, column scales) with which the largest entry of every row and column is about 1.

    Ruiz's iteration alone depends on the units that it starts from. Curtis and Reid's scaling, a least-squares fit of
    the nonzero entries' exponents, does not, and so is its start. `weights` are the entries' in that fit.
    """
    magnitudes = np.abs(matrix)
    pattern = (magnitudes > 0) * np.maximum(weights, MIN_WEIGHT)
    exponents = pattern * np.frexp(magnitudes)[1]
    normal_matrix = np.block([[np.diag(pattern.sum(axis=1)), pattern], [pattern.T, np.diag(pattern.sum(axis=0))]])
    normal_matrix += _REGULARISATION * np.eye(len(normal_matrix))
    shifts = solve(normal_matrix, -np.r_[exponents.sum(axis=1), exponents.sum(axis=0)])
    row_scales, column_scales = np.split(np.ldexp(1.0, np.round(shifts).astype(int)), [len(matrix)])
    for _ in range(_RUIZ_PASSES):
        scaled = magnitudes * row_scales[:, None] * column_scales
        row_scales = row_scales / _compute_root_maxima(scaled, axis=1)
        column_scales = column_scales / _compute_root_maxima(scaled, axis=0)
    return row_scales, column_scales


def compute_rank(matrix: np.ndarray, tolerance: float) -> int:
    """Return the number of singular values above `tolerance`, whatever the units of the rows and columns."""
    row_scales, column_scales = compute_equilibration(matrix)
    return int(np.linalg.matrix_rank(row_scales[:, None] * matrix * column_scales, tolerance))


def multiply_without_noise(left: Matrix, right: Matrix, tolerance: float) -> Matrix:
    """Return `left @ right`, with zero for each entry that is below `tolerance` times the sum of its terms' sizes."""
    product = matmul(left, right)
    return np.where(np.abs(product) > tolerance * matmul(np.abs(left), np.abs(right)), product, 0.0)


def remove_noise(vectors: Matrix, tolerance: float) -> Matrix:
    """Return `vectors` with zero for each entry that is below `tolerance` times the largest of its column."""
    return np.where(np.abs(vectors) > tolerance * np.abs(vectors).max(axis=0, initial=0), vectors, 0)


def _compute_root_maxima(matrix: Matrix, axis: int) -> Matrix:
    maxima = matrix.max(axis=axis, initial=0)
    return np.sqrt(np.where(maxima > 0, maxima, 1.0))
