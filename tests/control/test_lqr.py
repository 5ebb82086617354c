"""The LQR's steady state on plants that the random ones of benchmarks/oracles/families/lqr.py do not cover."""

import math

import casadi as ca
import numpy as np
import pytest

import loopwright as lw
from loopwright.codegen.bundle import create_unoptimised_design
from loopwright.errors import DesignError


def compute_inputs(lqr, values, references, step_count=1):
    """Evaluate the law in float64, without a build. Signals that `values` lacks are nominal."""
    settings = [values.get(tunable.name, tunable.nominal) for tunable in lqr.settings.tunables]
    observed = [values.get(signal.name, signal.nominal) for signal in lqr.observed]
    references = [references.get(signal.name, signal.nominal) for signal in lqr.references]
    input_count = len(lqr.model.inputs)
    memory = list(lqr.memory.values())
    for _ in range(step_count):
        inputs, memory = np.split(lqr.function(observed, references, settings, memory).full().ravel(), [input_count])
    return inputs


def test_flexible_shaft_turns_at_its_reference():
    shaft = lw.Model(
        states=["drive_angle", "load_angle", "drive_speed", "load_speed"],
        inputs=["torque"],
        dynamics=lambda v: [
            v.drive_speed,
            v.load_speed,
            v.torque - 30 * (v.drive_angle / 3 - v.load_angle) / 3,
            30 * (v.drive_angle / 3 - v.load_angle) - 0.6 * v.load_speed,
        ],
    )
    design = lw.Design(lw.LQR(shaft, dt=0.01, weights={"load_speed": 10, "torque": 1}))
    run = lw.simulate(create_unoptimised_design(design), lw.Scenario(shaft, duration=20, reference={"load_speed": 50}))
    assert run["load_speed"][-1] == pytest.approx(50, abs=1e-3)
    assert design.odometers


SERVO = lw.Model(
    states=["angle", "speed", "current"],
    inputs=["voltage"],
    parameters={"load": 0.0},
    dynamics=lambda v: [v.speed, 4 * v.current - v.load, 10 * (v.voltage - 2 * v.current - v.speed)],
)


def test_weighted_current_leaves_no_offset_under_a_known_load():
    lqr = lw.LQR(SERVO, dt=0.01, weights=dict.fromkeys(["angle", "speed", "current", "voltage"], 1))
    assert compute_inputs(lqr, {"angle": 3, "current": 0.5, "load": 2}, {"angle": 3}) == pytest.approx([1])


def test_speed_reference_is_feedforward_for_a_moving_angle():
    lqr = lw.LQR(SERVO, dt=0.01, weights=dict.fromkeys(["angle", "speed", "voltage"], 1))
    # The voltage balances the back EMF.
    assert compute_inputs(lqr, {"angle": 3, "speed": 2}, {"angle": 3, "speed": 2}) == pytest.approx([2])


@pytest.mark.parametrize("current_reference", [0, 1.5])
def test_ramp_feedforward_includes_the_current_for_viscous_friction(current_reference):
    servo = lw.Model(
        states=["current", "angle", "speed"],
        inputs=["voltage"],
        dynamics=lambda v: [10 * (v.voltage - 2 * v.current - v.speed), v.speed, 4 * v.current - 3 * v.speed],
    )
    lqr = lw.LQR(servo, dt=0.01, weights={tuple(servo.signals): 1})
    state = {"angle": 3, "speed": 2, "current": 1.5}
    assert compute_inputs(lqr, state, state | {"current": current_reference}) == pytest.approx([5])


@pytest.mark.parametrize("backflow", [1e-4, 1e-13, 1e-17, 1e-60])
def test_weak_backflow_keeps_the_feedforward(backflow):
    a = 2 * np.eye(7, k=-1) - 3 * np.eye(7) + backflow * np.eye(7, k=1)
    model = lw.Model.from_matrices(a, np.eye(7, 1))
    lqr = lw.LQR(model, dt=0.1, weights={"x6": 1, "u0": 1})
    state = dict(zip(model.signals, np.linalg.solve(-a, np.eye(7)[0]), strict=False))
    assert compute_inputs(lqr, state, state) == pytest.approx([1])


def test_residue_does_not_stop_an_integrator_from_drifting():
    model = lw.Model.from_matrices([[-1e-18, 1], [3e-17, -2]], [0, 4], states=["angle", "speed"], inputs=["torque"])
    lqr = lw.LQR(model, dt=0.01, weights={"speed": 1, "torque": 1})
    assert compute_inputs(lqr, {"angle": 50, "speed": 3}, {"speed": 3}) == pytest.approx([1.5])


def test_residue_does_not_make_a_constant_disturbance_controllable():
    a = [[-2, 1e-17, 1], [1, -1e-17, 0], [3e-17, 2e-17, 1e-17]]
    model = lw.Model.from_matrices(a, [4, 0, -2e-17], states=["speed", "angle", "load"], inputs=["torque"])
    lqr = lw.LQR(model, dt=0.01, weights={"speed": 1, "torque": 1})
    assert compute_inputs(lqr, {"speed": 3, "load": 2}, {"speed": 3}) == pytest.approx([1])


def test_residue_of_the_operating_point_does_not_make_a_state_controllable():
    robot = lw.Model(
        states=["x", "y", "heading"],
        inputs=["speed", "turn_rate"],
        nominal={"heading": math.pi / 2},
        dynamics=lambda v: [v.speed * ca.cos(v.heading), v.speed * ca.sin(v.heading), v.turn_rate],
    )
    with pytest.raises(DesignError, match="'x' is weighted, but uncontrollable"):
        lw.LQR(robot, dt=0.1, weights={tuple(robot.signals): 1})


def test_opposed_inputs_do_not_both_stay_on_under_an_unknown_load():
    basin = lw.Model(
        states=["level", "inflow"],
        inputs=["inlet", "outlet"],
        parameters={"rain": 0.0},
        dynamics=lambda v: [v.inflow - 2 * v.outlet + v.rain, v.inlet - v.inflow],
    )
    bounds = {"inlet": (0, 8), "outlet": (0, 5)}
    lqr = lw.LQR(basin, dt=0.1, weights={"level": 1, "inlet": 1, "outlet": 3}, integral={"level": 1}, bounds=bounds)
    scenario = lw.Scenario(basin, duration=200, parameters={"rain": lw.steps({0: 3, 100: -2})})
    run = lw.simulate(create_unoptimised_design(lw.Design(lqr)), scenario)
    assert (run["inlet"][999], run["outlet"][999]) == pytest.approx((0, 1.5), abs=1e-3)
    assert (run["inlet"][-1], run["outlet"][-1]) == pytest.approx((2, 0), abs=1e-3)


def test_integrating_plant_balances_a_load_with_one_sided_inputs():
    basin = lw.Model(
        states=["level"],
        inputs=["inlet", "outlet"],
        parameters={"rain": 0.0},
        dynamics=lambda v: [v.inlet - 2 * v.outlet + v.rain],
    )
    weights = {"level": 1, "inlet": 1, "outlet": 3}
    lqr = lw.LQR(basin, dt=0.1, weights=weights, bounds={"inlet": (0, None), "outlet": (0, 5)})
    assert compute_inputs(lqr, {"level": 2, "rain": 3}, {"level": 2}) == pytest.approx([0, 1.5], abs=1e-6)
    assert compute_inputs(lqr, {"level": 2, "rain": -3}, {"level": 2}) == pytest.approx([3, 0], abs=1e-6)


def test_output_angle_needs_no_sensor_and_takes_the_short_way():
    turret = lw.Model(
        states=["angle"],
        inputs=["rate"],
        outputs=["bearing"],
        dynamics=lambda v: [v.rate],
        observe=lambda v: [v.angle + 1],
        angles=["angle", "bearing"],
    )
    lqr = lw.LQR(turret, dt=0.01, weights={"bearing": 1, "rate": 1}, integral={"bearing": 1})
    assert [signal.name for signal in lqr.observed] == ["angle"]
    expected = compute_inputs(lqr, {"angle": 0}, {"bearing": 1.4}, step_count=5)
    for angle in (2, 3, -3):
        actual = compute_inputs(lqr, {"angle": angle}, {"bearing": angle + 1.4 - math.tau}, step_count=5)
        assert actual == pytest.approx(expected)


@pytest.mark.parametrize("nominal_yaw", [0, 2])
def test_quadrotor_gives_the_same_thrusts_at_every_heading(nominal_yaw):
    def describe_pose(yaw, distance=0):
        position = {"x": distance * math.cos(yaw), "y": distance * math.sin(yaw)}
        return position | {"qw": math.cos(yaw / 2), "qz": math.sin(yaw / 2)}

    quadrotor = lw.plants.quadrotor()
    states = [signal.name for signal in quadrotor.states]
    inputs = [signal.name for signal in quadrotor.inputs]
    model = lw.Model(
        states=states,
        inputs=inputs,
        nominal=describe_pose(nominal_yaw) | dict.fromkeys(inputs, 1),
        quaternions=quadrotor.rotations.quaternions,
        dynamics=lambda v: quadrotor.dynamics(v[states], v[inputs], []),
    )
    weights = {tuple(model.signals): 1}
    lqr = lw.LQR(model, dt=0.01, weights=weights, integral={"x": 1, "y": 1})

    def compute_thrusts(yaw):
        return compute_inputs(lqr, describe_pose(yaw + 0.5), describe_pose(yaw, 1), step_count=20)

    expected = compute_thrusts(nominal_yaw)
    assert np.ptp(expected) > 0.1
    for yaw in (1.5, 3, -2):
        assert compute_thrusts(yaw) == pytest.approx(expected)


def test_integral_that_conflicts_with_a_weight_is_rejected_by_name():
    with pytest.raises(DesignError, match=r"'angle', 'integral.speed' is a weighted integrator"):
        lw.LQR(SERVO, dt=0.01, weights={"angle": 1, "voltage": 1}, integral={"speed": 1})


def test_long_stiff_chain_is_controllable():
    rates = np.logspace(0, 5, 20)
    a = rates[:, None] * (np.eye(20, k=1) + np.eye(20, k=-1) - 2 * np.eye(20))
    model = lw.Model.from_matrices(a, np.eye(20, 1))
    assert lw.LQR(model, dt=0.01, weights={tuple(model.signals)[:20]: 1, "u0": 1}).gain.any()


def test_integral_is_reduced_to_a_narrowed_bound():
    tank = lw.Model(states=["level"], inputs=["pump"], dynamics=lambda v: [10 * v.pump - v.level])
    weak_tank = lw.Model(states=["level"], inputs=["pump"], dynamics=lambda v: [v.pump - v.level])
    lqr = lw.LQR(tank, dt=0.1, weights={"level": 1, "pump": 10}, integral={"level": 1}, bounds={"pump": (0, 10)})
    reference = {"level": lw.steps({0: 9, 70: 2})}
    scenario = lw.Scenario(weak_tank, duration=71, reference=reference, tunables={"pump.high": lw.steps({60: 3})})
    pump = lw.simulate(create_unoptimised_design(lw.Design(lqr)), scenario)["pump"]
    assert pump[599] == pytest.approx(9, abs=0.01)
    assert pump[699] == 3
    assert pump[701] < 2.9
