"""An exothermic reactor with a fast intermediate, held at its unstable steady state. Time is in minutes."""

import casadi as ca
import pytest

import loopwright as lw


def compute_dynamics(v):
    reaction = 7.2e10 * ca.exp(-8750 / v.heat) * v.feed
    return [1 - v.feed - reaction, 350 - v.heat + 209 * reaction + 2.09 * (v.jacket - v.heat), reaction - 1e4 * v.trace]


REACTOR = lw.Model(
    states=["feed", "heat", "trace"],
    inputs=["jacket"],
    nominal={"feed": 0.5, "heat": 350, "trace": 5e-5, "jacket": 300},
    dynamics=compute_dynamics,
)


def create_mpc(integrator):
    costs = {"weights": {"feed": 100, "heat": 0.1}, "rate_weights": {"jacket": 0.01}}
    bounds = {"jacket": (280, 330), "heat": (None, 360)}
    return lw.MPC(REACTOR, dt=0.05, horizon=20, bounds=bounds, integrator=integrator, **costs)


@pytest.mark.parametrize("method", [lw.Euler(), lw.RK4(), lw.RK4(100)])
def test_an_unstable_integrator_is_rejected(method):
    with pytest.raises(lw.LoopwrightError, match=r"unstable.*Trapezoid"):
        create_mpc(method)


def test_a_cold_start_on_one_thermometer_does_not_diverge():
    design = lw.Design(create_mpc(lw.Trapezoid()), lw.EKF(REACTOR, measured={"heat": 0.1}))
    scenario = lw.Scenario(REACTOR, duration=3, initial={"feed": 0.877, "heat": 324.5}, noise={"heat": 0.1})
    run = lw.simulate(design, scenario)
    assert run["heat"].max() < 360
    assert run["feed"][-1] == pytest.approx(0.5, abs=0.01)
