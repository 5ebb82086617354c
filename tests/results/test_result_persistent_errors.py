"""A persistent error fails a run however late it starts, and a transient does not."""

import math
from dataclasses import replace

import numpy as np
import pytest

import loopwright as lw

INTEGRATOR = lw.Model(states=["y"], inputs=["u"], parameters={"load": 0}, dynamics=lambda v: [v.u + v.load])
DESIGN = lw.Design(lw.PID(INTEGRATOR, dt=0.01, track="y", kp=20, ki=20, bounds={"u": (-5, 5)}))
TIME = np.arange(1000) * 0.01


def simulate_loop(reference=1, load=0, **options):
    scenario = lw.Scenario(INTEGRATOR, duration=10, reference={"y": reference}, parameters={"load": load}, **options)
    return lw.simulate(DESIGN, scenario)


def make_run(reference, output, inputs=0.0, load=0.0, controller="PID"):
    """Return a synthetic run with these series of y's reference, y, u and the load."""
    run = simulate_loop()
    reference, output, inputs, load = (values + np.zeros(len(TIME)) for values in (reference, output, inputs, load))
    return replace(
        run,
        setup=replace(run.setup, controller=controller),
        references={"y": reference},
        signals={"y": output},
        measurements={"y": output},
        inputs={"u": inputs},
        parameters={"load": load},
    )


def make_lag_response(initial, final):
    return final + (initial - final) * np.exp(-5 * TIME)


@pytest.mark.parametrize("start", [7, 8.5, 9.3])
@pytest.mark.parametrize("noise", [{}, {"y": 0.01}], ids=str)
def test_late_overload_fails_with_its_final_error(start, noise):
    run = simulate_loop(load=lw.steps({start: -8}), noise=noise)
    assert "tracking" in run.result.failures
    assert f"y error {1 - run['y'][-1]:.3g} at 10 s" in run.result.checks["tracking"].evidence


def test_evidence_of_a_pass_has_the_final_error():
    run = make_run(1, make_lag_response(0, 1) - 0.3 * (TIME > 9.9))
    assert run.result
    assert run.result.checks["tracking"].evidence == "y error 0.3 at 10 s, 30.0% of the demanded change"


@pytest.mark.parametrize(("deceleration", "failures"), [(2, []), (0, ["tracking"])])
def test_growing_error_under_saturation_passes_if_it_is_about_to_reverse(deceleration, failures):
    elapsed = np.maximum(TIME - 9, 0)
    output = make_lag_response(0, 1) - 3 * elapsed + deceleration * elapsed**2 / 2
    assert make_run(1, output, inputs=5 * (elapsed > 0), load=-1 * (elapsed > 0)).result.failures == failures


@pytest.mark.parametrize("start", [7, 8, 9, 9.9])
def test_late_load_within_the_input_range_passes(start):
    assert simulate_loop(load=lw.steps({start: -4.8}), tunables={"pid.kp": 10, "pid.ki": 30}).result


def test_dead_time_after_a_late_step_passes():
    is_late = TIME > 9
    assert make_run(1 + is_late, make_lag_response(0, 1), inputs=5 * is_late).result


def test_saturation_in_every_cycle_passes_at_any_final_phase():
    for phase in np.linspace(0, math.pi, 8):
        assert simulate_loop(lambda t, phase=phase: 3.6 * math.sin(2 * t + phase)).result


@pytest.mark.parametrize(
    ("reference", "jam_time"),
    [(TIME, 5), (TIME, 8.5), (np.minimum(TIME, 9), 5), (np.floor(TIME), 5), (np.sin(3 * TIME), 2 * math.pi)],
    ids=["ramp", "ramp with a late jam", "ramp and a short hold", "staircase", "sine"],
)
def test_jam_under_a_moving_reference_fails(reference, jam_time):
    output = np.where(jam_time > TIME, reference, np.interp(jam_time, TIME, reference))
    result = make_run(reference, output, inputs=np.clip(1000 * (reference - output), -5, 5)).result
    assert "every input is saturated" in result.checks["tracking"].evidence
    assert "tracking" in result.failures


def test_windup_on_a_ramp_fails():
    output = np.minimum(TIME, 5)
    assert make_run(TIME, output, inputs=0.1 * (TIME - output) ** 2).result.failures == ["tracking"]


@pytest.mark.parametrize(("slope", "failures"), [(4, []), (5.3, []), (6, ["tracking"])])
def test_ramp_above_the_maximum_rate_fails_at_an_error_of_ten_percent(slope, failures):
    assert simulate_loop(lambda t: slope * t).result.failures == failures


@pytest.mark.parametrize(
    ("controller", "error_fraction", "failures"),
    [
        ("LQR", 0.45, []),
        ("LQR", 0.55, ["tracking"]),
        ("LQR", 1.19, ["tracking"]),
        ("PID", 0.7, []),
        ("PID", 0.92, ["tracking"]),
    ],
)
@pytest.mark.parametrize("initial", [0, 0.25])
def test_error_limit_is_a_fraction_of_the_demand_at_an_operating_point(controller, error_fraction, failures, initial):
    reference = initial + 0.08
    output = make_lag_response(initial, reference + 0.08 * error_fraction)
    assert make_run(reference, output, controller=controller).result.failures == failures


def test_offset_from_a_ramp_at_an_operating_point_fails():
    reference = 0.25 + 0.008 * TIME
    assert make_run(reference, reference + make_lag_response(0, 0.08), controller="LQR").result.failures == ["tracking"]


@pytest.mark.parametrize("initial", [0.99, 1])
def test_small_offset_without_a_demand_passes(initial):
    assert make_run(1, make_lag_response(initial, 1.1), controller="LQR").result


@pytest.mark.parametrize("step_time", [4.5, 4.99, 5, 5.01, 6])
def test_two_decaying_transients_are_no_oscillation(step_time):
    def compute_transient(start):
        """The force on a cart that balances a pendulum: backwards, forwards, and then braking."""
        return np.interp(TIME - start, [0, 0.1, 0.3, 0.6, 1, 1.6], [-4, 0, 2, 0, -0.8, 0], left=0)

    reference = 1.0 * (step_time > TIME)
    output = np.interp(TIME, [0, 1.6, step_time, step_time + 1.6], [0, 1, 1, 0])
    assert make_run(reference, output, inputs=compute_transient(0) - compute_transient(step_time)).result


def test_late_load_transient_that_has_decayed_passes():
    transient = np.interp(TIME, [7.6, 8.5, 9, 9.6], [0, 2, 2, 0])
    assert make_run(1, make_lag_response(0, 1) - transient, load=-1.0 * (TIME > 7.6)).result
