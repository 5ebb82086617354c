"""Models, their integrators and the built-in plants."""

import math

import casadi as ca
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import loopwright as lw
from benchmarks.problems import PROBLEMS
from loopwright.errors import ModelError
from loopwright.primitives.recovery import recover_network


def create_scalar_model(dynamics, **options):
    return lw.Model(states=["speed"], inputs=["volts"], dynamics=dynamics, **options)


@pytest.mark.parametrize(
    ("plant", "problem"),
    [(name, name) for name in ("dc_motor", "cart_pole", "quadrotor")] + [("flying_robot", "neural_flying_robot")],
)
def test_built_in_plants_match_the_benchmarks(plant, problem):
    model = getattr(lw.plants, plant)()
    expected = PROBLEMS[problem]().plant
    random = np.random.default_rng(0)
    for _ in range(5):
        x = random.normal(size=len(model.states))
        u = random.normal(size=len(model.inputs))
        actual = model.dynamics(x, u, model.operating_point[2]).full()
        np.testing.assert_allclose(actual, expected(x, u).full(), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(("method", "order"), [(lw.Euler, 1), (lw.Midpoint, 2), (lw.RK3, 3), (lw.RK4, 4)])
def test_integrators_have_their_order(method, order):
    model = lw.plants.cart_pole()
    x = np.array([0, 2.0, 0.5, 1])
    rate = lambda _, state: model.dynamics(state, 3, []).full().ravel()  # noqa: E731
    exact = solve_ivp(rate, (0, 0.2), x, rtol=1e-13, atol=1e-13, method="DOP853").y[:, -1]
    coarse, fine = (np.abs(model.step(0.2, method(n))(x, 3, []).full().ravel() - exact).max() for n in (16, 32))
    assert math.log2(coarse / fine) == pytest.approx(order, abs=0.2)


def test_a_linear_step_stays_small_however_many_substeps():
    step = lw.plants.dc_motor().step(0.5, lw.RK4(200))
    exact = expm(0.5 * np.array([[-10, 5], [-0.2, -4]])) @ [1, 2]
    np.testing.assert_allclose(step([1, 2], 0, 0).full().ravel(), exact, rtol=1e-7)
    assert step.n_instructions() < 40


def test_a_discrete_model_advances_by_whole_steps_only():
    model = create_scalar_model(lambda v: {"speed": 0.5 * v.speed + v.volts}, dt=0.1)
    assert float(model.step(0.3)(8, 1, [])) == pytest.approx(2.75)
    with pytest.raises(ModelError, match=r"whole multiple of 0\.1"):
        model.step(0.25)


def test_outputs_parameters_and_odd_names():
    model = lw.Model(
        states={"motor speed": "rad/s"},
        inputs={"int": "V"},
        parameters={"gain": (2.0, "1/V")},
        outputs={"rpm": "1/min"},
        nominal={"motor speed": math.pi},
        dynamics=lambda v: [v.gain * v["int"]],
        observe=lambda v: {"rpm": v["motor speed"] * 30 / math.pi},
    )
    assert model.select(["rpm", "gain"])(2 * math.pi, 0, 5).full().ravel() == pytest.approx([60, 5])
    assert model.signals["rpm"].nominal == pytest.approx(30)
    assert "motor speed [rad/s]" in repr(model)


@pytest.mark.parametrize(
    ("dynamics", "options", "message"),
    [
        (lambda v: {"speed": v.sped}, {}, "Did you mean 'speed'"),
        (lambda v: {"Speed": v.speed}, {}, "Did you mean 'speed'"),
        (lambda v: {}, {}, "nothing for state 'speed'"),
        (lambda v: [1, 2], {}, "returns 2 values"),
        (lambda v: None, {}, "must return"),
        (lambda v: [math.sin(v.speed)], {}, "math module"),
        (lambda v: [1 if v.speed > 0 else 0], {}, "ca.if_else"),
        (lambda v: [ca.SX.sym("mass")], {}, "symbol 'mass'"),
        (lambda v: [0], {"parameters": {"speed": 1}}, "'speed' twice"),
        (lambda v: [0], {"parameters": {"mass": math.nan}}, "finite number"),
        (lambda v: [0], {"nominal": {"sped": 1}}, "nominal names 'sped'"),
        (lambda v: [0], {"outputs": ["y"]}, "both or neither"),
        (lambda v: [0], {"dt": 0}, "positive"),
        (PROBLEMS["dc_motor"]().model, {}, r"sizes \[2, 1\]"),
    ],
)
def test_invalid_arguments_raise_model_error(dynamics, options, message):
    with pytest.raises(ModelError, match=message):
        create_scalar_model(dynamics, **options)


def test_function_without_a_c_form_is_rejected():
    x = ca.MX.sym("x")
    u = ca.MX.sym("u")
    table = ca.interpolant("table", "linear", [[0, 1, 2]], [0, 1, 4])
    with pytest.raises(ModelError, match="static C"):
        lw.Model.from_function(ca.Function("f", [x, u], [table(x) + u]))


def wrap_in_function(net):
    argument = ca.MX.sym("argument", 4)
    inner = ca.Function("inner", [argument], [net(argument)])
    return lambda z: inner(z)


@pytest.mark.parametrize("form", ["columns", "rows", "nested", "twice"])
@pytest.mark.parametrize("equation_type", ["function", "lambda"])
def test_networks_are_recovered_from_matrix_products(form, equation_type):
    random = np.random.default_rng(1)
    w1, w2, w3 = (ca.DM(random.normal(size=shape)) for shape in [(24, 4), (24, 24), (3, 24)])
    b1, b2 = (ca.DM(random.normal(size=24)) for _ in range(2))

    def apply_layers(z):
        return w3 @ ca.fmax(w2 @ ca.tanh(w1 @ z + b1) - b2, 0)

    net = {
        "columns": apply_layers,
        "rows": lambda z: (ca.fmax(ca.tanh(z.T @ w1.T + b1.T) @ w2.T - b2.T, 0) @ w3.T).T,
        "nested": wrap_in_function(apply_layers),
        "twice": lambda z: apply_layers(ca.vertcat(apply_layers(z), 1)),
    }[form]

    def compute_rate(x, u):
        return 2 * net(ca.vertcat(ca.sin(x), u)) - x

    x = ca.MX.sym("x", 3)
    u = ca.MX.sym("u")
    original = ca.Function("f", [x, u], [compute_rate(x, u)])
    dynamics = original if equation_type == "function" else lambda v: compute_rate(v["a", "b", "c"], v.u)
    model = lw.Model(states=["a", "b", "c"], inputs=["u"], dynamics=dynamics)
    assert {recover_network(called).sizes for called in model.dynamics.find_functions(0)} == {(4, 24, 24, 3)}
    assert model.dynamics.n_instructions() < 40
    np.testing.assert_allclose(model.dynamics([1, 2, 3], 4, []).full(), original([1, 2, 3], 4).full(), rtol=1e-12)


def test_invalid_networks_raise_model_error():
    with pytest.raises(ModelError, match="transposed"):
        lw.Network([lw.Layer(np.ones((3, 2)), np.ones(3)), lw.Layer(np.ones((1, 4)), [0])])
    with pytest.raises(ModelError, match="no activation 'Tanh'"):
        lw.Layer([[1]], [0], "Tanh")
    with pytest.raises(ModelError, match="takes 2 inputs"):
        lw.Network([lw.Layer([[1, 2]], [0])])([1, 2, 3])


def test_parameters_become_constants():
    full = lw.plants.quadrotor(imu=True, disturbed=True).with_disturbance("vz")
    inlined = full.with_constants(keep=["payload"])
    assert [signal.name for signal in inlined.parameters] == ["payload", "vz_disturbance"]
    assert inlined.dynamics.n_instructions() < 0.6 * full.dynamics.n_instructions()
    x = np.random.default_rng(0).normal(size=13)
    u = np.arange(4)
    p = [{"payload": 0.01, "vz_disturbance": 2}.get(signal.name, signal.nominal) for signal in full.parameters]
    assert inlined.dynamics(x, u, [0.01, 2]).full() == pytest.approx(full.dynamics(x, u, p).full())
    assert inlined.observe(x, u, [0.01, 2]).full() == pytest.approx(full.observe(x, u, p).full())
    with pytest.raises(lw.LoopwrightError, match="Did you mean 'payload'"):
        full.with_constants(keep=["paylod"])
