"""An Elman recurrent network, all of whose states are hidden."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from loopwright.identification.equations.algebra import Algebra, JaxAlgebra
from loopwright.identification.equations.base import Blocks, BlockShapes, Candidate, Equations, Estimate
from loopwright.identification.structure import Structure
from loopwright.identification.task import Parameterisation
from loopwright.identification.training.search import Search
from loopwright.identification.training.trainer import ScoredCandidate
from loopwright.learn.adam import minimise_loss
from loopwright.signals import Array


class RecurrentEquations(Equations):
    """x[k+1] = tanh(cell [x, u]), and y = readout x."""

    @property
    def block_shapes(self) -> BlockShapes:
        cell_shape = (self.state_count, self.state_count + self.input_count + 1)
        return {"cell": cell_shape, "readout": (self.output_count, self.state_count + 1)}

    def evaluate_state_equation(self, algebra: Algebra, blocks: Blocks, x: Any, u: Any) -> Any:
        return algebra.apply_layer(blocks["cell"], "tanh", algebra.join_vectors(x, u))

    def evaluate_output_equation(self, algebra: Algebra, blocks: Blocks, x: Any, u: Any) -> Any:
        return algebra.apply_affine(blocks["readout"], x)

    def initialise_blocks(self, cell: Array, forgetting_rates: Array) -> Blocks:
        """Return the state equation's blocks, so that each state approaches `cell` [x, u] at its rate per sample."""
        identity = np.eye(*cell.shape)
        return {"cell": identity + forgetting_rates[:, None] * (cell / 2 - identity)}


@dataclass(frozen=True, kw_only=True)
class RecurrentCandidate(Candidate):
    @property
    def decay_factors(self) -> Array:
        return self.equations.join_blocks({name: 0.1 for name in self.equations.block_shapes if name != "readout"})


@dataclass(frozen=True, kw_only=True)
class RecurrentStructure(Structure):
    equations_type: type[RecurrentEquations]
    options: tuple[str, ...] = ("hidden_states", "pretrain", "steps")
    parameterisation: Parameterisation = Parameterisation.NEXT_STATE
    hidden_state_range: tuple[int, int] = (1, 64)
    min_default_unit_count: int = 8
    # The units start with time constants of up to this many samples.
    max_time_constant: int = 30
    reconstructed_sample_count: int = 16
    pretraining_step_count: int = 600

    def train_model(self, search: Search) -> ScoredCandidate:
        search.fit_baseline()
        best = search.train_with_restarts("Recurrent network", lambda _: self._create_candidate(search), use_adam=True)
        return search.refine_candidate(best)

    def _create_candidate(self, search: Search) -> Candidate:
        """Return a nearly linear network with a wide range of time constants."""
        task = search.task
        baseline = search.baseline.candidate
        unit_count = task.hidden_states or max(self.min_default_unit_count, 2 * baseline.equations.state_count)
        equations = self.equations_type(unit_count, len(task.inputs), len(task.outputs), None)
        state_weights = search.random.normal(size=(unit_count, unit_count)) / unit_count**0.5
        input_weights = search.random.normal(size=(unit_count, len(task.inputs) + 1))
        cell = np.c_[(state_weights - state_weights.T) / 2, 0.3 * input_weights / len(task.inputs) ** 0.5]
        blocks = equations.initialise_blocks(cell, np.geomspace(0.5, 1 / self.max_time_constant, unit_count))
        blocks["readout"] = search.random.normal(size=equations.block_shapes["readout"]) / unit_count
        weights = equations.join_blocks(blocks)
        if task.training.pretrain:
            weights = self._pretrain_autoencoder(search, equations, weights)
        return RecurrentCandidate(
            task=task,
            equations=equations,
            estimate=Estimate(weights, np.zeros((1, 1, unit_count))),
            mean=np.zeros(unit_count),
            scale=np.ones(unit_count),
        )

    def _pretrain_autoencoder(self, search: Search, equations: Equations, weights: Array) -> Array:
        """Return `weights` trained as an encoder, from whose last state a linear decoder gives the latest inputs."""
        dataset = search.dataset
        training = search.task.training
        sample_count = self.reconstructed_sample_count
        create_sampler = partial(dataset.create_window_sampler, 2 * sample_count, search.random)
        draw_windows = create_sampler(is_held_out=False)
        held_out_inputs = dataset.u[create_sampler(is_held_out=True)((256,))]

        def compute_loss(parameters: tuple, inputs: Any) -> jax.Array:
            encoder_weights, decoder = parameters
            blocks = equations.split_weights(encoder_weights)

            def compute_errors(u: jax.Array) -> jax.Array:
                initial_state = jnp.zeros(equations.state_count)
                code, _ = jax.lax.scan(lambda x, u: (equations.advance_state(blocks, x, u), None), initial_state, u)
                return JaxAlgebra.apply_affine(decoder, code) - u[-sample_count:].ravel()

            return jnp.mean(jax.vmap(compute_errors)(inputs) ** 2)

        compiled_loss = jax.jit(compute_loss)
        outcome = minimise_loss(
            compute_loss,
            (jnp.asarray(weights), jnp.zeros((sample_count * equations.input_count, equations.state_count + 1))),
            lambda step_count: dataset.u[draw_windows((step_count, training.batch))],
            lambda parameters: float(compiled_loss(parameters, held_out_inputs)),
            step_count=self.pretraining_step_count,
            learning_rate=training.learning_rate,
            report_progress=lambda _: search.report_progress("Autoencoder", 0.25),
        )
        if outcome.interrupt:
            raise outcome.interrupt
        return np.array(outcome.weights[0], dtype=float)


STRUCTURE = RecurrentStructure(name="rnn", equations_type=RecurrentEquations)
