import casadi as ca
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import loopwright as lw
from loopwright.sim.plant.base import ModelPlant


def simulate_trajectory(model, dt, inputs, initial):
    simulation = ModelPlant(model).start(dt, initial)
    rows = []
    for u in inputs:
        simulation.advance(u, model.operating_point[2])
        rows.append(simulation.read(u, model.operating_point[2]).copy())
    return np.array(rows)


@pytest.mark.parametrize("seed", range(8))
def test_linear_plants_match_the_matrix_exponential_however_stiff(seed):
    random = np.random.default_rng(seed)
    fast = 10.0 ** (seed - 2)
    basis = np.diag([1e-3, 1, 1e3]) @ random.normal(size=(3, 3))
    modes = np.array([[-fast, fast * (seed % 2), 0], [-fast * (seed % 2), -fast, 0], [0, 0, -1]])
    a = basis @ modes @ np.linalg.inv(basis)
    b = basis @ [fast, fast, 1]
    model = lw.Model(states=list("abc"), inputs=["u"], dynamics=lambda v: ca.DM(a) @ v["a", "b", "c"] + ca.DM(b) * v.u)
    inputs = random.normal(size=(20, 1))
    exact = expm(0.01 * np.block([[a, b[:, None]], [np.zeros((1, 4))]]))[:3]
    state = np.zeros(3)
    expected = np.empty((len(inputs), 3))
    for step, u in enumerate(inputs):
        state = exact @ [*state, *u]
        expected[step] = state
    scale = np.abs(expected).max(axis=0)
    np.testing.assert_allclose(simulate_trajectory(model, 0.01, inputs, {}) / scale, expected / scale, atol=1e-4)


def test_a_plant_that_is_stiff_only_far_from_its_start_matches_radau():
    model = lw.Model(states=["x"], inputs=["u"], dynamics=lambda v: [v.u - v.x**3])
    expected = solve_ivp(lambda _, x: 1e6 - x**3, (0, 0.05), [0], "Radau", 0.01 * np.arange(1, 6), rtol=1e-9).y.T
    np.testing.assert_allclose(simulate_trajectory(model, 0.01, np.full((5, 1), 1e6), {}), expected, rtol=1e-6)


def test_sharp_friction_keeps_a_motor_at_rest():
    speed = simulate_trajectory(lw.plants.dc_motor(friction=0.2, friction_speed=1e-4), 0.01, np.ones((300, 1)), {})[
        -1, 0
    ]
    # At rest, 1 V drives 0.5 A, whose torque is a quarter of the friction.
    assert speed == pytest.approx(1e-4 * np.arctanh(0.25), rel=1e-2)


def test_discrete_plant_needs_an_integer_step_count_and_computes_outputs():
    model = lw.Model(
        states=["x"],
        inputs=["u"],
        outputs=["y"],
        dt=0.1,
        dynamics=lambda v: [v.x / 2 + v.u],
        observe=lambda v: [3 * v.x],
    )
    assert simulate_trajectory(model, 0.2, [[1.0]], {"x": 8}).tolist() == [[3.5, 10.5]]
    with pytest.raises(lw.LoopwrightError, match="whole multiple"):
        ModelPlant(model).start(0.15, {})
