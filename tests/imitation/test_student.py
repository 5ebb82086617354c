"""Networks with specified weights, whose outputs are known exactly."""

import copy
import re

import casadi as ca
import numpy as np
import onnxruntime
import pytest

import loopwright as lw
from loopwright.errors import DesignError, ModelError
from loopwright.imitation.features import Features
from loopwright.imitation.recording import Recorder
from loopwright.onnx_files.network_file import NetworkFormat
from loopwright_hil import Status

MOTOR = lw.plants.dc_motor()
BOUNDS = {"voltage": (-24, 24)}
PID = lw.PID(MOTOR, dt=0.01, track="speed", kp=10, ki=30, kd=0.5, bounds=BOUNDS)
TERMS = ["speed.error", "pid.integral", "pid.rate"]
RANGES = {"speed.error": (-1, 1), "pid.integral": (-24, 24), "pid.rate": (-50, 50)}
SUM = lw.Network([lw.Layer([[10, 1, -0.5]], [0])])
SATURATING = lw.Scenario(
    MOTOR, duration=4, reference={"speed": lw.steps({0.1: 4, 2: -4})}, noise={"speed": 0.02}, dropout={"speed": 0.05}
)


def test_the_sum_of_a_pids_terms_is_that_pid_through_saturation_and_missing_samples():
    teacher_run = lw.simulate(lw.Design(PID), SATURATING)
    student_run = lw.simulate(lw.Design(lw.Imitation(PID, SUM, TERMS)), SATURATING)
    assert np.count_nonzero(np.abs(teacher_run["voltage"]) == 24) > 20
    assert student_run.difference(teacher_run)["voltage"].worst < 1e-3


def test_the_student_of_a_network_has_the_same_features():
    teacher = lw.Imitation(PID, SUM, TERMS, ranges=RANGES)
    run = lw.simulate(lw.Design(teacher), SATURATING.replace(dropout={}))
    examples = Recorder(lw.Design(teacher), Features(teacher, None)).label_run(run)
    np.testing.assert_allclose(np.clip(examples.features @ [10, 1, -0.5], -24, 24), run["voltage"], atol=1e-3)


def test_an_adaptive_law_is_a_fallback_only_as_the_teacher_and_does_not_adapt():
    arm = lw.Model(states=["angle", "rate"], inputs=["torque"], dynamics=lambda v: [v.rate, v.torque])
    law = lw.Adaptive(arm, dt=0.01, track={"angle": "rate"}, envelope={"angle": (-2, 2), "rate": (-3, 3)}, bandwidth=8)
    feature_names = ["angle.error", "angle.acceleration.reference"]
    student = lw.Imitation(law, lw.Network([lw.Layer([[3, 1]], [0])]), feature_names, ranges={"angle.error": (-1, 1)})
    scenario = lw.Scenario(arm, duration=0.01, reference={"angle": 1, "angle.acceleration": 2})
    assert lw.simulate(lw.Design(student), scenario)["torque"] == 5
    far = scenario.replace(reference={"angle": 1.5})
    assert lw.simulate(lw.Design(student), far)["torque"] == pytest.approx(lw.simulate(lw.Design(law), far)["torque"])
    with pytest.raises(DesignError, match="must not be an adaptive law"):
        student.with_fallback(copy.copy(law))


def test_the_gain_and_bounds_can_be_tuned():
    design = lw.Design(lw.Imitation(PID, SUM, TERMS))
    scenario = lw.Scenario(MOTOR, duration=0.01, reference={"speed": 1})
    assert lw.simulate(design, scenario.replace(tunables={"network.gain": 0.5}))["voltage"] == pytest.approx(10.3 / 2)
    assert lw.simulate(design, scenario.replace(tunables={"voltage.high": 3}))["voltage"] == 3


def test_fallback_is_active_out_of_range_and_for_the_hold_time_and_is_reset():
    def count_up(v, reference):
        return {"voltage": v.size + v.count + 1e-20 * v.speed, "count": v.count + 1}

    fallback = lw.Law(MOTOR, dt=0.01, step=count_up, gains={"size": 0}, memory={"count": 0}, bounds={"voltage": (0, 5)})
    student = lw.Imitation(PID, lw.Network([lw.Layer([[0, 0, 0]], [-1])]), TERMS, ranges=RANGES, fallback=fallback)
    reference = [0, 1.05, 1.2, 0, 0, 0, 0, -3, -3, -3, 0, 0, 0]
    tunables = {"network.hold": 0.02, "fallback.size": 2}
    run = lw.simulate(
        lw.Design(student), lw.Scenario(MOTOR, duration=0.13, reference={"speed": reference}, tunables=tunables)
    )
    np.testing.assert_allclose(run["voltage"], [-1, -1, 2, 3, 4, -1, -1, 2, 3, 4, 5, 5, -1])
    assert np.array_equal(run.status, np.where(run["voltage"] > 0, Status.HANDED_OVER, Status.SOLVED))
    assert {name: np.flatnonzero(steps).tolist() for name, steps in student.outside(run).items()} == {
        "speed.error": [2, 7, 8, 9]
    }


def test_the_teacher_takes_over_from_a_network_that_is_wrong_outside_its_range(tmp_path):
    ramps = lw.Layer([[1, 0, 0], [10, 1, -0.5], [-10, -1, 0.5]], [-1.2, 0, 0], "relu")
    student = lw.Imitation(PID, lw.Network([ramps, lw.Layer([[-100, 1, -1]], [0])]), TERMS, ranges=RANGES)
    teacher_run, alone, guarded = (
        lw.simulate(lw.Design(law), SATURATING) for law in (PID, student.with_fallback(None), student)
    )
    assert guarded.difference(teacher_run)["speed"].worst < 1e-4 and alone.difference(teacher_run)["speed"].worst > 1
    assert re.search(r"trained range, its fallback drove +in \d+ of 400 steps, first at 0.1", repr(guarded))
    assert "trained range, with no fallback" in alone.report(tmp_path / "report.html").read_text()


def test_the_student_of_an_mpc_trips_the_supervisor_once_it_stays_outside_its_range():
    teacher = lw.MPC(MOTOR, dt=0.01, horizon=1, weights={"speed": 1}, bounds=BOUNDS)
    network = lw.Network([lw.Layer([[2]], [0])])
    ranges = {"speed.reference": (-1, 1)}
    student = lw.Imitation(teacher, network, ["speed.error"], ranges=ranges)
    design = lw.Design(student, supervisor=lw.Supervisor(fault_output={"voltage": -1}, ride_through=2))
    reference = np.array([1, 2, 2, 1, 2, 2, 2, 1])
    run = lw.simulate(design, lw.Scenario(MOTOR, duration=0.08, reference={"speed": reference}))
    assert np.flatnonzero(run.status == Status.UNTRAINED).tolist() == [1, 2, 4, 5, 6]
    np.testing.assert_allclose(run["voltage"], [*2 * (reference - run["speed"])[:6], -1, -1], rtol=1e-6)
    assert run.first_fault[:2] == ("solver", 0.06)


def test_a_fallback_that_gives_nan_fails_and_does_not_drive_to_its_bound():
    root = lw.Law(MOTOR, dt=0.01, step=lambda v, _: {"voltage": ca.sqrt(v.speed - 1)}, bounds=BOUNDS)
    student = lw.Imitation(PID, SUM, TERMS, ranges=RANGES, fallback=root)
    run = lw.simulate(lw.Design(student), lw.Scenario(MOTOR, duration=0.01, reference={"speed": 5}))
    assert (run.status[0], run["voltage"][0]) == (Status.FAILED, 0)


@pytest.mark.parametrize("preview", [True, False])
def test_training_features_equal_those_of_the_generated_c(preview):
    """The network is a random sum of all of them, behind an estimator and in front of a previewing MPC."""
    teacher = lw.MPC(MOTOR, dt=0.01, horizon=6, weights={"speed": 10}, rate_weights={"voltage": 0.1}, bounds=BOUNDS)
    features = Features(teacher, None, ["weight.speed"])
    assert {"speed.ahead4", "current", "load", "voltage.last", "weight.speed"} <= set(features.names)
    weights = np.random.default_rng(0).uniform(-0.3, 0.3, (1, len(features.names)))
    student = lw.Imitation(teacher, lw.Network([lw.Layer(weights, [0])]), features.names)
    scenario = lw.Scenario(
        MOTOR,
        duration=0.5,
        reference={"speed": lambda t: np.sin(20 * t)},
        tunables={"weight.speed": lw.steps({0.2: 20})},
        noise={"speed": 0.02},
        preview=preview,
    )
    run = lw.simulate(lw.Design(student, lw.EKF(MOTOR, measured={"speed": 0.02}, estimate=["load"])), scenario)
    np.testing.assert_allclose(
        features.compute_table(run, run["voltage"][:, None]) @ weights[0], run["voltage"], atol=1e-5
    )


def test_replayed_teacher_reproduces_its_inputs_with_an_estimator():
    model = MOTOR.extend(outputs={"power": lambda v: v.speed * v.current}).with_disturbance("voltage")

    def compute_step(v, reference):
        command = 5 * (reference["speed[2]"] - v.speed) - 0.1 * v.power - v.voltage_disturbance
        return {"voltage": v.trim + command, "trim": 0.9 * v.trim + 0.1 * ca.tanh(command)}

    law = lw.Law(model, dt=0.01, step=compute_step, references=["speed"], memory={"trim": 1}, horizon=2)
    design = lw.Design(law, lw.EKF(model, measured={"speed": 0.02}))
    run = lw.simulate(design, SATURATING.replace(duration=2, bias={"voltage": 1}))
    examples = Recorder(design, Features(law, None)).label_run(run)
    assert len(examples) == len(run)
    np.testing.assert_allclose(examples.inputs[:, 0], run["voltage"], atol=1e-4)


def test_a_saved_imitation_gives_the_same_c_and_runs_in_onnx_runtime(tmp_path):
    student = lw.Imitation(PID, SUM, TERMS, ranges=RANGES)
    path = student.save(tmp_path / "pid.onnx")
    assert lw.generate(lw.Design(lw.load_imitation(path, lw.Design(PID)))).hash == lw.generate(lw.Design(student)).hash
    assert onnxruntime.InferenceSession(path).run(None, {"input": np.float32([[1, 2, 4]])})[0] == 10
    with pytest.raises(ModelError, match=r"pid.ki is 30, but this one's is 20"):
        lw.load_imitation(path, lw.PID(MOTOR, dt=0.01, track="speed", kp=10, ki=20, kd=0.5, bounds=BOUNDS))


def test_a_saved_imitation_loads_with_a_renamed_teacher_class_that_has_one_more_tunable(tmp_path):
    class RenamedPID(lw.PID):
        def __init__(self):
            super().__init__(MOTOR, dt=0.01, track="speed", kp=10, ki=30, kd=0.5, bounds=BOUNDS)

    path = lw.Imitation(PID, SUM, TERMS).save(tmp_path / "pid.onnx")
    assert lw.load_imitation(path, RenamedPID()).sees == tuple(TERMS)

    # A file from a release whose PID had one tunable fewer.
    file_format = NetworkFormat("imitation of a controller", 2)
    network, description = file_format.load_network(path)
    del description["teacher"]["tunables"]["pid.filter_time"]
    file_format.save_network(path, network, description)
    assert lw.load_imitation(path, PID).sees == tuple(TERMS)


def test_loading_rejects_a_teacher_of_another_type_or_with_another_weight(tmp_path):
    teacher = lw.MPC(MOTOR, dt=0.01, horizon=1, weights={"speed": 1}, bounds=BOUNDS)
    network = lw.Network([lw.Layer([[2]], [0])])
    path = lw.Imitation(teacher, network, ["speed.error"]).save(tmp_path / "mpc.onnx")
    with pytest.raises(ModelError, match=r"weight.current is absent"):
        lw.load_imitation(path, lw.MPC(MOTOR, dt=0.01, horizon=1, weights={"speed": 1, "current": 1}, bounds=BOUNDS))
    path = lw.Imitation(PID, SUM, TERMS).save(tmp_path / "pid.onnx")
    with pytest.raises(ModelError, match=r"pid.kp is 10, but this one's is absent"):
        lw.load_imitation(path, lw.LQR(MOTOR, dt=0.01, weights={"speed": 1, "voltage": 1}, bounds=BOUNDS))


def test_format_version_1_is_migrated(tmp_path):
    teacher = {"kind": "OldName", "list of inputs": "voltage [V]", "dt": "0.01", "horizon": "0", "load": "0"}
    teacher |= {"voltage.low": "-24", "voltage.high": "24", "pid.kp": "10"}
    iteration = {"examples": 400, "error": {"voltage": 0.5}, "strayed": 1, "excess_cost": 0.25}
    description = {"teacher": teacher, "sees": TERMS, "ranges": RANGES, "lessons": [iteration]}
    path = NetworkFormat("imitation of a controller", 1).save_network(tmp_path / "pid.onnx", SUM, description)
    migrated = lw.load_imitation(path, PID)
    reloaded = lw.load_imitation(migrated.save(path), PID)
    assert reloaded.ranges == RANGES
    assert [vars(metrics) for metrics in reloaded.lessons] == [iteration]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sees": ["speed.eror", *TERMS[1:]]}, "Did you mean 'speed.error'"),
        ({"sees": TERMS[1:]}, "from the 2 features"),
        ({"ranges": {"speed.error": (1, -1)}}, "lower number first"),
        ({"ranges": {"speed.error": (0, None)}}, "finite"),
        ({"fallback": PID, "ranges": None}, "Give ranges"),
        ({"fallback": lw.PID(MOTOR, dt=0.02, track="speed", kp=1)}, "same inputs and dt"),
        ({"fallback": lw.MPC(MOTOR, dt=0.01, horizon=2, weights={"speed": 1})}, "lw.Supervisor"),
    ],
)
def test_invalid_arguments_raise_design_error(changes, message):
    with pytest.raises(DesignError, match=message):
        lw.Imitation(PID, SUM, **{"sees": TERMS, "ranges": RANGES} | changes)
