import json
import subprocess
import sys

import pandas as pd
import pytest

import loopwright as lw
from loopwright.examples import EXAMPLES


@pytest.fixture
def run_command(tmp_path):
    def run_command(*arguments, code=0):
        command = [sys.executable, "-m", "loopwright", "campaign", *map(str, arguments), "--json"]
        process = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        assert process.returncode == code and "Traceback" not in process.stderr, process.stderr
        return json.loads(process.stdout), process.stderr

    return run_command


@pytest.mark.slow
def test_the_worst_run_of_a_campaign_is_replayed_in_another_process(run_command):
    result, _ = run_command("dc_motor_campaign", "--runs", 20, "--workers", 2, "--max-failures", 0, code=1)
    table = pd.read_csv(result["csv"], index_col="run")
    errors = table["late error [rad/s]"]
    assert (result["runs"], result["failed"], result["worst"]) == (20, (errors > 0.1).sum(), errors.idxmax())
    replayed, _ = run_command("dc_motor_campaign", "--replay", result["worst"])
    assert lw.Run.load(replayed["csv"]).rms_error("speed", start=2) == pytest.approx(errors.max(), rel=1e-12)
    assert replayed["drawn"]["load"] == pytest.approx(table["load"][result["worst"]])


@pytest.mark.slow
def test_error_in_a_later_run_keeps_the_earlier_ones(run_command, tmp_path):
    source = EXAMPLES["dc_motor_campaign"].read_text().replace("duration=3", "duration=6 / (2 - case.number)")
    (tmp_path / "design.py").write_text(source)
    result, stderr_text = run_command("design.py", "--workers", 2, code=1)
    assert "design.py, line" in result["error"] and "in run 2 of the campaign" in stderr_text
    assert len(pd.read_csv(tmp_path / "runs/dc_motor-campaign-1/runs.csv")) == 2
