import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from compiled import STRICT

import loopwright as lw
from loopwright.examples import dc_motor

COMMITTED = Path(__file__).parents[2] / "c_generated/dc_motor"


def create_design(name, weight=1.0, states=("speed",), unit=""):
    model = lw.Model(
        states=dict.fromkeys(states, unit), inputs=["u"], dynamics=lambda v: [v.u - v[state] for state in states]
    )
    return lw.Design(lw.MPC(model, dt=0.1, horizon=1, weights={states[0]: weight, "u": 1}), name=name)


def test_the_committed_example_is_current():
    """To refresh it: ./run generate dc_motor"""
    files = lw.generate(dc_motor.design).files
    assert {name: (COMMITTED / name).read_text() for name in files} == dict(files)


@pytest.mark.slow
def test_another_process_writes_the_same_bytes():
    script = "import loopwright as lw, loopwright.examples.quadrotor as q; print(lw.generate(q.design).hash)"
    hashes = {
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(hashes) == 1


def test_equal_designs_share_one_generation():
    first = create_design("a")
    assert lw.generate(first).files is lw.generate(create_design("a")).files


def test_every_public_function_is_documented():
    header = lw.generate(create_design("a")).files["a_controller.h"]
    declarations = re.findall(
        r"(?:(/\*\*(?:(?!\*/).)*)\*/\n)?^(\w[\w *]*)\(([^()]*)\);$", header, re.MULTILINE | re.DOTALL
    )
    assert len(declarations) > 20
    for comment, head, parameters in declarations:
        expected = [name for name in re.findall(r"(\w+)(?:,|$)", parameters) if name != "void"]
        assert re.findall(r"@param (\w+)", comment) == expected, head
        assert ("@return" in comment) != head.startswith("void "), head


def test_the_hash_follows_the_numbers_and_the_units():
    variants = [create_design("a"), create_design("a", weight=2), create_design("a", unit="rpm")]
    assert len({lw.generate(variant).hash for variant in variants}) == 3


@pytest.mark.slow
def test_two_designs_with_awkward_names_link_into_one_program(tmp_path):
    awkward = ("int", "*/ #error x", "скорость", "速度", "a b", "a_b", "??/\n", "lw_step")
    for design in (create_design("first", 100), create_design("second", 400, awkward, unit="*/ /* \\")):
        lw.generate(design).write(tmp_path / design.name)
    (tmp_path / "main.c").write_text(
        """
        #include <stdio.h>
        #include "first/first_controller.h"
        #include "second/second_controller.h"
        int main(void) {
            static first_state_t a;
            static second_state_t b;
            float y[SECOND_MEASUREMENTS] = {0.0f}, u, v;
            y[SECOND_MEASUREMENT_INT] = 1.0f;
            first_init(&a);
            second_init(&b);
            first_step(&a, y, &u);
            second_step(&b, y, &v);
            return printf("%f %f", (double)u, (double)v) < 0;
        }
        """
    )
    subprocess.run(["cc", *STRICT, *tmp_path.rglob("*.c"), "-lm", "-o", tmp_path / "both"], check=True)
    a = np.exp(-0.1)
    b = 1 - a
    expected = [-weight * a * b / (1 + weight * b * b) for weight in (100, 400)]
    assert list(map(float, subprocess.check_output(tmp_path / "both").split())) == pytest.approx(expected, rel=1e-4)


def test_an_existing_project_is_not_overwritten(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("mine")
    with pytest.raises(lw.LoopwrightError, match="not written by Loopwright"):
        lw.generate(create_design("first")).write(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_wider_network_adds_weights_but_no_code():
    def generate_kernels(width):
        random = np.random.default_rng(0)
        layers = [lw.Layer(random.normal(size=(width, 2)), np.zeros(width), "tanh")]
        network = lw.Network([*layers, lw.Layer(random.normal(size=(1, width)) / width, [0])])
        model = lw.Model(states=["x"], inputs=["u"], dynamics=lambda v: network([v.x, v.u]))
        return lw.generate(lw.Design(lw.MPC(model, dt=0.1, horizon=5, weights={"x": 1}))).files["model_mpc_problem.h"]

    assert generate_kernels(8) == generate_kernels(512)
