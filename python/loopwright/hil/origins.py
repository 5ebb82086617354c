"""Converts between the PC's absolute float64 signals and the firmware's float32 ones, which must stay small."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from statistics import median_low

import numpy as np
from numpy.typing import NDArray

from loopwright.design.odometers import MAX_DISTANCE, Odometer
from loopwright.design.specification import Design
from loopwright.hil.messages import FLOAT32_MAX
from loopwright.model.rotations import wrap_angle
from loopwright.signals import Signal

# An origin follows the median of a window of samples, which outliers cannot move. The windows grow from one sample,
# so that the first step is precise too.
_WINDOW_GROWTH = 3
_MAX_WINDOW_SIZE = 243


class SignalFrame:
    """Makes one group of signals relative to the odometers' origins, and wraps its angles."""

    def __init__(self, design: Design, signals: tuple[Signal, ...]) -> None:
        rows = [np.multiply(odometer.get_offsets(signals), odometer.origin_unit) for odometer in design.odometers]
        self._offsets_per_origin = np.reshape(rows, (len(rows), len(signals)))
        self._angles = [(i, signal.nominal) for i, signal in enumerate(signals) if signal.name in design.wrapped_angles]
        self._origins: Sequence[float] = ()
        self._offsets = [0.0] * len(signals)

    def convert_to_relative(self, values: Sequence[float], origins: tuple[float, ...]) -> list[float]:
        if origins is not self._origins:
            self._origins = origins
            self._offsets = (origins @ self._offsets_per_origin).tolist()
        result = [value - offset for value, offset in zip(values, self._offsets, strict=True)]
        for index, nominal in self._angles:
            if MAX_DISTANCE < abs(result[index] - nominal) < math.inf:
                result[index] = float(wrap_angle(result[index], nominal))
        return result

    def convert_to_absolute(self, values: NDArray[np.float64], origins: Iterable[float]) -> NDArray[np.float64]:
        return values + np.asarray(origins) @ self._offsets_per_origin if len(values) and any(origins) else values


class OriginTracker:
    """Keeps one odometer's `origin`, a float32 count of its `origin_unit`, near the signal."""

    def __init__(self, odometer: Odometer) -> None:
        self.origin = 0.0
        self._odometer = odometer
        self._samples: list[float] = []
        self._window_size = 1

    @property
    def is_starting(self) -> bool:
        """Whether the windows are still growing, so that the origin may yet jump by any distance."""
        return self._window_size < _MAX_WINDOW_SIZE

    def add_sample(self, value: float) -> bool:
        """Return whether the origin has moved. A sample that float32 cannot hold is ignored."""
        if not abs(value) <= FLOAT32_MAX:
            return False
        self._samples.append(value)
        if len(self._samples) < self._window_size:
            return False
        position = median_low(self._samples)
        self._samples.clear()
        self._window_size = min(_WINDOW_GROWTH * self._window_size, _MAX_WINDOW_SIZE)
        return self.move_to(position)

    def move_to(self, position: float) -> bool:
        """Return whether `position` was far enough away for the origin to move there."""
        odometer = self._odometer
        count = (position - odometer.signal.nominal) / odometer.origin_unit
        if abs(count - self.origin) * odometer.origin_unit <= odometer.max_distance or abs(count) > FLOAT32_MAX / 2:
            return False
        self.origin = float(np.float32(round(count, 0) if odometer.period else count))
        return True


class ReferenceHistory:
    """The absolute points of the preview that the firmware still holds, so that they can be sent again."""

    def __init__(self) -> None:
        self._step = 0
        self._points: deque[tuple[int, Sequence[float]]] = deque()

    def add_point(self, steps_ahead: int, values: Sequence[float]) -> None:
        while self._points and self._points[-1][0] >= self._step + steps_ahead:
            self._points.pop()
        self._points.append((self._step + steps_ahead, tuple(values)))

    def advance_step(self) -> None:
        self._step += 1
        while len(self._points) > 1 and self._points[1][0] <= self._step:
            self._points.popleft()

    def list_points(self) -> list[tuple[int, Sequence[float]]]:
        """Return each point as (steps_ahead, values), the earliest first."""
        return [(max(0, step - self._step), values) for step, values in self._points]
