"""CPU seconds of the commands and functions that do not train, on a typical input and on one ten times as large."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import loopwright as lw
from loopwright.errors import DesignError, suggest_name
from loopwright.examples import EXAMPLES, dc_motor, quadrotor_adaptive
from loopwright.progress import print_status
from loopwright.vision import pads

Jobs = dict[str, Callable[[], Any]]


def run_benchmark(only: list[str]) -> dict[str, Any]:
    metrics: dict[str, dict[str, float]] = {}
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        _record_log("training.csv", 10)
        options: Any = {"structure": "linear", "hidden_states": 0, "progress": False}
        lw.fit("training.csv", inputs="voltage", outputs=["speed", "current"], **options).save("motor.onnx")
        for size, scale in (("usual", 1), ("ten_times", 10)):
            jobs = _list_function_jobs(scale) | _list_command_jobs(scale)
            unknown_names = [name for name in only if name not in jobs]
            if unknown_names and scale == 1:
                raise DesignError(f"There is no job {unknown_names[0]!r}. {suggest_name(unknown_names[0], jobs)}")
            selected_names = [name for name in jobs if not only or name in only]
            for name in selected_names:
                print_status(f"Timing {name}, {size}")
                # A function's first call imports and compiles, which the commands' times include.
                if name.startswith("lw.") and scale == 1:
                    jobs[name]()
                start_seconds = sum(os.times()[:4])
                jobs[name]()
                metrics.setdefault(name, {})[size] = round(sum(os.times()[:4]) - start_seconds, 2)
    return metrics


def _record_log(path: str, seconds: float) -> str:
    motor = lw.plants.dc_motor()
    voltage = lw.prbs(20, hold=0.1, levels=7)
    scenario = lw.Scenario(motor, duration=seconds, reference={"voltage": voltage}, noise={"speed": 0.02})
    lw.record(lw.Design(lw.OpenLoop(motor, dt=0.01)), scenario, save=path)
    return path


def _list_function_jobs(scale: int) -> Jobs:
    log = _record_log(f"log{scale}.csv", 40 * scale)
    model = lw.load_model("motor.onnx")
    scenario = dc_motor.scenario.replace(duration=10 * scale)
    run = lw.simulate(dc_motor.design, scenario, save=f"run{scale}.csv")
    flight = quadrotor_adaptive.design, quadrotor_adaptive.scenario.replace(duration=16 * scale)
    network = lw.load_picture_network(pads.TRAINED)
    images = np.zeros((100 * scale, 32, 32), np.uint8)
    quadrotor = lw.plants.quadrotor()
    pole = lw.plants.cart_pole()
    weights = {"position": 10, "angle": 10, "force": 0.1}

    def create_mpc() -> lw.MPC:
        return lw.MPC(pole, dt=0.02, horizon=40 * scale, weights=weights, bounds={"force": (-20, 20)})

    return {
        "lw.read_log": partial(lw.read_log, log),
        "lw.load_model, score": lambda: lw.load_model("motor.onnx").score(log),
        "lw.assess": partial(lw.assess, model, log),
        "lw.simulate": partial(lw.simulate, dc_motor.design, scenario),
        "lw.simulate, flight": partial(lw.simulate, *flight),
        "lw.Run.save, load": lambda: lw.Run.load(run.save("saved.csv")),
        "lw.Run.plot": partial(run.plot, "run.png"),
        "lw.Run.report": partial(run.report, "run.html"),
        "lw.MPC, generate": lambda: lw.generate(lw.Design(create_mpc())),
        "lw.plan": lambda: lw.plan(create_mpc(), initial={"angle": 0.2}),
        "lw.AdaptiveFlight, generate": lambda: lw.generate(
            lw.Design(lw.AdaptiveFlight(quadrotor, dt=0.004, gaussians=50 * scale))
        ),
        "lw.PictureNetwork": partial(network, images),
    }


def _list_command_jobs(scale: int) -> Jobs:
    """`build` starts with an empty cache, and the commands that run the motor with its firmware built."""
    text = EXAMPLES["dc_motor"].read_text(encoding="utf-8")
    Path("far.py").write_text(text.replace("horizon=20", f"horizon={20 * scale}"), encoding="utf-8")
    Path("long.py").write_text(text.replace("duration=10", f"duration={10 * scale}"), encoding="utf-8")
    lw.build(dc_motor.design)
    lines = ["fit --help", "new", "doctor", "settings dc_motor"] if scale == 1 else []
    lines += [
        "generate far.py",
        "build far.py",
        "sil long.py",
        "hil long.py",
        "live long.py --on sil",
        f"record long.py --on sil -o recorded{scale}.csv",
        f"replay dc_motor run{scale}.csv --on sil",
        f"compare run{scale}.csv run{scale}.csv",
        "profile far.py",
        f"campaign dc_motor_campaign --runs {100 * scale} --workers 1",
        f"assess motor.onnx log{scale}.csv",
    ]
    return {"--help" if "--help" in line else line.split()[0]: partial(_run_command, line) for line in lines}


def _run_command(line: str) -> None:
    cache = {"LOOPWRIGHT_CACHE": "cache"} if line.startswith("build") else {}
    command = [sys.executable, "-m", "loopwright", *line.split()]
    subprocess.run(command, env=os.environ | cache, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
