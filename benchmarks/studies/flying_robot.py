"""A fuel-optimal plan, tracked on the emulated STM32F405 with the robot's equations and with a neural ODE."""

import math
import time
from pathlib import Path
from typing import Any

import loopwright as lw
from loopwright.examples.flying_robot import design, noise, plan, robot, start, thrusters

STEP_COUNT = 32
SEED_COUNT = 10


def run(data: Path | None) -> dict[str, Any]:
    start_time = time.perf_counter()
    from loopwright.examples import flying_robot_neural  # trains the network

    metrics: dict[str, Any] = {"plan_fuel": plan.cost, "fit_seconds": time.perf_counter() - start_time}
    for prefix, tracker in (("physics", design), ("neural", flying_robot_neural.design)):
        runs = [lw.simulate(tracker, _create_scenario(seed), on="stm32f405") for seed in range(SEED_COUNT)]
        fuel = [design.dt * float(sum(run[name][:STEP_COUNT].sum() for name in thrusters)) for run in runs]
        tracker_metrics = {
            "final_error": max(math.hypot(run["x"][STEP_COUNT], run["y"][STEP_COUNT]) for run in runs),
            "fuel": sum(fuel) / SEED_COUNT,
            "most_fuel": max(fuel),
            "mean_instructions": round(sum(run.ticks.mean() for run in runs) / SEED_COUNT),
            "max_instructions": max(int(run.ticks.max()) for run in runs),
        }
        metrics |= {f"{prefix}_{key}": value for key, value in tracker_metrics.items()}
    return metrics | {"target": runs[0].target}


def _create_scenario(seed: int) -> lw.Scenario:
    """A run records the state before each input, so it takes one more step to show where the last input led."""
    duration = (STEP_COUNT + 1) * design.dt
    reference = plan.reference(design)
    return lw.Scenario(robot, duration=duration, initial=start, reference=reference, noise=noise, seed=seed)
