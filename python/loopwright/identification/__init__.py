"""System identification: models that are fitted to measured logs. JAX is imported only once training starts.

`structures` has one module for each kind of model, `equations` the parameterised equations that they share, and
`training` the optimisers and the model selection.
"""

from loopwright.identification.fitting import fit
from loopwright.identification.grey_box import GreyBox
from loopwright.identification.learned import LearnedModel, load_model
from loopwright.identification.task import Training

__all__ = ["GreyBox", "LearnedModel", "Training", "fit", "load_model"]
