"""Speed on this computer: both back ends side by side, SIL from Python, and generating and building."""

import os
import subprocess
import sys
import tempfile
import time
from typing import Any

import numpy as np

import loopwright as lw
from benchmarks.mpc import compute_run_costs, create_design, create_scenario
from benchmarks.problems import PROBLEMS
from loopwright.progress import print_status

_REPEAT_COUNT = 7


def run_benchmark() -> dict[str, Any]:
    metrics: dict[str, Any] = {name: _compare_backends(name) for name in PROBLEMS}
    problem = PROBLEMS["quadrotor"]()
    design = create_design(problem)
    scenario = create_scenario(problem)
    min_seconds = min(_measure_seconds(lw.simulate, design, scenario) for _ in range(_REPEAT_COUNT))
    metrics["quadrotor_sil_times_real_time"] = scenario.duration / min_seconds
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "loopwright", "build", "quadrotor", "--output", directory]
        options = {"env": os.environ | {"LOOPWRIGHT_CACHE": directory}, "check": True, "capture_output": True}
        for key in ("quadrotor_build_seconds", "quadrotor_rebuild_seconds"):
            metrics[key] = _measure_seconds(subprocess.run, command, **options)
    return metrics


def _compare_backends(name: str) -> dict[str, float]:
    """The back ends alternate, and each step's minimum time over the repeats is used, to reject the host's noise."""
    print_status(f"Running {name}")
    problem = PROBLEMS[name]()
    scenario = create_scenario(problem)
    designs = {backend: create_design(problem, backend=backend) for backend in ("native", "acados")}
    rounds = [
        {backend: lw.simulate(design, scenario) for backend, design in designs.items()} for _ in range(_REPEAT_COUNT)
    ]
    metrics = {}
    for backend in designs:
        metrics[f"{backend}_cost"] = compute_run_costs(problem, rounds[0][backend])["cost"]
        metrics[f"{backend}_mean_us"] = float(np.min([runs[backend].ticks for runs in rounds], axis=0).mean() / 1e3)
    return metrics | {"speed_up": metrics["acados_mean_us"] / metrics["native_mean_us"]}


def _measure_seconds(function: Any, *arguments: Any, **options: Any) -> float:
    start_time = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start_time
