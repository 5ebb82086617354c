"""Disturbance models: the autonomous dynamics of an unmeasured disturbance or of a sensor's error."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from loopwright.checks import validate_positive
from loopwright.errors import ModelError
from loopwright.numerics.linear_algebra import expm
from loopwright.signals import Signal


class Disturbance:
    """A linear system with no input, whose first state is the disturbance and whose second, if any, is its rate."""

    @property
    def matrix(self) -> NDArray[np.float64]:
        """The continuous-time state matrix."""
        raise NotImplementedError

    def compute_transition(self, dt: float) -> NDArray[np.float64]:
        """Return the state transition matrix over `dt` seconds."""
        return expm(self.matrix * dt)

    def declare_states(self, name: str, unit: str) -> list[Signal]:
        """Return the states of a disturbance with this `name` and `unit`."""
        return [Signal(name, unit), Signal(f"{name}_rate", f"{unit}/s" if unit else "")][: len(self.matrix)]


@dataclass(frozen=True)
class Constant(Disturbance):
    """A constant disturbance: a random walk, for steps and drift.

    Examples
    --------
    >>> model = lw.plants.dc_motor().with_disturbance("voltage", lw.Constant())
    """

    @property
    def matrix(self) -> NDArray[np.float64]:
        """The continuous-time state matrix."""
        return np.zeros((1, 1))


@dataclass(frozen=True)
class Ramp(Disturbance):
    """A disturbance that changes at a constant rate: an integrated random walk.

    Examples
    --------
    >>> model = lw.plants.dc_motor().with_disturbance("voltage", lw.Ramp())
    """

    @property
    def matrix(self) -> NDArray[np.float64]:
        """The continuous-time state matrix."""
        return np.eye(2, k=1)


@dataclass(frozen=True)
class Sine(Disturbance):
    """A sinusoidal disturbance of known frequency, with unknown amplitude and phase.

    Parameters
    ----------
    frequency : float
        In Hz.

    Examples
    --------
    >>> model = lw.plants.dc_motor().with_disturbance("voltage", lw.Sine(50))
    """

    frequency: float

    def __post_init__(self) -> None:
        validate_positive(self.frequency, "frequency", ModelError)

    @property
    def matrix(self) -> NDArray[np.float64]:
        """The continuous-time state matrix."""
        return np.array([[0, 1], [-((2 * math.pi * self.frequency) ** 2), 0]])


@dataclass(frozen=True)
class Decaying(Disturbance):
    """Coloured noise, such as a gust: a first-order Gauss-Markov process.

    Parameters
    ----------
    time_constant : float
        The correlation time in seconds.

    Examples
    --------
    >>> model = lw.plants.dc_motor().with_disturbance("voltage", lw.Decaying(2.0))
    """

    time_constant: float

    def __post_init__(self) -> None:
        validate_positive(self.time_constant, "time_constant", ModelError)

    @property
    def matrix(self) -> NDArray[np.float64]:
        """The continuous-time state matrix."""
        return np.array([[-1 / self.time_constant]])


def check_disturbance(kind: object) -> None:
    if not isinstance(kind, Disturbance):
        raise ModelError(f"Give lw.Constant(), lw.Ramp(), lw.Sine(frequency) or lw.Decaying(seconds), got {kind!r}.")
