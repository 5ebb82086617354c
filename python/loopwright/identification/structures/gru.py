"""A recurrent network of gated recurrent units (GRU)."""

from typing import Any

import numpy as np

from loopwright.identification.equations.algebra import Algebra
from loopwright.identification.equations.base import Blocks, BlockShapes
from loopwright.identification.structures.rnn import RecurrentEquations, RecurrentStructure
from loopwright.signals import Array


class GruEquations(RecurrentEquations):
    """As Cho et al. define it: x[k+1] = x + update (tanh(cell [reset x, u]) - x)."""

    @property
    def block_shapes(self) -> BlockShapes:
        shapes = super().block_shapes
        row_count, column_count = shapes["cell"]
        return {"cell": shapes["cell"], "gates": (2 * row_count, column_count), "readout": shapes["readout"]}

    def evaluate_state_equation(self, algebra: Algebra, blocks: Blocks, x: Any, u: Any) -> Any:
        # The logistic function, in terms of the tanh that the firmware has.
        gates = (1 + algebra.apply_layer(blocks["gates"], "tanh", algebra.join_vectors(x, u))) / 2
        update = gates[: self.state_count]
        reset = gates[self.state_count :]
        return x + update * (super().evaluate_state_equation(algebra, blocks, reset * x, u) - x)

    def initialise_blocks(self, cell: Array, forgetting_rates: Array) -> Blocks:
        gates = np.zeros(self.block_shapes["gates"])
        gates[: self.state_count, -1] = np.arctanh(2 * forgetting_rates - 1)
        return {"cell": cell, "gates": gates}


STRUCTURE = RecurrentStructure(name="gru", equations_type=GruEquations)
