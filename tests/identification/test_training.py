"""The parts of training whose results are known."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest

import loopwright as lw
from loopwright.identification.dataset import Dataset
from loopwright.identification.equations.state_space import StateSpaceEquations
from loopwright.identification.structures import neural
from loopwright.identification.training.ensemble import EnsembleSettings, generate_surrogate
from loopwright.identification.training.minibatch import compute_simulation_loss


def compute_gradient(method, length):
    """Return the gradient, and the temporary memory beyond copies of the data."""
    random = np.random.default_rng(0)
    equations = StateSpaceEquations(2, 1, 1, lw.Midpoint(), -0.1 * np.eye(2, 4), 0.1 * np.eye(2), widths=(32,))
    weights = 0.1 * random.normal(size=len(equations.join_blocks({})))
    u, y = random.normal(size=(2, length + 1, 4, 1))

    def compute_loss(weights, u, y):
        x = np.zeros((4, 2), np.float32)
        return compute_simulation_loss(equations, equations.split_weights(weights), x, u, y[1:], 1.0, method).sum()

    compiled = jax.jit(jax.grad(compute_loss)).lower(weights, u, y).compile()
    return compiled(weights, u, y), compiled.memory_analysis().temp_size_in_bytes - u.nbytes - y.nbytes


def test_adjoint_method_gives_the_same_gradient_in_far_less_memory():
    expected, backprop_bytes = compute_gradient("backprop", 2000)
    actual, adjoint_bytes = compute_gradient("adjoint", 2000)
    assert np.asarray(actual) == pytest.approx(np.asarray(expected), rel=1e-3, abs=1e-6)
    assert adjoint_bytes < 0.02 * backprop_bytes


def test_saturating_output_is_distinguished_from_an_idle_one():
    random = np.random.default_rng(0)
    u = random.normal(size=(2000, 1))
    u[:500] = 0
    y = np.c_[np.minimum(u, 1), np.abs(u), u.round()]
    dataset = Dataset([(u.copy(), y)])
    low, high = (
        dataset.output_mean + dataset.output_scale * limits for limits in dataset.find_saturation_limits([0, 1, 2])
    )
    assert np.isinf(low).all() and high == pytest.approx([1, np.inf, np.inf])


def test_surrogate_inputs_keep_the_range_and_the_rate_of_change():
    u = np.random.default_rng(0).normal(size=(1100, 2)).cumsum(axis=0)
    u = u[100:] - u[:-100]
    surrogate = generate_surrogate(u, len(u), np.random.default_rng(1))
    assert np.ptp(surrogate, axis=0) == pytest.approx(np.ptp(u, axis=0)) and not np.allclose(surrogate, u)
    assert np.diff(surrogate, axis=0).std(axis=0) == pytest.approx(np.diff(u, axis=0).std(axis=0), rel=0.5)


@pytest.mark.slow
def test_ensemble_learns_an_overflowing_tank_from_a_short_log(monkeypatch):
    def simulate_log(seed):
        random = np.random.default_rng(seed)
        level = [1.0]
        flow = np.convolve(random.uniform(0, 2, 33).repeat(16), np.ones(17) / 17, "valid")
        for inflow in flow[:-1]:
            level.append(min(level[-1] + 0.15 * (inflow - level[-1] ** 0.5), 1.7))
        measured = np.where(np.array(level) < 1.7, np.minimum(level + 0.01 * random.normal(size=512), 1.7), 1.7)
        return pd.DataFrame({"flow": flow, "level": measured})

    structure = replace(neural.STRUCTURE, refit_ratio=2.0, ensemble=EnsembleSettings(member_count=5))
    monkeypatch.setattr(neural, "STRUCTURE", structure)
    model = lw.fit(simulate_log(0), inputs="flow", outputs="level", dt=1, hidden_states=0, progress=False)
    assert model.predict(simulate_log(1), dt=1)["level"].max() < 1.72
    assert model.score(simulate_log(1), dt=1)["level"] < 0.3 * model.baseline.score(simulate_log(1), dt=1)["level"]
