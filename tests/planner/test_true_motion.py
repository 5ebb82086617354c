"""Plans against solve_ivp and closed forms, where a fixed integrator or fixed scales give a wrong answer."""

import math

import casadi as ca
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import loopwright as lw

AT_REST = {"x": 1, "v": 0}


def create_mpc(acceleration, **changes):
    model = lw.Model(states=["x", "v"], inputs=["u"], dynamics=lambda s: [s.v, acceleration(s.x, s.v, s.u)])
    arguments = {"dt": 0.1, "horizon": 10, "bounds": {"u": (-1, 1)}, "terminal_state": AT_REST}
    return lw.MPC(model, **arguments | changes)


def create_mass(**changes):
    return create_mpc(lambda x, v, u: u, **changes)


def check_motion(plan, acceleration):
    """The tolerance is a thousand stages' defects, which allows for an unstable plant's amplification."""
    state = [plan["x"][0], plan["v"][0]]
    for stage, (u, duration) in enumerate(zip(plan["u"], np.diff(plan.time), strict=True), 1):
        result = solve_ivp(
            lambda _, z, u=u: [z[1], float(acceleration(*z, u))], (0, duration), state, "LSODA", rtol=1e-11, atol=1e-12
        )
        state = result.y[:, -1]
        np.testing.assert_allclose([plan["x"][stage], plan["v"][stage]], state, atol=1e-6)


@pytest.mark.parametrize(
    ("acceleration", "integrator"),
    [
        pytest.param(lambda x, v, u: 1e4 * (u - v - v**3), lw.Trapezoid(), id="stiff"),
        pytest.param(lambda x, v, u: 20 * u - 60 * ca.sin(x - 1), lw.Euler(), id="fast"),
        pytest.param(lambda x, v, u: 5 * u + 4 * ca.tanh(x - 1), None, id="unstable"),
    ],
)
def test_states_are_the_response_to_the_inputs_whatever_the_integrator(acceleration, integrator):
    plan = lw.plan(create_mpc(acceleration, dt=0.25, weights={"u": 2}, integrator=integrator), starts=1)
    check_motion(plan, acceleration)
    assert [plan["x"][-1], plan["v"][-1]] == pytest.approx([1, 0], abs=1e-7)
    assert plan.cost == pytest.approx(np.sum(plan["u"] ** 2), rel=1e-12)


@pytest.mark.parametrize("dt", [1e-4, 100])
def test_minimum_time_does_not_depend_on_dt(dt):
    assert lw.plan(create_mass(dt=dt), minimum_time=True, starts=1).duration == pytest.approx(2, rel=1e-6)


def test_time_cost_finds_an_optimum_far_from_the_specified_duration():
    # On N stages the least integral of u^2 is 12 N^2 / (N^2 - 1) / T^3.
    plan = lw.plan(create_mass(weights={"u": 0.1}, bounds={}), time_price=1e-8, starts=1)
    assert plan.duration == pytest.approx((18 * 100 / 99 / 1e-8) ** 0.25, rel=1e-4)


def test_minimum_time_with_coulomb_friction_matches_the_closed_form():
    # The accelerations are 0.6 and -1.4, so the switch is after 7 of the 10 stages.
    plan = lw.plan(create_mpc(lambda x, v, u: u - 0.4 * ca.sign(v), dt=0.3), minimum_time=True, starts=1)
    assert plan.duration == pytest.approx(math.sqrt(2 / 0.6 + 2 / 1.4), rel=1e-5)


def test_input_with_a_wide_dead_zone_can_reach_a_goal():
    mpc = create_mpc(lambda x, v, u: 2 * (u - ca.fmin(ca.fmax(u, -0.5), 0.5)), dt=0.3)
    assert lw.plan(mpc, minimum_time=True, starts=1).duration == pytest.approx(2, rel=1e-5)


def test_branch_that_is_undefined_beyond_its_condition_is_not_blended():
    model = lw.Model(
        states=["level"],
        inputs=["u"],
        nominal={"level": 0.5},
        dynamics=lambda s: [s.u - ca.if_else(s.level > 0, ca.sqrt(s.level), 0)],
    )
    mpc = lw.MPC(model, dt=0.2, horizon=10, bounds={"u": (0, 1)}, terminal_state={"level": 0.49})
    plan = lw.plan(mpc, initial={"level": 0.01}, minimum_time=True, starts=1)
    assert plan.duration == pytest.approx(2 * (math.log(0.9 / 0.3) - 0.6), rel=1e-6)


def test_terminal_state_may_repeat_a_conserved_quantity():
    model = lw.Model(states=["c", "s"], inputs=["u"], nominal={"c": 1}, dynamics=lambda v: [-v.s * v.u, v.c * v.u])
    mpc = lw.MPC(model, dt=0.5, horizon=4, weights={"u": 1}, terminal_state={"c": math.cos(2), "s": math.sin(2)})
    assert lw.plan(mpc, starts=1).cost == pytest.approx(2, rel=1e-5)


def test_bound_holds_on_a_state_with_a_large_offset():
    mpc = create_mass(dt=0.3, bounds={"u": (-1, 1), "x": (None, 1e6 + 1)}, weights={"x": 1}, terminal_state=())
    plan = lw.plan(mpc, initial={"x": 1e6}, reference={"x": 1e6 + 5}, starts=1)
    assert plan["x"].max() - 1e6 == pytest.approx(1, abs=1e-7)


def test_cost_excludes_the_default_penalty_of_a_soft_bound():
    plan = lw.plan(create_mass(dt=0.3, bounds={"v": lw.Soft(high=0.1)}, weights={"u": 2}), starts=1)
    assert plan["v"].max() > 0.3
    assert plan.cost == pytest.approx(np.sum(plan["u"] ** 2), rel=1e-12)


def test_goal_beyond_every_duration_raises_an_error_with_the_violation():
    model = lw.Model(states=["x"], inputs=["u"], dynamics=lambda s: [s.u - s.x])
    mpc = lw.MPC(model, dt=0.1, horizon=5, bounds={"u": (-1, 1)}, terminal_state={"x": 1.5})
    with pytest.raises(lw.LoopwrightError, match=r"No plan of .* s to .* s .* the terminal 'x' by 0\.50?\d? at"):
        lw.plan(mpc, minimum_time=True, starts=1)
