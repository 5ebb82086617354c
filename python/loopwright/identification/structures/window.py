"""A NARX model: a network on a window of past inputs and outputs, which predicts each output's acceleration.

The states are the outputs, their rates over the last `lag_count` steps, and the last `lag_count` inputs. That holds
the information of a window of raw outputs, without the cancellation between neighbouring samples.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from loopwright.identification.dataset import MIN_WINDOW, Dataset, Segments
from loopwright.identification.equations.base import Estimate
from loopwright.identification.equations.state_space import StateSpaceCandidate, StateSpaceEquations
from loopwright.identification.equations.subspace import solve_regression
from loopwright.identification.structure import Structure
from loopwright.identification.task import Parameterisation, Task
from loopwright.identification.training.search import Search
from loopwright.identification.training.trainer import ScoredCandidate
from loopwright.signals import Signal, get_names


@dataclass(frozen=True, kw_only=True)
class NarxCandidate(StateSpaceCandidate):
    lag_count: int

    @property
    def state_signals(self) -> list[Signal]:
        task = self.task
        lags = range(1, self.lag_count + 1)
        rates = [Signal(f"{s.name}_rate{lag}", s.unit and f"{s.unit}/s") for lag in lags for s in task.outputs]
        for index, output in enumerate(task.outputs):
            if task.integrates.get(output.name) in get_names(task.velocities):
                rates[index] = replace(rates[index], name=task.integrates[output.name])
        past_inputs = [Signal(f"{s.name}_past{lag}", s.unit) for lag in lags for s in task.inputs]
        return [*task.outputs, *rates, *past_inputs]


@dataclass(frozen=True, kw_only=True)
class NarxStructure(Structure):
    lag_counts: tuple[int, ...] = (1, 2, 4, 8)
    layers: tuple[int, ...] = (16,)
    activation: str = "relu"

    def train_model(self, search: Search) -> ScoredCandidate:
        search.fit_baseline()
        lag_counts = [search.task.lags] if search.task.lags else self.lag_counts
        return search.refine_candidate(search.select_size(map(partial(self._train_lag_count, search), lag_counts)))

    def _train_lag_count(self, search: Search, lag_count: int) -> ScoredCandidate:
        arx = _fit_arx_model(search.task, search.dataset, search.trainer.segments, lag_count)
        linear = search.train_without_network(arx, MIN_WINDOW).candidate
        layers = search.task.layers or self.layers
        stage = f"Window of {lag_count}"
        return search.train_with_restarts(stage, lambda _: linear.add_layers(search.random, layers, self.activation))


def _fit_arx_model(task: Task, dataset: Dataset, segments: Segments, lag_count: int) -> NarxCandidate:
    """Return the candidate without a network, fitted by least squares on one-step predictions."""
    ny = len(task.outputs)
    nu = len(task.inputs)
    # From the next sample backwards.
    rows = dataset.get_neighbour_rows(segments.rows.ravel(), np.arange(1, -lag_count - 1, -1))
    y = dataset.y[rows]
    u = dataset.u[rows]
    differences = y[:, :-1] - y[:, 1:]
    rate_rms = np.sqrt(np.mean(differences[:, 0] ** 2, axis=0)) + 1e-9
    rates = (differences / rate_rms).reshape(len(y), -1)
    states = np.hstack([y[:, 1], rates[:, ny:], u[:, 2:].reshape(len(y), -1)])
    nx = states.shape[1]
    accelerations = rates[:, :ny] - rates[:, ny : 2 * ny]
    acceleration_rms = np.sqrt(np.mean(accelerations**2, axis=0)) + 1e-9

    # The fixed part shifts the window: each state copies the state or input at its index in `source_columns`.
    source_columns = np.r_[: 2 * ny, ny : lag_count * ny, nx : nx + nu, (lag_count + 1) * ny : nx - nu]
    fixed_matrix = np.zeros((nx, nx + nu + 1))
    fixed_matrix[np.arange(nx), source_columns] = 1
    fixed_matrix[:ny, ny : 2 * ny] = np.diag(rate_rms)
    scaling_matrix = np.zeros((nx, ny))
    scaling_matrix[: 2 * ny] = np.vstack([np.diag(rate_rms * acceleration_rms), np.diag(acceleration_rms)])
    equations = StateSpaceEquations(nx, nu, ny, None, fixed_matrix, scaling_matrix)

    regressors = np.hstack([states, u[:, 1], np.ones((len(y), 1))])
    regressors[:, task.pure_positions] = 0
    is_usable = segments.mask.ravel() & (rows[:, 0] - rows[:, -1] == lag_count + 1)
    coefficients = solve_regression(regressors[is_usable], (accelerations / acceleration_rms)[is_usable])
    rate_scale = dataset.output_scale * rate_rms / task.dt
    return NarxCandidate(
        task=task,
        equations=equations,
        estimate=Estimate(equations.join_blocks({"linear": coefficients.T}), states.reshape(*segments.rows.shape, nx)),
        mean=np.r_[dataset.output_mean, np.zeros(lag_count * ny), np.tile(dataset.input_mean, lag_count)],
        scale=np.r_[dataset.output_scale, np.tile(rate_scale, lag_count), np.tile(dataset.input_scale, lag_count)],
        is_input_nonlinear=True,
        lag_count=lag_count,
    )


STRUCTURE = NarxStructure(
    name="window",
    options=("integrates", "width", "layers", "lags", "steps"),
    parameterisation=Parameterisation.NEXT_STATE,
)
