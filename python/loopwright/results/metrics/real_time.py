"""Latency, jitter and loss statistics of a run in real time."""

import math

import numpy as np

from loopwright.results.record import RunRecord


def compute_real_time_metrics(run: RunRecord) -> dict[str, float]:
    """Return the link's counts and, if the plant was simulated, its timing. "pace" is the real-time factor."""
    metrics: dict[str, float] = dict(run.setup.link_counts)
    if "latency" not in run.timing:
        return metrics
    latency = run.timing["latency"]
    punctual_latency = latency[~np.isnan(latency)]
    metrics["late_inputs"] = len(run) - len(punctual_latency)
    metrics["worst_lateness"] = float(run.timing["lateness"].max())
    used_frame_count = metrics["reports"] + metrics["reports_lost"] - metrics["starved_steps"]
    metrics["frames_unused"] = max(0, metrics["frames_sent"] - metrics["frames_lost"] - used_frame_count)
    metrics["pace"] = float((len(run) - 1) * run.dt / run.timing["wall clock"][-1]) if len(run) > 1 else 1.0
    for name, statistic in (("mean_latency", np.mean), ("worst_latency", np.max), ("jitter", np.std)):
        metrics[name] = float(statistic(punctual_latency)) if len(punctual_latency) else math.nan
    return metrics
