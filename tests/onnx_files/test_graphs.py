"""Users' equations in JAX and in ONNX, against CasADi's own evaluation."""

import casadi as ca
import jax
import numpy as np
import onnxruntime
import pytest
from onnx import helper

import loopwright as lw
from loopwright.identification.equations.to_jax import convert_to_jax
from loopwright.nn.layers.activations import ACTIVATIONS
from loopwright.onnx_files.scalar_graph import ScalarGraphWriter
from loopwright.onnx_files.symbolic_reader import read_expressions

UNARY = "sin cos tan asin acos atan sinh cosh tanh asinh atanh exp expm1 log1p erf fabs sign floor ceil logic_not"
BINARY = "fmin fmax atan2 hypot fmod remainder copysign lt le eq ne logic_and logic_or"
POINTS = np.random.default_rng(0).uniform(-0.95, 0.95, (40, 2))


@pytest.fixture(scope="module")
def function():
    x = ca.SX.sym("x", 2)
    random = np.random.default_rng(0)
    a, b = ca.vertsplit(x)
    network = lw.Network(
        [lw.Layer(random.normal(size=(3, 3)) / 2, random.normal(size=3), name) for name in ACTIVATIONS]
    )
    terms = [getattr(ca, name)(a) for name in UNARY.split()] + [getattr(ca, name)(a, b) for name in BINARY.split()]
    terms += [ca.acosh(a + 2), ca.log(a + 1), ca.sqrt(a + 1), (a + 1) ** 2.5, (a + 1) ** b, 1 / a, a / b, -a, a + a]
    terms += [a * a - b, ca.if_else(a < b, ca.sqrt(b - a), 2 * b), 7, ca.tanh(network([a, b, 1]))]
    return ca.Function("f", [x], [ca.vertcat(*terms)])


def test_jax_computes_every_operation(function):
    with jax.enable_x64(True):
        assert np.asarray(jax.jit(jax.vmap(convert_to_jax(function)))(POINTS)) == pytest.approx(
            function(POINTS.T).full().T
        )


def test_onnx_runtime_and_the_reader_compute_every_operation(function):
    expected = function(POINTS.T).full().T
    writer = ScalarGraphWriter()
    results = writer.visit_function(function, [writer.add_input("x", ["a", "b"])])
    writer.add_output("y", results, results)
    graph = writer.builder.build_graph("f")
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    actual = onnxruntime.InferenceSession(model.SerializeToString()).run(["y"], {"x": np.float32(POINTS)})[0]
    assert actual == pytest.approx(expected, rel=1e-5, abs=1e-5)

    symbol = ca.SX.sym("x", 2)
    restored = ca.Function("restored", [symbol], [read_expressions(graph, {"x": symbol})["y"]])
    np.testing.assert_allclose(restored(POINTS.T).full().T, expected, rtol=1e-5, atol=1e-5)
    assert len(restored.find_functions(0)) == 1
