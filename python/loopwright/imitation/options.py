"""The architecture and the training hyperparameters of an imitating network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from loopwright.checks import validate_finite, validate_integer, validate_positive, validate_seed
from loopwright.errors import DesignError, suggest_name
from loopwright.nn.layers.activations import ACTIVATIONS

MAX_LAYERS = 10
MAX_UNITS = 1000
MAX_EPOCHS = 1_000_000
BATCH_SIZE = 128
_DEFAULT_BATCH_COUNT = 20_000
_MAX_BATCH_COUNT = 10**7
_ACTIVATION_NAMES = tuple(name for name, activation in ACTIVATIONS.items() if activation.is_lipschitz)
_CHOICES = {"activation": _ACTIVATION_NAMES, "pretrain": ("rbm", "autoencoder", None)}


@dataclass(frozen=True)
class TrainingOptions:
    """The arguments of `imitate` with the same names, validated."""

    layers: Sequence[int]
    activation: str
    pretrain: str | None
    dropout: float
    epochs: int | None
    learning_rate: float
    seed: int

    def __post_init__(self) -> None:
        if not isinstance(self.layers, list | tuple) or len(self.layers) > MAX_LAYERS:
            raise DesignError(
                f"layers must list up to {MAX_LAYERS} hidden layer sizes, such as (50, 50), got {self.layers!r:.80}."
            )
        for size in self.layers:
            validate_integer(size, "Each size in layers", MAX_UNITS)
        for parameter_name, choices in _CHOICES.items():
            value = getattr(self, parameter_name)
            if value not in choices:
                raise DesignError(f"There is no {parameter_name} {value!r}. {suggest_name(value, map(str, choices))}")
        if not 0 <= validate_finite(self.dropout, "dropout", DesignError) < 1:
            raise DesignError(f"dropout must be a fraction from 0 to below 1, got {self.dropout!r}.")
        if self.epochs is not None:
            validate_integer(self.epochs, "epochs", MAX_EPOCHS)
        validate_positive(self.learning_rate, "learning_rate", DesignError)
        validate_seed(self.seed)

    def count_batches(self, example_count: int) -> int:
        """Return the number of batches in one training on `example_count` examples."""
        batch_count = math.ceil(self.epochs * example_count / BATCH_SIZE) if self.epochs else _DEFAULT_BATCH_COUNT
        if batch_count > _MAX_BATCH_COUNT:
            raise DesignError(
                f"epochs={self.epochs:,} over {example_count:,} examples needs {batch_count:,} batches, and the limit "
                f"is {_MAX_BATCH_COUNT:,}. Reduce epochs."
            )
        return batch_count
