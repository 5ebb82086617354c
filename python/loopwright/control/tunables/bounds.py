"""Validation of bounds, and their declaration as tunables."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np

from loopwright.checks import is_unordered, to_ordered_list, validate_finite
from loopwright.control.tunables.settings import ByStage, Settings, Tunable
from loopwright.errors import DesignError, suggest_name
from loopwright.signals import Signal

# A side that is open at only some stages has there this many times its largest finite magnitude.
_OPEN_STAGE_FACTOR = 1e9
# A number of this magnitude or more means "no limit", as it does to IPOPT. Its square would overflow float32.
_MIN_INFINITE_BOUND = 1e19


@dataclass(frozen=True)
class Soft:
    """A soft constraint: a bound that may be violated at a cost.

    Parameters
    ----------
    low, high : float or ByStage, optional
        The sides, in the signal's unit. None leaves a side open.
    penalty : float, optional
        The cost per unit of violation per stage (an exact L1 penalty). The default is large enough for the bound to
        hold whenever it is feasible, but hard bounds take precedence.

    Examples
    --------
    >>> bounds = {"current": lw.Soft(-5, 5), "speed": lw.Soft(high=100, penalty=10)}
    """

    low: float | ByStage | None = None
    high: float | ByStage | None = None
    penalty: float | None = None

    def __post_init__(self) -> None:
        if self.penalty is not None and validate_finite(self.penalty, "A soft bound's penalty", DesignError) <= 0:
            raise DesignError(f"A soft bound's penalty must be positive, got {self.penalty!r}.")


@dataclass(frozen=True, eq=False)
class Bound:
    """A validated bound. `low` and `high` have one value, or one per stage; an open side is infinite."""

    low: np.ndarray
    high: np.ndarray
    soft: bool = False
    penalty: float | None = None

    @property
    def widest_range(self) -> tuple[float, float]:
        return float(self.low.min()), float(self.high.max())

    @property
    def size(self) -> float:
        """The largest finite magnitude."""
        magnitudes = np.abs(np.r_[self.low, self.high])
        return float(magnitudes[np.isfinite(magnitudes)].max(initial=0))

    def declare_tunables(
        self, settings: Settings, prefix: str, unit: str, within: "Bound | None" = None
    ) -> list[ca.SX]:
        """Return the symbols of the tunables `prefix`low and `prefix`high, whose range is `within` another bound."""
        minimum, maximum = (within or OPEN).widest_range
        open_magnitude = _OPEN_STAGE_FACTOR * (self.size or 1.0)
        symbols = []
        for name, side in (("low", self.low), ("high", self.high)):
            if not np.isfinite(side).any():
                symbols.append(ca.SX(side[0]))
                continue
            values = np.clip(side, -open_magnitude, open_magnitude).tolist()
            below = f"{prefix}high" if name == "low" and np.isfinite(self.high).any() else ""
            tunable = Tunable(prefix + name, unit, values[0], minimum, maximum, below)
            symbols.append(settings.add(tunable, values if len(values) > 1 else None))
        return symbols


OPEN = Bound(np.array([-math.inf]), np.array([math.inf]))


def parse_bounds(entries: Mapping[str, Any] | None, parameter_name: str, allowed: Sequence[str]) -> dict[str, Bound]:
    """Return the bounds that have a finite side, in the order of `allowed`."""
    entries = entries or {}
    if not isinstance(entries, Mapping):
        raise DesignError(f'Give {parameter_name} by name, as {{"voltage": (-24, 24)}}, got {entries!r}.')
    for name in entries:
        if name not in allowed:
            raise DesignError(
                f"{parameter_name} names {name!r}, which cannot be bounded there. {suggest_name(name, allowed)}"
            )
    bounds = {name: _parse_bound(name, entries[name]) for name in allowed if name in entries}
    return {name: bound for name, bound in bounds.items() if np.isfinite([bound.low, bound.high]).any()}


def declare_input_bounds(
    settings: Settings, inputs: Sequence[Signal], bounds: Mapping[str, Bound], within: Mapping[str, Bound]
) -> list[ca.SX]:
    """Return the vectors [low, high]. Tuning can narrow an input's bounds, but never widen them beyond `within`."""
    pairs = [
        bounds.get(signal.name, OPEN).declare_tunables(
            settings, f"{signal.name}.", signal.unit, within.get(signal.name)
        )
        for signal in inputs
    ]
    return [ca.vertcat(*side) for side in zip(*pairs, strict=True)]


def _parse_bound(name: str, entry: Any) -> Bound:
    try:
        low, high = (entry.low, entry.high) if isinstance(entry, Soft) else to_ordered_list(entry)
        low = _parse_side(low, -math.inf)
        high = _parse_side(high, math.inf)
    except (TypeError, ValueError):
        hint = " A set of discrete values is not an interval." if is_unordered(entry) else ""
        raise DesignError(
            f"The bound on {name!r} is {entry!r}. Give (low, high), with None for an open side.{hint}"
        ) from None
    stage_count = max(len(low), len(high))
    low = np.pad(low, (0, stage_count - len(low)), mode="edge")
    high = np.pad(high, (0, stage_count - len(high)), mode="edge")
    is_empty = ~(low <= high) | (low == math.inf) | (high == -math.inf)
    if is_empty.any():
        stage = is_empty.argmax()
        raise DesignError(
            f"The bound on {name!r} runs from {low[stage]:g} to {high[stage]:g}. Give the lower number first."
        )
    return Bound(low, high, soft=True, penalty=entry.penalty) if isinstance(entry, Soft) else Bound(low, high)


def _parse_side(entry: Any, open_value: float) -> np.ndarray:
    values = entry.values if isinstance(entry, ByStage) else [entry]
    side = np.array([open_value if value is None else float(value) for value in values])
    return np.where(side * np.sign(open_value) >= _MIN_INFINITE_BOUND, open_value, side)
