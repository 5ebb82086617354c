"""The plot of a search: closed-loop cost against the time of the worst step."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from loopwright.files import write_file_atomically
from loopwright.timing.trace import CORE_HZ


def plot_trials(
    trials: Sequence[tuple[float, float, bool]], tolerance: float, untuned_cycles: float, design_name: str, path: Path
) -> Path:
    """Save the plot to `path`. Each trial is (budget in cycles, excess cost as a fraction, whether it passed)."""
    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    axes = figure.subplots()
    budgets, excess_costs, passed = (np.array(column) for column in zip(*trials, strict=True))
    milliseconds = 1e3 * budgets / CORE_HZ
    percent = np.clip(100 * excess_costs, -1, 1000)
    axes.scatter(
        milliseconds[~passed], percent[~passed], s=10, color="0.7", label="failed, here or on a perturbed copy"
    )
    axes.scatter(milliseconds[passed], percent[passed], s=25, color="tab:blue", label="passed")
    axes.scatter(milliseconds[passed][-1], percent[passed][-1], s=160, marker="*", color="tab:orange", label="chosen")
    axes.axhline(100 * tolerance, color="tab:red", linestyle="--", linewidth=1, label="tolerance")
    axes.axvline(1e3 * untuned_cycles / CORE_HZ, color="0.3", linestyle=":", label="worst step before tuning")
    axes.set_xscale("log")
    axes.set_yscale("symlog", linthresh=1)
    axes.set_ylim(-1.2, 1500)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    axes.set_xlabel(f"budget of a step, estimated on a Cortex-M4F at {CORE_HZ // 10**6} MHz [ms]")
    axes.set_ylabel("cost beyond the converged controller's [%]")
    axes.set_title(f"Solver settings for {design_name}")
    axes.legend(fontsize="small")
    image = io.BytesIO()
    figure.savefig(image, format=path.suffix.lstrip(".") or "png", dpi=110)
    return write_file_atomically(path, image.getvalue())
