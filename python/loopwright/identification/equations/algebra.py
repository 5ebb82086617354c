"""The operations in which equations are written, so that one definition serves JAX in training and CasADi after it."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import casadi as ca
import jax
import jax.numpy as jnp
import numpy as np

from loopwright.identification.equations.to_jax import convert_to_jax
from loopwright.learn import dense
from loopwright.nn.layers import Layer
from loopwright.nn.network import Network


@lru_cache(maxsize=16)
def _compile_function(function: ca.Function) -> Callable[..., Any]:
    """Without the cache, each stage of an integrator would trace and differentiate the equations again."""
    return jax.jit(convert_to_jax(function))


class JaxAlgebra:
    """Operations on JAX vectors. The last column of an affine map's matrix is its bias."""

    clip_vector: Any = staticmethod(jnp.clip)

    @staticmethod
    def join_vectors(*vectors: Any) -> Any:
        return jnp.concatenate(vectors)

    @staticmethod
    def apply_matrix(matrix: Any, vector: Any) -> Any:
        return matrix @ vector

    @classmethod
    def apply_affine(cls, matrix: Any, vector: Any) -> Any:
        return cls.apply_matrix(matrix[:, :-1], vector) + matrix[:, -1]

    @staticmethod
    def apply_layer(matrix: Any, activation: str, vector: Any) -> Any:
        """Unlike `apply_affine`, this becomes a loop in the generated C."""
        return dense.apply_activation(activation, dense.apply_affine(matrix, vector))

    @staticmethod
    def apply_network(matrices: Sequence[Any], activation: str, vector: Any) -> Any:
        return dense.evaluate_network(matrices, activation, vector)

    @staticmethod
    def call_function(function: ca.Function, *arguments: Any) -> Any:
        return _compile_function(function)(*arguments)


class CasadiAlgebra(JaxAlgebra):
    """The same operations on CasADi columns, with numeric weights."""

    @staticmethod
    def clip_vector(vector: Any, lower_bounds: Any, upper_bounds: Any) -> Any:
        entries = []
        for entry, lower, upper in zip(vector.nonzeros(), lower_bounds, upper_bounds, strict=True):
            if lower > -np.inf:
                entry = ca.fmax(entry, lower)
            entries.append(ca.fmin(entry, upper) if upper < np.inf else entry)
        return ca.vertcat(*entries)

    @staticmethod
    def join_vectors(*vectors: Any) -> Any:
        return ca.vertcat(*vectors)

    @staticmethod
    def apply_matrix(matrix: Any, vector: Any) -> Any:
        return ca.densify(ca.sparsify(ca.DM(matrix)) @ vector)

    @staticmethod
    def apply_layer(matrix: Any, activation: str, vector: Any) -> Any:
        return Network([Layer(matrix[:, :-1], matrix[:, -1], activation)])(vector)

    @staticmethod
    def apply_network(matrices: Sequence[Any], activation: str, vector: Any) -> Any:
        """The call omits unused inputs and outputs that are always zero, so that Jacobians keep their sparsity."""
        matrices = [np.array(matrix) for matrix in matrices]
        result = ca.SX.zeros(len(matrices[-1]))
        input_indices = np.flatnonzero(matrices[0][:, :-1].any(axis=0)).tolist() or [0]
        output_indices = np.flatnonzero(matrices[-1].any(axis=1)).tolist()
        if output_indices:
            matrices[0] = matrices[0][:, [*input_indices, -1]]
            matrices[-1] = matrices[-1][output_indices]
            result[output_indices] = dense.convert_to_network(matrices, activation)(vector[input_indices])
        return result

    @staticmethod
    def call_function(function: ca.Function, *arguments: Any) -> Any:
        return function(*arguments)


Algebra = type[JaxAlgebra]
