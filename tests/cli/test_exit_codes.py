"""The commands' exit codes follow a run's result, and its mismatches with a baseline."""

from pathlib import Path

import pytest
from commands import run_command

import loopwright as lw

DESIGN_SOURCE = """
import loopwright as lw

plant = lw.Model(states=["y"], inputs=["u"], parameters={{"pole": -5}}, dynamics=lambda v: [v.pole * v.y + 5 * v.u])
pid = lw.PID(plant, dt=0.01, track="y", kp=2, ki=10, bounds={{"u": (-5, 5)}})
design = lw.Design(pid, supervisor=lw.Supervisor(fault_output={{"u": 0}}, envelope={{"y": (-2, {limit})}}))
scenario = lw.Scenario(plant, duration=3, reference={{"y": 1}}, {options})
"""


def write_design(name, options="", limit=2):
    Path(name).write_text(DESIGN_SOURCE.format(options=options, limit=limit))
    return name


def test_trip_sets_the_exit_code_unless_it_is_expected():
    fields, text = run_command("hil", write_design("trips.py"), "--on", "sil", "--set", "y=3", code=1)
    assert fields["result"]["failures"] == ["faults"]
    assert fields["first_fault"]["cause"] == "envelope"
    assert "Result: FAIL (faults)" in text
    assert Path(fields["report"]).exists()
    fields, _ = run_command("sil", write_design("expects.py", 'expect={"faults": "envelope"}'), "--set", "y=3")
    assert fields["result"]["passed"]
    assert fields["result"]["checks"]["faults"]["outcome"] == "fail"


def test_overflow_has_a_result_and_can_be_expected():
    options = 'parameters={"pole": 50}, expect={"stability": "fail", "faults": "any"}'
    fields, _ = run_command("sil", write_design("expects.py", options))
    assert fields["result"]["passed"]
    assert fields["steps"] < 300


@pytest.mark.slow
def test_compare_and_replay_fail_on_a_mismatch_within_the_tolerance():
    source = {}
    exec(DESIGN_SOURCE.format(options="", limit=2), source)
    design = source["design"]
    scenario = source["scenario"]
    lw.simulate(design, scenario, save="baseline.csv")
    lw.simulate(design, scenario.replace(faults=[lw.Inject("link", time=2.99)]), save="tripped.csv")
    lw.simulate(design, scenario.replace(duration=2), save="short.csv")
    fields, _ = run_command("compare", "baseline.csv", "tripped.csv", "short.csv", "--tolerance", 1, code=1)
    assert [run["beyond_tolerance"] for run in fields["runs"][1:]] == [[], []]
    assert [list(run["mismatches"]) for run in fields["runs"][1:]] == [["mode", "fault"], ["length"]]
    assert "200 steps instead of 300" in Path(fields["report"]).read_text()
    fields, _ = run_command("replay", write_design("narrow.py", limit=0.9), "baseline.csv", "--on", "sil", code=1)
    assert list(fields["mismatches"]) == ["mode", "fault"]
