"""A grey-box model: the user's equations, with unknown parameters and an optional residual network."""

from dataclasses import dataclass

from loopwright.identification.dataset import MIN_WINDOW
from loopwright.identification.equations.grey_box import create_grey_box_candidate
from loopwright.identification.grey_box import GreyBox
from loopwright.identification.structure import Structure
from loopwright.identification.training.search import Search
from loopwright.identification.training.trainer import ScoredCandidate


@dataclass(frozen=True, kw_only=True)
class GreyBoxStructure(Structure):
    box: GreyBox
    layers: tuple[int, ...] = (8,)
    # A network of up to this many units is present from the start, so that one compilation serves both stages.
    max_preallocated_unit_count: int = 16
    # The range of the hidden states' initial time constants, in samples.
    time_constant_range: tuple[int, int] = (3, 100)
    # A restart moves the initial guesses by about this fraction of their size.
    restart_perturbation: float = 0.5

    @property
    def description(self) -> str:
        return "a GreyBox" if self.box.residual else "a GreyBox without a residual"

    @property
    def has_fixed_step(self) -> bool:
        return bool(self.box.model.dt or self.box.integrator)

    def train_model(self, search: Search) -> ScoredCandidate:
        search.fit_baseline()
        best = self._train_residual(search) if self.box.residual else self._train_parameters(search)
        return search.refine_candidate(best)

    def _train_parameters(self, search: Search) -> ScoredCandidate:
        initial = create_grey_box_candidate(self.box, search.task, search.dataset, search.trainer.segments, ())
        return search.train_with_restarts(
            "Parameters",
            lambda index: initial.perturb_unknowns(search.random, self.restart_perturbation if index else 0.0),
            min_restart_count=1,
        )

    def _train_residual(self, search: Search) -> ScoredCandidate:
        task = search.task
        layers = task.layers or self.layers
        is_preallocated = not task.hidden_states and sum(layers) <= self.max_preallocated_unit_count
        initial_layers = layers if is_preallocated else ()
        initial = create_grey_box_candidate(self.box, task, search.dataset, search.trainer.segments, initial_layers)
        # The parameters are fitted first, so that the network learns only what they cannot explain.
        if self.box.unknown:
            search.report_progress("Parameters", 0.25)
            initial = search.train_without_network(initial, MIN_WINDOW).candidate
        return search.train_with_restarts(
            "Residual network", lambda _: initial.add_network(search.random, layers, self.time_constant_range)
        )


def create_structure(box: GreyBox) -> GreyBoxStructure:
    network_options = ("hidden_states", "width", "layers") if box.residual else ()
    return GreyBoxStructure(name="grey_box", options=("steps", *network_options), box=box)
