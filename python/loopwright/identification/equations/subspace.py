"""Subspace identification: an initial linear model and its states, by least squares alone.

The states are what the past predicts about the future: the outputs and velocities, and then the principal components
of the remaining predicted outputs further ahead.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from scipy.linalg import expm
from scipy.signal import lfilter

from loopwright.identification.dataset import Dataset, Segments
from loopwright.identification.task import Task
from loopwright.signals import Array

# Per sample.
_MAX_DECAY_RATE = 3.0
_RIDGE_FACTOR = 0.3
# The filters that are tried on an input: a first-order lag and then a resonance, with time in samples.
_FILTER_TIME_CONSTANTS = (2, 6, 20)
_FILTER_FREQUENCIES = np.geomspace(0.01, 1.5, 24)
_FILTER_DAMPINGS = (0.1, 0.3, 0.8)


@dataclass(frozen=True, kw_only=True)
class LinearEstimate:
    """dx/d(sample) = derivative_matrix [x, u, 1], and y = x + feedthrough u.

    `difference_matrix` is the discrete counterpart, which gives x[k+1] - x[k]. `change_rms` is that difference's size.
    """

    states: Array
    derivative_matrix: Array
    difference_matrix: Array
    feedthrough: Array
    mean: Array
    scale: Array
    change_rms: Array


def solve_regression(regressors: Array, targets: Array, ridge: float = 0.0) -> Array:
    gram = regressors.T @ regressors
    penalty = (1e-10 + ridge) * len(regressors) * np.eye(len(gram))
    return np.linalg.solve(gram + penalty, regressors.T @ targets).astype(float)


class SubspaceEstimator:
    def __init__(self, task: Task, dataset: Dataset, segments: Segments) -> None:
        self._task = task
        self._dataset = dataset
        self._shape = segments.rows.shape
        rows = segments.rows.ravel()
        signal_count = dataset.u.shape[1] + dataset.y.shape[1]
        supported_lag_count = int(segments.mask.sum()) // (12 * signal_count)
        lag_count = max(2, min(20, 80 // signal_count, dataset.warmup // 2, supported_lag_count))
        neighbours = dataset.get_neighbour_rows(rows, np.arange(-lag_count, lag_count))
        self._has_past = neighbours[:, 0] == rows - lag_count
        self._is_usable = segments.mask.ravel() & self._has_past & (neighbours[:, -1] == rows + lag_count - 1)
        u = dataset.u[neighbours]
        self._outputs = dataset.y[neighbours]
        past = [values[:, :lag_count].reshape(len(rows), -1) for values in (u, self._outputs)]
        self._past = np.hstack([*past, np.ones((len(rows), 1))])
        self._previous_outputs = self._outputs[:, lag_count - 1]
        self._future_inputs = u[:, lag_count:]
        self._future_outputs = self._outputs[:, lag_count:]

    def estimate_model(self, order: int, *, has_feedthrough: bool, uses_positions: bool) -> LinearEstimate:
        """Return the estimate with `order` hidden states."""
        return self._build_estimate(partial(self._compute_hidden_states, order), has_feedthrough, uses_positions)

    def estimate_from_filtered_inputs(self) -> LinearEstimate:
        """Return an estimate whose three hidden states are the filtered input whose quadratic best fits the outputs."""
        outputs = self._future_outputs[self._is_usable, 0]
        first_indices, second_indices = np.triu_indices(4)

        def filter_input(u: Array, time_constant: float, frequency: float, damping: float) -> Array:
            denominator = np.poly(np.exp(np.roots([1, 2 * damping * frequency, frequency**2]))).real
            lagged = lfilter([0, 1], [1, -np.exp(-1 / time_constant)], u.reshape(self._shape))
            position = lfilter([0, 0, 1], denominator, lagged)
            velocity = lfilter([0, 1, -1], denominator, lagged)
            states = np.stack([lagged, position, velocity], -1).reshape(-1, 3)
            return (states - states.mean(axis=0)) / (states.std(axis=0) + 1e-9)

        def compute_residual_variance(states: Array) -> float:
            terms = np.c_[states[self._is_usable], np.ones(len(outputs))]
            products = terms[:, first_indices] * terms[:, second_indices]
            return float(np.mean((outputs - products @ solve_regression(products, outputs)) ** 2))

        choices = product(self._future_inputs[:, 0].T, _FILTER_TIME_CONSTANTS, _FILTER_FREQUENCIES, _FILTER_DAMPINGS)
        hidden_states = min((filter_input(*choice) for choice in choices), key=compute_residual_variance)
        return self._build_estimate(lambda _: hidden_states, has_feedthrough=False, uses_positions=False)

    def _predict_from_past(self, targets: Array, future_input_count: int) -> tuple[Array, Array]:
        """Return the part of `targets` that is due to the past, and the gains of the current and future inputs."""
        future_inputs = self._future_inputs[:, :future_input_count].reshape(len(targets), -1)
        regressors = np.hstack([self._past, future_inputs])[self._is_usable]
        targets = targets[self._is_usable]
        # A smooth input's past nearly equals its future. Without a ridge, their gains are huge and amplify noise.
        residuals = targets - regressors @ solve_regression(regressors, targets)
        residual_fraction = np.mean(residuals**2) / (np.mean(targets**2) + 1e-300)
        gains = solve_regression(regressors, targets, _RIDGE_FACTOR * residual_fraction)
        past_gains, input_gains = np.split(gains, [self._past.shape[1]])
        return self._past @ past_gains, input_gains

    def _build_estimate(
        self, compute_hidden_states: Callable[[Array], Array], has_feedthrough: bool, uses_positions: bool
    ) -> LinearEstimate:
        task = self._task
        y = self._future_outputs[:, 0]
        u = self._future_inputs[:, 0]
        named_states, _ = self._predict_from_past(y, 0)
        feedthrough = np.zeros((y.shape[1], u.shape[1]))
        if has_feedthrough:
            past_part, input_gains = self._predict_from_past(y, 1)
            named_states[:, task.non_kinematic_outputs] = past_part[:, task.non_kinematic_outputs]
            feedthrough[task.non_kinematic_outputs] = input_gains.T[task.non_kinematic_outputs]
        named_states[~self._has_past] = (y - u @ feedthrough.T)[~self._has_past]
        named_scales = list(self._dataset.output_scale)
        for position, velocity in sorted(task.velocity_indices.items(), key=lambda pair: pair[1]):
            if velocity >= y.shape[1]:
                displacement = self._future_outputs[:, 1, [position]] - self._previous_outputs[:, [position]]
                speed, _ = self._predict_from_past(displacement / 2, 1)
                speed_rms = np.sqrt(np.mean(speed[self._is_usable] ** 2)) + 1e-12
                named_states = np.hstack([named_states, speed / speed_rms])
                named_scales.append(speed_rms * named_scales[position] / task.dt)

        states = np.hstack([named_states, compute_hidden_states(named_states)])
        mean = np.pad(self._dataset.output_mean, (0, states.shape[1] - y.shape[1]))
        scale = np.pad(named_scales, (0, states.shape[1] - len(named_scales)), constant_values=1)
        difference_matrix, change_rms = self._regress_differences(states, u, uses_positions)
        derivative_matrix = _convert_to_continuous(difference_matrix)
        if not uses_positions:
            derivative_matrix[:, task.pure_positions] = 0
        for position, velocity in task.velocity_indices.items():
            gain = task.dt / scale[position] * self._estimate_unit_ratio(position, velocity)
            derivative_matrix[position] = 0
            derivative_matrix[position, velocity] = gain * scale[velocity]
            derivative_matrix[position, -1] = gain * mean[velocity]
        return LinearEstimate(
            states=states.reshape(*self._shape, -1),
            derivative_matrix=derivative_matrix,
            difference_matrix=difference_matrix,
            feedthrough=feedthrough,
            mean=mean,
            scale=scale,
            change_rms=change_rms,
        )

    def _compute_hidden_states(self, count: int, named_states: Array) -> Array:
        usable = self._is_usable
        future_outputs = self._future_outputs.reshape(len(named_states), -1)
        predictions, _ = self._predict_from_past(future_outputs, self._future_outputs.shape[1])
        regressors = np.hstack([named_states, np.ones((len(named_states), 1))])
        predictions -= regressors @ solve_regression(regressors[usable], predictions[usable])
        _, eigenvectors = np.linalg.eigh(predictions[usable].T @ predictions[usable])
        states = predictions @ eigenvectors[:, ::-1][:, :count]
        states = np.pad(states / (states[usable].std(axis=0) + 1e-9), ((0, 0), (0, count - states.shape[1])))
        return np.where(self._has_past[:, None], np.clip(states, -6, 6), 0)

    def _regress_differences(self, states: Array, inputs: Array, uses_positions: bool) -> tuple[Array, Array]:
        """Return the matrix from [x, u, 1] to x[k+1] - x[k], and the RMS of each predicted difference."""
        rows = np.flatnonzero(self._is_usable & np.roll(self._is_usable, -1))
        rows = rows[(rows + 1) % self._shape[1] != 0]
        regressors = np.hstack([states, inputs, np.ones((len(states), 1))])[rows]
        if not uses_positions:
            regressors[:, self._task.pure_positions] = 0
        matrix = solve_regression(regressors, states[rows + 1] - states[rows]).T
        return matrix, np.clip(np.sqrt(np.mean((regressors @ matrix.T) ** 2, axis=0)), 1e-3, 1)

    def _estimate_unit_ratio(self, position: int, velocity: int) -> float:
        """Return d(position)/dt divided by a logged velocity: 1, unless the log shows that their units differ."""
        dataset = self._dataset
        y = self._outputs[self._is_usable]
        if velocity >= y.shape[2]:
            return 1.0
        displacement = (y[:, -1, position] - y[:, 0, position]) * dataset.output_scale[position]
        speed = y[:, :, velocity] * dataset.output_scale[velocity] + dataset.output_mean[velocity]
        integral = np.trapezoid(speed, dx=self._task.dt)
        ratio = float(displacement @ integral / (integral @ integral))
        return 1.0 if abs(ratio - 1) < 0.05 else ratio


def _convert_to_continuous(difference_matrix: Array) -> Array:
    """Invert the zero-order-hold discretisation, with the poles limited to what the samples can show."""
    nx = len(difference_matrix)
    eigenvalues, eigenvectors = np.linalg.eig(difference_matrix[:, :nx] + np.eye(nx))
    # A pole on the negative real axis has no continuous counterpart, so a fast decay replaces it.
    eigenvalues = np.where((eigenvalues.imag == 0) & (eigenvalues.real <= 0), 1e-9, eigenvalues).astype(complex)
    poles = np.maximum(np.log(np.abs(eigenvalues)), -_MAX_DECAY_RATE) + 1j * np.clip(np.angle(eigenvalues), -2, 2)
    a = (eigenvectors * poles @ np.linalg.pinv(eigenvectors)).real
    hold_integral = expm(np.block([[a, np.eye(nx)], [np.zeros((nx, 2 * nx))]]))[:nx, nx:]
    return np.hstack([a, np.linalg.lstsq(hold_integral, difference_matrix[:, nx:])[0]])
