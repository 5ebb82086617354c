"""The fault check: supervisor trips and solver failures."""

from typing import NamedTuple

import numpy as np

from loopwright.protocol import Fault, Mode, Status
from loopwright.results.checks.outcome import FAIL, PASS, Finding
from loopwright.results.checks.series import find_longest_streak
from loopwright.results.record import RunRecord

# The supervisor's default `ride_through`.
_MAX_CONSECUTIVE_FAILURES = 3


class Trip(NamedTuple):
    """`fault` is NONE for a trip of the fallback, whose cause the firmware does not latch.

    `injection_step` is the step of the injected fault that accounts for the trip, if one does.
    """

    step: int
    fault: Fault
    injection_step: int | None


def find_trips(run: RunRecord) -> list[Trip]:
    is_latched = (run.fault != 0) & (np.diff(run.fault, prepend=0) != 0)
    stops_fallback = np.r_[False, (run.mode[:-1] == Mode.FALLBACK) & (run.mode[1:] == Mode.SAFE)]
    pending = sorted(run.setup.injected_faults)
    trips = []
    for step in np.flatnonzero(is_latched | stops_fallback).tolist():
        fault = Fault(run.fault[step]) if is_latched[step] else Fault.NONE
        matches = [
            (injection_step, cause)
            for injection_step, cause in pending
            if injection_step <= step and (not fault or cause == fault.name.lower())
        ]
        # A failed sensor stays failed, and so accounts for later trips too.
        if matches and matches[0][1] != "sensor":
            pending.remove(matches[0])
        # In real time, a hung step misses its deadline before the watchdog restarts the firmware.
        if not matches and fault == Fault.DEADLINE and run.timing:
            matches = [injection for injection in pending if injection[0] <= step and injection[1] == "watchdog"]
        trips.append(Trip(step, fault, matches[0][0] if matches else None))
    return trips


def check_faults(run: RunRecord) -> Finding:
    if trips := find_trips(run):
        descriptions = [_describe_trip(run, trip, is_first=not index) for index, trip in enumerate(trips[:3])]
        return Finding(FAIL, "; ".join(descriptions))
    is_unusable = (run.status == Status.FAILED) | (run.status == Status.UNTRAINED)
    streak = find_longest_streak(is_unusable)
    streak_length = streak.stop - streak.start
    if streak_length > _MAX_CONSECUTIVE_FAILURES:
        cause = Status(run.status[streak.start]).words
        return Finding(FAIL, f"{cause} in {streak_length:,} consecutive steps from {streak.start * run.dt:g} s")
    degraded_count = np.count_nonzero(is_unusable | (run.status == Status.BAD_MEASUREMENT))
    remark = f", with a bad measurement or a failed solve in {degraded_count:,} steps" if degraded_count else ""
    return Finding(PASS, f"no trip{remark}")


def _describe_trip(run: RunRecord, trip: Trip, is_first: bool) -> str:
    origin = "" if trip.injection_step is None else ", after an injected fault"
    if is_first and run.first_fault:
        return f"The supervisor tripped {run.first_fault}{origin}"
    cause = trip.fault.words if trip.fault else "a further fault stopped the fallback"
    return f"at {trip.step * run.dt:g} s, {cause}{origin}"
