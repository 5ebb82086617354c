"""The state machine, driven in lock-step through the target."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import loopwright as lw
from loopwright.errors import DesignError, LinkError
from loopwright_hil import Fault, Mode, Status, open_target

NAN = math.nan
FAULT_VOLTAGE = 1.5
MOTOR = lw.plants.dc_motor()
BOUNDS = {"voltage": (-24, 24)}
PI = lw.PID(MOTOR, dt=0.01, track="speed", kp=2, ki=100, bounds=BOUNDS)
FULL_STATE_MPC = lw.MPC(MOTOR, dt=0.01, horizon=4, weights={"speed": 100, "voltage": 1e-3}, bounds=BOUNDS)


def create_design(controller=PI, estimator=None, **options):
    options = {"fault_output": {"voltage": FAULT_VOLTAGE}, "envelope": {"speed": (-4, 4)}} | options
    return lw.Design(controller, estimator, supervisor=lw.Supervisor(**options))


WITHOUT_FALLBACK = create_design()
WITH_FALLBACK = create_design(FULL_STATE_MPC, fallback=lw.PID(MOTOR, dt=0.01, track="speed", kp=3), recovery_time=0.1)


def step_voltages(target, *samples):
    return [float(target.step(sample if isinstance(sample, list) else [sample]).inputs[0]) for sample in samples]


def test_firmware_starts_disarmed_and_arming_resets_all_but_references_and_tunables():
    with open_target(WITHOUT_FALLBACK, arm=False) as target:
        target.set_reference(0, [1])
        target.set_tunable("pid.kp", 5)
        result = target.step([0])
        assert (*result.inputs, result.mode, result.status) == (FAULT_VOLTAGE, Mode.DISARMED, Status.IDLE)
        for _ in range(2):
            target.arm()
            assert step_voltages(target, 0, 0, 0) == [6, 7, 8]  # kp e, and ki dt e more at each step
            target.disarm()
            assert step_voltages(target, 0) == [FAULT_VOLTAGE]


@pytest.mark.parametrize(
    ("bad_sample", "fault"), [(NAN, "SENSOR"), (1e30, "SENSOR"), (-math.inf, "SENSOR"), (5, "ENVELOPE")]
)
def test_three_bad_samples_are_ridden_through_and_the_fourth_latches(bad_sample, fault):
    with open_target(WITHOUT_FALLBACK) as target:
        target.set_reference(0, [1])
        step_voltages(target, *[0, bad_sample, bad_sample, bad_sample] * 3, 0, bad_sample, bad_sample, bad_sample)
        assert target.state()[:2] == (Mode.ARMED, Fault.NONE)
        assert step_voltages(target, bad_sample, 0, 0) == [FAULT_VOLTAGE] * 3
        assert target.state() == (Mode.SAFE, Fault[fault], 16, "speed")
        with pytest.raises(LinkError, match=rf"{Fault[fault].words} \(speed\) in step 16"):
            target.arm()
        target.clear()
        assert target.state().words == "disarmed"
        target.arm()
        assert step_voltages(target, 0) == [3]


def test_a_long_ride_through_holds_the_output_and_a_start_without_samples_gives_the_fault_output():
    with open_target(create_design(ride_through=8)) as target:
        target.set_reference(0, [1])
        # The integral gains 1 V in each of the nine periods between the two samples, and nothing before the first.
        assert step_voltages(target, NAN, NAN, 0, *[NAN] * 8, 0) == pytest.approx(
            [FAULT_VOLTAGE, FAULT_VOLTAGE, *[3] * 9, 12]
        )


def test_each_sensor_is_checked_at_its_sample_rate():
    estimator = lw.EKF(MOTOR, measured={"speed": 0.02, "current": 0.1}, sample_time={"current": 0.05})
    with open_target(create_design(FULL_STATE_MPC, estimator)) as target:
        step_voltages(target, *[[0, 0], *[[0, NAN]] * 19] * 2)
        assert target.state().mode is Mode.ARMED
        assert step_voltages(target, [0, NAN]) == [FAULT_VOLTAGE]
        assert target.state().signal == "current"


def test_an_envelope_may_hold_an_estimate():
    with open_target(
        create_design(FULL_STATE_MPC, lw.EKF(MOTOR, measured={"speed": 10}), envelope={"current": (None, 1)})
    ) as target:
        target.set_reference(0, [5, 0])
        currents = [target.step([0]).estimate[1] for _ in range(12)]
        first = next(step for step, current in enumerate(currents) if current > 1)
        assert target.state() == (Mode.SAFE, Fault.ENVELOPE, first + 3, "current")


def test_an_infeasible_solve_is_used():
    bounds = BOUNDS | {"current": (-1, 1)}
    with open_target(
        create_design(lw.MPC(MOTOR, dt=0.01, horizon=4, weights={"speed": 1, "voltage": 1}, bounds=bounds))
    ) as target:
        results = [target.step([0, 5]) for _ in range(10)]
    assert {result.mode for result in results} == {Mode.ARMED}
    assert {result.status for result in results} <= {Status.INFEASIBLE, Status.CAPPED}
    assert results[-1].inputs == pytest.approx([-24], abs=0.1)


def test_the_fallback_follows_the_preview_within_the_tuned_bounds():
    with open_target(WITH_FALLBACK) as target:
        target.inject("deadline", "sense")
        for ahead in range(4):
            target.set_reference(ahead, [ahead + 1, 0])
        target.set_tunable("voltage.high", 10)
        assert step_voltages(target, *[[0, 0]] * 5) == [3, 6, 9, 10, 10]
        assert target.state()[:2] == (Mode.FALLBACK, Fault.DEADLINE)
        target.inject("deadline")
        assert step_voltages(target, [0, 0]) == [FAULT_VOLTAGE]


@pytest.mark.parametrize(("samples", "mode"), [([0, NAN], Mode.FALLBACK), ([NAN, 0], Mode.SAFE)])
def test_the_fallback_takes_over_only_if_its_sensors_are_valid(samples, mode):
    with open_target(WITH_FALLBACK) as target:
        step_voltages(target, *[samples] * 30)
        assert target.state()[:2] == (mode, Fault.SENSOR)


@pytest.mark.parametrize(("outside_steps", "mode"), [(13, Mode.FALLBACK), (14, Mode.SAFE)])
def test_the_fallback_has_its_recovery_time_and_no_more(outside_steps, mode):
    with open_target(WITH_FALLBACK) as target:
        assert step_voltages(target, *[[5, 0]] * outside_steps, [0, 0])[3] == -15
        assert target.state() == (mode, Fault.ENVELOPE, 3, "speed")


def test_an_estimate_that_stays_outside_the_envelope_stops_the_fallback():
    estimator = lw.EKF(MOTOR, measured={"speed": 10})
    with open_target(
        create_design(FULL_STATE_MPC, estimator, envelope={"current": (-1, 1)}, fallback=PI, recovery_time=0.1)
    ) as target:
        target.set_reference(0, [5, 0])
        modes = [target.step([0]).mode for _ in range(30)]
    assert (modes.count(Mode.FALLBACK), modes[-1]) == (10, Mode.SAFE)


@pytest.mark.parametrize(("speed", "mode"), [(0.2, Mode.FALLBACK), (2, Mode.SAFE)])
def test_an_estimated_envelope_holds_under_the_fallback(speed, mode):
    # At rest the current is twice the speed, and no sensor shows it.
    fallback = lw.PID(MOTOR, dt=0.01, track="speed", kp=2, ki=10)
    estimator = lw.EKF(MOTOR, measured={"speed": 0.01})
    supervised = create_design(
        FULL_STATE_MPC, estimator, envelope={"current": (-1, 1)}, fallback=fallback, recovery_time=0.1
    )
    faults = [lw.Inject("deadline", 0.1)]
    run = lw.simulate(
        supervised, lw.Scenario(MOTOR, duration=3, reference={"speed": lw.steps({1: speed})}, faults=faults)
    )
    assert run.mode[-1] == mode
    assert run["current"].max() < 3


def test_a_fallback_that_needs_the_state_gets_an_estimator():
    regulator = lw.LQR(MOTOR, dt=0.01, weights={"speed": 10, "voltage": 1}, bounds=BOUNDS)
    estimator = lw.EKF(MOTOR, measured={"speed": 0.02})
    with open_target(create_design(PI, estimator, fallback=regulator)) as supervised:
        supervised.inject("deadline", "sense")
        with open_target(lw.Design(regulator, estimator)) as unsupervised:
            assert step_voltages(supervised, 1, 0.9, 0.7) == step_voltages(unsupervised, 1, 0.9, 0.7) != [0, 0, 0]


def test_without_a_supervisor_nothing_latches():
    with open_target(lw.Design(PI)) as target:
        target.set_reference(0, [1])
        assert step_voltages(target, 0, *[NAN] * 5, 0) == [3, 3, 3, 3, 0, 0, 4]


SAMPLES = st.sampled_from([0, 0, 1, NAN, 5, -1e38])
INJECTIONS = st.tuples(st.sampled_from(["solver", "deadline", "link", "cpu"]), st.sampled_from(["sense", "output"]))


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.tuples(SAMPLES, SAMPLES, st.integers(1, 6)) | INJECTIONS | st.sampled_from(["disarm", "resume"])))
def test_whatever_happens_the_outputs_are_safe_and_the_first_cause_stays(events):
    with open_target(WITH_FALLBACK) as target:
        latched = Fault.NONE
        for event in events:
            if event == "disarm":
                target.disarm()
            elif event == "resume":
                target.clear()
                target.arm()
                latched = Fault.NONE
            elif len(event) == 2:
                target.inject(*event)
            else:
                for result in (target.step(event[:2]) for _ in range(event[2])):
                    assert abs(result.inputs[0]) <= 24
                    assert result.mode in (Mode.ARMED, Mode.FALLBACK) or result.inputs[0] == FAULT_VOLTAGE
                    assert not latched or result.fault in (latched, Fault.CPU)
                    assert not (result.fault and result.mode is Mode.ARMED)
                    latched = result.fault


def test_tunables_are_acknowledged_or_rejected_by_name():
    with open_target(WITHOUT_FALLBACK) as target:
        target.set_tunable("voltage.high", 0.1)
        for name, value, message in [
            ("voltage.low", 1, "cross voltage.high, which is 0.1"),
            ("voltage.high", 25, "from -24 to 24"),
            ("pid.kp", NAN, "finite"),
            ("pid.kp", 1e39, "float32"),
            ("pid.kpp", 1, "Did you mean 'pid.kp'"),
        ]:
            with pytest.raises(DesignError, match=message):
                target.set_tunable(name, value)
        assert [target.tunable(name) for name in ("voltage.low", "pid.kp")] == [-24, 2]
        target.set_reference(0, [1])
        assert step_voltages(target, 0) == [pytest.approx(0.1)]


def test_every_setting_belongs_to_the_hash():
    changes = [{}, {"fault_output": {"voltage": 0}}, {"envelope": {"speed": (-4, 5)}}, {"ride_through": 2}]
    changes += [{"link_timeout": 2}, {"fallback": PI}, {"fallback": PI, "fallback_on": "solver"}]
    changes += [{"fallback": lw.PID(MOTOR, dt=0.01, track="speed", kp=2.5, ki=100, bounds=BOUNDS)}]
    assert len({lw.generate(create_design(**change)).hash for change in changes}) == len(changes)


def test_hardware_needs_a_fault_output():
    for incomplete in (lw.Design(PI), create_design(fault_output=None)):
        with pytest.raises(DesignError, match="which output is safe"):
            incomplete.check_for_hardware()
    WITHOUT_FALLBACK.check_for_hardware()
    with pytest.raises(DesignError, match="how its motor is wired"):
        WITHOUT_FALLBACK.check_for_hardware(standalone=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fault_output": {"volts": 0}}, "Did you mean 'voltage'"),
        ({"fault_output": {"voltage": 30}}, "outside its bounds"),
        ({"fault_output": 0}, "by input name"),
        ({"envelope": {"current": (-1, 1)}}, "neither measured nor estimated"),
        ({"envelope": {"speed": (1, -1)}}, "lower number first"),
        ({"envelope": {"speed": lw.Soft(0, 1)}}, "plain"),
        ({"ride_through": 0}, "from 1 to"),
        ({"link_timeout": 0.01}, "two periods"),
        ({"fallback": FULL_STATE_MPC}, "needs 'current'"),
        ({"fallback": lw.PID(MOTOR, dt=0.02, track="speed", kp=1)}, "same inputs and dt"),
        ({"fallback": PI, "fallback_on": ["cpu"]}, "No fallback can take over"),
    ],
)
def test_invalid_supervisor_raises_design_error(options, message):
    with pytest.raises(DesignError, match=message):
        create_design(**options)
