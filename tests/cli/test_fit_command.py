import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import COMMAND, run_command

import loopwright as lw
from loopwright.examples import dc_motor


@pytest.mark.slow
def test_fit_learns_from_a_saved_run():
    for name, seed in (("train.csv", 0), ("test.csv", 1)):
        speeds = np.repeat(np.random.default_rng(seed).uniform(-2, 2, 20), 40)
        lw.simulate(dc_motor.design, lw.Scenario(dc_motor.motor, duration=8, reference={"speed": speeds})).save(name)
    columns = "--inputs", "voltage", "--outputs", "speed, current"
    train_run = lw.Run.load("train.csv")
    table = pd.DataFrame(
        {"time": train_run.time, **{name: train_run[name] for name in ("voltage", "speed", "current")}}
    )
    table.loc[100, "speed"] = np.nan
    table.to_csv("train.csv", index=False)
    command = "fit", "train.csv", *columns, "--test", "test.csv", "--structure", "linear", "-o", "motor.onnx"
    assert "--mend" in run_command(*command, code=1)[0]["error"]
    result, _ = run_command(*command, "--mend")
    # The motor is linear and the log has no noise; the signals span several units.
    assert np.shape(result["test_rmse"]) == (1, 2) and np.max(result["test_rmse"]) < 0.02
    assert result["seconds"] > 0
    plant = lw.load_model("motor.onnx")
    run = lw.simulate(dc_motor.design, lw.Scenario(plant, duration=2, reference={"speed": 1}))
    assert run.rms_error("speed", start=1) < 0.02


def test_full_disk_fails_before_training_and_keeps_the_previous_model():
    Path("m.onnx").write_text("earlier")
    arguments = "fit log.csv --inputs u --outputs y -o m.onnx"
    # The shell sets the limit: Python code between fork and exec can deadlock once JAX has started its threads.
    limited_command = ["sh", "-c", 'ulimit -f 0 && exec "$@"', "sh", *COMMAND, *arguments.split()]
    process = subprocess.run(limited_command, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (1, "Error: m.onnx: File too large.\n")
    assert [path.read_text() for path in Path().iterdir()] == ["earlier"]


def test_error_message_shows_keywords_as_options(tmp_path):
    (tmp_path / "log.csv").write_text("when,u,y\n" + "".join(f"{row},1,2\n" for row in range(9)))
    arguments = ["fit", tmp_path / "log.csv", "--inputs", "u", "--outputs", "y", "-o", tmp_path / "m.onnx"]
    assert re.search(r"with --time, or .* with --dt\.", run_command(*arguments, code=1)[1])
    assert "too little data" in run_command(*arguments, "--time", "when", code=1)[1]
