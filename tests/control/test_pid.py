"""The PID's start, retuning and slow sensors. benchmarks/oracles/families/pid.py compares it with the textbook's."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.codegen.bundle import create_unoptimised_design
from loopwright.errors import DesignError
from loopwright.imitation.features import Features
from loopwright_hil import open_target

DT = 0.1
KILN = lw.Model(
    states={"temperature": "K"},
    inputs={"power": "W"},
    nominal={"power": 400},
    dynamics=lambda v: [(v.power - (v.temperature - 300)) / 20],
)
PID = lw.PID(KILN, dt=DT, track="temperature", kp=3, ki=0.4, kd=1, setpoint_weight=0.6, bounds={"power": (0, 900)})
DESIGN = create_unoptimised_design(lw.Design(PID))
AT_REST = lw.Scenario(KILN, duration=20, initial={"temperature": 700}, reference={"temperature": 700})


def test_start_at_rest_is_bumpless():
    np.testing.assert_allclose(lw.simulate(DESIGN, AT_REST)["power"], 400, atol=1e-2)


@pytest.mark.parametrize(("name", "value"), [("pid.kp", 9), ("pid.setpoint_weight", 0), ("power.high", 600)])
def test_retuning_at_an_error_is_bumpless(name, value):
    with open_target(DESIGN) as target:
        target.set_reference(0, [710])
        before = target.step([700]).inputs[0]
        target.set_tunable(name, value)
        assert target.step([700]).inputs[0] == pytest.approx(before + 0.4 * DT * 10, abs=1e-2)


def test_retuning_without_integral_action_changes_the_gain():
    with open_target(DESIGN) as target:
        target.set_tunable("pid.ki", 0)
        target.set_tunable("pid.setpoint_weight", 1)
        target.set_reference(0, [710])
        assert target.step([700]).inputs[0] == 430
        target.set_tunable("pid.kp", 5)
        assert target.step([700]).inputs[0] == 450


def test_outage_is_not_integrated_but_counts_for_the_derivative():
    with open_target(DESIGN) as target:
        for name, value in {"pid.kp": 0, "pid.filter_time": 0}.items():
            target.set_tunable(name, value)
        target.set_reference(0, [700])
        *_, last = (target.step([sample]).inputs[0] for sample in [700, *[np.nan] * 49, 690])
    assert last == pytest.approx(400 + 0.4 * DT * 10 + 10 / (50 * DT), abs=1e-3)


def test_slow_sensor_is_a_pid_at_its_rate_also_in_the_fallback():
    supervisor = lw.Supervisor(fault_output={"power": 0}, fallback=PID)
    design = create_unoptimised_design(lw.Design(PID, sample_time=1, supervisor=supervisor))
    scenario = AT_REST.replace(reference={"temperature": lw.steps({0: 700, 5: 720})}, sample_time={"temperature": 1})
    temperature, rate, integral, expected = 700.0, 0.0, 0.0, []
    last = temperature
    for reference in [700] * 5 + [720] * 15:
        rate = (rate / 30 + temperature - last) / (1 / 30 + 1)
        integral += 0.4 * (reference - temperature)
        expected.append(400 + 3 * (0.6 * (reference - 700) - (temperature - 700)) + integral - rate)
        last = temperature
        temperature += (expected[-1] + 300 - temperature) * -np.expm1(-1 / 20)
    run = lw.simulate(design, scenario)
    assert run.result
    np.testing.assert_allclose(run["power"], np.repeat(expected, 10), atol=1e-2)
    taken_over = lw.simulate(design, scenario.replace(faults=[lw.Inject("deadline", time=2)]))
    np.testing.assert_allclose(taken_over["power"][30:], np.repeat(expected, 10)[30:], atol=1)
    lost = lw.simulate(design, scenario.replace(faults=[lw.Missing("temperature", start=10)]))
    assert lost["power"][120] > 0
    assert not lost["power"][135:].any()


def test_undeclared_slow_sensor_is_rejected():
    with pytest.raises(DesignError, match=r"lw.Design\(sample_time=1\)"):
        lw.simulate(DESIGN, AT_REST.replace(sample_time={"temperature": 1}))
    with pytest.raises(DesignError, match=r"lw.EKF\(sample_time="):
        lw.Design(PID, lw.EKF(KILN, measured={"temperature": 1}), sample_time=1)


def test_imitation_features_follow_retuning_and_missing_samples():
    scenario = AT_REST.replace(
        reference={"temperature": 720},
        tunables={"pid.kp": lw.steps({5: 6})},
        faults=[lw.Missing("temperature", start=8, end=8.2)],
    )
    run = lw.simulate(DESIGN, scenario)
    features = Features(PID, ["temperature", "pid.integral", "pid.rate"], tuned=["pid.kp"])
    table = features.compute_table(run, run["power"][:, None])
    is_sampled = np.isfinite(table).all(axis=1)
    temperature, integral, rate, kp = table[is_sampled].T
    expected = 400 + kp * (0.6 * 720 - temperature) + integral - rate
    np.testing.assert_allclose(run["power"][is_sampled], expected, atol=1e-2)
