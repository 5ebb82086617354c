import casadi as ca
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import loopwright as lw
from loopwright.model.ode import IntegrationError, OdeSolver, integrate_trajectory


def create_dynamics(compute_rates, state_count):
    state, inputs, parameters = ca.SX.sym("x", state_count), ca.SX.sym("u"), ca.SX.sym("p", 0)
    return ca.Function("dynamics", [state, inputs, parameters], [ca.vertcat(*compute_rates(*state.nonzeros(), inputs))])


def integrate(compute_rates, initial, inputs, dt=0.1, **options):
    dynamics = create_dynamics(compute_rates, len(initial))
    return integrate_trajectory(dynamics, initial, np.c_[inputs], [], np.full(len(inputs), dt), **options)


@pytest.mark.parametrize("stiffness", [1e4, 1e12])
def test_an_elastic_bounce_keeps_its_energy(stiffness):
    height, speed = integrate(lambda x, v, u: [v, u - stiffness * ca.fmin(x, 0)], [1, 0], [-10] * 30).T
    np.testing.assert_allclose(10 * height + speed**2 / 2 + stiffness * np.minimum(height, 0) ** 2 / 2, 10, rtol=1e-5)
    assert (speed > 0).any()


def test_coulomb_friction_stops_a_mass_exactly():
    states = integrate(lambda x, v, u: [v, u - 3 * ca.sign(v)], [0, 2], [1] * 15 + [-2.9] * 5 + [4])
    np.testing.assert_allclose(states[11:-1, 0], 1, rtol=1e-9)
    assert not states[11:-1, 1].any()
    np.testing.assert_allclose(states[-1], [1.005, 0.1], rtol=1e-9)


def test_three_friction_contacts_of_two_bodies_stick_and_slip():
    def compute_rates(upper, lower, u):
        coupling = ca.sign(upper - lower)
        return [u - 2 * ca.sign(upper) - coupling, coupling - 0.5 * ca.sign(lower)]

    states = integrate(compute_rates, [0, 0], [2.4, 3, 5])
    # At rest; together at (3 - 2.5) / 2; apart at 5 - 3 and 1 - 0.5.
    np.testing.assert_allclose(np.diff(states, axis=0), [[0, 0], [0.025, 0.025], [0.2, 0.05]], atol=1e-9)


def test_an_input_of_zero_turns_a_strict_comparison_off():
    states = integrate(lambda x, u: [ca.if_else(u * x > 0, 1, -0.1)], [1], [1, 0])
    np.testing.assert_allclose(states[:, 0], [1, 1.1, 1.09])


def test_a_modulator_with_many_events_in_an_interval_keeps_its_duty():
    states = integrate(lambda x, clock, u: [ca.fmod(clock, 1e-3) < u, 1], [0, 0], [3e-4])
    assert states[-1, 0] == pytest.approx(0.03, rel=1e-7)


@pytest.mark.parametrize(
    ("compute_rates", "expected"),
    [
        pytest.param(lambda x, v, u: [v, u - ca.sign(x)], 0, id="relay on a position"),
        pytest.param(lambda x, v, u: [50 * (2.5 - ca.floor(x)), 0], 3, id="quantiser"),
    ],
)
def test_chatter_does_not_stall(compute_rates, expected):
    assert integrate(compute_rates, [0, 0], [0.5] * 5)[-1, 0] == pytest.approx(expected, abs=1e-3)


def test_tanks_drain_and_equalise_in_finite_time():
    levels = integrate(lambda level, u: [-2 * ca.sqrt(level)], [0.6], [0] * 10)[:, 0]
    np.testing.assert_allclose(levels, np.maximum(0.6**0.5 - 0.1 * np.arange(11), 0) ** 2, atol=1e-7)

    def compute_rates(left, right, u):
        flow = ca.sign(left - right) * ca.sqrt(ca.fabs(left - right))
        return [-flow, flow]

    np.testing.assert_allclose(integrate(compute_rates, [0.6, 0], [0] * 10)[-1], 0.3, atol=1e-7)


def test_a_narrow_smooth_pulse_is_not_stepped_over():
    states = integrate(lambda x, clock, u: [ca.exp(-(((clock - 0.7364) / 1e-4) ** 2)), 1], [0, 0], [0] * 10)
    assert states[-1, 0] == pytest.approx(1e-4 * np.pi**0.5, rel=1e-6)


def test_the_stiff_van_der_pol_oscillator_matches_the_published_solution():
    # VDPOL of the Test Set for IVP Solvers.
    states = integrate(lambda x, v, u: [v, 1e6 * ((1 - x**2) * v - x)], [2, 0], [0], dt=2)
    np.testing.assert_allclose(states[-1], [1.706167732170483, -0.8928097010247975], rtol=1e-5)


def test_a_network_and_a_lookup_table_can_be_beside_a_switch():
    network = lw.Network([lw.Layer([[1], [2]], [0, 1], "tanh"), lw.Layer([[1, -1], [0.5, 0.2]], [0, 0])])
    table = ca.interpolant("table", "linear", [[-9, 0.3, 0.35, 0.4, 9]], [0, 0, 1, 0, 0])

    def compute_rates(x, u):
        return [u + network(x)[1] + table(x) - 0.1 * ca.sign(x - 0.2)]

    options = {"rtol": 1e-10, "atol": 1e-12, "max_step": 0.01}
    expected = solve_ivp(lambda _, x: [float(compute_rates(x[0], 1)[0])], (0, 0.5), [0], **options).y[0, -1]
    assert integrate(compute_rates, [0], [1] * 5)[-1, 0] == pytest.approx(expected, rel=1e-6)


def test_a_state_that_is_zero_but_for_rounding_does_not_stall():
    def compute_rates(x, noise, integral, u):
        return [ca.cos(3 * x) + 2, 1e6 * ((x + 0.1) ** 2 - x**2 - 0.2 * x - 0.01), noise]

    assert np.abs(integrate(compute_rates, [0, 0, 0], [0] * 10, max_step_count=2000)[-1, 1:]).max() < 1e-8


def test_divergence_ends_the_integration():
    assert not np.isfinite(integrate(lambda x, u: [x**2], [1.03], [0] * 12)[10:]).any()
    with pytest.raises(IntegrationError, match="grow exponentially"):
        integrate(lambda a, b, rate, u: [-rate * b, rate * a, 3 * rate], [1, 0, 1], [0] * 100)
    with pytest.raises(IntegrationError, match="1,000 integration steps"):
        integrate(lambda a, b, u: [-u * b, u * a], [1, 0], [1e6], max_step_count=1000)


def test_a_reset_solver_repeats_its_results():
    solver = OdeSolver(create_dynamics(lambda x, v, u: [v, u - 1e4 * x**3 - ca.sign(v)], 2), [1, 0])
    solver.advance(0.3, [1], [])
    expected = solver.state.copy()
    solver.reset([1, 0])
    solver.advance(0.3, [1], [])
    np.testing.assert_array_equal(solver.state, expected)
