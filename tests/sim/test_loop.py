import numpy as np
import pytest

import loopwright as lw
from loopwright.errors import DesignError, SimulationError
from loopwright.examples import cart_pole, dc_motor, quadrotor
from loopwright.signals import Signal
from loopwright_hil import Target

DT = 0.1
HORIZON = 5
Q = 10.0
R = 0.5


def create_tank(gain=1.0, leak=0.9, level="m", **changes):
    parts = {
        "states": {"level": level},
        "inputs": {"flow": "m"},
        "parameters": {"rain": 0.0},
        "dynamics": lambda v: [leak * v.level + gain * v.flow + v.rain],
    }
    return lw.Model(name="tank", dt=DT, **(parts | changes))


DESIGN = lw.Design(lw.MPC(create_tank(), horizon=HORIZON, weights={"level": Q, "flow": R}, tolerance=0))


def compute_optimal_flow(level, references, rain):
    """The same MPC as linear least squares."""
    k = np.arange(1, HORIZON + 1)
    effect = np.tril(0.9 ** (k[:, None] - k))
    free = 0.9**k * level + effect.sum(axis=1) * rain
    return np.linalg.solve(Q * effect.T @ effect + R * np.eye(HORIZON), Q * effect.T @ (references - free))[0]


@pytest.mark.parametrize("preview", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_loop_matches_a_numpy_implementation(seed, preview):
    random = np.random.default_rng(seed)
    length = 30 + HORIZON
    reference, rain, forecast = (
        np.repeat(random.normal(size=40), random.integers(1, 5, 40))[:length] for _ in range(3)
    )
    scenario = lw.Scenario(
        create_tank(gain=1.2),
        duration=3,
        initial={"level": 2},
        reference={"level": reference},
        parameters={"rain": rain},
        tunables={"rain": forecast},
        noise={"level": 0.1},
        preview=preview,
    )
    run = lw.simulate(DESIGN, scenario)
    assert len(run) == 30
    level = run["level"]
    flow = run["flow"]
    np.testing.assert_allclose(level, [2, *(0.9 * level + 1.2 * flow + rain[:30])[:-1]], atol=1e-12)
    previews = [reference[k + 1 : k + 1 + HORIZON] if preview else reference[k] for k in range(30)]
    np.testing.assert_allclose(
        flow, list(map(compute_optimal_flow, run.measurements["level"], previews, forecast)), atol=1e-4
    )
    np.testing.assert_allclose(run.cost, (Q * (level - reference[:30]) ** 2 + R * flow**2) / 2)
    assert run.rms_error("level", start=1) == pytest.approx(np.sqrt(np.mean((level - reference[:30])[10:] ** 2)))


def test_only_changed_preview_points_are_sent(monkeypatch):
    sent = []
    send = Target.set_reference

    def record_and_send(target, point, values):
        sent.append((point, values[0]))
        send(target, point, values)

    monkeypatch.setattr(Target, "set_reference", record_and_send)
    lw.simulate(DESIGN, lw.Scenario(create_tank(), duration=9, reference={"level": lw.steps({0.3: 1, 4: 2})}))
    assert sent == [(0, 0), (3, 1), (HORIZON, 2)]


def test_sensors_add_seeded_noise_before_quantisation():
    def measure_level(**sensors):
        run = lw.simulate(DESIGN, lw.Scenario(create_tank(), duration=500, **sensors))
        return run.measurements["level"], run["level"]

    measured, actual = measure_level(noise={"level": 0.2}, resolution={"level": 0.125})
    assert np.all(measured % 0.125 == 0)
    assert np.std(measured - actual) == pytest.approx(np.hypot(0.2, 0.125 / 12**0.5), rel=0.05)
    assert np.array_equal(measure_level(noise={"level": 1})[0], measure_level(noise={"level": 1})[0])
    assert not np.array_equal(measure_level(noise={"level": 1})[0], measure_level(noise={"level": 1}, seed=1)[0])


def test_signals_are_matched_by_name_and_missing_outputs_are_estimated():
    def create_model(states, inputs, **extra):
        return lw.Model(states=states, inputs=inputs, dt=DT, dynamics=lambda v: {"a": v.u, "b": 2 * v.w}, **extra)

    controller_model = create_model(["a", "b"], ["u", "w"], outputs=["sum"], observe=lambda v: [v.a + v.b])
    design = lw.Design(lw.MPC(controller_model, horizon=2, weights={"a": 1, "sum": 1, ("u", "w"): 1e-5}))
    run = lw.simulate(
        design, lw.Scenario(create_model(["b", "a"], ["w", "u"]), duration=1, reference={"a": 1, "sum": 5})
    )
    assert [run[name][-1] for name in ("a", "b", "u", "w", "sum")] == pytest.approx([1, 4, 1, 2, 5], abs=1e-2)
    assert "sum error (estimated)" in repr(run)


class Bucket:
    """A plant that is not a Model, and is interrupted at its eleventh step."""

    name = "bucket"
    inputs = (Signal("flow"),)
    parameters = ()
    signals = (Signal("level"),)

    def start(self, dt, initial):
        self.levels = [1.0]
        return self

    def read(self, inputs, parameters):
        return np.array(self.levels[-1:])

    def advance(self, inputs, parameters):
        if len(self.levels) > 10:
            raise KeyboardInterrupt
        self.levels.append(self.levels[-1] + inputs[0])


def test_an_interrupted_run_keeps_its_steps():
    bucket = Bucket()
    with pytest.raises(KeyboardInterrupt) as caught:
        lw.simulate(DESIGN, lw.Scenario(bucket, duration=100))
    assert caught.value.run["level"].tolist() == bucket.levels
    assert "Ended early" in repr(caught.value.run)


def test_divergence_error_names_the_signal_and_has_the_partial_run(tmp_path):
    with pytest.raises(SimulationError, match=r"diverged at .* 'level' is") as caught:
        lw.simulate(DESIGN, lw.Scenario(create_tank(gain=-1, leak=1.5), duration=100, initial={"level": 1}))
    run = caught.value.run
    assert 10 < len(run) < 1000
    assert np.isfinite(run["level"]).all()
    assert "diverged" in run.report(tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("plant", "options", "message"),
    [
        (create_tank(), {"reference": {"levle": 1}}, "Did you mean 'level'"),
        (create_tank(), {"parameters": {"snow": 1}}, "no parameter of the plant"),
        (create_tank(), {"tunables": {"Rain": 1}}, "Did you mean 'rain'"),
        (create_tank(), {"initial": {"flow": 1}}, "no state of the plant"),
        (create_tank(), {"initial": {"level": np.nan}}, "finite"),
        (create_tank(), {"noise": {"level": -1}}, "zero or more"),
        (create_tank(), {"reference": 3}, "by name"),
        (create_tank(), {"duration": 0}, "greater than 0"),
        (create_tank(), {"duration": 1e12}, "Give a duration of up to"),
        (create_tank(), {"duration": 1e308}, "Give a duration of up to"),
        (create_tank(), {"seed": -1}, "seed"),
        (create_tank(level="mm"), {}, "'level' is in m in the design, but in mm"),
        (create_tank(inputs=["flow", "drain"]), {}, "'drain', which the design does not drive"),
        (lw.plants.dc_motor(), {}, "drives 'flow'"),
        (lw.plants.dc_motor, {}, "must be an lw.Model"),
    ],
)
def test_invalid_scenario_raises_design_error(plant, options, message):
    with pytest.raises(DesignError, match=message):
        lw.simulate(DESIGN, lw.Scenario(plant, **({"duration": 1} | options)))


def test_the_motor_example_rejects_its_load_in_sil_and_on_the_emulated_chip():
    sil_run = lw.simulate(dc_motor.design, dc_motor.scenario)
    chip_run = lw.simulate(dc_motor.design, dc_motor.scenario, on="stm32f405")
    np.testing.assert_allclose(chip_run["speed"], sil_run["speed"], atol=2e-3)
    assert abs(chip_run.error("speed")[600:680].mean()) < 0.02
    assert chip_run.estimates["load"][-200:].mean() == pytest.approx(0.2, abs=0.01)
    assert (chip_run.clock, sil_run.clock, sil_run.ram_bytes) == ("instructions", "nanoseconds", None)
    assert chip_run.ram_bytes == lw.build(dc_motor.design, "stm32f405").ram_bytes


def test_the_cart_pole_example_swings_up():
    run = lw.simulate(cart_pole.design, cart_pole.scenario)
    assert run["angle"][0] == np.pi
    assert max(run.rms_error("angle", start=4), run.rms_error("position", start=4)) < 0.01


def test_quadrotor_example_converges_to_its_trajectory():
    run = lw.simulate(quadrotor.design, quadrotor.scenario)
    assert max(run.rms_error(axis, start=2) for axis in "xyz") < 0.02
