"""The closed-loop evaluation of one DAgger iteration."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class IterationMetrics:
    """The network's result on the teacher's scenarios, after training on `examples` steps.

    `error` is the RMS difference of each input from the teacher's, in the states that the network visited.
    `strayed` is the number of scenarios in which it diverged, tripped the supervisor or went far out of distribution.
    `excess_cost` is its tracking cost relative to the teacher's under the same noise: 0.01 is 1% higher.
    """

    examples: int
    error: Mapping[str, float]
    strayed: int
    excess_cost: float
