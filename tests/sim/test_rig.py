import numpy as np
import pytest
from scipy import linalg

import loopwright as lw
from loopwright.errors import DesignError

DT = 0.1
CART = lw.Model(states={"x": "m"}, inputs={"u": "m/s"}, dynamics=lambda v: [v.u - v.x], name="cart")
DESIGN = lw.Design(lw.PID(CART, dt=DT, track="x", kp=1, ki=1, bounds={"u": (-5, 5)}))


def simulate_cart(plant=CART, duration=4, **options):
    return lw.simulate(DESIGN, lw.Scenario(plant, duration=duration, reference={"x": 1}, **options))


def compute_exact_states(commands, delay, lag, sensor_lag):
    """(actuator, x, sensor) on a grid of 1 ms, by the matrix exponential."""
    system_matrix = np.zeros((4, 4))
    system_matrix[0, [0, 3]] = (-1 / lag, 1 / lag)
    system_matrix[1, :2] = (1, -1)
    system_matrix[2, 1:3] = (1 / sensor_lag, -1 / sensor_lag)
    step = linalg.expm(system_matrix * 1e-3)[:3]
    states = [np.zeros(3)]
    for command in np.r_[np.zeros(round(delay * 1000)), np.repeat(commands, 100)]:
        states.append(step @ np.r_[states[-1], command])
    return np.array(states)


@pytest.mark.parametrize("seed", range(8))
def test_delays_and_lags_match_the_matrix_exponential(seed):
    random = np.random.default_rng(seed)
    delay, sensor_delay = random.integers(0, 250, 2) / 1000 if seed else (0.2, 0.1)
    lag, sensor_lag = random.uniform(0.01, 0.3, 2) * [seed & 1, seed >> 1 & 1]
    run = simulate_cart(delay={"u": delay, "x": sensor_delay}, lag={"u": lag, "x": sensor_lag})
    states = compute_exact_states(run["u"], delay, lag or 1e-9, sensor_lag or 1e-9)
    samples = 100 * np.arange(len(run))
    # The expected values have lags of 1 ns in place of none.
    tolerance = 1e-7
    np.testing.assert_allclose(run["x"], states[samples, 1], atol=tolerance)
    np.testing.assert_allclose(
        run.measurements["x"], states[np.maximum(samples - round(sensor_delay * 1000), 0), 2], atol=tolerance
    )
    np.testing.assert_allclose(run.applied["u"], states[samples + (not lag), 0], atol=1e-6)


def test_delay_of_a_discrete_plant_must_be_a_multiple_of_its_step():
    plant = lw.Model(states={"x": "m"}, inputs={"u": "m/s"}, dt=0.02, dynamics=lambda v: [v.x + 0.02 * v.u])
    run = simulate_cart(plant, delay={"u": 0.04})
    increments = 0.06 * run["u"] + 0.04 * np.r_[0, run["u"][:-1]]
    np.testing.assert_allclose(np.diff(run["x"]), increments[:-1], atol=1e-12)
    with pytest.raises(DesignError, match=r"steps of 0\.02 s"):
        simulate_cart(plant, delay={"u": 0.03})


def test_sensor_applies_bias_then_saturation_then_quantisation():
    run = simulate_cart(bias={"x": 0.1}, saturation={"x": (None, 0.75)}, resolution={"x": 0.25})
    np.testing.assert_array_equal(run.measurements["x"], np.round(np.minimum(run["x"] + 0.1, 0.75) * 4) / 4)
    assert run["x"].max() > 1
    assert not run.applied


def test_slow_and_lost_samples_are_nan_at_a_sensor_and_held_at_an_actuator():
    run = simulate_cart(sample_time={"x": 0.3, "u": 0.2})
    assert np.flatnonzero(np.isfinite(run.measurements["x"])).tolist() == list(range(0, 40, 3))
    np.testing.assert_array_equal(run.applied["u"], np.repeat(run["u"][::2], 2))
    assert np.isnan(simulate_cart(duration=400, dropout={"x": 0.1}).measurements["x"]).mean() == pytest.approx(
        0.1, abs=0.02
    )


def test_faults_occur_at_their_times():
    faults = [lw.Stuck("x", 1, 1.5), lw.Missing("x", 2, 2.01), lw.Spike("x", 2.5, 7), lw.Stuck("u", 3, value=0.5)]
    run = simulate_cart(faults=faults)
    expected = run["x"].copy()
    expected[10:15] = expected[9]
    expected[20] = np.nan
    expected[25] = expected[25] + 7
    np.testing.assert_array_equal(run.measurements["x"], expected)
    np.testing.assert_array_equal(run.applied["u"], np.r_[run["u"][:30], [0.5] * 10])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"delay": {"U": 1}}, "Did you mean 'u'"),
        (lambda: {"lag": {"x": -1}}, "zero or more"),
        (lambda: {"dropout": {"x": 5}}, "probability"),
        (lambda: {"saturation": {"x": (1, 0)}}, r"\(low, high\)"),
        (lambda: {"faults": [lw.Stuck("y", 1)]}, "faults names 'y'"),
        (lambda: {"faults": [lw.Missing("x", 2, 1)]}, "end after it starts"),
        (lambda: {"faults": {"x": 1}}, "must be a list"),
        (lambda: {"tunables": {"u.high": lw.steps({1: 9})}}, "is 9 at 1 s"),
        (lambda: {"tunables": {"u.high": 1, "u.low": 2}}, "is above"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(options, message):
    with pytest.raises(DesignError, match=message):
        simulate_cart(**options())
