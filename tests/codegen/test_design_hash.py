"""A design's hash follows what the chip computes, and nothing else."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import loopwright as lw
from loopwright.codegen.design_hash import compute_design_hash
from loopwright.codegen.ir import c_syntax


def create_pid_design(gain: float) -> lw.Design:
    model = lw.Model.from_matrices(-1, 1, states=["x"], inputs=["u"])
    return lw.Design(lw.PID(model, dt=0.1, track="x", kp=gain))


def compute_hashes(**variables: str) -> dict[str, int]:
    script = Path(__file__).with_name("print_design_hashes.py")
    return json.loads(subprocess.check_output([sys.executable, script], env=os.environ | variables))


@pytest.mark.slow
def test_hash_is_independent_of_the_cpu_and_blas():
    """The variables select the code paths of an x86-64 CPU from 2008. Other architectures ignore most of them."""
    dispatched_features = np.show_config("dicts")["SIMD Extensions"].get("found", [])
    old_cpu_hashes = compute_hashes(
        OPENBLAS_CORETYPE="Nehalem",
        OPENBLAS_NUM_THREADS="1",
        NPY_DISABLE_CPU_FEATURES=" ".join(dispatched_features),
        GLIBC_TUNABLES="glibc.cpu.hwcaps=-AVX2,-FMA",
        PYTHONHASHSEED="1",
    )
    assert compute_hashes(PYTHONHASHSEED="2") == old_cpu_hashes
    assert len(set(old_cpu_hashes.values())) == len(old_cpu_hashes)


def test_hash_resolves_one_float32_ulp_and_no_less():
    gains = [1.0, 1 + 1e-12, 1 + 2**-23]
    exact, below_ulp, one_ulp = (lw.generate(create_pid_design(gain)).hash for gain in gains)
    assert exact == below_ulp != one_ulp


@pytest.mark.parametrize(
    ("code", "is_equal"),
    [
        ('/* a\n * "b */\n\n  const char *s = "/* x */"; // c\nint n = 1; /* d */\n', True),
        ('const char *s = "/* y */";\nint n = 1;', False),
        ('const char *s = "/* x */";\nint n = 2;', False),
    ],
)
def test_hash_ignores_comments_but_not_code(code, is_equal):
    design = create_pid_design(1)
    reference = compute_design_hash(design, {"a.c": 'const char *s = "/* x */";\nint n = 1;'}, {"N": (1, "rows")})
    assert (compute_design_hash(design, {"a.c": code}, {"N": (1, "row count")}) == reference) == is_equal


def test_literals_are_independent_of_numpy_print_options():
    with np.printoptions(legacy="1.13"):
        literals = [c_syntax.format_float(value) for value in (1e6, 1 / 3, 1e-5, 16777216)]
    assert literals == ["1000000.0f", "0.33333334f", "1e-05f", "16777216.0f"]
