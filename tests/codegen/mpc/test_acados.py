"""The acados back end, through SIL and the host firmware, against IPOPT on the same problem."""

import ctypes
import gc
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import casadi as ca
import numpy as np
import pytest
from transcription import Transcription

import loopwright as lw
from benchmarks.ipopt import simulate_with_ipopt
from benchmarks.problems import PROBLEMS
from loopwright.files import get_cache_directory
from loopwright.protocol import Status
from loopwright_hil import open_target

TIGHT = {"backend": "acados", "linearisations": 200, "tolerance": 0.0}


def run_first_step(design, state, references, parameters=()):
    with open_target(design) as target:
        target.set_parameters(parameters)
        for ahead, values in enumerate(references):
            target.set_reference(ahead, values)
        return target.step(state)


def create_benchmark_design(problem):
    model = lw.Model.from_function(problem.model)
    states, inputs = (tuple(signal.name for signal in group) for group in (model.states, model.inputs))
    bounds = dict(zip(inputs, zip(problem.u_min, problem.u_max, strict=True), strict=True))
    bounds |= {states[i]: lw.Soft(*sides, problem.soft_l1) for i, sides in problem.soft_bounds.items()}
    weights = {"weights": {states: problem.Q, inputs: problem.R}, "terminal_weights": {states: problem.QN}}
    return lw.Design(lw.MPC(model, dt=problem.dt, horizon=problem.horizon, bounds=bounds, backend="acados", **weights))


@pytest.mark.slow
@pytest.mark.parametrize("name", PROBLEMS)
def test_closed_loop_cost_matches_ipopt(name):
    problem = PROBLEMS[name]()
    references = np.hstack([problem.x_ref, problem.u_ref])
    states = [problem.x0]
    inputs = []
    with open_target(create_benchmark_design(problem)) as target:
        for t in range(problem.steps):
            for ahead in range(problem.horizon if t else 0, problem.horizon + 1):
                target.set_reference(ahead, references[t + ahead])
            result = target.step(states[-1])
            assert result.status in (Status.SOLVED, Status.CAPPED)
            inputs.append(result.inputs)
            states.append(problem.advance(states[-1], result.inputs))
    runs = (np.array(states), np.array(inputs)), simulate_with_ipopt(problem)
    cost, optimal_cost = (problem.closed_loop_cost(*run, 0) for run in runs)
    late_cost, optimal_late_cost = (problem.closed_loop_cost(*run, problem.steps // 2) for run in runs)
    assert cost <= 1.01 * optimal_cost
    assert late_cost <= 1.1 * optimal_late_cost + 1e-4 * optimal_cost


def create_pendulum_design(angle=1.0, torque=1.0, cost=1.0, horizon=20, **options):
    """Upright, so unstable. One radian is `angle` of the model's units, and one newton metre `torque`."""
    model = lw.Model(
        states=["angle", "rate"],
        inputs=["torque"],
        parameters={"length": 1.0},
        dynamics=lambda v: [v.rate * angle, 9.81 / v.length * ca.sin(v.angle / angle) + v.torque / torque],
    )
    weights = {"angle": 10 * cost / angle**2, "rate": cost, "torque": 0.01 * cost / torque**2}
    bounds = {"torque": (-8 * torque, 8 * torque), "rate": lw.Soft(low=-0.1)}
    return lw.Design(lw.MPC(model, dt=0.05, horizon=horizon, weights=weights, bounds=bounds, **TIGHT | options))


@pytest.mark.slow
@pytest.mark.parametrize(("angle", "torque", "cost", "horizon"), [(1e6, 1e-5, 1e-8, 20), (1e-5, 1e4, 1e9, 200)])
def test_units_do_not_matter(angle, torque, cost, horizon):
    references = np.zeros((horizon + 1, 3))
    arguments = create_pendulum_design(horizon=horizon).controller.get_arguments()
    _, expected = Transcription(arguments | {"bounds": {"torque": (-8, 8), "rate": (-0.1, None)}}, [0.3, 0.0]).solve()
    result = run_first_step(create_pendulum_design(angle, torque, cost, horizon), [0.3 * angle, 0.0], references, [1.0])
    assert result.status == Status.SOLVED
    np.testing.assert_allclose(result.inputs / torque, expected, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("state", [[5, 3], [0, 30]])
@pytest.mark.parametrize("penalty", [None, 1e9])
def test_an_infeasible_constraint_saturates_the_inputs(state, penalty):
    model = lw.Model(states=["x", "v"], inputs=["main", "trim"], dynamics=lambda s: [s.v, s.main + s.trim])
    bounds = {"main": (-1, 1), "trim": (0, 0.1), "x": lw.Soft(-0.1, 2, penalty)}
    weights = {"x": 1, ("main", "trim"): 0.01}
    design = lw.Design(lw.MPC(model, dt=0.1, horizon=30, weights=weights, bounds=bounds, backend="acados"))
    result = run_first_step(design, state, [])
    assert result.status == Status.SOLVED
    np.testing.assert_allclose(result.inputs, [-1, 0], atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("iterations", "max_iterations"), [(8, 50), (1, 7)])
def test_iteration_limits_are_enforced_and_reported(iterations, max_iterations):
    with open_target(create_pendulum_design(linearisations=1)) as target:
        target.set_tunable("solver.iterations", iterations)
        result = target.step([0.7, 0.0])
    assert result.status == Status.CAPPED
    assert 1 < result.iterations <= max_iterations
    assert -8 <= result.inputs[0] < 0


def test_a_plant_at_its_reference_is_solved():
    result = run_first_step(create_pendulum_design(), [0.0, 0.0], [], [1.0])
    assert result.status == Status.SOLVED
    assert abs(result.inputs[0]) < 1e-5


@pytest.mark.parametrize(
    ("state", "length"), [([0.3, 0], 0.0), ([0.3, 0], 1e-30), ([1e30, -1e30], 1.0), ([9, 1e8], 1.0)]
)
def test_an_extreme_step_prints_nothing_and_corrupts_no_state(state, length, capfd):
    with open_target(create_pendulum_design()) as target:
        expected = target.step([0.3, 0.0]).inputs
        target.set_parameters([length])
        extreme = target.step(state)
        target.set_parameters([1.0])
        result = target.step([0.3, 0.0])
    assert abs(extreme.inputs[0]) <= 8
    assert length or extreme.status == Status.FAILED
    assert result.status == Status.SOLVED
    np.testing.assert_allclose(result.inputs, expected, rtol=1e-3)
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out == ""


def run_random_states(design, seed, on="sil"):
    with open_target(design, on) as target:
        return [target.step(state).inputs[0] for state in 0.2 * np.random.default_rng(seed).normal(size=(40, 2))]


def test_host_firmware_matches_sil():
    assert run_random_states(create_pendulum_design(), 0, "host") == run_random_states(create_pendulum_design(), 0)


def test_instances_and_designs_share_a_process_without_interference():
    jobs = [
        (design, seed)
        for design in (create_pendulum_design(), create_pendulum_design(linearisations=1))
        for seed in range(3)
    ]
    sequential = [run_random_states(*job) for job in jobs]
    with ThreadPoolExecutor(len(jobs)) as pool:
        assert list(pool.map(lambda job: run_random_states(*job), jobs)) == sequential


def test_reconnecting_and_failing_do_not_leak():
    class Heap(ctypes.Structure):
        _fields_ = (("counts", ctypes.c_size_t * 10),)

    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Heap
    design = create_pendulum_design()
    heap_bytes = []
    for _ in range(30):
        assert run_first_step(design, [0.3, 0.0], [], [1e-30]).status != Status.SOLVED
        assert run_first_step(design, [0.3, 0.0], [], [1.0]).status == Status.SOLVED
        gc.collect(1)
        counts = mallinfo().counts
        heap_bytes.append(counts[4] + counts[7])  # bytes mapped, and bytes in use on the heap
    assert heap_bytes[-1] - heap_bytes[9] < 1e6  # twenty leaked solvers would take several megabytes


@pytest.mark.slow
def test_generating_is_repeatable_and_prints_nothing(tmp_path, monkeypatch, capfd):
    first = lw.generate(create_pendulum_design())
    temporary_directory = tmp_path / "it's a directory"
    temporary_directory.mkdir()
    (tmp_path / "the cache/acados").mkdir(parents=True)
    for installed in (get_cache_directory() / "acados").glob("0.*"):
        (tmp_path / "the cache/acados" / installed.name).symlink_to(installed)
    monkeypatch.setenv("LOOPWRIGHT_CACHE", str(tmp_path / "the cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    second = lw.generate(create_pendulum_design())
    assert (second.hash, second.files) == (first.hash, first.files)
    assert not [name for name, text in second.files.items() if str(tmp_path) in text or f"{Path.home()}/" in text]
    assert run_first_step(create_pendulum_design(), [0.3, 0.0], [], [1.0]).status == Status.SOLVED
    assert capfd.readouterr().out == ""


def test_a_networks_size_adds_weights_but_no_statements():
    def count_statements(width):
        random = np.random.default_rng(0)
        shapes = [(width, 2, "tanh"), (width, width, "relu"), (1, width, "linear")]
        network = lw.Network([lw.Layer(random.normal(size=(o, i)) / i, np.ones(o), kind) for o, i, kind in shapes])
        model = lw.Model(states=["x"], inputs=["u"], dynamics=lambda v: network([v.x, v.u]))
        mpc = lw.MPC(model, dt=0.1, horizon=5, weights={"x": 1, "u": 1}, backend="acados")
        return sum(text.count(";") for text in lw.generate(lw.Design(mpc)).files.values())

    assert count_statements(128) < 1.05 * count_statements(16)
