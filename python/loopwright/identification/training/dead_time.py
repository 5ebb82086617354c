"""Estimates the dead time of the inputs, which hidden states could only approximate."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from loopwright.identification.dataset import Dataset, Experiment, delay_inputs
from loopwright.identification.equations.subspace import solve_regression
from loopwright.identification.task import LINEAR_STRUCTURE, Task
from loopwright.identification.training.search import Search
from loopwright.identification.training.trainer import ScoredCandidate, Trainer, select_lower_error

# A shorter dead time costs no more than a state.
_MIN_DELAY_SAMPLES = 2
_MAX_DELAY_SAMPLES = 300
_LAG_COUNT = 8
_MAX_REGRESSION_ROWS = 8192
_MAX_REGRESSION_COLUMNS = 900
# Chance gives a gain of a few for each lag.
_MIN_LOG_LIKELIHOOD_GAIN = 30.0
_ORDERS = [0, 1, 2]


def select_delay(task: Task, experiments: list[Experiment], undelayed_dataset: Dataset) -> int:
    """Return the dead time that all inputs share, in samples."""
    initial_delay = estimate_delay(undelayed_dataset)
    if initial_delay < _MIN_DELAY_SAMPLES:
        return 0
    max_delay = initial_delay + _LAG_COUNT
    linear_task = task.make_linear()

    def create_search(task: Task, delay: int) -> Search:
        # All trials drop the same first samples, so they are validated on the same blocks.
        dataset = Dataset(delay_inputs(experiments, delay, skip_count=max_delay))
        return Search(Trainer(task, dataset, np.random.default_rng(0)))

    search = create_search(linear_task, initial_delay)
    search.limit_horizon(_ORDERS)
    order = search.select_size(_fit_trial_model(search, order) for order in _ORDERS).candidate.hidden_state_count
    trial_task = replace(linear_task, training=replace(task.training, horizon=search.trainer.horizon))

    @cache
    def compute_error(delay: int, has_network: bool = False) -> float:
        if not 0 < delay <= max_delay:
            return math.inf
        return _fit_trial_model(create_search(trial_task, delay), order, has_network).error

    delay = _find_local_minimum(compute_error, initial_delay)
    # A dead time must reduce the error as a further state must, and by more than such a state does.
    ratio = search.settings.size_ratio
    undelayed_search = create_search(trial_task, 0)
    undelayed_error = _fit_trial_model(undelayed_search, order).error
    if compute_error(delay) > min(ratio * undelayed_error, _fit_trial_model(undelayed_search, order + 1).error):
        return 0
    # With an unmodelled nonlinearity, the error of a linear model is insensitive to a few samples of delay.
    if task.structure_name != LINEAR_STRUCTURE and compute_error(delay, has_network=True) < ratio * compute_error(
        delay
    ):
        return _find_local_minimum(partial(compute_error, has_network=True), delay)
    return delay


def estimate_delay(dataset: Dataset) -> int:
    """Return the delay, in samples, of the ARX model with the greatest likelihood. It is 0 without clear evidence."""
    input_count = dataset.u.shape[1]
    max_length = max(stop - start for start, stop in dataset.spans)
    max_lag = min(_MAX_DELAY_SAMPLES, max_length // 5, _MAX_REGRESSION_COLUMNS // input_count) + _LAG_COUNT
    rows = np.unique(dataset.select_segments(includes_held_out=True).rows)
    histories = dataset.get_neighbour_rows(rows, -np.arange(max_lag + 1))
    histories = histories[histories[:, -1] == rows - max_lag][:: 1 + len(rows) // _MAX_REGRESSION_ROWS]
    row_count = len(histories)
    if row_count < 4 * _LAG_COUNT * (input_count + dataset.y.shape[1]):
        return 0
    past_outputs = np.c_[dataset.y[histories[:, 1 : _LAG_COUNT + 1]].reshape(row_count, -1), np.ones(row_count)]
    outputs = _compute_residuals(past_outputs, dataset.y[histories[:, 0]])
    inputs = _compute_residuals(past_outputs, dataset.u[histories[:, 1:]].reshape(row_count, -1))

    def compute_log_variance(delay: int) -> float:
        residuals = _compute_residuals(inputs[:, delay * input_count : (delay + _LAG_COUNT) * input_count], outputs)
        return float(np.log(np.mean(residuals**2, axis=0) + 1e-12).sum())

    costs = np.array([compute_log_variance(delay) for delay in range(max_lag - _LAG_COUNT + 1)]) * row_count / 2
    if not costs[0] - costs.min() > _MIN_LOG_LIKELIHOOD_GAIN:
        return 0
    # Of the delays that are about equally likely, the greatest is where the response begins.
    return int(np.flatnonzero(costs < costs.min() + _LAG_COUNT)[-1])


def _compute_residuals(regressors: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return targets - regressors @ solve_regression(regressors, targets)


def _fit_trial_model(search: Search, order: int, has_network: bool = False) -> ScoredCandidate:
    """Return the linear model without feedthrough or, with `has_network`, the better of that and a small network."""
    linear = search.fit_linear_variant(search.task, order, uses_positions=bool(search.task.integrates))
    if not has_network:
        return linear
    prior = linear.candidate.make_prior(search.saturation_limits, is_input_nonlinear=True)
    return select_lower_error(linear, search.train_small_network(prior))


def _find_local_minimum(compute_error: Callable[[int], float], start: int) -> int:
    best = start
    stride = max(1, min(4, start // 4))
    while stride:
        neighbour = min((best, best - stride, best + stride), key=compute_error)
        if neighbour == best:
            stride //= 2
        best = neighbour
    return best
