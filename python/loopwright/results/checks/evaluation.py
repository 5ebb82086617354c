"""Runs every check, and compares each finding with what the scenario expects."""

from loopwright.protocol import Fault
from loopwright.results.checks.constraints import check_constraints
from loopwright.results.checks.context import Context
from loopwright.results.checks.deadlines import check_deadlines
from loopwright.results.checks.faults import check_faults, find_trips
from loopwright.results.checks.outcome import ANY, FAIL, PASS, SKIP, Check, Finding, Result
from loopwright.results.checks.stability import check_stability, has_overflowed
from loopwright.results.checks.tracking import check_tracking
from loopwright.results.record import RunRecord

_CLOSED_LOOP_CHECKS = {"stability": check_stability, "tracking": check_tracking, "constraints": check_constraints}


def evaluate_run(run: RunRecord) -> Result:
    context = Context(run)
    findings = {"completion": _check_completion(run)}
    for name, check in _CLOSED_LOOP_CHECKS.items():
        findings[name] = Finding(SKIP, "a replay is open loop") if run.setup.replayed else check(context)
    findings["deadlines"] = check_deadlines(run)
    findings["faults"] = check_faults(run)
    expectations = _derive_expectations(run, findings) | dict(run.setup.expect)
    return Result(
        {
            name: _compare_with_expectation(run, finding, expectations.get(name, PASS))
            for name, finding in findings.items()
        }
    )


def _check_completion(run: RunRecord) -> Finding:
    if run.stopped:
        return Finding(FAIL, f"Ended early. {run.stopped}")
    return Finding(PASS, f"ran for {len(run) * run.dt:g} s")


def _derive_expectations(run: RunRecord, findings: dict[str, Finding]) -> dict[str, str]:
    """Allow the failures that follow from an injected fault, or from a failure that the scenario expects."""
    expect = run.setup.expect
    trips = find_trips(run)
    allowed = []
    if trips and all(trip.injection_step is not None for trip in trips):
        allowed.append("faults")
    elif trips and expect.get("faults", PASS) != PASS:
        allowed += _CLOSED_LOOP_CHECKS
    late_trips = [trip for trip in trips if trip.fault in (Fault.DEADLINE, Fault.WATCHDOG)]
    if late_trips and expect.get("deadlines", PASS) != PASS and late_trips == trips:
        allowed.append("faults")
    if late_trips and ("faults" in allowed or expect.get("faults", PASS) != PASS):
        allowed.append("deadlines")
    if findings["stability"].outcome == FAIL and expect.get("stability", PASS) != PASS:
        allowed += ["tracking", "constraints"]
        # The solver fails once the state overflows.
        allowed += ["completion"] if has_overflowed(run) else []
        allowed += [] if trips else ["faults"]
    return dict.fromkeys(allowed, ANY)


def _compare_with_expectation(run: RunRecord, finding: Finding, expected: str) -> Check:
    outcome, evidence = finding
    if expected == PASS:
        return Check(outcome, expected, outcome != FAIL, evidence)
    if expected == ANY:
        return Check(outcome, expected, True, evidence)
    if expected == FAIL:
        passed = outcome == FAIL
        description = "a failure"
    else:
        passed = run.first_fault is not None and run.first_fault.cause == expected
        description = f"a trip with the cause {expected!r}"
    return Check(outcome, expected, passed, evidence if passed else f"expected {description}, but got: {evidence}")
