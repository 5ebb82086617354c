"""A linear state-space model plus Gaussian radial basis functions (RBF) at clustered centres."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.spatial.distance import cdist

from loopwright.identification.equations.state_space import GAUSSIAN_ACTIVATION, StateSpaceCandidate
from loopwright.identification.structures.neural import NeuralStructure
from loopwright.identification.task import Task
from loopwright.identification.training.search import Search
from loopwright.identification.training.trainer import ScoredCandidate
from loopwright.nn.network import create_gaussian_layer


@dataclass(frozen=True, kw_only=True)
class RbfStructure(NeuralStructure):
    unit_counts: tuple[int, ...] = (12, 24, 48)
    # A Gaussian's width, as a multiple of the distance to its nearest neighbours.
    overlap: float = 1.5

    def has_fixed_size(self, task: Task) -> bool:
        return True

    def train_fixed_network(self, search: Search, prior: StateSpaceCandidate) -> ScoredCandidate:
        priors = [prior, replace(prior, is_input_nonlinear=True)]
        return search.select_simplest([self._select_unit_count(search, prior) for prior in priors])

    def _select_unit_count(self, search: Search, prior: StateSpaceCandidate) -> ScoredCandidate:
        def train_size(unit_count: int) -> ScoredCandidate:
            stage = f"{unit_count} Gaussians"
            return search.train_with_restarts(stage, lambda _: self._add_gaussians(search, prior, unit_count))

        return search.select_size(map(train_size, search.task.layers or self.unit_counts))

    def _add_gaussians(self, search: Search, prior: StateSpaceCandidate, unit_count: int) -> StateSpaceCandidate:
        """Return `prior` with Gaussians at the k-means centres of the states and inputs in the training segments."""
        mask = prior.network_input_mask
        points = np.concatenate([prior.estimate.states, search.dataset.u[search.trainer.segments.rows]], axis=-1)
        points = np.unique(points.reshape(-1, len(mask))[:, mask].round(3), axis=0)
        scale = points.std(axis=0) + 1e-3
        clusters, _ = kmeans2(points / scale, min(unit_count, len(points)), minit="++", seed=search.random)
        spacing = np.sort(cdist(clusters, clusters), axis=1)[:, 1:3].mean(axis=1, keepdims=True)
        centres = np.zeros((len(clusters), len(mask)))
        centres[:, mask] = clusters * scale
        widths = np.full(centres.shape, np.inf)
        widths[:, mask] = self.overlap * spacing * scale
        layer = create_gaussian_layer(centres, widths)
        candidate = prior.resize_blocks(widths=(len(clusters),), activation=GAUSSIAN_ACTIVATION)
        candidate.blocks["state0"][:] = np.c_[layer.weight, layer.bias]
        return candidate


STRUCTURE = RbfStructure(name="rbf", options=("integrates", "hidden_states", "width", "steps"), large_model_layers=None)
