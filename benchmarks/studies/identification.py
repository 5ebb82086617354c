"""`fit` on four public benchmarks, by their official rules. Each test record is read once, after training."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import loopwright as lw
from benchmarks.identified import emps, nanodrone, tanks
from benchmarks.studies import find_data_file
from loopwright.identification import LearnedModel

SEEDS = range(5)


def fit_default(record: Path, seed: int) -> LearnedModel:
    return lw.fit(record, inputs="u", outputs="y", seed=seed)


# The directory, the test record, the samples that set the state, the factor to the metric's unit, and the training.
FREE_RUNS: dict[str, tuple[str, str, int, float, Callable[[Path, int], LearnedModel]]] = {
    "tanks_default": ("cascaded_tanks", "test", 50, 1, fit_default),
    "tanks_grey_box": ("cascaded_tanks", "test", 50, 1, tanks.fit_grey_box),
    "emps_mm": ("emps", "test", 20, 1e3, emps.fit_grey_box),
    "silverbox_multisine_mv": ("silverbox", "test_multisine", 50, 1e3, fit_default),
}


def run(data: Path | None) -> dict[str, Any]:
    metrics: dict[str, Any] = {}
    for key in FREE_RUNS:
        metrics |= score_free_runs(key, data)
    return metrics | score_drone(data)


def score_free_runs(key: str, data: Path | None) -> dict[str, Any]:
    directory, test, warmup, factor, fit = FREE_RUNS[key]
    train_path, test_path = (find_data_file(data, f"{directory}/{name}.csv") for name in ("train", test))
    scores = []
    seconds = []
    for seed in SEEDS:
        start_time = time.perf_counter()
        model = fit(train_path, seed)
        seconds.append(time.perf_counter() - start_time)
        scores.append(factor * model.score(test_path, warmup=warmup)["y"])
    return {key: float(np.median(scores)), f"{key}_by_seed": scores, f"{key}_most_seconds": max(seconds)}


def score_drone(data: Path | None) -> dict[str, Any]:
    train = [
        find_data_file(data, f"nanodrone/train/{k}_run{n}.csv") for k in ("chirp", "random", "square") for n in "1234"
    ]
    test = [find_data_file(data, f"nanodrone/test/melon_run{n}.csv") for n in "123"]
    start_time = time.perf_counter()
    model = nanodrone.fit_grey_box(train, seed=0)
    seconds = time.perf_counter() - start_time
    groups = nanodrone.score_model(model, test)
    return {
        "nanodrone_mae": float(np.mean(list(groups.values()))),
        "nanodrone_mae_without_history": float(np.mean(list(nanodrone.score_model(model, test, warmup=1).values()))),
        "nanodrone_groups": groups,
        "nanodrone_parameters": model.weights,
        "nanodrone_seconds": seconds,
        "nanodrone_mpc": nanodrone.simulate_flight(model),
    }
