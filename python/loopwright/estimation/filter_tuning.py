"""Selects a filter's default process noise by analysing the linearised loop that it closes with the controller."""

import itertools
import math
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from loopwright.analysis.operating_point import Matrix
from loopwright.estimation.linear_controller import LinearController, compute_state_response
from loopwright.estimation.noise_model import LinearSystem, NoiseModel, SteadyState, solve_steady_state

# In radians per step. None is a simple fraction of a turn, where an undamped mode might lie.
FREQUENCIES = np.geomspace(3.1e-7, 3.1, 85)
# The preferred horizon is this over the controller's bandwidth, which makes the filter about three times as fast.
_HORIZON_BANDWIDTH_PRODUCT = 0.5
_MIN_PREFERRED_SAMPLES = 10
_HORIZON_OCTAVES = range(-2, 9)
# Fractions of the states' own noise, each with its cost. Less noise in a disturbance delays its rejection.
_REACHED_FRACTIONS = {1.0: 0.0, 2.0**-5: 0.15, 2.0**-10: 0.3, 2.0**-20: 0.45}
_UNREACHED_FRACTIONS = {1.0: 0.0, 2.0**-5: 1.5, 2.0**-10: 4.0}
# Errors in the plant's gain and time scale, and the cost of each combination of their signs that is unstable.
_MODEL_ERRORS = {0.21: 8.0, 0.28: 1.0}
# Beyond these, a candidate is penalised: the input's RMS noise as a fraction of its range, and the peak sensitivity.
_MAX_INPUT_NOISE = 0.015
_MAX_SENSITIVITY = 2.5
_STABILITY_TOLERANCE = 1e-6


class NoiseSelection(NamedTuple):
    horizon: int
    covariance: Matrix
    steady_state: SteadyState


class LinearLoop:
    """A plant under state feedback. `controller` reads the system's states."""

    def __init__(self, system: LinearSystem, controller: LinearController) -> None:
        self._system = system
        self._controller = controller
        feedback = controller.compute_response(FREQUENCIES)
        state_response = compute_state_response(system.a, system.b, FREQUENCIES)
        self._identity = np.eye(system.b.shape[1])
        self._sensor_response = system.c @ state_response
        self._estimate_to_input = np.linalg.solve(self._identity - feedback @ state_response, feedback)
        self._complementary = _get_diagonal_magnitudes(self._estimate_to_input @ state_response).max(axis=1)

    def compute_bandwidth(self) -> float:
        """The highest frequency at which the complementary sensitivity has half its peak; Nyquist's if it is zero."""
        magnitudes = np.nan_to_num(self._complementary, posinf=0)
        return float(FREQUENCIES[magnitudes >= 0.5 * min(magnitudes.max(), 1)][-1])

    def evaluate_filter(self, gain: Matrix) -> tuple[Matrix, float]:
        """Return each input's RMS noise, and the peak of the sensitivity and its complement at any input."""
        a, _, c = self._system
        shift = np.exp(1j * FREQUENCIES)[:, None, None]
        sensor_to_estimate = shift * compute_state_response(a - gain @ c @ a, gain, FREQUENCIES)
        sensor_to_input = self._estimate_to_input @ sensor_to_estimate
        variance = np.trapezoid(np.square(np.abs(sensor_to_input)).sum(axis=2), FREQUENCIES, axis=0) / math.pi
        complementary = sensor_to_input @ self._sensor_response
        peaks = [_get_diagonal_magnitudes(each).max() for each in (complementary, self._identity + complementary)]
        return np.sqrt(variance), float(np.max(peaks))

    def compute_spectral_radius(self, gain: Matrix, plant_gain: float, plant_speed: float) -> float:
        """Of the loop with this filter, around a plant with another gain and time scale than the model's."""
        a, b, c = self._system
        law = self._controller
        # The bilinear transform scales the time, and keeps each mode on its side of the stability boundary.
        identity = np.eye(len(a))
        denominator = (1 + plant_speed) * identity + (1 - plant_speed) * a
        increments = 2 * plant_speed * np.linalg.solve(denominator, np.hstack([a - identity, plant_gain * b]))
        a_increment, plant_b = np.hsplit(increments, [len(a)])
        state, predicted, memory = np.vsplit(np.eye(2 * len(a) + len(law.a)), [len(a), 2 * len(a)])
        estimate = predicted + gain @ c @ (state - predicted)
        command = law.c @ memory + law.d @ estimate
        next_states = (state + a_increment @ state + plant_b @ command, a @ estimate + b @ command)
        transition = np.vstack([*next_states, law.a @ memory + law.b @ estimate])
        return float(np.abs(np.linalg.eigvals(transition)).max())


def compute_preferred_horizon(loop: LinearLoop, min_horizon: int) -> int:
    """In steps: `min_horizon` times a power of two."""
    octaves = math.log2(_HORIZON_BANDWIDTH_PRODUCT / loop.compute_bandwidth() / min_horizon)
    return min_horizon << max(0, round(octaves))


def select_process_noise(
    model: NoiseModel, loop: LinearLoop, sample_steps: int, specified: Mapping[int, float]
) -> NoiseSelection | None:
    """The candidate nearest the preferred one that keeps noise off the inputs and keeps the loop's margins.

    `specified` has the user's standard deviations by index. Returns None if no candidate has a finite covariance.
    """
    system = model.systems[0]
    preferred = compute_preferred_horizon(loop, max(_MIN_PREFERRED_SAMPLES * sample_steps, len(system.a)))
    compute_components = cache(model.compute_components)
    best = None
    best_cost = math.inf
    for cost, octave, reached_fraction, unreached_fraction in _list_candidates():
        if cost >= best_cost or (best and len(specified) == len(system.a)):
            break
        horizon = math.ceil(preferred * 2.0**octave)
        components = compute_components(horizon)
        if unreached_fraction < 1 and not components.unreached.any():
            continue
        covariance = components.combine(reached_fraction, unreached_fraction)
        for index, deviation in specified.items():
            covariance[index] = covariance[:, index] = 0
            covariance[index, index] = deviation * deviation
        with suppress(np.linalg.LinAlgError):
            steady_state = solve_steady_state(system, covariance, horizon)
            cost += _compute_penalty(loop, steady_state.gain, model.input_ranges, best_cost - cost)
            if cost < best_cost and np.isfinite(steady_state.covariance).all():
                best = NoiseSelection(horizon, covariance, steady_state)
                best_cost = cost
    return best


@cache
def _list_candidates() -> list[tuple[float, int, float, float]]:
    """Each as (cost, octave of the horizon, the two fractions), cheapest first."""
    # A slower filter rejects a load later, so it costs more than a faster one.
    octave_costs = {octave: 0.1 * octave**2 + 0.41 * max(octave, 0) for octave in _HORIZON_OCTAVES}
    return sorted(
        (octave_costs[octave] + _REACHED_FRACTIONS[reached] + _UNREACHED_FRACTIONS[other], octave, reached, other)
        for octave, reached, other in itertools.product(_HORIZON_OCTAVES, _REACHED_FRACTIONS, _UNREACHED_FRACTIONS)
    )


def _compute_penalty(loop: LinearLoop, gain: Matrix, input_ranges: Matrix, max_penalty: float) -> float:
    """Grows with the octaves by which each limit is exceeded, and is exact only below `max_penalty`."""
    input_noise, peak_sensitivity = loop.evaluate_filter(gain)
    relative_noise = np.divide(input_noise, input_ranges, np.zeros(len(input_noise)), where=input_ranges > 0).max()
    excess = np.log2(np.maximum([relative_noise / _MAX_INPUT_NOISE, peak_sensitivity / _MAX_SENSITIVITY], 1))
    noise_excess, sensitivity_excess = np.nan_to_num(excess, nan=100, posinf=100)
    # Noise that saturates an input opens the loop.
    penalty = float(noise_excess + 0.5 * noise_excess**2 + 3 * sensitivity_excess)
    if penalty >= max_penalty:
        return penalty
    max_radius = max(1, loop.compute_spectral_radius(gain, 1, 1)) + _STABILITY_TOLERANCE
    for error, gain_sign, speed_sign in itertools.product(_MODEL_ERRORS, (-1, 1), (-1, 1)):
        if loop.compute_spectral_radius(gain, 1 + gain_sign * error, 1 + speed_sign * error) > max_radius:
            penalty += _MODEL_ERRORS[error]
        if penalty >= max_penalty:
            break
    return penalty


def _get_diagonal_magnitudes(responses: np.ndarray) -> Matrix:
    return np.abs(np.diagonal(responses, axis1=1, axis2=2))
