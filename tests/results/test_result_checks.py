"""The closed-loop checks of a run's result, on loops whose behaviour is known from theory."""

import math
from dataclasses import replace
from functools import partial

import casadi as ca
import numpy as np
import pytest

import loopwright as lw
from loopwright.sim.loop.closed_loop import simulate_until_divergence

DT = 0.01


def make_plant(states, dynamics):
    return lw.Model(states=states, inputs=["u"], parameters={"load": 0}, dynamics=dynamics)


LAG = make_plant(["y"], lambda v: [(v.u + v.load - v.y) / 0.2])
INTEGRATOR = make_plant(["y"], lambda v: [v.u + v.load])
UNSTABLE = make_plant(["y"], lambda v: [v.y + v.u])
# 1 / (0.1 s + 1)^3 has a critical gain of 8, and of 7 when sampled at DT.
THREE_LAGS = make_plant(["y", "a", "b"], lambda v: [10 * (v.a - v.y), 10 * (v.b - v.a), 10 * (v.u + v.load - v.b)])
SHAFT = make_plant(["y", "angle"], lambda v: [(v.u - v.y) / 0.2, v.y])
# The zero at s = 1 is an unstable mode that y does not show.
HIDDEN_MODE = make_plant(["y", "z"], lambda v: [(v.u - v.y) / 0.2, v.z + v.y])
PID = lw.Design(lw.PID(LAG, dt=DT, track="y", kp=1, bounds={"u": (-5, 5)}))


def simulate_pid(plant, kp, ki=0, reference=1, duration=10, **options):
    tunables = {"pid.kp": kp, "pid.ki": ki}
    references = {} if reference is None else {"y": reference}
    scenario = lw.Scenario(plant, duration=duration, reference=references, tunables=tunables, substeps=1, **options)
    return simulate_until_divergence(PID, scenario)


def convert_units(run, factor, offset, time_factor):
    """Return the same run with its plant signals and its time in other units."""
    groups = {
        group: {name: factor * values + offset for name, values in getattr(run, group).items()}
        for group in ("signals", "references", "measurements")
    }
    return replace(run, dt=run.dt * time_factor, **groups)


HEALTHY = {
    "PI": partial(simulate_pid, LAG, kp=2, ki=10),
    "P with an offset of 50%": partial(simulate_pid, LAG, kp=1),
    "P that droops from near its reference": partial(simulate_pid, LAG, kp=2, initial={"y": 0.98}),
    "P that droops from its reference": partial(simulate_pid, LAG, kp=2, initial={"y": 1}),
    "P under a load": partial(simulate_pid, LAG, kp=3, reference=None, initial={"y": 0.1}, parameters={"load": 1}),
    "noise": partial(simulate_pid, THREE_LAGS, kp=3, ki=5, noise={"y": 0.1}),
    "noise alone": partial(simulate_pid, THREE_LAGS, kp=5, reference=None, noise={"y": 0.1}),
    "gusts": partial(
        simulate_pid, LAG, kp=2, ki=5, reference=None, initial={"y": 0.01}, parameters={"load": lw.gusts(1)}
    ),
    "a periodic load": partial(simulate_pid, LAG, kp=2, ki=5, parameters={"load": lambda t: math.sin(9 * t)}),
    "a coarse sensor": partial(simulate_pid, THREE_LAGS, kp=2, ki=5, reference=1.03, resolution={"y": 0.1}),
    "a coarse actuator": partial(simulate_pid, LAG, kp=2, ki=10, reference=1.03, resolution={"u": 0.1}),
    "a slow sensor": partial(simulate_pid, LAG, kp=0.5, ki=2, sample_time={"y": 0.02}),
    "ringing that decays": partial(simulate_pid, THREE_LAGS, kp=6),
    "a step just before the end": partial(simulate_pid, THREE_LAGS, kp=2, ki=5, reference=lw.steps({9.9: 1})),
    "a load just before the end": partial(simulate_pid, LAG, kp=1, ki=3, parameters={"load": lw.steps({9.8: -4})}),
    "a run shorter than the rise time": partial(simulate_pid, INTEGRATOR, kp=0.5, duration=0.3),
    "a slew at full input": partial(simulate_pid, INTEGRATOR, kp=5, reference=100),
    "a square wave that saturates": partial(simulate_pid, INTEGRATOR, kp=100, reference=lambda t: 2 * (int(2 * t) % 2)),
    "a sine": partial(simulate_pid, LAG, kp=2, ki=10, reference=lambda t: math.sin(3 * t)),
    "a ramp": partial(simulate_pid, LAG, kp=2, reference=lambda t: t / 5),
    "a chirp": partial(simulate_pid, LAG, kp=2, ki=10, reference=lw.chirp(1, low=0.1, high=5, duration=10)),
    "recovery from windup": partial(simulate_pid, LAG, kp=2, ki=10, reference=lw.steps({0: 8, 5: 2})),
    "a short pulse": partial(simulate_pid, THREE_LAGS, kp=2, ki=5, reference=lw.steps({1: 1, 2.5: 0})),
    "a slow integral": partial(simulate_pid, LAG, kp=1, ki=0.02),
    "a large step just before the end": partial(
        simulate_pid, LAG, kp=2, ki=10, reference=lw.steps({0: 0.1, 3: 1, 9.5: -1})
    ),
    "a free angle": partial(simulate_pid, SHAFT, kp=2, ki=10),
}
FAULTY = {
    "slow divergence": (
        partial(simulate_pid, UNSTABLE, kp=0.95, reference=None, initial={"y": 0.1}),
        "stability",
        "diverged",
    ),
    "fast divergence": (partial(simulate_pid, UNSTABLE, kp=-2), "stability", "diverged"),
    "overflow": (partial(simulate_pid, UNSTABLE, kp=-2, duration=100), "stability", "diverged at"),
    "a hidden mode": (partial(simulate_pid, HIDDEN_MODE, kp=2, ki=10), "stability", "z diverged"),
    "slow oscillatory growth": (
        partial(simulate_pid, THREE_LAGS, kp=7.2, reference=0.01),
        "stability",
        "growing oscillation",
    ),
    "a limit cycle": (partial(simulate_pid, THREE_LAGS, kp=9, reference=2), "stability", "oscillation"),
    "a noisy limit cycle": (
        partial(simulate_pid, THREE_LAGS, kp=9, reference=2, noise={"y": 0.02}),
        "stability",
        "oscillation",
    ),
    "a limit cycle on a ramp": (
        partial(simulate_pid, THREE_LAGS, kp=8, reference=lambda t: t / 9),
        "stability",
        "oscillation",
    ),
    "chatter": (partial(simulate_pid, INTEGRATOR, kp=1000, reference=1.02), "stability", "chattered"),
    "chatter from noise": (partial(simulate_pid, INTEGRATOR, kp=100, noise={"y": 0.1}), "stability", "chattered"),
    "no gain": (partial(simulate_pid, LAG, kp=0), "tracking", "did not respond"),
    "a tiny gain": (partial(simulate_pid, INTEGRATOR, kp=0.005), "tracking", "did not respond"),
    "a pulse that is ignored": (
        partial(simulate_pid, LAG, kp=0, reference=lw.steps({1: 1, 5: 0})),
        "tracking",
        "did not respond",
    ),
    "a sine that is ignored": (partial(simulate_pid, LAG, kp=0.01, reference=math.sin), "tracking", "did not follow"),
    "a short pulse that is ignored": (
        partial(simulate_pid, LAG, kp=0, reference=lw.steps({1: 1, 2.5: 0})),
        "tracking",
        "did not follow",
    ),
    "a step down that is ignored": (
        partial(simulate_pid, LAG, kp=0, reference=lw.steps({5.2: 1, 6.9: 0.3})),
        "tracking",
        "did not respond",
    ),
    "the wrong sign": (partial(simulate_pid, LAG, kp=-2, ki=-5), "tracking", "far from"),
    "a reference beyond the input range": (
        partial(simulate_pid, LAG, kp=2, ki=10, reference=7),
        "tracking",
        "saturated",
    ),
    "windup": (partial(simulate_pid, LAG, kp=0.5, ki=0.5, saturation={"u": (-0.6, 0.6)}), "tracking", "winding up"),
    "a stuck actuator": (
        partial(simulate_pid, LAG, kp=1, ki=2, reference=lw.steps({0: 1, 5: 2}), faults=[lw.Stuck("u", start=4)]),
        "tracking",
        "did not respond",
    ),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_loop_passes_in_any_units(name):
    run = HEALTHY[name]()
    assert run.result
    assert convert_units(run, 1e-6, 0, 1e3).result
    assert convert_units(run, -1e6, 0, 1e-2).result


@pytest.mark.parametrize("name", FAULTY)
def test_faulty_loop_fails_in_any_units(name):
    simulate_case, check, evidence = FAULTY[name]
    run = simulate_case()
    assert check in run.result.failures, run.result
    assert evidence in run.result.checks[check].evidence
    assert convert_units(run, 1e-6, 0, 1e3).result.failures == run.result.failures
    assert convert_units(run, -1e6, 0, 1e-2).result.failures == run.result.failures


@pytest.mark.parametrize("name", ["no gain", "a limit cycle", "slow divergence", "a sine that is ignored"])
def test_failure_survives_an_offset_such_as_kelvin(name):
    simulate_case, check, _ = FAULTY[name]
    assert check in convert_units(simulate_case(), 1, 273.15, 1).result.failures


@pytest.mark.parametrize("gain", [1, 3, 5, 6.5, 7.3, 8, 12, 30])
def test_stability_agrees_with_the_closed_loop_poles(gain):
    from scipy.signal import cont2discrete

    numerator, denominator, _ = cont2discrete(([1000], np.poly([-10, -10, -10])), DT)
    is_stable = np.abs(np.roots(denominator + gain * numerator[0])).max() < 1
    assert simulate_pid(THREE_LAGS, gain, reference=0.1).result.checks["stability"].passed == is_stable


def test_relay_passes_only_while_it_holds_its_reference():
    def compute_step(v, reference):
        error = reference.y - v.y
        is_on = ca.if_else(ca.fabs(error) > 0.1, error > 0, v.is_on)
        return {"u": 2 * is_on, "is_on": is_on}

    relay = lw.Design(
        lw.Law(LAG, dt=DT, step=compute_step, references=["y"], memory={"is_on": 0}, bounds={"u": (0, 2)})
    )
    scenario = lw.Scenario(LAG, duration=5, reference={"y": 1})
    for initial in (0, 0.9, 1):
        assert lw.simulate(relay, scenario.replace(initial={"y": initial})).result
    assert lw.simulate(relay, scenario.replace(reference={"y": 3})).result.failures == ["tracking"]


def test_switching_law_fails_only_if_it_leaves_a_large_cycle():
    mass = make_plant(["y", "rate"], lambda v: [v.rate, v.u])

    def compute_step(v, reference):
        return {"u": -v.drag * v.rate - 0.7 * ca.sign(v.y - reference.y + v.slope * v.rate)}

    gains = {"drag": 0.3, "slope": 1}
    design = lw.Design(lw.Law(mass, dt=DT, step=compute_step, references=["y"], gains=gains, bounds={"u": (-1, 1)}))
    scenario = lw.Scenario(mass, duration=20, reference={"y": 1}, substeps=1)
    assert lw.simulate(design, scenario).result
    assert "stability" in lw.simulate(design, scenario.replace(tunables={"drag": 0, "slope": 0})).result.failures


def test_coupling_into_an_axis_that_barely_moves_passes():
    stage = lw.Model(states={"x": "m", "y": "m"}, inputs=["u"], dynamics=lambda v: [v.u, 0.05 * v.x - v.y])
    design = lw.Design(lw.Law(stage, dt=DT, step=lambda v, r: {"u": 5 * (r.x - v.x)}, references=["x", "y"]))
    for y_reference in (1e-4, lambda t: 1e-4 * math.sin(t)):
        assert lw.simulate(design, lw.Scenario(stage, duration=5, reference={"x": 1, "y": y_reference})).result
    assert not lw.simulate(design, lw.Scenario(stage, duration=5, reference={"x": 1, "y": 0.5})).result


def test_open_loop_excitation_between_the_bounds_passes():
    design = lw.Design(lw.OpenLoop(LAG, dt=DT, bounds={"u": (-1, 1)}))
    for excitation in (lw.prbs(1, hold=0.02), lw.chirp(1, low=0.1, high=10, duration=5), 1):
        for plant in (LAG, INTEGRATOR, THREE_LAGS):
            result = lw.simulate(design, lw.Scenario(plant, duration=5, reference={"u": excitation})).result
            assert result
            assert result.checks["tracking"].outcome == "skip"


def test_pendulum_that_falls_from_noise_alone_fails():
    pendulum = lw.Model(
        states=["y", "rate"], inputs=["u"], angles=["y"], dynamics=lambda v: [v.rate, 10 * ca.sin(v.y) - v.rate + v.u]
    )
    design = lw.Design(lw.PID(pendulum, dt=DT, track="y", kp=1))
    assert "tracking" in lw.simulate(design, lw.Scenario(pendulum, duration=20, noise={"y": 0.01})).result.failures


def make_bounded_design(bound):
    options = {"dt": DT, "horizon": 5, "weights": {"y": 10, "u": 0.01}}
    return lw.Design(lw.MPC(INTEGRATOR, bounds={"u": (-1, 1), "y": bound}, **options))


HARD = make_bounded_design((-1, 1))
AT_BOUND = lw.Scenario(INTEGRATOR, duration=5, reference={"y": 3})


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"noise": {"y": 0.001}},
        {"initial": {"y": 2}},
        {"initial": {"y": 2}, "duration": 0.5},
        {"tunables": {"y.high": lw.steps({3: 0.5})}},
    ],
    ids=str,
)
def test_hard_bound_that_holds_or_is_regained_passes(changes):
    assert lw.simulate(HARD, AT_BOUND.replace(**changes)).result


def test_violation_fails_a_hard_bound_and_not_a_soft_one():
    # The load exceeds the input's bound by 0.5 for 0.4 s, which moves y by 0.2.
    scenario = AT_BOUND.replace(parameters={"load": lw.steps({2: 1.5, 2.4: 0})})
    result = lw.simulate(HARD, scenario).result
    assert result.failures == ["constraints"]
    assert "y violated its hard bound by up to 0.21" in result.checks["constraints"].evidence
    assert lw.simulate(make_bounded_design(lw.Soft(-1, 1)), scenario).result


def test_start_outside_a_bound_excuses_neither_staying_there_nor_a_later_violation():
    outside = AT_BOUND.replace(initial={"y": 2})
    for load in (1, lw.steps({2: 1.5, 2.4: 0})):
        assert "constraints" in lw.simulate(HARD, outside.replace(parameters={"load": load})).result.failures


@pytest.mark.parametrize("step_count", [1, 2, 7, 15, 16, 17, 33])
def test_run_of_any_length_has_a_result(step_count):
    assert lw.simulate(HARD, AT_BOUND.replace(duration=step_count * DT, noise={"y": 0.001})).result
