"""Locates the time at which a mode ends, and recognises events that follow each other without end."""

import math

import numpy as np

from loopwright.model.ode.step_control import compute_margins
from loopwright.model.ode.stepper import Stepper
from loopwright.model.ode.traced_system import TracedSystem

# A switching function may overshoot by this fraction of its change in the step; a sliding fraction by the second.
_CROSSING_TOLERANCE = 1e-12
_FRACTION_TOLERANCE = 1e-7
_MAX_ITERATIONS = 100
# A switch chatters after this many events, at a rate above _MAX_EVENT_COUNT for each interval.
_CHATTER_EVENT_COUNT = 25
_MAX_EVENT_COUNT = 50
# A switch that follows a clock, as a modulator does, has a finite number of events.
_MAX_CLOCKED_EVENT_COUNT = 50_000


def step_to_event(stepper: Stepper) -> None:
    """The last attempt ended outside a mode. Move to just after the first crossing."""
    from scipy.optimize import brentq

    modes = stepper.modes
    end_margins = compute_margins(stepper.end_values, modes.low, modes.high)
    crossed = np.flatnonzero(end_margins < 0)
    low = modes.low[crossed]
    high = modes.high[crossed]
    end_margins = end_margins[crossed]
    # A function that is undefined at the start has an infinite margin there.
    start_margins = np.nan_to_num(modes.compute_margins()[crossed], posinf=1.0)
    changes = start_margins - end_margins
    tolerances = np.maximum(modes.hysteresis[crossed], _CROSSING_TOLERANCE * changes)
    tolerances[[index in modes.sliding for index in crossed]] = _FRACTION_TOLERANCE
    event_time = full_step = stepper.get_step_size()
    event_state = stepper.trial_state.copy()

    def compute_residual(time: float) -> float:
        nonlocal event_time, event_state
        if time in (0, full_step):
            margins = end_margins if time else start_margins
        else:
            stepper.evaluate_trial(time)
            margins = compute_margins(stepper.end_values[crossed], low, high)
        if margins.min() < 0:
            if time < event_time:
                event_time = time
                event_state = stepper.trial_state.copy()
            if (margins + tolerances).min() >= 0:
                return 0.0
        return min(float(((margins + tolerances / 2) / changes).min()), 1.0)

    if np.isfinite(changes).all():
        brentq(compute_residual, 0, full_step, xtol=modes.min_step_size, maxiter=_MAX_ITERATIONS, disp=False)
    stepper.move_to(event_state, event_time)


class ChatterDetector:
    """Follows the events of one interval."""

    def __init__(self, traced: TracedSystem, duration: float) -> None:
        self._traced = traced
        self._duration = duration
        self._last_times: dict[int, float] = {}
        self._scores: dict[int, int] = {}

    def add_event(self, index: int, remaining_time: float) -> bool:
        """Return whether the switch `index` chatters."""
        max_event_count = _MAX_CLOCKED_EVENT_COUNT if self._traced.is_clocked(index) else _MAX_EVENT_COUNT
        spacing = self._last_times.get(index, math.inf) - remaining_time
        self._last_times[index] = remaining_time
        # Only every second spacing is short if the two sides differ much.
        increment = 2 if spacing * max_event_count < self._duration else -1
        self._scores[index] = max(0, self._scores.get(index, 0) + increment)
        return self._scores[index] >= 2 * _CHATTER_EVENT_COUNT
