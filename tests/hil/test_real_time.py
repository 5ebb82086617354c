"""Firmware in real time. A busy PC may delay it, so nothing here depends on exact timing."""

import math
import time

import pytest
import serial

import loopwright as lw
from benchmarks.studies import faults
from loopwright.errors import LinkError
from loopwright.examples import dc_motor
from loopwright.hil.launcher import launch_firmware
from loopwright.hil.links import SerialLink
from loopwright_hil import Fault, Mode, Target, check_baud, open_target

PROPORTIONAL = lw.PID(dc_motor.motor, dt=0.01, track="speed", kp=1, bounds={"voltage": (-24, 24)})
WITHOUT_TIMEOUT = lw.Design(PROPORTIONAL, supervisor=lw.Supervisor(fault_output={"voltage": 3}, link_timeout=math.inf))
WITH_TIMEOUT = lw.Design(PROPORTIONAL, supervisor=lw.Supervisor(fault_output={"voltage": 3}, link_timeout=0.3))


def wait_for_report(board, condition):
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        for report in board.poll(0.1):
            if condition(report):
                return report
    pytest.fail("No matching report arrived.")


@pytest.mark.parametrize("on", ["host", "stm32f405"])
def test_each_report_answers_the_frame_that_it_names(on):
    with open_target(WITHOUT_TIMEOUT, on) as target:
        with target.real_time() as board:
            target.set_reference(0, [1])
            for number in range(20):
                assert board.send([number / 8]) == number
                report = wait_for_report(board, lambda report, number=number: report.frame == number)
                assert (report.fresh, report.result.inputs[0]) == (True, 1 - number / 8)
                assert report.time == pytest.approx(0.01 * report.step, abs=0.02)
            with pytest.raises(LinkError, match="runs on its own clock"):
                target.step([0])
            target.set_tunable("pid.kp", 2)
            assert wait_for_report(board, lambda report: not report.fresh).result.inputs[0] == 1 - 19 / 8
            assert (board.counts.frames_lost, board.counts.starved_steps > 0) == (0, True)
        assert target.step([0]).inputs[0] == 2


def test_lost_frames_are_counted_and_lose_no_setpoint():
    class LossySerial(serial.Serial):
        is_losing = False

        def write(self, data):
            return super().write(data[:-3] if self.is_losing else data)

    with launch_firmware(lw.build(WITHOUT_TIMEOUT, "host")) as path, LossySerial(path, 115200, timeout=0.01) as port:
        target = Target(lw.generate(WITHOUT_TIMEOUT), SerialLink(port, path, 30))
        target.arm()
        with target.real_time() as board:
            target.set_reference(0, [5])
            for port.is_losing in (True, True, True, False):
                board.send([0])
            assert wait_for_report(board, lambda report: report.frame == 3).result.inputs[0] == 5
            assert board.counts.frames_lost == 3


def test_a_link_timeout_selects_the_fault_output_and_the_next_connection_reads_the_fault():
    with launch_firmware(lw.build(WITH_TIMEOUT, "host")) as path:
        with open_target(WITH_TIMEOUT, port=path, timeout=30) as target:
            board = target.real_time()
            board.send([1])
            result = wait_for_report(board, lambda report: report.result.fault).result
            assert (result.mode, result.fault, result.inputs[0]) == (Mode.SAFE, Fault.LINK, 3)
        with open_target(WITH_TIMEOUT, port=path, timeout=30) as target:
            assert target.found.fault is Fault.LINK
            assert target.step([1]).inputs[0] == -1


def test_a_standalone_image_gets_heartbeats_reports_and_is_left_disarmed():
    wiring = lw.Standalone(encoder=lw.Encoder(4096, speed="speed"), bridge=lw.Bridge("voltage", supply=24))
    design = lw.Design(PROPORTIONAL, supervisor=lw.Supervisor(fault_output={"voltage": 0}), standalone=wiring)
    with launch_firmware(lw.build(design, "host", standalone=True)) as path:
        with open_target(design, port=path, baud=9600, timeout=30) as target, target.real_time() as board:
            assert (target.standalone, target.state().mode, board.every) == (True, Mode.DISARMED, 8)
            target.arm()
            target.set_reference(0, [2])
            time.sleep(2 * design.lowered.supervision.link_timeout)
            report = board.poll()[-1]
            assert (report.result.mode, *report.sensed, *report.references, *report.result.inputs) == (1, 0, 2, 2)
        with open_target(design, port=path, timeout=30) as target:
            assert target.found[:2] == (Mode.DISARMED, Fault.NONE)


def test_the_baud_rate_is_checked_first_and_its_advice_works():
    def create_design(dt):
        return lw.Design(lw.PID(dc_motor.motor, dt=dt, track="speed", kp=1))

    # A sensor frame is 23 bytes and a report 46, at 10 bits a byte, in four fifths of the period.
    with pytest.raises(LinkError, match=r"69 bytes.* 5.99 ms.* Use 921600 baud .* at least 0.00752 s"):
        check_baud(create_design(0.001), 115200)
    check_baud(create_design(0.001), 921600)
    check_baud(create_design(0.00752), 115200)
    with open_target(WITHOUT_TIMEOUT, "host", baud=9600) as target, pytest.raises(LinkError, match="link has 9,600"):
        target.real_time()
    with open_target(WITHOUT_TIMEOUT) as target, pytest.raises(LinkError, match="SIL has no clock"):
        target.real_time()


def test_a_sample_of_the_fault_study_finds_nothing():
    counts = faults.run_trials("host", 20_000, [faults.create_motor_design(fallback=True)])
    assert counts["frames_spoilt"] > 5000
    assert [counts[key] for key in (*faults.DEFECTS, "good_frames_missed")] == [0, 0, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("counter", faults.DEFECTS)
def test_the_fault_study_finds_a_planted_defect(counter):
    assert faults.count_with_defect(counter) > 0
