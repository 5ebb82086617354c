"""The default supervisor stops on a failed sensor, and not on a load, a model error, friction or a stall."""

import casadi as ca
import numpy as np
import pytest

import loopwright as lw
from benchmarks.studies import default_loops

VOLTAGE = {"voltage": (-12, 12)}


def create_motor(gain=1.0):
    """Its back-EMF is most of the voltage. The sensor reads `sign` times the speed, and `brake` holds the shaft."""

    def compute_rates(v):
        friction = v.brake * v.shaft + v.coulomb * ca.tanh(50 * v.shaft)
        return [
            gain * (500 * v.current - 0.5 * v.shaft - v.load - friction),
            200 * (v.voltage - v.current - 0.05 * v.shaft),
        ]

    return lw.Model(
        states=["shaft", "current"],
        inputs=["voltage"],
        parameters={"load": 0.0, "sign": 1.0, "brake": 0.0, "coulomb": 0.0},
        outputs=["speed"],
        dynamics=compute_rates,
        observe=lambda v: [v.sign * v.shaft],
    )


PLANT = create_motor()
MODEL = lw.Model(
    states=["speed", "current"],
    inputs=["voltage"],
    parameters={"load": 0.0},
    dynamics=lambda v: [500 * v.current - 0.5 * v.speed - v.load, 200 * (v.voltage - v.current - 0.05 * v.speed)],
)
PID = lw.PID(MODEL, dt=0.001, track="speed", kp=0.04, ki=1.2, bounds=VOLTAGE)
MPC = lw.MPC(
    MODEL,
    dt=0.001,
    horizon=10,
    weights={"speed": 1},
    rate_weights={"voltage": 100},
    bounds=VOLTAGE | {"current": (-3, 3)},
)


def create_supervised_design(controller, estimator=None, **options):
    return lw.Design(controller, estimator, supervisor=lw.Supervisor(fault_output={"voltage": 0}, **options))


DESIGNS = {
    "pid": create_supervised_design(PID),
    "mpc": create_supervised_design(MPC, lw.EKF(MODEL, measured={"speed": 0.2, "current": 0.01}, estimate=["load"])),
}
SENSORS = {
    "noisy": {"noise": {"speed": 0.2}},
    "quantised": {"resolution": {"speed": 0.5}},
    "exact": {},
}
STEPS = {"speed": lw.steps({0.1: 50, 0.8: 100})}
FAULTS = {
    "stuck at rest": (0.6, {"faults": [lw.Stuck("speed", 0.6)]}),
    "stuck in motion": (0.815, {"faults": [lw.Stuck("speed", 0.815)]}),
    "unplugged": (0.6, {"faults": [lw.Stuck("speed", 0.6, value=0)]}),
    "unplugged from the start": (0, {"faults": [lw.Stuck("speed", 0, value=0)]}),
    "at its rail": (0.6, {"faults": [lw.Stuck("speed", 0.6, value=300)]}),
    "only noise from the start": (0, {"parameters": {"sign": 0}}),
    "reversed": (0.6, {"parameters": {"sign": lw.steps({0.6: -1})}}),
    "reversed from the start": (0, {"parameters": {"sign": -1}}),
}


def simulate(design, plant=PLANT, reference=STEPS, **options):
    return lw.simulate(design, lw.Scenario(plant, duration=1.5, reference=reference, substeps=2, **options))


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("design", DESIGNS)
def test_a_failed_sensor_stops_the_motor(design, sensor, fault):
    start, options = FAULTS[fault]
    run = simulate(DESIGNS[design], **SENSORS[sensor], **options)
    cause, time, signal = run.first_fault
    assert (cause, signal) == ("sensor", "speed")
    assert start <= time < 1.1
    assert run["voltage"][-1] == 0
    # The supply alone would give 235 rad/s.
    assert np.abs(run["shaft"]).max() < 200


@pytest.mark.parametrize("gain", [0.8, 1.2])
@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("design", DESIGNS)
def test_model_errors_loads_friction_and_outliers_do_not_trip(design, sensor, gain):
    loads = [lw.steps({0: 500, 0.5: -800, 0.8: 800}), lambda t: 700 * t, lambda t: 600 * np.sin(9 * t)]
    reference = {"speed": lw.steps({0.1: 50, 0.4: 0, 0.6: -50, 0.8: 50})}
    for seed, load in enumerate(loads):
        run = simulate(
            DESIGNS[design],
            create_motor(gain),
            reference,
            parameters={"load": load, "coulomb": 200},
            faults=[lw.Spike("speed", 0.3, -50), lw.Spike("speed", 1.2, 1e3)],
            seed=seed,
            **SENSORS[sensor],
        )
        assert run.first_fault is None


@pytest.mark.parametrize("brake", [lw.steps({0.6: 2e4}), 2e4])
def test_a_current_sensor_tells_a_stall_from_an_unplugged_encoder(brake):
    run = simulate(DESIGNS["mpc"], parameters={"brake": brake}, resolution={"speed": 0.5}, noise={"current": 0.01})
    assert run.first_fault is None
    assert run.measurements["speed"][-1] == 0
    assert run["current"][-1] == pytest.approx(3, abs=0.1)


@pytest.mark.slow
def test_static_friction_needs_a_deadband_and_a_sensor_can_be_exempt():
    options = {"parameters": {"coulomb": 2500}, "resolution": {"speed": 0.5}, "reference": {"speed": 10}}
    assert simulate(DESIGNS["pid"], **options).first_fault.cause == "sensor"
    for design in (
        create_supervised_design(PID, deadband={"voltage": 6}),
        create_supervised_design(PID, unchecked_sensors=["speed"]),
    ):
        run = simulate(design, **options)
        assert run.first_fault is None
        assert run["shaft"][-1] == pytest.approx(10, abs=1)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("load", [400, 800, 1600])
def test_a_load_that_arrives_with_a_reference_step_is_no_reversal(design, load):
    reference = {"speed": lw.steps({0: 50, 0.8: 60})}
    run = simulate(DESIGNS[design], reference=reference, parameters={"load": lw.steps({0.8: load})}, **SENSORS["noisy"])
    assert run.first_fault is None


@pytest.mark.parametrize("options", [{"initial": {"shaft": 20}}, {"reference": {"speed": lambda t: 40 * t}}])
def test_a_reversed_sensor_is_detected_without_a_reference_step(options):
    run = simulate(DESIGNS["pid"], parameters={"sign": -1}, **{"reference": {}} | options, **SENSORS["noisy"])
    assert run.first_fault.cause == "sensor"


def test_a_reversed_sensor_on_a_fast_unstable_plant_trips_before_the_error_triples():
    model = lw.Model(states=["x"], inputs=["u"], dynamics=lambda v: [v.x + v.u])
    plant = lw.Model(
        states=["z"], inputs=["u"], outputs=["x"], dynamics=lambda v: [v.z + v.u], observe=lambda v: [-v.z]
    )
    controller = lw.LQR(model, dt=0.1, weights={"x": 1, "u": 0.3}, bounds={"u": (-4, 4)})
    design = lw.Design(controller, lw.EKF(model, measured={"x": 0.002}), supervisor=lw.Supervisor())
    run = lw.simulate(design, lw.Scenario(plant, duration=6, reference={"x": lw.steps({0.3: 1})}))
    assert run.first_fault.cause == "sensor"
    assert np.abs(run["z"][run.time <= run.first_fault.time]).max() < 4


def test_an_outlier_in_the_first_sample_is_no_jump():
    assert simulate(DESIGNS["mpc"], faults=[lw.Spike("speed", 0, 100)], **SENSORS["noisy"]).first_fault is None


def test_a_placeholder_model_of_the_wrong_sign_is_not_trusted():
    placeholder = lw.Model(states=["speed"], inputs=["voltage"], dynamics=lambda v: [-500 * v.voltage - 25 * v.speed])
    run = simulate(
        create_supervised_design(lw.PID(placeholder, dt=0.001, track="speed", kp=0.04, ki=1.2, bounds=VOLTAGE))
    )
    assert run.first_fault is None
    assert run["shaft"][-1] == pytest.approx(100, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("index", [1, 14, 38, 45])
def test_default_loops_on_random_plants(index):
    counts = default_loops.evaluate_draw(index)
    assert counts["fault_count"] == 6
    assert counts["failed_loop_count"] == counts["false_trip_count"] == counts["missed_fault_count"] == 0


@pytest.mark.slow
def test_a_load_estimate_does_not_start_so_wide_that_it_saturates_a_nonlinear_input():
    counts = default_loops.evaluate_draw(215, controllers=("MPC",))
    assert (counts["loop_count"], counts["failed_loop_count"]) == (1, 0)
