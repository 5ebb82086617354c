"""The derivatives of networks and roots against CasADi's own, on the unrolled expression or in closed form."""

import pickle

import casadi as ca
import numpy as np
import pytest
from compiled import call_function, compile_library

import loopwright as lw
from loopwright.codegen.ir import c_syntax
from loopwright.codegen.ir.kernel import Kernel
from loopwright.codegen.ir.networks import NetworkLibrary
from loopwright.codegen.ir.part import read_firmware_sources
from loopwright.codegen.ir.tape import Tape
from loopwright.errors import ModelError
from loopwright.identification.equations.to_jax import convert_to_jax
from loopwright.primitives.recovery import recover_network, recover_primitive
from loopwright.primitives.root import create_root_call

RANDOM = np.random.default_rng(0)
HIDDEN = lw.Layer(RANDOM.normal(size=(4, 2)), RANDOM.normal(size=4), "tanh")
OUTPUT = lw.Layer(RANDOM.normal(size=(2, 4)), RANDOM.normal(size=2))
NETWORK = lw.Network([HIDDEN, OUTPUT])
POINT = np.array([0.3, -0.4])


def evaluate_unrolled(x):
    return OUTPUT.weight @ ca.tanh(HIDDEN.weight @ x + HIDDEN.bias) + OUTPUT.bias


def create_square_root():
    """Return sqrt(x) as the root of y^2 - x."""
    x, y, known = (ca.SX.sym(name) for name in ("x", "y", "known"))
    return ca.Function(
        "f", [x], [create_root_call(y**2 - known, y, guess=ca.SX(1), substitution=(known, x), step_count=6)]
    )


def test_hessian_through_nested_networks_matches_casadi_in_c(tmp_path):
    def compute_cost(evaluate_network, x):
        return ca.sumsqr(evaluate_network(ca.sin(x) * evaluate_network(x)))

    symbol = ca.SX.sym("x", 2)
    expected = ca.Function("hessian", [symbol], [ca.hessian(compute_cost(evaluate_unrolled, symbol), symbol)[0]])(POINT)
    networks = NetworkLibrary()
    kernel = Kernel(networks)
    x = kernel.add_argument("x", 2)
    cost = kernel.tape.apply_function(ca.Function("cost", [symbol], [compute_cost(NETWORK, symbol)]), x)
    kernel.add_result("hessian", ca.vec(kernel.tape.compute_jacobian(kernel.tape.compute_jacobian(cost, x).T, x)))
    code = kernel.generate_code("f", "").replace("LW_NOINLINE ", "")
    source = c_syntax.create_source("f.c", "", networks.headers, [code])
    library = compile_library(tmp_path, read_firmware_sources("numerics/math") | networks.generate_files() | source)
    (actual,) = call_function(library.f, [POINT], [4])
    assert actual == pytest.approx(expected.full().ravel(), rel=1e-4)


def test_second_derivative_of_a_root_raises():
    tape = Tape()
    x = ca.SX.sym("x")
    jacobian = tape.compute_jacobian(tape.apply_function(create_square_root(), x), x)
    with pytest.raises(ModelError, match="second derivative of the root"):
        tape.compute_jacobian(jacobian, x)


def test_second_derivative_through_a_looped_product_raises():
    network = lw.Network([lw.Layer(np.ones((15, 15)), np.zeros(15), "tanh")])
    tape = Tape()
    x = ca.SX.sym("x", 15)
    jacobian = tape.compute_jacobian(tape.apply_function(ca.Function("f", [x], [network(network(x))]), x), x)
    with pytest.raises(ModelError, match="second derivative through a network of this size"):
        tape.compute_jacobian(jacobian[0, 0], x)


def test_directional_derivatives_are_products_with_the_jacobian():
    x = ca.SX.sym("x", 2)
    jacobian = ca.Function("jacobian", [x], [ca.jacobian(evaluate_unrolled(x), x)])(POINT).full()
    directions = np.arange(6.0).reshape(2, 3)
    primitive = recover_primitive(NETWORK.function)
    assert primitive.push_forward(POINT, directions).full() == pytest.approx(jacobian @ directions)
    assert primitive.pull_back(POINT, directions).full() == pytest.approx(jacobian.T @ directions)


def test_root_has_its_value_in_jax_and_its_derivative():
    primitive = recover_primitive(create_square_root().find_functions(0)[0])
    argument = np.array([1.0, 4.0])
    assert float(primitive.evaluate_jax(argument, convert_to_jax)[0]) == pytest.approx(2)
    assert primitive.pull_back(argument, np.ones((1, 1))).full().ravel() == pytest.approx([0, 0.25])


def test_network_is_recovered_after_serialisation():
    """CasADi simplifies these weights away, so the layers cannot be read from the graph."""
    network = lw.Network([lw.Layer([[1.0]], [0], "exp"), lw.Layer([[0.0]], [0])])
    assert recover_network(pickle.loads(pickle.dumps(network.function))).digest == network.digest
