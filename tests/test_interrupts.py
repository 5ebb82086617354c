"""Ctrl-C always stops the work, and a partial result replaces no file."""

import gc
import pickle
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import casadi as ca
import numpy as np
import pytest
from commands import run_command
from PIL import Image

import loopwright as lw
from loopwright.interrupts import interruptible
from loopwright.progress import Progress

MOTOR = lw.plants.dc_motor()


def send_interrupt(*_):
    signal.raise_signal(signal.SIGINT)


def discard_in_except():
    with suppress(KeyboardInterrupt):
        send_interrupt()


def discard_in_finalizer():
    type("Finalized", (), {"__del__": send_interrupt})()


def discard_in_gc_callback():
    def interrupt_once(phase, _):
        if phase == "stop":
            gc.callbacks.remove(interrupt_once)
            send_interrupt()

    gc.callbacks.append(interrupt_once)
    gc.collect(0)


def discard_in_casadi():
    ca.vertcat(type("Convertible", (), {"__DM__": send_interrupt, "__float__": lambda _: 1.0})(), 1)


def discard_repeatedly():
    for _ in range(3):
        try:  # noqa: SIM105
            send_interrupt()
        except KeyboardInterrupt:
            pass


def convert_and_discard():
    with suppress(RuntimeError):
        try:
            send_interrupt()
        except KeyboardInterrupt:
            raise RuntimeError from None


@pytest.mark.parametrize(
    "discard",
    [
        discard_in_except,
        discard_in_finalizer,
        discard_in_gc_callback,
        discard_in_casadi,
        discard_repeatedly,
        convert_and_discard,
    ],
)
def test_discarded_interrupt_is_raised_before_the_next_call_and_cleanup_runs(discard, capsys):
    events = []

    def record_event(name):
        events.append(name)

    def compute_dynamics(v):
        try:
            discard()
            record_event("continued")
        finally:
            record_event("cleaned up")

    with pytest.raises(KeyboardInterrupt):
        lw.Model(states=["x"], inputs=["u"], dynamics=compute_dynamics)
    assert events == ["cleaned up"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert sys.getprofile() is None
    assert not capsys.readouterr().err


@pytest.mark.parametrize("error", [None, RuntimeError(), SystemExit(0)])
def test_retained_interrupt_overrides_any_other_outcome(error):
    retained = []

    @interruptible
    def run_work():
        try:
            send_interrupt()
        except KeyboardInterrupt as interrupt:
            retained.append(interrupt)
        if error:
            raise error

    with pytest.raises(KeyboardInterrupt):
        run_work()
    assert lw.PID(MOTOR, dt=0.01, track="speed", kp=1).dt == 0.01


def test_custom_handler_and_other_threads_are_left_alone():
    received = []
    previous_handler = signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        interruptible(send_interrupt)()
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert received == [signal.SIGINT]
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(interruptible(abs), -2).result() == 2


def test_public_functions_are_interruptible_and_can_be_pickled():
    for name in lw.__all__:
        entry_point = getattr(lw, name)
        if callable(entry_point) and not isinstance(entry_point, type):
            assert entry_point.is_interruptible
            assert pickle.loads(pickle.dumps(entry_point)) is entry_point


@pytest.fixture
def interrupt_training(monkeypatch):
    """Sends SIGINT after the first round of a training."""

    def show_progress(progress, completed_count):
        if progress._title in ("Training", "Q-learning"):
            send_interrupt()

    monkeypatch.setattr(Progress, "show", show_progress)


@pytest.mark.slow
@pytest.mark.usefixtures("interrupt_training")
def test_interrupted_image_training_replaces_no_file(tmp_path):
    rows = ["file,level"]
    for index in range(20):
        Image.fromarray(np.uint8([[10 * index, 0], [0, 200]])).save(tmp_path / f"{index}.png")
        rows.append(f"{index}.png,{index}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    existing_paths = [tmp_path / "net.onnx", tmp_path / "net.interrupted.onnx"]
    for path in existing_paths:
        path.write_text("earlier")
    options = ["--values", "level", "--steps", 40, "-o", existing_paths[0]]
    result, _ = run_command("fit-pictures", tmp_path, tmp_path / "labels.csv", *options, code=130)
    assert [path.read_text() for path in existing_paths] == ["earlier", "earlier"]
    assert result["interrupted"]
    assert result["network"] == str(tmp_path / "net.interrupted-2.onnx")
    assert lw.load_picture_network(result["network"]).shape == (2, 2, 1)


@pytest.mark.slow
@pytest.mark.usefixtures("interrupt_training")
def test_interrupted_training_in_a_design_file_generates_nothing(tmp_path):
    (tmp_path / "design.py").write_text(
        """
import loopwright as lw
motor = lw.plants.dc_motor()
teacher = lw.Design(lw.PID(motor, dt=0.01, track="speed", kp=1, bounds={"voltage": (-9, 9)}))
scenario = lw.Scenario(motor, duration=2, reference={"speed": 1})
try:
    network = lw.imitate(teacher, scenario, layers=[4], epochs=2, shaken_steps=0)
except KeyboardInterrupt as interrupt:
    network = interrupt.result
design = teacher.with_controller(network)
"""
    )
    result, _ = run_command("generate", tmp_path / "design.py", "-o", tmp_path / "library", code=130)
    assert result == {"error": "Interrupted."}
    assert not (tmp_path / "library").exists()
