"""Angles and quaternions in designs. The families angles_*, ekf_* and mpc_* of the oracle study draw further cases."""

import math

import casadi as ca
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import loopwright as lw
from loopwright.codegen.bundle import create_unoptimised_design
from loopwright.protocol import Mode
from loopwright.results.plots.panels import build_sections, create_run_pens
from loopwright_hil import open_target

QUATERNION = ("qw", "qx", "qy", "qz")
SENSED = ("sw", "sx", "sy", "sz")


def create_turntable():
    """A body that turns about z at the commanded rate. Its sensor always reports the quaternion with w >= 0."""
    return lw.Model(
        states=QUATERNION,
        inputs=["rate"],
        outputs=SENSED,
        nominal={"qw": 1},
        quaternions=[QUATERNION, SENSED],
        dynamics=lambda v: v.rate / 2 * ca.vertcat(-v.qz, v.qy, -v.qx, v.qw),
        observe=lambda v: ca.if_else(v.qw < 0, -1, 1) * v[QUATERNION],
    )


def compute_yaw(run):
    return Rotation.from_quat(np.transpose([run[name] for name in QUATERNION]), scalar_first=True).as_rotvec()[:, 2]


def create_yaw(yaw, names=QUATERNION):
    return {names[0]: math.cos(yaw / 2), names[3]: math.sin(yaw / 2)}


@pytest.mark.parametrize("backend", ["native", pytest.param("acados", marks=pytest.mark.slow)])
def test_mpc_turns_by_exactly_half_a_turn(backend):
    model = create_turntable()
    weights = {QUATERNION[1:]: 20, "rate": 1}
    design = lw.Design(lw.MPC(model, dt=0.1, horizon=8, weights=weights, bounds={"rate": (-2, 2)}, backend=backend))
    run = lw.simulate(create_unoptimised_design(design), lw.Scenario(model, duration=6, reference={"qw": 0, "qz": 1}))
    assert abs(compute_yaw(run)[-1]) == pytest.approx(math.pi, abs=1e-3)


def test_quaternion_output_is_measured_and_tracked_across_its_change_of_sign():
    model = create_turntable()
    mpc = lw.MPC(model, dt=0.1, horizon=8, weights={SENSED[1:]: 20, "rate": 1}, bounds={"rate": (-2, 2)})
    design = lw.Design(mpc, lw.EKF(model, measured=dict.fromkeys(SENSED, 1e-3)))
    scenario = lw.Scenario(model, duration=5, initial=create_yaw(2.5), reference=create_yaw(-2.5, SENSED))
    run = lw.simulate(create_unoptimised_design(design), scenario)
    assert run.cost[0] == pytest.approx((20 * math.sin(2.5) ** 2 + run["rate"][0] ** 2) / 2)
    assert run["rate"].sum() * 0.1 == pytest.approx(math.tau - 5, abs=1e-3)


@pytest.mark.slow
def test_terminal_attitude_is_not_met_by_the_mirrored_heading():
    model = create_turntable()
    mpc = lw.MPC(model, dt=0.1, horizon=10, weights={"rate": 1}, terminal_state=["qz"], tolerance=1e-6)
    scenario = lw.Scenario(model, duration=0.1, initial=create_yaw(2.5), reference=create_yaw(-2.5))
    # The least effort is a constant rate over the horizon of 1 s.
    assert lw.simulate(create_unoptimised_design(lw.Design(mpc)), scenario)["rate"][0] == pytest.approx(
        math.tau - 5, rel=0.01
    )


def create_shaft(gear=1.0, dt=None):
    def compute_dynamics(v):
        rates = ca.vertcat(v.rate, v.torque - v.rate - 0.1 * ca.sin(v.angle))
        return v["angle", "rate"] + dt * rates if dt else rates

    return lw.Model(
        states={"angle": "rad", "rate": "rad/s"},
        inputs=["torque"],
        outputs={"encoder": "rad", "resolver": "rad"},
        dynamics=compute_dynamics,
        observe=lambda v: [gear * v.angle, ca.atan2(ca.sin(v.angle), ca.cos(v.angle))],
        angles=["angle"],
        dt=dt,
    )


def create_speed_law(model):
    return lw.Law(model, dt=0.05, step=lambda v, _: [3 * (4 - v.rate)], bounds={"torque": (-10, 10)})


@pytest.mark.slow
@pytest.mark.parametrize(("sensor", "dt"), [("encoder", None), ("resolver", 0.05)])
def test_spinning_shaft_trips_no_supervisor_and_plots_continuously(sensor, dt):
    model = create_shaft(gear=0.4, dt=dt)
    estimator = lw.EKF(model, measured={sensor: 1e-3})
    design = lw.Design(create_speed_law(model), estimator, supervisor=lw.Supervisor(fault_output={"torque": 0}))
    run = lw.simulate(create_unoptimised_design(design), lw.Scenario(model, duration=20, noise=estimator.measured))
    assert (run.mode == Mode.ARMED).all()
    assert np.abs(run.estimates["rate"] - run["rate"]).max() < 0.05
    panels = {panel.label: panel for panel in build_sections({create_run_pens(["run"])[0]: run})["States and outputs"]}
    for trace in panels["resolver [rad]"].traces:
        np.testing.assert_allclose(trace.values, run["angle"], atol=0.01)


@pytest.mark.slow
def test_angle_with_a_multi_turn_bound_keeps_its_turn_count():
    model = create_shaft()
    mpc = lw.MPC(model, dt=0.05, horizon=10, weights={"rate": 10, "torque": 0.1}, bounds={"angle": (-20, 20)})
    design = lw.Design(mpc, lw.EKF(model, measured={"resolver": 1e-3}))
    run = lw.simulate(create_unoptimised_design(design), lw.Scenario(model, duration=10, reference={"rate": 4}))
    assert 19.5 < run["angle"].max() < 20.01


@pytest.mark.parametrize(
    ("sample", "is_armed"), [(3.0, True), (math.tau - 2.9, True), (2.0, False), (-2.9, False), (1e30, False)]
)
def test_envelope_applies_to_the_angle_and_sensor_range_to_the_raw_sample(sample, is_armed, supervised_design):
    with open_target(supervised_design) as target:
        results = [target.step([sample]) for _ in range(6)]
    assert (results[-1].mode == Mode.ARMED) == is_armed


@pytest.fixture(scope="module")
def supervised_design():
    law = lw.Law(create_shaft(), dt=0.05, step=lambda v, _: [ca.sin(v.angle)])
    limits = {"envelope": {"angle": (-3.6, -2.6)}, "sensor_ranges": {"angle": (0, math.tau)}}
    return create_unoptimised_design(lw.Design(law, supervisor=lw.Supervisor(fault_output={"torque": 0}, **limits)))


def test_second_sensors_first_sample_keeps_the_first_sensors_reading():
    model = lw.Model(
        states=["near", "far"],
        inputs=["flow"],
        outputs=["total"],
        dynamics=lambda v: [v.flow - v.near, v.near - v.far],
        observe=lambda v: [v.near + v.far],
    )
    estimator = lw.EKF(model, measured={"near": 0.01, "total": 0.01}, initial_error={"near": 1, "far": 1})
    design = lw.Design(lw.Law(model, dt=0.1, step=lambda v, _: [-v.far]), estimator)
    with open_target(create_unoptimised_design(design)) as target:
        np.testing.assert_allclose(target.step([2, 7]).estimate, [2, 5], atol=0.01)


def test_run_compares_an_angle_with_its_arc():
    model = create_shaft()
    weights = {"angle": 30, "rate": 1, "torque": 0.1}
    mpc = lw.MPC(model, dt=0.05, horizon=10, weights=weights, bounds={"angle": (2.5, 3.8), "torque": (-10, 10)})
    # The start is inside the arc, at 3.28, and the reference is beyond its end, at 4.78.
    scenario = lw.Scenario(model, duration=4, initial={"angle": -3}, reference={"angle": -1.5})
    run = lw.simulate(create_unoptimised_design(lw.Design(mpc)), scenario)
    assert run["angle"][-1] == pytest.approx(3.8 - math.tau, abs=1e-3)
    assert run.violation("angle").max() < 1e-3
    assert run.result.passed


def test_passing_through_a_narrow_gap_in_the_envelope_is_a_fault():
    law = lw.Law(create_shaft(), dt=0.05, step=lambda v, _: [ca.sin(v.angle)])
    supervisor = lw.Supervisor(fault_output={"torque": 0}, envelope={"angle": (-3.1, 3.1)})
    with open_target(create_unoptimised_design(lw.Design(law, supervisor=supervisor))) as target:
        modes = [target.step([math.remainder(angle, math.tau)]).mode for angle in np.arange(2, 4.5, 0.25)]
    assert modes == [Mode.ARMED] * 8 + [Mode.SAFE] * 2


def test_envelope_on_a_quaternion_ignores_its_sign():
    law = lw.Law(create_turntable(), dt=0.1, step=lambda v, _: [-v.qw * v.qz + v.qx * v.qy])
    supervisor = lw.Supervisor(fault_output={"rate": 0}, envelope={"qw": (0.9, None)})
    yaws = np.arange(0, 1.5, 0.1)
    quaternions = Rotation.from_euler("z", yaws[:, None]).as_quat(scalar_first=True)
    with open_target(create_unoptimised_design(lw.Design(law, supervisor=supervisor))) as target:
        modes = [target.step((-1) ** step * sample).mode for step, sample in enumerate(quaternions)]
    # The envelope ends at a yaw of 0.902, and three samples beyond it are no fault.
    assert modes == [Mode.ARMED] * 13 + [Mode.SAFE] * 2
