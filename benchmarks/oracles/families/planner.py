"""`lw.plan` against solve_ivp, closed forms and a separate IPOPT transcription, in random coordinates."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import casadi as ca
import numpy as np
from scipy.linalg import expm
from scipy.optimize import brentq
from scipy.spatial.transform import Rotation

import loopwright as lw
from benchmarks.oracles.case import Case, Family, MismatchError, check_close
from benchmarks.oracles.planner_plants import NON_SMOOTH_PLANTS, SMOOTH_PLANTS, Coordinates, Plant
from loopwright.signals import Array

# In canonical units. The planner accepts a defect of 1e-6 in a stage, and these plants add up to 100 of them.
MOTION_TOLERANCE = 1e-4
# Relative. IPOPT's tolerance is 1e-9, and the discretisation's error of up to 1e-3 costs its square.
COST_TOLERANCE = 1e-5


def plan_feasible_move(mpc: lw.MPC, starts: int = 2, **options: Any) -> lw.Plan:
    """The case has a solution by construction, so an error is a wrong result and not a rejection."""
    try:
        return lw.plan(mpc, starts=starts, **options)
    except lw.LoopwrightError as error:
        raise MismatchError(f"A feasible move was rejected: {error}") from error


def check_motion(plant: Plant, coordinates: Coordinates, plan: lw.Plan, goal: Sequence[float] | Array) -> None:
    states, inputs, durations = coordinates.read_plan(plan)
    expected = plant.simulate(inputs, durations)
    check_close(states, expected, MOTION_TOLERANCE, "The planned motion")
    check_close(expected[-1, : len(goal)], goal, MOTION_TOLERANCE, "The final state")


def create_mpc(
    plant: Plant, coordinates: Coordinates, dt: float, horizon: int, goal: Sequence[float] | Array, **options: Any
) -> lw.MPC:
    """`options` may hold canonical `input_bounds`, and the model's `delay` in stages."""
    low, high = coordinates.input_unit * np.array(options.pop("input_bounds", (-1, 1)))
    model_dt = dt * coordinates.time_unit
    model = coordinates.create_model(plant, options.pop("delay", 0) * model_dt)
    bounds = {"u": (low, high)} | options.pop("bounds", {})
    terminal_state = coordinates.convert_states(goal)
    return lw.MPC(model, dt=model_dt, horizon=horizon, bounds=bounds, terminal_state=terminal_state, **options)


def check_minimum_time(case: Case) -> None:
    """Bang-bang moves whose switch falls on a stage, with a `dt` that is wrong by a factor of up to 1,000."""
    random = case.random
    horizon = int(random.integers(6, 30))
    if case.number % 3:
        switch = int(random.integers(2, horizon - 1))
        plant = Plant(lambda _, x, u: [x[1], u], [0, 0])
        goal = [1.0, 0.0]
        input_bounds = (-switch / (horizon - switch), 1.0)
        expected = math.sqrt(2 * horizon / switch)
    else:
        plant = Plant(lambda _, x, u: [u - x[0]], [0])
        goal = [random.uniform(0.1, 0.95)]
        input_bounds = (0.0, 1.0)
        expected = -math.log(1 - goal[0])
    coordinates = Coordinates.draw(random, len(goal))
    dt = expected / horizon * 10 ** random.uniform(-3, 3)
    mpc = create_mpc(plant, coordinates, dt, horizon, goal, input_bounds=input_bounds)
    plan = plan_feasible_move(mpc, initial=coordinates.convert_states(plant.start), minimum_time=True)
    check_close(plan.duration / coordinates.time_unit, expected, COST_TOLERANCE * expected, "The duration")
    check_close(plan.cost, plan.duration, 1e-12 * plan.duration, "The cost")
    check_motion(plant, coordinates, plan, goal)


def check_minimum_energy(case: Case) -> None:
    """Linear plants against the least-norm inputs, whatever the MPC's integrator and the model's dead time."""
    random = case.random
    horizon = int(random.integers(8, 40))
    dt = 3 / horizon
    kind = case.number % 4
    pole = [0, random.uniform(0.5, 3), -random.uniform(0.1, 2), 0][kind]
    frequency = random.uniform(1, 2.5 / dt) if kind == 3 else 0
    lag_rate = 10 ** random.uniform(0, 5 if kind == 2 else 1)
    matrix = np.array([[pole, frequency or 1, 0], [-frequency, 0, 1], [0, 0, -lag_rate]])
    input_column = np.array([0, 0, lag_rate])
    transition = expm(dt * np.block([[matrix, input_column[:, None]], [np.zeros((1, 4))]]))[:3]

    def advance_state(state: Array, value: float, _: float) -> Array:
        return np.asarray(transition @ np.r_[state, value])

    def compute_rates(_: Any, x: Any, u: Any) -> list[Any]:
        return [sum(map(lambda a, b: a * b, row, [*x, u])) for row in np.c_[matrix, input_column].tolist()]

    plant = Plant(compute_rates, random.uniform(-1, 1, 3).tolist(), step=advance_state)
    goal = random.uniform(-1, 1, 2)
    powers = [np.linalg.matrix_power(transition[:, :3], horizon - stage) for stage in range(horizon + 1)]
    reachability = np.column_stack([power @ transition[:, 3] for power in powers[1:]])
    expected = np.linalg.pinv(reachability[:2]) @ (goal - (powers[0] @ plant.start)[:2])

    coordinates = Coordinates.draw(random, 3)
    weight = 10 ** random.uniform(-6, 6)
    max_input = random.choice([np.inf, 1e6, 2 * np.abs(expected).max()])
    options: dict[str, Any] = {
        "weights": {"u": weight / coordinates.input_unit**2},
        "input_bounds": (-max_input, max_input),
    }
    options |= {"integrator": [None, lw.Trapezoid()][random.integers(2)], "delay": random.choice([0, 2.5])}
    mpc = create_mpc(plant, coordinates, dt, horizon, goal, **options)
    plan = plan_feasible_move(mpc, initial=coordinates.convert_states(plant.start))
    expected_cost = weight * expected @ expected / 2
    check_close(plan.cost, expected_cost, COST_TOLERANCE * expected_cost, "The cost")
    check_motion(plant, coordinates, plan, goal)


def check_reachable_goal(draws: Sequence[Callable[[np.random.Generator], Plant]], case: Case) -> None:
    """The goal is where random inputs within the bounds lead, so the best plan costs no more than they do."""
    random = case.random
    plant = draws[case.number % len(draws)](random)
    horizon = int(random.integers(10, 25))
    dt = plant.duration / horizon
    witness = random.uniform(-0.9, 0.9, 4)[np.arange(horizon) * 4 // horizon]
    goal = plant.simulate(witness, np.full(horizon, dt))[-1, :2]
    coordinates = Coordinates.draw(random, len(plant.start))
    objective = ["fuel", "energy", "time"][case.number // len(draws) % 3]
    options: dict[str, Any] = {"integrator": lw.Trapezoid() if plant.is_stiff else None}
    if objective == "fuel":
        options["fuel"] = {"u": 1 / coordinates.input_unit}
    elif objective == "energy":
        options["weights"] = {"u": 2 / coordinates.input_unit**2}
    mpc = create_mpc(plant, coordinates, dt, horizon, goal, **options)
    initial = coordinates.convert_states(plant.start)
    # These problems have several local minima.
    plan = plan_feasible_move(mpc, initial=initial, minimum_time=objective == "time", starts=4)
    check_motion(plant, coordinates, plan, goal)
    _, inputs, _ = coordinates.read_plan(plan)
    check_close(inputs, 0, 1 + 1e-12, "The input's magnitude")
    if objective == "time":
        expected_cost = plan.duration
        witness_cost = plant.duration * coordinates.time_unit
    else:
        exponent = 1 if objective == "fuel" else 2
        expected_cost, witness_cost = (np.sum(np.abs(each) ** exponent) for each in (inputs, witness))
    check_close(plan.cost, expected_cost, 1e-9 * witness_cost, "The cost")
    check_close(plan.cost, 0, witness_cost * (1 + COST_TOLERANCE), "The cost, against that of known inputs,")


def check_transcription(case: Case) -> None:
    """Tracking under bounds on the input, its rate and a state, against single shooting in canonical coordinates."""
    random = case.random
    horizon = int(random.integers(8, 16))
    dt = random.uniform(0.2, 0.5)
    stiffness, hardening, damping = random.uniform([0, 0, 0.2], [1, 0.3, 3])
    plant = Plant(lambda m, x, u: [x[1], u - stiffness * x[0] - hardening * x[0] ** 3 - damping * m.tanh(x[1])], [0, 0])
    target, max_speed, max_rate, input_weight, penalty = random.uniform(
        [0.5, 0.15, 0.3, 0.01, 0.1], [1, 0.5, 1, 0.3, 1]
    )
    is_soft = bool(case.number % 2)

    symbols = ca.SX.sym("x", 2), ca.SX.sym("u")
    equations = {"x": symbols[0], "u": symbols[1], "ode": ca.vertcat(*plant.rates(ca, *symbols))}
    step = ca.integrator("step", "rk", equations, 0, dt, {"number_of_finite_elements": 40, "simplify": True})
    opti = ca.Opti()
    inputs = opti.variable(horizon)
    slacks = opti.variable(horizon)
    state = ca.MX.zeros(2)
    cost = target**2 / 2 + input_weight * ca.sumsqr(inputs) / 2 + penalty * ca.sum1(slacks)
    for stage in range(horizon):
        state = step(x0=state, u=inputs[stage])["xf"]
        cost += (state[0] - target) ** 2 / 2
        opti.subject_to(state[1] <= max_speed + is_soft * slacks[stage])
    opti.subject_to([opti.bounded(-1, inputs, 1), slacks >= 0])
    opti.subject_to(opti.bounded(-max_rate, ca.diff(ca.vertcat(0, inputs)), max_rate))
    opti.minimize(cost)
    opti.solver("ipopt", {"print_time": False}, {"print_level": 0, "sb": "yes", "tol": 1e-10})
    expected_cost = opti.solve().value(cost)

    coordinates = Coordinates.draw(random, 2)
    position_unit, speed_unit, input_unit = coordinates.units
    reference, high = coordinates.convert_states([target, max_speed]).values()
    options = {
        "weights": {"x0": position_unit**-2, "u": input_weight / input_unit**2},
        "bounds": {"x1": lw.Soft(high=high, penalty=penalty / speed_unit) if is_soft else (None, high)},
        "rate_bounds": {"u": (-max_rate * input_unit, max_rate * input_unit)},
    }
    plan = plan_feasible_move(create_mpc(plant, coordinates, dt, horizon, [], **options), reference={"x0": reference})
    check_close(plan.cost, expected_cost, COST_TOLERANCE * expected_cost, "The cost")
    check_motion(plant, coordinates, plan, [])


def check_feasibility_boundary(case: Case) -> None:
    """A mass can cover duration^2 / 4 from rest to rest. A goal within that has a plan, and one beyond has none."""
    random = case.random
    horizon = 2 * int(random.integers(3, 12))
    is_feasible = bool(case.number % 2)
    plant = Plant(lambda _, x, u: [x[1], u], [0, 0])
    goal = [1 + (-1 if is_feasible else 1) * 10 ** random.uniform(-4, -0.5), 0]
    coordinates = Coordinates.draw(random, 2)
    mpc = create_mpc(plant, coordinates, 2 / horizon, horizon, goal, fuel={"u": 10 ** random.uniform(-6, 6)})
    if is_feasible:
        return check_motion(plant, coordinates, plan_feasible_move(mpc), goal)
    try:
        lw.plan(mpc, starts=2)
    except lw.LoopwrightError as error:
        if "misses the limit on the terminal" not in str(error):
            raise MismatchError(f"The error names no constraint: {error}") from error
    else:
        raise MismatchError("An infeasible move has a plan.")


def check_wrapped_angle(case: Case) -> None:
    """The quickest turn from rest to rest goes the shorter way, for any number of turns in the start and the goal."""
    random = case.random
    inertia = 10 ** random.uniform(-6, 6)
    model = lw.Model(
        states=["angle", "rate"], inputs=["u"], angles=["angle"], dynamics=lambda v: [v.rate, v.u / inertia]
    )
    distance = random.choice([-1, 1]) * random.uniform(0.1, 3)
    start = random.uniform(-math.pi, math.pi) + math.tau * random.choice([0, 1, -1000])
    goal = {"angle": start + distance + math.tau * random.integers(-2, 3), "rate": 0}
    is_reference = bool(case.number % 2)
    terminal_state = list(goal) if is_reference else goal
    mpc = lw.MPC(model, dt=0.1, horizon=20, bounds={"u": (-inertia, inertia)}, terminal_state=terminal_state)
    plan = plan_feasible_move(mpc, initial={"angle": start}, reference=goal if is_reference else {}, minimum_time=True)
    expected = 2 * math.sqrt(abs(distance))
    check_close(plan.duration, expected, COST_TOLERANCE * expected, "The duration")
    check_close(plan["angle"][-1] - plan["angle"][0], distance, MOTION_TOLERANCE, "The turn")


def check_spinning_rotation(case: Case) -> None:
    """A rotor that already spins stops in the best turn. As a quaternion, it turns about one random axis."""
    random = case.random
    is_quaternion = case.number % 3 == 2
    is_minimum_time = case.number % 3 == 1
    horizon = 40
    duration = 4.0
    rate = random.choice([-1, 1]) * random.uniform(1, 6 if is_quaternion else 30)
    target = random.uniform(-math.pi, math.pi)
    distances = target + math.tau * np.arange(-100, 101)
    inertia = 10 ** random.uniform(-3, 3)
    if is_quaternion:
        axis = Rotation.from_quat(random.normal(size=4)).apply([1, 0, 0])
        components = ["w", "x", "y", "z"]

        def dynamics(v: Any) -> Any:
            rates = ca.vertcat(v.p, v.q, v.r)
            vector = ca.vertcat(v.x, v.y, v.z)
            torques = ca.vertcat(v.u, v.uy, v.uz)
            return ca.vertcat(
                -ca.dot(vector, rates) / 2, (v.w * rates + ca.cross(vector, rates)) / 2, torques / inertia
            )

        input_names = ["u", "uy", "uz"]
        states = [*components, *"pqr"]
        model = lw.Model(
            states=states, inputs=input_names, quaternions=[components], nominal={"w": 1}, dynamics=dynamics
        )
        initial = dict(zip("pqr", rate * axis, strict=True))
        goal = dict(zip(states, [math.cos(target / 2), *math.sin(target / 2) * axis, 0, 0, 0], strict=True))
    else:
        input_names = ["u"]
        model = lw.Model(states=["a", "w"], inputs=["u"], angles=["a"], dynamics=lambda v: [v.w, v.u / inertia])
        initial = {"w": rate}
        goal = {"a": target, "w": 0}
    is_reference = bool(case.number % 2)
    options: dict[str, Any] = {"terminal_state": list(goal) if is_reference else goal}
    if is_minimum_time:
        options["bounds"] = {"u": (-inertia, inertia)}
    else:
        options["weights"] = dict.fromkeys(input_names, 2 / inertia**2)
    mpc = lw.MPC(model, dt=duration / horizon, horizon=horizon, **options)
    plan = plan_feasible_move(
        mpc, initial=initial, reference=goal if is_reference else {}, minimum_time=is_minimum_time
    )
    if is_minimum_time:
        expected = min(_compute_stopping_time(abs(rate), distance, horizon) for distance in np.sign(rate) * distances)
    else:
        # The least sum of squares of held accelerations: their mean stops the rotor, and their slope moves it.
        slope_costs = 12 * (distances - rate * duration / 2) ** 2 / duration**4 / (1 - horizon**-2)
        expected = horizon * (slope_costs.min() + (rate / duration) ** 2)
    # Off the axis, a quaternion may do better.
    actual = max(plan.cost, expected) if is_quaternion else plan.cost
    check_close(actual, expected, COST_TOLERANCE * expected, "The cost")


def _compute_stopping_time(rate: float, distance: float, horizon: int) -> float:
    """The least time to stop at `distance` from `rate` > 0, with accelerations within 1 held over equal stages."""
    sign = 1 if distance >= rate**2 / 2 else -1

    def compute_excess(duration: float) -> float:
        # The extreme distance comes from one switch, which one stage blends.
        step = duration / horizon
        switch = (duration - sign * rate) / 2 / step
        accelerations = sign * (2 * np.clip(switch - np.arange(horizon), 0, 1) - 1)
        return float(rate * duration + step**2 * accelerations @ (horizon - np.arange(horizon) - 0.5) - distance)

    return float(brentq(compute_excess, rate, 1e4))


def check_quaternion(case: Case) -> None:
    """The least squared body rates turn about one axis, whatever the signs and the rounding of the quaternions."""
    random = case.random
    components = ["w", "x", "y", "z"]
    rate_names = ["p", "q", "r"]
    rate_unit = 10 ** random.uniform(-3, 3)

    def dynamics(v: Any) -> Any:
        rates = ca.vertcat(v.p, v.q, v.r) / rate_unit
        vector = ca.vertcat(v.x, v.y, v.z)
        return ca.vertcat(-ca.dot(vector, rates), v.w * rates + ca.cross(vector, rates)) / 2

    def convert_rotation(rotation: Rotation) -> dict[str, float]:
        return dict(zip(components, random.choice([-1, 1]) * rotation.as_quat(scalar_first=True), strict=True))

    model = lw.Model(
        states=components, inputs=rate_names, quaternions=[components], nominal={"w": 1}, dynamics=dynamics
    )
    start, goal = (Rotation.from_quat(random.normal(size=4)) for _ in range(2))
    terminal_state = {name: round(value, 4) for name, value in convert_rotation(goal).items()}
    goal = Rotation.from_quat(list(terminal_state.values()), scalar_first=True)
    horizon = int(random.integers(4, 20))
    weights = dict.fromkeys(rate_names, 2 / rate_unit**2)
    mpc = lw.MPC(model, dt=1 / horizon, horizon=horizon, weights=weights, terminal_state=terminal_state)
    plan = plan_feasible_move(mpc, initial=convert_rotation(start))
    expected_cost = horizon * (start.inv() * goal).magnitude() ** 2
    check_close(plan.cost, expected_cost, COST_TOLERANCE * expected_cost, "The cost")
    attitude = start
    for rates in np.column_stack([plan[name] for name in rate_names]):
        attitude = attitude * Rotation.from_rotvec(rates / rate_unit / horizon)
    check_close((attitude.inv() * goal).magnitude(), 0, MOTION_TOLERANCE, "The final attitude")


FAMILIES = [
    Family("planner.minimum_time", check_minimum_time, 42),
    Family("planner.minimum_energy", check_minimum_energy, 56),
    Family("planner.smooth_motion", partial(check_reachable_goal, SMOOTH_PLANTS), 48),
    Family("planner.non_smooth_motion", partial(check_reachable_goal, NON_SMOOTH_PLANTS), 27, quick_count=1),
    Family("planner.transcription", check_transcription, 20, quick_count=1),
    Family("planner.feasibility_boundary", check_feasibility_boundary, 30),
    Family("planner.wrapped_angle", check_wrapped_angle, 20),
    Family("planner.spinning_rotation", check_spinning_rotation, 24, quick_count=2),
    Family("planner.quaternion", check_quaternion, 20, quick_count=1),
]
