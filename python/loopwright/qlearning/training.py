"""Fitted Q-iteration: each round collects new steps, computes fixed targets from the current weights, and fits them."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from loopwright.learn import dense
from loopwright.learn.adam import TrainingResult, minimise_loss
from loopwright.nn.network import Network
from loopwright.qlearning.interface import EnvironmentFactory
from loopwright.qlearning.replay import EpisodeRunner, ReplayBuffer, Transitions

_INSTANCE_COUNT = 16
# Steps of each instance.
_RANDOM_STEP_COUNT = 128
_STEPS_PER_ROUND = 16
_MAX_RETURN_STEPS = 8
_BATCH_SIZE = 128
_BATCHES_PER_ROUND = 64
_DYNAMICS_BATCH_COUNT = 2000
_LEARNING_RATE = 3e-3
# Values must first propagate quickly, which a lagging target network and a wide action gap both slow down. Later those
# two prevent overestimation and noise from changing the greedy action. So each goes from its first value to its last
# with the square of the progress. The first is the fraction by which the target network moves in one round.
_TARGET_UPDATE_RATES = (1.0, 0.3)
_ACTION_GAP_WEIGHTS = (0.5, 0.9)
# The probability of exploration falls from 1 to its minimum over this fraction of the rounds.
_EXPLORATION_DECAY_FRACTION = 0.2
_MIN_EXPLORATION_PROBABILITY = 0.02
_MAX_ACTION_REPEATS = 30
_EVALUATION_COUNT = 25
# A feature's scale in standard deviations under random actions. A trained policy covers a wider range than those.
_FEATURE_SCALE_FACTOR = 3
# The network's output for an endless sequence of rewards of the RMS size.
_NOMINAL_VALUE = 10


class Trainer:
    """The network maps scaled features and a one-hot action to a value. Initial random steps determine the scales."""

    def __init__(
        self,
        factory: EnvironmentFactory,
        step_count: int,
        layers: Sequence[int],
        discount: float,
        history_length: int,
        seed: int,
    ) -> None:
        self._discount = discount
        self._random = np.random.default_rng(seed)
        training_seed, evaluation_seed = self._random.integers(2**62, size=2).tolist()
        create_runner = partial(EpisodeRunner, factory, history_length, _INSTANCE_COUNT)
        # Every evaluation runs the same episodes, so that returns differ by the policy and not by the initial states.
        self._create_evaluation_runner = partial(create_runner, evaluation_seed)
        self._buffer = ReplayBuffer(create_runner(training_seed), step_count)
        self._action_count = len(factory.interface.actions)
        self._observation_size = len(factory.interface.observed_names)
        self._round_count = math.floor((step_count / _INSTANCE_COUNT - _RANDOM_STEP_COUNT) / _STEPS_PER_ROUND)
        self._random_actions = np.zeros(_INSTANCE_COUNT, dtype=int)
        self._remaining_repeats = np.zeros(_INSTANCE_COUNT, dtype=int)
        self._buffer.collect_steps(_RANDOM_STEP_COUNT, partial(self._select_exploring_actions, probability=1))

        features = np.concatenate(self._buffer.next_features[:_RANDOM_STEP_COUNT])
        rms_reward = np.sqrt(np.mean(self._buffer.rewards[:_RANDOM_STEP_COUNT] ** 2))
        self._feature_mean = features.mean(axis=0)
        self._feature_scale = _FEATURE_SCALE_FACTOR * _replace_zero_scale(features.std(axis=0))
        self._value_scale = float(_replace_zero_scale(rms_reward)) / (1 - discount) / _NOMINAL_VALUE
        sizes = [features.shape[1] + self._action_count, *layers, 1]
        matrices = dense.initialise_matrices(sizes, "relu", self._random)
        self._weights: list[Any] = [matrix.astype(np.float32) for matrix in matrices]
        for matrix in self._weights:
            matrix[:, -1] = 0
        self._weights[-1] *= 0
        self.curve: list[tuple[int, float]] = []

    def pretrain_dynamics(self) -> float:
        """Fit the hidden layers, with a temporary output layer, to the change of the observation.

        Return the RMS error on held-out steps, as a fraction of the change's standard deviation.
        """
        buffer = self._buffer
        features = np.concatenate(buffer.features[: buffer.step_count])
        actions = buffer.actions[: buffer.step_count].ravel()
        changes = (np.concatenate(buffer.next_features[: buffer.step_count]) - features)[:, : self._observation_size]
        changes = (changes - changes.mean(axis=0)) / _replace_zero_scale(changes.std(axis=0))
        training_count = len(features) * 9 // 10
        # A separate generator, so that Q-learning draws the same numbers with and without pre-training.
        random = self._random.spawn(1)[0]

        def compute_loss(weights: Any, batch: Any) -> jax.Array:
            return jnp.mean((self._evaluate_network(weights, *batch[:2]) - batch[2]) ** 2)

        def select_rows(rows: Any) -> Any:
            return features[rows], actions[rows], changes[rows]

        *hidden, output = self._weights
        outcome = minimise_loss(
            compute_loss,
            [*hidden, output.repeat(self._observation_size, axis=0)],
            lambda batch_count: select_rows(random.integers(training_count, size=(batch_count, _BATCH_SIZE))),
            lambda weights: float(jax.jit(compute_loss)(weights, select_rows(slice(training_count, None)))),
            step_count=_DYNAMICS_BATCH_COUNT,
            learning_rate=_LEARNING_RATE,
        )
        if outcome.interrupt:
            raise outcome.interrupt
        self._weights = [*jax.device_get(outcome.weights[:-1]), output]
        return math.sqrt(outcome.error)

    def train_values(self, report_steps: Callable[[int], None]) -> TrainingResult:
        """Return the weights with the highest mean return in an evaluation, and of equal ones the latest."""
        round_index = 0
        target_weights = self._weights
        compute_targets = jax.jit(self._compute_targets)
        evaluation_rounds = set(np.linspace(0, self._round_count, _EVALUATION_COUNT + 1).round().astype(int))

        def interpolate_schedule(ends: tuple[float, float]) -> float:
            return ends[0] + (ends[1] - ends[0]) * (round_index / self._round_count) ** 2

        def draw_batches(batch_count: int) -> Any:
            decay = round_index / (_EXPLORATION_DECAY_FRACTION * self._round_count)
            probability = max(_MIN_EXPLORATION_PROBABILITY, 1 - decay)
            self._buffer.collect_steps(
                _STEPS_PER_ROUND, partial(self._select_exploring_actions, probability=probability)
            )
            shape = (batch_count, _BATCH_SIZE)
            transitions = self._buffer.sample_transitions(shape, _MAX_RETURN_STEPS, self._discount, self._random)
            gap_weight = interpolate_schedule(_ACTION_GAP_WEIGHTS)
            targets = compute_targets(self._weights, target_weights, gap_weight, transitions)
            return transitions.features, transitions.actions, targets

        def finish_round(weights: Any) -> float:
            """Return the negative mean return, or infinity in a round without an evaluation."""
            nonlocal round_index, target_weights
            self._weights = jax.device_get(weights)
            round_index += 1
            update_rate = interpolate_schedule(_TARGET_UPDATE_RATES)
            target_weights = optax.incremental_update(self._weights, target_weights, update_rate)
            step_count = self._buffer.step_count * _INSTANCE_COUNT
            report_steps(step_count)
            if round_index not in evaluation_rounds:
                return math.inf
            mean_return = self._create_evaluation_runner().compute_mean_return(self._select_greedy_actions)
            self.curve.append((step_count, mean_return))
            tie_breaker = 1e-12 * round_index * abs(mean_return)
            return -mean_return - tie_breaker

        def compute_loss(weights: Any, batch: Any) -> jax.Array:
            features, actions, targets = batch
            return optax.huber_loss(self._evaluate_network(weights, features, actions)[..., 0], targets).mean()

        return minimise_loss(
            compute_loss,
            self._weights,
            draw_batches,
            finish_round,
            step_count=self._round_count * _BATCHES_PER_ROUND,
            learning_rate=_LEARNING_RATE,
            round_count=self._round_count,
        )

    def create_network(self, weights: Any) -> Network:
        """Return the network from unscaled features and a one-hot action to the value, in units of reward."""
        input_mean = np.r_[self._feature_mean, np.zeros(self._action_count)]
        input_scale = np.r_[self._feature_scale, np.ones(self._action_count)]
        return dense.convert_to_network(
            dense.fold_normalisation(weights, (input_mean, input_scale), (0, self._value_scale)), "relu"
        )

    def _evaluate_network(self, weights: Any, features: Any, actions: Any) -> Any:
        one_hot_actions = jax.nn.one_hot(actions, self._action_count)
        scaled_features = (features - self._feature_mean) / self._feature_scale
        return dense.evaluate_network(weights, "relu", jnp.concatenate([scaled_features, one_hot_actions], axis=-1))

    def _compute_values(self, weights: Any, features: Any) -> Any:
        """Return every action's value. It also takes NumPy arrays, since a JAX call costs more than one step."""
        first = weights[0]
        size = features.shape[-1]
        common_term = (features - self._feature_mean) / self._feature_scale @ first[:, :size].T + first[:, -1]
        value = common_term[..., None, :] + first[:, size:-1].T
        for matrix in weights[1:]:
            value = dense.apply_affine(matrix, value * (value > 0))
        return value[..., 0]

    def _compute_targets(self, weights: Any, target_weights: Any, gap_weight: Any, transitions: Transitions) -> Any:
        """Advantage learning: at a high control rate one action changes the value little, so its gap is widened."""
        values = self._compute_values(weights, transitions.features)
        action_gaps = values.max(axis=-1) - jnp.take_along_axis(values, transitions.actions[..., None], axis=-1)[..., 0]
        # Double Q-learning. If one network both selected and valued the action, its noise would add up to
        # overestimated values, and the policy would get worse the longer it trained.
        next_actions = self._compute_values(weights, transitions.next_features).argmax(axis=-1, keepdims=True)
        target_values = self._compute_values(target_weights, transitions.next_features)
        next_values = jnp.take_along_axis(target_values, next_actions, axis=-1)[..., 0]
        returns = transitions.rewards / self._value_scale + transitions.discounts * next_values
        return returns - gap_weight * action_gaps

    def _select_greedy_actions(self, features: np.ndarray) -> np.ndarray:
        return self._compute_values(self._weights, features.astype(np.float32)).argmax(axis=-1)

    def _select_exploring_actions(self, features: np.ndarray, probability: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the actions, and a mask of those that differ from the greedy ones.

        A random action is repeated a Zipf-distributed number of times, since a plant filters out fast changes.
        """
        random = self._random
        is_free = self._remaining_repeats <= 0
        is_new = is_free & (random.random(_INSTANCE_COUNT) < probability)
        new_actions = random.integers(self._action_count, size=_INSTANCE_COUNT)
        new_repeats = np.minimum(random.zipf(2, _INSTANCE_COUNT), _MAX_ACTION_REPEATS)
        self._random_actions = np.where(is_new, new_actions, self._random_actions)
        self._remaining_repeats = np.where(is_new, new_repeats, self._remaining_repeats) - 1
        greedy_actions = self._select_greedy_actions(features) if probability < 1 else -1
        actions = np.where(is_free & ~is_new, greedy_actions, self._random_actions)
        return actions, actions != greedy_actions


def _replace_zero_scale(scale: np.ndarray) -> np.ndarray:
    return np.where(scale > 1e-12, scale, 1)
