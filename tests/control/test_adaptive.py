"""The adaptive law against SciPy's solution of the textbook's equations, and against the manual's bound."""

import casadi as ca
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import loopwright as lw

SLIDER = lw.Model(
    states={"position": "m", "speed": "m/s"},
    inputs={"force": "N"},
    parameters={"mass": 1.0, "spring": 0.0, "load": 0.0},
    dynamics=lambda v: [v.speed, (v.force - v.spring * v.position**3 - v.load) / v.mass],
)
ARGUMENTS = {
    "dt": 0.001,
    "track": {"position": "speed"},
    "envelope": {"position": (-1, 1), "speed": (-2, 2)},
    "bandwidth": 6,
    "gaussians": 16,
    "bounds": {"force": (-20, 20)},
}
DESIGN = lw.Design(lw.Adaptive(SLIDER, **ARGUMENTS))
SLOPE, GAIN, ADAPTATION, LEAK = (
    next(t.nominal for t in DESIGN.tunables if t.name.endswith(name))
    for name in ("slope", "gain", "adaptation", "leak")
)
SINE = {
    "position": lambda t: np.sin(2 * t),
    "speed": lambda t: 2 * np.cos(2 * t),
    "position.acceleration": lambda t: -4 * np.sin(2 * t),
}


def track_sine(duration, **options):
    scenario = lw.Scenario(SLIDER, duration=duration, reference=SINE, initial={"speed": 2}, substeps=1, **options)
    return lw.simulate(DESIGN, scenario)


def test_response_matches_the_continuous_lyapunov_law():
    (rbf,) = DESIGN.controller.learners.values()
    mass = 1.4
    spring = 5.0
    load = 2.0

    def compute_derivatives(time, state):
        position, speed = state[:2]
        weights = state[2:]
        reference = [curve(time) for curve in SINE.values()]
        z = np.clip(np.array([*reference, position, speed]) / [1, 2, 4, 1, 2], -1, 1)
        h = np.exp(-((z - rbf.centres) ** 2).sum(axis=1) / 2 / rbf.width**2)
        h = np.r_[h * np.sqrt(1 - rbf.bias**2) / np.linalg.norm(h), rbf.bias]
        gamma = reference[1] - speed + SLOPE * (reference[0] - position)
        force = reference[2] + SLOPE * (reference[1] - speed) + weights @ h + GAIN * gamma
        return np.r_[speed, (force - spring * position**3 - load) / mass, ADAPTATION * h * gamma - LEAK * weights]

    run = track_sine(6, parameters={"mass": mass, "spring": spring, "load": load})
    exact = solve_ivp(compute_derivatives, (0, 6), np.r_[0, 2, np.zeros(17)], t_eval=run.time, rtol=1e-6, atol=1e-8).y[
        0
    ]
    # Sampling moves the acceleration by dt / 2 times the jerk, 0.004 m/s^2, against a stiffness of 30 / s^2.
    assert np.abs(run["position"] - exact).max() < 4e-4 < np.abs(run.error("position")).max() / 50


@pytest.mark.parametrize("seed", range(3))
def test_error_is_within_the_documented_bound(seed):
    random = np.random.default_rng(seed)
    load = random.uniform(-4, 4)
    amplitude = random.uniform(0.2, 1)
    frequency = random.uniform(1, 9)
    seconds = 10
    run = track_sine(seconds, parameters={"load": lambda t: load + amplitude * np.sin(frequency * t)})
    # The constant unit alone can hold the load, which leaves the sine as delta.
    ideal = load / DESIGN.controller.learners["adaptive.network"].bias
    bound = np.sqrt((amplitude / GAIN) ** 2 + ideal**2 / (ADAPTATION * GAIN) * (LEAK / 2 + 1 / seconds)) / SLOPE
    assert bound / 30 < run.rms_error("position") < bound


def test_the_weights_stop_at_their_limit():
    scenario = lw.Scenario(
        SLIDER, duration=5, parameters={"load": 8}, tunables={"position.weight_limit": 3}, substeps=1
    )
    assert lw.simulate(DESIGN, scenario)["position"][-1] == pytest.approx(-(8 - 3) / (SLOPE * GAIN), rel=0.02)


def test_neither_noise_nor_saturation_winds_the_weights_up():
    scenario = lw.Scenario(
        SLIDER,
        duration=14,
        reference={"position": lw.steps({0: 5, 10: 0})},
        parameters={"spring": 40},
        noise={"position": 0.01, "speed": 0.1},
        substeps=1,
    )
    run = lw.simulate(DESIGN, scenario)
    assert run["force"][1000:10_000].min() == 20
    assert run.rms_error("position", start=13) < 0.02


def test_an_arm_learns_its_weight_and_its_load():
    def compute_dynamics(v):
        coupling = v.tip * ca.cos(v.elbow)
        rates = v["shoulder_rate", "elbow_rate"]
        inertia = ca.blockcat([[1 + 2 * v.tip + 2 * coupling, v.tip + coupling], [v.tip + coupling, v.tip]])
        coriolis = v.tip * ca.sin(v.elbow) * ca.vertcat(-rates[1] * (2 * rates[0] + rates[1]), rates[0] ** 2)
        weight = v.gravity * (v.tip * ca.cos(v.shoulder + v.elbow) + ca.vertcat((1 + v.tip) * ca.cos(v.shoulder), 0))
        return ca.vertcat(rates, ca.solve(inertia, v["upper", "lower"] - coriolis - weight))

    track = {"shoulder": "shoulder_rate", "elbow": "elbow_rate"}
    states = [*track, *track.values()]
    arm = lw.Model(
        states=states, inputs=["upper", "lower"], parameters={"tip": 0.5, "gravity": 0}, dynamics=compute_dynamics
    )
    law = lw.Adaptive(arm, dt=0.004, track=track, envelope=dict.fromkeys(states, (-2, 2)), bandwidth=10)
    reference = dict(zip(("elbow", "elbow_rate", "elbow.acceleration"), SINE.values(), strict=True))
    scenario = lw.Scenario(arm, duration=25, reference=reference, parameters={"tip": 0.8, "gravity": 9.8}, substeps=1)
    frozen = scenario.replace(tunables={f"{joint}.adaptation": 0 for joint in track})
    learning = lw.simulate(lw.Design(law), scenario)
    fixed = lw.simulate(lw.Design(law), frozen)
    for joint in track:
        assert learning.rms_error(joint, start=20) < fixed.rms_error(joint, start=20) / 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"track": {"speed": "position"}}, "not its rate"),
        ({"track": {"positoin": "speed"}}, "no state"),
        ({"track": ["position"]}, "Give track as"),
        ({"envelope": {"position": (-1, 1)}}, "range in which 'speed' will stay"),
        ({"envelope": {"position": (0, None), "speed": (-1, 1)}}, "range in which 'position' will stay"),
        ({"bandwidth": 400}, "up to 300"),
        ({"gaussians": 513}, "512"),
        ({"gains": {"position.kp": 1}}, "lacks"),
        ({"gains": {"position.adaptation": -1}}, "must be from 0"),
    ],
)
def test_invalid_arguments_raise_errors(options, message):
    with pytest.raises(lw.LoopwrightError, match=message):
        lw.Adaptive(SLIDER, **ARGUMENTS | options)


def test_input_that_acts_through_another_state_is_rejected():
    lagging = lw.Model(
        states=["position", "speed", "push"], inputs=["force"], dynamics=lambda v: [v.speed, v.push, v.force]
    )
    with pytest.raises(lw.LoopwrightError, match="second-order model"):
        lw.Adaptive(lagging, **ARGUMENTS)
