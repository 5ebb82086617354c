"""A Q-network as a controller."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import casadi as ca
import numpy as np

from loopwright.control.law import Law
from loopwright.errors import DesignError, suggest_name
from loopwright.model import Model
from loopwright.nn.network import Network
from loopwright.qlearning.interface import Interface
from loopwright.qlearning.metrics import TrainingMetrics
from loopwright.qlearning.storage import PolicyRecord, read_policy, write_policy
from loopwright.signals import Variables, get_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class QPolicy(Law):
    """The greedy policy of a Q-network: a controller that applies the action with the highest value.

    `q_learn` and `load_q_policy` return one.

    Parameters
    ----------
    network : Network
        Maps the observation, its history and a one-hot action to that action's value, in units of reward.
    interface : Interface
        The period, the observed signals and the actions, as in an environment's `interface`.
    history : int
        The number of observations that the network takes.
    training : TrainingMetrics
        `curve` has (environment steps, mean return) for each evaluation. `dynamics_error` is the relative RMS error
        after pre-training, and `interrupted` is whether Ctrl-C ended the training.
    model : Model, optional
        The plant's model, which a design with an estimator or a delay needs.

    Examples
    --------
    >>> policy = lw.q_learn("CartPole-v1", steps=5000)  # doctest: +SKIP
    >>> design = lw.Design(policy)  # doctest: +SKIP
    >>> steps, mean_return = policy.training.curve[-1]  # doctest: +SKIP
    """

    model_based = True

    def __init__(
        self,
        network: Network,
        interface: Interface,
        history: int,
        training: TrainingMetrics,
        model: Model | None = None,
    ) -> None:
        self.network = network
        self.interface = interface
        self.history = history
        self.training = training
        memory_size = interface.count_features(history) - len(interface.observed_names)
        self._memory_names = [f"policy.past{index}" for index in range(memory_size)]
        ranges = zip(
            get_names(interface.inputs), np.min(interface.actions, 0), np.max(interface.actions, 0), strict=True
        )
        super().__init__(
            model or interface.create_model(),
            dt=interface.dt,
            step=self._compute_step,
            memory=dict.fromkeys(self._memory_names, 0.0),
            bounds={name: (low, high) for name, low, high in ranges if low < high},
        )

    def _compute_step(self, v: Variables, _: Variables) -> dict[str, Any]:
        """The memory has the layout of the features' history, with the last observation instead of its change."""
        observation = v[self.interface.observed_names]
        size = observation.numel()
        one_hot_actions = ca.horzsplit(ca.DM.eye(len(self.interface.actions)))
        features = observation
        if self._memory_names:
            memory = v[self._memory_names]
            has_history = ca.sum1(memory[size : size + len(one_hot_actions)])
            features = ca.vertcat(observation, has_history * (observation - memory[:size]), memory[size:])
        values = [self.network(ca.vertcat(features, action)) for action in one_hot_actions]
        max_value = values[0]
        best_action = one_hot_actions[0]
        for value, action in zip(values[1:], one_hot_actions[1:], strict=True):
            best_action = ca.if_else(value > max_value, action, best_action)
            max_value = ca.fmax(max_value, value)
        inputs = ca.vertsplit(ca.DM(self.interface.actions).T @ best_action)
        next_memory = ca.vertsplit(ca.vertcat(observation, best_action, features[size:, :]))
        result = dict(zip(get_names(self.interface.inputs), inputs, strict=True))
        return result | dict(zip(self._memory_names, next_memory, strict=False))

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the Q-network as ONNX, with the metadata that `load_q_policy` needs."""
        return write_policy(path, PolicyRecord(self.network, self.interface, self.history, self.training))

    def plot(self, path: str | Path | None = None) -> "Figure | None":
        """Plot the learning curve. The figure is saved to `path`, or shown without one."""
        return plot_learning({self.model.name: [self]}, path)

    def __repr__(self) -> str:
        max_return = max(mean_return for _, mean_return in self.training.curve)
        summary = self.interface.format_summary()
        return f"QPolicy({self.network!r}, dt={self.dt:g}, {summary}; best mean return {max_return:.4g})"


def load_q_policy(path: str | os.PathLike[str], model: Model | None = None) -> QPolicy:
    """Read a Q-learning policy that `QPolicy.save` wrote.

    Parameters
    ----------
    path : str or Path
        The ONNX file.
    model : Model, optional
        The plant's model, which a design with an estimator or a delay needs. It must have the policy's signals.

    Returns
    -------
    QPolicy
        The controller.

    Examples
    --------
    >>> path = lw.q_learn("CartPole-v1", steps=5000).save("balance.onnx")  # doctest: +SKIP
    >>> lw.load_q_policy(path).dt  # doctest: +SKIP
    0.02
    """
    network, interface, history_length, metrics = read_policy(path)
    if isinstance(model, Model):
        for name in [*interface.observed_names, *get_names(interface.inputs)]:
            if name not in model.signals:
                raise DesignError(f"{path} uses {name!r}, which the model lacks. {suggest_name(name, model.signals)}")
    return QPolicy(network, interface, history_length, metrics, model)


def plot_learning(groups: Mapping[str, Sequence[QPolicy]], path: str | Path | None = None) -> "Figure | None":
    """Plot each policy's learning curve and each group's mean. The figure is saved to `path`, or shown without one."""
    from loopwright.results.plots.drawing import get_saved_figure, open_figure
    from loopwright.results.plots.panels import create_run_pens

    with open_figure((7, 4), path) as figure:
        axes = figure.add_subplot(xlabel="steps of the environment", ylabel="mean return [reward per episode]")
        for pen, policies in zip(create_run_pens(list(groups)), groups.values(), strict=True):
            curves = [np.array(policy.training.curve).T for policy in policies]
            for curve in curves:
                axes.plot(*curve, color=pen.colour, alpha=0.2, linewidth=0.8)
            steps = min((curve[0] for curve in curves), key=max)
            mean = np.mean([np.interp(steps, *curve) for curve in curves], axis=0)
            axes.plot(steps, mean, color=pen.colour, linewidth=2, label=pen.label, zorder=3)
        axes.legend(frameon=False)
    return get_saved_figure(figure, path)
