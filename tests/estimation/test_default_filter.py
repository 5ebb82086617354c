"""The EKF's defaults give a quiet, stable and unbiased loop, whatever the order, the rate and the units."""

import casadi as ca
import numpy as np
import pytest
from scipy import linalg

import loopwright as lw
from loopwright.errors import DesignError
from loopwright.estimation.linear_controller import linearise_controller
from loopwright.estimation.noise_model import LinearSystem, compute_gramian, solve_steady_state
from loopwright_hil import open_target

ARM = lw.Model(
    states=["angle", "rate"],
    inputs=["torque"],
    parameters={"weight": 0.0},
    dynamics=lambda v: [v.rate, 20 * (v.torque - v.weight * ca.cos(v.angle))],
)
TORQUE = {"torque": (-4, 4)}


def create_chain(order):
    a = np.eye(order, k=-1) - np.eye(order)
    return lw.Model.from_matrices(a, np.eye(order)[0], inputs=["valve"]), a


def compute_input_noise(design, a, dt, sensor_noise):
    """The valve's RMS noise under LQR and the steady-state filter, from SciPy's Riccati and Lyapunov solvers."""
    order = len(a)
    sampled = linalg.expm(dt * np.block([[a, np.eye(order)[:, :1]], [np.zeros((1, order + 1))]]))[:order]
    a, b = np.hsplit(sampled, [order])
    c = np.eye(order)[-1:]
    covariance = linalg.solve_discrete_are(a.T, c.T, design.filter.process_covariance, [[sensor_noise**2]])
    gain = covariance @ c.T / (c @ covariance @ c.T + sensor_noise**2)
    regulator = design.controller.gain
    correction = np.eye(order) - gain @ c
    closed = a - b @ regulator
    transition = np.block([[a, -b @ regulator], [gain @ c @ a, correction @ closed - gain @ c @ b @ regulator]])
    noise = np.vstack([np.zeros_like(gain), gain]) * sensor_noise
    variance = linalg.solve_discrete_lyapunov(transition, noise @ noise.T)[order:, order:]
    return np.sqrt(regulator @ variance @ regulator.T).item()


@pytest.mark.parametrize("order", [1, 3, 6, 10])
@pytest.mark.parametrize("dt", [0.5, 0.02, 0.001])
def test_sensor_noise_stays_off_the_input_along_any_chain(order, dt):
    chain, a = create_chain(order)
    output = f"x{order - 1}"
    lqr = lw.LQR(chain, dt=dt, weights={output: 1, "valve": 0.05}, bounds={"valve": (-1, 1)})
    design = lw.Design(lqr, lw.EKF(chain, measured={output: 0.02}))
    # The limit is 1.5% of the range, and the selection may trade some of it for speed.
    assert compute_input_noise(design, a, dt, 0.02) < 0.025 * 2


def test_the_steady_state_filter_and_the_gramian_agree_with_scipy():
    random = np.random.default_rng(0)
    a = 0.3 * random.normal(size=(4, 4))
    c = random.normal(size=(2, 4))
    factor = random.normal(size=(4, 4))
    system = LinearSystem(a, np.zeros((4, 1)), c)
    expected = linalg.solve_discrete_are(a.T, c.T, factor @ factor.T, np.eye(2))
    np.testing.assert_allclose(solve_steady_state(system, factor @ factor.T, 10).covariance, expected, rtol=1e-8)
    rows = np.vstack([c @ np.linalg.matrix_power(a, step) for step in range(11)])
    np.testing.assert_allclose(compute_gramian(system, 11), rows.T @ rows)


def test_linearised_mpc_is_the_lqr_of_its_riccati_terminal_weight():
    weights = {"angle": 10, "torque": 0.1}
    mpc = lw.MPC(ARM, dt=0.01, horizon=5, weights=weights, terminal_weights="riccati")
    expected = -lw.LQR(ARM, dt=0.01, weights=weights).gain
    np.testing.assert_allclose(linearise_controller(mpc).d[:, :2], expected, rtol=1e-6)


@pytest.mark.parametrize("bounds", [None, (-4, 4), (-4, None), (None, 4)])
def test_anti_windup_leaves_the_linearisation_unchanged(bounds):
    options = {"dt": 0.005, "bounds": bounds and {"torque": bounds}}
    frequencies = np.geomspace(1e-3, 3, 7)
    integrator = 0.005 / (1 - np.exp(-1j * frequencies))
    pid = lw.PID(ARM, track="angle", kp=10, ki=40, kd=1, filter_time=0, **options)
    actual = linearise_controller(pid).compute_response(frequencies)[:, 0, 0]
    np.testing.assert_allclose(actual, -(10 + 40 * integrator + 1 / integrator), rtol=1e-6)
    lqr = lw.LQR(ARM, weights={"angle": 10, "torque": 1}, integral={"angle": 100}, **options)
    angle_gain, _, integral_gain = lqr.gain[0]
    actual = linearise_controller(lqr).compute_response(frequencies)[:, 0, 0]
    np.testing.assert_allclose(actual, -(angle_gain + integral_gain * (integrator - 0.005)), rtol=1e-6)


def compute_pid_step(v, reference):
    error = reference.angle - v.angle
    return {"torque": 10 * error - v.rate + v.total, "total": v.total + 0.005 * 40 * error}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("controller", "delay", "rate_bias"),
    [
        (lw.PID(ARM, dt=0.005, track="angle", kp=10, ki=40, kd=1, bounds=TORQUE), 0, None),
        (lw.LQR(ARM, dt=0.005, weights={"angle": 10, "torque": 1}, integral={"angle": 100}, bounds=TORQUE), 0.01, 0.2),
        (lw.Law(ARM, dt=0.005, step=compute_pid_step, references=["angle"], memory={"total": 0}), 0.01, None),
    ],
)
def test_neither_filter_nor_prediction_cancels_an_integral(controller, delay, rate_bias):
    sensors = {"angle": 1e-3} | ({"rate": 0.02} if rate_bias else {})
    design = lw.Design(controller, lw.EKF(ARM, measured=sensors), delay=delay)
    scenario = lw.Scenario(
        ARM,
        duration=8,
        reference={"angle": 0.4},
        parameters={"weight": 1.5},
        delay={"torque": delay},
        bias={"rate": rate_bias} if rate_bias else {},
    )
    run = lw.simulate(design, scenario)
    assert run.rms_error("angle", start=7) < 1e-4
    assert list(run.estimates) == ["angle", "rate"]


def test_a_second_sensor_adds_no_offset_to_an_estimated_speed():
    servo = lw.Model(
        states=["angle", "speed", "current"],
        inputs=["voltage"],
        parameters={"load": 0.0},
        dynamics=lambda v: [v.speed, 40 * (v.current - v.load), 200 * (v.voltage - v.current - v.speed)],
    )
    pid = lw.PID(servo, dt=0.002, track="speed", kp=0.5, ki=15, bounds={"voltage": (-12, 12)})
    design = lw.Design(pid, lw.EKF(servo, measured={"angle": 1e-3, "current": 0.02}))
    run = lw.simulate(design, lw.Scenario(servo, duration=4, reference={"speed": 1}, parameters={"load": 2}))
    assert run["speed"][-1] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("outlier_step", [0, 1, 150])
@pytest.mark.parametrize("size", [0.05, -100])
def test_one_outlier_does_not_upset_the_estimate(outlier_step, size):
    design = lw.Design(lw.OpenLoop(ARM, dt=0.005), lw.EKF(ARM, measured={"angle": 1e-3}))
    samples = np.where(np.arange(200) == outlier_step, size, 0.0)
    with open_target(design) as target:
        estimates = np.array([target.step([sample]).estimate for sample in samples])
    # A first sample has nothing to be compared with, so it takes two more to outvote it.
    assert np.abs(estimates[2:]).max() < 2e-3


def test_changes_below_an_ulp_of_the_estimate_add_up():
    oven = lw.Model(
        states=["temperature"],
        inputs=["power"],
        nominal={"temperature": 1000},
        dynamics=lambda v: [(1000 + v.power - v.temperature) / 1000],
    )
    estimator = lw.EKF(
        oven, measured={"temperature": 0.1}, process_noise={"temperature": 0}, initial_error={"temperature": 0}
    )
    with open_target(lw.Design(lw.OpenLoop(oven, dt=0.001), estimator)) as target:
        target.set_reference(0, [10])
        estimates = [target.step([1000]).estimate[0] for _ in range(5001)]
    # Each step adds 1e-5, and an ulp of 1000 is 6e-5.
    assert estimates[-1] - 1000 == pytest.approx(10 * -np.expm1(-5 / 1000), abs=1e-4)


def test_impossible_requests_are_rejected():
    model = lw.Model(states=["seen", "unseen"], inputs=["u"], dynamics=lambda v: [v.u - v.seen, v.u + v.unseen])
    lqr = lw.LQR(model, dt=0.01, weights={"seen": 1, "u": 1})
    with pytest.raises(DesignError, match="'unseen' is unstable and has no effect on seen"):
        lw.Design(lqr, lw.EKF(model, measured={"seen": 0.1}))
    with pytest.raises(DesignError, match="limit is 100,000 control periods"):
        lw.Design(lqr, lw.EKF(model, measured={"unseen": 0.1}, sample_time={"unseen": 1e4}))
