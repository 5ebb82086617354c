import json
import signal
import subprocess
import sys

import pandas as pd
import pytest

from loopwright.errors import DesignError

SOURCE = """
import os, signal
import loopwright as lw

plant = lw.Model(states=["x"], inputs=["u"], parameters={"growth": 0.0}, dynamics=lambda v: [v.u + v.growth * v.x])
design = lw.Design(lw.PID(plant, dt=0.02, track="x", kp=4))

def create_scenario(case):
    if case.number == int(os.environ.get("KILL_AT", -1)):
        os.kill(os.getpid(), signal.SIGKILL)
    return lw.Scenario(plant, duration=6, initial={"x": 1}, parameters={"growth": case.growth}, noise={"x": 1e-3})

campaign = lw.Campaign(design, create_scenario, vary={"growth": [1.0, 2.0, 5.0, 7.0]})
"""


def load_campaign(source=SOURCE):
    namespace = {"__name__": "growth"}
    exec(source, namespace)
    return namespace["campaign"]


def test_runs_fail_exactly_where_the_closed_loop_pole_is_unstable():
    results = load_campaign().run(12, workers=1)
    table = results.table
    assert list(table.failure.str.contains("stability")) == list(table.growth > 4)
    assert 0 < results.failed == (table.growth > 4).sum() < 12


def test_expected_failures_and_replaced_checks_do_not_count():
    expected = load_campaign(SOURCE.replace("duration=6", "expect={'stability': 'any'}, duration=6"))
    rules = "fails=dict.fromkeys(['stability', 'tracking'], lambda _: False), vary="
    assert not expected.run(8, workers=1).failed
    assert not load_campaign(SOURCE.replace("vary=", rules)).run(8, workers=1).failed


@pytest.mark.parametrize("removed_byte_count", [0, 1, 20])
def test_resumed_campaign_equals_an_uninterrupted_one(tmp_path, removed_byte_count):
    path = tmp_path / "checkpoint.jsonl"
    campaign = load_campaign()
    campaign.run(5, workers=1, checkpoint=path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size - removed_byte_count])
    resumed = load_campaign().run(9, workers=1, checkpoint=path)
    expected = campaign.run(9, workers=1)
    assert resumed.table.equals(expected.table) and repr(resumed) == repr(expected)
    assert len(campaign.run(3, workers=1, checkpoint=path)) == 3
    assert [json.loads(line)[0] for line in path.read_text().splitlines()[1:]] == list(range(9))


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("7.0]", "7.0], 'other': (0, 1)", "vary"),
        ("vary=", "seed=1, vary=", "seed"),
        ("v.u + v.growth", "v.u + 2 * v.growth", "run 0"),
        ("1e-3", "1.1e-3", "scenario"),
        ("vary=", "fails={'far': lambda run: run['x'].max() > 2}, vary=", "fails"),
    ],
)
def test_checkpoint_of_another_campaign_is_rejected(tmp_path, old, new, name):
    path = tmp_path / "checkpoint.jsonl"
    load_campaign().run(2, workers=1, checkpoint=path)
    content = path.read_bytes()
    with pytest.raises(DesignError, match=f"{name}.* changed"):
        load_campaign(SOURCE.replace(old, new)).run(4, workers=1, checkpoint=path)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    "definition",
    [
        "class Limits: high = NUMBER\nrule = lambda run: any(x > Limits.high for x in run['x'])",
        "import types\nlimits = types.SimpleNamespace(high=NUMBER)\nrule = lambda run: run['x'][-1] > limits.high",
        "import functools\nrule = functools.partial(lambda run, high: run['x'][-1] > high, high=NUMBER)",
        "import pandas\ntable = pandas.DataFrame({'x': [NUMBER]})\nrule = lambda run: run['x'][-1] > table.x[0]",
    ],
)
def test_changed_limit_is_detected_wherever_it_is_stored(tmp_path, definition):
    source = definition + SOURCE.replace("vary=", "fails={'far': rule}, vary=")
    path = tmp_path / "checkpoint.jsonl"
    for run_count in (1, 2):
        load_campaign(source.replace("NUMBER", "3")).run(run_count, workers=1, checkpoint=path)
    with pytest.raises(DesignError, match="fails changed"):
        load_campaign(source.replace("NUMBER", "4")).run(3, workers=1, checkpoint=path)


def test_run_0_is_simulated_once_and_named_in_its_error(tmp_path, capsys):
    source = SOURCE.replace("    if case.number", "    print(case.number)\n    if case.number")
    load_campaign(source).run(2, workers=1, checkpoint=tmp_path / "a.jsonl")
    assert capsys.readouterr().out.split() == ["0", "1"]
    with pytest.raises(ZeroDivisionError, match="in run 0 of the campaign"):
        load_campaign(SOURCE.replace("duration=6", "duration=6 / case.number")).run(2, checkpoint=tmp_path / "b.jsonl")


def test_another_file_is_left_unchanged(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("time,x\n0,1")
    with pytest.raises(DesignError, match="not a campaign's checkpoint"):
        load_campaign().run(2, workers=1, checkpoint=path)
    assert path.read_text() == "time,x\n0,1"


@pytest.mark.slow
def test_killed_command_resumes(tmp_path, monkeypatch):
    (tmp_path / "growth.py").write_text(SOURCE)
    command = [sys.executable, "-m", "loopwright", "campaign", "growth.py", "--workers", "1"]
    with monkeypatch.context() as patch:
        patch.setenv("KILL_AT", "4")
        assert subprocess.run([*command, "--runs", "7"], cwd=tmp_path).returncode == -signal.SIGKILL
    (output_directory,) = (tmp_path / "runs").iterdir()
    # Simulating run 2 again would kill the command.
    with monkeypatch.context() as patch:
        patch.setenv("KILL_AT", "2")
        source = SOURCE.replace("import loopwright", "# A comment changes nothing.\nimport loopwright")
        (tmp_path / "growth.py").write_text(source)
        subprocess.run([*command, "--resume", output_directory], cwd=tmp_path, check=True)
    expected = load_campaign().run(7, workers=1).table
    actual = pd.read_csv(output_directory / "runs.csv", index_col="run")
    assert list(actual["RMS error of x"]) == pytest.approx(list(expected["RMS error of x"]), rel=1e-12)
