"""Plots the worst step's instruction count on each benchmark problem, for Loopwright and its peers."""

import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

# Instructions in the worst step, each peer at its cheapest setting within 1%. docs/performance.md has the method.
ACADOS_COUNTS = {
    "dc_motor": 475e3,
    "cart_pole": 745e3,
    "quadrotor": 3.04e6,
    "linear_quadrotor": 979e3,
    "neural_flying_robot": 7.32e6,
}
FLOAT32_PEER_COUNTS = {
    "dc_motor": 34e3,
    "cart_pole": 10.6e6,
    "quadrotor": 293e3,
    "linear_quadrotor": 54.5e3,
    "neural_flying_robot": 11.7e6,
}


def plot_comparison(results_path: Path, image_path: Path) -> Path:
    loopwright_counts = {
        name: metrics["max_instructions"] for name, metrics in json.loads(results_path.read_text()).items()
    }
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.subplots()
    rows = np.arange(len(ACADOS_COUNTS))
    series = {
        "Loopwright, tuned (Cortex-M4F)": (loopwright_counts, "tab:orange"),
        "best float32 peer, tuned (Cortex-M4F)": (FLOAT32_PEER_COUNTS, "0.45"),
        "acados, tuned (Cortex-M7, double FPU)": (ACADOS_COUNTS, "0.75"),
    }
    for offset, (label, (counts, colour)) in enumerate(series.items()):
        values = [counts[name] for name in ACADOS_COUNTS]
        bars = axes.barh(rows + 0.27 * (offset - 1), values, 0.25, label=label, color=colour)
        axes.bar_label(
            bars,
            [f"{count / 1e6:.3g}M" if count >= 1e6 else f"{count / 1e3:.3g}k" for count in values],
            padding=3,
            fontsize=8,
        )
    axes.set(xscale="log", xlim=(1e3, 5e7), yticks=rows, yticklabels=list(ACADOS_COUNTS))
    axes.set_xlabel("worst step, emulated [instructions]")
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=3, fontsize=8, frameon=False)
    figure.savefig(image_path, dpi=100)
    return image_path
