"""The generated EKF against the textbook filter in double precision."""

import casadi as ca
import numpy as np
import pytest

import loopwright as lw
from loopwright.protocol import Status
from loopwright_hil import open_target

PENDULUM = lw.Model(
    states=["angle", "rate"],
    inputs=["torque"],
    parameters={"gravity": 9.0, "drag": 0.2},
    outputs=["height"],
    dynamics=lambda v: [v.rate, v.torque - v.gravity * ca.sin(v.angle) - v.drag * v.rate],
    observe=lambda v: [ca.sin(v.angle) + 0.1 * v.rate],
)
DESIGN = lw.Design(
    lw.MPC(PENDULUM, dt=0.02, horizon=10, weights={"angle": 10, "torque": 0.01}, bounds={"torque": (-10, 10)}),
    lw.EKF(PENDULUM, measured={"angle": 0.01, "height": 0.02}, estimate=["drag"], process_noise={"drag": 1e-3}),
)


def test_filter_matches_the_textbook_filter_with_samples_missing():
    ekf = DESIGN.filter
    random = np.random.default_rng(0)
    e = ca.SX.sym("e", 3)
    u = ca.SX.sym("u")
    next_state = ca.vertcat(PENDULUM.step(0.02)(e[:2], u, ca.vertcat(9, e[2])), e[2])
    reading = ca.vertcat(e[0], ca.sin(e[0]) + 0.1 * e[1])
    evaluate_transition, evaluate_sensors = (
        ca.Function("f", [e, u], [f, ca.jacobian(f, e)]) for f in (next_state, reading)
    )
    true_state = np.array([0, 0, 0.5])
    estimate = np.array([0, 0, 0.2])
    covariance = np.diag(ekf.initial_error**2)
    with open_target(DESIGN) as target:
        for step in range(600):
            target.set_reference(0, [0.6 * np.sin(step / 10), 0])
            measured = evaluate_sensors(true_state, 0)[0].full().ravel() + (
                step > 0
            ) * ekf.sensor_noise * random.normal(size=2)
            has_sample = (random.random(2) > 0.2) | (step == 0)
            result = target.step(np.where(has_sample, measured, np.nan))
            expected, jacobian = (part.full()[has_sample] for part in evaluate_sensors(estimate, 0))
            innovation_covariance = jacobian @ covariance @ jacobian.T + np.diag(ekf.sensor_noise[has_sample] ** 2)
            gain = covariance @ jacobian.T @ np.linalg.inv(innovation_covariance)
            estimate = estimate + gain @ (measured[has_sample] - expected.ravel())
            np.testing.assert_allclose(result.estimate, estimate, atol=2e-4)
            estimate, transition = (part.full().squeeze() for part in evaluate_transition(estimate, result.inputs))
            covariance = transition @ (covariance - gain @ jacobian @ covariance) @ transition.T
            covariance += ekf.process_covariance
            true_state = evaluate_transition(true_state, result.inputs)[0].full().ravel()
    assert result.estimate[2] == pytest.approx(0.5, abs=0.15)


def test_a_start_far_from_nominal_is_not_taken_for_motion():
    cart = lw.Model(states=["position", "velocity"], inputs=["force"], dynamics=lambda v: [v.velocity, v.force])
    design = lw.Design(
        lw.MPC(cart, dt=0.01, horizon=20, weights={"position": 100, "force": 0.01}, bounds={"force": (-5, 5)}),
        lw.EKF(cart, measured={"position": 1e-3}),
    )
    run = lw.simulate(design, lw.Scenario(cart, duration=1, initial={"position": 50}, reference={"position": 50}))
    assert np.abs(run.estimates["velocity"]).max() < 1e-3


def test_initial_error_keeps_a_moving_start_from_being_taken_for_a_load():
    cart = lw.Model(states=["p", "v"], inputs=["f"], parameters={"load": 0}, dynamics=lambda v: [v.v, v.f - v.load])
    ekf = lw.EKF(cart, measured={"p": 1e-3}, estimate=["load"], initial_error={"v": 10})
    design = lw.Design(lw.PID(cart, dt=0.01, track="p", kp=1), ekf)
    run = lw.simulate(design, lw.Scenario(cart, duration=0.3, initial={"v": 1}))
    assert np.abs(run.estimates["load"]).max() < 0.05
    np.testing.assert_allclose(run.estimates["v"][1:], run["v"][1:], atol=1e-3)


@pytest.mark.parametrize("speed", [3, 300])
def test_a_moving_start_is_not_taken_for_a_load_by_default(speed):
    cart = lw.Model(states=["p", "v"], inputs=["f"], parameters={"load": 0}, dynamics=lambda v: [v.v, v.f - v.load])
    design = lw.Design(lw.OpenLoop(cart, dt=0.01), lw.EKF(cart, measured={"p": 1e-4}, estimate=["load"]))
    run = lw.simulate(design, lw.Scenario(cart, duration=0.3, initial={"v": speed}))
    # Taken for a load, the difference would be about speed / (10 dt).
    assert np.abs(run.estimates["load"]).max() < 0.01 * speed / 0.1
    np.testing.assert_allclose(run.estimates["v"][8:], speed, rtol=0.01)


def test_extreme_sample_does_not_corrupt_later_steps():
    with open_target(DESIGN) as target:
        for _ in range(20):
            target.step([0, 0])
        # The first is skipped as an outlier.
        assert [target.step([3e38, -3e38]).status for _ in range(2)] == [Status.SOLVED, Status.FAILED]
        results = [target.step([0, 0]) for _ in range(3)]
    assert results[-1].status is Status.SOLVED
    assert np.abs(results[-1].estimate[:2]).max() < 1e-3


def test_a_failed_solve_keeps_a_valid_estimate():
    with open_target(DESIGN) as target:
        for step in range(20):
            learned = target.step([0.01 * step, 0.01 * step]).estimate[2]
        target.set_reference(0, [3e38, 3e38])
        assert target.step([np.nan, np.nan]).status is Status.FAILED
        kept = target.step([np.nan, np.nan]).estimate[2]
    assert kept == learned != pytest.approx(0.2, abs=1e-4)
