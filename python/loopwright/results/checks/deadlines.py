"""The deadline check: every step must end within its period."""

from loopwright.protocol import Fault
from loopwright.results.checks.faults import find_trips
from loopwright.results.checks.outcome import FAIL, PASS, SKIP, Finding
from loopwright.results.metrics.real_time import compute_real_time_metrics
from loopwright.results.record import RunRecord

# A PC's operating system delays some inputs, whatever the firmware does.
_MAX_LATE_INPUT_FRACTION = 0.1


def check_deadlines(run: RunRecord) -> Finding:
    for trip in find_trips(run):
        if trip.fault in (Fault.DEADLINE, Fault.WATCHDOG):
            return Finding(FAIL, f"at {trip.step * run.dt:g} s, {trip.fault.words}")
    return _check_real_time(run) if run.timing else _check_lock_step(run)


def _check_real_time(run: RunRecord) -> Finding:
    metrics = compute_real_time_metrics(run)
    overrun_count = metrics.get("overruns", 0)
    late_count = metrics.get("late_inputs", 0)
    counts = f"{overrun_count:,} overruns and {late_count:,} late inputs in {len(run):,} steps"
    if not overrun_count and not late_count:
        return Finding(PASS, counts)
    if run.clock != "cycles":
        return Finding(SKIP, f"{counts}, which on the host or in an emulator depend on the PC's load")
    is_late = overrun_count > 0 or late_count > _MAX_LATE_INPUT_FRACTION * len(run)
    return Finding(FAIL if is_late else PASS, counts)


def _check_lock_step(run: RunRecord) -> Finding:
    period_cycles = run.setup.period_cycles
    if period_cycles is None:
        return Finding(SKIP, "lock-step has no deadline, except on the design's board")
    max_ticks = int(run.ticks.max())
    evidence = f"the longest step took {max_ticks:,} {run.clock}, and a period has {period_cycles:,} cycles"
    if max_ticks > period_cycles:
        return Finding(FAIL, evidence)
    # An instruction can take several cycles.
    return Finding(PASS, evidence) if run.clock == "cycles" else Finding(SKIP, f"{evidence}; `build` estimates cycles")
