"""The memory layout of a weight matrix for the kernels of firmware/numerics/nn/lw_nn.h."""

import math
from typing import NamedTuple

import numpy as np

# The strip widths whose sums fit the FPU's registers, for one vector at a time and for two. They equal the numbers of
# weight registers in the inline assembly of lw_nn.h.
MAX_STRIP_WIDTH = 10
MAX_PAIR_STRIP_WIDTH = 8


class PackedMatrix(NamedTuple):
    """`entries` holds strips of `strip_width` rows, each column by column. The last strip may be narrower."""

    strip_width: int
    entries: np.ndarray


def pack_matrix(matrix: np.ndarray, max_strip_width: int) -> PackedMatrix:
    """Split the rows into the fewest strips, of equal width as far as possible."""
    strip_count = math.ceil(len(matrix) / max_strip_width)
    strip_width = math.ceil(len(matrix) / strip_count)
    strips = [matrix[start : start + strip_width].T.ravel() for start in range(0, len(matrix), strip_width)]
    return PackedMatrix(strip_width, np.concatenate(strips))
