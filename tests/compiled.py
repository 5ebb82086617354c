"""Compiles stand-alone C with the strict warnings, for tests of single kernels."""

import ctypes
import subprocess

import casadi as ca
import numpy as np

from loopwright.codegen.ir import c_syntax
from loopwright.codegen.ir.kernel import Kernel
from loopwright.codegen.ir.networks import NetworkLibrary
from loopwright.codegen.ir.part import read_firmware_sources

STRICT = ["-std=c11", "-Wall", "-Wextra", "-Wdouble-promotion", "-Werror", "-ffp-contract=off"]


def compile_library(directory, files, *flags):
    for name, text in files.items():
        (directory / name).write_text(text)
    sources = [name for name in files if name.endswith(".c")]
    subprocess.run(
        ["cc", *STRICT, *flags, "-shared", "-fPIC", *sources, "-lm", "-o", "lib.so"], cwd=directory, check=True
    )
    return ctypes.CDLL(str(directory / "lib.so"))


def call_function(function, arguments, sizes):
    """Call f(arguments..., results...) on float32 arrays, and return the results."""
    inputs = [np.ascontiguousarray(argument, np.float32) for argument in arguments]
    results = [np.full(size, np.nan, np.float32) for size in sizes]
    function(*(array.ctypes for array in inputs + results))
    return results


def compile_with_jacobian(directory, function, *flags):
    networks = NetworkLibrary()
    kernel = Kernel(networks)
    x = kernel.add_argument("x", function.numel_in(0))
    value = kernel.tape.apply_function(function, x)
    kernel.add_result("value", value)
    kernel.add_result("jacobian", ca.vec(kernel.tape.compute_jacobian(value, x)))
    text = kernel.generate_code("f", "").replace("static inline ", "").replace("LW_NOINLINE ", "")
    files = (
        read_firmware_sources("numerics/math")
        | networks.generate_files()
        | c_syntax.create_source("f.c", "", ["lw_math.h", *networks.headers], [text])
    )
    compiled = compile_library(directory, files, *flags).f
    return lambda point: call_function(compiled, [point], [value.numel(), value.numel() * x.numel()])
