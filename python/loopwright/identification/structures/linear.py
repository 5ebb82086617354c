"""A continuous linear state-space model."""

from loopwright.identification.structure import Structure
from loopwright.identification.task import LINEAR_STRUCTURE, Task
from loopwright.identification.training.search import Search
from loopwright.identification.training.trainer import ScoredCandidate


class LinearStructure(Structure):
    def train_model(self, search: Search) -> ScoredCandidate:
        _, best = search.select_order(search.task, search.settings.compute_budget)
        return search.refine_candidate(best)

    def apply_defaults(self, task: Task, min_experiment_length: int) -> Task:
        """A linear model trains on long windows at any size."""
        return task


STRUCTURE = LinearStructure(name=LINEAR_STRUCTURE, options=("integrates", "hidden_states"))
