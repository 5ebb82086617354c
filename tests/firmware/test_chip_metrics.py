"""The reported instruction counts and stack bound, against the emulated chip."""

import numpy as np
import pytest
from firmware.probe import Probe

from loopwright.toolchain import build
from loopwright_hil import open_target

CHIPS = ["stm32f405", "nucleo-f446re", "mps2-an386", "mps2-an500"]
# Two instructions in each iteration.
LOOP = r"""
    uint32_t count = (uint32_t)measurements[0];
    __asm__ volatile("1: subs %0, #1\n bne 1b" : "+r"(count) : : "cc");
"""


@pytest.mark.parametrize("chip", CHIPS)
def test_ticks_are_the_exact_count_of_instructions(chip):
    iteration_counts = [1, 2, 3, 19, 20, 21, 1000, 12345, 5_000_001, 1]
    with open_target(Probe(LOOP), chip) as target:
        assert target.clock == "instructions"
        assert target.name.startswith("emulated")
        overhead = {target.step([count, 0]).ticks - 2 * count for count in iteration_counts}
    assert len(overhead) == 1
    assert 0 < overhead.pop() < 80  # the probe's work, and the calls


@pytest.mark.parametrize("chip", CHIPS)
def test_requests_repeated_during_a_step_are_not_counted(chip, monkeypatch):
    with open_target(Probe(LOOP), chip) as target:
        overhead = target.step([1, 0]).ticks - 2
        monkeypatch.setattr("loopwright.hil.links._RESEND_SECONDS", 0.0)
        result = target.step([16_000_000, 0])
        assert result.ticks == 32_000_000 + overhead
        assert target.step([1, 0]).inputs[0] == 3


DEEP_CALLS = r"""
extern uint32_t lw_stack_top[];
__attribute__((noipa)) static float use_deep_stack(float x)
{
    volatile float buffer[200];
    buffer[0] = sinf(x);
    return buffer[0];
}
__attribute__((noipa)) static float use_no_stack(float x) { return x; }
float (*volatile choices[])(float) = {use_no_stack, use_deep_stack};
__attribute__((noipa)) static float call_through_pointer(float x)
{
    volatile float buffer[50];
    buffer[0] = x;
    return choices[x > 0.0f](buffer[0]) + 1.0f;
}
"""
WATERMARK = r"""
    volatile uint32_t *word = lw_stack_top - 1024;
    for (int i = 0; i < 960; i++) word[i] = 0xdeadbeefu;
    inputs[2] = call_through_pointer(measurements[0]);
    while (*word == 0xdeadbeefu) word++;
    inputs[3] = 4.0f * (float)(lw_stack_top - word);
"""


def test_the_static_stack_covers_pointers_and_the_c_library():
    probe = Probe(WATERMARK, DEEP_CALLS)
    with open_target(probe, "stm32f405") as target:
        result = target.step([1e30, 0])  # a huge angle takes the sine's deepest path
    assert result.inputs[2] == pytest.approx(np.sin(float(np.float32(1e30))) + 1, abs=1e-6)
    used_bytes = result.inputs[3]
    bound_bytes = build(probe).stack_bytes
    assert used_bytes > 1200
    # The interrupt's 108 bytes and its handler are added to what a step measures.
    assert used_bytes + 108 <= bound_bytes <= used_bytes + 250
