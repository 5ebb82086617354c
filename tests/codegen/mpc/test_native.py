"""The native solver against IPOPT on the problem as specified."""

from dataclasses import replace

import casadi as ca
import numpy as np
import pytest

import loopwright as lw
from benchmarks import mpc as bench
from benchmarks.ipopt import IpoptController, simulate_with_ipopt
from benchmarks.problems import PROBLEMS, Problem
from loopwright.codegen.bundle import create_unoptimised_design
from loopwright.protocol import Status
from loopwright_hil import open_target

# (whole run, second half) with IPOPT at every step, as `./run bench mpc --converged` prints them.
CONVERGED = {
    "dc_motor": (1990.129, 1661.4),
    "cart_pole": (3868.219, 0.003682),
    "quadrotor": (769.302, 5.581),
    "linear_quadrotor": (676.026, 4.406),
    "neural_flying_robot": (22.088, 2.245),
}


def compute_closed_loop_costs(problem, **settings):
    return bench.compute_run_costs(
        problem, lw.simulate(bench.create_design(problem, **settings), bench.create_scenario(problem))
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", PROBLEMS)
def test_defaults_come_within_one_percent_on_the_benchmarks(name):
    actual = compute_closed_loop_costs(PROBLEMS[name]())
    (expected_cost, expected_late_cost) = CONVERGED[name]
    assert actual["cost"] == pytest.approx(expected_cost, rel=0.01)
    assert actual["late_cost"] <= 1.1 * expected_late_cost + 1e-4 * expected_cost


def create_random_problem(seed):
    """Full weights, asymmetric bounds, and signals whose units differ by up to a million."""
    random = np.random.default_rng(seed)
    nx, nu, horizon = (int(random.integers(*span)) for span in [(2, 7), (1, 4), (3, 25)])
    a = 0.6 * random.normal(size=(nx, nx)) - 0.5 * np.eye(nx)
    b = random.normal(size=(nx, nu))
    state_units = 10 ** random.uniform(-3, 3, nx)
    input_units = 10 ** random.uniform(-3, 3, nu)

    def create_problem(state_units, input_units):
        x = ca.SX.sym("x", nx)
        u = ca.SX.sym("u", nu)
        rate = (
            ca.DM(a) @ (x / state_units) + ca.DM(b) @ (u / input_units) + seed % 2 * 0.3 * ca.sin(x / state_units)[::-1]
        )
        f = ca.Function("f", [x, u], [rate * state_units])
        problem_random = np.random.default_rng(seed)
        q, r = (
            problem_random.normal(size=(n, n)) / scale[:, None] for n, scale in [(nx, state_units), (nu, input_units)]
        )
        q = q @ q.T + np.diag(0.1 / state_units**2)
        r = 0.03 * r @ r.T + np.diag(0.01 / input_units**2)
        x_ref = problem_random.normal(size=(horizon + 2, nx)) * 0.3 * state_units
        u_ref = problem_random.normal(size=(horizon + 2, nu)) * 0.1 * input_units
        soft = {0: (-0.3 * state_units[0], 0.4 * state_units[0])} if seed % 3 else {}
        start = problem_random.normal(size=nx) * state_units
        penalty = 10 ** problem_random.uniform(0, 3) / state_units[0]
        return Problem(
            f, f, 0.1, horizon, 1, q, r, 3 * q, -input_units, 2 * input_units, start, x_ref, u_ref, soft, penalty
        )

    return create_problem(np.ones(nx), np.ones(nu)), create_problem(state_units, input_units), input_units


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_the_first_input_is_ipopts_in_any_units(seed):
    normalised, scaled, units = create_random_problem(seed)
    design = bench.create_design(scaled, tolerance=1e-7)
    # The first six are of every kind. An unoptimised build has the same bits, and compiles sooner.
    run = lw.simulate(design if seed < 6 else create_unoptimised_design(design), bench.create_scenario(scaled))
    actual = np.array([run[f"u{i}"][0] for i in range(len(units))]) / units
    # The cost is flat to second order, so float32 fixes an input to about the square root of its precision.
    np.testing.assert_allclose(actual, IpoptController(normalised).compute_input(normalised.x0, 0), atol=1e-2)


CART_POLE = replace(PROBLEMS["cart_pole"](), steps=25)


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"x0": np.array([1, 0.5, 0, 0]), "horizon": 60, "steps": 12},
        {"x0": np.array([3, 0.1, 0, 0]), "soft_bounds": {1: (-0.2, 0.2), 2: (-1.5, 1.5)}, "soft_l1": 1e4},
        {"x0": np.array([0, 0, 6, 0]), "soft_bounds": {0: (-np.inf, 0.2)}, "soft_l1": 500},
        {"u_min": np.array([-80.0]), "u_max": np.array([80.0])},
    ],
    ids=["unstable over a long horizon", "two active bounds", "an infeasible bound", "another swing-up"],
)
def test_hard_closed_loops_match_ipopt(changes):
    problem = replace(CART_POLE, **changes)
    assert compute_closed_loop_costs(problem)["cost"] <= 1.01 * problem.closed_loop_cost(*simulate_with_ipopt(problem))


def test_a_car_at_rest_steers_from_its_first_step_towards_a_new_goal():
    """At rest, steering has no linearised effect, so the first QP solution is feasible but not optimal."""
    car = lw.Model(
        states=["x", "y", "heading"],
        inputs=["speed", "turn"],
        dynamics=lambda v: [v.speed * ca.cos(v.heading), v.speed * ca.sin(v.heading), v.turn],
    )
    weights = {"x": 1, "y": 5, "heading": 0.1, "speed": 0.5, "turn": 0.05}
    mpc = lw.MPC(car, dt=0.2, horizon=20, weights=weights, bounds={"speed": (-0.6, 0.6), "turn": (-0.8, 0.8)})
    design = create_unoptimised_design(lw.Design(mpc))
    for delay in (0, 1):
        goal = lw.steps({delay: 1.5})
        run = lw.simulate(design, lw.Scenario(car, duration=2, reference={"x": goal, "y": goal}, preview=False))
        # IPOPT turns at the full rate.
        assert run["turn"][5 * delay] == pytest.approx(0.8)


def test_a_minimum_at_a_kink_does_not_use_up_the_linearisations():
    """An input of either sign raises the state, so the optimum is zero, where the derivative jumps."""
    model = lw.Model(states=["x"], inputs=["u"], dynamics=lambda v: [v.x + 0.05 * ca.fabs(v.u)], dt=1)
    design = create_unoptimised_design(lw.Design(lw.MPC(model, horizon=1, weights={"x": 1, "u": 1})))
    run = lw.simulate(design, lw.Scenario(model, duration=1, initial={"x": 2}, reference={"u": 0.02}))
    assert run.status[0] == Status.SOLVED
    assert abs(run["u"][0]) < 0.05


def test_nonlinear_outputs_are_tracked_and_bounded():
    arm = lw.Model(
        states=["angle"],
        inputs=["rate"],
        outputs=["height", "distance"],
        dynamics=lambda v: [v.rate],
        observe=lambda v: [ca.sin(v.angle), ca.cos(v.angle)],
        nominal={"angle": 0.1},
    )
    bounds = {"rate": (-2, 2), "distance": lw.Soft(low=0.6)}
    design = lw.Design(lw.MPC(arm, dt=0.1, horizon=8, weights={"height": 10, "rate": 0.01}, bounds=bounds))
    run = lw.simulate(design, lw.Scenario(arm, duration=6, reference={"height": lw.steps({0: 0.5, 3: 1})}))
    assert run["angle"][15] == pytest.approx(np.pi / 6, abs=1e-3)
    assert run["height"][-1] == pytest.approx(0.8, abs=1e-3)
    assert run["distance"].min() > 0.599


def create_motor_design(**options):
    weights = {"speed": 100, "voltage": 1e-3}
    bounds = {"voltage": (-24, 24), "current": lw.Soft(-4, 4)}
    return lw.Design(
        lw.MPC(lw.plants.dc_motor(friction=0.02), dt=0.01, horizon=20, weights=weights, bounds=bounds, **options)
    )


def test_the_default_penalty_enforces_a_bound_against_a_distant_reference():
    run = lw.simulate(
        create_motor_design(), lw.Scenario(lw.plants.dc_motor(friction=0.02), duration=1, reference={"speed": 50})
    )
    assert 3.99 < run["current"].max() < 4.001


def test_a_parameter_changes_the_input_at_run_time():
    motor = lw.plants.dc_motor(friction=0.02)
    load = {"load": 0.1}
    informed, uninformed = (
        lw.simulate(
            create_motor_design(), lw.Scenario(motor, duration=1, reference={"speed": 1}, parameters=load, **extra)
        )
        for extra in ({"tunables": load}, {})
    )
    assert abs(informed.error("speed")[-1]) < 0.01 < 0.05 < abs(uninformed.error("speed")[-1])


def test_a_solver_at_its_iteration_limit_still_controls():
    problem = replace(PROBLEMS["linear_quadrotor"](), soft_bounds={6: (-1.2, 1.2)}, soft_l1=300, steps=60)
    design = create_unoptimised_design(bench.create_design(problem))
    scenario = bench.create_scenario(problem)
    unlimited, limited = (lw.simulate(design, scenario.replace(tunables=t)) for t in ({}, {"solver.iterations": 1}))
    assert limited.iterations.max() < unlimited.iterations.max()
    assert bench.compute_run_costs(problem, limited)["cost"] < 1.1 * bench.compute_run_costs(problem, unlimited)["cost"]


@pytest.mark.parametrize("sample", [np.nan, np.inf, 3e38, 1e20])
def test_invalid_samples_hold_the_input_then_stop_the_motor_and_leave_no_state(sample):
    with open_target(create_motor_design()) as target:
        target.set_reference(0, [1, 0])
        first = target.step([0, 0])
        results = [target.step([sample, 0]) for _ in range(5)]
        after = target.step([0, 0])
    assert [result.inputs[0] for result in results] == [first.inputs[0]] * 3 + [0, 0]
    assert first.inputs[0] == pytest.approx(24, abs=0.01)
    assert (first.status, after.status) == (Status.SOLVED, Status.SOLVED)
    assert after.inputs == pytest.approx(first.inputs, abs=1e-2)


@pytest.mark.slow
def test_a_steady_state_takes_one_iteration():
    quadrotor = lw.plants.quadrotor()
    weights = {tuple(s.name for s in quadrotor.states): 1, tuple(s.name for s in quadrotor.inputs): 0.1}
    design = lw.Design(lw.MPC(quadrotor, dt=0.02, horizon=15, weights=weights))
    run = lw.simulate(design, lw.Scenario(quadrotor, duration=40, reference={"z": 100}, initial={"z": 99.9}))
    assert abs(run.error("z")[-1]) < 1e-3
    assert run.iterations[100:].mean() < 1.05
