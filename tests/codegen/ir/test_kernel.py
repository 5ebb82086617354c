"""Generated kernels against CasADi's own evaluation in double precision."""

import re
from itertools import pairwise

import casadi as ca
import numpy as np
import pytest
from compiled import compile_library, compile_with_jacobian

import loopwright as lw
from loopwright.codegen.ir import c_syntax
from loopwright.codegen.ir.kernel import Kernel
from loopwright.codegen.ir.networks import NetworkLibrary
from loopwright.codegen.ir.part import read_firmware_sources
from loopwright.codegen.mpc.native.pull_back import generate_pull_back_kernel
from loopwright.nn.network import create_gaussian_layer
from loopwright.signals import Signal


def assert_agrees(compiled, function, point, tolerance):
    value, jacobian = compiled(point)
    np.testing.assert_allclose(value, function(point).full().ravel(), rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(
        jacobian, function.jacobian()(point, 0).full().ravel("F"), rtol=tolerance, atol=tolerance
    )


def test_every_operation_matches_casadi(tmp_path):
    x = ca.SX.sym("x", 2)
    a, b = ca.vertsplit(x)
    unary = "sin cos tan asin acos atan sinh cosh tanh asinh atanh exp expm1 log log1p sqrt erf fabs sign floor ceil"
    binary = "fmin fmax atan2 hypot fmod remainder copysign power lt le eq ne logic_and logic_or"
    terms = [getattr(ca, name)(a) for name in unary.split()] + [getattr(ca, name)(a, b) for name in binary.split()]
    terms += [ca.acosh(a + 1), a**2.5, a**-2, 1 / a, a / b + 3 / b, -a - 2 * b, ca.if_else(a < b, a, 2 * b), 7]
    function = ca.Function("f", [x], [ca.vertcat(*terms, ca.logic_not(a))])
    compiled = compile_with_jacobian(tmp_path, function)
    for point in ([0.3, 0.8], [0.9, -0.2]):
        assert_agrees(compiled, function, point, 3e-6)


@pytest.mark.parametrize("seed", range(5))
def test_random_expressions_survive_simplification(tmp_path, seed):
    random = np.random.default_rng(seed)
    x = ca.SX.sym("x", 4)
    pool = ca.vertsplit(x)
    operations = [
        lambda a, b, c: a + b,
        lambda a, b, c: a - c * b,
        lambda a, b, c: a * b - pool[0],
        lambda a, b, c: -(c * (-a)) * 0.5,
        lambda a, b, c: a / (2 + pool[1] ** 2) - b / 3,
        lambda a, b, c: ca.sin(a) * ca.cos(a) - (-b),
        lambda a, b, c: ca.tanh(a + a),
    ]
    for _ in range(80):
        a, b = (pool[i] for i in random.integers(len(pool), size=2))
        pool.append(operations[random.integers(len(operations))](a, b, random.normal()))
    function = ca.Function("f", [x], [ca.vertcat(*pool[::3])])
    assert_agrees(compile_with_jacobian(tmp_path, function), function, random.uniform(-1, 1, 4), 2e-5)


def test_the_exponential_keeps_its_documented_accuracy(tmp_path):
    x = ca.SX.sym("x")
    compiled = compile_with_jacobian(tmp_path, ca.Function("f", [x], [ca.exp(x)]))
    points = np.float32(np.linspace(-87, 88, 5001))
    assert [compiled([point])[0][0] for point in points] == pytest.approx(np.exp(points.astype(float)), 4e-7, 0)
    np.testing.assert_equal([compiled([point])[0][0] for point in (-1e9, 89, np.nan)], [0, np.inf, np.nan])


def test_gaussian_layer_matches_closed_form_with_jacobian(tmp_path):
    random = np.random.default_rng(0)
    centres = random.normal(size=(13, 3))
    widths = random.uniform(0.7, 2, (13, 3))
    heights = random.normal(size=(2, 13))
    network = lw.Network([create_gaussian_layer(centres, widths), lw.Layer(heights, [0, 0])])
    z = ca.SX.sym("z", 3)
    basis_values = ca.vertcat(*(ca.exp(-ca.sumsqr((z - c) / w) / 2) for c, w in zip(centres, widths, strict=True)))
    compiled = compile_with_jacobian(tmp_path, ca.Function("f", [z], [network(ca.vertcat(z, z**2))]))
    assert_agrees(compiled, ca.Function("f", [z], [heights @ basis_values]), random.normal(size=3), 1e-5)


def test_tanh_sine_and_cosine_keep_their_documented_accuracy(tmp_path):
    x = ca.SX.sym("x")
    compiled = compile_with_jacobian(tmp_path, ca.Function("f", [x], [ca.vertcat(ca.tanh(x), ca.sin(x), ca.cos(x))]))
    points = np.float32(np.r_[np.linspace(-10, 10, 4001), np.geomspace(1e-20, 1e6, 2000)])
    actual = np.array([compiled([point])[0] for point in points])
    exact = points.astype(float)
    errors = np.abs(actual - np.column_stack([np.tanh(exact), np.sin(exact), np.cos(exact)])).max(axis=0)
    assert (errors < [7e-7, 2e-7, 2e-7]).all()
    assert np.isnan(compiled([np.nan])[0]).all()


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [(1, 1), (3, 2), (3, 50, 50, 1), (10, 32, 32, 32, 6), (2, 9, 17), (13, 5, 3, 7)])
def test_networks_join_the_expression_by_the_chain_rule(tmp_path, sizes):
    random = np.random.default_rng(len(sizes))
    network = lw.Network(
        [
            lw.Layer(
                random.normal(size=(m, n)) / n**0.5, random.normal(size=m), random.choice(["tanh", "relu", "linear"])
            )
            for n, m in pairwise(sizes)
        ]
    )
    x = ca.SX.sym("x", sizes[0])
    first = network(ca.sin(x))
    function = ca.Function("f", [x], [network(x * ca.sum1(first)) * x[0] + first])
    assert_agrees(compile_with_jacobian(tmp_path, function, "-O2"), function, random.normal(size=sizes[0]), 2e-5)


def test_large_products_of_the_chain_rule_are_loops(tmp_path):
    random = np.random.default_rng(0)
    x = ca.SX.sym("x", 19)
    network = lw.Network([lw.Layer(random.normal(size=(15, 17)) / 4, random.normal(size=15), "tanh")])
    first = network(ca.sin(x[2:]))
    function = ca.Function("f", [x], [ca.vertcat(x[0], network(ca.vertcat(first, x[0] * x[1], 1)))])
    assert_agrees(compile_with_jacobian(tmp_path, function, "-O2"), function, random.normal(size=19), 2e-5)
    assert len((tmp_path / "f.c").read_text().splitlines()) < 1000  # unrolled, 4,000 multiplications


@pytest.mark.slow
@pytest.mark.parametrize(
    ("states", "inputs", "density"), [(1, 1, 1), (3, 2, 0.3), (7, 1, 0.6), (13, 4, 0.4), (22, 5, 1)]
)
def test_tiled_product_matches_numpy(tmp_path, states, inputs, density):
    random = np.random.default_rng(states)
    size = states + inputs
    numbers = random.normal(size=(states, size)) * (random.random((states, size)) < density)
    numbers[random.random(numbers.shape) < 0.1] = 1
    varying = random.random(numbers.shape) < 0.6
    columns = [
        {
            i: f"jacobian[{i * size + j}]" if varying[i, j] else c_syntax.format_float(numbers[i, j])
            for i in np.flatnonzero(column)
        }
        for j, column in enumerate(numbers.T)
    ]
    types = f"typedef void lw_ocp_stage_t;\ntypedef float lw_quadratic_t[{size}][{size + 1}];"
    text = generate_pull_back_kernel(columns, states).replace("static inline ", "")
    files = c_syntax.create_source("f.c", "", ["lw_math.h"], [types, text])
    kernel = compile_library(tmp_path, read_firmware_sources("numerics/math") | files).lw_pull_back_quadratic
    root = random.normal(size=(states, states))
    gradient = random.normal(size=states)
    q = np.full((size, size + 1), np.nan, np.float32)
    q[inputs:, inputs:] = np.column_stack([root @ root.T, gradient])
    kernel(None, np.float32(numbers).ctypes, q.ctypes)
    expected = numbers.T @ np.column_stack([root @ root.T @ numbers, gradient])
    np.testing.assert_allclose(np.triu(q), np.triu(expected), atol=1e-5 * np.abs(expected).max())


def test_labels_name_the_signals_and_change_only_comments():
    def generate_code(argument_labels, result_labels):
        kernel = Kernel(NetworkLibrary())
        x = kernel.add_argument("x", 3, argument_labels)
        kernel.add_result("xdot", ca.vertcat(x[1], ca.exp(x[0]) * ca.sin(x[0]) - x[1] ** 3), result_labels)
        return kernel.generate_code("f", "The dynamics.")

    code = generate_code([Signal("angle", "rad"), "rate */", "unused"], ["d(angle)/dt", "d(rate)/dt"])
    assert " * x[0]: angle [rad]; x[1]: rate * / */" in code
    assert "xdot[0] = x[1]; /* d(angle)/dt */" in code
    assert "/* Equation of d(rate)/dt */" in code
    tokens = [re.sub(r"(?s)/\*.*?\*/", "", text).split() for text in (code, generate_code([], []))]
    assert tokens[0] == tokens[1]
