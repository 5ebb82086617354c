"""The step's clock against a watchdog that is slow to start."""

import subprocess

import pytest
from firmware.harness import compile_application
from firmware.probe import Probe

from loopwright.examples.dc_motor import design
from loopwright_hil import Fault, open_target


@pytest.mark.parametrize("options", [[], ["-DLW_STANDALONE"]])
def test_starting_the_watchdog_does_not_make_the_first_step_late(options, tmp_path):
    program = compile_application(design, "slow_watchdog.c", tmp_path, *options)
    assert subprocess.check_output(program, text=True, timeout=30) == "fault 0, overruns 0, expired 0"


SLOW_WATCHDOG = """
uint32_t lw_board_microseconds(void);
void lw_chip_start_watchdog(uint32_t milliseconds)
{
    for (const uint32_t start = lw_board_microseconds(); lw_board_microseconds() - start < 48000u;) {
        for (volatile int count = 0; count < 100; count++) {}
    }
}
"""


def test_leaving_real_time_survives_a_slow_watchdog_start():
    """ST's driver allows an STM32's 48 ms, and at this period the watchdog's first stage expires after 30."""
    with open_target(Probe("", SLOW_WATCHDOG), "mps2-an386") as target:
        target.real_time().stop()
        assert (target.restarts, target.state().fault) == (0, Fault.NONE)
