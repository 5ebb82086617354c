"""Trains and scores candidates of any structure."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from loopwright.identification.dataset import LONG_WINDOW, Dataset, Rows, Segments
from loopwright.identification.equations.base import Candidate
from loopwright.identification.learned import LearnedModel
from loopwright.identification.storage import FitMetadata
from loopwright.identification.task import Task
from loopwright.identification.training.minibatch import train_in_minibatches
from loopwright.identification.training.shooting import Problem, iterate_levenberg_marquardt
from loopwright.signals import Array, get_names

# Errors below this many standard deviations of the outputs count as equal.
ERROR_FLOOR = 1e-4
# Above the first number of weights Adam precedes Levenberg-Marquardt, and above the second it replaces it.
_ADAM_WEIGHT_COUNT = 700
_MAX_FINISH_WEIGHT_COUNT = 1500
_ADAM_HORIZON = 32
_ITERATION_COUNT = 40
_FINISH_ITERATION_COUNT = 24
_VALIDATION_INTERVAL = 8
# For each output, in one validation interval.
_MIN_COST_REDUCTION = 0.005


@dataclass(frozen=True, eq=False)
class ScoredCandidate:
    """`error` ranks candidates, and is infinite for a failure. `rmse` is each output's held-out error, in its unit."""

    candidate: Any
    error: float = math.inf
    rmse: Array = field(default_factory=lambda: np.zeros(0))


def select_lower_error(current: ScoredCandidate, other: ScoredCandidate, ratio: float = 1.0) -> ScoredCandidate:
    """Return `other` if its error is below `ratio` times that of `current`, and otherwise `current`."""
    return other if other.error < ratio * current.error else current


def grow_window(window: int, factor: int, maximum: int) -> int:
    return maximum if window >= LONG_WINDOW else min(factor * window, LONG_WINDOW, maximum)


class Trainer:
    """`horizon` is the longest window in use. `best_so_far` is the best candidate for `task`, kept for Ctrl-C.

    `compute_cost` grows with the arithmetic done, by about 1 a second. Unlike a clock, it is reproducible.
    """

    def __init__(self, task: Task, dataset: Dataset, random: np.random.Generator) -> None:
        self.task = task
        self.dataset = dataset
        self.random = random
        self.compute_cost = 0.0
        self.segments = dataset.select_segments()
        self._long_run_rows = dataset.select_long_run()
        self.set_horizon(task.training.horizon or dataset.segment_length)

    def set_horizon(self, sample_count: int) -> None:
        self.horizon = min(sample_count, self.dataset.segment_length)
        # Errors at different horizons are not comparable.
        self.best_so_far = ScoredCandidate(None)

    def needs_adam(self, candidate: Candidate) -> bool:
        return bool(self.task.training.steps or candidate.trainable_mask.sum() > _ADAM_WEIGHT_COUNT)

    def run_adam(self, candidate: Candidate, report_progress: Callable[[float], None]) -> ScoredCandidate:
        """Train by Adam, and then by Levenberg-Marquardt if the options and the size allow it."""
        horizon = self.task.training.horizon or min(_ADAM_HORIZON, self.horizon, self.dataset.block_length // 2)
        candidate, interrupt = train_in_minibatches(
            candidate, self.dataset, self.segments, horizon, self.random, report_progress
        )
        best = self.score_candidate(candidate)
        if interrupt:
            raise interrupt
        if not self.task.training.finish or candidate.trainable_mask.sum() > _MAX_FINISH_WEIGHT_COUNT:
            return best
        return select_lower_error(best, self.run_levenberg_marquardt(candidate, 2 * horizon, _FINISH_ITERATION_COUNT))

    def run_levenberg_marquardt(
        self, candidate: Candidate, first_window: int, iteration_count: int = _ITERATION_COUNT
    ) -> ScoredCandidate:
        """Train on windows that grow from `first_window` samples, and return the iterate that validates best."""
        best = ScoredCandidate(candidate)
        for window in self.list_windows(first_window):
            iterates = self.iterate_candidate(candidate, self.segments, window)
            for candidate in self._sample_until_converged(iterates, iteration_count):
                best = select_lower_error(best, self.score_candidate(candidate))
        return best

    def refine_on_all_data(self, best: ScoredCandidate) -> ScoredCandidate:
        """Iterate on the held-out blocks too. `rmse` stays as it was before they were used."""
        if best.candidate.encoder is not None:
            return best
        segments = self.dataset.select_segments(includes_held_out=True)
        window = self.list_windows(self.horizon)[-1]
        for are_starts_fixed in (False, True):
            start = (
                self._estimate_window_starts(best.candidate, segments, window) if are_starts_fixed else best.candidate
            )
            iterates = self.iterate_candidate(start, segments, window, are_starts_fixed=are_starts_fixed)
            for candidate in self._sample_until_converged(iterates, _ITERATION_COUNT):
                scored = self.score_candidate(candidate, is_held_out=False)
                best = select_lower_error(best, replace(scored, rmse=best.rmse))
        return best

    def score_candidate(self, candidate: Candidate, *, is_held_out: bool = True) -> ScoredCandidate:
        """Score the exported model, by the geometric mean of its errors over short, medium and long horizons.

        `is_held_out` is false for a candidate that was trained on the held-out blocks too.
        """
        dataset = self.dataset
        if not (np.abs(candidate.estimate.weights) < 1e12).all():
            return ScoredCandidate(candidate)
        simulator = self.export_model(candidate).create_simulator(self.task.dt)

        def compute_errors(rows: Rows) -> Array:
            u, y = dataset.get_unscaled(rows)
            errors = simulator.simulate_outputs(u, y[:, : dataset.warmup]) - y
            return (errors / dataset.output_scale)[:, dataset.warmup :]

        errors = compute_errors(dataset.select_validation_runs(self.horizon))
        horizon_errors = [errors[:, : max(errors.shape[1] // divisor, 8)] for divisor in (1, 4)]
        if self.horizon == dataset.segment_length:
            horizon_errors.append(compute_errors(self._long_run_rows))
        log_variances = [np.log(_compute_reducible_variance(values) + ERROR_FLOOR**2) for values in horizon_errors]
        error = math.exp(np.mean(log_variances) / 2)
        rmse = np.sqrt(np.mean(errors**2, axis=(0, 1))) * dataset.output_scale
        scored = ScoredCandidate(candidate, error if math.isfinite(error) else math.inf, rmse)
        if is_held_out and candidate.task is self.task:
            self.best_so_far = select_lower_error(self.best_so_far, scored)
        return scored

    def export_model(self, candidate: Candidate) -> LearnedModel:
        task = candidate.task
        model = candidate.build_model(self.dataset)
        states = candidate.estimate.states.reshape(-1, candidate.equations.state_count)
        distances = np.abs(candidate.mean + candidate.scale * states - model.operating_point[0])
        weight_count = int(candidate.trainable_mask.sum())
        observer_gain = None
        if candidate.encoder is not None:
            weight_count += candidate.encoder.size
            observer_gain = (candidate.scale[:, None] * candidate.encoder / self.dataset.output_scale).tolist()
        metadata = FitMetadata(
            structure_name=task.structure_name,
            measured_names=get_names(task.outputs),
            # A percentile ignores the few states that a segment's initial estimate left far off.
            state_deviations=np.fmax(np.percentile(distances, 75, axis=0), 1e-3 * candidate.scale).tolist(),
            sample_time=task.sample_time,
            integrator=candidate.equations.integrator,
            training_step=task.dt,
            observer_gain=observer_gain,
            weight_count=weight_count,
        )
        return LearnedModel(model, metadata)

    def list_windows(self, first_window: int) -> list[int]:
        """Return window lengths from about `first_window` up to the horizon, each a divisor of the segment length."""
        windows = [min(first_window, self.horizon)]
        while windows[-1] < self.horizon:
            windows.append(grow_window(windows[-1], 4, self.horizon))
        lengths = np.arange(1, self.dataset.segment_length + 1)
        divisors = lengths[self.dataset.segment_length % lengths == 0]
        return [int(divisors[divisors <= max(window, 2)][-1]) for window in windows]

    def iterate_candidate(
        self, candidate: Any, segments: Segments, window: int, **changes: Any
    ) -> Iterator[tuple[Any, float]]:
        """Yield the Levenberg-Marquardt iterates and their costs. `changes` replace fields of the default Problem."""
        problem = Problem(
            equations=candidate.equations,
            inputs=self.dataset.u[segments.rows],
            outputs=self.dataset.y[segments.rows],
            mask=segments.mask,
            trainable_mask=candidate.trainable_mask,
            decay_factors=candidate.decay_factors,
            huber=self.task.training.huber,
        )
        problem = replace(problem, **changes)
        for estimate, cost in iterate_levenberg_marquardt(problem, candidate.estimate, window):
            self.compute_cost += problem.iteration_cost
            yield replace(candidate, estimate=estimate, encoder=None), cost

    def _sample_until_converged(
        self, iterates: Iterator[tuple[Any, float]], iteration_count: int
    ) -> Iterator[Candidate]:
        """Yield the last iterate of each validation interval, while the cost still falls."""
        iterates = islice(iterates, iteration_count)
        previous_cost = math.inf
        while interval := list(islice(iterates, _VALIDATION_INTERVAL)):
            _, first_cost = interval[0]
            candidate, cost = interval[-1]
            yield candidate
            if min(previous_cost, first_cost) - cost < _MIN_COST_REDUCTION * len(self.task.outputs):
                return
            previous_cost = cost

    def _estimate_window_starts(self, candidate: Candidate, segments: Segments, window: int) -> Candidate:
        """Set each window's initial state from its warm-up alone. A free initial state would hide half of any drift."""
        warmup_rows = segments.rows.reshape(-1, window)[:, : self.dataset.warmup]
        simulator = self.export_model(candidate).create_simulator(self.task.dt)
        starts = simulator.estimate_initial_states(*self.dataset.get_unscaled(warmup_rows))
        states = candidate.estimate.states.copy()
        states[:, ::window] = ((starts - candidate.mean) / candidate.scale).reshape(len(states), -1, states.shape[2])
        return replace(candidate, estimate=replace(candidate.estimate, states=states))


def _compute_reducible_variance(errors: Array) -> Array:
    """Return each output's mean squared error, less most of its white part, which no model could remove."""
    total = np.mean(errors**2, axis=(0, 1))
    white = np.mean(np.diff(errors, axis=1) ** 2, axis=(0, 1)) / 2
    return total - 0.8 * np.fmin(white, total)
