"""The turn count of a terminal rotation, and schedules in a plan of free duration, against closed forms."""

import math

import numpy as np
import pytest

import loopwright as lw

ROTOR = lw.Model(states=["angle", "rate"], inputs=["torque"], angles=["angle"], dynamics=lambda v: [v.rate, v.torque])
TANK = lw.Model(states=["level"], inputs=["flow"], parameters={"rain": 0}, dynamics=lambda v: [v.flow + v.rain])


def compute_min_energy(rate, target, duration, horizon):
    """Half the least sum of squared accelerations that stops at `target` in any turn."""
    distances = target + math.tau * np.arange(-100, 101) - rate * duration / 2
    return horizon / 2 * (12 * (distances**2).min() / duration**4 / (1 - horizon**-2) + (rate / duration) ** 2)


def test_minimum_time_stops_a_spinning_angle_in_the_first_reachable_turn():
    mpc = lw.MPC(ROTOR, dt=0.1, horizon=40, bounds={"torque": (-1, 1)}, terminal_state={"angle": -1, "rate": 0})
    plan = lw.plan(mpc, initial={"rate": 3}, minimum_time=True, starts=1)
    assert plan["angle"][-1] == pytest.approx(math.tau - 1)
    # The switch lies inside a stage, which costs less than 0.2%.
    assert plan.duration == pytest.approx(2 * math.sqrt(4.5 + math.tau - 1) - 3, rel=2e-3)


@pytest.mark.parametrize(("rate", "max_torque"), [(5, None), (-150, None), (60, 21)])
def test_minimum_energy_chooses_the_turn_count_of_a_terminal_reference(rate, max_torque):
    bounds = {"torque": (-max_torque, max_torque)} if max_torque else {}
    mpc = lw.MPC(ROTOR, dt=0.2, horizon=15, weights={"torque": 1}, bounds=bounds, terminal_state=["angle", "rate"])
    plan = lw.plan(mpc, initial={"rate": rate}, reference={"angle": 2}, starts=1)
    assert plan.cost == pytest.approx(compute_min_energy(rate, 2, 3, 15), rel=1e-6)


def test_a_spinning_quaternion_ends_with_the_cheaper_sign():
    def dynamics(v):
        return [-v.z * v.rate / 2, v.y * v.rate / 2, -v.x * v.rate / 2, v.w * v.rate / 2, v.torque]

    model = lw.Model(
        states=[*"wxyz", "rate"], inputs=["torque"], quaternions=[list("wxyz")], nominal={"w": 1}, dynamics=dynamics
    )
    goal = {"w": math.cos(0.25), "x": 0, "y": 0, "z": -math.sin(0.25), "rate": 0}
    mpc = lw.MPC(model, dt=0.2, horizon=15, weights={"torque": 1}, terminal_state=goal)
    plan = lw.plan(mpc, initial={"rate": 4}, starts=1)
    assert plan.cost == pytest.approx(compute_min_energy(4, -0.5, 3, 15), rel=1e-5)
    assert plan["w"][-1] == pytest.approx(-goal["w"])


def plan_filling(horizon, rain):
    bounds = {"flow": (-1, 1)}
    mpc = lw.MPC(TANK, dt=0.1, horizon=horizon, bounds=bounds, preview=["rain"], terminal_state={"level": 2})
    return lw.plan(mpc, reference={"rain": rain}, minimum_time=True, starts=1)


@pytest.mark.parametrize("rain", [lw.steps({0.5: 1}), lw.steps({1.5: 1}), lambda t: t > 1.5, [0] * 5 + [1] * 6])
def test_a_schedule_that_changes_within_a_free_duration_raises_design_error(rain):
    with pytest.raises(lw.LoopwrightError, match=r"reference\['rain'\] must be constant with minimum_time.* [01]\.5 s"):
        plan_filling(10, rain)


def test_a_schedule_that_changes_after_a_free_duration_has_no_effect():
    assert plan_filling(40, lw.steps({0: 0.25, 2: 5})).duration == pytest.approx(1.6, rel=1e-6)
