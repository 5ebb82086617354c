"""The acados back end within an STM32H743's memory, and on the emulated Cortex-M7 of the same size."""

from dataclasses import replace
from typing import Any

import numpy as np

import loopwright as lw
from benchmarks.mpc import create_design, create_scenario, list_signal_names
from benchmarks.problems import PROBLEMS
from loopwright.progress import print_status

# The quadrotor's own horizon does not fit the chip's RAM.
HORIZONS = {"dc_motor": 20, "quadrotor": 7, "neural_flying_robot": 10}


def run_benchmark() -> dict[str, Any]:
    metrics = {}
    for name, horizon in HORIZONS.items():
        print_status(f"Running {name}")
        problem = replace(PROBLEMS[name](), horizon=horizon)
        design = create_design(problem, backend="acados")
        scenario = create_scenario(problem)
        image = lw.build(design, "nucleo-h743zi2")
        chip_run = lw.simulate(design, scenario, on="mps2-an500")
        sil_run = lw.simulate(design, scenario)
        metrics[name] = {
            "horizon": horizon,
            **{size: getattr(image, size) for size in ("flash_bytes", "ram_bytes", "heap_bytes")},
            "mean_instructions": round(chip_run.ticks[1:].mean()),
            "difference_from_sil": max(
                float(np.abs(chip_run[input_name] - sil_run[input_name]).max())
                for input_name in list_signal_names(problem)[1]
            ),
        }
    return metrics
