"""Validates the arguments of `q_learn`, and runs the training."""

import math
from collections.abc import Sequence
from typing import Any

from threadpoolctl import threadpool_limits

from loopwright.checks import validate_finite, validate_integer, validate_seed
from loopwright.errors import DesignError
from loopwright.estimation.camera import Camera
from loopwright.interrupts import raise_with_result
from loopwright.progress import Progress, suppress_progress
from loopwright.qlearning.camera_environment import CameraEnvironment, Renderer
from loopwright.qlearning.environment import Environment
from loopwright.qlearning.gym import Gym
from loopwright.qlearning.interface import EnvironmentFactory
from loopwright.qlearning.metrics import TrainingMetrics
from loopwright.qlearning.policy import QPolicy

MIN_STEPS = 5000
MAX_STEPS = 10**8
MAX_LAYERS = 8
MAX_WIDTH = 512
MAX_HISTORY = 16
MAX_FEATURES = 256


def q_learn(
    environment: Any,
    *,
    steps: int = 100_000,
    pretrain: bool = True,
    layers: Sequence[int] = (64, 64),
    discount: float = 0.99,
    history: int = 1,
    camera: Camera | None = None,
    picture: Renderer | None = None,
    seed: int = 0,
    progress: bool = True,
) -> QPolicy:
    """Train a controller with discrete actions by deep Q-learning (double Q-learning with experience replay).

    Ctrl-C raises KeyboardInterrupt, whose `result` is the best policy so far if there is one.

    Parameters
    ----------
    environment : Environment, Gym, gymnasium.Env or str
        The task. A string names a Gymnasium environment.
    steps : int
        The number of environment steps, at least 5,000.
    pretrain : bool
        First train the hidden layers to predict the change of the observation.
    layers : list of int
        The sizes of the hidden ReLU layers.
    discount : float
        The discount factor per step, from 0 to below 1.
    history : int
        The number of observations that the policy takes, with the actions between them.
    camera : Camera, optional
        If specified, the policy observes only the camera's signals.
    picture : callable, optional
        The renderer for `camera`: ``picture(v, random)`` returns an image of the environment's observed signals `v`.
    seed : int
        The seed of the weights, the episodes and the exploration.
    progress : bool
        Show progress on standard error.

    Returns
    -------
    QPolicy
        The policy with the highest mean return in the evaluations during training.

    Examples
    --------
    >>> policy = lw.q_learn("CartPole-v1", steps=5000)  # doctest: +SKIP
    >>> policy.dt  # doctest: +SKIP
    0.02
    """
    factory: EnvironmentFactory = environment if isinstance(environment, Environment | Gym) else Gym(environment)
    if camera is not None or picture is not None:
        factory = CameraEnvironment(factory, camera, picture)
    step_count = validate_integer(steps, "steps", MAX_STEPS)
    if step_count < MIN_STEPS:
        raise DesignError(f"steps must be at least {MIN_STEPS:,}, got {steps:,}.")
    if not (isinstance(layers, Sequence) and 1 <= len(layers) <= MAX_LAYERS):
        raise DesignError(f"layers must list 1 to {MAX_LAYERS} sizes, such as (64, 64), got {layers!r}.")
    widths = [validate_integer(width, "Each of layers", MAX_WIDTH) for width in layers]
    history_length = validate_integer(history, "history", MAX_HISTORY)
    feature_count = factory.interface.count_features(history_length)
    if feature_count > MAX_FEATURES:
        raise DesignError(
            f"The policy would have {feature_count:,} features, and the limit is {MAX_FEATURES}. Reduce history or the "
            "number of observed signals."
        )
    if not 0 <= validate_finite(discount, "discount", DesignError) < 1:
        raise DesignError(f"discount must be from 0 to below 1, such as 0.99, got {discount!r}.")
    seed = validate_seed(seed)

    from loopwright.qlearning.training import Trainer

    # The matrix products are small, and on a busy computer BLAS threads make them ten times slower.
    with threadpool_limits(1), suppress_progress(not progress):
        trainer = Trainer(factory, step_count, widths, float(discount), history_length, seed)
        dynamics_error = trainer.pretrain_dynamics() if pretrain else None
        with Progress("Q-learning", step_count) as display:
            outcome = trainer.train_values(display.show)
    if outcome.interrupt and math.isinf(outcome.error):
        raise outcome.interrupt
    metrics = TrainingMetrics(tuple(trainer.curve), dynamics_error, outcome.interrupt is not None)
    # A policy that was trained on a camera's signals must receive them unchanged, with no angle wrapped by the model.
    model = factory.model if isinstance(factory, Environment) else None
    policy = QPolicy(trainer.create_network(outcome.weights), factory.interface, history_length, metrics, model)
    if outcome.interrupt:
        raise_with_result(outcome.interrupt, policy)
    return policy
