"""Counts that could never finish are rejected before any work starts."""

import pytest
from commands import run_command

import loopwright as lw
from loopwright.vision import pads

MOTOR = lw.plants.dc_motor()
DESIGN = lw.Design(lw.PID(MOTOR, dt=0.01, track="speed", kp=1))
SCENARIO = lw.Scenario(MOTOR, duration=100)


@pytest.mark.parametrize(
    ("start_work", "limit"),
    [
        (lambda: lw.Campaign(DESIGN, SCENARIO).run(10**7 + 1), "10,?000,?000"),
        (lambda: lw.Campaign(DESIGN, SCENARIO).run(10**40), "10,?000,?000"),
        (lambda: lw.imitate(DESIGN, SCENARIO, epochs=10**6), "10,000,000"),
        (lambda: pads.train(10**10), "1,?048,?576"),
    ],
)
def test_error_names_the_limit(start_work, limit):
    with pytest.raises(lw.LoopwrightError, match=limit):
        start_work()


@pytest.mark.parametrize("option", ["runs", "workers"])
def test_command_checks_counts_before_it_loads_the_design_file(tmp_path, option):
    (tmp_path / "design.py").write_text("raise AssertionError")
    result, _ = run_command("campaign", tmp_path / "design.py", f"--{option}", 10**15, code=1)
    assert result["error"].startswith(f"{option} must be")
