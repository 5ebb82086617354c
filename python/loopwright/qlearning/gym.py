"""An adapter for Gymnasium environments. Gymnasium is imported only to create one by its name."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from loopwright.checks import validate_finite, validate_mapping
from loopwright.control.controller import Controller
from loopwright.errors import DesignError, ToolError
from loopwright.model.rotations import Rotations
from loopwright.qlearning.environment import enumerate_actions
from loopwright.qlearning.interface import MAX_EPISODE_STEPS, Interface, StepResult, VectorEnvironment
from loopwright.signals import Signal, SignalSpec, declare_signals


class Gym:
    """A Gymnasium environment with named signals and discrete actions, for `q_learn`.

    Parameters
    ----------
    environment : gymnasium.Env or str
        The environment or its name. Its observation must be a vector.
    signals : list of str or dict, optional
        The names, or {name: unit}, of the observation's entries. The default is y0, y1, ...
    actions : dict, optional
        The values of each of the controller's inputs: one for each action of a Discrete space, or those to select
        from in a Box. By default the only input is `action`, the number of a Discrete action.
    dt : float, optional
        The control period in seconds. The default is the environment's `dt` or `tau`, or else 1.

    Examples
    --------
    >>> lw.Gym("Pendulum-v1", signals=["cosine", "sine", "rate"], actions={"torque": [-2, 0, 2]})
    Gym(PendulumEnv, dt=0.05, 3 actions; observes cosine, sine, rate)
    """

    def __init__(
        self,
        environment: Any,
        *,
        signals: SignalSpec | None = None,
        actions: Mapping[str, Sequence[float]] | None = None,
        dt: float | None = None,
    ) -> None:
        if isinstance(environment, str):
            environment = _make_environment(environment)
        if not hasattr(environment, "observation_space"):
            raise DesignError(
                "environment must be a Gymnasium environment, its name or an lw.Environment(model, reward=...), got "
                f"{type(environment).__name__}."
            )
        self._environment = environment
        measurements = _declare_measurements(environment.observation_space, signals)

        space = environment.action_space
        is_discrete = type(space).__name__ == "Discrete"
        numbers = list(range(space.start, space.start + space.n)) if is_discrete else []
        levels = validate_mapping(actions, "actions") or {"action": numbers}
        table = enumerate_actions(levels) if actions or is_discrete else ()
        self._commands: list[Any] = numbers if is_discrete else [np.array(row, dtype=space.dtype) for row in table]
        if not table or len(table) != len(self._commands) or not all(map(space.contains, self._commands)):
            raise DesignError(
                f"The action space is {space!r:.80}. Give actions={{name: [values]}} with a value for each Discrete "
                "action, or with a list within the range of each entry of a Box."
            )
        default_dt = getattr(environment.unwrapped, "dt", getattr(environment.unwrapped, "tau", 1.0))
        period = validate_finite(default_dt if dt is None else dt, "dt", DesignError)
        self.interface = Interface(period, measurements, (), tuple(map(Signal, levels)), table, Rotations())
        # Rejects duplicate signal names and an invalid period before training.
        Controller(self.interface.create_model(), period)

    def __repr__(self) -> str:
        name = type(self._environment.unwrapped).__name__
        return f"Gym({name}, dt={self.interface.dt:g}, {self.interface.format_summary()})"

    def create_instances(self, instance_count: int, seed: int) -> VectorEnvironment:
        """Return independent copies of the environment, for training."""
        try:
            environments = [copy.deepcopy(self._environment) for _ in range(instance_count)]
        except TypeError as error:
            raise DesignError(f"The environment cannot be copied ({error}). Use one that does not render.") from None
        return _GymInstances(environments, self._commands, np.random.default_rng(seed))


class _GymInstances:
    def __init__(self, environments: list[Any], commands: list[Any], random: np.random.Generator) -> None:
        self._environments = environments
        self._commands = commands
        self._random = random
        self._step_counts = np.zeros(len(environments), dtype=int)

    def reset_episodes(self, indices: np.ndarray) -> np.ndarray:
        self._step_counts[indices] = 0
        results = [self._environments[index].reset(seed=int(self._random.integers(2**62))) for index in indices]
        return np.array([result[0] for result in results])

    def apply_actions(self, indices: np.ndarray, actions: np.ndarray) -> StepResult:
        results = [
            self._environments[index].step(self._commands[action])[:4]
            for index, action in zip(indices, actions, strict=True)
        ]
        observations, rewards, is_terminated, is_truncated = map(np.array, zip(*results, strict=True))
        self._step_counts[indices] += 1
        is_at_limit = self._step_counts[indices] >= MAX_EPISODE_STEPS
        return StepResult(observations, rewards, is_terminated, is_truncated | is_at_limit)


def _declare_measurements(space: Any, signals: SignalSpec | None) -> tuple[Signal, ...]:
    if space.shape is None or len(space.shape) != 1:
        raise DesignError(
            f"The observation space is {space!r:.80}. Make it a vector, as gymnasium.wrappers.FlattenObservation does."
        )
    (size,) = space.shape
    measurements = tuple(
        declare_signals([f"y{index}" for index in range(size)] if signals is None else signals, "signals")
    )
    if len(measurements) != size:
        raise DesignError(f"signals has {len(measurements)} names, but the observation has {size} entries.")
    return measurements


def _make_environment(name: str) -> Any:
    try:
        import gymnasium
    except ImportError:
        raise ToolError(f"Learning on {name!r} needs Gymnasium. Run: pip install gymnasium") from None
    try:
        return gymnasium.make(name)
    except gymnasium.error.Error as error:
        raise DesignError(f"Gymnasium cannot make {name!r}: {error}") from None
