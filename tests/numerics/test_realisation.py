"""Transfer functions as models: their matrices, rounded to float32, keep the response that the libraries compute."""

import control
import numpy as np
import pytest
from scipy import signal

import loopwright as lw
from loopwright.analysis.operating_point import compute_jacobians

s = control.tf("s")
CART = control.ss(
    [[0, 1, 0, 0], [0, -0.1, -1, 0], [0, 0, 0, 1], [0, 0.2, 20, 0]],
    [[0, 0], [1, 0.3], [0, 0], [-2, 1]],
    [[1e3, 0, 0, 0], [0, 0, 1, 0]],
    0,
)
FREQUENCIES = np.geomspace(0.21, 29, 30)
# Each has its order.
SYSTEMS = {
    "fast-sampled lags": (control.c2d(24 / ((s + 1) * (s + 2) * (s + 3) * (s + 4)), 0.005), 4),
    "fast-sampled double integrator": (control.c2d((s + 2) / (s**2 * (s + 5)), 0.002), 3),
    "repeated resonance": (1 / (s**2 + 0.2 * s + 4) ** 2, 4),
    "unstable": ((s + 2) / (s * (s - 30) * (s + 1)), 3),
    "Pade approximation": (control.tf(*control.pade(1, 10)) / (5 * s + 1), 11),
    "dead time": (control.tf([0.01], [1, -0.99, 0, 0, 0, 0], 0.01), 5),
    "distinct lags": (control.combine_tf([[1 / (s + 1), 2 / (s + 2)], [3 / (s + 3), -1 / (s + 4)]]), 4),
    "shared integrator": (control.combine_tf([[1 / s, 2 / s]]), 1),
    "unstable MIMO": (control.tf(CART), 4),
    "discrete unstable MIMO": (control.tf(control.c2d(CART, 0.01)), 4),
}


def get_matrices(model):
    return [block for f in (model.dynamics, model.observe) for block in compute_jacobians(f, model.operating_point)[:2]]


def compute_rounded_response(model, frequencies):
    a, b, c, d = (matrix.astype(np.float32).astype(float) for matrix in get_matrices(model))
    return control.ss(a, b, c, d, model.dt or 0).frequency_response(frequencies, squeeze=False).complex


@pytest.mark.parametrize("name", SYSTEMS)
def test_the_rounded_response_is_python_controls(name):
    system, order = SYSTEMS[name]
    model = lw.Model.from_system(system)
    assert len(model.states) == order
    expected = system.frequency_response(FREQUENCIES, squeeze=False).complex
    # A discrete pole 1e-3 from 1 moves by 6e-5 of that distance, and python-control's polynomials lose as much.
    np.testing.assert_allclose(compute_rounded_response(model, FREQUENCIES), expected, rtol=1e-3)


def test_zeros_and_poles_are_not_multiplied_out():
    design = signal.ellip(9, 1, 50, 0.002, output="zpk")
    frequencies = np.geomspace(1e-4, 6e-3, 20)
    response = compute_rounded_response(lw.Model.from_system(signal.dlti(*design, dt=1)), frequencies)
    np.testing.assert_allclose(response.ravel(), signal.freqz_zpk(*design, frequencies)[1], rtol=5e-3)


def test_a_discrete_integrator_is_exact():
    model = lw.Model.from_system(SYSTEMS["fast-sampled double integrator"][0])
    assert np.diag(get_matrices(model)[0]).tolist().count(1.0) == 2


def test_the_last_state_of_a_system_without_zeros_is_its_output():
    model = lw.Model.from_system(control.tf([3e20], np.poly([-1e3, -2e4, -1e5])))
    assert get_matrices(model)[2].tolist() == [[0, 0, 1]]


def test_state_space_coordinates_are_kept():
    companion = signal.lti([2], [1, 3, 2]).to_ss()
    for actual, expected in zip(get_matrices(lw.Model.from_system(companion)), "ABCD", strict=True):
        np.testing.assert_array_equal(actual, getattr(companion, expected))


@pytest.mark.parametrize(
    ("system", "message"),
    [
        (control.tf([2], [1]), "static gain"),
        (control.tf([1], [1, np.nan]), "denominator must be real and finite"),
        (signal.lti([], [-1 + 1j, -2], 1), "poles must be conjugate pairs"),
        (signal.lti([-1, -2], [-3], 1), "more zeros than poles"),
    ],
)
def test_invalid_systems_raise_model_error(system, message):
    with pytest.raises(lw.LoopwrightError, match=message):
        lw.Model.from_system(system)


@pytest.mark.parametrize("system", [3 / (s + 2) ** 4, (s + 2) / (s + 2) ** 3, 1 / (s**2 + 9), 1 / (s**2 + 1) ** 2])
def test_repeated_and_undamped_poles_leave_no_rounding_residue(system):
    model = lw.Model.from_system(system, inputs=["u"], outputs=["y"])
    for function in (model.dynamics, model.select(["y"])):
        entries = np.hstack(compute_jacobians(function, model.operating_point))
        assert np.abs(entries[entries != 0]).min() > 1e-3
