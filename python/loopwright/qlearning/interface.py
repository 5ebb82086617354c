"""A policy's observations and actions, and the protocol of a training environment."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from loopwright.model import Model
from loopwright.model.rotations import Rotations
from loopwright.signals import Signal, get_names

MAX_ACTIONS = 32
MAX_EPISODE_STEPS = 10_000


@dataclass(frozen=True)
class Interface:
    """Every `dt` seconds a policy observes the `measurements` and `parameters`, and selects a row of `actions`."""

    dt: float
    measurements: tuple[Signal, ...]
    parameters: tuple[Signal, ...]
    inputs: tuple[Signal, ...]
    actions: tuple[tuple[float, ...], ...]
    rotations: Rotations

    @property
    def observed_names(self) -> list[str]:
        return get_names((*self.measurements, *self.parameters))

    def count_features(self, history_length: int) -> int:
        """Return the size of `history_length` observations with the one-hot actions between them."""
        return history_length * len(self.observed_names) + (history_length - 1) * len(self.actions)

    def format_summary(self) -> str:
        return f"{len(self.actions)} actions; observes {', '.join(self.observed_names)}"

    def create_model(self) -> Model:
        """Return a model with these signals and no dynamics, which is all that a Law needs."""
        return Model(
            name="policy",
            states={signal.name: signal.unit for signal in self.measurements},
            inputs={signal.name: signal.unit for signal in self.inputs},
            parameters={signal.name: (signal.nominal, signal.unit) for signal in self.parameters},
            nominal={signal.name: signal.nominal for signal in (*self.measurements, *self.inputs)},
            dynamics=lambda _: [0] * len(self.measurements),
            angles=self.rotations.angles,
            quaternions=self.rotations.quaternions,
        )


class StepResult(NamedTuple):
    """As in Gymnasium, a terminated episode has no future reward, and a truncated one has reached its time limit."""

    observations: np.ndarray
    rewards: np.ndarray
    is_terminated: np.ndarray
    is_truncated: np.ndarray


class VectorEnvironment(Protocol):
    """Independent instances of an environment. Each array has a row for each of the instances in `indices`."""

    def reset_episodes(self, indices: np.ndarray) -> np.ndarray:
        """Start new episodes, and return their first observations."""

    def apply_actions(self, indices: np.ndarray, actions: np.ndarray) -> StepResult:
        """Advance by one step."""


class EnvironmentFactory(Protocol):
    interface: Interface

    def create_instances(self, instance_count: int, seed: int) -> VectorEnvironment: ...
