"""How a step's cost grows with the horizon, and how well a budget bounds it."""

from dataclasses import replace
from typing import Any

import numpy as np

import loopwright as lw
from benchmarks import more_problems, problems
from benchmarks.mpc import create_design, create_scenario
from loopwright.boards import find_board
from loopwright.progress import print_status
from loopwright.timing.trace import trace_worst_step


def measure_horizons() -> dict[str, Any]:
    metrics = {}
    for horizon in (25, 50, 100, 200, 400):
        problem = replace(more_problems.create_satellite_slew(horizon), steps=30)
        profile = lw.profile(create_design(problem), create_scenario(problem))
        per_iteration = round(np.median(profile.run.ticks / profile.run.iterations))
        metrics[str(horizon)] = {"instructions_per_iteration": per_iteration, "ram_bytes": profile.image.ram_bytes}
    return metrics


def measure_budgets(board: str | None = None) -> dict[str, Any]:
    """For each problem, the worst traced step as a fraction of the budget, at 1, 2 and 5 times the minimum."""
    metrics: dict[str, Any] = {}
    for name, create_problem in (problems.PROBLEMS | more_problems.PROBLEMS).items():
        print_status(f"Running {name}")
        problem = create_problem()
        problem = replace(problem, steps=min(problem.steps, 40))
        fused = board is None or find_board(board).uses_fpu
        bounds = lw.generate(lw.Design(create_design(problem).controller, fused=fused)).cycles
        assert bounds is not None
        design = lw.Design(create_design(problem, budget=5 * bounds.min_cycles).controller, fused=fused)
        metrics[name] = {}
        for multiple in (1, 2, 5):
            budget = multiple * bounds.min_cycles
            scenario = create_scenario(problem).replace(tunables={"solver.budget": budget})
            metrics[name][f"times_{multiple}"] = trace_worst_step(design, scenario, board) / budget
    return metrics
