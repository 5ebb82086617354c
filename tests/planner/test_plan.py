"""The planner against published figures, closed forms and an independent transcription."""

import math

import casadi as ca
import numpy as np
import pytest
from transcription import Transcription

import loopwright as lw
from loopwright.examples import flying_robot


def create_mpc(metre=1.0, newton=1.0, **changes):
    """Return the problem of stopping a unit mass one metre from its start."""
    cart = lw.Model(
        states={"x": "m", "v": "m/s"}, inputs={"force": "N"}, dynamics=lambda s: [s.v * metre, s.force / newton]
    )
    arguments = {"bounds": {"force": (-newton, newton)}, "terminal_state": {"x": metre, "v": 0}}
    return lw.MPC(cart, dt=0.1, **{"horizon": 40} | arguments | changes)


@pytest.mark.slow
def test_the_flying_robot_uses_about_the_published_fuel_and_docks(tmp_path):
    plan = flying_robot.plan
    # MathWorks publishes 7.8, for the trapezoidal rule's approximation of the motion.
    assert 0.4 * sum(plan[name].sum() for name in flying_robot.thrusters) == pytest.approx(7.8, rel=0.005)
    assert "12 s in 30 stages, cost 7.7668" in repr(plan)
    assert len(plan.plot(tmp_path / "plan.png").axes) == 10
    run = lw.simulate(flying_robot.design, flying_robot.scenario)
    assert math.hypot(run["x"][-1], run["y"][-1]) < 0.1
    assert not (run["u1"] * run["u2"] + run["u3"] * run["u4"]).any()


@pytest.mark.slow
def test_unbounded_heading_takes_the_cheaper_turn():
    def plan_docking(robot, heading):
        problem = lw.MPC(
            robot,
            dt=0.4,
            horizon=30,
            fuel=dict.fromkeys(flying_robot.thrusters, 0.4),
            bounds=flying_robot.bounds,
            terminal_state=dict.fromkeys(flying_robot.states, 0) | {"heading": heading},
        )
        return lw.plan(problem, initial=flying_robot.start)

    def dynamics(v):
        thrust = v.u1 - v.u2 + v.u3 - v.u4
        torque = 0.2 * (v.u1 - v.u2 - v.u3 + v.u4)
        return [v.vx, v.vy, v.heading_rate, thrust * ca.cos(v.heading), thrust * ca.sin(v.heading), torque]

    unwrapped_robot = lw.Model(states=flying_robot.states, inputs=flying_robot.thrusters, dynamics=dynamics)
    expected = plan_docking(unwrapped_robot, math.tau)
    actual = plan_docking(flying_robot.robot, 0)
    assert actual.cost == pytest.approx(expected.cost, rel=1e-4)
    assert actual.cost < 0.9 * flying_robot.plan.cost


@pytest.mark.parametrize(("metre", "newton"), [(1, 1), (1e6, 1e-5)])
def test_minimum_time_is_bang_bang_and_minimum_fuel_coasts(metre, newton):
    quickest = lw.plan(create_mpc(metre, newton), minimum_time=True, starts=2)
    assert quickest.duration == pytest.approx(2, rel=1e-5)
    np.testing.assert_allclose(quickest["force"] / newton, [1] * 20 + [-1] * 20, atol=1e-3)
    # Burning for t at each end of 2.5 s covers t (2.5 - t), so t is 0.5 s.
    cheapest = lw.plan(create_mpc(metre, newton, horizon=25, fuel={"force": 0.1 / newton}), starts=2)
    assert cheapest.cost == pytest.approx(1, rel=1e-5)


def test_time_cost_is_traded_against_input_cost():
    # The least integral of force squared is 12 / T^3, so the total 6 / T^3 + 2 T is least at T^4 = 9.
    plan = lw.plan(create_mpc(weights={"force": 0.1}, bounds={}), time_price=2, starts=1)
    assert plan.duration == pytest.approx(3**0.5, rel=1e-3)


def test_rate_bounds_are_per_dt_when_the_duration_is_free():
    plan = lw.plan(create_mpc(rate_bounds={"force": (-0.2, 0.2)}), minimum_time=True, starts=1)
    assert np.abs(np.diff(plan["force"]) / np.diff(plan.time)[1:]).max() == pytest.approx(2, rel=1e-4)


def test_solution_matches_an_independent_transcription():
    tank = lw.Model(
        states=["level"],
        inputs=["fill", "drain"],
        parameters={"leak": 0.1, "rain": 0},
        dynamics=lambda v: [v.fill - 0.5 * v.drain - v.leak * v.level**3 + v.rain],
    )
    arguments = {
        "model": tank,
        "dt": 0.2,
        "horizon": 6,
        "control_horizon": 3,
        "weights": {"level": 10, ("fill", "drain"): 0.1},
        "rate_weights": {"fill": 0.5},
        "bounds": {"fill": (0, 1), "drain": (0, 2), "level": lw.Soft(high=0.7, penalty=0.5)},
        "exclusive": [("fill", "drain")],
        "preview": ["rain"],
    }
    reference = {"level": np.linspace(1, 0.3, 7), "rain": np.linspace(0, 0.4, 7)}
    plan = lw.plan(
        lw.MPC(**arguments), initial={"level": 0.5, "fill": 0.6}, reference=reference, parameters={"leak": 0.3}
    )
    cost, first = Transcription(arguments, [0.5], reference, [0.6, 0], {"leak": 0.3}).solve()
    assert plan.cost == pytest.approx(cost, rel=1e-5)
    assert [plan["fill"][0], plan["drain"][0]] == pytest.approx(first, abs=1e-4)
    assert not (plan["fill"] * plan["drain"]).any()


@pytest.mark.slow
def test_seeded_starts_avoid_an_obstacle_on_the_straight_line():
    point = lw.Model(states=["x", "y"], inputs=["vx", "vy"], dynamics=lambda v: [v.vx, v.vy])
    point = point.extend(outputs={"gap": lambda v: (v.x - 2) ** 2 + v.y**2, "speed": lambda v: v.vx**2 + v.vy**2})
    mpc = lw.MPC(
        point, dt=0.1, horizon=40, bounds={"gap": (1, None), "speed": (None, 1)}, terminal_state={"x": 4, "y": 0}
    )
    plan = lw.plan(mpc, minimum_time=True, starts=4)
    assert plan.duration == pytest.approx(2 * 3**0.5 + math.pi / 3, rel=2e-3)
    assert np.array_equal(plan["y"], lw.plan(mpc, minimum_time=True, starts=4)["y"])


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"horizon": 10}, {}, r"misses the limit on the terminal '[xv]' by 0\.\d+ at 1 s"),
        ({}, {"initial": {"X": 1}}, "Did you mean 'x'"),
        ({}, {"initial": {"x": math.nan}}, "finite"),
        ({}, {"reference": {"x": 1}}, "not weighted"),
        ({}, {"starts": 0}, "must be an integer"),
        ({}, {"time_price": -1}, "positive"),
        ({"terminal_state": (), "weights": {"x": 1}}, {"minimum_time": True}, "needs a goal"),
        ({"bounds": {}}, {"minimum_time": True}, "inputs have bounds"),
    ],
)
def test_invalid_arguments_raise_design_error(changes, options, message):
    with pytest.raises(lw.LoopwrightError, match=message):
        lw.plan(create_mpc(**changes), **{"starts": 2} | options)


def test_minimum_time_ignores_the_fuel_cost():
    assert lw.plan(create_mpc(fuel={"force": 1}), minimum_time=True, starts=1).duration == pytest.approx(2, rel=1e-5)


def test_fuel_cost_scales_with_the_free_duration():
    """At 1 a newton-second and 1 a second, a top speed of v costs 2 v + (v + 1 / v), at least 2 sqrt(3)."""
    plan = lw.plan(create_mpc(fuel={"force": 0.1}), time_price=1, starts=1)
    assert plan.cost == pytest.approx(2 * math.sqrt(3), rel=2e-3)
