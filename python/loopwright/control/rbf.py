"""A radial basis function (RBF) layer of Gaussians over an envelope, whose output weights adapt in the generated C."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from loopwright.checks import validate_integer
from loopwright.control.tunables.bounds import parse_bounds
from loopwright.errors import DesignError
from loopwright.nn.layers import Layer
from loopwright.nn.network import Network, create_gaussian_layer
from loopwright.numerics.linear_algebra import matmul

MAX_GAUSSIANS = 512
# LW_RBF_MAX_OUTPUTS is generated from this.
MAX_OUTPUTS = 12
_SINGLE_CENTRE_SPACING = 4.0


class Motion(NamedTuple):
    """The reference and the state of a loop, each with one entry for each axis. Together they are the vector z."""

    reference: ca.SX
    reference_rate: ca.SX
    reference_acceleration: ca.SX
    state: ca.SX
    rate: ca.SX


class WeightUpdate(NamedTuple):
    """The layer's input in this step, and `update` in the layout that lw_rbf.h reads."""

    features: ca.SX
    update: ca.SX


class RBF:
    """`envelope` has a (low, high) for every axis' position, then for every rate, then for every acceleration.

    The `centres` are Sobol points in that box, with the state on the reference, which is where a working loop stays.
    They are in coordinates that run from -1 to 1, as is the `width`: `overlap` times the mean distance from a centre
    to the nearest other. The Gaussians and one constant unit, `bias`, are scaled to a vector h of length 1, so the
    loop's gain is the same everywhere. With `is_compensated`, the weights are compensated sums, at twice the memory.
    """

    def __init__(
        self, envelope: ArrayLike, size: int, overlap: float = 0.6, bias: float = 0.5, is_compensated: bool = False
    ) -> None:
        from scipy.spatial import KDTree
        from scipy.stats.qmc import Sobol

        self._envelope = np.array(envelope, dtype=float)
        self._overlap = overlap
        self.size = validate_integer(size, "gaussians", MAX_GAUSSIANS)
        self.bias = bias
        self.is_compensated = is_compensated
        dimension = len(self._envelope)
        self.outputs = dimension // 3
        if self.outputs > MAX_OUTPUTS:
            raise DesignError(f"An adaptive law takes up to {MAX_OUTPUTS} axes, got {self.outputs}. Track fewer.")
        self.units = self.size + 1
        self.update_size = 2 * self.outputs + 1
        # The row of the envelope for each entry of z. The state and its rate use the rows of their references.
        envelope_rows = np.r_[:dimension, : 2 * self.outputs]
        low, high = self._envelope[envelope_rows].T
        self._midpoint = (high + low) / 2
        self._half_range = (high - low) / 2
        exponent = (self.size - 1).bit_length()
        points = Sobol(dimension, scramble=False).random_base2(exponent)[: self.size] + 0.5 ** (exponent + 1)
        self.centres = 2 * points[:, envelope_rows] - 1
        spacing = _SINGLE_CENTRE_SPACING
        if self.size > 1:
            distances, _ = KDTree(self.centres).query(self.centres, 2)
            spacing = distances[:, 1].mean()
        self.width = overlap * spacing
        # The centres span only three of z's five blocks. The distance from that subspace is a factor of every
        # Gaussian, which scaling h cancels, and equal widths need only one sum of squares: a third of the products.
        basis = np.eye(dimension)[envelope_rows]
        self._projection = basis / np.linalg.norm(basis, axis=0) / self.width
        layer = create_gaussian_layer(matmul(self.centres, self._projection), 1.0)
        self.layer = Network([Layer(layer.weight[:, : dimension + 1], layer.bias, "exp")])

    def with_compensation(self) -> "RBF":
        """Return the same layer with weights that accumulate changes below one ulp."""
        return RBF(self._envelope, self.size, self._overlap, self.bias, is_compensated=True)

    def create_update(self, motion: Motion, change: ca.SX, max_norms: ca.SX, decay: ca.SX) -> WeightUpdate:
        """W becomes (1 - decay) W + h change', and then each column's norm is limited to its entry of `max_norms`.

        Outside the envelope the input is clipped to it, so that the Gaussians do not vanish.
        """
        z = ca.fmin(ca.fmax((ca.vertcat(*motion) - self._midpoint) / self._half_range, -1), 1)
        projected = ca.sparsify(ca.DM(self._projection.T)) @ z
        return WeightUpdate(ca.vertcat(projected, ca.sumsqr(projected)), ca.vertcat(change, max_norms, decay))


def parse_envelope(
    envelope: Mapping[str, Any] | None, signal_names: Sequence[str], defaults: Mapping[str, tuple[float, float]]
) -> np.ndarray:
    """Return a row of (low, high) for each of `signal_names`."""
    bounds = parse_bounds(envelope, "envelope", signal_names)
    ranges = {**defaults, **{name: bound.widest_range for name, bound in bounds.items()}}
    for name in signal_names:
        low, high = ranges.get(name, (0.0, 0.0))
        if not 0 < high - low < np.inf:
            raise DesignError(f"envelope needs the range in which {name!r} will stay, as (low, high) with low < high.")
    return np.array([ranges[name] for name in signal_names])
