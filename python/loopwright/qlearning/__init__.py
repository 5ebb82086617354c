"""Q-learning of a controller with discrete actions. JAX is imported only when training starts."""

from loopwright.qlearning.environment import Environment
from loopwright.qlearning.gym import Gym
from loopwright.qlearning.learning import q_learn
from loopwright.qlearning.policy import QPolicy, load_q_policy, plot_learning

__all__ = ["Environment", "Gym", "QPolicy", "load_q_policy", "plot_learning", "q_learn"]
