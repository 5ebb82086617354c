import pytest

from loopwright import progress
from loopwright.progress import Progress, suppress_progress


@pytest.fixture
def clock(monkeypatch):
    times = [0.0]
    monkeypatch.setattr(progress, "monotonic", lambda: times[-1])
    return times


def test_step_count_is_delayed_and_rate_limited(clock, capsys):
    with Progress("Work", 4) as display:
        for completed_count, time in enumerate([1, 4, 5, 20], 1):
            clock.append(time)
            display.show(completed_count)
    assert capsys.readouterr().err == "Work: step 2 of 4, 4 s left\nWork: step 4 of 4, 0 s left\n"


def test_each_stage_is_shown_and_the_fraction_never_decreases(clock, capsys):
    with Progress("Work") as display:
        for stage, fraction in [("first", 0.2), ("first", 0.5), ("second", 0.3)]:
            display.show_stage(stage, fraction)
    with suppress_progress(), Progress("Suppressed") as display:
        display.show_stage("first", 0.1)
    assert capsys.readouterr().err == "Work  20% first\nWork  50% second\n"
