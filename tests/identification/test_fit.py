import json
import subprocess
import sys

import numpy as np
import onnx
import pandas as pd
import pytest
from scipy.integrate import odeint

import loopwright as lw
from loopwright.errors import DataError, ModelError

DT = 0.02
STAGE = {"inputs": "force", "outputs": "position", "integrates": {"position": "velocity"}, "progress": False}


def simulate_stage(seed, friction, samples=1500):
    """Return the log of a mass on a rail: dv/dt = 2 force - 3 v - friction * tanh(v / 0.1)."""
    random = np.random.default_rng(seed)
    force = np.repeat(random.uniform(-2, 2, samples // 15), 15)
    states = [np.zeros(2)]
    for u in force[:-1]:
        rate = lambda x, _, u=u: [x[1], 2 * u - 3 * x[1] - friction * np.tanh(x[1] / 0.1)]  # noqa: E731
        states.append(odeint(rate, states[-1], [0, DT])[1])
    position = np.array(states)[:, 0] + 1e-4 * random.normal(size=samples)
    return pd.DataFrame({"time [s]": DT * np.arange(samples), "force [N]": force, "position [m]": position})


@pytest.fixture(scope="module")
def neural():
    return lw.fit(simulate_stage(0, 0.8), hidden_states=0, width=6, **STAGE)


@pytest.mark.slow
def test_a_linear_fit_finds_the_true_coefficients():
    model = lw.fit(simulate_stage(0, 0.0), structure="linear", **STAGE)
    assert [signal.label for signal in model.states] == ["position [m]", "velocity [m/s]"]
    rates = model.dynamics(np.eye(2, 4), np.eye(1, 4, 2), []).full()
    assert rates[:, :3] - rates[:, 3:] == pytest.approx(np.array([[0, 1, 0], [0, -3, 2]]), abs=0.01)


def test_a_network_learns_friction(neural):
    for speed in (-0.5, -0.1, 0.1, 0.5):
        expected = 2 * 0.5 - 3 * speed - 0.8 * np.tanh(speed / 0.1)
        assert float(neural.dynamics([0, speed], 0.5, [])[1]) == pytest.approx(expected, abs=0.03)
    assert neural.score(simulate_stage(1, 0.8), warmup=20)["position"] < 0.01


@pytest.mark.slow
def test_the_same_seed_gives_the_same_file(neural, tmp_path):
    repeated = lw.fit(simulate_stage(0, 0.8), hidden_states=0, width=6, **STAGE)
    assert repeated.save(tmp_path / "a.onnx").read_bytes() == neural.save(tmp_path / "b.onnx").read_bytes()


def test_stored_metadata_has_the_keys_of_version_1(neural, tmp_path):
    metadata = {entry.key: entry.value for entry in onnx.load(neural.save(tmp_path / "m.onnx")).metadata_props}
    stored = json.loads(metadata["loopwright.network"])
    entries = stored["description"]["origin"]
    keys = "structure measured spread sample_time integrator training_step substeps encoder weights validation_rmse"
    assert list(entries) == [*keys.split(), "covered", "notes", "interrupted"]
    assert (stored["format_version"], entries["integrator"]) == (1, "RK4")
    assert lw.load_model(tmp_path / "m.onnx").metadata == neural.metadata


def test_only_the_warmup_outputs_set_the_state(neural):
    log = simulate_stage(1, 0.8, 150)
    corrupted = log.copy()
    corrupted.iloc[20:, 2] = 99.0
    assert np.array_equal(neural.predict(log, warmup=20)["position"], neural.predict(corrupted, warmup=20)["position"])


@pytest.mark.slow
def test_loading_and_scoring_need_no_jax(neural, tmp_path):
    log = simulate_stage(1, 0.8, 150)
    log.to_csv(tmp_path / "log.csv", index=False)
    neural.save(tmp_path / "m.onnx")
    code = "import sys, loopwright as lw; print(lw.load_model('m.onnx').score('log.csv')['position'])"
    code += "; assert 'jax' not in sys.modules"
    stdout_text = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    assert float(stdout_text) == pytest.approx(neural.score(log)["position"], rel=1e-3)


def test_outliers_hardly_move_the_coefficients():
    log = simulate_stage(0, 0.0)
    log.iloc[5::37, 2] += 0.3
    # A NumPy integer, as a loop over np.arange gives.
    model = lw.fit(log, structure="linear", hidden_states=np.int64(0), **STAGE)
    assert float(model.dynamics([0, 0.5], 1, [])[1]) == pytest.approx(2 - 3 * 0.5, abs=0.02)


def test_ctrl_c_keeps_the_best_model_so_far(monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("loopwright.identification.structures.neural.NeuralStructure._try_variants", raise_interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        lw.fit(simulate_stage(0, 0.8), hidden_states=0, width=6, **STAGE)
    model = caught.value.result
    assert model.metadata.is_interrupted and "interrupted" in model.notes[-1]
    assert model.score(simulate_stage(1, 0.8), warmup=20)["position"] < 0.02


def test_assessment_compares_the_model_with_a_linear_one(neural, tmp_path):
    log = simulate_stage(1, 0.8, 600)
    log.iloc[300, 1] = 5.0
    assessment = lw.assess(neural, log)
    errors = assessment.errors.loc["position [m]"]
    assert errors["free run, model"] == pytest.approx(neural.score(log)["position"])
    assert errors["1 ahead, model"] < errors["50 ahead, model"] < 0.5 * errors["50 ahead, linear"]
    assert assessment.ranges.loc["force [N]", ["assessed to", "% outside"]].tolist() == pytest.approx([5, 1 / 6], abs=3)
    page = assessment.report(tmp_path / "model.html").read_text()
    assert "best linear model" in page and "on an STM32F405 (estimated)" in page


def test_run_reports_when_it_left_the_range_of_the_log(neural, tmp_path):
    controller = lw.MPC(neural, dt=DT, horizon=10, weights={"position": 100, "force": 1e-3}, bounds={"force": (-4, 4)})
    run = lw.simulate(lw.Design(controller), lw.Scenario(neural, duration=2, reference={"position": lw.steps({1: 50})}))
    # Nothing depends on the position, so the model holds however far it goes.
    assert list(run.beyond_data) == ["force"]
    assert run.beyond_data["force"][[0, -1]] == pytest.approx([0, 4 - neural.covered["force"][1]])
    assert "outside that in" in repr(lw.Run.load(run.save(tmp_path / "run.csv")))


def test_damaged_or_foreign_file_raises_model_error(neural, tmp_path):
    path = neural.save(tmp_path / "m.onnx")
    original = path.read_bytes()
    foreign = onnx.load(path)
    foreign.producer_name = "pytorch"
    del foreign.metadata_props[:]
    weight = foreign.graph.initializer[3].raw_data
    for content, message in [
        (original[:300], "damaged"),
        (b"time,speed\n", "not an ONNX file"),
        (original.replace(weight, weight[::-1]), "damaged or edited"),
        (foreign.SerializeToString(), "no fitted model"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ModelError, match=message):
            lw.load_model(path)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda log: log[:60], {}, "too little data"),
        (lambda log: log.assign(**{"force [N]": 1.0}), {}, "'force' is constant"),
        (lambda log: log, {"inputs": "position"}, "named twice"),
        (lambda log: log, {"integrates": {"angle": "speed"}}, "'angle', which is not an output"),
        (lambda log: log, {"structure": "liner"}, "Did you mean 'linear'"),
    ],
)
def test_unusable_log_or_argument_raises_data_error(change, options, message):
    with pytest.raises(DataError, match=message):
        lw.fit(change(simulate_stage(0, 0.0, 300)), **STAGE | options)
