"""Outlier rejection for a law that learns online."""

from collections.abc import Mapping, Sequence
from typing import Any

import casadi as ca

from loopwright.control.law import Step
from loopwright.model import Model
from loopwright.signals import Variables

# One wrong position gives two wrong rates, where those are its differences.
_MAX_REJECTION_COUNT = 2
# A rate may jump by this many times what the largest expected acceleration adds in a period, on top of its range.
_ACCELERATION_MARGIN = 4.0
_POSITION_RANGE_FRACTION = 0.25


def compute_max_jumps(position_range: float, rate_range: float, acceleration: float, dt: float) -> tuple[float, float]:
    """Return the outlier thresholds of a position and its rate: far above sensor noise, but harmless to learning."""
    max_rate_jump = rate_range + _ACCELERATION_MARGIN * acceleration * dt
    return _POSITION_RANGE_FRACTION * position_range + max_rate_jump * dt, max_rate_jump


class _OverriddenVariables(Variables):
    def __init__(self, variables: Variables, overrides: Mapping[str, ca.SX]) -> None:
        super().__init__(overrides)
        self.__variables = variables
        self.__overrides = overrides

    def __getitem__(self, key: str | Sequence[str]) -> ca.SX:
        is_original = isinstance(key, str) and key not in self.__overrides
        return self.__variables[key] if is_original else super().__getitem__(key)


class OutlierGate:
    """Replaces a sample that is more than its entry of `max_jumps` from the one expected.

    `rates` names the rate by which a position is extrapolated. A jump that lasts is real, and is accepted with its
    third sample. The `restart_flags`, entries of the law's memory, then read as zero, so it learns nothing from it.
    """

    def __init__(
        self,
        model: Model,
        dt: float,
        max_jumps: Mapping[str, float],
        rates: Mapping[str, str],
        restart_flags: Sequence[str] = (),
    ) -> None:
        self._rotations = model.rotations
        self._dt = dt
        self._max_jumps = max_jumps
        self._rates = rates
        self._restart_flags = restart_flags
        self.memory = {f"{name}.expected": 0.0 for name in max_jumps}
        # Nothing is expected of the first sample, so it is accepted.
        self.memory |= {f"{name}.rejection_count": float(_MAX_REJECTION_COUNT) for name in max_jumps}

    def wrap_step(self, step: Step) -> Step:
        """Return `step` on the accepted samples. It also gives the next values of `memory`."""

        def run_gated_step(v: Variables, reference: Variables) -> dict[str, Any]:
            samples = {name: v[name] for name in self._max_jumps}
            expected = self._rotations.wrap_to_nearest({name: v[f"{name}.expected"] for name in samples}, samples)
            accepted = {}
            next_counts = {}
            has_jumped = ca.SX(0)
            for name, sample in samples.items():
                rejection_count = v[f"{name}.rejection_count"]
                is_distant = ca.fabs(sample - expected[name]) > self._max_jumps[name]
                can_reject = rejection_count < _MAX_REJECTION_COUNT
                accepted[name] = ca.if_else(ca.logic_and(is_distant, can_reject), expected[name], sample)
                has_jumped = ca.logic_or(has_jumped, ca.logic_and(is_distant, ca.logic_not(can_reject)))
                next_counts[name] = ca.if_else(is_distant, rejection_count + 1, 0)
            memory = {}
            for name, value in accepted.items():
                # After a jump, which may itself be wrong, no expected value is trusted.
                memory[f"{name}.rejection_count"] = ca.if_else(has_jumped, _MAX_REJECTION_COUNT, next_counts[name])
                rate = accepted[self._rates[name]] if name in self._rates else 0
                memory[f"{name}.expected"] = value + self._dt * rate
            flags = {name: ca.if_else(has_jumped, 0, v[name]) for name in self._restart_flags}
            return {**step(_OverriddenVariables(v, accepted | flags), reference), **memory}

        return run_gated_step
