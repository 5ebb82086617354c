"""The array libraries in which a layer is evaluated, so that each formula is written once."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import casadi as ca
import numpy as np
from scipy import special


class Backend(NamedTuple):
    """`library` is the module that has `tanh` and `exp`. The other fields are what the libraries name differently."""

    library: Any
    convert_constant: Callable[[Any], Any]
    erf: Callable[[Any], Any]
    sigmoid: Callable[[Any], Any]
    relu: Callable[[Any], Any]


NUMPY = Backend(np, np.asarray, special.erf, special.expit, lambda value: np.maximum(value, 0))
# Written with tanh, neither the sigmoid nor its derivatives can overflow.
CASADI = Backend(ca, ca.DM, ca.erf, lambda value: 0.5 + 0.5 * ca.tanh(0.5 * value), lambda value: ca.fmax(value, 0))


@cache
def load_jax_backend() -> Backend:
    """Import JAX, which takes a second and is needed only for training."""
    import jax

    return Backend(jax.numpy, np.asarray, jax.scipy.special.erf, jax.nn.sigmoid, jax.nn.relu)
