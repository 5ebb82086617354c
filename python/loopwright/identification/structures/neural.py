"""A neural state-space model: a linear part plus a tanh network, which grows while the validation error falls."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from loopwright.identification.dataset import MIN_WINDOW
from loopwright.identification.equations.state_space import StateSpaceCandidate
from loopwright.identification.structure import Structure
from loopwright.identification.task import Task
from loopwright.identification.training.ensemble import Ensemble, EnsembleSettings
from loopwright.identification.training.search import Search, Selection
from loopwright.identification.training.trainer import ScoredCandidate, select_lower_error


@dataclass(frozen=True, kw_only=True)
class NeuralStructure(Structure):
    """Each `_ratio` is the fraction to which a change must reduce the validation error."""

    options: tuple[str, ...] = ("integrates", "hidden_states", "width", "layers", "steps")
    # A linear model makes MPC far cheaper and extrapolates safely. None always keeps the network.
    network_ratio: float | None = None
    # In a log that repeats a path, the input or a position tells a network where on the path it is.
    repeated_path_ratio: float = 0.1
    added_unit_count: int = 8
    growth_window: int = 8 * MIN_WINDOW
    fixed_layers: tuple[int, ...] = (16,)
    large_model_layers: tuple[int, ...] | None = (32, 32)
    # The log is too short for one network if training on the held-out blocks too reduces the error to `refit_ratio`,
    # or if the error stays above `max_trusted_error` standard deviations of the outputs.
    refit_ratio: float = 0.85
    max_trusted_error: float = 0.1
    ensemble: EnsembleSettings = field(default_factory=EnsembleSettings)

    def apply_defaults(self, task: Task, min_experiment_length: int) -> Task:
        task = super().apply_defaults(task, min_experiment_length)
        if len(task.outputs) < self.large_output_count or task.layers or not self.large_model_layers:
            return task
        return replace(task, layers=self.large_model_layers, hidden_states=task.hidden_states or 0)

    def train_model(self, search: Search) -> ScoredCandidate:
        task = search.task
        if self.has_fixed_size(task) and task.hidden_states is not None:
            prior, best = search.select_order(task, search.settings.baseline_budget)
        else:
            prior, best = search.select_order(task, search.settings.compute_budget, partial(self._train_order, search))
        if math.isinf(best.error):
            return best
        if (
            search.baseline.error > search.settings.poor_fit_error
            and task.hidden_states is None
            and not task.velocities
        ):
            prior, best = self._try_filtered_inputs(search, prior, best)
        if self.has_fixed_size(task):
            return search.refine_candidate(self.train_fixed_network(search, prior))
        best = self._grow_network(search, self._try_variants(search, prior, best))
        return search.refine_candidate(best) if task.layers else self._refine_or_distil(search, prior, best)

    def has_fixed_size(self, task: Task) -> bool:
        """Return whether the network is trained at one size, instead of growing."""
        return len(task.layers or ()) > 1 or bool(task.training.steps)

    def train_fixed_network(self, search: Search, prior: StateSpaceCandidate) -> ScoredCandidate:
        prior = replace(prior, is_input_nonlinear=True, uses_positions=True)
        layers = search.task.layers or self.fixed_layers
        return search.train_with_restarts("Network", lambda _: prior.add_layers(search.random, layers))

    def _train_network(self, search: Search, prior: StateSpaceCandidate) -> ScoredCandidate:
        task = search.task
        width = task.layers[0] if task.layers and not self.has_fixed_size(task) else None
        return search.train_small_network(prior, width)

    def _train_order(self, search: Search, prior: StateSpaceCandidate, is_lowest_of_several: bool) -> Selection:
        """Each order is evaluated with a network, because extra linear states can mimic a nonlinearity."""
        best = self._train_network(search, prior)
        # That includes a nonlinearity of the inputs, so it is tried before any state is added.
        return self._try_flag(search, prior, best, "is_input_nonlinear") if is_lowest_of_several else (prior, best)

    def _try_filtered_inputs(self, search: Search, prior: StateSpaceCandidate, best: ScoredCandidate) -> Selection:
        """Try another prior, for outputs such as an unsigned speed, from which no linear model finds the states."""
        search.report_progress("Network on filtered inputs", 0.65)
        linear = StateSpaceCandidate.create_linear(search.task, search.subspace.estimate_from_filtered_inputs())
        other_prior = linear.make_prior(search.saturation_limits)
        other = self._train_network(search, other_prior)
        return (other_prior, other) if other.error < search.settings.size_ratio * best.error else (prior, best)

    def _try_variants(self, search: Search, prior: StateSpaceCandidate, best: ScoredCandidate) -> ScoredCandidate:
        """Try other initial weights, and then networks with more inputs."""
        search.report_progress("Network restarts", 0.7)
        for _ in range(search.count_restarts(1)):
            if search.has_budget:
                best = select_lower_error(best, self._train_network(search, prior))
        if search.task.non_kinematic_outputs:
            prior, best = self._try_flag(search, prior, best, "has_feedthrough")
        if search.task.integrates:
            prior, best = self._try_flag(search, prior, best, "uses_positions")
        _, best = self._try_flag(search, prior, best, "is_input_nonlinear")
        return best

    def _try_flag(self, search: Search, prior: StateSpaceCandidate, best: ScoredCandidate, flag: str) -> Selection:
        """Return the prior and its trained network, with the field `flag` set if that is clearly better."""
        if getattr(prior, flag) or not search.has_budget:
            return prior, best
        changes: dict[str, Any] = {flag: True}
        other_prior = replace(prior, **changes)
        other = self._train_network(search, other_prior)
        ratio = self.repeated_path_ratio if search.dataset.is_repetitive else search.settings.extrapolation_ratio
        return (other_prior, other) if other.error < ratio * best.error else (prior, best)

    def _grow_network(self, search: Search, best: ScoredCandidate) -> ScoredCandidate:
        if search.task.layers is None and search.has_budget:
            search.report_progress("Wider network", 0.8)
            wider = best.candidate.add_units(search.random, state_unit_count=self.added_unit_count)
            trained = search.trainer.run_levenberg_marquardt(wider, self.growth_window)
            best = select_lower_error(best, trained, search.settings.size_ratio)
        if search.task.non_kinematic_outputs and search.has_budget:
            search.report_progress("Output network", 0.85)
            extended = best.candidate.add_units(search.random, has_output_network=True)
            trained = search.trainer.run_levenberg_marquardt(extended, self.growth_window)
            best = select_lower_error(best, trained, search.settings.extrapolation_ratio)
        return best

    def _refine_or_distil(self, search: Search, prior: StateSpaceCandidate, best: ScoredCandidate) -> ScoredCandidate:
        """Refine `best` or the linear baseline. If the log is too short to trust that, distil an ensemble instead."""
        if math.isinf(best.error):
            return best
        stays_linear = self.network_ratio is not None and best.error > self.network_ratio * search.baseline.error
        if stays_linear:
            linear = replace(search.baseline.candidate, task=search.task.make_linear())
            best = replace(search.baseline, candidate=linear)
        refined = search.refine_candidate(best)
        is_uncertain = refined.error < self.refit_ratio * best.error or refined.error > self.max_trusted_error
        if not (is_uncertain and self._is_ensemble_applicable(search)):
            return refined
        # So little held-out data leaves the order uncertain too.
        orders = [order for order in search.list_orders(search.task) if order >= prior.hidden_state_count - 1]
        linears = (search.fit_linear_model(search.task, order, search.settings.compute_budget) for order in orders)
        priors = (linear.candidate.make_prior(search.saturation_limits, is_input_nonlinear=True) for linear in linears)
        student = Ensemble(search, self.ensemble).distil_student(priors)
        max_error = search.settings.size_ratio * refined.error if stays_linear else best.error
        if student and search.trainer.score_candidate(student, is_held_out=False).error < max_error:
            return replace(refined, candidate=student)
        return refined

    def _is_ensemble_applicable(self, search: Search) -> bool:
        """Return whether this is a short log of a stable plant, and the user has not set the restarts."""
        dataset = search.dataset
        is_short = dataset.y.size <= self.ensemble.max_value_count
        is_stable = search.trainer.horizon == dataset.segment_length
        return is_short and is_stable and search.task.training.restarts is None and not dataset.is_repetitive


STRUCTURE = NeuralStructure(name="neural", network_ratio=0.9)
