"""A model's own dead time, as a plant and under a controller."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.errors import DesignError, ModelError
from loopwright.imitation.features import Features
from loopwright.imitation.recording import Recorder
from loopwright.protocol import Mode


def create_pipe(delay):
    return lw.Model(states=["flow"], inputs=["valve"], dynamics=lambda v: [(2 * v.valve - v.flow) / 4], delay=delay)


def test_plant_delay_and_scenario_delay_add_up():
    design = lw.Design(lw.OpenLoop(create_pipe(3.2), dt=0.5))
    run = lw.simulate(design, lw.Scenario(create_pipe(3.2), duration=10, reference={"valve": 1}, delay={"valve": 1}))
    assert run["flow"] == pytest.approx(2 * -np.expm1(-np.maximum(run.time - 4.2, 0) / 4), abs=1e-5)


def test_mpc_controls_as_if_there_were_no_delay():
    def simulate_flow(delay):
        model = create_pipe(delay).with_constants()
        mpc = lw.MPC(model, dt=0.5, horizon=10, weights={"flow": 1, "valve": 0.01}, bounds={"valve": (0, 3)})
        scenario = lw.Scenario(model, duration=40, reference={"flow": lw.steps({20: 2})})
        return lw.simulate(lw.Design(mpc), scenario)["flow"]

    assert simulate_flow(10) == pytest.approx(simulate_flow(0), abs=1e-3)


def test_only_model_based_designs_compensate_the_delay():
    model = create_pipe(10)
    pid = lw.PID(model, dt=0.5, track="flow", kp=1)
    mpc = lw.MPC(model, dt=0.5, horizon=5, weights={"flow": 1})
    assert not lw.Design(pid).delay
    assert lw.Design(pid, lw.EKF(model, measured={"flow": 0.1})).delay.steps == 20
    assert lw.Design(mpc, delay=1).with_controller(pid).with_controller(mpc).delay.steps == 22


def test_a_network_compensates_the_delay_as_its_teacher_does():
    model = create_pipe(10)
    network = lw.Network([lw.Layer([[1.0]], [0])])
    pid = lw.PID(model, dt=0.5, track="flow", kp=1)
    lqr = lw.LQR(model, dt=0.5, weights={"flow": 1, "valve": 1})
    assert lw.Design(lw.Imitation(lqr, network, ["flow"])).delay.steps == 20
    assert not lw.Design(lw.Imitation(pid, network, ["flow"])).delay
    assert lw.Design(lw.Imitation(pid, network, ["flow"]), delay=10).lowered.control_task.corrects_prediction


def test_a_model_based_fallback_compensates_both_delays():
    model = create_pipe(10)
    pid = lw.PID(model, dt=0.5, track="flow", kp=1)
    lqr = lw.LQR(model, dt=0.5, weights={"flow": 1, "valve": 1})
    for fallback, steps in ((pid, 0), (lqr, 22)):
        assert lw.Design(lqr, delay=1, supervisor=lw.Supervisor(fallback=fallback)).fallback.delay.steps == steps


def test_a_fallback_takes_over_a_steady_plant_without_a_bump():
    lqr = lw.LQR(create_pipe(10), dt=0.5, weights={"flow": 1, "valve": 0.3})
    scenario = lw.Scenario(create_pipe(10), duration=70, reference={"flow": 4}, faults=[lw.Inject("solver", 40)])
    run = lw.simulate(lw.Design(lqr, supervisor=lw.Supervisor(fallback=lqr)), scenario)
    assert run.mode[-1] == Mode.FALLBACK and run["flow"][80:] == pytest.approx(4, abs=1e-3)


def test_a_recorded_examples_match_a_delayed_teacher():
    lqr = lw.LQR(create_pipe(10), dt=0.5, weights={"flow": 1, "valve": 0.3})
    run = lw.simulate(lw.Design(lqr), lw.Scenario(create_pipe(10), duration=40, reference={"flow": lw.steps({15: 4})}))
    examples = Recorder(lw.Design(lqr), Features(lqr, None)).label_run(run)
    assert np.ptp(examples.inputs) > 2 and examples.run_inputs == pytest.approx(examples.inputs, abs=1e-3)


def test_predictions_from_before_a_sensors_outage_correct_nothing():
    pid = lw.PID(create_pipe(5), dt=0.5, track="flow", kp=1, ki=0.25)
    scenario = lw.Scenario(
        create_pipe(5), duration=120, reference={"flow": 1}, faults=[lw.Missing("flow", start=40, end=80)]
    )
    flow = lw.simulate(lw.Design(pid, delay=5), scenario)["flow"]
    # The plant has run down, and the integral still has its steady value.
    undelayed = lw.simulate(
        lw.Design(pid), lw.Scenario(create_pipe(0), duration=120, reference={"flow": 1}, faults=scenario.faults)
    )
    assert flow[170:] == pytest.approx(undelayed["flow"][160:-10], abs=0.01)


def test_invalid_delays_raise():
    with pytest.raises(ModelError, match="zero or more"):
        create_pipe(-1)
    with pytest.raises(ModelError, match="whole number of steps"):
        lw.Model.from_matrices([[0.9]], [[1]], dt=0.1, delay=0.25)
    with pytest.raises(DesignError, match=r"Use a dt above 0\.01 s"):
        lw.Design(lw.LQR(create_pipe(10), dt=0.001, weights={"flow": 1, "valve": 1}))
    with pytest.raises(DesignError, match="the estimator's has 10 s"):
        lw.Design(lw.PID(create_pipe(0), dt=0.5, track="flow", kp=1), lw.EKF(create_pipe(10), measured={"flow": 0.1}))
