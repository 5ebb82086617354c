"""Runs episodes, and stores their transitions for experience replay."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from loopwright.errors import SimulationError
from loopwright.qlearning.interface import EnvironmentFactory

_MAX_TRANSITION_COUNT = 500_000
_MAX_MAGNITUDE = 1e15


class EpisodeRunner:
    """Instances of an environment, each with a row of `features`.

    The features are the observation and then, for each earlier one in the history from the latest back, the change
    that followed it and its one-hot action. The history is zero at the start of an episode.
    """

    def __init__(self, factory: EnvironmentFactory, history_length: int, instance_count: int, seed: int) -> None:
        interface = factory.interface
        self._instances = factory.create_instances(instance_count, seed)
        self._observation_size = len(interface.observed_names)
        self._one_hot_actions = np.eye(len(interface.actions))
        self.indices = np.arange(instance_count)
        self.features = np.zeros((instance_count, interface.count_features(history_length)))
        self.reset_episodes(self.indices)

    def reset_episodes(self, indices: np.ndarray) -> None:
        if len(indices):
            self.features[indices] = 0
            self.features[indices, : self._observation_size] = self._instances.reset_episodes(indices)

    def apply_actions(self, indices: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rewards, which episodes terminated, and which are done for any reason."""
        observations, rewards, is_terminated, is_truncated = self._instances.apply_actions(indices, actions)
        if not (np.abs(np.append(observations, rewards)) < _MAX_MAGNITUDE).all():
            raise SimulationError(
                "An observation or a reward is not finite, or the plant has diverged. Check the reward, and end "
                "episodes where the plant leaves its range."
            )
        changes = observations - self.features[indices, : self._observation_size]
        history = self.features[indices, self._observation_size :]
        features = np.concatenate([observations, changes, self._one_hot_actions[actions], history], axis=1)
        self.features[indices] = features[:, : self.features.shape[1]]
        return rewards, is_terminated, is_terminated | is_truncated

    def compute_mean_return(self, select_actions: Callable[[np.ndarray], np.ndarray]) -> float:
        """Run one new episode of each instance."""
        indices = self.indices
        total_reward = 0.0
        self.reset_episodes(indices)
        while len(indices):
            rewards, _, is_done = self.apply_actions(indices, select_actions(self.features)[indices])
            total_reward += rewards.sum()
            indices = indices[~is_done]
        return float(total_reward / len(self.indices))


class Transitions(NamedTuple):
    """Multi-step transitions. `rewards` are discounted sums, and `discounts` weight the value of `next_features`."""

    features: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_features: np.ndarray
    discounts: np.ndarray


class ReplayBuffer:
    """A ring buffer of a runner's latest steps. Each array has a row for each step and a column for each instance."""

    def __init__(self, runner: EpisodeRunner, transition_count: int) -> None:
        self._runner = runner
        self.step_count = 0
        instance_count, feature_count = runner.features.shape
        shape = (min(transition_count, _MAX_TRANSITION_COUNT) // instance_count + 1, instance_count)
        self.features = np.zeros((*shape, feature_count), dtype=np.float32)
        self.next_features = np.zeros_like(self.features)
        self.actions = np.zeros(shape, dtype=int)
        self.rewards = np.zeros(shape, dtype=np.float32)
        self._is_terminated = np.zeros(shape, dtype=bool)
        self._is_done = np.zeros(shape, dtype=bool)
        self._is_off_policy = np.zeros(shape, dtype=bool)

    def collect_steps(
        self, step_count: int, select_actions: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    ) -> None:
        """`select_actions` maps features to actions, and to a mask of those that differ from the greedy ones."""
        runner = self._runner
        for _ in range(step_count):
            row = self.step_count % len(self.actions)
            self.features[row] = runner.features
            self.actions[row], self._is_off_policy[row] = select_actions(runner.features)
            result = runner.apply_actions(runner.indices, self.actions[row])
            self.rewards[row], self._is_terminated[row], self._is_done[row] = result
            self.next_features[row] = runner.features
            runner.reset_episodes(np.flatnonzero(self._is_done[row]))
            self.step_count += 1

    def sample_transitions(
        self, shape: tuple[int, ...], max_steps: int, discount: float, random: np.random.Generator
    ) -> Transitions:
        """Each transition spans up to `max_steps`. It stops at the end of its episode or at an off-policy action."""
        capacity, instance_count = self.actions.shape
        oldest_step = max(0, self.step_count - capacity)
        first = random.integers(oldest_step, self.step_count - max_steps + 1, shape) % capacity
        column = random.integers(instance_count, size=shape)
        last = first
        rewards = self.rewards[first, column]
        discounts = np.full(shape, discount, dtype=np.float32)
        for _ in range(max_steps - 1):
            is_extended = ~self._is_done[last, column] & ~self._is_off_policy[(last + 1) % capacity, column]
            last = (last + is_extended) % capacity
            rewards = rewards + is_extended * discounts * self.rewards[last, column]
            discounts = np.where(is_extended, discounts * discount, discounts)
        discounts = discounts * ~self._is_terminated[last, column]
        return Transitions(
            self.features[first, column],
            self.actions[first, column],
            rewards,
            self.next_features[last, column],
            discounts,
        )
