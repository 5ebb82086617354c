import json
import subprocess
import sys
from dataclasses import replace
from math import inf

import pytest

import loopwright as lw
from benchmarks import mpc as bench
from benchmarks.ipopt import simulate_with_ipopt
from benchmarks.problems import PROBLEMS
from loopwright.codegen.bundle import create_unoptimised_design
from loopwright.tuning import search
from loopwright.tuning.evaluation import Evaluator
from loopwright.tuning.migrations import compute_version_1_digest
from loopwright.tuning.settings import Tuning

PROBLEM = replace(PROBLEMS["dc_motor"](), steps=70)
DESIGN_FILE = """
import loopwright as lw
motor = lw.plants.dc_motor()
bounds = {"voltage": (-24, 24), "current": (-4.5, 4.5)}
design = lw.Design(lw.MPC(motor, dt=0.01, horizon=3, weights={"speed": WEIGHT, "voltage": 1e-3}, bounds=bounds))
scenario = lw.Scenario(motor, duration=0.5, reference={"speed": lw.steps({0.1: 2})})
"""


@pytest.mark.slow
def test_a_tuned_design_is_faster_and_within_the_tolerance_of_ipopt(tmp_path):
    problem = replace(PROBLEM, horizon=8)
    design = bench.create_design(problem)
    scenario = bench.create_scenario(problem)
    tuned = lw.tune(design, scenario, copies=4, progress=False)
    assert tuned.after.cycles.max() < tuned.before.cycles.max() / 3
    stored = lw.load_tuning(tuned.tuning.save(tmp_path / "a b.toml"))
    assert lw.generate(stored.apply(design)).hash == lw.generate(tuned.design).hash
    cost = bench.compute_run_costs(problem, lw.simulate(tuned.design, scenario))["cost"]
    assert cost <= 1.01 * problem.closed_loop_cost(*simulate_with_ipopt(problem))


def test_an_unoptimised_build_gives_the_same_bits():
    design = bench.create_design(PROBLEM)
    scenario = bench.create_scenario(PROBLEM)
    assert (
        lw.build(create_unoptimised_design(design), "sil").elf.read_bytes() != lw.build(design, "sil").elf.read_bytes()
    )
    assert (lw.simulate(create_unoptimised_design(design), scenario)["u0"] == lw.simulate(design, scenario)["u0"]).all()


@pytest.mark.slow
def test_a_solver_that_violates_a_constraint_fails_however_low_its_cost():
    motor = lw.plants.dc_motor()
    weights = {"speed": 100, "voltage": 1e-3}
    strict, relaxed = (
        lw.Design(lw.MPC(motor, dt=0.01, horizon=10, weights=weights, bounds={"current": (-limit, limit)}))
        for limit in (4.5, 5)
    )
    scenario = lw.Scenario(motor, duration=0.5, reference={"speed": 2})
    evaluator = Evaluator(strict, strict.controller, [scenario], 0.01, 2)
    evaluation = evaluator.evaluate(relaxed, {})
    assert evaluator.evaluate(strict, {}).passed
    assert evaluation.excess_costs[0] < 0
    assert not evaluation.passed


@pytest.mark.slow
def test_the_commands_apply_a_saved_tuning_until_the_problem_changes(tmp_path):
    def run_command(*arguments):
        process = subprocess.run(
            [sys.executable, "-m", "loopwright", *arguments, "--json"], cwd=tmp_path, capture_output=True
        )
        return json.loads(process.stdout)

    (tmp_path / "motor.py").write_text(DESIGN_FILE.replace("WEIGHT", "100"))
    before = run_command("build", "motor.py")
    tuned = run_command("tune", "motor.py")
    after = run_command("build", "motor.py")
    assert (before["keeps_time"], after["keeps_time"]) == (False, True)
    assert tuned["max_cycles"] == run_command("profile", "motor.py")["max_cycles"] < before["max_cycles"]
    assert (tmp_path / "motor.tuning.png").read_bytes().startswith(b"\x89PNG")
    (tmp_path / "motor.py").write_text(DESIGN_FILE.replace("WEIGHT", "90"))
    assert "Run tune again" in run_command("sil", "motor.py")["error"]


VERSION_1 = """
version = 1
problem = "abc"
integrator = "midpoint"
grid = [1, 3, 5]
budget = 200000
iterations = 2
tolerance = 0.003
trust = 0.1
fused = false
"""


def test_version_1_opens(tmp_path):
    (tmp_path / "t.toml").write_text("\ufeff" + VERSION_1.replace("\n", "\r\n"), newline="")
    assert lw.load_tuning(tmp_path / "t.toml") == Tuning("abc", "Midpoint", (1, 3, 5), 200000, 2, 0.003, 0.1, False)


def test_the_version_1_digest_is_stable():
    """Stored tunings contain it, so no release may change it."""
    controller = bench.create_design(PROBLEM).controller
    assert compute_version_1_digest(controller) == "dff417acbd50"
    assert compute_version_1_digest(controller.replace(grid=[1, 5], budget=1e5)) == "dff417acbd50"


def test_the_version_1_digest_covers_what_is_fixed_at_generation():
    def compute_digest(gain=1, **changes):
        model = lw.plants.dc_motor().extend(outputs={"torque": lambda v: gain * v.current})
        defaults = {"weights": {"speed": 1, "torque": 1}, "bounds": {"voltage": (-9, 9), "current": lw.Soft(-1, 1)}}
        return compute_version_1_digest(lw.MPC(model, dt=0.01, horizon=10, **defaults | changes))

    current_bounds = [(-1, 1), lw.Soft(-1, 1, penalty=3)]
    digests = [
        compute_digest(),
        compute_digest(gain=2),
        compute_digest(control_horizon=2),
        *(compute_digest(fuel={"voltage": coefficient}) for coefficient in (1, 2)),
        *(compute_digest(bounds={"voltage": (-9, 9), "current": bound}) for bound in current_bounds),
        *(compute_digest(terminal_weights={("speed", "current"): [[w, 1], [1, w]]}) for w in (2, 3)),
    ]
    assert len(set(digests)) == len(digests)


def test_a_search_near_its_timeout_finds_a_tuning_by_bisection():
    design = bench.create_design(PROBLEM)
    evaluator = Evaluator(design, design.controller, [bench.create_scenario(PROBLEM)], 0.01, 1)
    late_search = search._Search(design, design.controller, evaluator, inf)
    late_search._bisection_time = -inf
    assert "best so far" in late_search.try_structure(next(late_search.order_structures()))
    assert 3 < len(late_search.select_tuning().grid) < design.controller.horizon


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 3", "Upgrade"),
        ("version = 1", "version = 2", "lacks its .specification"),
        ("grid", "gird", "unknown entry 'gird'"),
        ("[1, 3, 5]", "[1, 3", "not a valid tuning"),
        ("midpoint", "magic", "must be one of"),
        ("200000", "true", "budget must be a number"),
    ],
)
def test_an_invalid_tuning_file_raises(tmp_path, old, new, message):
    (tmp_path / "t.toml").write_text(VERSION_1.replace(old, new))
    with pytest.raises(lw.LoopwrightError, match=message):
        lw.load_tuning(tmp_path / "t.toml")


def test_a_missing_tuning_file_raises(tmp_path):
    with pytest.raises(lw.LoopwrightError, match="Cannot read"):
        lw.load_tuning(tmp_path / "t.toml")
