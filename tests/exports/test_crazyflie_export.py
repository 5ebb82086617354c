"""The designs that `export_crazyflie` accepts and rejects."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.errors import DesignError, SizeError
from loopwright.examples import dc_motor, quadrotor, quadrotor_crazyflie
from loopwright.exports.crazyflie.generation import generate_crazyflie
from loopwright.exports.crazyflie.hover import check_hover

LAGGED_MODEL = lw.plants.quadrotor(rotor_lag=0.072)
ROTORS = quadrotor_crazyflie.rotors
LAW_CYCLES = 10_000


def test_estimator_that_would_not_know_the_heading_is_rejected():
    model = lw.plants.quadrotor(imu=True)
    pid = lw.CascadedPID(model, dt=0.002)
    inertial = lw.InertialEKF(model, position=1e-3, gyro=0.01, accelerometer=0.1)
    ekf_without_heading = lw.EKF(model, measured=dict.fromkeys(["x", "y", "z", "wx", "wy", "wz"], 0.01))
    for estimator, message in ((inertial, "omit"), (ekf_without_heading, "any heading")):
        with pytest.raises(DesignError, match=message):
            generate_crazyflie(lw.Design(pid, estimator))


def test_another_plant_is_rejected():
    with pytest.raises(DesignError, match=r"lw\.plants\.quadrotor"):
        generate_crazyflie(dc_motor.design)


def test_too_slow_or_too_large_design_is_not_exported(tmp_path):
    design = quadrotor.design
    # A step fits 80% of this period, but not beside the Crazyflie's own tasks.
    fast_design = design.with_controller(design.controller.replace(dt=0.008))
    with pytest.raises(DesignError, match="Does not keep time"):
        lw.export_crazyflie(fast_design, tmp_path / "src")
    long_design = design.with_controller(design.controller.replace(dt=0.05, horizon=60, integrator=lw.Euler()))
    with pytest.raises(SizeError, match="firmware leaves about 29,000"):
        lw.export_crazyflie(long_design, tmp_path / "src")
    assert not list(tmp_path.iterdir())


def test_design_for_instant_rotors_is_not_exported(tmp_path):
    design = lw.Design(lw.CascadedPID(lw.plants.quadrotor(), dt=0.01, bandwidth=12))
    with pytest.raises(DesignError, match=r"would not fly a Crazyflie.*rotor_lag=0\.072.*quadrotor_crazyflie"):
        lw.export_crazyflie(design, tmp_path / "src")
    assert not list(tmp_path.iterdir())


def test_design_that_ignores_the_setpoint_is_rejected():
    law = lw.Law(LAGGED_MODEL, dt=0.02, step=lambda v, _: dict.fromkeys(ROTORS, 2 - v.z - 0.5 * v.vz))
    with pytest.raises(DesignError, match="setpoint step of 36 cm, it ends"):
        check_hover(lw.Design(law), LAW_CYCLES)


def test_supervisor_and_its_fallback_must_hover_too():
    controller = lw.CascadedPID(LAGGED_MODEL, dt=0.02)
    tight = lw.Supervisor(envelope={"wy": (-0.001, 0.001)}, sensor_ranges={"wy": (-30, 30)})
    with pytest.raises(DesignError, match="supervisor trips"):
        check_hover(lw.Design(controller, supervisor=tight), LAW_CYCLES)
    unstable = lw.Supervisor(fallback=lw.CascadedPID(lw.plants.quadrotor(), dt=0.02, bandwidth=12))
    with pytest.raises(DesignError, match="fallback would not fly"):
        check_hover(lw.Design(controller, supervisor=unstable), LAW_CYCLES)


@pytest.mark.slow
def test_longer_step_can_make_a_design_fail():
    design = lw.Design(lw.CascadedPID(LAGGED_MODEL, dt=0.02, bandwidth=7))
    assert check_hover(design, LAW_CYCLES).max_heading_degrees == 180
    with pytest.raises(DesignError, match="56 ms of delay"):
        check_hover(design, 0.05 * 84e6)


def test_linear_law_is_limited_to_the_headings_at_which_it_hovers():
    def compute_step(v, reference):
        # The position errors are not rotated into the body frame, so the loop's sign is reversed beyond 90 degrees.
        roll = 0.5 * (-0.15 * (reference.y - v.y) + 0.2 * v.vy - 2 * (v.qw * v.qx + v.qz * v.qy)) - 0.08 * v.wx
        pitch = 0.5 * (0.15 * (reference.x - v.x) - 0.2 * v.vx - 2 * (v.qw * v.qy - v.qz * v.qx)) - 0.08 * v.wy
        lift = 1 + 0.6 * (reference.z - v.z) - 0.4 * v.vz
        signs = [(-1, -1, -1), (-1, 1, 1), (1, 1, -1), (1, -1, 1)]
        thrusts = [lift + 0.3 * (a * roll + b * pitch) - 0.05 * c * v.wz for a, b, c in signs]
        return dict(zip(ROTORS, thrusts, strict=True))

    design = lw.Design(lw.Law(LAGGED_MODEL, dt=0.02, step=compute_step, references=["x", "y", "z"]))
    assert check_hover(design, LAW_CYCLES).max_heading_degrees in (15, 45)


@pytest.mark.slow
def test_example_is_exported_and_hovers_rotorpys_crazyflie(tmp_path):
    from rotorpy.vehicles.crazyflie_params import quad_params
    from rotorpy.vehicles.multirotor import Multirotor

    from benchmarks.studies.outside_crazyflie import HOVER_SPEED, STATE

    class Vehicle:
        def __init__(self, dt, initial):
            self._dt = dt
            self._multirotor = Multirotor(quad_params)
            self._state = {key: np.array([initial.get(name, 0.0) for name in group]) for key, group in STATE.items()}
            self._state |= {"wind": np.zeros(3), "rotor_speeds": np.full(4, HOVER_SPEED)}

        def read(self):
            return {name: self._state[key][index] for key, group in STATE.items() for index, name in enumerate(group)}

        def advance(self, values):
            speeds = HOVER_SPEED * np.sqrt([values[f"thrust{number}"] for number in (4, 1, 2, 3)])
            self._state = self._multirotor.step(self._state, {"cmd_motor_speeds": speeds}, self._dt)

    design = quadrotor_crazyflie.design
    app = lw.export_crazyflie(design, tmp_path)
    assert app.deadline.max_cycles <= 0.4 * 168e6 * design.dt
    assert app.hover.max_heading_degrees == 180
    signals = {signal.name: signal.unit for signal in design.measurements}
    plant = lw.ExternalPlant(Vehicle, inputs=dict.fromkeys(ROTORS, "hover"), signals=signals)
    scenario = lw.Scenario(
        plant, duration=4, initial={"x": 0.3, "z": 0.8, "qw": 1}, reference={"z": 1}, delay=dict.fromkeys(ROTORS, 0.02)
    )
    run = lw.simulate(design, scenario)
    assert np.abs([run["x"][-1], run["y"][-1], run["z"][-1] - 1]).max() < 0.03
