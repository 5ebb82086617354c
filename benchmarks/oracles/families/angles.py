"""A design on a wrapping angle, against the same design on an unwrapped coordinate in which nothing wraps."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

import loopwright as lw
from benchmarks.oracles.case import Case, Family, check_close
from loopwright.codegen.bundle import create_unoptimised_design
from loopwright.signals import Variables

PERIOD = 0.05
TURN = 2 * np.pi
MAX_TORQUE = 10
# Of the torque's bound. Float32 rounds an angle of 20 rad by 1e-6, which gains of up to 1e3 pass on. MPC stops within
# 1e-6 of its cost, and so within 1e-3 of its input.
TORQUE_TOLERANCE = 5e-3


class DesignPair(NamedTuple):
    """The wrapping design's angle is `centre` plus the unwrapped one's. `tracked` is that state or an output."""

    unwrapped: lw.Design
    wrapping: lw.Design
    centre: float
    tracked: str


def create_shaft(centre: float, is_wrapping: bool, dt: float | None = None) -> lw.Model:
    """Gravity acts towards `centre`. The output is the angle, as a resolver measures it."""

    def compute_dynamics(v: Variables) -> ca.SX:
        rates = ca.vertcat(v.rate, v.torque - v.rate - v.gravity * ca.sin(v.angle - centre))
        return v["angle", "rate"] + dt * rates if dt else rates

    return lw.Model(
        states={"angle": "rad", "rate": "rad/s"},
        inputs=["torque"],
        parameters={"gravity": 0},
        outputs={"resolver": "rad"},
        dynamics=compute_dynamics,
        observe=lambda v: [ca.atan2(ca.sin(v.angle), ca.cos(v.angle)) if is_wrapping else v.angle],
        angles=["angle"] if is_wrapping else [],
        dt=dt,
    )


def draw_centre(random: np.random.Generator) -> float:
    return random.choice([-1, 1]) * random.uniform(2, np.pi)


def compare_runs(
    pair: DesignPair, case: Case, start: float, reference: Callable[[float], float], **options: Any
) -> lw.Run:
    """`start` and the function `reference` are in the unwrapped coordinate. The wrapping run gets other whole turns."""
    sensor_turns, reference_turns = case.random.integers(-2, 3, 2)
    unwrapped_tunables, wrapping_tunables = options.pop("tunables", ({}, {}))

    def wrap_reference(time: float) -> float:
        return (pair.centre + reference(time)) % TURN + TURN * reference_turns

    def simulate_design(
        design: lw.Design, angle: float, schedule: Callable[[float], float], tunables: dict[str, Any]
    ) -> lw.Run:
        scenario = lw.Scenario(
            design.controller.model,
            duration=6,
            initial={"angle": angle},
            reference={pair.tracked: schedule},
            tunables=tunables,
            **options,
        )
        return lw.simulate(design, scenario)

    expected = simulate_design(pair.unwrapped, start, reference, unwrapped_tunables)
    actual = simulate_design(
        pair.wrapping, pair.centre + start + TURN * sensor_turns, wrap_reference, wrapping_tunables
    )
    check_close(actual.mode.astype(int), expected.mode.astype(int), 0.5, "The supervisor's mode")
    check_close(actual["torque"], expected["torque"], TORQUE_TOLERANCE * MAX_TORQUE, "The torque")
    return actual


@lru_cache(maxsize=1)
def create_mpc_pair(seed: int, group_number: int, is_bounded: bool) -> DesignPair:
    """The group's number selects the tracked signal, the estimator and the terminal weight, to cover all pairs."""
    random = np.random.default_rng(seed)
    centre = draw_centre(random)
    tracked = ("angle", "resolver")[group_number % 2]
    has_estimator = group_number // 2 % 2 == 1
    options: dict[str, Any] = {
        "grid": [None, [1, 1, 2, 2, 4]][random.integers(2)],
        "terminal_weights": "riccati" if group_number % 4 in (1, 2) else None,
    }
    delay = PERIOD * random.choice([0, 2])

    def create_design(offset: float, is_wrapping: bool) -> lw.Design:
        model = create_shaft(offset, is_wrapping)
        weights = {tracked: 30, "rate": 1, "torque": 0.1}
        bounds: dict[str, tuple[float, float]] = {"torque": (-MAX_TORQUE, MAX_TORQUE)}
        envelope = {}
        if is_bounded:
            bounds[tracked] = (offset - 2.6, offset + 2.6)
            envelope["angle"] = (offset - 2.9, offset + 2.4)
        mpc = lw.MPC(model, dt=PERIOD, horizon=10, weights=weights, bounds=bounds, tolerance=1e-6, **options)
        ekf = lw.EKF(model, measured={"resolver": 1e-3}) if has_estimator else None
        supervisor = lw.Supervisor(fault_output={"torque": 0}, envelope=envelope)
        return create_unoptimised_design(lw.Design(mpc, ekf, delay=delay, supervisor=supervisor))

    return DesignPair(create_design(0, False), create_design(centre, True), centre, tracked)


def list_delays(pair: DesignPair) -> dict[str, float]:
    return {"torque": PERIOD * pair.unwrapped.delay.steps}


def check_spinning_mpc(case: Case) -> None:
    """The shaft follows a ramp through several turns."""
    pair = create_mpc_pair(int(case.group_random.integers(2**31)), case.group_number, False)
    start, distance, rate = case.random.uniform([-3, -1.5, -4], [3, 1.5, 4])
    compare_runs(pair, case, start, lambda time: start + distance + rate * time, delay=list_delays(pair))


def check_bounded_mpc(case: Case) -> None:
    """The allowed arc contains pi. The shorter rotation often leaves it, and some goals lie outside the envelope."""
    pair = create_mpc_pair(int(case.group_random.integers(2**31)), case.group_number, True)
    start, first_goal = case.random.uniform(-2.3, 2.3, 2)
    second_goal = -np.sign(first_goal) * case.random.uniform(1, 2.8)
    low = -case.random.uniform(2.35, 2.6)
    compare_runs(
        pair,
        case,
        start,
        lambda time: first_goal if time < 2.5 else second_goal,
        tunables=[{f"{pair.tracked}.low": lw.steps({2: offset + low})} for offset in (0, pair.centre)],
        delay=list_delays(pair),
    )


@lru_cache(maxsize=1)
def create_adaptive_pair(seed: int) -> DesignPair:
    centre = draw_centre(np.random.default_rng(seed))

    def create_design(offset: float, is_wrapping: bool) -> lw.Design:
        controller = lw.Adaptive(
            create_shaft(offset, is_wrapping),
            dt=PERIOD,
            track={"angle": "rate"},
            envelope={"angle": (offset - 2, offset + 2), "rate": (-3, 3)},
            bandwidth=3,
            gaussians=16,
            bounds={"torque": (-MAX_TORQUE, MAX_TORQUE)},
        )
        return create_unoptimised_design(lw.Design(controller))

    return DesignPair(create_design(0, False), create_design(centre, True), centre, "angle")


def check_adaptive(case: Case) -> None:
    """The network learns a gravity torque that its model lacks, over an envelope that contains pi."""
    pair = create_adaptive_pair(int(case.group_random.integers(2**31)))
    start, amplitude, frequency, gravity = case.random.uniform([-1.5, 1, 0.5, 0], [1.5, 2, 1.5, 4])
    compare_runs(pair, case, start, lambda time: amplitude * np.sin(frequency * time), parameters={"gravity": gravity})


FAMILIES = [
    Family("angles_spinning_mpc", check_spinning_mpc, 40, group_size=10, quick_count=0),
    Family("angles_bounded_mpc", check_bounded_mpc, 40, group_size=10, quick_count=0),
    Family("angles_adaptive", check_adaptive, 20, group_size=10, quick_count=0),
]
