"""Runs closed-loop MPC problems, specified as in problems.py, with default settings or with those that `tune` finds."""

import importlib.util
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import loopwright as lw
from benchmarks.ipopt import simulate_with_ipopt
from benchmarks.problems import PROBLEMS, Problem
from loopwright.errors import DesignError, suggest_name
from loopwright.progress import print_status
from loopwright.timing.trace import Profile

UNSEEN_START_COUNT = 20
UNSEEN_SPREAD = 0.05


def run_problems(
    file: Path | None, only: list[str], backend: str, converged: bool, tuned: bool
) -> dict[str, dict[str, Any]]:
    problems = load_problems(file)
    for name in only:
        if name not in problems:
            raise DesignError(f"There is no problem {name!r}. {suggest_name(name, problems)}")
    results = {}
    for name in only or problems:
        print_status(f"Running {name}")
        problem = problems[name]()
        design = create_design(problem, backend=backend)
        results[name] = measure_tuned(problem, design) if tuned else measure_default(problem, design)
        if converged:
            results[name] |= {
                f"converged_{key}": cost for key, cost in compute_costs(problem, *simulate_with_ipopt(problem)).items()
            }
    return results


def load_problems(file: Path | None) -> dict[str, Callable[[], Problem]]:
    if file is None:
        return dict(PROBLEMS)
    spec = importlib.util.spec_from_file_location("user_problems", file)
    if spec is None or spec.loader is None or not file.is_file():
        raise DesignError(f"{file} is not a Python file. Give a module shaped like benchmarks/problems.py.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(file.parent))
    spec.loader.exec_module(module)
    if not hasattr(module, "PROBLEMS"):
        raise DesignError(f"{file} defines no PROBLEMS. Give a module shaped like benchmarks/problems.py.")
    return module.PROBLEMS


def list_signal_names(problem: Problem) -> tuple[tuple[str, ...], tuple[str, ...]]:
    return tuple(f"x{i}" for i in range(len(problem.x0))), tuple(f"u{i}" for i in range(len(problem.u_min)))


def create_design(problem: Problem, **settings: Any) -> lw.Design:
    states, inputs = list_signal_names(problem)
    initial_guess = dict(zip(states + inputs, [*problem.x0, *problem.u_ref[0]], strict=True))
    bounds: dict[str, Any] = dict(zip(inputs, zip(problem.u_min, problem.u_max, strict=True), strict=True))
    if problem.soft_l1:
        bounds |= {states[i]: lw.Soft(low, high, problem.soft_l1) for i, (low, high) in problem.soft_bounds.items()}
    settings.setdefault("integrator", lw.RK4())  # one RK4 step is part of each problem's specification
    controller = lw.MPC(
        lw.Model.from_function(problem.model, nominal=initial_guess),
        dt=problem.dt,
        horizon=problem.horizon,
        weights={states: problem.Q, inputs: problem.R},
        terminal_weights={states: problem.QN},
        bounds=bounds,
        **settings,
    )
    return lw.Design(controller, name="bench")


def create_scenario(problem: Problem) -> lw.Scenario:
    states, inputs = list_signal_names(problem)
    rows = slice(problem.steps + problem.horizon + 1)
    return lw.Scenario(
        lw.Model.from_function(problem.plant),
        duration=problem.steps * problem.dt,
        initial=dict(zip(states, problem.x0, strict=True)),
        reference=dict(zip(states + inputs, [*problem.x_ref[rows].T, *problem.u_ref[rows].T], strict=True)),
    )


def compute_costs(problem: Problem, states: np.ndarray, inputs: np.ndarray) -> dict[str, float]:
    return {
        "cost": problem.closed_loop_cost(states, inputs),
        "late_cost": problem.closed_loop_cost(states, inputs, problem.steps // 2),
    }


def compute_run_costs(problem: Problem, run: lw.Run) -> dict[str, float]:
    states, inputs = (np.column_stack([run[name] for name in group]) for group in list_signal_names(problem))
    if (inputs < problem.u_min).any() or (inputs > problem.u_max).any():
        raise AssertionError("An applied input was beyond its bounds.")
    return compute_costs(problem, states, inputs)


def measure_default(problem: Problem, design: lw.Design) -> dict[str, Any]:
    if design.controller.backend == "native":
        return collect_metrics(problem, lw.profile(design, create_scenario(problem)))
    run = lw.simulate(design, create_scenario(problem))
    times = {"mean_nanoseconds": round(run.ticks.mean()), "max_nanoseconds": int(run.ticks.max())}
    return {**compute_run_costs(problem, run), **times, "target": run.target}


def collect_metrics(problem: Problem, profile: Profile) -> dict[str, Any]:
    return {
        **compute_run_costs(problem, profile.run),
        "mean_instructions": round(profile.run.ticks.mean()),
        "max_instructions": int(profile.run.ticks.max()),
        "mean_cycles": round(profile.cycles.mean()),
        "max_cycles": int(profile.cycles.max()),
        "ram_bytes": profile.image.ram_bytes,
        "flash_bytes": profile.image.flash_bytes,
        "target": f"emulated {profile.image.board.title}",
    }


def measure_tuned(problem: Problem, design: lw.Design) -> dict[str, Any]:
    start_time = time.perf_counter()
    tuned = lw.tune(design, create_scenario(problem))
    metrics = collect_metrics(problem, tuned.after) | {"tune_seconds": time.perf_counter() - start_time}
    metrics["worst_step_cycles"] = tuned.after.worst
    metrics["tuning"] = {name: value for name, value in vars(tuned.tuning).items() if name not in ("note", "problem")}
    for fused, profile in tuned.profiles.items():
        worst = {"max_instructions": int(profile.run.ticks.max()), "max_cycles": int(profile.cycles.max())}
        metrics["fused" if fused else "separate"] = worst
    print_status("Solving unseen starts with IPOPT")
    excess = compute_unseen_excess_costs(problem, tuned.design)
    return metrics | {"unseen_median_excess": float(np.median(excess)), "unseen_worst_excess": max(excess)}


def compute_unseen_excess_costs(problem: Problem, design: lw.Design) -> list[float]:
    """Return the cost beyond IPOPT's, as a fraction of it, from initial states that `tune` has not seen."""
    radius = UNSEEN_SPREAD * np.ptp(simulate_with_ipopt(problem)[0], axis=0)
    random = np.random.default_rng(2027)
    excess = []
    for _ in range(UNSEEN_START_COUNT):
        perturbed = replace(problem, x0=problem.x0 + radius * random.uniform(-1, 1, len(radius)))
        cost = compute_run_costs(perturbed, lw.simulate(design, create_scenario(perturbed)))["cost"]
        excess.append(cost / perturbed.closed_loop_cost(*simulate_with_ipopt(perturbed)) - 1)
    return excess
