"""The values in a controller that can change at run time: parameters, weights, bounds and gains."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import casadi as ca
import numpy as np

from loopwright.checks import to_ordered_list
from loopwright.errors import DesignError
from loopwright.immutable.specification import Specification
from loopwright.model import Model
from loopwright.signals import Signal, stack_column


class ByStage(Specification):
    """A stage-varying weight, price or bound of an MPC.

    Parameters
    ----------
    values : sequence of float or None
        One value for each stage, from the current one (stage 0) on. The last holds to the end of the horizon. In a
        bound, None leaves that stage open.

    Examples
    --------
    >>> lw.ByStage([1, 1, 10])
    ByStage([1.0, 1.0, 10.0])
    """

    def __init__(self, values: Iterable[float | None]) -> None:
        try:
            self.values = tuple(None if value is None else float(value) for value in to_ordered_list(values))
        except (TypeError, ValueError):
            self.values = ()
        if not self.values:
            raise DesignError(f"ByStage takes a list of numbers, one for each stage, got {values!r}.")

    def __repr__(self) -> str:
        return f"ByStage({list(self.values)})"


@dataclass(frozen=True)
class Tunable(Signal):
    """A value that starts at `nominal`. Its minimum is `least`, and its maximum `most` or the tunable named `below`."""

    least: float = -math.inf
    most: float = math.inf
    below: str = ""


class Settings:
    """Creates a symbol for each tunable. `steps` has the number of steps ahead at which each stage lies.

    In C the tunables form one array: the model's parameters, the other shared tunables, then a row for each stage.
    """

    def __init__(self, model: Model, steps: Sequence[int] = (0,), horizon: int = 0) -> None:
        self._steps = steps
        self._horizon = horizon
        self._shared: list[tuple[Tunable, ca.SX]] = []
        self._staged: list[tuple[list[Tunable], ca.SX]] = []
        self.parameters = [self.add(Tunable(signal.name, signal.unit, signal.nominal)) for signal in model.parameters]

    def add(self, tunable: Tunable, schedule: Sequence[float] | None = None) -> ca.SX:
        """Return the symbol of `tunable`. With a `schedule` of values by step, each stage gets its own tunable."""
        symbol = ca.SX.sym("setting")
        if schedule is None:
            self._shared.append((tunable, symbol))
            return symbol
        if len(schedule) > self._horizon + 1:
            raise DesignError(
                f"{tunable.name} has values for {len(schedule)} stages, but there are only {self._horizon + 1}."
            )
        row = [
            replace(
                tunable,
                name=f"{tunable.name}[{step}]",
                below=tunable.below and f"{tunable.below}[{step}]",
                nominal=schedule[min(step, len(schedule) - 1)],
            )
            for step in self._steps
        ]
        self._staged.append((row, symbol))
        return symbol

    @property
    def shared(self) -> ca.SX:
        return stack_column(symbol for _, symbol in self._shared)

    @property
    def staged(self) -> ca.SX:
        return stack_column(symbol for _, symbol in self._staged)

    @property
    def tunables(self) -> list[Tunable]:
        """All tunables, in the order of the array."""
        by_stage = (row[stage] for stage in range(len(self._steps)) for row, _ in self._staged)
        return [*(tunable for tunable, _ in self._shared), *by_stage]

    def get_defaults(self, stage: int) -> np.ndarray:
        """Return the initial values of `shared`, then of `staged` at `stage`."""
        shared_values = [tunable.nominal for tunable, _ in self._shared]
        staged_values = [row[stage].nominal for row, _ in self._staged]
        return np.array(shared_values + staged_values)
