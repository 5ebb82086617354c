"""A discrete neural state-space model whose network gives the change of the state."""

from loopwright.identification.structures.neural import NeuralStructure
from loopwright.identification.task import Parameterisation

STRUCTURE = NeuralStructure(name="difference", parameterisation=Parameterisation.DIFFERENCE)
