"""Recognises a system that diverges by spinning ever faster, long before it overflows or reaches the step limit."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from loopwright.signals import Array

# It diverges once the cost of an interval is above _MIN_COST, and has doubled this often at a steady or rising rate.
_DOUBLING_COUNT = 5
_MIN_COST = 2000
_MAX_SLOWDOWN = 1.5
# At each doubling, some state's excursion must have grown by this factor.
_MIN_GROWTH = 1.5


class _Checkpoint(NamedTuple):
    time: float
    cost: int
    excursion: Array


class DivergenceDetector:
    def __init__(self) -> None:
        self._checkpoints: list[_Checkpoint] = []

    def add_interval(self, time: float, cost: int, excursion: Array) -> bool:
        """Return whether the cost and the state have both been growing exponentially."""
        if self._checkpoints:
            last = self._checkpoints[-1]
            if cost < last.cost / 2:
                self._checkpoints.clear()
            elif cost < 2 * last.cost:
                return False
            elif not np.any(excursion > _MIN_GROWTH * last.excursion):
                self._checkpoints.clear()
        self._checkpoints.append(_Checkpoint(time, cost, excursion.copy()))
        recent = self._checkpoints[-_DOUBLING_COUNT - 1 :]
        doubling_times = [later.time - earlier.time for earlier, later in pairwise(recent)]
        if len(doubling_times) < _DOUBLING_COUNT or cost < _MIN_COST:
            return False
        return doubling_times[-1] <= _MAX_SLOWDOWN * max(doubling_times[:2])
