"""What a debug probe needs of the STM32 firmware. Addresses and bit positions here are from ST's CMSIS headers."""

import re
import subprocess
from pathlib import Path

import pytest
from firmware.probe import Probe

from loopwright.files import FIRMWARE_DIRECTORY
from loopwright.toolchain import build

# Runs the start-up of the motor on the PC, and prints each register's address and value. A pointer that the code
# stores is printed as the address of the register, or the value of the constant, that it points to.
PROGRAM = r"""
#include <stdint.h>
#include <stdio.h>
static uint32_t addresses[200], values[200], register_count;
static uint32_t *find_register(uint32_t address)
{
    uint32_t index = 0;
    while (index < register_count && addresses[index] != address) index++;
    register_count += index == register_count;
    addresses[index] = address;
    values[index] += address == 0x40000c24u ? 1000 : 0; /* TIM5's count, so that delays end */
    return &values[index];
}
#define LW_MESSAGES_H
typedef enum { LW_CLOCK_CYCLES, LW_CLOCK_INSTRUCTIONS } lw_clock_t;
#define LW_REGISTER(address) (*find_register(address))
#include "stm32/stm32.c"
#include "stm32/motor.c"
#include "stm32/halt_guard.c"
#include FAMILY_MOTOR
#include FAMILY
#include BOARD
void lw_link_lost(void) {}
void lw_link_hold(void) {}
void lw_link_resume(void) {}
int main(void)
{
    lw_family_enable_debug_in_sleep();
    lw_stm32_start_motor(TIMER_HZ);
    DBGMCU_APB1_FZ = DBGMCU_APB2_FZ = FREEZE_BITS; /* as a probe writes them when it attaches */
    lw_motor_enable(true);
    for (uint32_t i = 0; i < register_count; i++) {
        uint32_t value = values[i];
        for (uint32_t j = 0; j < register_count; j++)
            if (values[i] == (uint32_t)(uintptr_t)&values[j]) value = addresses[j];
        for (uint32_t j = 0; j < 16; j++)
            if (values[i] == (uint32_t)(uintptr_t)&pin_reset_masks[j]) value = pin_reset_masks[j];
        printf("%u %u\n", addresses[i], value);
    }
}
"""
TIM1 = 0x40010000
TIM8 = 0x40010400
STM32F4 = {"apb2enr": 0x40023844, "dma_clock": (0x40023830, 22), "stream": 0x40026428, "dbgmcu": (0xE0042000, 8, 0xC)}
STM32H7 = {
    "apb2enr": 0x580244F0,
    "dma_clock": (0x580244D8, 1),
    "stream": 0x40020428,
    "dbgmcu": (0x5C001000, 0x3C, 0x4C),
}


def read_registers(board: str, family: str, timer_hz: int, freeze_bits: int, directory: Path) -> dict[int, int]:
    (directory / "main.c").write_text(PROGRAM)
    definitions = [f'BOARD="{board}.c"', f'FAMILY_MOTOR="{family}/motor.c"', f"TIMER_HZ={timer_hz}"]
    definitions += [f'FAMILY="{family}/family.c"']
    definitions += [f"FREEZE_BITS={freeze_bits}u", "LW_STANDALONE", "LW_BAUD=115200", f"LW_CORE_HZ={2 * timer_hz}u"]
    includes = [f"-I{FIRMWARE_DIRECTORY / name}" for name in ("app", "boards", f"boards/{family}")]
    command = ["cc", "-w", *(f"-D{definition}" for definition in definitions), *includes, "main.c", "-lm"]
    subprocess.run(command, cwd=directory, check=True)
    output = subprocess.check_output([directory / "a.out"], text=True, timeout=30)
    return {int(address): int(value) for address, value in map(str.split, output.splitlines())}


def count_ticks_until_dma_request(registers: dict[int, int], freeze_bits: int, tick_count: int) -> int | None:
    """Simulate TIM1 and TIM8 as the reference manuals describe them, with the timers in `freeze_bits` stopped."""
    is_tim1_counting = registers[TIM1] & 1 and not freeze_bits & 1
    is_tim8_counting = registers[TIM8] & 1 and not freeze_bits & 2
    # TIM1's trigger output is its update, and TIM8 is in reset mode on ITR0, which is TIM1.
    is_reset_connected = registers[TIM1 + 4] == 2 << 4 and registers[TIM8 + 8] == 4
    is_overflow_the_only_source = registers[TIM8] & 4
    tim8_count = 0
    for tick in range(1, tick_count):
        tim8_count += bool(is_tim8_counting)
        is_reset = is_reset_connected and is_tim1_counting and tick % (registers[TIM1 + 0x2C] + 1) == 0
        is_update = tim8_count > registers[TIM8 + 0x2C] or (is_reset and not is_overflow_the_only_source)
        if is_update and registers[TIM8 + 0xC] & 1 << 8:
            return tick
        if is_reset:
            tim8_count = 0
    return None


@pytest.mark.parametrize(
    ("board", "family", "timer_hz", "probe_freeze_bits", "enable_bsrr", "enable_pin"),
    [
        ("stm32f405", "stm32f4", 84_000_000, 0, 0x40020818, 3),
        ("nucleo-f446re", "stm32f4", 90_000_000, 0xFFFFFFFF, 0x40020018, 8),
        ("nucleo-h743zi2", "stm32h7", 240_000_000, 0xFFFFFFFF, 0x58021818, 12),
    ],
)
def test_halt_drives_the_enable_pin_low(board, family, timer_hz, probe_freeze_bits, enable_bsrr, enable_pin, tmp_path):
    registers = read_registers(board, family, timer_hz, probe_freeze_bits, tmp_path)
    chip = STM32F4 if family == "stm32f4" else STM32H7
    dbgmcu, apb1_offset, apb2_offset = chip["dbgmcu"]
    assert registers[dbgmcu + 4] & 1, "DBG_SLEEP"
    assert registers[dbgmcu + apb1_offset] & 0b1100 == 0, "the PWM and the microsecond clock must not freeze"
    assert count_ticks_until_dma_request(registers, 0, timer_hz // 1000) is None
    assert count_ticks_until_dma_request(registers, registers[dbgmcu + apb2_offset], timer_hz // 1000) <= timer_hz / 1e4

    dma_clock_register, dma_clock_bit = chip["dma_clock"]
    assert registers[chip["apb2enr"]] & 3 == 3
    assert registers[dma_clock_register] >> dma_clock_bit & 1
    control, count, destination, source_value = (registers[chip["stream"] + offset] for offset in (0, 4, 8, 12))
    # Enabled, memory to peripheral, circular, words on both sides, and no increments.
    assert control & 0x1FFFFFF == 1 | 1 << 6 | 1 << 8 | 2 << 11 | 2 << 13
    assert (count, destination, source_value) == (1, enable_bsrr, 1 << 16 + enable_pin)
    # TIM8_UP is channel 7 of the stream on an STM32F4, and request 51 of the DMAMUX on an STM32H7.
    assert control >> 25 == 7 if family == "stm32f4" else registers[0x40020824] == 51


def test_wfi_is_followed_by_three_nops():
    listing = subprocess.check_output(["arm-none-eabi-objdump", "-d", build(Probe(), "stm32f405").elf], text=True)
    mnemonics = re.findall(r"^ *[0-9a-f]+:\t[0-9a-f ]+\t(\w+)", listing, re.MULTILINE)
    successors = [mnemonics[index + 1 : index + 4] for index, mnemonic in enumerate(mnemonics) if mnemonic == "wfi"]
    assert successors
    assert all(sequence == ["nop"] * 3 for sequence in successors)
