"""The simulated plant against solve_ivp and closed forms, in random units and with random offsets.

The controller passes its reference on as the input, so the oracle integrates the same inputs in open loop.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import casadi as ca
import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

import loopwright as lw
from benchmarks.oracles.case import Case, Family, check_close
from loopwright.codegen.bundle import create_unoptimised_design

Array = np.ndarray
# (states, input, load) -> rates, on numbers and on symbols.
Equations = Callable[[Any, Any, Any], Sequence[Any]]
DT = 0.02
STEP_COUNT = 20
TIMES = DT * np.arange(STEP_COUNT)
# A fraction of each signal's range. The step tolerance is 1e-8, and a run has up to 1,000 steps.
TOLERANCE = 1e-5
# An error in the time of an impact grows with every bounce, and a sample in a contact sees it times the stiffness.
CONTACT_TOLERANCE = 1e-4
ORACLE_OPTIONS = {"rtol": 1e-10, "atol": 1e-13}


@cache
def create_design() -> Any:
    model = lw.Model(states=["x0"], inputs=["u"], dynamics=lambda v: [v.u])
    return create_unoptimised_design(lw.Design(lw.OpenLoop(model, dt=DT)))


def draw_log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def draw_inputs(random: np.random.Generator) -> Array:
    """Return inputs that float32 holds exactly."""
    return np.repeat(random.uniform(-1, 1, STEP_COUNT // 2), 2).astype(np.float32).astype(float)


def simulate_plant(plant: lw.Model, inputs: Array, **options: Any) -> lw.Run:
    scenario = lw.Scenario(plant, duration=STEP_COUNT * DT, reference={"u": inputs}, preview=False, **options)
    return lw.simulate(create_design(), scenario)


def simulate_scaled(
    random: np.random.Generator, equations: Equations, initial: Sequence[float], inputs: Array, **options: Any
) -> Array:
    """Simulate with each state in its own unit, half of them with an offset. Return the states in the first units."""
    scales = 10 ** random.uniform(-6, 6, len(initial))
    offsets = scales * random.choice([0, 1], len(initial)) * 10 ** random.uniform(0, 4, len(initial))
    names = [f"x{index}" for index in range(len(initial))]

    def compute_dynamics(v: Any) -> list[Any]:
        states = [(v[name] - offset) / scale for name, offset, scale in zip(names, offsets, scales, strict=True)]
        return [rate * float(scale) for rate, scale in zip(equations(states, v.u, v.load), scales, strict=True)]

    plant = lw.Model(states=names, inputs=["u"], parameters={"load": 0}, dynamics=compute_dynamics)
    run = simulate_plant(plant, inputs, initial=dict(zip(names, offsets + scales * initial, strict=True)), **options)
    return (np.column_stack([run[name] for name in names]) - offsets) / scales


def solve_reference(
    rate: Callable[[float, Array, float], Sequence[float]],
    initial: Sequence[float],
    breakpoints: Sequence[float] = (),
    **options: Any,
) -> Array:
    """Return the states at TIMES. `rate(time, state, middle)` also gets the middle between the two breakpoints."""
    states = [np.array(initial, dtype=float)]
    state = states[0]
    for start, end in pairwise(np.union1d(TIMES, [time for time in breakpoints if 0 < time < TIMES[-1]])):
        if end - start > 1e-13:
            middle = (start + end) / 2
            state = solve_ivp(rate, (start, end), state, "LSODA", args=(middle,), **ORACLE_OPTIONS, **options).y[:, -1]
        if end in TIMES:
            states.append(state)
    return np.array(states)


def get_input(inputs: Array, time: float) -> float:
    return float(inputs[int(time / DT)]) if time >= 0 else 0.0


def check_states(actual: Array, expected: Array, tolerance: float = TOLERANCE) -> None:
    # A state that never moves still has the rounding error of its offset of up to 1e4.
    check_close(actual, expected, tolerance * np.ptp(expected, axis=0) + 1e-10, "The state")


def check_smooth_plant(case: Case) -> None:
    random = case.random
    speed = draw_log_uniform(random, 3, 100)
    fast = draw_log_uniform(random, 1e2, 1e7)
    width = draw_log_uniform(random, 1e-6, 1e-1)
    plants: list[tuple[Equations, list[float]]] = [
        # A pendulum, an actuator with a fast current, a relaxation oscillator, and sharp friction.
        (lambda x, u, _: [speed * x[1], speed * (u - ca.sin(x[0]) - 0.1 * x[1])], [random.uniform(-3, 3), 0]),
        (lambda x, u, _: [speed * (x[1] - x[0] ** 3), fast * (u - x[1] - 0.3 * x[0])], [0, 0]),
        (lambda x, u, _: [5 * x[1], 0.1 * fast * ((1 - x[0] ** 2) * x[1] - x[0] + 0.1 * u)], [2, 0]),
        (lambda x, u, _: [10 * x[1], speed * (u - x[0] - 0.4 * ca.tanh(x[1] / width))], [1, 0]),
    ]
    equations, initial = plants[case.number % len(plants)]
    inputs = draw_inputs(random)
    expected = solve_reference(lambda _, x, middle: equations(x, get_input(inputs, middle), 0), initial)
    check_states(simulate_scaled(random, equations, initial, inputs), expected)


def solve_hybrid(
    get_phase: Callable[[Array, float, Any], tuple[Any, Callable[..., Any], Any]],
    initial: Sequence[float],
    inputs: Array,
) -> Array:
    """`get_phase(state, input, ended_phase)` returns (phase, rate, a function that falls through zero at its end)."""
    states = [np.array(initial, dtype=float)]
    for start, value in zip(TIMES[:-1], inputs, strict=False):
        time = start
        state = states[-1].copy()
        ended_phase = None
        while True:
            ended_phase, rate, event = get_phase(state, value, ended_phase)
            event.terminal = True
            event.direction = -1
            result = solve_ivp(rate, (time, start + DT), state, "DOP853", events=event, **ORACLE_OPTIONS)
            time = result.t[-1]
            state = result.y[:, -1].copy()
            if not result.status:
                break
        states.append(state)
    return np.array(states)


def check_contact(case: Case) -> None:
    """A mass that is thrown at a linear or Hertzian stop, and is driven by the input."""
    random = case.random
    stiffness = draw_log_uniform(random, 1e3, 1e10)
    damping = random.uniform(0.02, 0.2) * math.sqrt(stiffness)
    variant = case.number % 3

    def compute_force(depth: Any, speed: Any) -> Any:
        return stiffness * depth**1.5 * (1 - 0.05 * speed) if variant == 2 else stiffness * depth - damping * speed

    def compute_rates(x: Any, u: Any, _: Any) -> list[Any]:
        force = compute_force(-x[0], x[1])
        return [x[1], 5 * u - 20 + ((x[0] < 0) * force if variant == 0 else ca.if_else(x[0] >= 0, 0, force))]

    def get_phase(state: Array, u: float, ended_phase: Any) -> tuple[Any, Any, Any]:
        is_in_contact = state[0] < 0 if ended_phase is None else not ended_phase
        if is_in_contact:
            return True, lambda _, x: [x[1], 5 * u - 20 + compute_force(abs(x[0]), x[1])], lambda _, x: -x[0]
        return False, lambda _, x: [x[1], 5 * u - 20], lambda _, x: x[0]

    initial = [random.uniform(0.01, 0.2), -random.uniform(2, 3)]
    inputs = draw_inputs(random)
    expected = solve_hybrid(get_phase, initial, inputs)
    check_states(simulate_scaled(random, compute_rates, initial, inputs), expected, CONTACT_TOLERANCE)


def check_friction(case: Case) -> None:
    """A mass on a spring with Coulomb friction and stiction, in several equivalent formulations."""
    random = case.random
    spring = draw_log_uniform(random, 1, 1e4)
    coulomb = random.uniform(0.1, 0.7)
    variant = case.number % 6
    static = coulomb * (random.uniform(1.1, 1.5) if variant >= 4 else 1)

    def compute_rates(x: Any, u: Any, _: Any) -> list[Any]:
        force = u - x[0]
        holding = ca.fmin(ca.fmax(force, -static), static)
        friction = [
            coulomb * ca.sign(x[1]),
            ca.if_else(x[1] > 0, coulomb, -coulomb),
            coulomb * (x[1] > 0) - coulomb * (-x[1] > 0),
            0.3 * coulomb * ca.sign(2 * x[1]) + ca.copysign(0.7 * coulomb, x[1]),
            ca.if_else(x[1] == 0, holding, coulomb * ca.sign(x[1])),
            ca.if_else(ca.fabs(x[1]) < 1e-9, holding, coulomb * ca.sign(x[1])),
        ][variant]
        return [math.sqrt(spring) * x[1], math.sqrt(spring) * (force - friction)]

    def get_phase(state: Array, u: float, ended_phase: Any) -> tuple[Any, Any, Any]:
        if ended_phase is not None:
            state[1] = 0
        direction = np.sign(state[1]) or np.sign(u - state[0]) * (abs(u - state[0]) > static)
        speed = math.sqrt(spring) * abs(direction)
        return (
            direction,
            lambda _, x: [speed * x[1], speed * (u - x[0] - coulomb * direction)],
            lambda _, x: direction * x[1] + 1e-14,
        )

    initial = [random.uniform(-3, 3), 0]
    inputs = draw_inputs(random)
    check_states(simulate_scaled(random, compute_rates, initial, inputs), solve_hybrid(get_phase, initial, inputs))


def check_diode(case: Case) -> None:
    """A rectifier with an ideal or a Shockley diode. Its source is a clock state or a parameter's schedule."""
    random = case.random
    frequency = random.uniform(5, 70)
    charge_rate = draw_log_uniform(random, 1e2, 1e7)
    discharge_rate = draw_log_uniform(random, 0.3, 30)
    variant = case.number % 3
    is_scheduled = case.number % 2 == 1

    def compute_rate(voltage: Any, source: Any) -> Any:
        drop = source - voltage
        if variant == 2:
            return 1e-9 * charge_rate * ca.expm1(ca.fmin(drop / 0.01, 60)) - discharge_rate * voltage
        current = ca.fmax(drop, 0) if variant == 0 else (drop > 0) * drop
        return charge_rate * current - discharge_rate * voltage

    def compute_source(time: Any) -> Any:
        return ca.sin(math.tau * frequency * time)

    def compute_rates(x: Any, _: Any, load: Any) -> list[Any]:
        return [compute_rate(x[0], load if is_scheduled else compute_source(x[1])), 1]

    # The oracle's steps are too short to miss the conduction at a peak.
    peaks = [(index + 0.25) / frequency for index in range(100)]
    expected = solve_reference(
        lambda time, x, _: [compute_rate(x[0], compute_source(time)), 1], [0, 0], peaks, max_step=0.02 / frequency
    )
    options = {"parameters": {"load": compute_source}} if is_scheduled else {}
    check_states(simulate_scaled(random, compute_rates, [0, 0], np.zeros(STEP_COUNT), **options), expected)


def check_schedule(case: Case) -> None:
    """A load that changes between the samples, in each form of schedule, beside a dead time."""
    random = case.random
    # Pulses of a tenth of a period or more.
    times = np.cumsum(DT * random.choice([0.1, 0.4, 3.0], 12) * random.uniform(1, 2, 12))
    values = random.normal(0, 3, len(times))
    frequency = draw_log_uniform(random, 1, 150)
    variant = case.number % 6

    def compute_hold(time: float) -> float:
        return float(np.r_[0, values][np.searchsorted(times, time, side="right")])

    def compute_wave(time: float) -> float:
        return math.sin(math.tau * frequency * time) + compute_hold(time)

    def compute_ramp(time: Any) -> Any:
        return np.interp(time, times, values)

    nanoseconds = pd.to_timedelta(np.round(times * 1e9).astype(int))
    schedule = [
        lw.steps(dict(zip(times, values, strict=True))),
        pd.Series(values, index=times),
        pd.Series(values, index=nanoseconds),
        compute_hold,
        compute_wave,
        compute_ramp,
    ][variant]
    speed = draw_log_uniform(random, 3, 300)
    cubic = random.choice([0.0, 1.0])
    delay = random.choice([0, 1]) * random.uniform(0, 3 * DT)

    def compute_rates(x: Any, u: Any, load: Any) -> list[Any]:
        return [speed * x[1], speed * (u + load - x[0] - x[1] - (x[0] ** 3 if cubic else 0))]

    def compute_rate(time: float, x: Array, middle: float) -> Sequence[float]:
        load = (
            compute_ramp(time)
            if variant == 5
            else compute_hold(middle) + (variant == 4) * math.sin(math.tau * frequency * time)
        )
        return compute_rates(x, get_input(inputs, middle - delay), load)

    inputs = draw_inputs(random)
    expected = solve_reference(compute_rate, [0, 0], [*times, *(TIMES + delay)])
    actual = simulate_scaled(random, compute_rates, [0, 0], inputs, parameters={"load": schedule}, delay={"u": delay})
    check_states(actual, expected)


def check_fast_schedule(case: Case) -> None:
    """The integral of a pulse train or a wave with up to 128 cycles in a period, against its closed form."""
    random = case.random
    frequency = random.choice([32, 64, 100, 128, random.uniform(10, 128)]) / DT
    duty = random.uniform(0.03, 0.97)
    phase = random.choice([0, random.random()])
    cycles = frequency * TIMES + phase
    is_wave = case.number % 3 == 2

    def compute_load(time: float) -> float:
        cycle = frequency * time + phase
        return math.sin(math.pi * cycle) ** 2 if is_wave else float(cycle % 1 < duty)

    if is_wave:
        integrals = cycles / 2 - np.sin(math.tau * cycles) / (2 * math.tau)
    else:
        integrals = duty * np.floor(cycles) + np.minimum(cycles % 1, duty)
    expected = (integrals - integrals[0])[:, None] / frequency
    options = {"parameters": {"load": compute_load}}
    actual = simulate_scaled(random, lambda _, u, load: [u + load], [0], np.zeros(STEP_COUNT), **options)
    check_states(actual, expected)


def check_delays_and_lags(case: Case) -> None:
    """A stiff or integrating linear plant with dead time, lags and a stuck actuator, against the matrix exponential."""
    random = case.random
    pole = random.choice([0, 1]) * draw_log_uniform(random, 1, 100)
    frequency = draw_log_uniform(random, 10, 1e5)
    # Some delays differ only slightly from an integer number of periods.
    dead_time, delay, sensor_delay = DT * (random.integers(0, 3, 3) + random.choice([0, 5e-4, random.random()], 3))
    lag, sensor_lag = (draw_log_uniform(random, 1e-5, 0.1) for _ in range(2))
    stuck_start = random.uniform(0, 10 * DT)
    stuck_end = stuck_start + DT * draw_log_uniform(random, 0.1, 5)
    # The plant's three states, the actuator, the sensor, and the command.
    matrix = np.zeros((6, 6))
    matrix[0, :2] = -pole, 10
    matrix[1, 2] = frequency
    matrix[2, 1:4] = frequency * np.array([-1, -random.uniform(0.01, 2), 1])
    matrix[3, [3, 5]] = -1 / lag, 1 / lag
    matrix[4, [0, 4]] = 1 / sensor_lag, -1 / sensor_lag
    plant = lw.Model.from_matrices(matrix[:3, :3], matrix[:3, 3:4], inputs=["u"], delay=dead_time)
    inputs = draw_inputs(random)
    run = simulate_plant(
        plant,
        inputs,
        delay={"u": delay, "x0": sensor_delay},
        lag={"u": lag, "x0": sensor_lag},
        faults=[lw.Stuck("u", stuck_start, stuck_end, value=2)],
    )
    sensor_times = np.maximum(TIMES - sensor_delay, 0)
    changes = np.r_[TIMES, stuck_start, stuck_end] + dead_time + delay
    states = {0.0: np.zeros(6)}
    for start, end in pairwise(np.unique(np.r_[TIMES, sensor_times, changes[changes < TIMES[-1]]])):
        sent = (start + end) / 2 - dead_time - delay
        command = 2 if stuck_start <= sent < stuck_end else get_input(inputs, sent)
        states[end] = expm(matrix * (end - start)) @ np.r_[states[start][:5], command]
    actual = np.column_stack([run["x0"], run["x1"], run.applied["u"], run.measurements["x0"]])
    expected = [[*states[time][[0, 1, 3]], states[late][4]] for time, late in zip(TIMES, sensor_times, strict=True)]
    check_states(actual, np.array(expected))


def check_rotation(case: Case) -> None:
    """A body that turns about a fixed axis by up to 20 rad in a period, from a quaternion that is not of length 1."""
    random = case.random
    body_rate = random.normal(size=3) * draw_log_uniform(random, 1, 300)
    parts = ("qw", "qx", "qy", "qz")

    def compute_dynamics(v: Any) -> Any:
        rate = ca.DM(body_rate) * v.u
        axis = v[parts[1:]]
        return ca.vertcat(v.u, -ca.dot(axis, rate) / 2, (v.qw * rate + ca.cross(axis, rate)) / 2)

    plant = lw.Model(
        states=["x0", *parts], inputs=["u"], nominal={"qw": 1}, quaternions=[parts], dynamics=compute_dynamics
    )
    initial = random.normal(size=4)
    inputs = draw_inputs(random)
    run = simulate_plant(plant, inputs, initial=dict(zip(parts, initial, strict=True)))
    turns = Rotation.from_rotvec(np.outer(DT * np.r_[0, np.cumsum(inputs[:-1])], body_rate))
    expected = np.roll((Rotation.from_quat(np.roll(initial, -1)) * turns).as_quat(), 1, axis=1)
    check_close(np.column_stack([run[name] for name in parts]), expected, TOLERANCE, "The quaternion")


FAMILIES = [
    Family("simulator_smooth", check_smooth_plant, 60),
    Family("simulator_contact", check_contact, 75, quick_count=3),
    Family("simulator_friction", check_friction, 90, quick_count=6),
    Family("simulator_diode", check_diode, 48),
    Family("simulator_schedule", check_schedule, 90, quick_count=6),
    Family("simulator_fast_schedule", check_fast_schedule, 12, quick_count=1),
    Family("simulator_delay", check_delays_and_lags, 60),
    Family("simulator_rotation", check_rotation, 24, quick_count=1),
]
