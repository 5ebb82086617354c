"""Conventions of all public names: invalid arguments raise LoopwrightError, and objects have a short repr."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import loopwright as lw

motor = lw.plants.dc_motor()
recorder = lw.Design(lw.OpenLoop(motor, dt=0.01))


def create_scenario(signal):
    return lw.Scenario(motor, duration=1, reference={"voltage": signal})


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: lw.prbs(1, hold=0.1, seed=-1), "seed must be an integer"),
        (lambda: lw.chirp("2", low=1, high=2, duration=1), "amplitude must be a finite number, got '2'"),
        (lambda: lw.record(recorder, create_scenario(lw.chirp(1, low=1, high=80, duration=1))), "dt at most 0.00625 s"),
        (lambda: lw.record(recorder, create_scenario(lw.multisine(1, low=10, high=60))), "would alias"),
        (lambda: lw.record(recorder, create_scenario(lw.prbs(1, hold=0.005))), "would alias"),
        (lambda: lw.record(recorder, create_scenario(1), save="log.xlsx"), "suffix '.csv'"),
        (lambda: lw.simulate(recorder, create_scenario(1), save="design.py"), "suffix '.csv'"),
        (lambda: lw.simulate(recorder, create_scenario(1)).report("run.pdf"), "suffix '.html'"),
        (lambda: lw.simulate(recorder, create_scenario(1), on="COM3"), "Give it as port="),
        (lambda: lw.Gym("CartPole-v1", dt=0), "dt is the control period"),
        (lambda: lw.GreyBox(motor, 3), "unknown must be a name"),
        (
            lambda: lw.Law(motor, dt=0.01, step=lambda v, _: -v.speed, memory=["last"]),
            "memory must give initial values",
        ),
        (lambda: lw.PID(motor, dt=0.01, track=["speed"], kp=1), 'as track="speed"'),
        (lambda: lw.Model(states=["x"], inputs=["u"], dynamics=lambda v: [max(v.u, 0)]), "symbols: Cannot.*fmax"),
        (lambda: lw.plants.dc_motor(inertia=0), "inertia must be greater than 0"),
        (lambda: lw.plants.quadrotor(inertia=1e-5), "moments about x, y and z"),
        (
            lambda: lw.Campaign(recorder, create_scenario(1)).run(10**6, workers=10**5),
            "workers must be an integer from",
        ),
    ],
)
def test_invalid_argument_raises_loopwright_error(invalid_call, message):
    with pytest.raises(lw.LoopwrightError, match=message):
        invalid_call()


def test_path_of_the_wrong_type_raises_loopwright_error():
    run = lw.simulate(recorder, create_scenario(1))
    readers = lw.load_model, lw.load_network, lw.load_picture_network, lw.load_q_policy, lw.load_tuning, lw.load_design
    writers = run.plot, run.report, run.save, lw.generate(recorder).write
    loops = (lambda path, loop=loop: loop(recorder, create_scenario(1), save=path) for loop in (lw.simulate, lw.record))
    for function in (*readers, *writers, *loops, lw.Run.load, lw.read_picture, partial(lw.replay, recorder)):
        with pytest.raises(lw.LoopwrightError, match=r"or a pathlib\.Path, got int"):
            function(3)


def test_repr_is_one_short_line():
    path = lw.Trajectory.circle()
    for instance in (
        lw.prbs(1, hold=1),
        lw.multisine(1, low=1, high=100),
        lw.gusts(1),
        lw.steps(dict(enumerate(range(1000)))),
        path,
        lw.Gym("CartPole-v1"),
        lw.GreyBox(motor, "load", residual="speed"),
        lw.Layer(np.ones((9, 9)), np.ones(9)),
        lw.Convolution(np.ones((4, 4, 3, 3)), np.ones(4)),
    ):
        text = repr(instance)
        assert len(text) <= 100
        assert "0x" not in text
        assert "\n" not in text
    classes = [member for member in map(partial(getattr, lw), lw.__all__) if isinstance(member, type)]
    assert [member for member in classes if member.__repr__ is object.__repr__] == []


def test_read_log_imports_no_model_dependencies():
    code = "import sys, loopwright as lw; lw.read_log; print({'onnx', 'jax', 'scipy.signal'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
