"""A standalone image on the fake board, turning a motor that is simulated in C."""

import math

import cffi
import numpy as np
import pytest
from firmware.harness import compile_application

import loopwright as lw
from loopwright.errors import DesignError, LinkError
from loopwright.examples import dc_motor
from loopwright_hil import Fault, Mode, Target

SPEED, DUTY, ENABLED, SENSED = range(4)
POWERED_ON, WATCHDOG, CPU_FAULT = range(3)
COUNT = math.tau / 4096
ffi = cffi.FFI()
ffi.cdef("""
    extern struct { double angle, speed, current, load, held_speed, encoder_sign, adc_gain, step_us; } rig;
    void rig_restart(int cause);
    size_t rig_exchange_message(const char *message, size_t size, char *reply);
    bool rig_run_periods(long periods, double *log);
""")


class Rig:
    def __init__(self, design, directory):
        options = ["-O2", "-march=native", "-flto", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-DLW_STANDALONE"]
        self.design = design
        self.library = ffi.dlopen(str(compile_application(design, "motor_rig.c", directory, *options)))
        self.motor = self.library.rig

    def power_on(self):
        ffi.addressof(self.library, "rig")[0] = [0, 0, 0, 0, math.nan, 1, 0.1, 0]
        self.library.rig_restart(POWERED_ON)
        return self

    def exchange_message(self, request):
        reply = ffi.new("char[1000]")
        return ffi.buffer(reply)[: self.library.rig_exchange_message(request, len(request), reply)]

    def connect_target(self):
        return Target(lw.generate(self.design), self)

    def run_for(self, seconds, target=None):
        """Return a row for each period. `target` sends a request in each."""
        log = np.empty((round(seconds / self.design.dt), SENSED + len(self.design.sensed)))
        for row in log:
            assert self.library.rig_run_periods(1, ffi.from_buffer("double[]", row))
            if target:
                target.state()
        return log


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return Rig(dc_motor.design, tmp_path_factory.mktemp("example"))


@pytest.fixture(scope="module")
def unattended(tmp_path_factory):
    """A PID at 1 kHz that arms itself, with a fault output that is not zero."""
    pid = lw.PID(dc_motor.motor, dt=1e-3, track="speed", kp=8, ki=25, bounds={"voltage": (-24, 24)})
    wiring = lw.Standalone(
        encoder=lw.Encoder(4096, speed="speed", smoothing=0.01),
        bridge=lw.Bridge("voltage", supply=24),
        arm_after=0.5,
        reference={"speed": 4},
    )
    supervisor = lw.Supervisor(fault_output={"voltage": 6}, envelope={"speed": (-8, 8)})
    return Rig(lw.Design(pid, supervisor=supervisor, standalone=wiring), tmp_path_factory.mktemp("unattended"))


def start_spinning(rig):
    target = rig.power_on().connect_target()
    target.set_reference(0, [2, 0])
    target.arm()
    rig.run_for(2, target)
    return target


def test_the_first_spin_ends_in_a_safe_stop(example):
    target = example.power_on().connect_target()
    assert (target.standalone, target.found.mode) == (True, Mode.DISARMED)
    target.set_tunable("voltage.low", -6)
    target.set_tunable("voltage.high", 6)
    target.set_reference(0, [1, 0])
    assert not example.run_for(1, target)[:, [DUTY, ENABLED]].any()
    target.arm()
    log = example.run_for(3, target)
    assert np.abs(log[:, DUTY]).max() == pytest.approx(6 / 24)
    assert log[-100:, SPEED] == pytest.approx(1, abs=0.05)
    assert log[-1, SENSED + 1] == pytest.approx(example.motor.current, abs=1e-4)
    log = example.run_for(4)  # the cable is pulled
    assert log[:50, DUTY].any()
    assert not log[51:, DUTY].any()
    assert (target.state().mode, target.state().fault) == (Mode.SAFE, Fault.LINK)
    assert log[-1, SENSED] == 0
    target.disarm()
    assert not example.run_for(0.1)[:, ENABLED].any()


def test_the_example_holds_its_speed_under_load_on_an_encoder(example):
    target = start_spinning(example)
    example.motor.load = 0.2
    assert example.run_for(4, target)[-200:, SPEED] == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize(
    ("attribute", "value", "fault", "signal"),
    [
        ("adc_gain", math.nan, Fault.SENSOR, "current"),
        ("adc_gain", 0.35, Fault.ENVELOPE, "current"),
        ("load", -3, Fault.ENVELOPE, "speed"),
        ("step_us", 10_001, Fault.DEADLINE, None),
    ],
)
def test_a_hardware_fault_stops_the_motor(example, attribute, value, fault, signal):
    target = start_spinning(example)
    assert target.state().mode is Mode.ARMED
    setattr(example.motor, attribute, value)
    assert example.run_for(1, target)[-1, DUTY] == 0
    state = target.state()
    assert (state.mode, state.fault, state.signal) == (Mode.SAFE, fault, signal)


def test_a_step_that_just_fits_its_period_is_no_fault(example):
    target = start_spinning(example)
    example.motor.step_us = 9_999
    example.run_for(1, target)
    assert target.state().mode is Mode.ARMED


@pytest.mark.parametrize("speed", [0.05, 1, -5, 60])
def test_the_speed_is_accurate_smooth_and_zero_at_rest(unattended, speed):
    unattended.power_on().connect_target().disarm()
    unattended.motor.held_speed = speed
    sensed = unattended.run_for(3)[500:, SENSED]
    assert sensed.mean() == pytest.approx(speed, rel=0.01)
    assert np.ptp(sensed) < 0.1 * COUNT / 1e-3  # a plain difference jumps by a whole count
    unattended.motor.held_speed = 0
    assert not unattended.run_for(0.2)[100:, SENSED].any()


@pytest.mark.parametrize("wraps", [False, True])
def test_the_angle_follows_a_reversed_encoder_across_the_wrap_of_its_counter(wraps, tmp_path):
    arm = lw.Model(states={"angle": "rad"}, inputs=["u"], dynamics=lambda v: {"angle": v.u}, angles=["angle"] * wraps)
    design = lw.Design(
        lw.PID(arm, dt=0.01, track="angle", kp=1, bounds={"u": (-1, 1)}),
        supervisor=lw.Supervisor(fault_output={"u": 0}, link_timeout=math.inf),
        standalone=lw.Standalone(
            encoder=lw.Encoder(4096, angle="angle", reverse=True), bridge=lw.Bridge("u", supply=1)
        ),
    )
    rig = Rig(design, tmp_path).power_on()
    rig.motor.encoder_sign = -1
    for rig.motor.held_speed in (-7, 30, -30, 3):
        angle = rig.run_for(1.7)[-1, SENSED]
        expected = math.remainder(rig.motor.angle, math.tau) if wraps else rig.motor.angle
        assert angle == pytest.approx(expected, abs=1.01 * COUNT)


def test_a_self_armed_image_is_not_disturbed_by_connecting(unattended):
    log = unattended.power_on().run_for(4)
    assert log[:, ENABLED].tolist() == [0] * 500 + [1] * 3500
    assert unattended.connect_target().found.mode is Mode.ARMED
    assert unattended.run_for(2)[:, SPEED] == pytest.approx(4, abs=0.01)


@pytest.mark.parametrize(("cause", "fault"), [(WATCHDOG, Fault.WATCHDOG), (CPU_FAULT, Fault.CPU)])
def test_a_crash_never_restarts_the_motor(unattended, example, cause, fault):
    for rig, duty, enabled in ((unattended, 6 / 24, 1), (example, 0, 0)):
        rig.power_on().library.rig_restart(cause)
        assert np.unique(rig.run_for(1)[:, [DUTY, ENABLED]], axis=0).tolist() == [[duty, enabled]]
        target = rig.connect_target()
        assert target.found.fault is fault
        with pytest.raises(LinkError, match=fault.words):
            target.arm()


@pytest.mark.parametrize("command", [Target.arm, Target.disarm])
def test_closing_stops_a_motor_that_armed_itself_again_after_a_brownout(unattended, command):
    target = unattended.power_on().connect_target()
    command(target)
    assert unattended.power_on().run_for(1)[-1, ENABLED]
    with pytest.raises(LinkError, match="Check its power"):
        target.close()
    assert not unattended.run_for(1)[:, ENABLED].any()


def test_a_standalone_image_rejects_steps_and_injected_faults(example):
    target = example.power_on().connect_target()
    with pytest.raises(LinkError, match="runs on its own clock"):
        target.step([0])
    target.standalone = False
    with pytest.raises(LinkError, match="rejected"):
        target.inject("cpu")


@pytest.mark.slow
def test_a_day_at_a_kilohertz_ends_as_accurate_as_it_began(unattended):
    """The clock wraps twenty times, and the angle passes where float32 could no longer add a count."""
    unattended.power_on().run_for(10)
    first = unattended.run_for(10)
    assert unattended.library.rig_run_periods(86_400_000, ffi.NULL)
    last = unattended.run_for(10)
    assert unattended.motor.angle == pytest.approx(4 * 86_420, rel=1e-3)
    for column in (SPEED, SENSED):
        before, after = (np.sqrt(np.mean((log[:, column] - 4) ** 2)) for log in (first, last))
        # The encoder resolves 1.5e-4 rad/s over these ten seconds.
        assert after <= 1.1 * before + 1.5e-5 < 0.02


@pytest.mark.parametrize(
    ("get_changes", "message"),
    [
        (lambda: {"bridge": lw.Bridge("voltage", supply=12)}, "gives only ±12"),
        (lambda: {"bridge": lw.Bridge("volts", supply=24)}, "one bridge"),
        (lambda: {"bridge": lw.Bridge("voltage", supply=0)}, "supply must be greater than 0"),
        (lambda: {"encoder": None}, "measures 'speed', which neither"),
        (lambda: {"encoder": lw.Encoder(4096, speed="speed", angle="turns")}, "does not measure"),
        (lambda: {"encoder": lw.Encoder(0.5, speed="speed")}, "integer"),
        (lambda: {"current": lw.CurrentSensor("current", sensitivity=0.4)}, "reads from -4.125 to 4.125"),
        (lambda: {"current": lw.CurrentSensor("amps", sensitivity=0.1)}, "cannot give 'amps'"),
        (lambda: {"reference": {"sped": 1}}, "Did you mean 'speed'"),
    ],
)
def test_invalid_wiring_raises_design_error(get_changes, message):
    design = dc_motor.design
    with pytest.raises(DesignError, match=message):
        wiring = lw.Standalone(**vars(design.standalone) | get_changes())
        lw.Design(design.controller, design.estimator, supervisor=design.supervisor, standalone=wiring)


def test_an_encoder_that_would_wrap_inside_the_envelope_is_rejected():
    def generate_with(counts_per_turn):
        design = dc_motor.design
        wiring = lw.Standalone(**vars(design.standalone) | {"encoder": lw.Encoder(counts_per_turn, speed="speed")})
        return lw.generate(
            lw.Design(design.controller, design.estimator, supervisor=design.supervisor, standalone=wiring)
        )

    # At 8 rad/s, 26,701 of 2**21 edges a turn pass in 10 ms.
    assert generate_with(2**21)
    with pytest.raises(DesignError, match=r"ends at -8, but the encoder reads only up to ±4\.9"):
        generate_with(2**22)


def test_a_period_that_the_boards_clock_cannot_span_is_rejected():
    pid = lw.PID(dc_motor.motor, dt=3000, track="speed", kp=1, bounds={"voltage": (-24, 24)})
    wiring = lw.Standalone(encoder=lw.Encoder(4096, speed="speed"), bridge=lw.Bridge("voltage", supply=24))
    with pytest.raises(DesignError, match="at most 1000 s"):
        lw.generate(lw.Design(pid, supervisor=lw.Supervisor(fault_output={"voltage": 0}), standalone=wiring))
