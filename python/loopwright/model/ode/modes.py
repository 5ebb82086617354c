"""The current mode of each switch, and its transitions at an event."""

from collections.abc import Callable

import numpy as np

from loopwright.model.ode.buffers import BoundFunction
from loopwright.model.ode.step_control import ROUNDING_ERROR, compute_margins
from loopwright.model.ode.switches import SwitchKind
from loopwright.model.ode.vector_field import MAX_DRIFT, VectorField
from loopwright.signals import Array

# A mode lasts until its switching function has passed zero by this fraction of its range.
_HYSTERESIS = 1e-12
_FRACTION_TOLERANCE = 1e-9
_TINY = 1e-300


class Modes:
    """Reads `state`, `excursion` and `constants` in place, and moves `state` onto a surface that captures it.

    The modes hold while each monitored value is from `low` to `high`. `min_step_size` is the time resolution.
    """

    def __init__(
        self, get_field: Callable[[tuple[int, ...]], VectorField], state: Array, excursion: Array, constants: Array
    ) -> None:
        self._get_field = get_field
        self._state = state
        self._excursion = excursion
        self.kinds = [switch.kind for switch in get_field(()).system.switches]
        count = len(self.kinds)
        self._table = np.zeros((2, count))
        self.hysteresis, self.low, self.high = np.zeros((3, count))
        self.arguments = [state, constants, self._table.ravel(), self.hysteresis]
        self.sliding: tuple[int, ...] = ()
        self.min_step_size = 0.0
        self._functions: dict[tuple[str, tuple[int, ...]], BoundFunction] = {}

    def initialise(self) -> None:
        self.sliding = ()
        self.hysteresis[:] = _TINY
        self._table[:] = 0
        # A switching function depends on the modes of the switches before it.
        for index in range(len(self.kinds)):
            self.update_hysteresis()
            self._set_mode_by_value(index)

    def compute_margins(self) -> Array:
        return compute_margins(self._evaluate("monitor")[0], self.low, self.high)

    def get_values(self) -> Array:
        return self._evaluate("surfaces")[0]

    def update_hysteresis(self) -> None:
        if not self.kinds:
            return
        _, gradients, rates, magnitudes = self._evaluate("surfaces")
        resolution = _HYSTERESIS * self._excursion + ROUNDING_ERROR * np.abs(self._state)
        widths = np.abs(gradients).reshape(len(rates), -1) @ resolution
        widths += ROUNDING_ERROR * magnitudes + 4 * self.min_step_size * np.abs(rates)
        # It never shrinks, or an earlier event's overshoot would count as a drift.
        np.maximum(self.hysteresis, widths, out=self.hysteresis, where=widths < np.inf)

    def apply_transition(self) -> int:
        """Change the mode of the first switch that is outside its interval, and return its index."""
        self.update_hysteresis()
        outside = np.flatnonzero(self.compute_margins() < 0)
        if not len(outside):
            return self._enter_zero_modes()
        index = int(outside[0])
        was_sliding = index in self.sliding
        was_zero = not was_sliding and not self._table[:, index].any()
        self.sliding = tuple(other for other in self.sliding if other != index)
        value = self.get_values()[index]
        if self.kinds[index] is not SwitchKind.JUMP or not abs(value) <= 2 * MAX_DRIFT * self.hysteresis[index]:
            self._set_mode_by_value(index)
            return index
        positive_rate, negative_rate, zero_rate = (self._compute_normal_rate(index, side) for side in (1, -1, 0))
        # The equations may state their own stiction, as in if_else(speed == 0, ...).
        if not was_zero and abs(zero_rate) <= _HYSTERESIS * (abs(positive_rate) + abs(negative_rate)):
            self._project_state(index)
            self._set_side(index, 0)
        elif positive_rate < 0 < negative_rate:
            self._project_state(index)
            self._start_sliding(index)
        else:
            direction = positive_rate + negative_rate if was_sliding else value
            self._set_side(index, 1 if direction > 0 else -1)
        return index

    def _enter_zero_modes(self) -> int:
        indices = [int(i) for i in np.flatnonzero(self.get_values() == 0) if self.kinds[i] is SwitchKind.JUMP]
        for index in indices:
            if index not in self.sliding:
                self._set_side(index, 0)
        return indices[0] if indices else 0

    def _set_mode_by_value(self, index: int) -> None:
        value = self.get_values()[index]
        if self.kinds[index] is SwitchKind.LEVEL:
            self._table[0, index] = level = np.floor(value)
            self.low[index] = level - self.hysteresis[index]
            self.high[index] = level + 1 + self.hysteresis[index]
        elif value == 0 and self.kinds[index] is SwitchKind.JUMP:
            self._set_side(index, 0)
        else:
            self._set_side(index, -1 if value < 0 else 1)

    def _set_side(self, index: int, side: int) -> None:
        self._table[:, index] = side > 0, side < 0
        # The interval includes the current value, so that the new mode holds for some time.
        value = self.get_values()[index]
        self.low[index] = -np.inf if side < 0 else min(0, value) - self.hysteresis[index]
        self.high[index] = np.inf if side > 0 else max(0, value) + self.hysteresis[index]

    def _start_sliding(self, index: int) -> None:
        self.sliding = tuple(sorted((*self.sliding, index)))
        self._table[:, index] = 0.5
        self.low[index] = -_FRACTION_TOLERANCE
        self.high[index] = 1 + _FRACTION_TOLERANCE

    def _compute_normal_rate(self, index: int, side: int) -> float:
        self._table[:, index] = side > 0, side < 0
        return float(self._evaluate("surfaces")[2][index])

    def _project_state(self, index: int) -> None:
        """Move the state onto this surface and the sliding ones, by the least change relative to the excursions."""
        values, gradients, _, _ = self._evaluate("surfaces")
        rows = [*self.sliding, index]
        scale = self._excursion + ROUNDING_ERROR * np.abs(self._state)
        matrix = gradients.reshape(len(values), -1)[rows] * scale
        norms = np.abs(matrix).max(axis=1) + _TINY
        if not np.isfinite(norms + values[rows]).all():
            return
        change = scale * np.linalg.lstsq(matrix / norms[:, None], values[rows] / norms, rcond=1e-9)[0]
        self._state -= change
        # A body that sticks has a speed of exactly zero.
        self._state[np.abs(self._state) < ROUNDING_ERROR * np.abs(change)] = 0

    def _evaluate(self, name: str) -> list[Array]:
        key = (name, self.sliding)
        if key not in self._functions:
            self._functions[key] = BoundFunction(getattr(self._get_field(self.sliding), name), self.arguments)
        function = self._functions[key]
        function.evaluate()
        return list(function.results)
