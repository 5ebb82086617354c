"""The deadline timer and the step's clock: on the fake board, on the host and in the emulator."""

import math
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import pytest
from firmware.harness import compile_application

import loopwright as lw
from loopwright_hil import Fault, Mode, open_target

MOTOR = lw.plants.dc_motor()
FAST_PERIOD_US = 1e6 / 12_000
SLOW_PERIOD_US = 5e6
# With the shaft at rest and a reference of 1, a proportional controller gives its gain, of a supply of 20 V.
CONTROLLER_DUTY = 0.5
FALLBACK_DUTY = 0.25
FAULT_DUTY = 0.1


class Row(NamedTuple):
    time_us: float
    duty: float
    mode: float
    fault: float


def make_proportional(dt: float, gain: float) -> lw.PID:
    return lw.PID(MOTOR, dt=dt, track="speed", kp=gain, bounds={"voltage": (-20, 20)})


def compile_rig(period_us: float, has_fallback: bool, directory: Path) -> Path:
    dt = period_us / 1e6
    design = lw.Design(
        make_proportional(dt, 10),
        supervisor=lw.Supervisor(
            fault_output={"voltage": 2}, fallback=make_proportional(dt, 5) if has_fallback else None
        ),
        standalone=lw.Standalone(
            encoder=lw.Encoder(4096, speed="speed"),
            bridge=lw.Bridge("voltage", supply=20),
            arm_after=0,
            reference={"speed": 1},
        ),
    )
    return compile_application(
        design, "deadline_rig.c", directory, "-O1", "-DLW_STANDALONE", "-Wl,--wrap=lw_motor_drive"
    )


@pytest.fixture(scope="module")
def fast_rig(tmp_path_factory):
    return compile_rig(FAST_PERIOD_US, False, tmp_path_factory.mktemp("fast"))


@pytest.fixture(scope="module")
def fallback_rig(tmp_path_factory):
    return compile_rig(SLOW_PERIOD_US, True, tmp_path_factory.mktemp("fallback"))


def run_with_delay(rig: Path, location: str, delay_us: float) -> list[Row]:
    output = subprocess.check_output([rig, location, str(round(delay_us))], text=True, timeout=60)
    return [Row(*map(float, line.split())) for line in output.splitlines()]


@pytest.mark.parametrize("location", ["solver", "link"])
@pytest.mark.parametrize("period_count", [1.03, 1.5, 2.5, 200])
def test_overrun_gives_the_fault_output_after_one_period_and_keeps_it(fast_rig, location, period_count):
    rows = run_with_delay(fast_rig, location, period_count * FAST_PERIOD_US)
    assert FAST_PERIOD_US < rows[0].time_us <= FAST_PERIOD_US + 2
    assert {row.duty for row in rows} == {FAULT_DUTY}
    assert (rows[-1].mode, rows[-1].fault) == (Mode.SAFE, Fault.DEADLINE)


@pytest.mark.parametrize("location", ["solver", "link"])
def test_step_that_uses_its_whole_period_is_no_fault(fast_rig, location):
    rows = run_with_delay(fast_rig, location, math.floor(FAST_PERIOD_US))
    assert {row[1:] for row in rows} == {(CONTROLLER_DUTY, Mode.ARMED, Fault.NONE)}


def test_fallback_takes_over_from_a_slightly_late_step_without_a_gap(fallback_rig):
    rows = run_with_delay(fallback_rig, "solver", 1.5 * SLOW_PERIOD_US)
    assert FAULT_DUTY not in {row.duty for row in rows}
    assert rows[-1][1:] == (FALLBACK_DUTY, Mode.FALLBACK, Fault.DEADLINE)


def test_fallback_resumes_after_the_timer_only_on_new_samples(fallback_rig):
    rows = run_with_delay(fallback_rig, "solver", 2.5 * SLOW_PERIOD_US)
    assert rows[0].time_us < 2 * SLOW_PERIOD_US
    first_fallback_index = next(index for index, row in enumerate(rows) if row.duty != FAULT_DUTY)
    # The timer's write, the trip's, the late step's, and the row after that step.
    assert first_fallback_index == 4
    assert {row[1:] for row in rows[first_fallback_index:]} == {(FALLBACK_DUTY, Mode.FALLBACK, Fault.DEADLINE)}


def test_fractional_period_does_not_drift_in_a_day(fast_rig):
    output = subprocess.check_output([fast_rig, "clock", "999999937"], text=True, timeout=120)
    period_count, elapsed_us = map(int, output.split())
    assert period_count > 86_400 * 12_000
    assert abs(elapsed_us - period_count * 1_000_000 // 12_000) <= 1


@pytest.mark.parametrize("on", ["host", "stm32f405", pytest.param("mps2-an500", marks=pytest.mark.slow)])
def test_hung_step_is_reported_with_the_fault_output_before_the_watchdog_restarts(on):
    supervisor = lw.Supervisor(fault_output={"voltage": 2}, link_timeout=math.inf)
    design = lw.Design(make_proportional(0.008, 10), supervisor=supervisor)
    with open_target(design, on) as target, target.real_time() as board:
        target.inject("watchdog", "control")
        board.send([1])
        reports = []
        timeout = time.monotonic() + 60
        while not (reports and reports[-1].result.fault is Fault.WATCHDOG) and time.monotonic() < timeout:
            reports += board.poll(0.1)
            if reports:
                board.send([1])
    overdue = reports[0]
    assert (overdue.result.mode, overdue.result.fault, overdue.result.inputs[0]) == (Mode.SAFE, Fault.DEADLINE, 2)
    assert reports[-1].result.fault is Fault.WATCHDOG
    if on != "host":
        # The emulator's clock counts instructions.
        assert design.dt < overdue.busy < 2 * design.dt
