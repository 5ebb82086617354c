"""The integrals of an LQR, and their anti-windup."""

from collections.abc import Sequence

import casadi as ca
import numpy as np

from loopwright.analysis.operating_point import Matrix
from loopwright.control.law import HELD_STEPS, Law, Symbols, get_bound_vectors
from loopwright.control.ocp import is_open
from loopwright.numerics.linear_algebra import matmul, round_significand, solve
from loopwright.signals import Variables

# While an input is saturated, an integral skips a step that would move it by more than this fraction of its range.
_MAX_UNWINDING_FRACTION = 0.5
# The plant's gain is taken at this fraction of the closed loop's slowest rate, where an integrator's is still finite.
_FREQUENCY_FRACTION = 2.0**-24
# An input with less than this fraction of an integral's loop gain has no lasting effect on its signal.
_MIN_GAIN_FRACTION = 1e-5
# While a strong input saturates, a weak one would let the integral wind up. So the integral slows down in proportion
# once the inputs that are not blocked have less than this fraction of the gain.
_FULL_RATE_GAIN_FRACTION = 0.1


def pair_inputs(a: Matrix, b: Matrix, gain: Matrix, integral_count: int) -> Matrix:
    """Return the fraction of each integral's (column) loop gain that each input (row) carries, by relative gains.

    The integrals are the last states of the sampled system (`a`, `b`). An input serves at most one: two integrals
    that shared their last free input would wind up against each other.
    """
    state_count = len(a) - integral_count
    fractions = np.zeros((len(gain), integral_count))
    columns = np.flatnonzero(gain[:, state_count:].any(axis=0))
    if not len(columns):
        return fractions
    integral_gain = gain[:, state_count + columns]
    # Imported here, since it would add 0.2 s to every command.
    from scipy.optimize import linear_sum_assignment

    decay_rates = 1 - np.abs(np.linalg.eigvals(a - b @ gain))
    frequency = _FREQUENCY_FRACTION * round_significand(decay_rates[decay_rates > 1e-12].min(initial=1), 1)
    resolvent = np.eye(state_count) - a[:state_count, :state_count] + frequency * np.eye(state_count)
    plant_gain = matmul(a[state_count + columns, :state_count], solve(resolvent, b[:state_count]))
    relative_gains = integral_gain * solve(matmul(plant_gain, integral_gain), plant_gain).T
    paired_columns = relative_gains.argmax(axis=1)
    paired_inputs, paired_integrals = linear_sum_assignment(relative_gains, maximize=True)
    paired_columns[paired_inputs] = paired_integrals
    for input_index, paired_column in enumerate(paired_columns):
        relative_gain = relative_gains[input_index, paired_column]
        if relative_gain > _MIN_GAIN_FRACTION or input_index in paired_inputs:
            fractions[input_index, columns[paired_column]] = max(relative_gain, _MIN_GAIN_FRACTION)
    fractions[:, columns] /= fractions[:, columns].sum(axis=0)
    return fractions


class Integral:
    """The memory `name` sums an error. It stops while it pushes all of its inputs against their bounds.

    `gain_fractions` is its column of `pair_inputs`. `is_one_sided` marks the inputs whose nominal value is on a bound.
    To rest there is normal for them, and does not slow the integral down.
    """

    def __init__(
        self, name: str, input_names: Sequence[str], gain_fractions: Matrix, is_one_sided: Matrix, dt: float
    ) -> None:
        self.name = name
        self._input_names = input_names
        self._gain_names = [f"gain.{input_name}.{name}" for input_name in input_names]
        full_rate_fraction = _FULL_RATE_GAIN_FRACTION * (gain_fractions * (1 - is_one_sided)).sum()
        self._rates = np.minimum(gain_fractions / max(full_rate_fraction, _MIN_GAIN_FRACTION), 1)
        self._dt = dt

    def compute_next_value(self, v: Variables, error: ca.SX, excess: ca.SX) -> ca.SX:
        """`excess` is how far each input's command is beyond its bounds."""
        increment = self._dt * v[HELD_STEPS] * error
        gain = v[self._gain_names]
        low, high = get_bound_vectors(v, self._input_names)
        paired = np.flatnonzero(self._rates).tolist()
        rate = ca.SX(0)
        for index in paired:
            is_open_input = is_open(low[index]) and is_open(high[index])
            is_blocked = 0 if is_open_input else excess[index] * gain[index] * increment < 0
            rate += self._rates[index] * (1 - is_blocked)
        if len(paired) != 1:
            rate = ca.fmin(rate, 1) if paired else ca.SX(1)
        if not all(is_open(low[index]) or is_open(high[index]) for index in range(gain.numel())):
            # An outlier saturates the inputs, and may point the way that unwinds the integral.
            effect = ca.fabs(increment) * ca.mmax(ca.fabs(gain) / (high - low))
            rate *= 1 - ca.logic_and(ca.sumsqr(excess) > 0, effect > _MAX_UNWINDING_FRACTION)
        return v[self.name] + rate * increment

    def follow_bounds(self, previous: Symbols, settings: Symbols, values: Symbols) -> ca.SX:
        """Return the integral without what a narrowed bound cuts off the last input. It moves at most to zero."""
        integral = values[self.name]
        for index in np.flatnonzero(self._rates).tolist():
            name = self._input_names[index]
            previous_input = _clip_value(values[name], *Law.get_bounds(previous, name))
            clipped_input = _clip_value(values[name], *Law.get_bounds(settings, name))
            gain = settings[self._gain_names[index]]
            shifted = integral + ca.if_else(gain, (previous_input - clipped_input) / gain, 0)
            integral = _clip_value(shifted, ca.fmin(integral, 0), ca.fmax(integral, 0))
        return integral


def _clip_value(value: ca.SX, low: ca.SX, high: ca.SX) -> ca.SX:
    return ca.fmin(ca.fmax(value, low), high)
