"""The stages of a horizon, which may differ in length."""

from collections.abc import Sequence
from itertools import accumulate

import casadi as ca
import numpy as np

from loopwright.errors import DesignError
from loopwright.expressions.affine import extract_affine_coefficients, is_affine_function
from loopwright.model import Integrator, Model
from loopwright.signals import stack_column


class Stages:
    """Allocates a symbol for each constant that differs by stage. Stage k lies `steps[k]` steps ahead.

    `time_scale` multiplies every stage's duration. It is 1 or, with `is_duration_free`, the first of the symbols.
    """

    def __init__(self, lengths: Sequence[int], is_duration_free: bool = False) -> None:
        self.lengths = np.array([*lengths, lengths[-1]])
        self.steps = tuple(accumulate(lengths, initial=0))
        self.horizon = len(lengths)
        self._symbols: dict[tuple[float, ...], ca.SX] = {}
        self.time_scale = ca.SX.sym("time_scale") if is_duration_free else ca.SX(1)
        if is_duration_free:
            self._symbols[(1.0,) * len(self.lengths)] = self.time_scale
        self._previous_lengths = np.r_[1, lengths]
        # A stage's state represents the steps half-way to each neighbouring stage.
        self._centred_lengths = np.r_[1, (self._previous_lengths[1:] + self.lengths[1:]) / 2]
        self._centred_lengths[-1] = (lengths[-1] + 1) / 2

    def declare_constant(self, values: Sequence[float] | np.ndarray) -> ca.SX:
        """Return an expression that has one of `values` at each of the N + 1 stages."""
        key = tuple(map(float, values))
        return ca.SX(key[0]) if len(set(key)) == 1 else self._symbols.setdefault(key, ca.SX.sym("fixed"))

    def get_quadrature_weight(self, has_feedthrough: bool) -> ca.SX:
        """Return the number of steps whose cost a stage represents, for a signal with or without feedthrough."""
        return self.declare_constant(self.lengths if has_feedthrough else self._centred_lengths)

    def get_previous_length(self) -> ca.SX:
        """Return the number of steps since the input last changed."""
        return self.declare_constant(self._previous_lengths)

    @property
    def symbols(self) -> ca.SX:
        return stack_column(self._symbols.values())

    @property
    def values(self) -> np.ndarray:
        return np.array(list(self._symbols)).reshape(-1, self.horizon + 1).T

    def integrate_stage(self, model: Model, dt: float, integrator: Integrator, arguments: list[ca.SX]) -> ca.SX:
        """Return the model's state at the next stage. `arguments` are its [x, u, p]."""
        if self.time_scale.is_one() and len(set(self.lengths)) == 1:
            return model.step(dt * int(self.lengths[0]), integrator)(*arguments)
        if self.time_scale.is_one() and is_affine_function(model.dynamics):
            symbols = model.create_symbols()
            transitions = {}
            for length in set(self.lengths.tolist()):
                next_state = model.step(dt * length, integrator)(*symbols)
                transitions[length] = np.column_stack(extract_affine_coefficients(next_state, ca.vertcat(*symbols)))
            entries = np.stack([transitions[length] for length in self.lengths], axis=-1)
            matrix = ca.blockcat([[self.declare_constant(entry) for entry in row] for row in entries])
            return ca.sparsify(matrix) @ ca.vertcat(*arguments, 1)
        if model.dt is not None:
            raise DesignError(f"Model {model.name!r} is discrete and not linear, so its grid must be even.")
        x, u, p = arguments
        duration = self.time_scale * self.declare_constant(dt * self.lengths)
        return integrator.advance(lambda state: model.dynamics(state, u, p), x, duration)
