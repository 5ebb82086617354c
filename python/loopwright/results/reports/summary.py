"""The metrics of a run as text, for the terminal and for the report."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from loopwright.errors import DesignError
from loopwright.protocol import Mode, Status
from loopwright.results.checks.series import compute_rms
from loopwright.results.formatting import choose_time_unit, format_title, scale_ticks
from loopwright.results.metrics.difference import compare_signals, has_same_period
from loopwright.results.metrics.real_time import compute_real_time_metrics
from loopwright.results.metrics.step_response import DEFAULT_BAND, StepResponse
from loopwright.results.metrics.step_windows import compute_worst_metric
from loopwright.results.record import RunRecord

# {label: description}
Rows = dict[str, str]
_STEP_METRICS = {
    "rise_time": StepResponse.compute_rise_time,
    "overshoot": StepResponse.compute_overshoot,
    "settling_time": lambda response: response.compute_settling_time(DEFAULT_BAND),
}


def format_summary(run: RunRecord) -> str:
    rows = {label: text for section in describe_sections(run).values() for label, text in section.items()}
    label_width = max(map(len, rows))
    lines = [f"Run of {run.setup.design!r} ({format_title(run)}): {format_length(run)}"]
    lines += [f"  {label:{label_width}}  {text}" for label, text in rows.items()]
    return "\n".join(lines)


def format_length(run: RunRecord) -> str:
    scale, unit = choose_time_unit(run.dt)
    return f"{len(run):,} {'step' if len(run) == 1 else 'steps'} of {scale * run.dt:g} {unit}"


def describe_sections(run: RunRecord) -> dict[str, Rows]:
    """Return the rows under each heading. A section that does not apply is empty."""
    return {
        "Tracking": _describe_tracking(run),
        "Limits": _describe_bounds(run),
        "Learned model": _describe_extrapolation(run),
        "Imitating network": _describe_out_of_distribution_steps(run),
        "Supervisor": _describe_supervisor(run),
        "Computing": _describe_computation(run),
        "Real time": _describe_real_time(run),
        "Memory": _describe_memory(run),
    }


def compute_step_metrics(run: RunRecord, name: str) -> dict[str, float]:
    """Return the worst rise time, overshoot and settling time, or nothing if the reference has no steps."""
    with suppress(DesignError):
        return {key: compute_worst_metric(run, name, metric, None, None) for key, metric in _STEP_METRICS.items()}
    return {}


def describe_differences(run: RunRecord, baseline: RunRecord) -> Rows:
    if not has_same_period(run, baseline):
        return {}
    rows = {}
    for name, (worst, time, rms) in compare_signals(run, baseline).items():
        unit = run.get_signal(name).unit
        text = f"RMS {_format_amount(rms, unit)}, worst {_format_amount(worst, unit)} at {time:g} s"
        rows[name] = text if worst else "none"
    return rows


def _format_amount(value: float, unit: str = "") -> str:
    digits = f"{value:,.0f}" if 999.5 <= abs(value) < 1e9 else f"{value:.3g}"
    return f"{digits} {unit}".rstrip()


def _format_duration(seconds: float) -> str:
    scale, unit = choose_time_unit(seconds)
    return _format_amount(scale * seconds, unit)


def _format_step_count(mask: Any) -> str:
    return f"{np.count_nonzero(mask):,} of {len(mask):,} steps"


def _format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{key} ({count:,})" for key, count in counts.items())


def _describe_tracking(run: RunRecord) -> Rows:
    rows = {}
    for name in run.tracked:
        unit = run.get_signal(name).unit
        error = run.error(name)
        rms = _format_amount(compute_rms(error), unit)
        worst = _format_amount(np.fmax.reduce(np.abs(error)), unit)
        suffix = "" if name in run.signals or name in run.inputs else " (estimated)"
        rows[f"{name} error{suffix}"] = f"RMS {rms}, worst {worst}"
        if name in run.setup.commanded and (metrics := compute_step_metrics(run, name)):
            rows[f"{name}, worst step"] = _describe_step_response(**metrics)
    rows["tracking cost per step"] = f"mean {_format_amount(run.cost.mean())}, worst {_format_amount(run.cost.max())}"
    return rows


def _describe_step_response(rise_time: float, overshoot: float, settling_time: float) -> str:
    rise = "never rises to 90%" if rise_time == math.inf else f"rises in {_format_duration(rise_time)}"
    peak = f"overshoots {_format_amount(round(100 * overshoot, 1))}%"
    settling = f"settles to 2% in {_format_duration(settling_time)}"
    metrics = [
        ("rise time", rise_time, rise),
        ("overshoot", overshoot, peak),
        ("settling time", settling_time, "never settles to 2%" if settling_time == math.inf else settling),
    ]
    descriptions = [description for _, value, description in metrics if not math.isnan(value)]
    if unknown_names := [name for name, value, _ in metrics if math.isnan(value)]:
        descriptions.append(f"the run does not show its {' or '.join(unknown_names)}")
    return ", ".join(descriptions)


def _describe_bounds(run: RunRecord) -> Rows:
    rows = {}
    for name, (low, high) in run.setup.bounds.items():
        if name not in run or np.isnan(run[name]).all():
            continue
        values = run[name]
        unit = run.get_signal(name).unit
        value_range = f"{_format_amount(np.nanmin(values))} to {_format_amount(np.nanmax(values), unit)}"
        is_tuned = f"{name}.low" in run.tunables or f"{name}.high" in run.tunables
        bounds = "its changing bounds" if is_tuned else f"({low:g}, {high:g})"
        if name not in run.inputs:
            violation = run.violation(name)
            peak = _format_amount(violation.max(), unit)
            text = f"beyond the bound in {_format_step_count(violation)}, by up to {peak}"
            text = text if violation.any() else "never beyond the bound"
            rows[f"{name}, bounded by {bounds}"] = f"{value_range}; {text}"
        elif np.isfinite([low, high]).any():
            # Rounding to float32, and acados' interior-point method, both stop just inside a bound.
            is_saturated = np.isclose(values, run.bounds(name), rtol=1e-6, atol=1e-4 * np.ptp(values)).any(axis=0)
            rows[f"{name}, within {bounds}"] = f"{value_range}; at a limit in {_format_step_count(is_saturated)}"
    return rows


def _describe_extrapolation(run: RunRecord) -> Rows:
    rows = {}
    for name, distance in run.beyond_data.items():
        unit = run.get_signal(name).unit
        low, high = run.setup.training_ranges[name]
        rows[f"{name}, learned from {_format_amount(low)} to {_format_amount(high, unit)}"] = (
            f"outside that in {_format_step_count(distance)}, first at {run.time[distance > 0][0]:g} s, "
            f"by up to {_format_amount(distance.max(), unit)}"
        )
    if run.setup.training_ranges and not rows:
        return {"range of the model's data": "never left"}
    return rows


def _describe_out_of_distribution_steps(run: RunRecord) -> Rows:
    rows = {}
    for status, suffix in ((Status.HANDED_OVER, "its fallback drove"), (Status.UNTRAINED, "with no fallback")):
        has_status = run.status == status
        if has_status.any():
            text = f"in {_format_step_count(has_status)}, first at {run.time[has_status][0]:g} s"
            rows[f"outside the trained range, {suffix}"] = text
    return rows


def _describe_computation(run: RunRecord) -> Rows:
    ticks, unit = scale_ticks(run)
    rows = {"computing per step": f"mean {_format_amount(ticks.mean())}, worst {_format_amount(ticks.max(), unit)}"}
    if run.iterations.any():
        rows["iterations"] = f"mean {_format_amount(run.iterations.mean())}, most {run.iterations.max()}"
    rows["status"] = _format_counts(run.statuses)
    return rows


def _describe_supervisor(run: RunRecord) -> Rows:
    if not run.fault.any() and np.all(run.mode == Mode.ARMED):
        return {}
    return {"mode": _format_counts(run.modes)}


def _describe_real_time(run: RunRecord) -> Rows:
    metrics = compute_real_time_metrics(run)
    rows = {}

    def format_milliseconds(key: str) -> str:
        return _format_amount(1000 * metrics[key], "ms")

    if "pace" in metrics:
        latency = (
            f"mean {format_milliseconds('mean_latency')}, worst {format_milliseconds('worst_latency')}, "
            f"jitter {format_milliseconds('jitter')}"
        )
        rows["latency"] = latency if metrics["late_inputs"] < len(run) else "no input came in time"
        rows["late inputs"] = f"{metrics['late_inputs']:,} of {len(run):,} steps"
        if metrics["frames_unused"]:
            rows["unused sensor frames"] = f"{metrics['frames_unused']:,}, replaced before the board's next step"
        lateness = format_milliseconds("worst_lateness")
        rows["the plant's clock"] = f"{metrics['pace']:.2%} of the wall clock's rate, up to {lateness} late"
    if "reports" in metrics:
        rows["lost"] = f"{metrics['reports_lost']:,} of {metrics['reports'] + metrics['reports_lost']:,} reports"
        if metrics["frames_sent"]:
            rows["lost"] += f", {metrics['frames_lost']:,} of {metrics['frames_sent']:,} sensor frames"
        rows["on the board"] = (
            f"{metrics['overruns']:,} overruns, {metrics['starved_steps']:,} steps with no new frame, "
            f"{metrics['overflows']:,} serial overflows"
        )
    return rows


def _describe_memory(run: RunRecord) -> Rows:
    sizes = {
        "RAM, with the stack": (run.ram_bytes, run.setup.ram_capacity),
        "flash": (run.flash_bytes, run.setup.flash_capacity),
    }
    return {
        label: f"{size:,} of {capacity:,} bytes ({size / capacity:.1%})"
        for label, (size, capacity) in sizes.items()
        if size and capacity
    }
