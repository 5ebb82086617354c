"""The generated out-of-tree controller, in a mock of the Crazyflie's firmware."""

import ctypes
import shutil

import numpy as np
import pytest
from exports.crazyflie_harness import (
    HOVER_THRUST,
    MAX_THRUST,
    MIN_THRUST,
    MODE_ABS,
    MODE_DISABLE,
    MODE_VELOCITY,
    App,
    Modes,
    Setpoint,
    Vector,
    compile_app,
    make_position_setpoint,
)

import loopwright as lw
from loopwright.examples import quadrotor_crazyflie
from loopwright.signals import Signal

MODEL = lw.plants.quadrotor(rotor_lag=0.072)
ROTORS = quadrotor_crazyflie.rotors
KALMAN_TASK_PRIORITY = 2


def make_law(compute_inputs, **options):
    def compute_step(v, reference):
        return dict(zip(ROTORS, compute_inputs(v, reference), strict=True))

    return lw.Law(MODEL, dt=0.01, step=compute_step, **options)


def load_app(library_path, tmp_path):
    """A copy of the library has static variables of its own."""
    return App(shutil.copy(library_path, tmp_path / "copy.so"))


@pytest.fixture(scope="module")
def pid_library(tmp_path_factory):
    return compile_app(lw.Design(lw.CascadedPID(MODEL, dt=0.01)), tmp_path_factory.mktemp("pid"))


@pytest.fixture
def app(pid_library, tmp_path):
    app = load_app(pid_library, tmp_path)
    app.run_ticks(100)
    assert app.is_design_flying
    return app


def test_measurements_and_thrusts_are_converted(tmp_path):
    law = make_law(lambda v, _: [v.x + v.vy, v.qw + v.qx, v.wx + v.wy, v.z - v.wz])
    app = App(compile_app(lw.Design(law), tmp_path))
    app.state.position = Vector(0.1, 0.2, 1.5)
    app.state.velocity = Vector(0.3, 0.4, 0.5)
    app.state.attitudeQuaternion = Vector(x=-0.28, w=-0.96)
    app.sensors.gyro = Vector(90, -45, 30)
    app.run_ticks(20)
    expected = HOVER_THRUST * np.array([0.5, 1.24, np.pi / 4, 1.5 - np.pi / 6])
    assert app.motor_thrusts == pytest.approx(expected, rel=1e-5)


def test_thrusts_stay_between_the_cut_off_and_the_maximum(tmp_path):
    app = App(compile_app(lw.Design(make_law(lambda v, _: [-v.z, 0.1 * v.z, 9 * v.z, v.z])), tmp_path))
    app.run_ticks(20)
    assert app.motor_thrusts == pytest.approx([MIN_THRUST, MIN_THRUST, MAX_THRUST, HOVER_THRUST], rel=0.011)


def test_estimator_receives_the_clipped_inputs(tmp_path):
    # Rotor 1 is commanded beyond its limit, and rotor 2 reports the estimate of rotor 1.
    law = make_law(lambda v, _: [9 + 0 * v.z, v.rotor1 / 2, 1, 1])
    estimator = lw.EKF(MODEL, measured=dict.fromkeys(["z", "qw", "qx", "qy", "qz"], 1e6), process_noise={"rotor1": 0})
    app = App(compile_app(lw.Design(law, estimator), tmp_path))
    app.run_ticks(200)
    assert 2 * app.motor_thrusts[1] == pytest.approx(MAX_THRUST, rel=0.05)


def test_mixer_keeps_its_torque_at_the_real_thrust_limit(app):
    # The design's own bound is twice the hover thrust. Clipping to 1.48 would leave all four rotors equal.
    app.setpoint.acceleration.z = 9
    app.sensors.gyro.x = 20
    app.run_ticks(200)
    assert app.motor_thrusts.max() == pytest.approx(MAX_THRUST)
    assert app.control.torqueX < -1e-5


@pytest.mark.parametrize(("kind", "hover_speed"), [(lw.AdaptiveFlight, None), (lw.CascadedPID, 1800)])
def test_flight_controller_gets_the_acceleration_and_the_heading(kind, hover_speed, tmp_path):
    app = App(compile_app(lw.Design(kind(lw.plants.quadrotor(hover_speed=hover_speed), dt=0.004)), tmp_path))
    app.set_heading(150)
    app.setpoint = make_position_setpoint(yaw_degrees=150)
    app.setpoint.acceleration.z = 2
    app.run_ticks(3)
    assert app.is_design_flying
    assert app.motor_thrusts == pytest.approx([0.033 * (9.81 + 2) / 4] * 4, abs=1e-5)


@pytest.mark.parametrize(
    ("heading", "target", "expected_reference"), [(40, 60, 60), (170, -170, -170), (0, 120, 30), (-170, 90, 160)]
)
@pytest.mark.parametrize("is_full_state", [False, True])
def test_heading_reference_follows_the_setpoint(
    yaw_library, tmp_path, heading, target, expected_reference, is_full_state
):
    app = load_app(yaw_library, tmp_path)
    app.set_heading(heading)
    app.setpoint = make_position_setpoint(yaw_degrees=0 if is_full_state else target)
    if is_full_state:
        app.setpoint.mode = Modes(x=MODE_ABS, y=MODE_ABS, z=MODE_ABS, yaw=MODE_DISABLE, quat=MODE_ABS)
        app.setpoint.attitudeQuaternion = Vector(z=np.sin(np.radians(target) / 2), w=np.cos(np.radians(target) / 2))
    app.run_ticks(20)
    assert np.degrees(10 * (app.motor_thrusts[0] / HOVER_THRUST - 1)) == pytest.approx(expected_reference, abs=0.01)


@pytest.fixture(scope="module")
def yaw_library(tmp_path_factory):
    """Rotor 1 reports the yaw reference."""
    law = make_law(lambda v, reference: [v.z + reference.yaw / 10, 1, 1, 1], references=[Signal("yaw", "rad")])
    return compile_app(lw.Design(law), tmp_path_factory.mktemp("yaw"))


def test_pid_flies_beyond_the_verified_heading(tmp_path):
    app = App(compile_app(lw.Design(make_law(lambda v, _: [v.z] * 4)), tmp_path, max_heading_degrees=45))
    for heading, target, expected in [(40, 40, True), (40, 60, False), (60, 0, False), (30, 0, True)]:
        app.set_heading(heading)
        app.setpoint = make_position_setpoint(yaw_degrees=target)
        app.run_ticks(20)
        assert app.is_design_flying == expected


@pytest.mark.parametrize("extra_tick_count", [0, 1])
def test_pid_takes_over_with_thrust_and_at_the_present_heading(app, extra_tick_count):
    app.tick += extra_tick_count
    app.set_heading(20)
    while app.is_design_flying:
        app.run_ticks(1, solver_runs=False)
    assert app.motor_thrusts == pytest.approx([HOVER_THRUST] * 4)
    assert app.get_global("pid_heading", ctypes.c_float).value == 20


@pytest.mark.parametrize("cause", ["late step", "invalid measurement", "starved idle task"])
def test_timeout_latches_until_position_control_is_left(app, cause):
    priority = app.get_global("solver_priority", ctypes.c_int)
    assert 0 < priority.value < KALMAN_TASK_PRIORITY
    app.state.velocity.x = np.nan if cause == "invalid measurement" else 0
    # The watchdog may reset the vehicle once the idle task has not run for 48 ms.
    app.run_ticks(45, solver_runs=cause != "late step", idle_runs=cause != "starved idle task")
    assert not app.is_design_flying
    assert priority.value == 0
    app.state.velocity.x = 0
    app.run_ticks(100)
    assert not app.is_design_flying
    assert app.pid_setpoint.position.z == 1
    app.setpoint.mode.x = MODE_VELOCITY
    app.run_ticks(1)
    app.setpoint.mode.x = MODE_ABS
    app.run_ticks(20)
    assert app.is_design_flying
    assert priority.value > 0


@pytest.mark.parametrize("ground_z", [0.0, 0.8])
def test_integrals_do_not_wind_up_before_takeoff(pid_library, tmp_path, ground_z):
    app = load_app(pid_library, tmp_path)
    app.state.position.z = ground_z
    app.setpoint = Setpoint()
    app.run_ticks(1000)
    app.setpoint = make_position_setpoint(x=0.1, z=ground_z + 0.01)
    app.run_ticks(3000)
    assert not app.is_design_flying
    app.state.position = Vector(x=0.1, z=ground_z + 0.1)
    app.setpoint = make_position_setpoint(x=0.1, z=ground_z + 0.1)
    app.run_ticks(20)
    assert app.is_design_flying
    assert app.motor_thrusts == pytest.approx([HOVER_THRUST] * 4, rel=1e-4)


def test_landing_on_a_higher_surface_is_detected(app):
    app.setpoint.position.z = 0.9
    app.run_ticks(3000)
    assert not app.is_design_flying


def test_mpc_follows_a_moving_setpoint_with_rotor_lag_and_latency(tmp_path):
    def get_setpoint(time):
        # A circle of 1 m at 1 m/s, through the start.
        setpoint = make_position_setpoint(np.sin(time), 1 - np.cos(time))
        setpoint.velocity = Vector(np.cos(time), np.sin(time))
        setpoint.acceleration = Vector(-np.sin(time), np.cos(time))
        return setpoint

    app = App(compile_app(quadrotor_crazyflie.design, tmp_path))
    distances = app.simulate_flight(get_setpoint, duration_seconds=4, latency_ms=14)
    # A setpoint that stood still over the horizon would leave it a fifth of a second behind.
    assert app.is_design_flying
    assert distances[-500:].max() < 0.05


@pytest.fixture(scope="module")
def supervised_library(tmp_path_factory):
    supervisor = lw.Supervisor(fault_output=dict.fromkeys(ROTORS, 0), envelope={"x": (-1, 1), "z": (0.3, 2)})
    design = lw.Design(lw.CascadedPID(MODEL, dt=0.01), supervisor=supervisor)
    return compile_app(design, tmp_path_factory.mktemp("supervised"))


@pytest.fixture
def supervised_app(supervised_library, tmp_path):
    app = load_app(supervised_library, tmp_path)
    app.run_ticks(100)
    assert app.is_design_flying
    return app


@pytest.mark.parametrize("cause", ["envelope", "late step"])
def test_fault_lands_the_vehicle_and_stays_latched(supervised_app, cause):
    app = supervised_app
    app.state.position.x = 1.1 if cause == "envelope" else 0
    for _ in range(100):
        app.run_ticks(1, solver_runs=cause != "late step")
        assert app.motor_thrusts.sum() > 2 * HOVER_THRUST
    app.state.position.x = 0
    app.run_ticks(100)
    assert not app.is_design_flying
    assert app.pid_setpoint.mode.z == MODE_VELOCITY
    assert app.pid_setpoint.velocity.z < 0
    # The ground carries half of the weight.
    app.sensors.acc.z = 1.5
    app.run_ticks(500)
    app.sensors.acc.z = 1
    app.run_ticks(500)
    assert not app.motor_thrusts.any()
    app.setpoint = Setpoint()
    app.run_ticks(1)
    app.setpoint = make_position_setpoint(z=1.5)
    app.run_ticks(1000)
    app.state.position.z = 1.5
    app.run_ticks(20)
    assert app.is_design_flying


def test_sensor_fault_ends_in_a_level_descent_without_position_feedback(supervised_app):
    app = supervised_app
    app.state.position.x = 50
    app.run_ticks(100)
    mode = app.pid_setpoint.mode
    assert [mode.x, mode.y, mode.z, mode.roll, mode.pitch] == [MODE_DISABLE] * 3 + [MODE_ABS] * 2
    assert app.motor_thrusts == pytest.approx([0.8 * HOVER_THRUST] * 4)
    app.run_ticks(2000)
    assert not app.motor_thrusts.any()


def test_descent_that_never_touches_down_ends(supervised_app):
    supervised_app.state.position.x = 1.1
    supervised_app.run_ticks(12_200)
    assert not supervised_app.motor_thrusts.any()


def test_design_takes_over_only_above_its_envelopes_floor(supervised_library, tmp_path):
    app = load_app(supervised_library, tmp_path)
    for z, expected in [(0.2, False), (0.4, True)]:
        app.state.position.z = z
        app.run_ticks(100)
        assert app.is_design_flying == expected


def test_supervisors_fallback_flies(tmp_path):
    fallback = make_law(lambda v, _: [1.1 * v.z] * 4)
    supervisor = lw.Supervisor(envelope={"x": (-1, 1)}, fallback=fallback)
    app = App(compile_app(lw.Design(lw.CascadedPID(MODEL, dt=0.01), supervisor=supervisor), tmp_path))
    app.run_ticks(50)
    app.state.position.x = 1.1
    app.run_ticks(100)
    assert app.is_design_flying
    assert app.motor_thrusts == pytest.approx([1.1 * HOVER_THRUST] * 4)
