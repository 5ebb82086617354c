"""Generation rejects a design whose float32 arithmetic disagrees with float64, and accepts one that only looks so."""

import casadi as ca
import numpy as np
import pytest
from scipy import signal

import loopwright as lw
from loopwright.codegen.ir.graph import C_TEMPLATES
from loopwright.codegen.ir.kernel import Kernel
from loopwright.codegen.ir.networks import NetworkLibrary
from loopwright.codegen.precision.evaluation import evaluate_graph


def create_model(term, nominal=0.0):
    return lw.Model(
        states=["pressure"],
        inputs=["valve"],
        nominal={"pressure": nominal},
        dynamics=lambda v: [v.valve - term(v.pressure)],
    )


def create_mpc(term, nominal=0.0, **bounds):
    bounds = {"valve": (-2, 2)} | bounds
    return lw.MPC(create_model(term, nominal), dt=0.01, horizon=3, weights={"pressure": 1, "valve": 1}, bounds=bounds)


def compute_hill_term(pressure):
    return pressure**8 / (3e4**8 + pressure**8)


def test_overflow_within_the_bounds_is_named():
    lw.generate(lw.Design(create_mpc(compute_hill_term, 1e3, pressure=(0, 5e3))))
    with pytest.raises(
        lw.LoopwrightError, match=r"equation of 'pressure' .* nan at pressure = \d+.*intermediate value"
    ):
        lw.generate(lw.Design(create_mpc(compute_hill_term, 1e3, pressure=(0, 2e5))))


def test_overflow_with_a_finite_result_is_reported_as_an_overflow():
    model = create_model(lambda pressure: pressure)
    law = lw.Law(model, dt=0.01, step=lambda v, _: {"valve": v.pressure / (1 + v.pressure**30) ** (1 / 30)})
    with pytest.raises(lw.LoopwrightError, match=r"'valve' is 0 at .* overflows"):
        lw.generate(lw.Design(law, supervisor=lw.Supervisor(envelope={"pressure": (0, 50)})))


def test_envelope_and_the_fallback_are_checked():
    model = create_model(lambda pressure: pressure, 1e3)
    law = lw.Law(model, dt=0.01, step=lambda v, _: {"valve": compute_hill_term(v.pressure)})
    supervisor = lw.Supervisor(envelope={"pressure": (0, 2e5)}, fallback=law)
    with pytest.raises(lw.LoopwrightError, match="the law's 'valve' is nan"):
        lw.generate(lw.Design(create_mpc(lambda pressure: pressure, 1e3), supervisor=supervisor))


def test_cancellation_in_a_sensor_is_named():
    model = create_model(lambda pressure: pressure, 2).extend(
        outputs={"sag": lambda v: ca.sqrt(1e10 + v.pressure**2) - 1e5}
    )
    controller = lw.LQR(model, dt=0.01, weights={"pressure": 1, "valve": 1})
    lw.generate(lw.Design(controller))
    with pytest.raises(lw.LoopwrightError, match=r"output 'sag' .* cancel"):
        lw.generate(lw.Design(controller, lw.EKF(model, measured={"sag": 1e-6})))


def test_non_finite_derivative_is_named():
    with pytest.raises(lw.LoopwrightError, match="derivative by 'pressure' of the equation of 'pressure'"):
        lw.generate(lw.Design(create_mpc(lambda pressure: ca.atan(pressure**6), 1.0, pressure=(0, 9e7))))


@pytest.mark.parametrize(
    ("term", "nominal", "bounds"),
    [
        pytest.param(lambda p: 1e-14 * ca.exp(p / 0.026), 0.5, (-5, 5), id="diode that is huge in float64 too"),
        pytest.param(lambda p: ca.sign(p - 0.1) + ca.floor(10 * p), 0.1, (0.1, 0.3), id="ties"),
        pytest.param(lambda p: ca.sin(3.1 * p), 0, (-1e7, 1e7), id="limited by the signal's own rounding"),
        pytest.param(lambda p: ca.tanh(1e6 * (p - 293.15)), 293.1, (290, 300), id="steep"),
        pytest.param(lambda p: ca.sqrt(p) + 1 / (p - 2), 1, (-1, 3), id="outside the domain"),
        pytest.param(compute_hill_term, 1, (0, 1e9), id="open bound"),
    ],
)
def test_usable_design_is_accepted(term, nominal, bounds):
    lw.generate(lw.Design(create_mpc(term, nominal, pressure=bounds)))


def test_identity_is_accepted():
    model = lw.Model(
        states=["angle", "residual"],
        inputs=["rate"],
        dynamics=lambda v: [v.rate, ca.sin(3 * v.angle) - 3 * ca.sin(v.angle) + 4 * ca.sin(v.angle) ** 3],
    )
    lw.generate(lw.Design(lw.MPC(model, dt=0.1, horizon=3, weights={"angle": 1, "rate": 1}, bounds={"angle": (-1, 1)})))


def test_companion_form_that_loses_its_poles_is_rejected():
    def generate_mpc(system):
        model = lw.Model.from_system(system)
        lw.generate(lw.Design(lw.MPC(model, horizon=20, weights={"y0": 1, "u0": 0.1})))

    poles = np.exp(-0.001 * np.array([1, 3, 4]))
    system = signal.dlti([np.prod(1 - poles)], np.poly(poles), dt=0.001)
    generate_mpc(system)
    with pytest.raises(lw.LoopwrightError, match=r"moves the poles .* companion form"):
        generate_mpc(system.to_ss())


def test_variance_that_underflows_is_rejected():
    model = lw.Model.from_system(signal.lti([1e25], np.poly([-1e5] * 5)).to_ss())
    controller = lw.LQR(model, dt=5e-6, weights={"y0": 1, "u0": 0.1}, bounds={"u0": (-1, 1)})
    with pytest.raises(lw.LoopwrightError, match=r"estimate of 'x4' .* zero in float32"):
        lw.generate(lw.Design(controller, lw.EKF(model, measured={"y0": 0.001})))


def test_float64_variant_matches_casadi_for_every_operation():
    random = np.random.default_rng(0)
    kernel = Kernel(NetworkLibrary())
    x = kernel.add_argument("x", 16)
    network = lw.Network(
        [
            lw.Layer(random.normal(size=(16, 16)) / 4, random.normal(size=16), kind)
            for kind in ("relu", "tanh", "exp", "linear")
        ]
    )
    arities = {operation: spelling.count("{}") for operation, spelling in C_TEMPLATES.items()}
    terms = [ca.SX.unary(op, x[0] + (op == ca.OP_ACOSH)) for op, arity in arities.items() if arity == 1]
    terms += [ca.SX.binary(op, x[0], x[1]) for op, arity in arities.items() if arity == 2 and op != ca.OP_CONSTPOW]
    function = ca.Function("f", [x], [ca.vertcat(*terms, x[0] ** 0.3 * ca.sin(x[1]), network(network(x)))])
    values = kernel.tape.apply_function(function, x)
    nodes = kernel.lower_expressions([values, ca.densify(ca.vec(kernel.tape.compute_jacobian(values, x)))])
    point = random.integers(8, 56, 16) / 64
    variants = evaluate_graph(nodes, {f"x[{index}]": np.full((3, 1), value) for index, value in enumerate(point)})[:, 0]
    expected = np.r_[function(point).full().ravel(), function.jacobian()(point, 0).full().ravel("F")]
    np.testing.assert_allclose(variants[2], expected, rtol=1e-9, atol=1e-12)
    np.testing.assert_array_equal(variants[0], variants[0].astype(np.float32))
