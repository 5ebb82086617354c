"""Unbounded angles through the generated library, a standalone encoder, and firmware in real time."""

import ctypes
import math
import time

import numpy as np
import pytest
from compiled import compile_library
from firmware.test_standalone import DUTY, SENSED, Rig, ffi

import loopwright as lw
from loopwright_hil import open_target

DT = 0.01
COUNT = math.tau / 4096
BOUNDS = {"voltage": (-24, 24)}
MAIN = """
#include "shaft_controller.h"

/* Passes a distant setpoint at 1 rad a step, and returns the proportional input there. */
float pass_setpoint(int step_count)
{
    static shaft_state_t state;
    const float setpoint = (float)step_count + 0.25f;
    double origin = 0.0;
    float voltage = 0.0f;
    shaft_init(&state);
    shaft_set_reference(&state, 0, &setpoint);
    for (int angle = 0; angle <= step_count; angle++) {
        if (angle - origin > 16.0) {
            const float offsets[SHAFT_ODOMETERS] = {16.3f};
            origin += (double)offsets[SHAFT_ODOMETER_ANGLE];
            shaft_shift_origin(&state, offsets);
        }
        const float measurement = (float)(angle - origin);
        shaft_step(&state, &measurement, &voltage);
    }
    return voltage;
}
"""


def create_shaft(**options):
    return lw.Model(
        name="shaft",
        states={"angle": "rad", "speed": "rad/s"},
        inputs={"voltage": "V"},
        dynamics=lambda v: [v.speed, 2.5 * v.voltage - 10 * v.speed],
        **options,
    )


def create_proportional(**options):
    return lw.PID(create_shaft(**options), dt=DT, track="angle", kp=1, bounds=BOUNDS)


def create_standalone(controller, **encoder_options):
    return lw.Design(
        controller,
        supervisor=lw.Supervisor(fault_output={"voltage": 0}, link_timeout=math.inf),
        standalone=lw.Standalone(
            encoder=lw.Encoder(4096, angle="angle", **encoder_options), bridge=lw.Bridge("voltage", supply=24)
        ),
    )


def test_library_keeps_a_setpoint_through_many_shifts(tmp_path):
    files = {
        name: text for name, text in lw.generate(lw.Design(create_proportional())).files.items() if "/" not in name
    }
    assert "angle: pass it relative to an origin" in files["shaft_controller.h"]
    library = compile_library(tmp_path, files | {"main.c": MAIN})
    library.pass_setpoint.restype = ctypes.c_float
    # Each of the 60,000 shifts rounds the setpoint by up to 0.03.
    assert library.pass_setpoint(1_000_000) == pytest.approx(0.25, abs=1e-4)


def test_standalone_image_resolves_one_count_after_a_million_radians(tmp_path):
    rig = Rig(create_standalone(create_proportional()), tmp_path).power_on()
    rig.motor.held_speed = 4000
    assert rig.library.rig_run_periods(25_000, ffi.NULL)
    rig.motor.held_speed = 0
    rig.run_for(2 * DT)
    measured = math.floor(rig.motor.angle / COUNT) * COUNT
    assert measured > 9.9e5
    target = rig.connect_target()
    target.arm()
    for error in (COUNT, -5.0):
        target.set_reference(0, [measured + error])
        assert 24 * rig.run_for(DT)[-1, DUTY] == pytest.approx(error, abs=COUNT / 20)


@pytest.mark.slow
def test_geared_angle_wraps_at_a_turn_of_the_output_shaft(tmp_path):
    gear_ratio = 19.2
    design = create_standalone(create_proportional(angles=["angle"]), travel=math.tau / gear_ratio)
    rig = Rig(design, tmp_path).power_on()
    rig.motor.held_speed = -4000
    assert rig.library.rig_run_periods(25_000, ffi.NULL)
    sensed = rig.run_for(DT)[-1, SENSED]
    assert sensed == pytest.approx(
        math.remainder(rig.motor.angle / gear_ratio, math.tau), abs=1.01 * COUNT / gear_ratio
    )


def wait_for_frame(board, number):
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        for report in board.poll(0.1):
            if report.frame == number:
                return report
    pytest.fail(f"No report came for frame {number}.")


@pytest.mark.slow
def test_real_time_frames_and_reports_carry_their_origin():
    controller = create_proportional()
    design = lw.Design(controller, lw.EKF(controller.model, measured={"angle": 1e-3}))
    start = 1e8 + 0.3
    with open_target(design, on="host") as target, target.real_time() as board:
        target.set_reference(0, [start + 0.01])
        result = wait_for_frame(board, board.send(np.array([start]))).result
    assert result.estimate[0] == pytest.approx(start, abs=1e-4, rel=0)
    assert result.inputs[0] == pytest.approx(0.01, abs=1e-4)
