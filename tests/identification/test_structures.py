"""Every structure, against the equations that made its log: in ONNX Runtime, in a free run and in a closed loop."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

import loopwright as lw

DT = 0.05


def create_heater(**guesses):
    """Return two lags in series, of which the second loses heat faster than linearly."""
    return lw.Model(
        states={"coil": "K", "heat": "K"},
        inputs={"power": "W"},
        parameters={"gain": 4.0, "loss": 1.0, "cubic": 1.5} | guesses,
        dynamics=lambda v: [v.gain * v.power - 4 * v.coil, 3 * v.coil - v.loss * v.heat - v.cubic * v.heat**3],
    )


def simulate_log(seed, samples=1024):
    random = np.random.default_rng(seed)
    power = random.uniform(-1.5, 1.5, samples // 8).repeat(8)
    states = create_heater().step(DT).mapaccum(samples)(0, power[None], [4, 1, 1.5]).full()
    heat = np.r_[0, states[1, :-1]] + 1e-3 * random.normal(size=samples)
    return pd.DataFrame({"time [s]": DT * np.arange(samples), "power [W]": power, "heat [K]": heat})


QUICK = lw.Training(horizon=128, restarts=0)
ADAM = lw.Training(horizon=16, steps=800, batch=16, learning_rate=0.01)
NEURAL = {"hidden_states": 1, "width": 6, "training": QUICK}
CASES = {
    "neural": NEURAL,
    "deep": {"hidden_states": 1, "layers": (8, 8), "training": ADAM},
    "next_state": NEURAL | {"structure": "next_state"},
    "difference": NEURAL | {"structure": "difference"},
    "window": {"structure": "window", "lags": 1, "width": 12, "training": QUICK},
    "rnn": {"structure": "rnn", "hidden_states": 4, "training": ADAM},
    "gru": {"structure": "gru", "hidden_states": 3, "training": lw.Training(**vars(ADAM) | {"pretrain": True})},
    "rbf": {"structure": "rbf", "hidden_states": 1, "width": 16, "training": QUICK},
    "linear": {"structure": "linear", "hidden_states": 1, "training": QUICK},
    "grey": {"structure": lw.GreyBox(create_heater(loss=3.0, cubic=0.0), ["loss", "cubic"]), "training": QUICK},
    "residual": {
        "structure": lw.GreyBox(create_heater(cubic=0.0), ["loss"], residual=["heat"], features=["heat"]),
        "training": QUICK,
    },
}


def assert_matches_onnx_runtime(model, path):
    onnx.checker.check_model(path, full_check=True)
    x = np.random.default_rng(0).normal(0, 0.4, (2, len(model.states))).astype(np.float32)
    u = np.float32([[1], [-1]])
    dynamics, outputs = onnxruntime.InferenceSession(path).run(None, {"x": x, "u": u})
    point = (x.T, u.T, model.operating_point[2])
    tolerances = {"rel": 1e-3, "abs": 1e-3}  # float32 beside float64
    assert dynamics == pytest.approx(model.dynamics(*point).full().T, **tolerances)
    assert outputs == pytest.approx(model.select(["heat"])(*point).full().T, **tolerances)


def assert_closed_loop_tracks(model, tolerance):
    controller = lw.MPC(
        model, dt=DT, horizon=10, weights={"heat": 1}, rate_weights={"power": 0.01}, bounds={"power": (-1.5, 1.5)}
    )
    design = lw.Design(controller, lw.EKF(model, measured={"heat": 1e-3}))
    run = lw.simulate(design, lw.Scenario(create_heater(), duration=4, reference={"heat": 0.7}, noise={"heat": 1e-3}))
    assert run.rms_error("heat", start=2) < tolerance


def assert_plan_transfers_to_plant(model):
    """A plan made on the model works on the true equations, and the model as a plant does what they do."""
    controller = lw.MPC(
        model, dt=DT, horizon=40, weights={"heat": 1}, rate_weights={"power": 0.01}, bounds={"power": (-1.5, 1.5)}
    )
    power = lw.plan(controller, reference={"heat": 0.7}, starts=1)["power"]
    player = lw.Design(lw.OpenLoop(create_heater(), dt=DT, measured="heat"))
    true, learned = (
        lw.simulate(player, lw.Scenario(plant, duration=2, reference={"power": power}))
        for plant in (create_heater(), model)
    )
    assert true["heat"][-1] == pytest.approx(0.7, abs=0.06)
    assert learned["heat"][-10:] == pytest.approx(true["heat"][-10:], abs=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_structure_predicts_exports_and_closes_a_loop(case, tmp_path):
    path = lw.fit(simulate_log(0), inputs="power", outputs="heat", progress=False, **CASES[case]).save(
        tmp_path / "m.onnx"
    )
    model = lw.load_model(path)
    if case != "linear":
        assert model.score(simulate_log(1, 400))["heat"] < 0.4 * model.baseline.score(simulate_log(1, 400))["heat"]
    if case == "grey":
        assert model.operating_point[2] == pytest.approx([4, 1, 1.5], rel=0.01)
    assert_matches_onnx_runtime(model, path)
    assert_closed_loop_tracks(model, 0.1 if case == "linear" else 0.02)
    if case != "linear":
        assert_plan_transfers_to_plant(model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": 32}, "lists the widths"),
        ({"layers": [32, 10_000]}, "from 2 to 256"),
        ({"layers": [8], "width": 8}, "Omit width"),
        ({"structure": "gru", "lags": 2}, "lags has no meaning"),
        ({"structure": lw.GreyBox(create_heater(), ["loss"]), "inputs": "time"}, "has the inputs power"),
        ({"structure": lw.GreyBox(create_heater(gain=1e9), ["loss"]), "training": QUICK}, "diverge"),
    ],
)
def test_invalid_arguments_raise_loopwright_error(options, message):
    with pytest.raises(lw.LoopwrightError, match=message):
        lw.fit(simulate_log(0), **{"inputs": "power", "outputs": "heat", "progress": False} | options)
