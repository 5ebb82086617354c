"""One wrong sample, of any size, upsets no integral, filter or learned weight."""

import math

import casadi as ca
import numpy as np
import pytest

import loopwright as lw

DT = 0.002
BOUNDS = {"torque": (-5, 5)}
SIZES = (0.2, -1.9, 4, -50, 1e4, -1e12, 3e38)
JOINT = lw.Model(
    states={"angle": "rad", "rate": "rad/s"},
    inputs={"torque": "N m"},
    parameters={"weight": 0.0},
    dynamics=lambda v: [v.rate, (v.torque - 0.5 * v.angle - 0.05 * v.rate - v.weight * ca.cos(v.angle)) / 0.03],
)


def measure_deviation(design, faults):
    """The largest error after the faults, under a load that the controller has had to learn."""
    scenario = lw.Scenario(JOINT, duration=3, reference={"angle": 0.3}, parameters={"weight": 2}, faults=faults)
    run = lw.simulate(design, scenario)
    return np.abs(run["angle"][run.time >= 2] - 0.3).max()


def create_adaptive(**options):
    envelope = {"angle": (-1, 1), "rate": (-2, 2)}
    return lw.Design(lw.Adaptive(JOINT, dt=DT, track={"angle": "rate"}, envelope=envelope, bandwidth=15, **options))


@pytest.mark.parametrize("bounds", [BOUNDS, pytest.param(None, marks=pytest.mark.slow)], ids=["bounded", "unbounded"])
def test_outlier_leaves_the_adaptive_weights_intact(bounds):
    design = create_adaptive(bounds=bounds)
    # Without its weights the joint sags by 0.3 rad. One step at full torque moves it by 0.01 rad.
    for signal in ("angle", "rate"):
        for size in SIZES:
            assert measure_deviation(design, [lw.Spike(signal, time=2, size=size)]) < 0.02, (signal, size)
    differenced = [
        lw.Spike("angle", time=2, size=math.tau),
        lw.Spike("rate", time=2, size=math.tau / DT),
        lw.Spike("rate", time=2 + DT, size=-math.tau / DT),
    ]
    assert measure_deviation(design, differenced) < 0.02


def test_adaptive_law_learns_nothing_from_a_wrong_first_sample():
    faults = [lw.Spike("rate", time=0, size=1e4)]
    run = lw.simulate(create_adaptive(bounds=BOUNDS), lw.Scenario(JOINT, duration=1, faults=faults))
    assert np.abs(run["angle"]).max() < 0.02


def test_adaptive_law_follows_a_jump_that_lasts():
    faults = [lw.Spike("angle", time=1 + step * DT, size=0.9) for step in range(1000)]
    run = lw.simulate(create_adaptive(bounds=BOUNDS), lw.Scenario(JOINT, duration=3, faults=faults))
    assert run["angle"][-1] == pytest.approx(-0.9, abs=5e-3)


def test_pid_filter_has_no_tail():
    design = lw.Design(lw.PID(JOINT, dt=DT, track="angle", kp=10, ki=40, kd=0.85, bounds=BOUNDS))
    for size in SIZES:
        assert measure_deviation(design, [lw.Spike("angle", time=2, size=size)]) < 0.02, size


@pytest.mark.slow
def test_lqr_integral_does_not_jump():
    # The gain on `lagging` has the opposite sign to its share of the output, so an outlier there unwinds.
    plant = lw.Model(
        states=["leading", "lagging"],
        inputs=["u"],
        outputs=["y"],
        dynamics=lambda v: [-v.leading + v.u, 5 * (v.u - v.lagging) + 21 * v.leading],
        observe=lambda v: [8 * v.leading - v.lagging],
    )
    lqr = lw.LQR(plant, dt=0.01, weights={"lagging": 1, "u": 1}, integral={"y": 1}, bounds={"u": (-1, 1)})
    assert lqr.gain[0, 1] * lqr.gain[0, 2] > 0
    for signal in ("leading", "lagging"):
        for size in (1e6, -1e6):
            faults = [lw.Spike(signal, time=1, size=size)]
            run = lw.simulate(lw.Design(lqr), lw.Scenario(plant, duration=5, faults=faults))
            assert np.count_nonzero(np.abs(run["u"]) > 0.2) == 1
