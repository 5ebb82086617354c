"""The interface between `fit` and each kind of model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from loopwright.identification.task import Parameterisation, Task

if TYPE_CHECKING:
    # These import JAX.
    from loopwright.identification.training.search import Search
    from loopwright.identification.training.trainer import ScoredCandidate


@dataclass(frozen=True, kw_only=True)
class Structure(ABC):
    """A kind of model, with the settings of its search as fields."""

    name: str
    # Which of integrates, hidden_states, width, layers, lags, pretrain and steps apply. `fit` rejects the others.
    options: tuple[str, ...]
    parameterisation: Parameterisation = Parameterisation.DERIVATIVE
    hidden_state_range: tuple[int, int] = (0, 12)
    # With this many outputs, Levenberg-Marquardt on long windows would be slow and use little of the log.
    large_output_count: int = 8
    large_model_horizon: int = 32

    @abstractmethod
    def train_model(self, search: Search) -> ScoredCandidate:
        """Train this structure's candidates for `search.task`, and return the best."""

    @property
    def description(self) -> str:
        return f"the structure {self.name!r}"

    @property
    def has_fixed_step(self) -> bool:
        """Whether the model depends on the step of the training data, which then must not be decimated."""
        return self.parameterisation is not Parameterisation.DERIVATIVE

    def apply_defaults(self, task: Task, min_experiment_length: int) -> Task:
        """Return `task` with the defaults that depend on the size of the data."""
        if len(task.outputs) < self.large_output_count or task.training.horizon:
            return task
        horizon = min(self.large_model_horizon, min_experiment_length // 2)
        return replace(task, training=replace(task.training, horizon=horizon))
