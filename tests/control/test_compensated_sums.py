"""Increments below one float32 ulp still add up. The expected values are closed forms, or sums in float64."""

import math

import casadi as ca
import numpy as np
import pytest

import loopwright as lw
from loopwright_hil import open_target

STEP_COUNT = 4000
START = 100.0
ULP = float(np.spacing(np.float32(START)))
# Each rule moves its memory by less than half an ulp in a step, so in plain float32 it would stay at START.
RULES = {
    "sum": lambda m, x, tiny: m + tiny * x,
    "difference": lambda m, x, tiny: m - tiny * x - 0.5 * tiny * x,
    "reversed": lambda m, x, tiny: tiny * x + m,
    "lag": lambda m, x, tiny: m + tiny * (x - m),
    "blend": lambda m, x, tiny: (1 - tiny) * m + tiny * x,
    "constant blend": lambda m, x, tiny: (1 - 2e-8) * m + 2e-8 * x,
    "backward difference": lambda m, x, tiny: (m + tiny * x) / (1 + tiny),
    "pole": lambda m, x, tiny: x / (x + 1e-6) * m + (1 - x / (x + 1e-6)) * x,
    "clamp": lambda m, x, tiny: ca.fmax(ca.fmin(m + tiny * x, 200), 0),
    "clamp reached": lambda m, x, tiny: ca.fmin(m + tiny * x, START + 100 * ULP),
    "condition": lambda m, x, tiny: ca.if_else(x > 30, m + tiny * x, m),
    "masked": lambda m, x, tiny: m + (x > 30) * tiny * x,
    "nested": lambda m, x, tiny: ca.if_else(x > 30, ca.if_else(x > 50, 0, m + tiny * x), m - tiny * x / 4),
    "initialised": lambda m, x, tiny: ca.if_else(x > 0, m, x) + tiny * x,
    "phase": lambda m, x, tiny: ca.fmod(m + tiny * x, 360),
}


def test_every_form_of_sum_matches_float64():
    inputs = [f"{name} output" for name in RULES]
    model = lw.Model(states=["x"], inputs=inputs, nominal={"x": 30}, dynamics=lambda v: [-v.x])

    def step(v, _):
        memory = {name: rule(v[name], v.x, v.tiny) for name, rule in RULES.items()}
        return memory | {f"{name} output": value for name, value in memory.items()}

    law = lw.Law(model, dt=0.001, step=step, gains={"tiny": 2e-8}, memory=dict.fromkeys(RULES, START))
    samples = np.resize([20.0, 40.0], STEP_COUNT)
    with open_target(lw.Design(law)) as target:
        results = [target.step([sample]).inputs for sample in samples]
    settings = [tunable.nominal for tunable in law.settings.tunables]
    memory = ca.DM.ones(len(RULES)) * START
    for sample in samples:
        memory = law.function(sample, [], settings, memory)[len(RULES) :]
    for name, actual, exact in zip(RULES, results[-1], memory.full().ravel(), strict=True):
        assert abs(exact - START) > 90 * ULP, name
        assert actual == pytest.approx(exact, abs=ULP), name


@pytest.mark.slow
def test_reset_and_clamp_stay_exact():
    model = lw.Model(states=["x"], inputs=["u"], dynamics=lambda v: [-v.x])

    def step(v, _):
        total = ca.if_else(v.x < 0, 0, ca.fmin(v.total + v.x, 1000.5))
        return {"u": total, "total": total}

    with open_target(lw.Design(lw.Law(model, dt=0.001, step=step, memory={"total": 0}))) as target:
        totals = [target.step([sample]).inputs[0] for sample in (1000, 2e-5, -1, 0, 1000.5, 2e-5, 2e-5, 2e-5)]
    assert totals == [1000, 1000, 0, 0, 1000.5, 1000.5, 1000.5, 1000.5]


@pytest.mark.parametrize("kind", ["pid", pytest.param("lqr", marks=pytest.mark.slow)])
def test_integral_of_a_tiny_error(kind):
    dt = 1e-4
    model = lw.Model(states=["x"], inputs=["u"], dynamics=lambda v: [v.u - v.x])
    if kind == "pid":
        controller = lw.PID(model, dt=dt, track="x", kp=1, ki=1, bounds={"u": (-500, 500)})
        gain = 1.0
    else:
        controller = lw.LQR(model, dt=dt, weights={"x": 1, "u": 1}, integral={"x": 1})
        gain = controller.gain[0, -1]
    with open_target(lw.Design(controller)) as target:
        for _ in range(STEP_COUNT):
            target.step([-250.0])
        first, *_, last = (target.step([-0.01]).inputs[0] for _ in range(STEP_COUNT + 1))
    assert first == pytest.approx(100 * gain, abs=0.1)
    assert last - first == pytest.approx(gain * 0.01 * dt * STEP_COUNT, abs=2 * ULP)


@pytest.mark.slow
def test_adaptive_weights_leak_at_a_high_rate():
    dt = 1e-4
    leak = 2e-4
    model = lw.Model(states=["x", "v"], inputs=["u"], dynamics=lambda v: [v.v, v.u])
    envelope = {"x": (-1, 1), "v": (-1, 1)}
    law = lw.Adaptive(model, dt=dt, track={"x": "v"}, envelope=envelope, bandwidth=10, gains={"adaptive.leak": leak})
    with open_target(lw.Design(law)) as target:
        # The plant does not move as it is pushed, so the weights grow.
        target.set_reference(0, [0.5, 0, 0])
        for _ in range(STEP_COUNT):
            target.step([0, 0])
        target.set_reference(0, [0, 0, 0])
        target.set_tunable("x.adaptation", 0)
        first, *_, last = (target.step([0, 0]).inputs[0] for _ in range(STEP_COUNT + 1))
    assert abs(first) > 1
    assert math.log(first / last) == pytest.approx(leak * dt * STEP_COUNT, rel=0.02)
