"""LQR against SciPy's Riccati solvers and bounded least squares, python-control's responses, and invariances.

Each plant is drawn in normalised coordinates, where the oracle works. The model has it in other units, around a large
offset, with its states in another order.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import casadi as ca
import control
import numpy as np
from scipy import linalg, optimize, signal

import loopwright as lw
from benchmarks.oracles.case import Case, Family, MismatchError, check_close
from loopwright.codegen.bundle import create_unoptimised_design
from loopwright.errors import DesignError

DT = 0.05
MAX_OFFSET = 100
# float32 resolves a signal at MAX_OFFSET to 8e-6, and the loops' gains of up to about 100 amplify that.
FLOAT32_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Plant:
    """dx/dt = a x + b (u + load), where the model's state i is units[i] * (offsets[i] + x[i]), and so for inputs."""

    a: np.ndarray
    b: np.ndarray
    units: dict[str, float]
    offsets: dict[str, float]
    model: lw.Model

    def convert(self, name: str, value: Any) -> Any:
        return self.units[name] * (self.offsets[name] + value)

    def normalise(self, run: lw.Run, signal_names: list[str]) -> np.ndarray:
        return np.array([run[name] / self.units[name] - self.offsets[name] for name in signal_names])

    def convert_weights(self, signal_names: list[str], matrix: np.ndarray) -> dict[Any, np.ndarray]:
        units = np.array([self.units[name] for name in signal_names])
        return {tuple(signal_names): matrix / np.outer(units, units)}


def list_names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{index}" for index in range(count)]


def create_plant(random: np.random.Generator, a: np.ndarray, b: np.ndarray) -> Plant:
    states = list_names("x", len(a))
    inputs = list_names("u", b.shape[1])
    units = {name: 10 ** random.uniform(-6, 6) for name in states + inputs}
    offsets = {name: random.choice([0, MAX_OFFSET]) * random.uniform(-1, 1) for name in units}

    def compute_rates(v: Any) -> dict[str, ca.SX]:
        x, u = (ca.vertcat(*(v[name] / units[name] - offsets[name] for name in group)) for group in (states, inputs))
        rates = ca.sparsify(ca.DM(a)) @ x + ca.sparsify(ca.DM(b)) @ (u + v.load * np.eye(len(inputs))[0])
        return {name: units[name] * rates[index] for index, name in enumerate(states)}

    model = lw.Model(
        states=random.permutation(states).tolist(),
        inputs=inputs,
        parameters={"load": 0.0},
        nominal={name: units[name] * offsets[name] for name in units},
        dynamics=compute_rates,
    )
    return Plant(a, b, units, offsets, model)


def draw_stable_matrix(random: np.random.Generator, size: int) -> np.ndarray:
    """Every mode decays at a rate of at least 1."""
    coupling = random.normal(size=(size, size))
    return coupling - coupling.T - np.diag(random.uniform(1, 4, size))


def draw_weight(random: np.random.Generator, size: int) -> np.ndarray:
    root = np.diag(10 ** random.uniform(-0.3, 0.3, size)) + random.integers(2) * random.uniform(-0.2, 0.2, (size, size))
    return root.T @ root


def append_drift(random: np.random.Generator, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Add up to two integrators that nothing depends on: one of a state, then one of that integrator."""
    for index in range(random.integers(3)):
        source = len(a) - 1 if index else random.integers(len(a))
        a = linalg.block_diag(a, 0)
        a[-1, source] = 1
        b = np.pad(b, [(0, 1), (0, 0)])
    return a, b


def discretise_system(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return signal.cont2discrete((a, b, np.eye(len(a)), 0 * b), DT)[:2]


def check_gain(case: Case) -> None:
    random = case.random
    size = int(random.integers(1, 6))
    input_count = int(random.integers(1, 4))
    integral_count = int(random.integers(min(size, input_count) + 1))
    is_continuous = bool(random.integers(2))
    a = random.normal(size=(size, size))
    b = random.normal(size=(size, input_count))
    plant = create_plant(random, *append_drift(random, a, b))
    states = list_names("x", size)
    inputs = list_names("u", input_count)
    q = draw_weight(random, size)
    r = draw_weight(random, input_count)
    dt = 1e-4 if is_continuous else DT
    lqr = lw.LQR(
        plant.model,
        dt=dt,
        weights=plant.convert_weights(states, q) | plant.convert_weights(inputs, r),
        integral={name: plant.units[name] ** -2 for name in states[:integral_count]},
        continuous=is_continuous,
    )

    if not is_continuous:
        a, b = discretise_system(a, b)
    a = linalg.block_diag(a, np.eye(integral_count) * (not is_continuous))
    a[size:, :integral_count] = np.eye(integral_count) * (1 if is_continuous else dt)
    b = np.pad(b, [(0, integral_count), (0, 0)])
    solve = control.lqr if is_continuous else control.dlqr
    gain = solve(a, b, linalg.block_diag(q, np.eye(integral_count)), (r + r.T) / 2)[0]
    columns = dict(zip(states + [f"integral.{name}" for name in states[:integral_count]], gain.T, strict=True))
    expected = np.column_stack([columns.get(name, np.zeros(input_count)) for name in lqr.regulated])
    column_units = [plant.units[name.removeprefix("integral.")] for name in lqr.regulated]
    actual = lqr.gain * column_units / np.array([[plant.units[name]] for name in inputs])
    # The solver accepts a relative residual of 1e-6, which a nearly uncontrollable plant amplifies.
    check_close(actual, expected, 1e-5 * np.abs(expected).max(), "The gain")


def check_controllability(case: Case) -> None:
    """The last state is a copy of the one before it, or has no input. Its own mode is then uncontrollable."""
    random = case.random
    size = int(random.integers(1, 4))
    rate = random.choice([-1, 0, 1]) * random.uniform(0.1, 3)
    is_duplicate, is_weighted = random.integers(2, size=2)
    a = linalg.block_diag(draw_stable_matrix(random, size), rate, rate)
    b = random.normal(size=(size + 2, 1))
    a[size, :size] = random.normal(size=size)
    a[size + 1, :size] = is_duplicate * a[size, :size]
    b[size + 1] = is_duplicate * b[size]
    plant = create_plant(random, a, b)
    weighted = [*list_names("x", size + 1 + is_weighted), "u0"]
    must_reject = is_weighted or rate > 0
    try:
        lw.LQR(plant.model, dt=DT, weights={name: plant.units[name] ** -2 for name in weighted})
    except DesignError as error:
        if not must_reject:
            raise
        if repr(f"x{size + 1}") not in str(error):
            raise MismatchError(f"The error does not name x{size + 1}: {error}") from None
    else:
        if must_reject:
            raise MismatchError(f"An uncontrollable mode with the rate {rate:.3g} was accepted.")


class Loop(NamedTuple):
    """A stable plant's first `size` states, the `weight` on the first few of those, and the design."""

    plant: Plant
    size: int
    weight: np.ndarray
    input_weight: np.ndarray
    design: lw.Design


def get_group_design(case: Case, create: Callable[[int], Any]) -> Any:
    return create(int(case.group_random.integers(2**32)))


def create_loop(random: np.random.Generator, input_count: int, is_bounded: bool, **options: Any) -> Loop:
    size = int(random.integers(2, 5))
    plant = create_plant(
        random, *append_drift(random, draw_stable_matrix(random, size), 2 * random.normal(size=(size, input_count)))
    )
    inputs = list_names("u", input_count)
    weight = draw_weight(random, int(random.integers(1, size + 1)))
    input_weight = np.diag(10 ** random.uniform(-0.5, 0.5, input_count))
    weights = plant.convert_weights(list_names("x", len(weight)), weight) | plant.convert_weights(inputs, input_weight)
    bounds = {name: (plant.convert(name, -2), plant.convert(name, 2)) for name in inputs if is_bounded}
    lqr = lw.LQR(plant.model, dt=DT, weights=weights, bounds=bounds)
    return Loop(plant, size, weight, input_weight, create_unoptimised_design(lw.Design(lqr, **options)))


@functools.lru_cache(maxsize=1)
def create_bounded_loop(seed: int) -> Loop:
    random = np.random.default_rng(seed)
    return create_loop(random, int(random.integers(1, 5)), is_bounded=True)


def check_steady_state(case: Case) -> None:
    """The bounds are set at run time, and about half of the inputs are one-sided."""
    random = case.random
    plant, size, weight, input_weight, design = get_group_design(case, create_bounded_loop)
    tracked = list_names("x", len(weight))
    inputs = list_names("u", len(input_weight))
    references = random.normal(size=len(weight))
    low = -random.integers(2, size=len(inputs)) * random.uniform(0, 1.9, len(inputs))
    high = random.uniform(0.1, 1.9, len(inputs))
    load = random.uniform(-0.5, 0.5)
    tunables = {"load": load}
    for name, *sides in zip(inputs, low, high, strict=True):
        tunables |= {
            f"{name}.{side}": plant.convert(name, value) for side, value in zip(("low", "high"), sides, strict=True)
        }
    scenario = lw.Scenario(
        plant.model,
        duration=25,
        reference={
            name: lw.steps({0: plant.convert(name, random.normal()), 2: plant.convert(name, value)})
            for name, value in zip(tracked, references, strict=True)
        },
        parameters={"load": load},
        tunables=tunables,
    )
    actual = plant.normalise(lw.simulate(design, scenario), tracked)[:, -1]

    static_gain = -np.linalg.solve(plant.a[:size, :size], plant.b[:size])[: len(weight)]
    root = linalg.cholesky(weight)
    free_response = static_gain[:, 0] * load
    best = optimize.lsq_linear(root @ static_gain, root @ (references - free_response), (low, high), "bvls", tol=1e-14)
    check_close(actual, static_gain @ best.x + free_response, FLOAT32_TOLERANCE, "The steady state")


@functools.lru_cache(maxsize=1)
def create_linear_loop(seed: int) -> tuple[Loop, int]:
    random = np.random.default_rng(seed)
    delay_steps = int(random.choice([0, 3]))
    return create_loop(random, int(random.integers(1, 4)), is_bounded=False, delay=delay_steps * DT), delay_steps


def check_response(case: Case) -> None:
    """A compensated delay must not change the response to references that are known in advance."""
    (plant, size, weight, input_weight, design), delay_steps = get_group_design(case, create_linear_loop)
    tracked = list_names("x", len(weight))
    inputs = list_names("u", len(input_weight))
    references = np.repeat(case.random.normal(size=(len(weight), 8)), 10, axis=1)
    references[:, :10] = 0
    scenario = lw.Scenario(
        plant.model,
        duration=80 * DT,
        reference={name: plant.convert(name, row) for name, row in zip(tracked, references, strict=True)},
        delay=dict.fromkeys(inputs, delay_steps * DT),
    )
    actual = plant.normalise(lw.simulate(design, scenario), list_names("x", size))

    a, b = discretise_system(plant.a[:size, :size], plant.b[:size])
    gain = control.dlqr(a, b, linalg.block_diag(weight, np.zeros((size - len(weight),) * 2)), input_weight)[0]
    static_gain = np.linalg.solve(np.eye(size) - a, b)
    root = linalg.cholesky(weight)
    input_scales = input_weight.diagonal() ** -0.5
    steady_inputs = input_scales[:, None] * np.linalg.pinv(root @ static_gain[: len(weight)] * input_scales) @ root
    feedforward = steady_inputs + gain @ static_gain @ steady_inputs
    loop = control.ss(a - b @ gain, b @ feedforward, np.eye(size), 0, DT)
    expected = control.forced_response(loop, inputs=references, squeeze=False).outputs
    check_close(actual, expected, FLOAT32_TOLERANCE * max(1, np.abs(feedforward).max() / 10), "The response")


@functools.lru_cache(maxsize=1)
def create_chamber(seed: int) -> tuple[Plant, np.ndarray, lw.Design]:
    """One or two coupled zones. Each has a heater behind a lag and a cooler, both from 0 to 10."""
    random = np.random.default_rng(seed)
    count = int(random.integers(1, 3))
    identity = np.eye(count)
    zones = -identity + 0.2 * (1 - identity)
    a = np.block([[zones, identity], [0 * identity, -5 * identity]])
    b = np.block([[0 * identity, -random.uniform(0.5, 2) * identity], [5 * identity, 0 * identity]])
    plant = create_plant(random, a, b)
    tracked = list_names("x", count)
    inputs = list_names("u", 2 * count)
    lqr = lw.LQR(
        plant.model,
        dt=DT,
        weights={name: plant.units[name] ** -2 for name in tracked + inputs},
        integral={name: plant.units[name] ** -2 for name in tracked},
        bounds={name: (plant.convert(name, 0), plant.convert(name, 10)) for name in inputs},
    )
    sensors = lw.EKF(plant.model, measured={name: 1e-3 * plant.units[name] for name in tracked})
    return plant, zones, create_unoptimised_design(lw.Design(lqr, sensors if random.random() < 0.4 else None))


def check_one_sided_integral(case: Case) -> None:
    """Under an unknown load, the reference is out of reach for a while, because it is too far or a bound narrows."""
    random = case.random
    plant, zones, design = get_group_design(case, create_chamber)
    tracked = list_names("x", len(zones))
    references = random.uniform(-1.5, 1.5, len(zones))
    is_narrowed = random.integers(2)
    first_reference = 2 if is_narrowed else random.choice([-40, 40])
    scenario = lw.Scenario(
        plant.model,
        duration=140,
        reference={
            name: lw.steps({0: plant.convert(name, first_reference), 80: plant.convert(name, value)})
            for name, value in zip(tracked, references, strict=True)
        },
        parameters={"load": lw.steps({0: -6 * is_narrowed + 0.0, 80: random.uniform(-1, 1)})},
        tunables={"u0.high": lw.steps({40: plant.convert("u0", 3.5)})} if is_narrowed else {},
        dropout={} if design.estimator else {"x0": random.choice([0, 0.1])},
        seed=case.number,
    )
    run = lw.simulate(design, scenario)
    errors = plant.normalise(run, tracked) - references[:, None]
    check_close(errors[:, -1], 0, FLOAT32_TOLERANCE, "The final error")
    # An integral that had wound up for 40 s would keep the error above 1 for more than these 12 s.
    check_close(errors[:, round(92 / DT) :], 0, 0.5, "The error after the saturation")
    heating, cooling = np.split(plant.normalise(run, list_names("u", 2 * len(zones)))[:, -1], 2)
    # With a heater and its cooler both on, less of both would give the same temperatures.
    check_close(np.minimum(heating, cooling), 0, FLOAT32_TOLERANCE, "The lesser of heating and cooling")


def check_residue(case: Case) -> None:
    """One or two chains of lags, with a weak backflow in any units, or with rounding residue in place of zeros."""
    random = case.random
    sizes = random.integers(2, 6, random.integers(1, 3))
    has_residue = random.integers(2)
    chains = []
    for size in sizes:
        rates = random.uniform(1, 3, size)
        chain = np.diag(rates[1:], -1) - np.diag(rates)
        chain[-1, -1] *= random.integers(2)
        chains.append(chain + (1 - has_residue) * 10 ** random.uniform(-50, -2) * np.eye(size, k=1))
    a = linalg.block_diag(*chains)
    b = linalg.block_diag(*(np.eye(size, 1) for size in sizes))
    states = list_names("x", len(a))
    inputs = list_names("u", len(sizes))
    tracked = [states[index] for index in np.cumsum(sizes) - 1]
    if has_residue:
        system = np.hstack([a, b])
        residue = random.uniform(-1, 1, system.shape) * 10 ** random.uniform(
            random.choice([-17, -53]), -16, a.shape[1] + len(sizes)
        )
        system += residue * (random.random(system.shape) < random.choice([0.1, 0.3, 1]))
        model = lw.Model.from_matrices(*np.hsplit(system, [len(a)]), states=states, inputs=inputs)
        plant = Plant(a, b, dict.fromkeys(states + inputs, 1.0), dict.fromkeys(states + inputs, 0.0), model)
    else:
        plant = create_plant(random, a, b)
    lqr = lw.LQR(plant.model, dt=DT, weights={name: plant.units[name] ** -2 for name in tracked + inputs})
    scenario = lw.Scenario(plant.model, duration=100, reference={name: plant.convert(name, 1) for name in tracked})
    actual = plant.normalise(lw.simulate(create_unoptimised_design(lw.Design(lqr)), scenario), tracked)[:, -1]
    check_close(actual, 1, FLOAT32_TOLERANCE, "The steady state")


@functools.lru_cache(maxsize=1)
def create_servo(seed: int) -> tuple[Plant, lw.Design]:
    """One or two axes of (position, speed, current), with friction, back EMF and coupled inputs. Some have a spring."""
    random = np.random.default_rng(seed)
    count = int(random.integers(1, 3))
    axes = []
    for friction, spring, back_emf in random.uniform(0.2, 2, (count, 3)):
        axes.append([[0, 1, 0], [-spring * random.integers(2), -friction, 2], [0, -back_emf, -4]])
    b = np.kron(np.eye(count) + random.uniform(-0.3, 0.3, (count, count)), [[0], [0], [4]])
    plant = create_plant(random, linalg.block_diag(*axes), b)
    # A spring's current has a steady value, so a weight on it would compete with that on the position.
    weighted = [f"x{3 * index + row}" for index, axis in enumerate(axes) for row in range(2 + (axis[1][0] == 0))]
    weights = {name: plant.units[name] ** -2 for name in weighted + list_names("u", count)}
    bounds = {name: (plant.convert(name, -50), plant.convert(name, 50)) for name in list_names("u", count)}
    return plant, create_unoptimised_design(lw.Design(lw.LQR(plant.model, dt=DT / 10, weights=weights, bounds=bounds)))


def check_ramp(case: Case) -> None:
    plant, design = get_group_design(case, create_servo)
    speeds = case.random.uniform(-0.3, 0.3, plant.b.shape[1])
    references: dict[str, Any] = {}
    for index, speed in enumerate(speeds):
        position = f"x{3 * index}"
        references[position] = lambda time, name=position, speed=speed: plant.convert(name, speed * time)
        references[f"x{3 * index + 1}"] = plant.convert(f"x{3 * index + 1}", speed)
    run = lw.simulate(design, lw.Scenario(plant.model, duration=30, reference=references))
    errors = [run.error(name)[-1] / plant.units[name] for name in references]
    # Against a spring the input is a ramp too, and its hold lags by half a period: 0.3 * DT / 20 = 7.5e-4.
    check_close(errors, 0, FLOAT32_TOLERANCE + 0.3 * DT / 20, "The ramp error")


@functools.lru_cache(maxsize=1)
def create_shaft(seed: int) -> tuple[lw.Model, lw.Design]:
    random = np.random.default_rng(seed)
    model = lw.Model(
        states=["angle", "rate"],
        inputs=["torque"],
        dynamics=lambda v: [v.rate, v.torque - v.rate],
        angles=["angle"],
    )
    weights = {"angle": random.uniform(1, 20), "rate": random.uniform(0, 1), "torque": 1}
    lqr = lw.LQR(model, dt=DT, weights=weights, integral={"angle": random.uniform(0, 5)}, bounds={"torque": (-3, 3)})
    return model, create_unoptimised_design(lw.Design(lqr))


def check_angle_shift(case: Case) -> None:
    model, design = get_group_design(case, create_shaft)
    move = case.random.uniform(-2.5, 2.5)
    shift = case.random.uniform(-10, 10)
    turns = 2 * np.pi * case.random.integers(-2, 3)

    def simulate_move(start: float, reference: float) -> np.ndarray:
        scenario = lw.Scenario(model, duration=8, initial={"angle": start}, reference={"angle": reference})
        return lw.simulate(design, scenario)["torque"]

    check_close(simulate_move(shift, shift + move + turns), simulate_move(0, move), FLOAT32_TOLERANCE, "The torque")


FAMILIES = [
    Family("lqr.gain", check_gain, 100),
    Family("lqr.controllability", check_controllability, 80, quick_count=4),
    Family("lqr.steady_state", check_steady_state, 120, group_size=8),
    Family("lqr.response", check_response, 32, group_size=4, quick_count=0),
    Family("lqr.one_sided_integral", check_one_sided_integral, 32, group_size=8, quick_count=0),
    Family("lqr.residue", check_residue, 30, quick_count=0),
    Family("lqr.ramp", check_ramp, 18, group_size=3, quick_count=0),
    Family("lqr.angle_shift", check_angle_shift, 20, group_size=10, quick_count=0),
]
