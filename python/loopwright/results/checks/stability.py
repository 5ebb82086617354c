"""The stability check: divergence, limit cycles and chatter."""

from collections.abc import Iterator

from loopwright.results.checks.context import Context
from loopwright.results.checks.divergence import find_error_divergence, find_state_divergence
from loopwright.results.checks.oscillation import find_chatter, find_error_oscillation, find_input_oscillation
from loopwright.results.checks.outcome import FAIL, PASS, SKIP, Finding
from loopwright.results.record import DIVERGENCE_MARKER, RunRecord


def has_overflowed(run: RunRecord) -> bool:
    """Whether the simulation stopped because the plant's state was no longer finite in float32."""
    return DIVERGENCE_MARKER in run.stopped


def check_stability(context: Context) -> Finding:
    if has_overflowed(context.run):
        return Finding(FAIL, f"the plant diverged at {len(context.run) * context.run.dt:g} s")
    controlled_intervals = context.split_run()
    constant_intervals = context.split_run(*context.exogenous_series)
    if not controlled_intervals:
        return Finding(SKIP, "too few steps under control")
    holds = context.split_run(*context.run.references.values())
    intervals = {
        (interval.start, interval.stop): interval for interval in constant_intervals + holds + controlled_intervals
    }
    for interval in intervals.values():
        for evidence in _find_instabilities(context, interval, is_unforced=interval in constant_intervals):
            return Finding(FAIL, f"{evidence}, {context.format_interval(interval)}")
    return Finding(PASS, "no divergence, limit cycle or chatter")


def _find_instabilities(context: Context, interval: slice, is_unforced: bool) -> Iterator[str]:
    """`is_unforced` means that no reference, parameter or tunable changes in `interval`."""
    run = context.run
    feedback_inputs = [name for name in run.inputs if name not in run.setup.commanded and not context.is_relay]
    for name in feedback_inputs:
        yield from find_chatter(context, name, interval)
    for signal in context.tracked_signals:
        yield from find_error_oscillation(context, signal, interval)
        yield from find_error_divergence(context, signal, interval, is_unforced)
    # A sliding mode switches all the time, so only its error shows whether it works.
    for name in [] if context.may_switch and context.tracked_signals else feedback_inputs:
        yield from find_input_oscillation(context, name, interval)
    for name in run.signals:
        if name not in run.tracked or is_unforced:
            yield from find_state_divergence(context, name, interval, is_unforced)
