"""The costs and constraints of an MPC, by signal name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopwright.checks import copy_arguments
from loopwright.control.tunables.settings import ByStage
from loopwright.control.tunables.weights import Weights
from loopwright.errors import DesignError


@dataclass(frozen=True, eq=False)
class Formulation:
    """Read-only copies of the problem keywords of `MPC`. Lowering validates them against the model."""

    weights: Weights | None
    terminal_weights: Weights | str | None
    rate_weights: Weights | None
    prices: Mapping[str, float | ByStage] | None
    fuel: Mapping[str, float] | None
    bounds: Mapping[str, Any] | None
    rate_bounds: Mapping[str, Any] | None
    terminal_state: Mapping[str, float] | Sequence[str]
    exclusive: Sequence[tuple[str, str]]
    control_horizon: int | None
    preview: Sequence[str]

    def __post_init__(self) -> None:
        for name, value in copy_arguments(vars(self)).items():
            if isinstance(value, np.ndarray):
                raise DesignError(f'{name} is a bare array. Give it by name, as {{"x": 1}} or {{("x", "y"): matrix}}.')
            object.__setattr__(self, name, value)
