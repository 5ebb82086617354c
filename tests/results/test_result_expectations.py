"""A run's result against the scenario's expectations, and in the summary, the report and the saved file."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest

import loopwright as lw
from loopwright.errors import DesignError
from loopwright.protocol import Fault, Status
from loopwright.results.metrics.difference import find_mismatches
from loopwright.sim.loop.closed_loop import simulate_until_divergence

PLANT = lw.Model(states=["y"], inputs=["u"], parameters={"pole": -5}, dynamics=lambda v: [v.pole * v.y + 5 * v.u])
PID = lw.PID(PLANT, dt=0.01, track="y", kp=2, ki=10, bounds={"u": (-5, 5)})
DESIGN = lw.Design(PID, supervisor=lw.Supervisor(fault_output={"u": 0}, envelope={"y": (-2, 2)}))
SCENARIO = lw.Scenario(PLANT, duration=3, reference={"y": 1})
LEAVES_ENVELOPE = SCENARIO.replace(reference={"y": lw.steps({0: 1, 2: 3})})


def simulate_loop(scenario=SCENARIO, **changes):
    return lw.simulate(DESIGN, scenario.replace(**changes))


@pytest.mark.parametrize(
    ("expected", "failures"),
    [("pass", ["faults"]), ("fail", []), ("any", []), ("envelope", []), ("sensor", ["faults"])],
)
def test_trip_fails_unless_it_is_expected(expected, failures):
    assert simulate_loop(LEAVES_ENVELOPE, expect={"faults": expected}).result.failures == failures


@pytest.mark.parametrize("expect", [{"faults": "fail"}, {"faults": "sensor"}, {"tracking": "fail"}], ids=str)
def test_expected_failure_that_does_not_happen_fails(expect):
    result = simulate_loop(expect=expect).result
    assert result.failures == list(expect)
    assert result.checks[result.failures[0]].evidence.startswith("expected a ")


@pytest.mark.parametrize(
    "fault",
    [lw.Inject(cause, time=2) for cause in ("solver", "deadline", "link", "cpu", "watchdog")]
    + [lw.Missing("y", start=1)],
    ids=str,
)
def test_injected_fault_is_expected_by_default(fault):
    run = simulate_loop(faults=[fault])
    assert run.first_fault
    assert run.result
    assert run.result.checks["faults"].label == "expected"
    assert run.select_steps(50, 300).result
    assert lw.replay(DESIGN, run).result
    assert "faults" in simulate_loop(faults=[fault], expect={"faults": "pass"}).result.failures


def test_injected_hang_accounts_for_the_deadline_before_the_watchdog_in_real_time():
    run = simulate_loop(faults=[lw.Inject("watchdog", time=2)])
    fault = run.fault.copy()
    fault[200:202] = Fault.DEADLINE
    assert replace(run, fault=fault, timing={"busy": np.zeros(len(run))}).result
    assert not replace(run, fault=fault).result


def test_injected_fault_excuses_no_other_trip():
    assert simulate_loop(LEAVES_ENVELOPE, faults=[lw.Inject("deadline", time=2.9)]).result.failures == ["faults"]
    assert simulate_loop(faults=[lw.Missing("y", start=2, end=2.2)]).result.failures == ["faults"]


def test_trip_after_a_cleared_fault_is_evaluated_separately():
    with lw.Bench(DESIGN, LEAVES_ENVELOPE) as bench:
        bench.inject("deadline")
        bench.advance(0.1)
        assert bench.run.result
        bench.clear()
        bench.arm()
        bench.advance()
    assert "faults" in bench.run.result.failures


def test_expected_divergence_excuses_its_consequences():
    scenario = SCENARIO.replace(parameters={"pole": 50})
    assert {"completion", "stability"} <= set(simulate_until_divergence(lw.Design(PID), scenario).result.failures)
    assert simulate_until_divergence(lw.Design(PID), scenario.replace(expect={"stability": "fail"})).result


def test_consecutive_solver_failures_fail_without_a_trip():
    run = simulate_loop()
    for failure_count, failures in ((3, []), (4, ["faults"])):
        status = run.status.copy()
        status[100 : 100 + failure_count] = Status.FAILED
        assert replace(run, status=status).result.failures == failures


@pytest.mark.parametrize(
    ("clock", "max_ticks", "outcome"),
    [
        ("cycles", 1000, "pass"),
        ("cycles", 1001, "fail"),
        ("instructions", 1000, "skip"),
        ("instructions", 1001, "fail"),
    ],
)
def test_longest_step_is_compared_with_the_period(clock, max_ticks, outcome):
    run = simulate_loop()
    ticks = np.r_[np.full(len(run) - 1, 10), max_ticks]
    timed = replace(run, clock=clock, ticks=ticks, setup=replace(run.setup, period_cycles=1000))
    assert timed.result.checks["deadlines"].outcome == outcome


@pytest.mark.parametrize(
    ("clock", "overrun_count", "outcome"), [("cycles", 0, "pass"), ("cycles", 1, "fail"), ("nanoseconds", 1, "skip")]
)
def test_overrun_fails_only_on_a_real_clock(clock, overrun_count, outcome):
    run = simulate_loop()
    timing = {"busy": np.zeros(len(run))}
    timed = replace(run, clock=clock, timing=timing, setup=replace(run.setup, link_counts={"overruns": overrun_count}))
    assert timed.result.checks["deadlines"].outcome == outcome


@pytest.mark.parametrize(
    ("expect", "message"),
    [
        (["faults"], "expect must map check names"),
        ({"traking": "fail"}, "Did you mean 'tracking'"),
        ({"tracking": "sensor"}, "must be one of 'pass', 'fail', 'any', got 'sensor'"),
        ({"faults": True}, "got True"),
    ],
)
def test_invalid_expectation_raises_design_error(expect, message):
    with pytest.raises(DesignError, match=message):
        SCENARIO.replace(expect=expect)


def test_result_comes_first_in_the_summary_and_the_report(tmp_path):
    run = simulate_loop(LEAVES_ENVELOPE)
    assert repr(run).startswith("Result: FAIL (faults)\n")
    page = run.report(tmp_path / "report.html").read_text()
    assert page.index("Result: FAIL (faults)") < page.index("left its envelope") < page.index("Tracking")


def test_saved_run_has_the_same_result(tmp_path):
    run = simulate_loop(LEAVES_ENVELOPE, noise={"y": 0.01}, expect={"faults": "envelope", "deadlines": "fail"})
    assert run.result.failures == ["deadlines"]
    assert lw.Run.load(run.save(tmp_path / "run.csv")).result == run.result


def test_unfinished_file_fails_its_completion_check(tmp_path):
    with lw.Bench(DESIGN, SCENARIO, save=tmp_path / "run.csv") as bench:
        bench.advance(2)
        assert lw.Run.load(tmp_path / "run.csv").result.failures == ["completion"]


def test_format_1_file_has_a_result(tmp_path):
    run = simulate_loop(faults=[lw.Inject("deadline", time=2)])
    rows = list(csv.reader(run.save(tmp_path / "run.csv").read_text().splitlines()))
    metadata = json.loads(rows[1][-1])
    for field in ("expect", "injected_faults", "soft_bounds", "period_cycles", "rotation_nominals"):
        del metadata["setup"][field]
    rows[0][-1] = "loopwright run format 1"
    rows[1][-1] = json.dumps(metadata)
    with (tmp_path / "old.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    loaded = lw.Run.load(tmp_path / "old.csv")
    assert loaded.result == run.result
    assert lw.Run.load(loaded.save(tmp_path / "new.csv")).setup == loaded.setup


def test_mismatches_name_the_length_the_mode_and_the_fault():
    baseline = simulate_loop(faults=[lw.Inject("deadline", time=2)])
    assert find_mismatches(baseline, baseline) == {}
    assert find_mismatches(baseline.select_steps(0, 250), baseline) == {"length": "250 steps instead of 300"}
    assert find_mismatches(simulate_loop(faults=[lw.Inject("link", time=2)]), baseline) == {
        "fault": "LINK instead of DEADLINE at 2 s; differs in 100 steps"
    }
    assert list(find_mismatches(simulate_loop(faults=[lw.Inject("deadline", time=2.01)]), baseline)) == [
        "mode",
        "fault",
    ]
