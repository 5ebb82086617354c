"""LQR against SciPy, PID against the textbook's, and a custom law."""

import numpy as np
import pytest
from scipy import linalg, signal

import loopwright as lw
from loopwright.examples import cart_pole_lqr
from loopwright_hil import open_target

MOTOR = lw.plants.dc_motor()


def compute_scipy_gain(a, b, q, r, dt):
    if dt is None:
        return np.linalg.solve(r, b.T @ linalg.solve_continuous_are(a, b, q, r))
    p = linalg.solve_discrete_are(a, b, q, r)
    return np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a)


def discretise_system(a, b, dt):
    return signal.cont2discrete((a, b, np.eye(len(a)), 0 * b), dt)[:2]


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_lqr_gain_matches_scipy(seed, continuous):
    random = np.random.default_rng(seed)
    a = random.normal(size=(4, 4))
    b = random.normal(size=(4, 2))
    root = random.normal(size=(6, 6))
    q = (root @ root.T)[:4, :4]
    r = (root @ root.T)[4:, 4:]
    dt = 0.002
    weights = {("x0", "x1", "x2", "x3"): q, ("u0", "u1"): r}
    integral = {"x0": 3.0} if seed % 2 else {}
    lqr = lw.LQR(lw.Model.from_matrices(a, b), dt=dt, weights=weights, integral=integral, continuous=continuous)
    if not continuous:
        a, b = discretise_system(a, b, dt)
    if integral:
        a = linalg.block_diag(a, 1 - continuous)
        b = np.pad(b, [(0, 1), (0, 0)])
        q = linalg.block_diag(q, 3)
        a[4, 0] = 1 if continuous else dt
    np.testing.assert_allclose(
        lqr.gain, compute_scipy_gain(a, b, q, r, None if continuous else dt), rtol=1e-5, atol=1e-7
    )


def test_the_cart_pole_example_applies_scipys_gain():
    a = np.array([[0, 0, 1, 0], [0, 0, 0, 1], [0, 0.981, 0, 0], [0, 1.1 * 9.81 / 0.8, 0, 0]])
    gain = compute_scipy_gain(
        *discretise_system(a, np.array([[0], [0], [1], [1.25]]), 0.01), np.diag([1, 1, 0, 0]), np.eye(1), 0.01
    )
    run = lw.simulate(cart_pole_lqr.design, cart_pole_lqr.scenario)
    errors = [run.error("position"), run["angle"], run["velocity"], run["angular_rate"]]
    np.testing.assert_allclose(run["force"], -(gain @ errors)[0], atol=1e-4)
    assert run["position"][-1] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    "controller",
    [
        lw.LQR(
            MOTOR,
            dt=0.01,
            weights={"speed": 10, "voltage": 0.01},
            integral={"speed": 100},
            bounds={"voltage": (-12, 12)},
        ),
        lw.PID(MOTOR, dt=0.01, track="speed", kp=10, ki=30, kd=0.5, bounds={"voltage": (-12, 12)}),
    ],
    ids=repr,
)
def test_integral_action_removes_a_load_and_does_not_wind_up(controller):
    scenario = lw.Scenario(MOTOR, duration=25, reference={"speed": lw.steps({0: 50, 20: 1})}, parameters={"load": 0.1})
    run = lw.simulate(lw.Design(controller), scenario)
    assert run["voltage"][1999] == 12
    assert run["voltage"][2002] < 6
    assert abs(run.error("speed")[-1]) < 1e-3


def test_pid_matches_the_backward_difference_formula():
    kp = 2.0
    ki = 5.0
    kd = 0.3
    lag = 0.04
    weight = 0.7
    dt = 0.01
    pid = lw.PID(MOTOR, dt=dt, track="speed", kp=kp, ki=ki, kd=kd, filter_time=lag, setpoint_weight=weight)
    references, speed = np.random.default_rng(0).normal(size=(2, 200))
    actual = []
    with open_target(lw.Design(pid)) as target:
        for reference, sample in zip(references, speed, strict=True):
            target.set_reference(0, [reference])
            actual.append(target.step([sample]).inputs[0])

    def apply_filter(numerator, denominator, values):
        discrete_numerator, discrete_denominator, _ = signal.cont2discrete(
            (numerator, denominator), dt, "backward_diff"
        )
        return signal.lfilter(discrete_numerator.ravel(), discrete_denominator, values)

    expected = kp * (weight * (references - speed[0]) - (speed - speed[0])) + apply_filter(
        [ki], [1, 0], references - speed
    )
    np.testing.assert_allclose(actual, expected - apply_filter([kd, 0], [lag, 1], speed - speed[0]), atol=1e-4)


def test_custom_law_has_memory_gains_and_bounds():
    law = lw.Law(
        MOTOR,
        dt=0.01,
        references=["speed"],
        gains={"k": 2},
        memory={"total": 1},
        bounds={"voltage": (-5, 5)},
        step=lambda v, r: {"voltage": v.k * v.total, "total": v.total + r.speed - v.speed},
    )
    with open_target(lw.Design(law)) as target:
        target.set_reference(0, [1.5])
        assert [target.step([0.5]).inputs[0] for _ in range(3)] == [2, 4, 5]
        target.set_tunable("k", -1)
        assert target.step([0.5]).inputs[0] == -4


@pytest.mark.parametrize("delay", [0, 0.02])
def test_law_with_a_horizon_previews_its_reference(delay):
    motor = lw.plants.dc_motor()
    references = np.arange(15.0 + delay / 0.01)
    law = lw.Law(
        motor,
        dt=0.01,
        step=lambda v, reference: [reference["speed[3]"] + 1e-9 * v.speed],
        references=["speed"],
        horizon=4,
    )
    run = lw.simulate(lw.Design(law, delay=delay), lw.Scenario(motor, duration=0.1, reference={"speed": references}))
    np.testing.assert_allclose(run["voltage"], references[:10] + 3 + delay / 0.01, atol=1e-6)


@pytest.mark.parametrize("delay", [0.004, 0.2, 0.205])
def test_an_integral_behind_a_delay_responds_as_without_it_and_leaves_no_offset(delay):
    plant = lw.plants.dc_motor()
    pid = lw.PID(plant, dt=0.01, track="speed", kp=10, ki=30)
    scenario = lw.Scenario(
        plant, duration=10, reference={"speed": lw.steps({1: 1})}, parameters={"load": lw.steps({4: 0.1})}
    )
    undelayed = lw.simulate(lw.Design(pid), scenario)
    delayed = lw.simulate(lw.Design(pid, delay=delay), scenario.replace(delay={"voltage": delay}))
    # A delay that is no whole number of steps shifts the response by up to half a step, or 0.03.
    assert delayed["speed"][:400] == pytest.approx(undelayed["speed"][:400], abs=1e-4 if delay == 0.2 else 0.03)
    assert delayed.rms_error("speed", start=9) < 1e-4
