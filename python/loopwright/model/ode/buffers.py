"""Calls of CasADi functions on NumPy arrays in place. An ordinary call takes longer than a step of the solver."""

from collections.abc import Sequence

import casadi as ca
import numpy as np

from loopwright.signals import Array


class BoundFunction:
    """`evaluate()` reads the contiguous `arguments` and writes `results`, which are allocated if not given."""

    def __init__(
        self, function: ca.Function, arguments: Sequence[Array], results: Sequence[Array] | None = None
    ) -> None:
        if results is None:
            results = [np.zeros(function.nnz_out(index)) for index in range(function.n_out())]
        # CasADi keeps only the addresses.
        self.arguments = arguments
        self.results = results
        self._buffer, self.evaluate = function.buffer()
        for index, argument in enumerate(arguments):
            self._buffer.set_arg(index, argument.data)
        for index, result in enumerate(results):
            self._buffer.set_res(index, result.data)


def create_dense_function(name: str, arguments: Sequence[ca.SX], results: Sequence[ca.SX]) -> ca.Function:
    return ca.Function(name, list(arguments), [ca.densify(ca.SX(result)) for result in results])
