import casadi as ca
import numpy as np
import pandas as pd
import pytest

import loopwright as lw
from loopwright.errors import DesignError
from loopwright.sim.plant.base import ModelPlant

DT = 0.1
SIGNALS = {"states": ["x"], "inputs": ["u"], "parameters": {"load": 0}}
INTEGRATOR = lw.Model(**SIGNALS, dynamics=lambda v: [v.u + v.load])
DESIGN = lw.Design(lw.OpenLoop(INTEGRATOR, dt=DT))


def simulate_plant(plant=INTEGRATOR, **options):
    return lw.simulate(DESIGN, lw.Scenario(plant, duration=1, **options))


@pytest.mark.parametrize(
    "schedule",
    [
        lw.steps({0.32: 5, 0.36: 0}),
        lambda t: 5 if 0.32 <= t < 0.36 else 0,
        pd.Series([5, 0], index=[0.32, 0.36]),
        pd.DataFrame({"load": [5, 0]}, index=pd.to_timedelta([320, 360], unit="ms")),
        pd.Series([0, 5, 0], index=pd.Timestamp("2020-01-01") + pd.to_timedelta([0, 320, 360], unit="ms")),
    ],
)
def test_pulse_between_two_samples_applies_its_impulse(schedule):
    np.testing.assert_allclose(simulate_plant(parameters={"load": schedule})["x"], [0] * 4 + [0.2] * 6, atol=1e-8)


def test_a_function_is_followed_between_the_samples():
    run = simulate_plant(parameters={"load": lambda t: np.cos(200 * t)})
    np.testing.assert_allclose(run["x"], np.sin(200 * run.time) / 200, atol=1e-7)


@pytest.mark.parametrize(
    ("function", "mean"),
    [
        (lambda t: (t * 1000) % 1 < 0.3, 0.3),
        (lambda t: (t * 320 + 0.4) % 1 < 0.02, 0.02),
        (lambda t: np.sin(2 * np.pi * 320 * t) ** 2, 0.5),
    ],
)
def test_function_faster_than_the_probes_integrates_to_its_mean(function, mean):
    run = simulate_plant(parameters={"load": function})
    np.testing.assert_allclose(run["x"], mean * run.time, atol=1e-6)


def test_float32_rounding_is_not_treated_as_variation():
    run = simulate_plant(parameters={"load": lambda t: np.float32(300 + 0.01 * t)})
    np.testing.assert_allclose(run["x"], 300 * run.time + 0.005 * run.time**2, rtol=1e-7)


@pytest.mark.parametrize("function", [lambda t: (t * 1e5) % 1 < 0.3, lambda t: np.sin(1e7 * t)])
def test_function_beyond_the_segment_limit_raises_design_error(function):
    with pytest.raises(DesignError, match=r"parameters\['load'\] varies too fast.*4,096.*average"):
        simulate_plant(parameters={"load": function})


def test_a_random_function_has_one_value_per_step():
    random = np.random.default_rng(0)
    run = simulate_plant(parameters={"load": lambda _: random.normal()})
    np.testing.assert_allclose(np.diff(run["x"]), DT * run["load"][:-1])


def test_discrete_plant_samples_its_parameters_at_each_plant_step():
    plant = lw.Model(**SIGNALS, dt=0.02, dynamics=lambda v: [v.x + v.load])
    assert simulate_plant(plant, parameters={"load": lw.steps({0.31: 1, 0.37: 0})})["x"][-1] == 3
    assert simulate_plant(plant, parameters={"load": lambda t: t})["x"][1] == pytest.approx(0.2)
    with pytest.warns(UserWarning, match="between two steps of the plant"):
        simulate_plant(plant, parameters={"load": lw.steps({0.311: 1, 0.312: 0})})


def test_unsampled_reference_pulse_warns():
    with pytest.warns(UserWarning, match=r"reference\['u'\] is 1 from 0.32 to 0.36 s"):
        simulate_plant(reference={"u": lw.steps({0.32: 1, 0.36: 0})})


def test_an_integer_index_is_in_seconds_unless_it_numbers_the_control_steps():
    assert simulate_plant(reference={"u": pd.Series([3, 4], index=[0, 1])})["u"].tolist() == [3] * 10
    for index in (None, list(range(5, 15))):
        assert simulate_plant(reference={"u": pd.Series(range(10), index=index)})["u"].tolist() == list(range(10))


@pytest.mark.parametrize("role", ["reference", "parameters"])
@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        (np.arange(100), "has 100 values, but the run has 10 control steps"),
        (pd.Series([1, 2], index=[0.5, 0.1]), "ascending times"),
        (pd.Series([1, 2], index=["a", "b"]), "ascending times"),
        (pd.Series([1, 2], index=[50.0, 51.0]), "starts at 50 s"),
    ],
)
def test_a_schedule_that_does_not_fit_the_run_is_rejected(role, schedule, message):
    with pytest.raises(DesignError, match=message):
        simulate_plant(**{role: {"u" if role == "reference" else "load": schedule}})


def test_a_surplus_that_repeats_the_last_value_is_accepted():
    assert simulate_plant(reference={"u": np.minimum(np.arange(100), 4)})["u"][-1] == 4


def test_a_short_array_is_held_with_a_warning_and_a_replaced_duration_cuts_an_array():
    with pytest.warns(UserWarning, match="has 3 values"):
        assert simulate_plant(reference={"u": [0, 1, 2]})["u"][-1] == 2
    scenario = lw.Scenario(INTEGRATOR, duration=10, reference={"u": np.arange(100)})
    assert lw.simulate(DESIGN, scenario.replace(duration=0.3))["u"].tolist() == [0, 1, 2]


def test_a_lag_filters_an_angle_output_across_its_wrap():
    def compute_outputs(v):
        return [ca.atan2(ca.sin(v.turn), ca.cos(v.turn))]

    plant = lw.Model(
        states=["turn"], inputs=["u"], outputs=["x"], angles=["x"], dynamics=lambda _: [9], observe=compute_outputs
    )
    run = simulate_plant(plant, lag={"x": 0.05})
    expected = 9 * (run.time + 0.05 * np.expm1(-run.time / 0.05))
    np.testing.assert_allclose(np.unwrap(run.measurements["x"]), expected, atol=1e-6)


def test_lag_on_a_discrete_plant_is_integrated_in_substeps():
    plant = lw.Model(**SIGNALS, dt=0.0125, dynamics=lambda v: [v.x + 0.0125 * v.u])
    run = simulate_plant(plant, reference={"u": 1}, lag={"u": 0.2, "x": 0.2})
    decay = np.exp(-run.time / 0.2)
    np.testing.assert_allclose(run["x"], run.time - 0.2 * (1 - decay), atol=1e-12)
    np.testing.assert_allclose(run.measurements["x"], run.time * (1 + decay) - 0.4 * (1 - decay), atol=1e-4)


def test_an_initial_quaternion_is_completed():
    simulation = ModelPlant(lw.plants.quadrotor()).start(DT, {"qz": 0.6})
    np.testing.assert_allclose(simulation.read(np.ones(4), np.zeros(0))[3:7], [0.8, 0, 0, 0.6])
    with pytest.raises(DesignError, match=r"quaternion \(qw, qx, qy, qz\) zero"):
        ModelPlant(lw.plants.quadrotor()).start(DT, {"qw": 0})
