import numpy as np
import pytest

import loopwright as lw
from loopwright.examples import quadrotor

TANK = lw.Model(
    states=["level"], inputs=["flow"], parameters={"rain": 0.0}, dt=0.1, dynamics=lambda v: [v.level + v.flow + v.rain]
)


def test_gains_and_bounds_follow_their_schedules(tmp_path):
    design = lw.Design(lw.PID(TANK, track="level", kp=0.1, bounds={"flow": (-1, 1)}))
    tunables = {
        "pid.kp": lw.steps({1: 0.3}),
        "flow.low": lw.steps({2: 0.5, 3: -1}),
        "flow.high": lw.steps({2: 0.6, 3: -0.8}),
    }
    run = lw.simulate(design, lw.Scenario(TANK, duration=4, reference={"level": 1}, tunables=tunables))
    gain = np.repeat([0.1, 0.3, 0.3, 0.3], 10)
    low = np.repeat([-1, -1, 0.5, -1], 10)
    high = np.repeat([1, 1, 0.6, -0.8], 10)
    np.testing.assert_array_equal(run.tunables["pid.kp"], gain)
    np.testing.assert_allclose(run["flow"][:20], (gain * (1 - run["level"]))[:20], atol=1e-6)
    assert np.all((low - 1e-6 <= run["flow"]) & (run["flow"] <= high + 1e-6))
    assert "PID" in repr(run)
    assert "iterations" not in repr(run)
    assert "pid.kp" in run.report(tmp_path / "report.html").read_text()


def test_previewed_parameter_follows_the_plant_unless_it_has_a_reference(tmp_path):
    design = lw.Design(lw.MPC(TANK, horizon=3, weights={"level": 1, "flow": 1e-6}, preview=["rain"]))
    scenario = lw.Scenario(TANK, duration=2, parameters={"rain": lw.steps({1: 0.5})})
    previewed = lw.simulate(design, scenario)
    unpreviewed = lw.simulate(design, scenario.replace(reference={"rain": 0}))
    assert np.abs(previewed["level"]).max() < 1e-3
    assert unpreviewed["level"].max() == pytest.approx(0.5, abs=1e-3)
    assert previewed.tracked == ["level"]
    assert "value in the controller" in unpreviewed.report(tmp_path / "report.html").read_text()


def test_angle_error_is_wrapped():
    wheel = lw.Model(states={"angle": "rad"}, inputs=["rate"], angles=["angle"], dynamics=lambda v: [v.rate])
    design = lw.Design(lw.PID(wheel, dt=0.1, track="angle", kp=3))
    run = lw.simulate(design, lw.Scenario(wheel, duration=5, initial={"angle": 3}, reference={"angle": -3}))
    assert run.error("angle")[0] == pytest.approx(6 - 2 * np.pi)
    assert run["angle"][-1] == pytest.approx(2 * np.pi - 3, abs=1e-4)
    assert run.cost[-1] < 1e-8


@pytest.mark.slow
@pytest.mark.parametrize("reference", [{"qz": 0.6}, {"qw": -0.8, "qz": -0.6}])
def test_a_quaternion_reference_may_be_partial_or_of_either_sign(reference):
    run = lw.simulate(quadrotor.design, lw.Scenario(quadrotor.quadrotor, duration=3, reference=reference))
    assert (run["qw"][-1], run["qz"][-1]) == pytest.approx((0.8, 0.6), abs=1e-3)
    assert max(run.rms_error(part, start=2.5) for part in ("qw", "qz")) < 1e-3
    assert run.cost[-1] < 1e-4


def test_report_shows_infeasibility_and_estimates_without_a_plant_signal(tmp_path):
    model = TANK.with_disturbance("flow")
    mpc = lw.MPC(model, horizon=2, weights={"level": 1, "flow": 1}, bounds={"flow": (-1, 1), "level": (-1, 1)})
    design = lw.Design(mpc, lw.EKF(model, measured={"level": 0.01}))
    run = lw.simulate(design, lw.Scenario(TANK, duration=3, bias={"flow": 0.1}, faults=[lw.Spike("flow", 2, 6)]))
    assert run["flow_disturbance"][19] == pytest.approx(0.1, abs=0.01)
    assert run.violation("level").max() > 4
    page = run.report(tmp_path / "report.html").read_text()
    assert all(text in page for text in ("the hard limits could not all hold (", "flow_disturbance", "level violation"))
