"""The mapping between the model's inputs and the solver's, which differ by the exclusive pairs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import casadi as ca
import numpy as np

from loopwright.control.tunables.bounds import OPEN, Bound, declare_input_bounds
from loopwright.control.tunables.settings import Settings
from loopwright.errors import DesignError, suggest_name
from loopwright.model import Model
from loopwright.signals import get_names, stack_column


class Inputs:
    """An exclusive pair becomes one signed input, positive for its first member, so that at most one is non-zero.

    `groups` has the indices of the model's inputs for each of the solver's. `bounds` are the model's, as [low, high].
    """

    def __init__(
        self, model: Model, settings: Settings, hard_bounds: Mapping[str, Bound], exclusive: Sequence[tuple[str, str]]
    ) -> None:
        self._names = get_names(model.inputs)
        _check_exclusive_pairs(exclusive, self._names, hard_bounds)
        paired_names = [name for pair in exclusive for name in pair]
        groups = [*exclusive, *([name] for name in self._names if name not in paired_names)]
        self.groups = sorted(tuple(map(self._names.index, group)) for group in groups)
        # A paired input's lower bound is zero by construction, so it is no tunable.
        tunable_bounds = {
            name: replace(bound, low=bound.low - np.inf) if name in paired_names else bound
            for name, bound in hard_bounds.items()
        }
        self.bounds = declare_input_bounds(settings, model.inputs, tunable_bounds, within=hard_bounds)
        for name in paired_names:
            self.bounds[0][self._names.index(name)] = 0
        self.symbols = ca.SX.sym("u", len(self.groups))

    def get_solver_index(self, name: str) -> int:
        """Return the index of the solver's input that determines the model's input `name`."""
        return next(index for index, group in enumerate(self.groups) if self._names.index(name) in group)

    def to_model_inputs(self, solver_inputs: ca.SX) -> ca.SX:
        result = ca.SX.zeros(len(self._names))
        for value, group in zip(ca.vertsplit(solver_inputs), self.groups, strict=True):
            # Exactly one member has a derivative at zero, so that a solver that starts there has a gradient.
            result[list(group)] = ca.vertcat(value * (value >= 0), -value * (value < 0)) if group[1:] else value
        return result

    def to_solver_inputs(self, model_inputs: ca.SX) -> ca.SX:
        return stack_column(
            model_inputs[group[0]] - model_inputs[group[1]] if group[1:] else model_inputs[group[0]]
            for group in self.groups
        )

    def convert_bounds(self, low: ca.SX, high: ca.SX) -> list[ca.SX]:
        """Return the [low, high] of the solver's inputs, from those of the model's."""

        def convert_group(group: tuple[int, ...]) -> tuple[ca.SX, ca.SX]:
            if len(group) == 1:
                return low[group[0]], high[group[0]]
            positive, negative = group
            return (
                ca.if_else(low[positive] > 0, low[positive], -high[negative]),
                ca.if_else(low[negative] > 0, -low[negative], high[positive]),
            )

        return [ca.vertcat(*side) for side in zip(*map(convert_group, self.groups), strict=True)]


def _check_exclusive_pairs(
    exclusive: Sequence[tuple[str, str]], input_names: list[str], hard_bounds: Mapping[str, Bound]
) -> None:
    if any(isinstance(pair, str) or len(pair) != 2 for pair in exclusive):
        raise DesignError(f'exclusive must be a list of pairs of inputs, as [("heat", "cool")], got {exclusive!r}.')
    members = [name for pair in exclusive for name in pair]
    for name in members:
        if name not in input_names:
            raise DesignError(f"exclusive names {name!r}, which is no input. {suggest_name(name, input_names)}")
        if members.count(name) > 1:
            raise DesignError(f"exclusive names {name!r} twice. An input can be in one pair only.")
        if hard_bounds.get(name, OPEN).low.any():
            raise DesignError(f"{name!r} is in an exclusive pair, so it needs a hard bound that starts at 0 (off).")
