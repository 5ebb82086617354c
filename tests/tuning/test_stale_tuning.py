"""A saved tuning applies to its own design, and is rejected after any edit that it would override or invalidate."""

import os
import re
from dataclasses import replace

import casadi as ca
import numpy as np
import pytest

import loopwright as lw
from loopwright.errors import DesignError
from loopwright.tuning.fingerprint import compute_digests
from loopwright.tuning.migrations import compute_version_1_digest
from loopwright.tuning.settings import Tuning

MPC_ARGUMENTS = {"dt": 0.05, "horizon": 4, "weights": {"level": 2, "flow": 0.1}, "bounds": {"flow": (-3, 3)}}
DESIGN_FILE = """
import loopwright as lw
tank = lw.Model(states=["level"], inputs=["flow"], dynamics=lambda v: [v.flow - v.level])
design = lw.Design(lw.MPC(tank, dt=0.05, horizon=4, weights={{"level": 2, "flow": 0.1}}, {option}))
"""


def create_model(saturation=50.0, unit="m", **options):
    def compute_dynamics(v):
        return [ca.fmin(v.flow, saturation) - v.level]

    return lw.Model(states={"level": unit}, inputs=["flow"], dynamics=compute_dynamics, **options)


def create_design(model=None, mpc=None, noise=0.1, **options):
    model = model or create_model()
    controller = lw.MPC(model, **MPC_ARGUMENTS | (mpc or {}))
    return lw.Design(controller, lw.EKF(model, measured={"level": noise}), **options)


def create_version_1_tuning(design):
    return Tuning(compute_version_1_digest(design.controller), "Midpoint", (1, 3), 9000, 2, 0.03, 0.1, False)


@pytest.fixture(scope="module")
def tuning(tmp_path_factory):
    design = create_design()
    tuning = replace(create_version_1_tuning(design), specification=compute_digests(design))
    return lw.load_tuning(tuning.save(tmp_path_factory.mktemp("tuning") / "tank.tuning.toml"))


@pytest.mark.parametrize(
    ("part", "edit"),
    [
        ("budget", {"mpc": {"budget": 1e6}}),
        ("iterations", {"mpc": {"iterations": 8}}),
        ("grid", {"mpc": {"grid": [2, 2]}}),
        ("integrator", {"mpc": {"integrator": lw.RK4(2)}}),
        ("tolerance", {"mpc": {"tolerance": 1e-4}}),
        ("trust", {"mpc": {"trust": None}}),
        ("linearisations", {"mpc": {"linearisations": 1}}),
        ("bounds", {"mpc": {"bounds": {"flow": (-3, lw.ByStage([3, 2]))}}}),
        ("model", {"model": create_model(saturation=40)}),
        ("model", {"model": create_model(angles=["level"])}),
        ("model", {"model": create_model(delay=0.05)}),
        ("estimator", {"noise": 0.2}),
        ("delay", {"delay": 0.05}),
        ("board", {"board": "nucleo-h743zi2"}),
        ("fused", {"fused": False}),
    ],
)
def test_edit_is_detected_and_named(tuning, part, edit):
    with pytest.raises(DesignError, match=f"edit of the design's .*{part}"):
        tuning.apply(create_design(**edit))


@pytest.mark.parametrize(
    "edit",
    [
        {"name": "renamed"},
        {"model": create_model(unit="metres")},
        {"mpc": {"weights": {"flow": np.float64(0.1), "level": 2.0}, "bounds": {"flow": [-3.0, 3.0]}}},
        {"mpc": {"tolerance": 1e-3, "rate_weights": {}, "exclusive": []}},
    ],
)
def test_equivalent_design_is_accepted(tuning, edit):
    tuned = tuning.apply(tuning.apply(create_design(**edit)))
    assert (tuned.controller.grid, tuned.controller.budget, tuned.fused) == ((1, 3), 9000, False)


def test_a_supervisor_takes_nothing_from_a_tuned_budget(tuning):
    designs = [tuning.apply(create_design(supervisor=supervisor)) for supervisor in (None, lw.Supervisor())]
    unsupervised, supervised = (lw.generate(design) for design in designs)
    macros = [
        re.findall(r"define \w+_FIXED_CYCLES \S+", "".join(bundle.files.values()))
        for bundle in (unsupervised, supervised)
    ]
    assert macros[0] == macros[1] != []
    assert supervised.cycles.compute_worst_cycles(9000) > unsupervised.cycles.compute_worst_cycles(9000)


def test_digests_are_stable():
    """Saved tunings contain them, so no release may change them."""
    assert compute_digests(create_design()) == {
        "model": "784ce2445e66",
        "dt": "a8a2460f0fc5",
        "horizon": "95e85affbe64",
        "weights": "3afc4546d62a",
        "bounds": "bed8b77479ac",
        "estimator": "003a477b1ed7",
        "fused": "c6c2d54e4580",
    }


@pytest.mark.parametrize(
    ("option", "is_edited", "is_accepted"),
    [
        ("", True, True),
        ("grid=[1, 3]", True, True),
        ("grid=[2, 2]", False, True),
        ("grid=[2, 2]", True, False),
        ("integrator=lw.RK4(2)", True, False),
        ("budget=8000", False, False),
        ("iterations=1", False, False),
    ],
)
def test_version_1_tuning_overrides_no_later_edit(tmp_path, option, is_edited, is_accepted):
    path = tmp_path / "tank.py"
    path.write_text(DESIGN_FILE.format(option=option))
    tuning_path = create_version_1_tuning(lw.load_design(path)).save(tmp_path / "tank.tuning.toml")
    os.utime(tuning_path if is_edited else path, (1e9, 1e9))
    if is_accepted:
        assert lw.load_design(path).controller.grid == (1, 3)
    else:
        with pytest.raises(DesignError, match=option.partition("=")[0]):
            lw.load_design(path)
