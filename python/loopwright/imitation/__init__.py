"""Imitation learning: a network replaces its teacher controller. JAX is imported only when training starts."""

from loopwright.imitation.dagger import imitate
from loopwright.imitation.student import Imitation, load_imitation

__all__ = ["Imitation", "imitate", "load_imitation"]
