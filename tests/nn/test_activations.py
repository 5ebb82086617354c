"""Every activation in NumPy, CasADi, JAX and C, and GELU and SiLU against JAX's own and against ONNX Runtime."""

from pathlib import Path

import casadi as ca
import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from compiled import compile_with_jacobian

import loopwright as lw
from loopwright.errors import ModelError
from loopwright.learn import dense
from loopwright.nn.backends import NUMPY
from loopwright.nn.layers.activations import ACTIVATIONS
from loopwright.onnx_files.network_file import NetworkFormat

EXPORTED = Path(__file__).parents[1] / "onnx_files/exported"
REFERENCES = {
    "linear": lambda x: x,
    "tanh": jax.numpy.tanh,
    "relu": jax.nn.relu,
    "exp": jax.numpy.exp,
    "gelu": lambda x: jax.nn.gelu(x, approximate=False),
    "silu": jax.nn.silu,
}
# A few float32 rounding errors, and lw_tanh's 7e-7, which its derivative doubles.
FLOAT32_TOLERANCES = {"rel": 2e-6, "abs": 2e-6}
CONSTANTS = "one = Constant<value_float=1.0>() half = Constant<value_float=0.5>() s = Constant<value_float=1.4142135>()"


def compute_reference(name, points):
    with jax.enable_x64(True):
        return map(np.asarray, jax.vmap(jax.value_and_grad(REFERENCES[name]))(points))


def run_onnx_runtime(path, point):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: np.float32(point)[None]})[0].ravel()


def save_graph(directory, body):
    header = '<ir_version: 9, opset_import: ["": 20]> g (float[1,3] x) => (float[1,3] y)'
    onnx.save(onnx.parser.parse_model(f"{header} {{{CONSTANTS} {body}}}"), directory / "graph.onnx")
    return directory / "graph.onnx"


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_value_and_derivative_match_jax_in_every_backend(name, tmp_path):
    extremes = [] if name == "exp" else [-1e30, -100, 100, 1e30]
    points = np.float32(np.r_[np.linspace(-9, 9, 400), extremes]).astype(float)
    values, derivatives = compute_reference(name, points)
    assert ACTIVATIONS[name].evaluate(NUMPY, points) == pytest.approx(values)
    assert ACTIVATIONS[name].compute_derivative(points) == pytest.approx(derivatives)
    in_training = jax.vmap(jax.value_and_grad(lambda x: dense.apply_activation(name, x)))(points)
    assert np.array(in_training) == pytest.approx(np.array([values, derivatives]), **FLOAT32_TOLERANCES)
    x = ca.SX.sym("x")
    function = ca.Function("f", [x], [lw.Network([lw.Layer([[1.0]], [0], name)])(x)])
    assert function(points[None]).full().ravel() == pytest.approx(values)
    evaluate_in_c = compile_with_jacobian(tmp_path, function)
    actual = np.array([np.concatenate(evaluate_in_c([point])) for point in points])
    assert actual == pytest.approx(np.column_stack([values, derivatives]), **FLOAT32_TOLERANCES)


def test_jacobian_through_mixed_hidden_layers_matches_casadi(tmp_path):
    random = np.random.default_rng(0)
    names = ["gelu", "relu", "silu", "linear", "tanh", "gelu"]
    network = lw.Network([lw.Layer(random.normal(size=(3, 3)), random.normal(size=3), name) for name in names])
    x = ca.SX.sym("x", 3)
    function = ca.Function("f", [x], [network(x)])
    point = random.normal(size=3)
    _, jacobian = compile_with_jacobian(tmp_path, function)(point)
    assert np.abs(jacobian).max() > 1e-3
    assert jacobian == pytest.approx(function.jacobian()(point, 0).full().ravel("F"), rel=1e-4, abs=1e-6)


@pytest.mark.parametrize(("file_name", "name"), [("torch_script_gelu", "gelu"), ("torch_dynamo_silu", "silu")])
def test_pytorch_export_is_imported_as_the_activation_and_exported_again(file_name, name, tmp_path):
    network = lw.load_network(EXPORTED / f"{file_name}.onnx")
    assert [layer.activation for layer in network.layers] == [name, "linear"]
    saved_path = NetworkFormat("test", 1).save_network(tmp_path / "saved.onnx", network, {})
    assert lw.load_network(saved_path).sizes == network.sizes
    point = np.linspace(-2, 3, network.sizes[0])
    for path in (EXPORTED / f"{file_name}.onnx", saved_path):
        assert network(point).full().ravel() == pytest.approx(run_onnx_runtime(path, point), **FLOAT32_TOLERANCES)


@pytest.mark.parametrize(
    "body",
    [
        "d = Div(x, s) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)",
        "d = Div(x, s) e = Erf(d) a = Add(e, one) m = Mul(half, a) y = Mul(x, m)",
        "z = Add(x, one) m = Mul(half, z) d = Div(z, s) e = Erf(d) a = Add(one, e) y = Mul(m, a)",
    ],
)
def test_expanded_gelu_is_recognised_in_any_order(body, tmp_path):
    path = save_graph(tmp_path, body)
    network = lw.load_network(path)
    assert network.layers[0].activation == "gelu"
    point = [-1.5, 0.2, 2.0]
    assert network(point).full().ravel() == pytest.approx(run_onnx_runtime(path, point), **FLOAT32_TOLERANCES)


@pytest.mark.parametrize(
    ("body", "pattern"),
    [
        ('y = Gelu<approximate="tanh">(x)', r'\(Gelu\) is not supported with approximate="tanh"'),
        ("z = Mul(x, s) g = Sigmoid(z) y = Mul(x, g)", r"\(Mul\) combines two signals"),
        ("e = Erf(x) a = Add(e, one) y = Mul(x, a)", r"\(Erf\) is not supported"),
    ],
)
def test_similar_function_is_not_taken_for_the_activation(body, pattern, tmp_path):
    with pytest.raises(ModelError, match=pattern):
        lw.load_network(save_graph(tmp_path, body))


@pytest.mark.parametrize("name", ["gelu", "silu"])
def test_network_in_a_model_runs_in_mpc(name):
    random = np.random.default_rng(0)
    network = dense.convert_to_network(dense.initialise_matrices([2, 5, 1], name, random), name)
    model = lw.Model(states=["x"], inputs=["u"], dynamics=lambda v: [v.u + 0.1 * network([v.x, v.u])])
    design = lw.Design(lw.MPC(model, dt=0.1, horizon=5, weights={"x": 1, "u": 1e-4}))
    run = lw.simulate(design, lw.Scenario(model, duration=2, initial={"x": 1}))
    assert abs(run["x"][-1]) < 1e-2
