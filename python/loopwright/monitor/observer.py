"""An observer for one sensor alone, which compares that sensor's motion with the model's response to the inputs.

It works on differences from one step to the next, so a constant load or sensor offset leaves no trace. Its innovation
is linear in the samples and the inputs, and is kept as two parts: the measured response and the predicted one.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from loopwright.analysis.operating_point import Matrix, find_reachable
from loopwright.estimation.filter_tuning import FREQUENCIES
from loopwright.estimation.linear_controller import compute_state_response
from loopwright.estimation.noise_model import LinearSystem, NoiseModel, solve_steady_state
from loopwright.numerics.linear_algebra import matmul, round_significand

WAIT_COUNT = 4
WAIT_RATIO = 4
_STATE_NOISE_FRACTION = 2.0**-5
_STABILITY_TOLERANCE = 1e-7
# A correlation below this between a state and the innovation is rounding noise.
_MIN_CORRELATION = 1e-5
MAX_GAIN = 1e30


@dataclass(frozen=True, eq=False)
class SensorObserver:
    """`states` indexes the model's states that the sensor depends on. Two lags of `smoothing` follow the innovation.

    `noise_gain` is the measured response's RMS under unit sensor noise, and `input_gains` each input's signed peak
    effect on the sum of the predicted response.
    """

    states: NDArray[np.intp]
    gain: Matrix
    horizon: int
    smoothing: float
    noise_gain: float
    input_gains: Matrix


def create_observer(system: LinearSystem, feedthrough: Matrix, horizon: int) -> SensorObserver | None:
    """`system` has one sensor. Returns None if it has no stable observer."""
    states = np.flatnonzero(find_reachable(system.a.T, system.c[0] != 0))
    if not len(states):
        return None
    a, b, c = reduced = LinearSystem(system.a[np.ix_(states, states)], system.b[states], system.c[:, states])
    horizon = max(horizon, len(states))
    noise_model = NoiseModel([reduced], np.full(b.shape[1], np.inf), np.ones(len(states)))
    covariance = noise_model.compute_components(horizon).combine(_STATE_NOISE_FRACTION, 1.0)
    try:
        steady_state = solve_steady_state(reduced, covariance, horizon)
        is_correlated = np.abs(steady_state.gain[:, 0]) > _MIN_CORRELATION * np.sqrt(steady_state.covariance.diagonal())
        gain = np.where(is_correlated, round_significand(steady_state.gain[:, 0], 12), 0)[:, None]
        transition = a - a @ gain @ c
        if np.abs(np.linalg.eigvals(transition)).max() > 1 + _STABILITY_TOLERANCE:
            return None
    except np.linalg.LinAlgError:
        return None

    smoothing = 1 / (1 + horizon / 1.5)
    delay = np.exp(-1j * FREQUENCIES)
    lowpass = np.square(smoothing / (1 - (1 - smoothing) * delay))
    responses = c @ compute_state_response(transition, np.hstack([a @ gain, b - a @ gain * feedthrough]), FREQUENCIES)
    from_sensor = (1 - delay) * (1 - responses[:, 0, 0]) * lowpass
    from_inputs = (responses[:, 0, 1:] + feedthrough) * lowpass[:, None]
    noise_gain = math.sqrt(np.trapezoid(np.square(np.abs(from_sensor)), FREQUENCIES) / math.pi)
    input_gains = round_significand(np.abs(from_inputs).max(axis=0), 6)
    return SensorObserver(states, gain[:, 0], horizon, smoothing, float(round_significand(noise_gain, 6)), input_gains)


def compute_step_responses(system: LinearSystem, feedthrough: Matrix, doubling_count: int) -> Matrix:
    """Entry [k, sensor, input] is the response to a unit step: of those after 1, 2, 4, ..., 2**k steps, the largest."""
    a, b, c = system
    largest = np.zeros_like(feedthrough)
    responses = []
    for _ in range(doubling_count + 1):
        response = np.clip(np.nan_to_num(matmul(c, b) + feedthrough), -MAX_GAIN, MAX_GAIN)
        largest = np.where(np.abs(response) > np.abs(largest), response, largest)
        responses.append(largest)
        b = b + matmul(a, b)
        a = matmul(a, a)
    return np.array(responses)
