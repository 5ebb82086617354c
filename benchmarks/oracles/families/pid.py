"""PID against a textbook float64 PID and invariances, and a user's Law against SciPy's filters."""

import functools
import math
from typing import Any, NamedTuple

import casadi as ca
import numpy as np
from scipy import signal

import loopwright as lw
from benchmarks.oracles.case import Case, Family, check_close
from loopwright.codegen.bundle import create_unoptimised_design

DT = 0.02
STEP_COUNT = 400
MAX_OFFSET = 100
LIMIT = 4.0
# float32 resolves a signal at MAX_OFFSET to 8e-6, and the derivative's gain of up to 10 amplifies that.
FLOAT32_TOLERANCE = 1e-3


class Rig(NamedTuple):
    """The model's signal is y_unit * (y_offset + y), and its input u_unit * (u_offset + u)."""

    y_unit: float
    y_offset: float
    u_unit: float
    u_offset: float
    model: lw.Model
    design: lw.Design

    def convert_gains(self, gains: dict[str, Any]) -> dict[str, Any]:
        scales = dict.fromkeys(("kp", "ki", "kd"), self.u_unit / self.y_unit)
        return {name: scales.get(name, 1) * np.asarray(value) for name, value in gains.items()}

    def simulate(self, reference: Any, gains: dict[str, Any], bounds: dict[str, Any], **options: Any) -> lw.Run:
        tunables = {f"pid.{name}": value for name, value in self.convert_gains(gains).items()}
        tunables |= {f"u.{side}": self.u_unit * (self.u_offset + value) for side, value in bounds.items()}
        scenario = lw.Scenario(
            self.model,
            duration=STEP_COUNT * DT,
            initial={"y": self.y_unit * self.y_offset},
            reference={"y": self.y_unit * (self.y_offset + np.resize(reference, STEP_COUNT))},
            tunables={name: np.resize(value, STEP_COUNT) for name, value in tunables.items()},
            **options,
        )
        return lw.simulate(self.design, scenario)

    def get_inputs(self, run: lw.Run) -> np.ndarray:
        return run["u"] / self.u_unit - self.u_offset


@functools.lru_cache(maxsize=1)
def create_rig(seed: int, sides: tuple[str, ...]) -> Rig:
    """A lag or an integrator, at rest far from its nominal value. A negative unit reverses its action."""
    random = np.random.default_rng(seed)
    y_unit = random.choice([-1, 1]) * 10 ** random.uniform(-6, 6)
    u_unit = 10 ** random.uniform(-6, 6)
    y_offset, u_offset = random.uniform(-MAX_OFFSET, MAX_OFFSET, 2)
    leak = int(random.integers(2))
    model = lw.Model(
        states=["y"],
        inputs=["u"],
        parameters={"load": 0.0},
        nominal={"u": u_unit * u_offset},
        dynamics=lambda v: [y_unit * (v.u / u_unit - u_offset + v.load - leak * (v.y / y_unit - y_offset))],
    )
    low = u_unit * (u_offset - 1.01 * LIMIT) if "low" in sides else None
    high = u_unit * (u_offset + 1.01 * LIMIT) if "high" in sides else None
    pid = lw.PID(model, dt=DT, track="y", kp=0, bounds={"u": (low, high)})
    return Rig(y_unit, y_offset, u_unit, u_offset, model, create_unoptimised_design(lw.Design(pid)))


def get_rig(case: Case, *all_sides: tuple[str, ...]) -> tuple[Rig, dict[str, float]]:
    """Return the group's rig, and its bounds by side."""
    sides = all_sides[case.group_number % len(all_sides)]
    rig = create_rig(int(case.group_random.integers(2**32)), sides)
    return rig, {side: LIMIT if side == "high" else -LIMIT for side in sides}


def draw_gains(random: np.random.Generator) -> dict[str, float]:
    return {
        "kp": random.uniform(1, 4),
        "ki": random.uniform(0.5, 3),
        "kd": random.choice([0, random.uniform(0, 0.2)]),
        "filter_time": random.uniform(0, 0.1),
        "setpoint_weight": random.choice([0, 1, random.random()]),
    }


def draw_steps(random: np.random.Generator, size: float) -> np.ndarray:
    return np.repeat(random.uniform(-size, size, 4), STEP_COUNT // 4)


def compute_textbook_inputs(
    samples: np.ndarray, references: np.ndarray, schedules: dict[str, np.ndarray], low: float, high: float
) -> np.ndarray:
    """The incremental form, whose every term is bumpless by construction, with conditional integration."""
    inputs = np.zeros(len(samples))
    command = rate = 0.0
    last_index = -1
    last_sample = last_reference = samples[0]
    for index, (sample, reference) in enumerate(zip(samples, references, strict=True)):
        if np.isfinite(sample):
            kp, ki, kd, filter_time, weight = (schedule[index] for schedule in schedules.values())
            interval = (index - last_index) * DT
            rate_change = (sample - last_sample - interval * rate) / (filter_time + interval)
            command += kp * (weight * (reference - last_reference) - (sample - last_sample)) - kd * rate_change
            command = np.clip(command + ki * interval * (reference - sample), min(command, low), max(command, high))
            rate += rate_change
            last_index, last_sample, last_reference = index, sample, reference
        inputs[index] = np.clip(command, low, high)
    return inputs


def check_textbook(case: Case) -> None:
    """Without bounds, every gain changes during the run. With them, the input saturates."""
    random = case.random
    rig, bounds = get_rig(case, (), ("low", "high"), (), ("low",), ("high",))
    first, second = draw_gains(random), draw_gains(random)
    if bounds:
        # Weighted setpoints also unwind the integral, which check_windup covers.
        first = second = first | {"setpoint_weight": 1, "kd": 0}
    is_retuned = np.arange(STEP_COUNT) >= random.integers(1, STEP_COUNT)
    schedules = {name: np.where(is_retuned, second[name], first[name]) for name in first}
    references = draw_steps(random, 3)
    gap_starts = 8 * random.choice(np.arange(1, STEP_COUNT // 8), 10, replace=False)
    gaps = [lw.Missing("y", start=DT * start, end=DT * (start + random.integers(1, 4))) for start in gap_starts]
    effects: list[dict[str, Any]] = [{}, {"sample_time": {"y": DT * int(random.integers(2, 5))}}, {"faults": gaps}]
    noise = {"y": 0.01 * abs(rig.y_unit)}
    run = rig.simulate(references, schedules, bounds, noise=noise, seed=case.number, **effects[random.integers(3)])

    samples = run.measurements["y"] / rig.y_unit - rig.y_offset
    low, high = bounds.get("low", -math.inf), bounds.get("high", math.inf)
    expected = compute_textbook_inputs(samples, references, schedules, low, high)
    check_close(rig.get_inputs(run), expected, FLOAT32_TOLERANCE, "The input")


def check_windup(case: Case) -> None:
    """A narrowed bound saturates the input, which must leave it when the reference passes the signal."""
    random = case.random
    sign = random.choice([-1, 1])
    side = "high" if sign > 0 else "low"
    rig, bounds = get_rig(case, ("low", "high"))
    steps = np.arange(STEP_COUNT)
    bound = random.uniform(0.5, 2)
    bounds[side] = sign * np.where(steps < 200, LIMIT, bound)
    gains = draw_gains(random) | {"ki": 3}
    # The sensor is held, because a signal that moves away fast enough rightly keeps the input saturated.
    options: dict[str, Any] = {"parameters": {"load": -3.0 * sign}, "faults": [lw.Stuck("y", start=300 * DT)]}
    signal_value = rig.simulate(0, gains, bounds, **options).measurements["y"][300] / rig.y_unit - rig.y_offset
    references = np.where(steps < 300, 0, signal_value - sign * random.uniform(1, 2))
    inputs = sign * rig.get_inputs(rig.simulate(references, gains, bounds, **options))
    check_close(inputs[250:300], bound, FLOAT32_TOLERANCE, "The saturated input")
    # The integral alone takes the input 0.06 from its bound in one step.
    check_close(inputs[301:304] < bound - 0.01, np.ones(3), 0.5, "Whether the input has left its bound")


def check_outlier(case: Case) -> None:
    """Compared with a clean run. One step at a bound moves the signal by up to 2 * LIMIT * DT."""
    random = case.random
    rig, bounds = get_rig(case, ("low", "high"), ("low",), ("high",))
    gains = draw_gains(random) | ({"kp": 0, "kd": 0, "ki": 0.5} if random.integers(2) else {"kd": 0.1})
    size = rig.y_unit * random.choice([-1, 1]) * 10 ** random.uniform(3, 12)
    spike = lw.Spike("y", time=DT * random.integers(10, 200), size=size)
    reference = random.uniform(-1, 1)
    clean, disturbed = (rig.simulate(reference, gains, bounds, faults=faults)["y"] for faults in ([], [spike]))
    check_close(disturbed / rig.y_unit, clean / rig.y_unit, 2 * LIMIT * DT, "The signal")


SHAFT = lw.Model(
    states=["heading", "rate"], inputs=["torque"], dynamics=lambda v: [v.rate, v.torque - v.rate], angles=["heading"]
)


@functools.lru_cache(maxsize=1)
def create_shaft_design(group_number: int) -> lw.Design:
    """Alone, behind an EKF, and behind a delay."""
    pid = lw.PID(SHAFT, dt=DT, track="heading", kp=12, ki=8, kd=5, bounds={"torque": (-30, 30)})
    options: list[dict[str, Any]] = [{}, {"estimator": lw.EKF(SHAFT, measured={"heading": 0.01})}, {"delay": 3 * DT}]
    return create_unoptimised_design(lw.Design(pid, **options[group_number % len(options)]))


def check_angle_shift(case: Case) -> None:
    random = case.random
    design = create_shaft_design(case.group_number)
    moves = np.repeat(np.cumsum(random.uniform(-1.5, 1.5, 4)), STEP_COUNT // 4)
    tunables: dict[str, Any] = {"pid.setpoint_weight": random.random(), "pid.kp": lw.steps({3: random.uniform(8, 16)})}
    sample_time = {} if design.estimator else {"heading": DT * int(random.integers(1, 3))}

    def simulate_moves(start: float, turns: int) -> np.ndarray:
        scenario = lw.Scenario(
            SHAFT,
            duration=STEP_COUNT * DT,
            initial={"heading": start},
            reference={"heading": start + moves + math.tau * turns},
            tunables=tunables,
            sample_time=sample_time,
            delay={"torque": design.delay.steps * DT},
        )
        return lw.simulate(design, scenario)["heading"] - start

    shifted = simulate_moves(random.uniform(-10, 10), int(random.integers(-2, 3)))
    check_close(shifted, simulate_moves(0, 0), FLOAT32_TOLERANCE, "The heading")


@functools.lru_cache(maxsize=1)
def create_filter_design(order: int) -> lw.Design:
    """A transfer function from the error to the input, in direct form II transposed, with tunable coefficients."""
    model = lw.Model(states=["y"], inputs=["u"], dynamics=lambda v: [ca.tanh(v.u) - v.y])

    def compute_step(v: Any, reference: Any) -> dict[str, Any]:
        error = reference.y - v.y
        output = v.b0 * error + v.z1
        delayed = [v[f"z{index}"] for index in range(2, order + 1)] + [0]
        memory = {f"z{i}": delayed[i - 1] + v[f"b{i}"] * error - v[f"a{i}"] * output for i in range(1, order + 1)}
        return {"u": output} | memory

    indices = range(1, order + 1)
    law = lw.Law(
        model,
        dt=DT,
        step=compute_step,
        references=["y"],
        gains={"b0": 0} | {f"{letter}{index}": 0 for letter in "ab" for index in indices},
        memory={f"z{index}": 0 for index in indices},
        bounds={"u": (-1, 1)},
    )
    return create_unoptimised_design(lw.Design(law))


def check_law(case: Case) -> None:
    """A missing sample makes no step, and the input is held."""
    random = case.random
    order = 1 + case.group_number % 4
    design = create_filter_design(order)
    numerator = random.normal(size=order + 1)
    denominator = np.poly(random.uniform(-0.8, 0.8, order))
    tunables = {f"b{index}": value for index, value in enumerate(numerator)}
    tunables |= {f"a{index}": value for index, value in enumerate(denominator[1:], 1)}
    interval = int(random.integers(1, 5))
    scenario = lw.Scenario(
        design.controller.model,
        duration=STEP_COUNT * DT,
        reference={"y": draw_steps(random, 1)},
        tunables=tunables,
        sample_time={"y": interval * DT},
    )
    run = lw.simulate(design, scenario)
    errors = (run.references["y"] - run.measurements["y"])[::interval]
    expected = np.repeat(np.clip(signal.lfilter(numerator, denominator, errors), -1, 1), interval)[:STEP_COUNT]
    check_close(run["u"], expected, FLOAT32_TOLERANCE, "The input")


FAMILIES = [
    Family("pid.textbook", check_textbook, 120, group_size=12, quick_count=4),
    Family("pid.windup", check_windup, 30, group_size=15, quick_count=0),
    Family("pid.outlier", check_outlier, 36, group_size=12, quick_count=0),
    Family("pid.angle_shift", check_angle_shift, 24, group_size=8, quick_count=0),
    Family("law.transfer_function", check_law, 40, group_size=10, quick_count=0),
]
