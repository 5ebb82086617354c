"""Linear algebra that gives the same bits on every CPU, for the constants of generated C.

BLAS and LAPACK order and fuse their operations by CPU and thread count, so their results would change a design's hash.
These functions use only elementwise IEEE operations in a fixed order. A check whose result is only compared with a
threshold can use NumPy's.
"""

import math
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from loopwright.signals import Array

# Above this many multiplications, a product loops over its terms and skips their zeros.
_MAX_BROADCAST_SIZE = 50_000
_TAYLOR_ORDER = 14  # the remainder is below 1e-17 for a norm of 0.5
# No simple fraction or square root has this fractional part, so none lies on the boundary between two results.
_ROUNDING_THRESHOLD = 0.41379


def matmul(*factors: ArrayLike) -> Array:
    """The product `factors[0] @ factors[1] @ ...` of matrices. The first and the last may be vectors."""
    return reduce(_multiply_pair, (np.asarray(factor, dtype=float) for factor in factors))


def _multiply_pair(left: Array, right: Array) -> Array:
    if left.ndim == 1:
        return _multiply_pair(left[None], right)[0]
    if right.ndim == 1:
        return _multiply_pair(left, right[:, None])[:, 0]
    if left.shape[1] != len(right):
        raise ValueError(f"Cannot multiply matrices of shapes {left.shape} and {right.shape}.")
    if left.size * right.shape[1] <= _MAX_BROADCAST_SIZE:
        return np.multiply(left.T[:, :, None], right[:, None, :], order="C").sum(axis=0)
    product = np.zeros((len(left), right.shape[1]))
    for column, row in zip(left.T, right, strict=True):
        rows = _find_nonzero_span(column)
        columns = _find_nonzero_span(row)
        product[rows, columns] += column[rows, None] * row[columns]
    return product


def _find_nonzero_span(vector: Array) -> slice:
    indices = vector.nonzero()[0]
    return slice(indices[0], indices[-1] + 1) if len(indices) else slice(0)


def solve(matrix: Array, right_side: Array) -> Array:
    """The x with `matrix @ x = right_side`, by Gaussian elimination with partial pivoting."""
    size = len(matrix)
    rows = np.column_stack([matrix, right_side]).astype(float)
    for index in range(size):
        pivot = index + int(np.abs(rows[index:, index]).argmax())
        if rows[pivot, index] == 0:
            raise np.linalg.LinAlgError("Singular matrix")
        if pivot != index:
            rows[[index, pivot]] = rows[[pivot, index]]
        rows[index] /= rows[index, index]
        rows[index + 1 :] -= rows[index + 1 :, index, None] * rows[index]
    solution = rows[:, size:]
    for index in reversed(range(1, size)):
        solution[:index] -= rows[:index, index, None] * solution[index]
    return solution.reshape(np.shape(right_side))


def invert(matrix: Array) -> Array:
    return solve(matrix, np.eye(len(matrix)))


def factor_semidefinite(matrix: Array, tolerance: float = 1e-14) -> Array:
    """A square F with `F @ F.T = matrix`, by pivoted Cholesky. Pivots below `tolerance` times their diagonal are 0."""
    diagonal = np.diag(matrix)
    diagonal = np.where(diagonal > 0, diagonal, np.inf)
    remainder = np.array(matrix, dtype=float)
    factor = np.zeros_like(remainder)
    for index in range(len(matrix)):
        fractions = np.diag(remainder) / diagonal
        pivot = fractions.argmax()
        if not fractions[pivot] > tolerance:
            break
        factor[:, index] = remainder[:, pivot] / math.sqrt(remainder[pivot, pivot])
        remainder -= factor[:, index, None] * factor[:, index]
        remainder[pivot] = remainder[:, pivot] = 0
    return factor


def pseudo_invert(matrix: Array, tolerance: float = 1e-13) -> Array:
    """The Moore-Penrose inverse. Directions smaller than `tolerance` times the largest count as zero."""
    row_basis = _find_range_basis(matrix.T, tolerance)
    if row_basis.shape[1] == len(matrix) == matrix.shape[1]:
        return invert(matrix)
    reduced = matmul(matrix, row_basis)
    column_basis = _find_range_basis(reduced, 0)
    return matmul(row_basis, solve(matmul(column_basis.T, reduced), column_basis.T))


def find_null_space(matrix: Array, tolerance: float = 1e-13) -> Array:
    """Orthonormal columns that span the null space, with the `tolerance` of `pseudo_invert`."""
    row_basis = _find_range_basis(matrix.T, tolerance)
    size, rank = row_basis.shape
    return _find_range_basis(np.eye(size) - matmul(row_basis, row_basis.T), 0)[:, : size - rank]


def _find_range_basis(matrix: Array, tolerance: float) -> Array:
    """Orthonormal columns that span those of `matrix`, by Gram-Schmidt with pivoting and reorthogonalisation."""
    remainder = np.array(matrix, dtype=float, order="C")
    basis = np.zeros((len(matrix), min(matrix.shape)))
    threshold = tolerance * tolerance * np.square(remainder).sum(axis=0).max(initial=0)
    for rank in range(basis.shape[1]):
        squared_norms = np.square(remainder).sum(axis=0)
        pivot = squared_norms.argmax()
        if not squared_norms[pivot] > threshold:
            return basis[:, :rank]
        vector = remainder[:, pivot] - matmul(basis, matmul(remainder[:, pivot], basis))
        norm = math.sqrt(np.square(vector).sum())
        if norm == 0:
            return basis[:, :rank]
        basis[:, rank] = vector / norm
        remainder -= basis[:, rank, None] * matmul(basis[:, rank], remainder)
        remainder[:, pivot] = 0
    return basis


def expm(matrix: Array) -> Array:
    """The matrix exponential, by scaling and squaring a Taylor series."""
    squaring_count = max(0, math.frexp(np.abs(matrix).sum(axis=1).max(initial=0))[1] + 1)
    scaled = np.ldexp(matrix, -squaring_count)
    identity = np.eye(len(matrix))
    # Without the identity, a slow mode keeps its digits however far a fast one or a unit scales the matrix down.
    increment = np.zeros_like(identity)
    for order in range(_TAYLOR_ORDER, 0, -1):
        increment = matmul(scaled, identity + increment) / order
    for _ in range(squaring_count):
        increment = 2 * increment + matmul(increment, increment)
    return identity + increment


def round_significand(values: ArrayLike, bit_count: int) -> Array:
    """`values` with `bit_count` significant bits; 1 gives powers of two.

    This removes the CPU's influence from a scale that LAPACK computed, if its relative error is far below
    2**-bit_count. It cannot remove rounding noise around zero.
    """
    significand, exponent = np.frexp(np.abs(values))
    rounded = np.floor(np.ldexp(significand, bit_count) + (1 - _ROUNDING_THRESHOLD))
    return np.copysign(np.ldexp(rounded, exponent - bit_count), values)
