"""Overshoot, rise time and settling time against python-control's `step_info`, on complete and truncated runs."""

import math
from functools import cache
from typing import NamedTuple

import control
import numpy as np

import loopwright as lw
from benchmarks.oracles.case import Case, Family, MismatchError, check_close
from loopwright.codegen.bundle import create_unoptimised_design

DT = 0.01
STEP_INDEX = 20
# Overshoot is the same sample in both, so only float32's rounding of the reference separates them.
OVERSHOOT_TOLERANCE = 1e-3
# A window that ends inside the 2% band cannot exclude a later peak inside it.
TRUNCATED_OVERSHOOT_TOLERANCE = 0.02
# step_info rounds each crossing up to a sample, where Loopwright interpolates.
TIME_TOLERANCE = 1.5 * DT


class Experiment(NamedTuple):
    system: control.StateSpace
    expected: dict[str, float]


@cache
def create_design(is_angle: bool) -> lw.Design:
    """A law that passes a tunable to the plant with negligible feedback, so the plant alone shapes the response."""
    model = lw.Model(states=["y"], inputs=["u"], dynamics=lambda v: [v.u - v.y], angles=["y"] * is_angle)
    law = lw.Law(
        model,
        dt=DT,
        references=["y"],
        gains={"command": 0.0},
        step=lambda v, reference: {"u": v.command + 1e-12 * (reference.y - v.y)},
    )
    return create_unoptimised_design(lw.Design(law))


def draw_experiment(random: np.random.Generator) -> Experiment:
    """A lag or a resonance with unit gain, alone, with a second lag or with a zero on either side."""
    frequency = 10 ** random.uniform(0.6, 1.3)
    s = control.tf("s") / frequency
    resonance = 1 / (s**2 + 2 * 10 ** random.uniform(-0.8, 0.2) * s + 1)
    lag = 1 / (random.uniform(0.2, 1.5) * s + 1)
    transfer_function = [lag, resonance, resonance * lag, resonance * (1 + random.uniform(-1, 1) * s)][
        random.integers(4)
    ]
    system = control.ss(transfer_function)
    times = np.arange(0, 12 / np.abs(system.poles().real).min(), DT)
    return Experiment(system, control.step_info(system, times))


def simulate_step(case: Case, system: control.StateSpace, duration: float, load_time: float | None = None) -> lw.Run:
    is_angle = case.number % 4 == 0
    size = case.random.choice([-1, 1]) * (case.random.uniform(0.1, 3) if is_angle else 10 ** case.random.uniform(-6, 6))
    start = case.random.uniform(-3, 3) * (1 if is_angle else abs(size) * 10 ** case.random.uniform(0, 1.5))
    end = start + size
    # The first state is the output, and the others are deviations from their steady state.
    transform = np.linalg.qr(system.C.T, mode="complete")[0].T
    transform[0] = system.C
    a = transform @ system.A @ np.linalg.inv(transform)
    b = (transform @ system.B).ravel()
    state_names = ["y", *(f"z{index}" for index in range(1, len(a)))]
    plant = lw.Model(
        states=state_names,
        inputs=["u"],
        parameters={"load": 0.0},
        dynamics=lambda v: [
            sum(gain * v[name] for gain, name in zip(row, state_names, strict=True)) + input_gain * (v.u + v.load)
            for row, input_gain in zip(a, b, strict=True)
        ],
        angles=["y"] * is_angle,
    )
    scenario = lw.Scenario(
        plant,
        duration=(STEP_INDEX + math.ceil(duration / DT)) * DT,
        initial=dict(zip(state_names, -np.linalg.solve(a, b) * start, strict=True)),
        reference={"y": lw.steps({0: start, STEP_INDEX * DT: math.remainder(end, math.tau) if is_angle else end})},
        tunables={"command": lw.steps({0: start, STEP_INDEX * DT: end})},
        parameters={} if load_time is None else {"load": lw.steps({STEP_INDEX * DT + load_time: 1e-7 * size})},
    )
    return lw.simulate(create_design(is_angle), scenario)


def list_comparisons(
    run: lw.Run, expected: dict[str, float], tolerance: float
) -> list[tuple[float, float, float, str]]:
    return [
        (run.overshoot("y"), expected["Overshoot"] / 100, tolerance, "overshoot"),
        (run.rise_time("y"), expected["RiseTime"], TIME_TOLERANCE, "rise time"),
        (run.settling_time("y"), expected["SettlingTime"], TIME_TOLERANCE, "settling time"),
    ]


def check_complete_response(case: Case) -> None:
    """In every other case, a negligible load step arrives before the response has risen."""
    system, expected = draw_experiment(case.random)
    load_time = case.random.uniform(0.1, 0.8) * expected["RiseTime"] if case.number % 2 else None
    run = simulate_step(case, system, 3 * expected["SettlingTime"], load_time)
    tolerance = OVERSHOOT_TOLERANCE if load_time is None else TRUNCATED_OVERSHOOT_TOLERANCE
    for comparison in list_comparisons(run, expected, tolerance):
        check_close(*comparison)


def check_truncated_response(case: Case) -> None:
    """Each metric is that of the whole response, or is not finite."""
    system, expected = draw_experiment(case.random)
    run = simulate_step(case, system, 1.5 * expected["SettlingTime"])
    for sample_count in case.random.integers(STEP_INDEX + 2, len(run), 10):
        for comparison in list_comparisons(run.select_steps(0, sample_count), expected, TRUNCATED_OVERSHOOT_TOLERANCE):
            if math.isfinite(comparison[0]):
                check_close(*comparison)


def check_growing_oscillation(case: Case) -> None:
    frequency = 10 ** case.random.uniform(0.6, 1.3)
    s = control.tf("s") / frequency
    system = control.ss(1 / (s**2 - 2 * case.random.uniform(0.01, 0.03) * s + 1))
    run = simulate_step(case, system, 30 / frequency)
    for sample_count in range(len(run) // 2, len(run), 3):
        window = run.select_steps(0, sample_count)
        if math.isfinite(window.settling_time("y")) or math.isfinite(window.overshoot("y")):
            raise MismatchError(f"An unstable response has finite metrics after {sample_count} samples.")


FAMILIES = (
    Family("metrics.complete", check_complete_response, case_count=120, group_size=60, quick_count=4),
    Family("metrics.truncated", check_truncated_response, case_count=120, group_size=60, quick_count=4),
    Family("metrics.unstable", check_growing_oscillation, case_count=20, group_size=20),
)
