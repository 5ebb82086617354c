"""The time from a measurement until the input computed from it acts."""

import math
from dataclasses import dataclass

from loopwright.checks import validate_finite
from loopwright.errors import DesignError

MAX_STEPS = 1000


@dataclass(frozen=True)
class Delay:
    """`steps` full periods and `remainder` seconds. `nearest_steps` is the delay rounded to periods."""

    steps: int
    remainder: float
    nearest_steps: int

    @classmethod
    def from_seconds(cls, seconds: float, dt: float) -> "Delay":
        periods = validate_finite(seconds, "delay", DesignError) / dt
        if not 0 <= periods <= MAX_STEPS:
            raise DesignError(
                f"delay is in seconds, from 0 to {MAX_STEPS} periods ({MAX_STEPS * dt:g} s), not {seconds!r}."
            )
        if math.isclose(periods, round(periods), rel_tol=1e-4, abs_tol=1e-3):
            return cls(round(periods), 0.0, round(periods))
        return cls(math.floor(periods), periods % 1 * dt, round(periods))

    def __bool__(self) -> bool:
        return bool(self.steps or self.remainder)
