"""The whole workflow on a simulated motor: log, fit, export, generate, build and run in HIL."""

import io
import shlex
import time
from pathlib import Path
from typing import Any

import numpy as np

import loopwright as lw
from loopwright import design_file
from loopwright.acados_install import ensure_acados
from loopwright.boards import DEFAULT_BOARD
from loopwright.cli.output import create_numbered_directory
from loopwright.cli.runs import collect_metrics
from loopwright.errors import ToolError
from loopwright.examples.demo import DESIGN_FILE, MOTOR
from loopwright.files import write_file_atomically
from loopwright.progress import print_status
from loopwright.results.run import compare
from loopwright.sim.plant.base import ModelPlant
from loopwright.toolchain.tools import HOST_COMPILER, install_missing

_LOG_SAMPLE_TIME = 0.01
_LOG_SAMPLE_COUNT = 4000
_SENSOR_NOISE = (0.005, 0.01)


def run_workflow(parent: Path) -> tuple[dict[str, Any], str]:
    start_time = time.monotonic()
    notes: list[str] = []
    boards = _prepare_tools(notes)
    directory = create_numbered_directory(parent, "demo")

    duration = _LOG_SAMPLE_COUNT * _LOG_SAMPLE_TIME
    print_status(f"[1/5] Logging {duration:g} s of a simulated motor with friction to {directory / 'motor.csv'}")
    log = _log_motor(directory / "motor.csv")

    print_status(f"[2/5] Fitting a network, and exporting it to {directory / 'motor.onnx'}")
    model = lw.fit(log, inputs=["voltage"], outputs=["speed", "current"], hidden_states=0, width=8, name="motor")
    model.save(directory / "motor.onnx")

    print_status(f"[3/5] Generating MPC and an EKF from {directory / 'design.py'}")
    file = design_file.load_design_file(write_file_atomically(directory / "design.py", DESIGN_FILE.read_bytes()))
    designs = {backend: file.get_design(backend) for backend in boards}
    for backend, design in designs.items():
        print_status(f"      {backend}: {lw.generate(design).write(directory / 'c_generated' / backend)}")

    print_status("[4/5] Building the firmware")
    for backend, design in designs.items():
        print_status(f"      {backend}: {lw.build(design, boards[backend]).board.title}")

    print_status("[5/5] Running it in HIL, over its serial link")
    runs = [lw.simulate(design, file.get_scenario(), on=boards[backend]) for backend, design in designs.items()]
    for run in runs:
        run.save(directory / f"{run.setup.backend}.csv")
    report = compare(runs, directory / "report.html")

    fields = {
        "target": runs[0].target,
        "steps": len(runs[0]),
        "rms_error": runs[0].rms_error("speed"),
        "report": report,
        "runs": [collect_metrics(run) for run in runs],
        "notes": notes,
        "seconds": time.monotonic() - start_time,
    }
    next_step = f"To continue, edit the design and run: loopwright sil {shlex.quote(str(file.path))}"
    return fields, "\n\n".join([*map(repr, runs), *notes, f"{next_step}\nReport: {report.absolute()}"])


def _prepare_tools(notes: list[str]) -> dict[str, str]:
    """Install the missing tools, and return the board for each back end that can run. Append to `notes`."""
    boards = {"native": DEFAULT_BOARD}
    missing_tools = install_missing()
    for check in missing_tools:
        if check.name == HOST_COMPILER.name:
            raise ToolError(check.advice)
    if missing_tools:
        boards["native"] = "host"
        fallback = "The native back end runs in the host build of the firmware, not on the emulated STM32F405."
        notes.append("\n".join([fallback, *(check.advice for check in missing_tools)]))
    try:
        ensure_acados()
        boards["acados"] = "host"
    except ToolError as error:
        notes.append(f"The acados back end is skipped. {error}")
    for note in notes:
        print_status(note)
    return boards


def _log_motor(path: Path) -> Path:
    """Write a log of the response to random voltage steps of random durations."""
    rng = np.random.default_rng(0)
    plant = ModelPlant(MOTOR)
    motor = plant.start(_LOG_SAMPLE_TIME, {})
    no_load = np.zeros(1)
    levels = 24 * np.clip(rng.normal(0, 0.5, _LOG_SAMPLE_COUNT), -1, 1)
    voltages = np.repeat(levels, rng.integers(3, 40, _LOG_SAMPLE_COUNT))[:_LOG_SAMPLE_COUNT, None]
    rows = []
    for step, voltage in enumerate(voltages):
        rows.append([step * _LOG_SAMPLE_TIME, *voltage, *rng.normal(motor.read(voltage, no_load), _SENSOR_NOISE)])
        motor.advance(voltage, no_load)
    header = ",".join(["time [s]", *(signal.label for signal in (*plant.inputs, *plant.signals))])
    text = io.StringIO()
    np.savetxt(text, rows, fmt="%.4f", delimiter=",", header=header, comments="")
    return write_file_atomically(path, text.getvalue())
