"""The STM32's motor code on the PC, with an array for its registers."""

import subprocess

from loopwright.files import FIRMWARE_DIRECTORY

PROGRAM = r"""
#include <stdint.h>
#include <stdio.h>
static uint32_t memory[1 << 16];
#define LW_REGISTER(address) memory[((address) - 0x40000000u) / 4]
#include "stm32/motor.c"
#include "stm32f405.c"
void lw_stm32_configure_pin(lw_pin_t pin, lw_pin_mode_t mode, lw_pull_t pull, uint32_t function) {}
uint32_t lw_stm32_get_port_address(lw_pin_t pin) { return 0x40020800u; }
void lw_family_enable_apb1_clock(uint32_t peripheral) {}
void lw_stm32_start_halt_guard(lw_pin_t enable_pin, uint32_t timer_hz) {}
void lw_stm32_set_freeze_bits(void) {}
void lw_family_start_adc(uint32_t channel) {}
bool lw_family_read_adc(uint32_t *sample) { return false; }
uint32_t lw_board_microseconds(void) { return 0; }
static void print_drive_registers(float duty)
{
    lw_motor_drive(duty);
    printf("%u,%u,%x ", TIM_CCR3(TIM4), TIM_CCR4(TIM4), GPIO_BSRR(0x40020800u));
}
int main(void)
{
    lw_stm32_start_motor(84000000);
    print_drive_registers(1);
    lw_motor_enable(true);
    print_drive_registers(1);
    print_drive_registers(-1);
    print_drive_registers(NAN);
    print_drive_registers(-INFINITY);
    print_drive_registers(0.5f);
    for (int i = 1; i <= 100; i++) { TIM_CNT(TIM3) = (uint16_t)(-30000 * i); lw_motor_count(); }
    printf("%u %d %d", TIM_ARR(TIM4), (int)lw_motor_count(), !!isnan(lw_motor_sample()));
}
"""


def test_duty_cycle_saturates_and_encoder_count_wraps(tmp_path):
    (tmp_path / "main.c").write_text(PROGRAM)
    include_options = [f"-I{FIRMWARE_DIRECTORY / name}" for name in ("app", "boards")]
    (tmp_path / "skip.h").write_text("#define LW_MESSAGES_H\ntypedef int lw_clock_t;\n")
    subprocess.run(
        ["cc", "-DLW_STANDALONE", "-include", "skip.h", *include_options, "main.c", "-lm"], cwd=tmp_path, check=True
    )
    output = subprocess.check_output([tmp_path / "a.out"], text=True)
    assert output == "0,0,80000 4200,0,8 0,4200,8 0,0,8 0,4200,8 2100,0,8 4199 -3000000 1"
