"""The record of a Q-learning run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrainingMetrics:
    """`curve` has (environment steps, mean return) for each evaluation.

    `dynamics_error` is the pre-trained network's RMS error on held-out steps, as a fraction of the standard deviation
    of the observation's change.
    """

    curve: tuple[tuple[int, float], ...]
    dynamics_error: float | None
    interrupted: bool
