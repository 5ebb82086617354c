"""A discrete neural state-space model whose network gives the next state."""

from loopwright.identification.structures.neural import NeuralStructure
from loopwright.identification.task import Parameterisation

STRUCTURE = NeuralStructure(name="next_state", parameterisation=Parameterisation.NEXT_STATE)
