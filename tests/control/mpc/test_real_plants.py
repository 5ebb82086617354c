"""Closed loops with loads, delays, slow sensors, rotations and stiffness."""

import math

import casadi as ca
import numpy as np
import pytest

import loopwright as lw
from loopwright.examples import dc_motor, quadrotor, quadrotor_obstacle
from loopwright.protocol import Status
from loopwright_hil import open_target

BACKENDS = pytest.mark.parametrize("backend", ["native", "acados"])
MOTOR = lw.plants.dc_motor()
SHAFT = lw.Model(
    states=["angle", "rate"], inputs=["torque"], angles=["angle"], dynamics=lambda v: [v.rate, v.torque - v.rate]
)


def create_speed_mpc(model, **options):
    arguments = {"weights": {"speed": 100}, "rate_weights": {"voltage": 0.01}, "bounds": {"voltage": (-24, 24)}}
    return lw.MPC(model, dt=0.01, horizon=20, **arguments, **options)


@pytest.mark.slow
@BACKENDS
@pytest.mark.parametrize("disturbed", ["load", "voltage", "speed"])
def test_a_motor_under_an_unknown_load_settles_with_no_offset(disturbed, backend):
    model = MOTOR.with_disturbance(disturbed)
    design = lw.Design(create_speed_mpc(model, backend=backend), lw.EKF(model, measured={"speed": 0.02}))
    run = lw.simulate(design, lw.Scenario(MOTOR, duration=6, reference={"speed": 2}, parameters={"load": 0.2}))
    assert run.rms_error("speed", start=5) < 1e-4


def test_the_example_finds_a_load_step_within_half_a_second():
    run = lw.simulate(dc_motor.design, dc_motor.scenario)
    assert np.abs(run.estimates["load"][550:] - 0.2).max() < 0.03


@pytest.mark.parametrize(
    ("kind", "load"),
    [
        (lw.Ramp(), lambda t: 0.04 * t),
        (lw.Sine(1), lambda t: 0.1 * math.sin(2 * math.pi * t)),
        (lw.Decaying(2), lambda t: 0.4 * math.exp(-t / 2)),
    ],
)
def test_a_matching_disturbance_model_has_less_error_than_a_constant_one(kind, load):
    def compute_rms_error(model):
        design = lw.Design(create_speed_mpc(model), lw.EKF(model, measured={"speed": 0.02}))
        scenario = lw.Scenario(MOTOR, duration=6, reference={"speed": 1}, parameters={"load": load})
        return lw.simulate(design, scenario).rms_error("speed", start=4)

    assert compute_rms_error(MOTOR.with_disturbance("load", kind)) < 0.3 * compute_rms_error(
        MOTOR.with_disturbance("load")
    )


@pytest.mark.slow
@BACKENDS
def test_a_quadrotor_tracks_as_well_with_a_compensated_delay(backend):
    mpc = quadrotor.design.controller.with_backend(backend)
    flight = quadrotor.scenario

    def compute_rms_error(delay):
        delayed = dict.fromkeys(quadrotor.rotors, delay)
        scenario = lw.Scenario(
            quadrotor.quadrotor, duration=8, initial=flight.initial, reference=flight.reference, delay=delayed
        )
        run = lw.simulate(lw.Design(mpc, delay=delay), scenario)
        return math.hypot(*(run.rms_error(name, start=4) for name in "xyz"))

    assert compute_rms_error(2 * mpc.dt) == pytest.approx(compute_rms_error(0), rel=0.1)


@pytest.mark.parametrize("delay", [0.004, 0.026, 0.03])
def test_under_a_delay_the_input_is_that_for_the_state_at_which_it_acts(delay):
    mpc = lw.MPC(MOTOR, dt=0.01, horizon=10, weights={"speed": 100, "voltage": 0.1})
    delay_steps, remainder_ms = divmod(round(delay * 1000), 10)
    millisecond = MOTOR.step(0.001)
    state = np.array([1.0, 0.0])
    inputs = [0.0] * (10 * delay_steps + remainder_ms)
    filtered = lw.Design(mpc, lw.EKF(MOTOR, measured={"speed": 1e-3, "current": 1e-3}), delay=delay)
    with open_target(filtered) as delayed, open_target(lw.Design(mpc)) as undelayed:
        for _ in range(20):
            actual = delayed.step(state).inputs[0]
            predicted_state = state
            for voltage in inputs:
                predicted_state = millisecond(predicted_state, voltage, 0).full().ravel()
            assert actual == pytest.approx(undelayed.step(predicted_state).inputs[0], abs=1e-3)
            inputs += [actual] * 10
            for _ in range(10):
                state = millisecond(state, inputs.pop(0), 0).full().ravel()


def test_slow_and_missing_samples_and_a_biased_sensor():
    ekf = lw.EKF(
        MOTOR,
        measured={"speed": 0.01, "current": 0.01},
        sample_time={"speed": 0.1},
        sensor_errors={"current": lw.Constant()},
    )
    sensor_faults = {"sample_time": {"speed": 0.1}, "dropout": {"speed": 0.2}, "bias": {"current": 0.5}}
    scenario = lw.Scenario(
        MOTOR, duration=10, reference={"speed": 2}, noise={"speed": 0.01, "current": 0.01}, **sensor_faults
    )
    run = lw.simulate(lw.Design(create_speed_mpc(MOTOR), ekf), scenario)
    assert np.isnan(run.measurements["speed"]).mean() > 0.9
    assert run.estimates["current_error"][500:].mean() == pytest.approx(0.5, abs=0.02)
    assert run.rms_error("speed", start=5) < 0.02
    assert set(run.status) == {Status.SOLVED}


def test_the_filter_on_a_stiff_model():
    motor = lw.plants.dc_motor(inductance=1e-4, friction=0.02)
    ekf = lw.EKF(motor, measured={"speed": 0.01}, estimate=["load"], integrator=lw.Trapezoid())
    design = lw.Design(create_speed_mpc(motor, integrator=lw.Trapezoid()), ekf)
    run = lw.simulate(design, lw.Scenario(motor, duration=3, reference={"speed": 2}, parameters={"load": 0.1}))
    assert run.estimates["load"][-1] == pytest.approx(0.1, abs=1e-3)
    assert run.rms_error("speed", start=2.5) < 1e-3


@pytest.mark.slow
def test_the_filter_is_as_accurate_after_a_long_run_as_at_its_start():
    """Signals ten orders apart and almost no process noise are the worst case for a float32 covariance."""
    cart = lw.Model(states=["km", "um_s"], inputs=["push"], dynamics=lambda v: [1e-9 * v.um_s, 1e6 * v.push])
    ekf = lw.EKF(cart, measured={"km": 1e-7}, process_noise={"km": 0, "um_s": 1e-2})
    design = lw.Design(lw.LQR(cart, dt=0.01, weights={"km": 1e6, "push": 1}), ekf)
    run = lw.simulate(design, lw.Scenario(cart, duration=1500, noise={"km": 1e-7}))
    error = run.estimates["km"] - run["km"]
    assert set(run.status) == {Status.SOLVED}
    assert error[-50_000:].std() < min(2 * error[10_000:60_000].std(), 1e-8)


def create_shaft_controller(kind, **options):
    arguments = {"dt": 0.02, "bounds": {"torque": (-30, 30)}}
    if kind == "pid":
        return lw.PID(SHAFT, track="angle", kp=60, ki=60, kd=14, **arguments)
    weights = {"angle": 100, "rate": 1, "torque": 1e-3}
    if kind == "lqr":
        return lw.LQR(SHAFT, weights=weights, integral={"angle": 300}, **arguments)
    return lw.MPC(SHAFT, horizon=20, weights=weights, backend=kind, **arguments, **options)


@pytest.mark.parametrize("kind", ["native", "acados", "lqr", "pid"])
def test_an_angle_goes_the_short_way_and_a_shaft_spins_for_long(kind):
    design = lw.Design(create_shaft_controller(kind), lw.EKF(SHAFT, measured={"angle": 1e-3}))
    run = lw.simulate(design, lw.Scenario(SHAFT, duration=8, initial={"angle": 3}, reference={"angle": -3}))
    assert run["angle"].min() > 2.99
    assert run["angle"][-1] == pytest.approx(2 * math.pi - 3, abs=2e-3)
    # An encoder reports the angle within a turn, and so does the reference.
    step = SHAFT.step(0.02)
    state = np.zeros(2)
    errors = []
    with open_target(design) as target:
        for k in range(-design.preview, 3000):
            references = {"angle": (10 * 0.02 * (k + design.preview)) % (2 * math.pi), "rate": 10, "torque": 10}
            target.set_reference(design.preview + min(k, 0), [references[s.name] for s in design.references])
            if k >= 0:
                errors.append(math.remainder(state[0] - 10 * 0.02 * k, 2 * math.pi))
                state = step(state, target.step([state[0] % (2 * math.pi)]).inputs, []).full().ravel()
    assert np.abs(errors[1500:]).max() < 2e-3


@BACKENDS
def test_a_terminal_angle_is_reached_the_short_way(backend):
    design = lw.Design(
        lw.MPC(SHAFT, dt=0.1, horizon=10, weights={"torque": 1}, terminal_state={"angle": -3}, backend=backend)
    )
    with open_target(design) as target:
        wrapped = target.step([3, 0])
        unwrapped = target.step([3 - 2 * math.pi, 0])
    assert wrapped.status is Status.SOLVED
    assert 0 < wrapped.inputs[0] < 2
    assert wrapped.inputs == pytest.approx(unwrapped.inputs, rel=0.02)


@pytest.mark.slow
@BACKENDS
def test_a_quaternions_sign_does_not_matter_and_it_turns_the_short_way(backend):
    model = quadrotor.quadrotor
    components = ("qw", "qx", "qy", "qz")
    weights = {
        ("x", "y", "z"): 100,
        ("vx", "vy", "vz"): 2,
        components: 20,
        ("wx", "wy", "wz"): 0.1,
        quadrotor.rotors: 1,
    }
    bounds = dict.fromkeys(quadrotor.rotors, (0, 1.8))
    measured = dict.fromkeys(("x", "y", "z", *components, "wx", "wy", "wz"), 1e-3)
    mpc = lw.MPC(model, dt=0.02, horizon=15, weights=weights, bounds=bounds, backend=backend)

    def create_yaw_quaternion(angle, sign):
        return {"qw": sign * math.cos(angle / 2), "qz": sign * math.sin(angle / 2)}

    for design in lw.Design(mpc), lw.Design(mpc, lw.EKF(model, measured=measured)):
        runs = [
            lw.simulate(
                design,
                lw.Scenario(
                    model, duration=2, initial=create_yaw_quaternion(2.8, a), reference=create_yaw_quaternion(-2.8, b)
                ),
            )
            for a, b in [(1, 1), (1, -1), (-1, 1)]
        ]
        for run in runs:
            assert np.sum(run["wz"]) * 0.02 == pytest.approx(2 * math.pi - 5.6, abs=0.01)
            np.testing.assert_allclose(run["thrust1"], runs[0]["thrust1"], atol=0.02)


@pytest.mark.slow
@BACKENDS
def test_the_quadrotor_flies_around_the_pillar(backend):
    run = lw.simulate(quadrotor_obstacle.design.with_backend(backend), quadrotor_obstacle.scenario)
    assert 0.299 < run["distance"].min() < 0.305
    assert ca.norm_2([run["x"][-1] - 2, run["y"][-1], run["z"][-1] - 1]) < 0.03
