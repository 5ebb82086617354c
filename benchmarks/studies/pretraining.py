"""Whether pre-training helps a network imitate a controller. Each metric has a value for each of three seeds."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import loopwright as lw
from benchmarks.studies.imitation import (
    PUBLISHED,
    SINGLE_TRAINING,
    Flights,
    compute_speed_rmse,
    published_scenario,
    train_student,
)
from loopwright.progress import print_status

SEED_COUNT = 3
TRAINING_FLIGHT_COUNT = 300
TEST_FLIGHT_COUNT = 25


def run(data: Path | None) -> dict[str, Any]:
    flights = Flights()
    teacher = flights.teacher
    noise = {signal.name: 0.1 for signal in teacher.inputs}
    scenarios = enumerate(flights.create_training_scenarios(TRAINING_FLIGHT_COUNT))
    recorded = [lw.simulate(teacher, scenario.replace(noise=noise, seed=seed)) for seed, scenario in scenarios]
    costs = flights.compute_costs(teacher, TEST_FLIGHT_COUNT)

    def compute_median_excess(**settings: Any) -> float:
        print_status(f"Imitating the quadrotor's MPC with {settings}")
        student = teacher.with_controller(lw.imitate(teacher, recorded, **settings))
        return float(np.median(flights.compute_costs(student, TEST_FLIGHT_COUNT) / costs - 1))

    def compute_motor_rmse(**settings: Any) -> float:
        return compute_speed_rmse(train_student(**settings), published_scenario)

    return {
        "motor_rmse_with_published_settings": compare_pretraining(compute_motor_rmse, PUBLISHED),
        "motor_rmse_without_dropout": compare_pretraining(compute_motor_rmse, SINGLE_TRAINING),
        "quadrotor_median_excess": compare_pretraining(compute_median_excess, SINGLE_TRAINING),
    }


def compare_pretraining(score: Callable[..., float], settings: dict[str, Any]) -> dict[str, list[float]]:
    return {
        method or "none": [score(**settings | {"pretrain": method, "seed": seed}) for seed in range(SEED_COUNT)]
        for method in ("rbm", "autoencoder", None)
    }
