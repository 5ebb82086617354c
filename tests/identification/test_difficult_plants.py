"""Plants that a few states and a network cannot fit without help from the search."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import loopwright as lw
from loopwright.errors import DataError
from loopwright.identification.dataset import Dataset
from loopwright.identification.training.dead_time import estimate_delay

NOISE = 0.02


def simulate_pipe(seed, delay_samples, samples=1000):
    """Return the log of a lag of 4 s behind a dead time of `delay_samples` samples, at rest until the log begins."""
    random = np.random.default_rng(seed)
    pole = np.exp(-0.5 / 4)
    valve = random.uniform(1, 5, samples).repeat(random.integers(3, 25, samples))[:samples]
    flow = lfilter(np.r_[np.zeros(delay_samples + 1), 2 * (1 - pole)], [1, -pole], valve) + random.normal(
        0, NOISE, samples
    )
    return pd.DataFrame({"time [s]": 0.5 * np.arange(samples), "valve": valve, "flow": flow})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    fitted = lw.fit(simulate_pipe(0, 25), inputs="valve", outputs="flow", hidden_states=0, progress=False)
    return lw.load_model(fitted.save(tmp_path_factory.mktemp("pipe") / "pipe.onnx"))


@pytest.mark.slow
def test_dead_time_is_estimated_and_a_linear_plant_gets_a_linear_model(model):
    assert model.delay == 12.5 and model.structure == "linear" and len(model.states) == 1
    assert "dead time of 12.5 s" in model.notes[0]
    rates = model.dynamics(np.eye(1, 3), np.eye(1, 3, 1), []).full()[0]
    assert rates[:2] - rates[2] == pytest.approx([-1 / 4, 2 / 4], rel=0.01)


@pytest.mark.slow
def test_free_run_estimates_the_input_from_before_the_log(model):
    # The warm-up ends before the first logged input acts.
    assert model.score(simulate_pipe(1, 25, 60), warmup=20)["flow"] < 2 * NOISE
    assert lw.assess(model, simulate_pipe(1, 25, 300)).errors.iloc[0].max() < 3 * NOISE


@pytest.mark.parametrize("delay_samples", [0, 3, 40, 150])
def test_initial_dead_time_estimate_is_close(delay_samples):
    log = simulate_pipe(delay_samples, delay_samples)
    assert estimate_delay(Dataset([(log[["valve"]].to_numpy(), log[["flow"]].to_numpy())])) == pytest.approx(
        delay_samples, abs=3
    )


@pytest.mark.parametrize(("delay", "message"), [(-1, "zero or more"), (12500, "in seconds")])
def test_invalid_delay_raises_data_error(delay, message):
    with pytest.raises(DataError, match=message):
        lw.fit(simulate_pipe(0, 25), inputs="valve", outputs="flow", delay=delay, progress=False)


@pytest.mark.slow
def test_unsigned_speed_is_predicted():
    def simulate_log(seed):
        random = np.random.default_rng(seed)
        drive = random.choice([-1.0, 1.0], 100).repeat(5)
        speed = lfilter([0, 0.1], [1, -1.6, 0.7], drive)
        return pd.DataFrame({"drive": drive, "speed": np.abs(speed) + random.normal(0, 0.01, 500)})

    training = lw.Training(restarts=0, horizon=128)
    model = lw.fit(simulate_log(0), inputs="drive", outputs="speed", dt=1, width=8, training=training, progress=False)
    assert model.score(simulate_log(1), dt=1)["speed"] < 0.25 * model.baseline.score(simulate_log(1), dt=1)["speed"]
