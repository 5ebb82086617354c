"""The constraint check: the plant must stay within its hard bounds."""

import numpy as np

from loopwright.protocol import Status
from loopwright.results.checks.context import MIN_INTERVAL_STEPS, Context
from loopwright.results.checks.outcome import FAIL, PASS, SKIP, Finding, merge_findings
from loopwright.results.checks.series import find_changes
from loopwright.signals import Array

# A controller holds a bound on its own prediction, which differs from the plant by its integration error and noise.
_TOLERANCE_FRACTION = 0.01
_TOLERANCE_STD_COUNT = 4
# A violation that the controller did not cause must end, or at least shrink to this fraction of its peak.
_RECOVERY_FRACTION = 0.75


def check_constraints(context: Context) -> Finding:
    run = context.run
    names = [name for name in run.setup.bounds if name in run and name not in run.inputs]
    findings = [_check_bound(context, name) for name in names]
    final_statuses = run.status[-context.min_interval_length :]
    is_infeasible = len(run) >= MIN_INTERVAL_STEPS and np.all(final_statuses == Status.INFEASIBLE)
    if is_infeasible and not any(run.violation(name)[-1] for name in names):
        evidence = f"the solver could not satisfy the hard constraints in the last {len(final_statuses):,} steps"
        findings.append(Finding(FAIL, evidence))
    return merge_findings(findings, Finding(SKIP, "no state or output has a bound"))


def _check_bound(context: Context, name: str) -> Finding:
    run = context.run
    violation = np.where(context.is_controlled, run.violation(name), 0)
    if not violation.any():
        return Finding(PASS, f"{name} stayed within its bounds")
    peak = context.format_amount(name, violation.max())
    soft_bounds = run.setup.soft_bounds
    if soft_bounds is None and not np.any(run.status == Status.INFEASIBLE):
        return Finding(SKIP, f"{name} exceeded a bound by {peak}, and format 1 does not record whether it is soft")
    if name in (soft_bounds or ()):
        return Finding(PASS, f"{name} exceeded its soft bound by up to {peak}")
    tolerance = _compute_tolerance(context, name)
    remaining = _remove_recoveries(context, name, violation, tolerance)
    failed_steps = np.flatnonzero(remaining > tolerance)
    if len(failed_steps):
        return Finding(
            FAIL,
            f"{name} violated its hard bound by up to {context.format_amount(name, remaining.max())}, "
            f"in {len(failed_steps):,} steps from {failed_steps[0] * run.dt:g} s",
        )
    if violation.max() > tolerance:
        return Finding(PASS, f"{name} started {peak} outside its bounds, and moved back")
    limit = context.format_amount(name, tolerance)
    return Finding(PASS, f"{name} exceeded its bound by {peak}, within the tolerance of {limit}")


def _compute_tolerance(context: Context, name: str) -> float:
    run = context.run
    values = run.wrap_to_bounds(name)[context.is_controlled]
    low, high = run.setup.bounds[name]
    # Clipping keeps a large violation from widening its own tolerance.
    scale = high - low if np.isfinite(high - low) else np.ptp(np.clip(values[np.isfinite(values)], low, high))
    return float(_TOLERANCE_FRACTION * scale + _TOLERANCE_STD_COUNT * context.get_noise(name))


def _remove_recoveries(context: Context, name: str, violation: Array, tolerance: float) -> Array:
    """Zero each violation that began as the controller took over or as the bound moved, if the signal recovers."""
    run = context.run
    low, high = run.bounds(name)
    values = run.wrap_to_bounds(name)
    is_outside = violation > tolerance
    # A crossing of the allowed range to the opposite side is a new violation.
    side = np.where(is_outside, np.where(values > high, 1, -1), 0)
    edges = np.flatnonzero(np.diff(side, prepend=0, append=0))
    previous_values = np.r_[values[0], values[:-1]]
    bound_moved_past = (find_changes(low) | find_changes(high)) & (
        np.maximum(low - previous_values, previous_values - high) > tolerance
    )
    # Under a bound that moves at every step, the controller has to follow it.
    bound_jumped = bound_moved_past & ~np.r_[False, (find_changes(low) | find_changes(high))[:-1]]
    is_imposed = is_outside & (bound_jumped | ~np.r_[False, context.is_controlled[:-1]])
    remaining = violation.copy()
    for start in np.flatnonzero(is_imposed).tolist():
        stop = edges[np.searchsorted(edges, start, side="right")]
        excursion = violation[start:stop]
        is_recovering = excursion[-1] < _RECOVERY_FRACTION * excursion.max()
        if stop < len(run) or is_recovering or len(excursion) < context.min_interval_length:
            remaining[start:stop] = 0
    return remaining
