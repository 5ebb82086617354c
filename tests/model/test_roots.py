"""Square roots of things that come to rest at zero."""

import casadi as ca
import numpy as np
import pytest

import loopwright as lw


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["native", "acados"])
def test_an_empty_tank_is_filled(backend):
    tank = lw.Model(
        states=["level"],
        inputs=["flow"],
        nominal={"level": 1},
        dynamics=lambda v: [v.flow - 0.01 * ca.sqrt(2 * 9.81 * ca.fmax(v.level, 0))],
    )
    costs = {"weights": {"level": 1}, "rate_weights": {"flow": 1}}
    mpc = lw.MPC(tank, dt=1, horizon=20, bounds={"flow": (0, 0.1)}, backend=backend, **costs)
    run = lw.simulate(lw.Design(mpc), lw.Scenario(tank, duration=60, initial={"level": 0}))
    assert run["level"][-1] == pytest.approx(1, abs=0.01)
    assert run["flow"][-1] == pytest.approx(0.01 * np.sqrt(2 * 9.81), rel=0.02)


def test_drag_keeps_its_value_and_has_a_zero_jacobian_at_rest():
    network = lw.Network([lw.Layer([[1.0]], [0], "tanh")])
    puck = lw.Model(
        states=["east", "north"],
        inputs=["force"],
        dynamics=lambda v: ca.vertcat(network(v.force), 0) - ca.norm_2(v["east", "north"]) * v["east", "north"],
    )
    assert puck.dynamics([3, 4], 1, []).full().ravel() == pytest.approx([np.tanh(1) - 15, -20])
    assert np.abs(puck.dynamics.jacobian()(0, 0, [], 0)[0].full()).max() < 1e-12
