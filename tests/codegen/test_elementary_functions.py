"""The functions that generated C calls, against NumPy and SciPy in float64, and on the emulated chip against SIL."""

import itertools
import math

import casadi as ca
import numpy as np
import pytest
from compiled import compile_library
from scipy import special

import loopwright as lw
from loopwright.codegen.ir.graph import C_TEMPLATES
from loopwright.codegen.ir.part import read_firmware_sources
from loopwright_hil import open_target

MAX_ULP_ERROR = 4
UNARY = {
    "floor": np.floor,
    "ceil": np.ceil,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "erf": special.erf,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
}
BINARY = {"pow": np.power, "atan2": np.arctan2, "hypot": np.hypot, "fmod": np.fmod}
BINARY["remainder"] = np.vectorize(lambda x, y: math.remainder(x, y) if math.isfinite(x) and y else math.nan)
EXACT = {"floor", "ceil", "fmod", "remainder"}
CALLS = {name: f"lw_{name}(x[i])" for name in UNARY} | {name: f"lw_{name}(x[i], y[i])" for name in BINARY}
CALLS |= {"sin": "lw_sincos(x[i]).sine", "cos": "lw_sincos(x[i]).cosine"}
MAGNITUDES = [0, 1e-45, 1e-38, 0.5, 1, 2, 2.5, 3, 88.7, 89.4, 2**24 - 1, 2**24, 3e38, np.inf, np.nan]
SPECIAL_VALUES = np.float32([sign * magnitude for magnitude in MAGNITUDES for sign in (1, -1)])


def draw_arguments(count: int) -> np.ndarray:
    """Rows of x and y: pairs of special values, then `count` of each of several distributions."""
    random = np.random.default_rng(0)
    near_one = 1 + random.choice([-1, 1], count) * 10 ** random.uniform(-7, -0.3, count)
    any_bits = random.integers(2**32, size=(2, count), dtype=np.uint32).view(np.float32)
    bases = np.r_[near_one, 10 ** random.uniform(-44, 38, count)]
    blocks = [
        np.array(list(itertools.product(SPECIAL_VALUES, repeat=2))).T,
        np.where(np.isnan(any_bits), np.nan, any_bits),
        random.uniform(-4, 4, (2, count)),
        [random.uniform(-100, 100, count), random.integers(-20, 20, count)],
        [bases, random.uniform(-104, 89, 2 * count) / np.log(bases)],  # powers over the whole range of float32
        [-near_one, near_one],
        [np.pi / 2 * random.integers(1, 10**5, count), random.normal(size=count)],
    ]
    return np.hstack(blocks).astype(np.float32)


@pytest.fixture(scope="module", params=["fused", "unfused"])
def evaluate(request, tmp_path_factory):
    loops = [
        f"void map_{name}(const float *x, const float *y, float *result, int count)\n"
        f"{{ (void)y; for (int i = 0; i < count; i++) {{ result[i] = {call}; }} }}"
        for name, call in CALLS.items()
    ]
    files = read_firmware_sources("numerics/math") | {"map.c": "\n".join(['#include "lw_math.h"', *loops])}
    options = ["-O1", *["-DLW_UNFUSED"] * (request.param == "unfused")]
    library = compile_library(tmp_path_factory.mktemp(request.param), files, *options)

    def evaluate_function(name, x, y):
        result = np.empty_like(x)
        getattr(library, f"map_{name}")(x.ctypes, y.ctypes, result.ctypes, len(x))
        return result

    return evaluate_function


@pytest.mark.parametrize("name", UNARY | BINARY)
def test_function_is_accurate_with_the_right_special_values(evaluate, name):
    x, y = draw_arguments(10_000)
    result = evaluate(name, x, y)
    with np.errstate(all="ignore"):
        exact = UNARY[name](x.astype(float)) if name in UNARY else BINARY[name](x.astype(float), y.astype(float))
        rounded = exact.astype(np.float32)
        ulp_errors = np.abs(result - exact) / np.spacing(np.abs(rounded))
    is_finite = np.isfinite(rounded)
    np.testing.assert_array_equal(result[~is_finite], rounded[~is_finite])
    np.testing.assert_array_equal(result[exact == 0], 0)
    np.testing.assert_array_equal(np.signbit(result[is_finite]), np.signbit(rounded[is_finite]))
    assert ulp_errors[is_finite].max() <= (0 if name in EXACT else MAX_ULP_ERROR)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sine_and_cosine_are_accurate_for_any_large_angle(evaluate, name):
    angles = draw_arguments(5000)[0]
    angles = angles[~(np.abs(angles) < 2**17)]
    with np.errstate(invalid="ignore"):
        expected = getattr(np, name)(angles.astype(float))
    np.testing.assert_allclose(evaluate(name, angles, angles), expected, rtol=0, atol=2e-7)


@pytest.mark.parametrize("board", [None, pytest.param("stm32f405", marks=pytest.mark.slow)])
def test_sil_and_the_chip_agree_on_every_operation(board):
    """A design for the STM32F405 is unfused."""
    operations = [*C_TEMPLATES, ca.OP_SIN, ca.OP_COS]

    def compute_inputs(v, _):
        # The division makes infinities and NaN, which a measurement cannot carry to the law.
        x = v.x / v.x_divisor
        y = v.y / v.y_divisor
        results = []
        for operation in operations:
            is_binary = C_TEMPLATES.get(operation, "").count("{}") == 2
            value = ca.SX.binary(operation, x, y) if is_binary else ca.SX.unary(operation, x)
            # A result that is not finite would fail the whole step.
            results.append(ca.if_else(ca.fabs(value) < np.inf, value, 123 + (value > 0) - (value < 0)))
        return dict(zip(input_names, results, strict=True))

    input_names = [f"result{index}" for index in range(len(operations))]
    model = lw.Model(states=["x", "y", "x_divisor", "y_divisor"], inputs=input_names, dynamics=lambda v: [0] * 4)
    design = lw.Design(lw.Law(model, dt=0.01, step=compute_inputs), board=board)
    arguments = draw_arguments(40).T
    numerators = np.nan_to_num(arguments, nan=0, posinf=1, neginf=-1)
    measurements = np.hstack([numerators, np.isfinite(arguments)]).tolist()

    def run_law(target_name):
        with open_target(design, on=target_name) as target:
            return np.float32([target.step(row).inputs for row in measurements])

    sil_results = run_law("sil")
    np.testing.assert_array_equal(sil_results.view(np.uint32), run_law("stm32f405").view(np.uint32))
    is_finite = np.isfinite(arguments).all(axis=1)
    expected = np.arctan2(*arguments[is_finite].astype(float).T)
    np.testing.assert_allclose(sil_results[is_finite, operations.index(ca.OP_ATAN2)], expected, 1e-6, 1e-44)
