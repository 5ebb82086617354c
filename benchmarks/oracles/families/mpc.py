"""MPC's inputs in closed loop, against the optimum that SciPy or IPOPT finds from the same states."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import casadi as ca
import numpy as np
from scipy.optimize import lsq_linear
from scipy.spatial.transform import Rotation

import loopwright as lw
from benchmarks.oracles import rigid_body
from benchmarks.oracles.case import Case, Family, check_close
from benchmarks.oracles.linear_plants import PERIOD, LinearPlant
from benchmarks.oracles.rigid_body import QUATERNION, RATES, TORQUES
from loopwright.codegen.bundle import create_unoptimised_design
from loopwright.signals import Variables

HORIZON = 8
STEP_COUNT = 12
SOLVER_TOLERANCE = 1e-6
# Of an input's half-range. Float32 resolves a cost to about 1e-6, and so its minimiser to the root of that, times the
# root of the cost over the input's weight, which is up to 10.
INPUT_TOLERANCE = 1e-2


class LinearProblem(NamedTuple):
    """The weights and the bounds are by name, in normalised coordinates."""

    plant: LinearPlant
    design: lw.Design
    weights: dict[str, float]
    rate_weights: dict[str, float]
    bounds: dict[str, tuple[float, float]]
    delay_steps: int


@lru_cache(maxsize=1)
def create_linear_problem(seed: int) -> LinearProblem:
    random = np.random.default_rng(seed)
    plant = LinearPlant.draw(random)
    inputs = plant.list_names("u")
    weights = {name: random.uniform(1, 10) for name in ["x0", *plant.list_names("y")]}
    weights |= {name: random.uniform(0.1, 1) for name in inputs}
    rate_weights = {name: random.uniform(0.1, 1) for name in inputs if random.random() < 0.5}
    bounds = {name: [(-1, 1), (0, 2), (0, np.inf), (-np.inf, 0.5)][random.integers(4)] for name in inputs}
    delay_steps = int(random.choice([0, 0, 1, 3]))
    mpc = lw.MPC(
        plant.create_model(random),
        dt=PERIOD,
        horizon=HORIZON,
        weights={name: weight / plant.scales[name] ** 2 for name, weight in weights.items()},
        rate_weights={name: weight / plant.scales[name] ** 2 for name, weight in rate_weights.items()},
        bounds={name: tuple(plant.to_model_units(name, np.array(bound))) for name, bound in bounds.items()},
        tolerance=SOLVER_TOLERANCE,
    )
    design = create_unoptimised_design(lw.Design(mpc, delay=delay_steps * PERIOD))
    return LinearProblem(plant, design, weights, rate_weights, bounds, delay_steps)


def solve_linear_problem(
    problem: LinearProblem, state: np.ndarray, last_input: np.ndarray, references: dict[str, np.ndarray]
) -> np.ndarray:
    """Return the first input. The problem is condensed to bounded least squares in all the inputs."""
    plant = problem.plant
    a, b = plant.discretise()
    inputs = plant.list_names("u")
    # A row holds the coefficients of all the inputs, then a constant.
    identity = np.eye(HORIZON * len(inputs) + 1)
    constant = identity[-1]
    state = np.outer(state, constant)
    previous = np.outer(last_input, constant)
    rows = []
    for stage in range(HORIZON + 1):
        signals = {"x0": state[0], **dict(zip(plant.list_names("y"), plant.c @ state, strict=True))}
        if stage < HORIZON:
            current = identity[stage * len(inputs) : (stage + 1) * len(inputs)]
            signals |= dict(zip(inputs, current, strict=True))
            changes = dict(zip(inputs, current - previous, strict=True))
            rows += [np.sqrt(weight) * changes[name] for name, weight in problem.rate_weights.items()]
            state = a @ state + b @ current
            previous = current
        for name, row in signals.items():
            reference = references[name][stage] if name in references else 0
            rows.append(np.sqrt(problem.weights[name]) * (row - reference * constant))
    matrix = np.array(rows)
    bounds = np.tile(np.transpose([problem.bounds[name] for name in inputs]), HORIZON)
    return lsq_linear(matrix[:, :-1], -matrix[:, -1], tuple(bounds), method="bvls", tol=1e-12).x[: len(inputs)]


def check_linear(case: Case) -> None:
    """Half-way through, a weight changes and an input's bound narrows."""
    problem = create_linear_problem(int(case.group_random.integers(2**31)))
    plant = problem.plant
    random = case.random
    delay_steps = problem.delay_steps
    states, inputs = map(plant.list_names, "xu")
    low, high = problem.bounds["u0"]
    side, narrowed = ("high", (low, high - 0.4)) if np.isfinite(high) else ("low", (low + 0.4, high))
    weight = problem.weights["x0"] * random.choice([1, 0.3, 3])
    retuned = problem._replace(weights=problem.weights | {"x0": weight}, bounds=problem.bounds | {"u0": narrowed})
    problems = [problem] * (STEP_COUNT // 2) + [retuned] * (STEP_COUNT // 2)
    sides = np.array([step_problem.bounds["u0"][side == "high"] for step_problem in problems])
    references = {name: np.repeat(random.normal(size=8), 3) for name in ("x0", "y0")}
    scenario = lw.Scenario(
        problem.design.controller.model,
        duration=STEP_COUNT * PERIOD,
        initial={name: plant.to_model_units(name, random.normal()) for name in states},
        reference={name: create_schedule(plant.to_model_units(name, values)) for name, values in references.items()},
        tunables={
            "weight.x0": np.array([step_problem.weights["x0"] for step_problem in problems]) / plant.scales["x0"] ** 2,
            f"u0.{side}": plant.to_model_units("u0", sides),
        },
        delay=dict.fromkeys(inputs, delay_steps * PERIOD),
    )
    run = lw.simulate(problem.design, scenario)
    # The inputs are nominal before the run.
    history = np.pad(plant.read_columns(run, inputs), [(delay_steps + 1, 0), (0, 0)])
    a, b = plant.discretise()
    for step, state in enumerate(plant.read_columns(run, states)):
        for pending in history[step + 1 : step + 1 + delay_steps]:
            state = a @ state + b @ pending
        preview = {name: values[step + delay_steps :] for name, values in references.items()}
        expected = solve_linear_problem(problems[step], state, history[step + delay_steps], preview)
        check_close(history[step + delay_steps + 1], expected, INPUT_TOLERANCE, f"The input of step {step}")


def create_schedule(values: np.ndarray) -> Any:
    return lw.steps({index * PERIOD: value for index, value in enumerate(values)})


def create_ipopt_solver(
    compute_derivative: Callable[..., ca.SX],
    compute_cost: Callable[..., ca.SX],
    sizes: tuple[int, int, int],
    max_state: float,
) -> ca.Function:
    """Return (state, reference) -> the first input, for inputs from -1 to 1 and one RK4 step a stage.

    `sizes` are those of the state, the input and the reference. `max_state` bounds the size of the last state.
    """
    opti = ca.Opti()
    start = opti.parameter(sizes[0])
    inputs = opti.variable(sizes[1], HORIZON)
    reference = opti.parameter(sizes[2])
    opti.subject_to(opti.bounded(-1, ca.vec(inputs), 1))
    state = start
    cost = 0
    for control in ca.horzsplit(inputs):
        cost += compute_cost(state, control, reference)
        derivatives = [compute_derivative(state, control)]
        for fraction in (0.5, 0.5, 1):
            derivatives.append(compute_derivative(state + fraction * PERIOD * derivatives[-1], control))
        state = state + PERIOD * ca.horzcat(*derivatives) @ ca.DM([1, 2, 2, 1]) / 6
        opti.subject_to(opti.bounded(-max_state, state[-1], max_state))
    opti.minimize(cost + compute_cost(state, ca.DM.zeros(sizes[1]), reference))
    options = {"print_time": False, "expand": True, "error_on_fail": True}
    opti.solver("ipopt", options, {"print_level": 0, "sb": "yes", "tol": 1e-9})
    return opti.to_function("solve", [start, reference], [inputs[:, 0]])


@lru_cache(maxsize=1)
def create_attitude_problem(seed: int) -> tuple[lw.Design, ca.Function]:
    random = np.random.default_rng(seed)
    nominal = Rotation.random(rng=random) if random.random() < 0.5 else Rotation.identity()
    attitude_weights = random.uniform(2, 20, 3)
    max_rate = random.uniform(0.3, 0.5)
    mpc = lw.MPC(
        rigid_body.create_rigid_body(nominal, is_scalar_last=random.random() < 0.5),
        dt=PERIOD,
        horizon=HORIZON,
        weights={QUATERNION[1:]: attitude_weights, RATES: 1, TORQUES: 0.5},
        bounds=dict.fromkeys(TORQUES, (-1, 1)) | {"wz": (-max_rate, max_rate)},
        integrator=lw.RK4(),
        tolerance=SOLVER_TOLERANCE,
    )

    def compute_cost(state: ca.SX, torque: ca.SX, error_matrix: ca.SX) -> ca.SX:
        error = ca.reshape(error_matrix, 4, 3).T @ state[:4]
        return ca.dot(attitude_weights * error, error) + ca.sumsqr(state[4:]) + 0.5 * ca.sumsqr(torque)

    solver = create_ipopt_solver(rigid_body.compute_derivative, compute_cost, (7, 3, 12), max_rate)
    return create_unoptimised_design(lw.Design(mpc)), solver


def check_attitude(case: Case) -> None:
    """The weights of qx, qy and qz fall on the rotation from the reference, about its body axes."""
    design, solver = create_attitude_problem(int(case.group_random.integers(2**31)))
    random = case.random
    reference = Rotation.random(rng=random)
    axis = Rotation.random(rng=random).apply([1, 0, 0])
    start = reference * Rotation.from_rotvec(random.uniform(0, 3) * axis)
    scenario = lw.Scenario(
        design.controller.model,
        duration=3 * PERIOD,
        initial=rigid_body.to_components(start, random.choice([-1, 1])),
        reference=rigid_body.to_components(reference, random.choice([-1, 1])),
    )
    run = lw.simulate(design, scenario)
    # Composition is linear in the quaternion, so its results on the four basis quaternions are its matrix.
    basis = Rotation.from_quat(np.eye(4), scalar_first=True)
    error_matrix = (reference.inv() * basis).as_quat(scalar_first=True).T[1:]
    for step in range(len(run)):
        expected = solver([run[name][step] for name in QUATERNION + RATES], error_matrix.ravel()).full().ravel()
        check_close([run[name][step] for name in TORQUES], expected, INPUT_TOLERANCE, f"The torque of step {step}")


@lru_cache(maxsize=1)
def create_pendulum_problem(seed: int) -> tuple[lw.Design, ca.Function, float, float]:
    """Return also the scales of the rate and the torque. The friction saturates, and the rate has a hard bound."""
    random = np.random.default_rng(seed)
    gravity, friction, max_rate = random.uniform([0.5, 0, 0.4], [2, 0.5, 1])
    rate_scale, torque_scale = 10 ** random.uniform(-6, 6, 2)

    def compute_derivative(state: ca.SX, torque: ca.SX) -> ca.SX:
        return ca.vertcat(state[1], 4 * torque - gravity * ca.sin(state[0]) - friction * ca.tanh(3 * state[1]))

    def compute_dynamics(v: Variables) -> ca.SX:
        return ca.DM([1, rate_scale]) * compute_derivative(
            ca.vertcat(v.angle, v.rate / rate_scale), v.torque / torque_scale
        )

    def compute_cost(state: ca.SX, torque: ca.SX, reference: ca.SX) -> ca.SX:
        return 10 * (state[0] - reference) ** 2 + 0.5 * state[1] ** 2 + torque**2

    mpc = lw.MPC(
        lw.Model(states=["angle", "rate"], inputs=["torque"], angles=["angle"], dynamics=compute_dynamics),
        dt=PERIOD,
        horizon=HORIZON,
        weights={"angle": 10, "rate": 0.5 / rate_scale**2, "torque": 1 / torque_scale**2},
        bounds={"torque": (-torque_scale, torque_scale), "rate": (-max_rate * rate_scale, max_rate * rate_scale)},
        integrator=lw.RK4(),
        tolerance=SOLVER_TOLERANCE,
    )
    solver = create_ipopt_solver(compute_derivative, compute_cost, (2, 1, 1), max_rate)
    return create_unoptimised_design(lw.Design(mpc)), solver, rate_scale, torque_scale


def check_pendulum(case: Case) -> None:
    design, solver, rate_scale, torque_scale = create_pendulum_problem(int(case.group_random.integers(2**31)))
    start, distance = case.random.uniform(-3, 3, 2)
    start_offset, reference_offset = 2 * np.pi * case.random.integers(-1000, 1000, 2)
    scenario = lw.Scenario(
        design.controller.model,
        duration=4 * PERIOD,
        initial={"angle": start + start_offset},
        reference={"angle": start + distance + reference_offset},
    )
    run = lw.simulate(design, scenario)
    for step in range(len(run)):
        expected = float(solver([run["angle"][step] - start_offset, run["rate"][step] / rate_scale], start + distance))
        check_close(run["torque"][step] / torque_scale, expected, INPUT_TOLERANCE, f"The torque of step {step}")


FAMILIES = [
    Family("mpc_linear", check_linear, 120, group_size=10, quick_count=0),
    Family("mpc_pendulum", check_pendulum, 40, group_size=8, quick_count=0),
    Family("mpc_attitude", check_attitude, 50, group_size=10, quick_count=2),
]
