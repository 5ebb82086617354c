import itertools
import time

import numpy as np
import pytest

import loopwright as lw
from loopwright.errors import LinkError
from loopwright.hil.links import SerialLink

# Slow enough for a busy computer to keep time.
DT = 0.1
CART = lw.Model(states=["x"], inputs=["u"], dynamics=lambda v: [v.u - v.x])
DESIGN = lw.Design(lw.PID(CART, dt=DT, track="x", kp=1, ki=2))
SCENARIO = lw.Scenario(CART, duration=1.5, reference={"x": lw.steps({0.3: 1})})


@pytest.mark.slow
@pytest.mark.parametrize("on", ["host", "stm32f405"])
def test_real_time_follows_the_wall_clock_and_agrees_with_lock_step(on, tmp_path):
    lw.simulate(DESIGN, SCENARIO, on, real_time=True, save=tmp_path / "run.csv")
    run = lw.Run.load(tmp_path / "run.csv")
    metrics = run.real_time
    assert run.timing["wall clock"][-1] == pytest.approx(1.4, rel=0.3)
    assert 0 < metrics["mean_latency"] < DT
    assert metrics["frames_lost"] == 0
    # One input that comes a step late would move x by a tenth.
    missed_step_count = metrics["late_inputs"] + metrics["starved_steps"]
    assert run.difference(lw.simulate(DESIGN, SCENARIO))["x"].worst <= 1e-6 + 0.15 * missed_step_count
    assert "latency [ms]" in run.report(tmp_path / "report.html").read_text()


def test_lost_frames_and_a_stalled_computer_are_counted(monkeypatch):
    post = SerialLink.post_message
    frame_numbers = itertools.count()
    monkeypatch.setattr(
        SerialLink, "post_message", lambda *call: None if next(frame_numbers) in (2, 4) else post(*call)
    )
    with lw.Bench(DESIGN, SCENARIO, "host", real_time=True) as bench:
        bench.advance(0.8)
        time.sleep(4 * DT)
        bench.advance()
    metrics = bench.run.real_time
    assert metrics["frames_lost"] == 2
    assert metrics["starved_steps"] >= 4
    assert metrics["worst_lateness"] > 3 * DT
    assert np.isnan(bench.run.timing["latency"][[2, 4, 8, 9]]).all()
    assert len(bench.run) == 15


def test_real_time_rejects_sil_and_a_low_baud_rate():
    with pytest.raises(LinkError, match="SIL has no clock"):
        lw.simulate(DESIGN, SCENARIO, real_time=True)
    with pytest.raises(LinkError, match="115200 baud at both ends"):
        lw.simulate(DESIGN, SCENARIO, "host", baud=1200, real_time=True)
