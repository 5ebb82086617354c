"""The validated arguments of `fit`."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Self

from loopwright.checks import validate_finite, validate_integer, validate_positive
from loopwright.errors import DataError, suggest_name
from loopwright.signals import Signal, get_names

MAX_HORIZON = 4096
LINEAR_STRUCTURE = "linear"
_GRADIENT_METHODS = ("backprop", "adjoint")


@dataclass(frozen=True, kw_only=True)
class Training:
    """Training options of `fit`. An option that is None is chosen from the log and the model's size.

    Small models train by Levenberg-Marquardt. Large and recurrent networks train by Adam first.

    Parameters
    ----------
    horizon : int, optional
        The length of the longest simulation whose error is minimised, in samples.
    huber : float or None
        The threshold of the Huber loss, in standard deviations of the error. None gives the squared error.
    restarts : int, optional
        The number of further trainings from other initial weights.
    steps : int, optional
        The number of Adam steps. Giving it makes any network train by Adam.
    batch : int
        The number of windows in each Adam step.
    learning_rate : float
        The peak learning rate of Adam.
    weight_decay : float
        The weight decay of AdamW, from 0 to 10.
    gradient : {"backprop", "adjoint"}
        "adjoint" gives the same gradient in far less memory, by recomputing the states from checkpoints.
    finish : bool
        Whether Levenberg-Marquardt continues after Adam, if there are at most 1,500 weights.
    pretrain : bool
        Whether a recurrent network is first trained as an autoencoder of the inputs.

    Examples
    --------
    >>> training = lw.Training(horizon=50, steps=2000)
    """

    horizon: int | None = None
    huber: float | None = 3.0
    restarts: int | None = None
    steps: int | None = None
    batch: int = 64
    learning_rate: float = 5e-3
    weight_decay: float = 0.0
    gradient: str = "backprop"
    finish: bool = True
    pretrain: bool = False

    def __post_init__(self) -> None:
        for name, minimum, maximum in (("horizon", 1, MAX_HORIZON), ("restarts", 0, 100), ("steps", 1, 10**7)):
            value = getattr(self, name)
            if value is not None:
                validate_integer(value, name, maximum, minimum=minimum, error=DataError)
        validate_integer(self.batch, "batch", 4096, error=DataError)
        validate_positive(self.learning_rate, "learning_rate", DataError)
        if self.huber is not None:
            validate_positive(self.huber, "huber", DataError)
        if not 0 <= validate_finite(self.weight_decay, "weight_decay", DataError) <= 10:
            raise DataError(f"weight_decay must be from 0 to 10, got {self.weight_decay!r}.")
        if self.gradient not in _GRADIENT_METHODS:
            raise DataError(f"There is no gradient {self.gradient!r}. {suggest_name(self.gradient, _GRADIENT_METHODS)}")


class Parameterisation(Enum):
    """What the trained part of the state equation gives."""

    DERIVATIVE = auto()
    NEXT_STATE = auto()
    DIFFERENCE = auto()


@dataclass(frozen=True, kw_only=True)
class Task:
    """A state-space model's first states are the `outputs`, then the `velocities` that are declared but not logged.

    `dt` is the step of the training data, an integer multiple of the log's `sample_time`. The inputs of that data are
    delayed by `delay` seconds.
    """

    inputs: tuple[Signal, ...]
    outputs: tuple[Signal, ...]
    velocities: tuple[Signal, ...]
    integrates: dict[str, str]
    sample_time: float
    dt: float
    structure_name: str
    parameterisation: Parameterisation
    hidden_states: int | None
    layers: tuple[int, ...] | None
    lags: int | None
    training: Training
    delay: float = 0.0

    def make_linear(self) -> Self:
        """Return the task of a continuous linear model of the same signals, of any order."""
        return replace(
            self,
            structure_name=LINEAR_STRUCTURE,
            parameterisation=Parameterisation.DERIVATIVE,
            hidden_states=None,
            layers=None,
        )

    @property
    def named_states(self) -> tuple[Signal, ...]:
        return (*self.outputs, *self.velocities)

    @property
    def velocity_indices(self) -> dict[int, int]:
        """The state index of each position's velocity, by the position's state index."""
        state_names = get_names(self.named_states)
        return {state_names.index(position): state_names.index(rate) for position, rate in self.integrates.items()}

    @property
    def non_kinematic_outputs(self) -> list[int]:
        """The indices of the outputs that are neither a position nor its velocity, and so need not be states."""
        kinematic_indices = {*self.velocity_indices, *self.velocity_indices.values()}
        return [index for index in range(len(self.outputs)) if index not in kinematic_indices]

    @property
    def pure_positions(self) -> list[int]:
        """The indices of the positions that are not themselves the velocity of another."""
        return [position for position in self.velocity_indices if position not in self.velocity_indices.values()]
