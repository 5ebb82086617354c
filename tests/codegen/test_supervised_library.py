"""The generated library, compiled as a user would, obeys the design's supervisor as the simulation does."""

import subprocess

import numpy as np
import pytest
from compiled import STRICT

import loopwright as lw
from loopwright_hil import Fault, Mode, open_target

TANK = lw.Model(
    states=["level", "flow"],
    inputs=["pump", "drain"],
    nominal={"level": 5, "flow": 5, "pump": 7, "drain": 2},
    dynamics=lambda v: [v.flow - v.level, 4 * (v.pump - v.drain - v.flow)],
)
BOUNDS = {"pump": (0, 10), "drain": (0, 10)}
DESIGN = lw.Design(
    lw.LQR(TANK, dt=0.1, weights={"level": 1, "pump": 1, "drain": 1}, bounds=BOUNDS),
    supervisor=lw.Supervisor(
        fault_output={"pump": 0, "drain": 1},
        envelope={"level": (0, 8)},
        sensor_ranges={"flow": (0, 20)},
        fallback=lw.PID(TANK, dt=0.1, track="level", drive="pump", kp=1, ki=1),
        recovery_time=0.5,
    ),
    name="tank",
)
PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
#include "tank_controller.h"
static uint32_t now_us, tick_us;
static uint32_t get_time_us(void) { return now_us += tick_us; }
int main(int count, char **arguments)
{
    static tank_state_t state;
    static const tank_port_t port = {get_time_us};
    float samples[2], inputs[2];
    (void)count;
    tick_us = (uint32_t)atoi(arguments[1]);
    tank_init_runtime(&state, &port);
    if (tank_run_step(&state, (const float[]){5, 5}, inputs) || !tank_arm(&state)) {
        return 1;
    }
    while (scanf("%f %f", &samples[0], &samples[1]) == 2) {
        const int status = tank_step(&state, samples, inputs);
        printf("%.9g %.9g %d ", (double)inputs[0], (double)inputs[1], status);
        printf("%d %d\n", tank_get_mode(&state), tank_get_fault(&state));
    }
}
"""


@pytest.fixture(scope="module")
def run_library(tmp_path_factory):
    directory = lw.generate(DESIGN).write(tmp_path_factory.mktemp("library"))
    (directory / "main.c").write_text(PROGRAM)
    subprocess.run(["cc", *STRICT, *directory.glob("*.c"), "-lm"], cwd=directory, check=True)

    def run(samples, step_us=0):
        text = "\n".join(f"{level} {flow}" for level, flow in samples)
        output = subprocess.check_output([directory / "a.out", str(step_us)], input=text, text=True)
        return np.loadtxt(output.splitlines(), dtype=np.float32)

    return run


@pytest.mark.parametrize(
    ("bad_sample", "mode", "fault"),
    [
        ((np.nan, 5), Mode.SAFE, Fault.SENSOR),
        ((5, 30), Mode.FALLBACK, Fault.SENSOR),
        ((9, 5), Mode.SAFE, Fault.ENVELOPE),
    ],
)
def test_the_library_gives_the_results_of_the_simulation(run_library, bad_sample, mode, fault):
    samples = [(4, 5)] * 3 + [bad_sample] * 3 + [(4, 5)] + [bad_sample] * 12 + [(4, 5)] * 2
    with open_target(DESIGN) as target:
        results = [target.step(sample) for sample in samples]
    actual = run_library(samples)
    np.testing.assert_array_equal(actual, [[*each.inputs, each.status, each.mode, each.fault] for each in results])
    assert actual[6, 3] == Mode.ARMED
    assert list(actual[-1, 3:]) == [mode, fault]
    # The fallback does not drive the drain, which therefore rests at its fault output and not at its nominal value.
    assert actual[-1, 1] == 1
    assert (actual[-1, 0] == 0) == (mode == Mode.SAFE)


def test_a_port_with_a_clock_detects_a_late_step(run_library):
    assert list(run_library([(4, 5)] * 2, step_us=100_000)[-1, 3:]) == [Mode.ARMED, Fault.NONE]
    assert list(run_library([(4, 5)] * 2, step_us=100_001)[-1]) == [0, 1, 7, Mode.SAFE, Fault.DEADLINE]
