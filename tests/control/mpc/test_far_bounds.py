"""A very large number as a bound stands for no bound."""

import pytest

import loopwright as lw

SOLVERS = pytest.mark.parametrize(("friction", "backend"), [(0, "native"), (1e-3, "native"), (0, "acados")])


def simulate_speed_step(friction, backend, bounds):
    motor = lw.plants.dc_motor(friction=friction)
    weights = {"speed": 100, "voltage": 1e-3}
    bounds = {"voltage": (-24, 24)} | bounds
    mpc = lw.MPC(motor, dt=0.01, horizon=20, weights=weights, bounds=bounds, backend=backend)
    return lw.simulate(lw.Design(mpc), lw.Scenario(motor, duration=1, reference={"speed": 2}))


@pytest.mark.slow
@SOLVERS
@pytest.mark.parametrize("distance", [1e6, 1e15])
def test_distant_sides_do_not_affect_a_near_one(friction, backend, distance):
    run = simulate_speed_step(friction, backend, {"current": (-distance, 5), "speed": lw.Soft(-distance, distance)})
    assert run["current"].max() == pytest.approx(5, abs=5e-3)
    assert run["speed"][-1] == pytest.approx(2, abs=5e-3)


def test_conventional_values_for_infinity_leave_a_side_open():
    mpc = lw.MPC(lw.plants.dc_motor(), dt=0.01, horizon=5, weights={"speed": 1}, bounds={"voltage": (-1e20, 1e300)})
    assert lw.generate(lw.Design(mpc)).hash == lw.generate(lw.Design(mpc.replace(bounds={}))).hash
