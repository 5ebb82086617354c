"""Adaptive RBF control against the same law without adaptation, a tuned PID and MPC, under model mismatch."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import loopwright as lw
from benchmarks.flight_tuning import compute_sensitivities
from benchmarks.flights import (
    CONTROLLERS,
    ESTIMATOR,
    HEAVY,
    LIGHT,
    MODEL,
    RANGES,
    TUNED,
    compute_distance,
    compute_jitter,
    compute_rms,
    compute_tilt,
    create_mpc,
    create_scenario,
)

FLIGHTS = 1000
COUNTED_SECONDS = 2.0
FROZEN = {f"{axis}.adaptation": 0.0 for axis in ("horizontal", "vertical", "tilt", "yaw")}
CONTROLLER_FACTORIES = {
    "adaptive": partial(CONTROLLERS["adaptive"], gains=TUNED["adaptive"]),
    "frozen": partial(CONTROLLERS["adaptive"], gains=TUNED["adaptive"] | FROZEN),
    "pid": partial(CONTROLLERS["pid"], gains=TUNED["pid"]),
    "mpc": partial(create_mpc, MODEL, dt=0.01),
    "one_gaussian": partial(CONTROLLERS["adaptive"], gains=TUNED["adaptive"], gaussians=1),
    "untuned_adaptive": CONTROLLERS["adaptive"],
    "untuned_pid": CONTROLLERS["pid"],
}
CRASHES = {
    "more than 1 m off the path": lambda run: not compute_distance(run).max() <= 1,
    "tilted past 90 degrees": lambda run: not compute_tilt(run).max() <= 90,
}


def create_design(name: str) -> lw.Design:
    return lw.Design(CONTROLLER_FACTORIES[name](), ESTIMATOR, board="stm32f405", name=name)


def create_campaign(design: lw.Design) -> lw.Campaign:
    return lw.Campaign(
        design,
        lambda case: create_scenario(design, case.drawn, case.seed),
        vary=RANGES,
        measure={
            "rms": compute_rms,
            "farthest": lambda run: compute_distance(run).max(),
            "steepest": lambda run: compute_tilt(run).max(),
        },
        fails=CRASHES,
    )


def simulate_on_chip(design: lw.Design) -> lw.Run:
    """Every step has a position fix, which is the worst case."""
    scenario = create_scenario(design, HEAVY, 0).replace(duration=COUNTED_SECONDS, sample_time={})
    return lw.simulate(design, scenario, on="stm32f405")


def compare_designs(designs: dict[str, lw.Design]) -> dict[str, Any]:
    heavy = {name: lw.simulate(design, create_scenario(design, HEAVY, 0)) for name, design in designs.items()}
    light = {name: lw.simulate(design, create_scenario(design, LIGHT, 0)) for name, design in designs.items()}
    plot_path = Path(tempfile.mkdtemp(prefix="adaptive-quadrotor-")) / "flights.png"
    lw.plot_flight({name: heavy[name] for name in ("frozen", "pid", "mpc", "adaptive")}, plot_path)
    return {f"{name}_rms": compute_rms(heavy[name], light[name]) for name in designs} | {
        "heavy": {f"{name}_rms": compute_rms(run) for name, run in heavy.items()},
        "light": {f"{name}_rms": compute_rms(run) for name, run in light.items()},
        "peak_sensitivity_at_commands": {
            name: float(compute_sensitivities(TUNED[name])[:, :3].max()) for name in TUNED
        },
        "peak_sensitivity_at_sensor": {name: float(compute_sensitivities(TUNED[name])[:, 3].max()) for name in TUNED},
        "jitter": {name: max(compute_jitter(heavy[name]), compute_jitter(light[name])) for name in designs},
        "plot": str(plot_path),
    }


def count_instructions(design: lw.Design) -> dict[str, Any]:
    """Without the estimator, the two loops are given the true state."""
    loops = simulate_on_chip(lw.Design(design.controller, board="stm32f405", name="loops"))
    whole = simulate_on_chip(design)
    return {
        "target": loops.target,
        "mean_instructions": round(loops.ticks.mean()),
        "max_instructions": int(loops.ticks.max()),
        "max_instructions_with_estimator": int(whole.ticks.max()),
    }


def run_campaign(design: lw.Design) -> dict[str, Any]:
    results = create_campaign(design).run(FLIGHTS)
    return {
        "flights": len(results),
        "crashes": results.failed,
        "median_rms": float(results.spread["median"]["rms"]),
        "worst_rms": float(results.spread["most"]["rms"]),
        "farthest": float(results.spread["most"]["farthest"]),
        "steepest_degrees": float(results.spread["most"]["steepest"]),
    }


def run(data: Path | None) -> dict[str, Any]:
    designs = {name: create_design(name) for name in CONTROLLER_FACTORIES}
    return compare_designs(designs) | count_instructions(designs["adaptive"]) | run_campaign(designs["adaptive"])
