"""Terms that overflow or have a NaN derivative as written, compiled and compared with SciPy and closed forms."""

import casadi as ca
import numpy as np
import pytest
from compiled import compile_with_jacobian
from scipy import special

import loopwright as lw
from loopwright.expressions.rewriting import rewrite_singular_forms

EXPONENTIALS = {
    "logistic": (lambda x: 3 / (1 + ca.exp(-x)), lambda x: 3 * special.expit(x)),
    "logistic as a ratio": (lambda x: ca.exp(x) / (1 + ca.exp(x)), special.expit),
    "logistic in base 10": (lambda x: 1 / (1 + 10**x), lambda x: special.expit(-np.log(10) * x)),
    "log-logistic": (lambda x: ca.log(1 / (1 + ca.exp(-x))), special.log_expit),
    "logistic density": (lambda x: ca.exp(x) / (1 + ca.exp(x)) ** 2, lambda x: special.expit(x) * special.expit(-x)),
    "softplus": (lambda x: ca.log(1 + ca.exp(x)), lambda x: np.logaddexp(0, x)),
    "softplus by log1p": (lambda x: ca.log1p(ca.exp(-2 * x)), lambda x: np.logaddexp(0, -2 * x)),
    "log-sum-exp": (
        lambda x: ca.log(ca.exp(x) + 2 * ca.exp(-x) + ca.exp(x / 2)),
        lambda x: special.logsumexp([x, -x, x / 2], b=[1, 2, 1]),
    ),
    "tanh": (lambda x: (ca.exp(x) - ca.exp(-x)) / (ca.exp(x) + ca.exp(-x)), np.tanh),
    "log-cosh": (lambda x: ca.log(ca.cosh(x)), lambda x: np.logaddexp(x, -x) - np.log(2)),
    "normalised Gaussians": (
        lambda x: ca.exp(-((x / 30) ** 2)) / (ca.exp(-((x / 30) ** 2)) + ca.exp(-((x / 30 - 1) ** 2))),
        lambda x: special.expit(1 - x / 15),
    ),
    "Gompertz": (lambda x: ca.exp(-2 * ca.exp(-x)), lambda x: np.exp(-2 * np.exp(min(-x, 700)))),
    "clamped exponential": (lambda x: ca.fmin(ca.exp(x), 5), lambda x: np.exp(min(x, np.log(5)))),
    "small lag factor": (lambda x: 1e8 * (1 - ca.exp(-1e-8 * x)), lambda x: -1e8 * np.expm1(-1e-8 * x)),
    "small logarithm": (lambda x: 1e8 * ca.log(1 + 1e-8 * x), lambda x: 1e8 * np.log1p(1e-8 * x)),
    "small logarithm of a difference": (lambda x: 1e8 * ca.log(1 - x / 1e8), lambda x: 1e8 * np.log1p(-x / 1e8)),
    "huge factor": (lambda x: 1e45 * ca.exp(-104 - x / 1e3), lambda x: 1e45 * np.exp(-104 - x / 1e3)),
}
POWERS = {
    "clamped": (lambda x: ca.fmax(x, 0) ** 0.1, lambda x: max(x, 0) ** 0.1),
    "signed": (lambda x: ca.sign(x) * ca.fabs(x) ** 0.7, lambda x: np.sign(x) * abs(x) ** 0.7),
    "clipped": (lambda x: ca.sqrt(ca.fmin(ca.fmax(x, 0), 2)), lambda x: np.sqrt(np.clip(x, 0, 2))),
    "negative part": (lambda x: (-ca.fmin(x, 0)) ** (1 / 3), lambda x: np.cbrt(max(-x, 0))),
    "circle": (lambda x: ca.sqrt(1 - ca.fmin(x**2, 1)), lambda x: np.sqrt(1 - min(x**2, 1))),
    "variable exponent": (lambda x: ca.fmax(x, 0) ** (0.5 + x / 1e4), lambda x: max(x, 0) ** (0.5 + x / 1e4)),
    "hypot": (lambda x: x * ca.hypot(x, 2 * x), lambda x: np.sqrt(5) * x * abs(x)),
    "arcsine": (lambda x: ca.asin(ca.fmin(ca.fmax(x, -1), 1)), lambda x: np.arcsin(np.clip(x, -1, 1))),
    "arccosine": (lambda x: ca.acos(ca.fmin(ca.fmax(x, -1), 1)), lambda x: np.arccos(np.clip(x, -1, 1))),
}
FORMS = EXPONENTIALS | POWERS


def trace_forms():
    symbol = ca.SX.sym("x")
    return rewrite_singular_forms(
        ca.Function("f", [symbol], [ca.vertcat(*(form(symbol) for form, _ in FORMS.values()))])
    )


def test_compiled_values_and_derivatives_match_closed_forms(tmp_path):
    evaluate = compile_with_jacobian(tmp_path, trace_forms())
    for point in (-2000, -120, -12, -0.5, 0, 0.25, 3, 95, 2000):
        for (name, (_, function)), value, derivative in zip(FORMS.items(), *evaluate([point]), strict=True):
            # An exponent near 100 has a rounding error of 4e-6, which is the relative error of its exponential.
            assert value == pytest.approx(function(point), rel=3e-5, abs=1e-20), (name, point)
            is_at_corner = point == 0 and name in POWERS and not name.startswith("arc")
            expected_derivative = 0 if is_at_corner else (function(point + 1e-5) - function(point - 1e-5)) / 2e-5
            assert derivative == pytest.approx(expected_derivative, rel=1e-4, abs=1e-6), (name, point)


def test_second_rewrite_adds_no_operations():
    function = trace_forms()
    assert rewrite_singular_forms(function).n_instructions() <= function.n_instructions()


def test_negative_base_is_not_hidden():
    model = lw.Model(states=["x"], inputs=["u"], dynamics=lambda v: [(ca.fabs(v.x) - 1) ** 0.3 + v.u])
    assert np.isnan(float(model.dynamics(0.5, 0, [])))


def test_cost_on_a_clamped_power_has_a_finite_hessian():
    model = lw.Model(states=["x"], inputs=["u"], dynamics=lambda v: [v.u])
    model = model.extend(outputs={"wear": lambda v: ca.fmax(v.x, 0) ** 1.5})
    state = ca.SX.sym("state")
    hessian = ca.Function("hessian", [state], [ca.hessian(model.observe(state, 0, []), state)[0]])
    assert [float(hessian(point)) for point in (-1, 0, 4)] == pytest.approx([0, 0, 0.375])


@pytest.mark.parametrize("is_folded", [False, True])
def test_constant_feature_does_not_cancel_the_other_inputs(tmp_path, is_folded):
    random = np.random.default_rng(0)
    means = np.array([230.1, 0.0, 0.0])
    weight = random.normal(size=(6, 3)) / [1e-8, 1, 1]
    if is_folded:
        network = lw.Network([lw.Layer(weight, -weight @ means, "tanh")])
    else:
        network = lw.Network([lw.Layer(weight, np.zeros(6), "tanh")], input_offset=means)
    symbols = ca.SX.sym("x", 3)
    value, _ = compile_with_jacobian(tmp_path, ca.Function("f", [symbols], [network(symbols)]))([230.1, 0.4, -0.7])
    # The folded bias of 2e10 has a float64 rounding error of 4e-6.
    np.testing.assert_allclose(value, np.tanh(weight[:, 1:] @ [0.4, -0.7]), atol=2e-5)
