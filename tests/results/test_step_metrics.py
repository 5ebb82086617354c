import math

import numpy as np
import pytest
from scipy import optimize

import loopwright as lw
from loopwright.errors import DesignError

MASS = lw.Model(
    states=["x", "v"], inputs=["force"], parameters={"push": 0.0}, dynamics=lambda v: [v.v, v.force + v.push]
)
SPRING = lw.Design(
    lw.Law(
        MASS,
        dt=1e-3,
        references=["x"],
        gains={"damping": 0.5},
        step=lambda v, setpoint: {"force": 25 * (setpoint.x - v.x) - 10 * v.damping * v.v},
    )
)


def simulate_spring(**options):
    return lw.simulate(SPRING, lw.Scenario(MASS, **{"duration": 4} | options))


@pytest.mark.parametrize("seed", range(5))
def test_metrics_match_the_closed_form_of_a_second_order_system(seed):
    random = np.random.default_rng(seed)
    zeta = random.uniform(0.45, 0.55)
    start, final_value = random.normal(0, 10, 2)
    rate = 5 * math.sqrt(1 - zeta**2)

    def compute_response(t):
        return 1 - np.exp(-5 * zeta * t) * (np.cos(rate * t) + 5 * zeta / rate * np.sin(rate * t))

    reference = lw.steps({0: start, 0.5: final_value})
    run = simulate_spring(initial={"x": start}, reference={"x": reference}, tunables={"damping": zeta})
    rise = [
        optimize.brentq(lambda t, level=level: compute_response(t) - level, 0, math.pi / rate) for level in (0.1, 0.9)
    ]
    dense_times = np.arange(0, 3.5, 1e-5)
    # Sampling every millisecond costs about half a percent of damping.
    assert run.overshoot("x") == pytest.approx(math.exp(-5 * zeta * math.pi / rate), abs=2e-3)
    assert run.rise_time("x") == pytest.approx(rise[1] - rise[0], abs=3e-3)
    assert run.settling_time("x", 0.05) == pytest.approx(
        dense_times[np.abs(compute_response(dense_times) - 1) > 0.05][-1], abs=5e-3
    )


def test_the_worst_step_counts_and_a_later_load_does_not():
    run = simulate_spring(
        duration=9,
        reference={"x": lw.steps({0: 1, 5: -1})},
        parameters={"push": lw.steps({3: 10, 4: 0})},
        tunables={"damping": lw.steps({0: 1, 5: 0.3})},
    )
    assert run.settling_time("x", at=0) == pytest.approx(5.834 / 5, abs=0.01)
    assert run.settling_time("x") == run.settling_time("x", at=5) > 2
    assert run.settling_time("x", at=0, until=4) == math.inf
    assert run.overshoot("x", at=0) == 0
    assert "overshoots 3" in repr(run)


def test_metric_without_a_step_raises_design_error():
    for run, options, message in (
        (simulate_spring(), {}, "takes no step"),
        (simulate_spring(reference={"x": math.sin}), {}, "moves at every sample"),
        (simulate_spring(reference={"x": lw.steps({1: 1})}), {"at": 2}, "steps at 1 s"),
        (simulate_spring(reference={"x": lw.steps({1: 1})}), {"until": 1}, "not after a step"),
        (simulate_spring(reference={"x": 1}), {"band": 2}, "fraction"),
    ):
        with pytest.raises(DesignError, match=message):
            run.settling_time("x", **options)


def test_metrics_that_the_window_cannot_show_are_not_finite():
    run = simulate_spring(duration=0.6, reference={"x": 1})
    assert math.isnan(run.overshoot("x"))
    assert "does not show its overshoot" in repr(run)
    assert run.settling_time("x") == math.inf
    # The signal has hardly left its old reference when that returns.
    pulse = simulate_spring(reference={"x": lw.steps({1: 1, 1.05: 0})})
    assert math.isnan(pulse.rise_time("x", at=1.05))
    assert pulse.rise_time("x") == math.inf
