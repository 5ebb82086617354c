"""Laws whose derivative at the operating point misrepresents them, against their slopes by hand."""

import casadi as ca
import numpy as np
import pytest

import loopwright as lw
from loopwright.estimation.linear_controller import linearise_controller

DT = 0.005


def create_law(compute_terms, unit=1.0):
    """`compute_terms(error, speed)` gives the command without its integral, and the integral's rate."""
    cart = lw.Model(
        states=["x", "v"], inputs=["u"], parameters={"load": 0}, dynamics=lambda s: [s.v * unit, s.u - s.v - s.load]
    )

    def step(values, references):
        command, rate = compute_terms((references.x - values.x) / unit, values.v)
        return {"u": command + values.integral, "integral": values.integral + DT * rate}

    return lw.Law(cart, dt=DT, step=step, references=["x"], memory={"integral": 0}, bounds={"u": (-10, 10)})


def apply_dead_zone(value, width):
    return value - ca.fmin(ca.fmax(value, -width), width)


@pytest.mark.parametrize("unit", [1e-5, 1, 1e5])
@pytest.mark.parametrize(
    "proportional_term",
    [
        lambda error: ca.if_else(error > 0, 30 * error, 0) + ca.if_else(error < 0, 20 * error, 0),
        lambda error: ca.sign(error) * ca.fmin(25 * ca.fabs(error), 8),
        lambda error: 25 * error - ca.fmin(ca.fmax(ca.fabs(error) - 1, 0), ca.fmax(error, 0)),
        lambda error: 25 * apply_dead_zone(error, 0.01),
    ],
    ids=["asymmetric", "signed magnitude", "tie at zero", "dead zone"],
)
def test_slope_is_that_of_the_moving_loop(proportional_term, unit):
    law = create_law(lambda error, speed: (proportional_term(error) - 8 * speed, 30 * error), unit)
    linear = linearise_controller(law)
    np.testing.assert_allclose(linear.d[0, :2], [-25 / unit, -8], rtol=1e-6)
    np.testing.assert_allclose(linear.b[0, :2], [-30 * DT / unit, 0], rtol=1e-6)


@pytest.mark.parametrize(
    ("integrand", "expected"),
    [(ca.sign, True), (lambda error: apply_dead_zone(error, 0.01), True), (lambda error: 1, False)],
    ids=["sign", "dead zone", "clock"],
)
def test_integral_without_a_slope_is_recognised(integrand, expected):
    law = create_law(lambda error, speed: (25 * error - 8 * speed, integrand(error)))
    assert linearise_controller(law).has_integrator == expected


@pytest.mark.slow
def test_super_twisting_law_over_a_default_filter_rejects_a_load():
    def compute_terms(error, speed):
        surface = 3 * error - speed
        return 5 * ca.sign(surface) * ca.sqrt(ca.fabs(surface)), 6 * ca.sign(surface)

    law = create_law(compute_terms)
    design = lw.Design(law, lw.EKF(law.model, measured={"x": 1e-3}))
    load = lw.steps({0: 0, 3: 1.5})
    scenario = lw.Scenario(law.model, duration=8, reference={"x": 0.3}, parameters={"load": load}, noise={"x": 1e-3})
    # Without a disturbance state, the filter's bias leaves 20 times the noise.
    assert lw.simulate(design, scenario)["x"][-200:].mean() == pytest.approx(0.3, abs=2e-3)
