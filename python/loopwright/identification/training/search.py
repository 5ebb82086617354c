"""Model selection that all structures share: the linear baseline, the order, the horizon, restarts and sizes.

Candidates are trained from the simplest up, and an addition is kept only if held-out data supports it.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from loopwright.identification.dataset import MIN_WINDOW
from loopwright.identification.equations.base import Candidate
from loopwright.identification.equations.state_space import StateSpaceCandidate
from loopwright.identification.equations.subspace import SubspaceEstimator
from loopwright.identification.task import Task
from loopwright.identification.training.trainer import (
    ERROR_FLOOR,
    ScoredCandidate,
    Trainer,
    grow_window,
    select_lower_error,
)

# Called with the name of a stage, and the fraction of the search that is complete when the stage ends.
ProgressCallback = Callable[[str, float], None]
# A linear prior, and the best model that was trained from it.
Selection = tuple[StateSpaceCandidate, ScoredCandidate]


@dataclass(frozen=True, kw_only=True)
class SearchSettings:
    """Each `_ratio` is the fraction to which a change must reduce the validation error."""

    max_hidden_states: int = 6
    # For more states or units.
    size_ratio: float = 0.75
    # For an addition that changes how the model extrapolates.
    extrapolation_ratio: float = 0.4
    # For a linear model of higher order to replace the baseline.
    baseline_ratio: float = 0.95
    # An error above this many standard deviations of the outputs suggests a poor initial estimate.
    poor_fit_error: float = 0.6
    # The logarithm of the factor by which the errors of an unstable plant may grow within one window.
    max_log_growth: float = 3.0
    # The default number of restarts is this divided by the number of training samples.
    restart_sample_budget: int = 6000
    max_restart_count: int = 3
    # The trainer's `compute_cost` after which no alternatives are tried: for the model, and for a mere baseline.
    compute_budget: float = 100.0
    baseline_budget: float = 3.0
    linear_iteration_count: int = 16
    min_network_width: int = 8


class Search:
    """The state of one model selection. `baseline` is the best linear model so far."""

    def __init__(self, trainer: Trainer, report_progress: ProgressCallback = lambda *_: None) -> None:
        self.trainer = trainer
        self.report_progress = report_progress
        self.settings = SearchSettings()
        self.task = trainer.task
        self.dataset = trainer.dataset
        self.random = trainer.random
        self.subspace = SubspaceEstimator(self.task, self.dataset, trainer.segments)
        self.saturation_limits = self.dataset.find_saturation_limits(self.task.non_kinematic_outputs)
        self.baseline = ScoredCandidate(None)
        self._linear_cache: dict[tuple, ScoredCandidate] = {}

    @property
    def has_budget(self) -> bool:
        return self.trainer.compute_cost < self.settings.compute_budget

    def list_orders(self, task: Task) -> list[int]:
        """Return the numbers of hidden states to try."""
        return list(range(self.settings.max_hidden_states + 1)) if task.hidden_states is None else [task.hidden_states]

    def fit_baseline(self) -> None:
        """Set the horizon and `baseline`, for a structure that does not start from a linear model."""
        self.select_order(self.task.make_linear(), self.settings.baseline_budget)

    def select_order(
        self, task: Task, budget: float, train_order: Callable[[StateSpaceCandidate, bool], Selection] | None = None
    ) -> Selection:
        """Set the horizon and `baseline`, and add hidden states until they stop reducing the error.

        `train_order(prior, is_lowest_of_several)` trains the model by which an order is evaluated. The default is
        the linear model itself.
        """
        orders = self.list_orders(task)
        self.report_progress("Linear model", 0.1)
        self.limit_horizon(orders[:3])
        priors: list[StateSpaceCandidate] = []
        models: list[ScoredCandidate] = []
        for order in orders:
            progress = 0.65 - 0.5 * 0.6 ** len(models)
            self.report_progress(f"{len(task.named_states) + order} states", progress if train_order else progress / 3)
            model = self.fit_linear_model(task, order, budget)
            self.baseline = select_lower_error(self.baseline, model, self.settings.baseline_ratio)
            if models and not self._is_last_simplest(models) and not self._is_last_simplest([*models, model]):
                break
            is_input_nonlinear = bool(priors) and priors[-1].is_input_nonlinear
            prior = model.candidate.make_prior(self.saturation_limits, is_input_nonlinear=is_input_nonlinear)
            if train_order:
                prior, model = train_order(prior, not models and len(orders) > 1)
            priors.append(prior)
            models.append(model)
            if model.error < 2 * ERROR_FLOOR or self.trainer.compute_cost >= budget:
                break
        best = self.select_simplest(models)
        return priors[models.index(best)], best

    def fit_linear_model(self, task: Task, order: int, budget: float) -> ScoredCandidate:
        """Return the linear model with `order` hidden states. It has positions and feedthrough if they clearly help."""
        best = self.fit_linear_variant(task, order)
        if task.integrates and self.trainer.compute_cost < budget:
            other = self.fit_linear_variant(task, order, uses_positions=True)
            best = select_lower_error(best, other, self.settings.extrapolation_ratio)
        if task.non_kinematic_outputs and self.trainer.compute_cost < budget:
            other = self.fit_linear_variant(
                task, order, has_feedthrough=True, uses_positions=best.candidate.uses_positions
            )
            best = select_lower_error(best, other, self.settings.extrapolation_ratio)
        return best

    def fit_linear_variant(
        self, task: Task, order: int, *, has_feedthrough: bool = False, uses_positions: bool = False
    ) -> ScoredCandidate:
        """Return the subspace estimate with `order` hidden states, trained on the simulation error."""
        key = (task.parameterisation, order, has_feedthrough, uses_positions, self.trainer.horizon)
        if key in self._linear_cache:
            return self.trainer.score_candidate(replace(self._linear_cache[key].candidate, task=task))
        estimate = self.subspace.estimate_model(order, has_feedthrough=has_feedthrough, uses_positions=uses_positions)
        linear = StateSpaceCandidate.create_linear(task, estimate)
        linear = replace(linear, has_feedthrough=has_feedthrough, uses_positions=uses_positions)
        best = self.train_without_network(linear, MIN_WINDOW)
        # On short windows, an extra mode can become unstable to follow the noise, and never recover.
        if best.error > self.settings.poor_fit_error and self.trainer.horizon > MIN_WINDOW:
            best = select_lower_error(
                best, self.train_without_network(linear, 4 * MIN_WINDOW), self.settings.size_ratio
            )
        self._linear_cache[key] = best
        return best

    def limit_horizon(self, orders: list[int]) -> None:
        """Limit the horizon for an unstable plant to the time that its errors take to grow.

        Short windows can show spurious growth, so it counts only if every good linear model of `orders` has it, and
        still has it on the longest windows that it allows.
        """
        if self.task.training.horizon is not None:
            return
        task = self.task.make_linear()
        max_horizon = self.dataset.segment_length
        horizon = MIN_WINDOW
        previous_horizon = 0
        while previous_horizon < horizon < max_horizon:
            previous_horizon = horizon
            self.trainer.set_horizon(horizon)
            models = [
                self.fit_linear_variant(task, order, uses_positions=bool(task.integrates))
                for order in orders
                if order == orders[0] or self.trainer.compute_cost < self.settings.baseline_budget
            ]
            min_error = min(model.error for model in models)
            growth_rate = min(model.candidate.growth_rate for model in models if model.error <= 2 * min_error)
            while horizon < max_horizon and 2 * horizon * growth_rate < self.settings.max_log_growth:
                horizon = grow_window(horizon, 2, max_horizon)
        self.trainer.set_horizon(horizon)

    def train_without_network(self, candidate: Candidate, first_window: int) -> ScoredCandidate:
        return self.trainer.run_levenberg_marquardt(candidate, first_window, self.settings.linear_iteration_count)

    def train_small_network(self, prior: StateSpaceCandidate, width: int | None = None) -> ScoredCandidate:
        """Return `prior` trained with one hidden layer of `width` units."""
        equations = prior.equations
        width = width or max(self.settings.min_network_width, equations.state_count + equations.input_count)
        candidate = prior.add_units(self.random, state_unit_count=width)
        return self.trainer.run_levenberg_marquardt(candidate, 2 * MIN_WINDOW)

    def count_restarts(self, minimum: int) -> int:
        """Return the number of restarts. On a short log the result varies more, and training again is cheap."""
        if self.task.training.restarts is not None:
            return self.task.training.restarts
        restart_count = self.settings.restart_sample_budget // self.trainer.segments.mask.sum()
        return int(np.clip(restart_count, minimum, self.settings.max_restart_count))

    def train_with_restarts(
        self, stage: str, create_candidate: Callable[[int], Any], *, use_adam: bool = False, min_restart_count: int = 0
    ) -> ScoredCandidate:
        """Train `create_candidate(index)` for index 0 and for each restart, and return the best."""
        candidate = create_candidate(0)
        use_adam = use_adam or self.trainer.needs_adam(candidate)
        # Adam is slow, so it has restarts only on request.
        restart_count = (self.task.training.restarts or 0) if use_adam else self.count_restarts(min_restart_count)

        def report_progress(index: int, fraction: float) -> None:
            self.report_progress(stage, 0.25 + 0.65 * (index + fraction) / (1 + restart_count))

        models = []
        for index in range(1 + restart_count):
            report_progress(index, 0)
            if index:
                candidate = create_candidate(index)
            if use_adam:
                models.append(self.trainer.run_adam(candidate, partial(report_progress, index)))
            else:
                models.append(self.trainer.run_levenberg_marquardt(candidate, 2 * MIN_WINDOW))
        return min(models, key=lambda model: model.error)

    def select_simplest(self, models: list[ScoredCandidate]) -> ScoredCandidate:
        """Return the first of `models`, in ascending size, on which no later one improves by `size_ratio`."""
        return reduce(partial(select_lower_error, ratio=self.settings.size_ratio), models)

    def select_size(self, models: Iterable[ScoredCandidate]) -> ScoredCandidate:
        """Consume the lazily trained `models`, in ascending size, until one improves too little."""
        trained_models: list[ScoredCandidate] = []
        for model in models:
            trained_models.append(model)
            if not self._is_last_simplest(trained_models):
                break
        return self.select_simplest(trained_models)

    def refine_candidate(self, best: ScoredCandidate) -> ScoredCandidate:
        """Return `best` after some final iterations that also use the held-out blocks."""
        if math.isinf(best.error):
            return best
        self.report_progress("Refining on the whole log", 0.9)
        return self.trainer.refine_on_all_data(best)

    def _is_last_simplest(self, models: list[ScoredCandidate]) -> bool:
        return self.select_simplest(models) is models[-1]
