"""The library's calls for a caller that overrides the controller and then returns control to it."""

import subprocess

from compiled import STRICT

import loopwright as lw
from loopwright.examples.dc_motor import design

PROGRAM = r"""
#include <math.h>
#include <stdio.h>
#include "dc_motor_controller.h"
static dc_motor_state_t used, unused, notified;
static float run_step(dc_motor_state_t *state, float speed)
{
    float input;
    dc_motor_step(state, &speed, &input);
    return input;
}
int main(void)
{
    const float slow[] = {0.01f, 0.0f}, rest = 0.0f, applied = 3.0f;
    dc_motor_init(&used);
    dc_motor_init(&unused);
    dc_motor_init(&notified);
    dc_motor_set_reference(&unused, 0, slow);
    dc_motor_set_reference(&used, 3, slow);
    run_step(&used, 5.0f);
    dc_motor_pass(&used);
    printf("%g ", (double)dc_motor_reference(&used)[0]);
    dc_motor_pass(&used);
    printf("%g ", (double)dc_motor_reference(&used)[0]);
    dc_motor_restart(&used, &rest);
    printf("%d ", run_step(&used, 0.0f) == run_step(&unused, 0.0f));
    dc_motor_note_applied(&notified, &applied);
    printf("%g", (double)run_step(&notified, NAN));
}
"""


def test_restart_keeps_only_the_references_and_a_missing_sample_holds_the_applied_input(tmp_path):
    (lw.generate(design).write(tmp_path) / "main.c").write_text(PROGRAM)
    subprocess.run(["cc", *STRICT, *tmp_path.glob("*.c"), "-lm"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "a.out", text=True) == "0 0.01 1 3"
